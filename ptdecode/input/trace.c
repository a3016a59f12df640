/* SPDX-License-Identifier: MIT */
#include <elf.h>
#include <libgen.h>
#include <stdarg.h>

#include "base/error.h"
#include "base/text.h"
#include "ptdecode/input/reader.h"
#include "ptdecode/input/setup.h"

/* Twice the longest distance between two PSBs that a CPU can be set to. */
#define FIRST_PSB_LIMIT (128 * MIB)

void *trace_own(struct trace *trace, void *memory)
{
	if (memory && VEC_PUSH(&trace->owned, memory))
		return memory;
	free(memory);
	return NULL;
}

const char *trace_printable(struct trace *trace, const char *text)
{
	return trace_own(trace, text_printable(text, SIZE_MAX));
}

int trace_warn(struct trace *trace, const char *format, ...)
{
	char line[sizeof(struct ptbuf_error)];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);

	const char *warning = trace_printable(trace, line);
	return warning && VEC_PUSH(&trace->facts.warnings, warning) ? 0 : -ENOMEM;
}

int trace_add_command_word(struct trace *trace, const char *word)
{
	char *joined, *before = (char *)trace->facts.command;
	AUTO(freep) char *printable = text_printable(word, SIZE_MAX);
	if (!printable || asprintf(&joined, "%s%s%s", before ?: "", before ? " " : "", printable) < 0)
		return -ENOMEM;
	free(before);
	trace->facts.command = joined;
	return 0;
}

static struct file_name *find_name(const struct trace *trace, const char *path)
{
	struct file_name *name;
	HASH_FIND_STR(trace->names, path, name);
	return name;
}

struct file_name *trace_file_name(struct trace *trace, const char *path)
{
	struct file_name *name = find_name(trace, path);
	if (name)
		return name;
	name = trace_own(trace, calloc(1, sizeof(*name)));
	if (!name || !(name->path = trace_own(trace, strdup(path))))
		return NULL;
	HASH_ADD_KEYPTR(hh, trace->names, name->path, strlen(name->path), name);
	return name->hh.tbl ? name : NULL;
}

void trace_close(struct trace *trace)
{
	if (!trace)
		return;
	streams_free(trace);
	threads_free(trace);
	for (struct file_name *name = trace->names; name; name = name->hh.next)
		VEC_FREE(&name->images);
	HASH_CLEAR(hh, trace->names);
	HASH_CLEAR(hh, trace->event_ids);
	VEC_FOREACH(file, &trace->files)
		VEC_FREE(&file->ranges);
	VEC_FREE(&trace->files);
	VEC_FREE(&trace->event_types);
	VEC_FREE(&trace->unpacked);
	ZSTD_freeDStream(trace->unpacker);
	free((char *)trace->facts.command);
	VEC_FREE(&trace->facts.ends);
	VEC_FREE(&trace->facts.untraced);
	VEC_FREE(&trace->facts.warnings);
	VEC_FOREACH(memory, &trace->owned)
		free(*memory);
	VEC_FREE(&trace->owned);
	input_unref(trace->input);
	free(trace);
}

static int trace_new(const char *path, struct trace **ret, struct ptbuf_error *error)
{
	AUTO(trace_closep) struct trace *trace = calloc(1, sizeof(*trace));
	if (!trace)
		return FAIL_NO_MEMORY(error);
	trace->facts.path = trace_printable(trace, strcmp(path, "-") == 0 ? "standard input" : path);
	char *copy = trace_own(trace, realpath(path, NULL) ?: strdup(path));
	if (!trace->facts.path || !copy)
		return FAIL_NO_MEMORY(error);
	trace->folder = dirname(copy);

	int r = input_open(path, &trace->input, error);
	if (r >= 0)
		r = input_need(trace->input, sizeof(uint64_t), error);
	if (r < 0)
		return r;
	if (!input_bytes(trace->input).left)
		return FAIL(error, -ENODATA, "%s is empty", trace->facts.path);
	*ret = TAKE(trace);
	return 0;
}

static int read_raw(struct trace *trace, struct file_range range, struct ptbuf_error *error)
{
	const char *path = trace->facts.path;
	int r = input_need(trace->input, range.from + FIRST_PSB_LIMIT, error);
	if (r < 0)
		return r;
	struct cursor start = cursor_slice(input_bytes(trace->input), range.from, range.to - range.from);
	if (!start.left)
		return FAIL(error, -ERANGE, "%s ends before the range that was asked for", path);
	if (!cursor_find_psb(start))
		return FAIL(error, -EBADMSG, "%s is not a trace: it has no perf.data header and no Intel PT sync point",
			    path);

	r = input_need(trace->input, range.to, error);
	if (r < 0)
		return r;
	struct cursor bytes = cursor_slice(input_bytes(trace->input), range.from, range.to - range.from);
	struct perf_record_auxtrace piece = { .cpu = -1, .tid = -1 };
	trace->complete = true;
	return streams_add_piece(trace, &piece, bytes) < 0 || threads_settle(trace) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

int trace_open(const char *path, struct trace **ret, struct ptbuf_error *error)
{
	AUTO(trace_closep) struct trace *trace = NULL;
	int r = trace_new(path, &trace, error);
	if (r < 0)
		return r;

	struct cursor bytes = input_bytes(trace->input);
	uint64_t magic = CURSOR_READ(&bytes, uint64_t);
	if (magic == PERF_FILE_MAGIC)
		r = perf_file_open(trace, error);
	else if (memcmp(&magic, ELFMAG, SELFMAG) == 0)
		r = FAIL(error, -EBADMSG, "%s is a program, not a trace: programs go after --elf", trace->facts.path);
	else
		r = read_raw(trace, (struct file_range){ .to = UINT64_MAX }, error);
	if (r < 0)
		return r;
	*ret = TAKE(trace);
	return 0;
}

int trace_open_raw(const char *argument, struct trace **ret, struct ptbuf_error *error)
{
	AUTO(freep) char *path = strdup(argument);
	if (!path)
		return FAIL_NO_MEMORY(error);
	struct file_range range;
	AUTO(trace_closep) struct trace *trace = NULL;
	int r = split_file_range(path, &range, error);
	if (r >= 0)
		r = trace_new(path, &trace, error);
	if (r >= 0)
		r = read_raw(trace, range, error);
	if (r < 0)
		return r;
	*ret = TAKE(trace);
	return 0;
}

int trace_read_more(struct trace *trace, struct ptbuf_error *error)
{
	if (trace->complete)
		return 0;
	int r = perf_file_read_batch(trace, error);
	return r < 0 ? r : 1;
}

bool trace_is_complete(const struct trace *trace)
{
	return trace->complete;
}

struct trace_pt_setup *trace_pt_setup(struct trace *trace)
{
	return &trace->setup;
}

const struct trace_facts *trace_facts(const struct trace *trace)
{
	return &trace->facts;
}

struct input *trace_input(const struct trace *trace)
{
	return trace->input;
}

const char *trace_folder(const struct trace *trace)
{
	return trace->folder;
}

const struct trace_layout_offsets *trace_layout_offsets(const struct trace *trace)
{
	return &trace->layout;
}

const struct build_id *trace_build_id(const struct trace *trace, const char *path)
{
	const struct file_name *name = find_name(trace, path);
	return name && name->build_id.size ? &name->build_id : NULL;
}

const struct embedded_file *trace_embedded_file(const struct trace *trace, const char *path, uint64_t inode)
{
	const struct file_name *name = find_name(trace, path);

	/* From the end: --pack appends better copies, and a stream may reuse an inode. */
	for (size_t i = name ? name->images.count : 0; i-- > 0;) {
		const struct trace_record_image_name *image = &name->images.items[i];
		if (image->inode && image->inode != inode)
			continue;
		for (size_t j = trace->files.count; j-- > 0;)
			if (trace->files.items[j].id == image->image_id)
				return &trace->files.items[j];
	}
	return NULL;
}
