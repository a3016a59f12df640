/* SPDX-License-Identifier: MIT */
#include <elf.h>
#include <libgen.h>
#include <stdarg.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ptdecode/input/checksums.h"
#include "ptdecode/input/perf_folder.h"
#include "ptdecode/input/reader.h"
#include "ptdecode/input/setup.h"

/* Twice the longest distance between two PSBs that a CPU can be set to. */
#define FIRST_PSB_LIMIT (128 * MIB)

enum {
	MAX_COMMAND_BYTES = 16 * KIB
};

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
	if (before && strlen(before) > MAX_COMMAND_BYTES)
		return 0;
	AUTO(freep) char *printable = text_printable(word, SIZE_MAX);
	if (!printable || asprintf(&joined, "%s%s%s", before ?: "", before ? " " : "", printable) < 0)
		return -ENOMEM;
	free(before);
	trace->facts.command = joined;
	return 0;
}

int id_table_set(struct trace *trace, struct id_entry **table, uint64_t id, int index)
{
	struct id_entry *entry;
	HASH_FIND(hh, *table, &id, sizeof(id), entry);
	if (!entry) {
		entry = trace_own(trace, malloc(sizeof(*entry)));
		if (!entry)
			return -ENOMEM;
		entry->id = id;
		HASH_ADD(hh, *table, id, sizeof(id), entry);
	}
	entry->index = index;
	return entry->hh.tbl ? 0 : -ENOMEM;
}

int id_table_find(const struct id_entry *table, uint64_t id)
{
	const struct id_entry *entry;
	HASH_FIND(hh, table, &id, sizeof(id), entry);
	return entry ? entry->index : -1;
}

int trace_check_limits(const struct trace *trace, struct ptbuf_error *error)
{
	const struct {
		size_t count, limit;
		const char *what;
	} limits[] = {
		{ trace->events.count, LIMIT_EVENTS, "events" },
		{ HASH_COUNT(trace->event_ids), LIMIT_EVENT_IDS, "event ids" },
		{ trace->streams.count, LIMIT_RINGS, "rings" },
		{ trace->threads.count, LIMIT_THREADS, "threads" },
		{ MAX(trace->files.count, trace->embedded_names), LIMIT_EMBEDDED_NAMES, "embedded files" },
		{ MAX(trace->changes.count, trace->pending_changes.count), LIMIT_MAPPINGS, "mappings" },
		{ trace->kernel_patches, LIMIT_KERNEL_PATCHES, "patches of the kernel" },
		{ trace->kept_records, LIMIT_RECORDS, "records" },
	};
	for (size_t i = 0; i < ARRAY_LENGTH(limits); i++)
		if (limits[i].count > limits[i].limit)
			return FAIL(error, -E2BIG, "%s has more than %s %s, which is the limit: record less at a time",
				    trace->facts.path, format_count(limits[i].limit).text, limits[i].what);
	return 0;
}

void trace_close(struct trace *trace)
{
	if (!trace)
		return;
	streams_free(trace);
	threads_free(trace);
	embedded_free(trace);
	filters_free(trace);
	HASH_CLEAR(hh, trace->event_ids);
	VEC_FREE(&trace->events);
	VEC_FREE(&trace->samples);
	VEC_FREE(&trace->sample_losses);
	VEC_FREE(&trace->extra_records);
	VEC_FREE(&trace->decompressed);
	ZSTD_freeDStream(trace->decompressor);
	free((char *)trace->facts.command);
	VEC_FREE(&trace->facts.ends);
	VEC_FREE(&trace->facts.untraced);
	VEC_FREE(&trace->facts.warnings);
	VEC_FOREACH(memory, &trace->owned)
		free(*memory);
	VEC_FREE(&trace->owned);
	VEC_FOREACH(part, &trace->parts)
		input_unref(*part);
	VEC_FREE(&trace->parts);
	input_unref(trace->input);
	free(trace);
}

static int trace_new(const char *path, struct trace **ret, struct ptbuf_error *error)
{
	AUTO(trace_closep) struct trace *trace = calloc(1, sizeof(*trace));
	if (!trace)
		return FAIL_NO_MEMORY(error);
	trace->facts.path = trace_printable(trace, strcmp(path, "-") == 0 ? "standard input" : path);
	AUTO(freep) char *data = NULL;
	if (is_perf_folder(path) && asprintf(&data, "%s/" PERF_FOLDER_DATA, path) < 0)
		return FAIL_NO_MEMORY(error);
	path = data ?: path;
	char *copy = trace_own(trace, realpath(path, NULL) ?: strdup(path));
	if (!trace->facts.path || !copy)
		return FAIL_NO_MEMORY(error);
	trace->is_in_perf_folder = strcmp(strrchr(copy, '/') ?: "", "/" PERF_FOLDER_DATA) == 0;
	trace->folder = dirname(copy);

	int r = input_open(path, &trace->input, error);
	if (r >= 0)
		r = input_need(trace->input, sizeof(struct perf_pipe_header), error);
	if (r < 0)
		return r;
	if (!input_bytes(trace->input).left)
		return FAIL(error, -ENODATA, "%s %s", trace->facts.path, input_early_end(trace->input) ?: "is empty");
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
	trace->complete = trace->has_pt = true;
	const char *early_end = input_early_end(trace->input);
	trace->facts.damaged = early_end;
	if (streams_add_piece(trace, &piece, bytes) < 0 || streams_finish(trace, early_end) < 0 ||
	    (early_end && trace_warn(trace, "%s %s: decoding what is there", path, early_end) < 0))
		return FAIL_NO_MEMORY(error);
	return threads_apply_pending(trace, error);
}

static int open_perf_file(struct trace *trace, unsigned jobs, struct ptbuf_error *error)
{
	if (input_is_mapped_whole(trace->input))
		trace->checksum_jobs = checksum_jobs_start(input_bytes(trace->input), jobs);
	int r = perf_file_open(trace, error);
	checksum_jobs_free(TAKE(trace->checksum_jobs));
	return r;
}

int trace_open(const char *path, unsigned jobs, struct trace **ret, struct ptbuf_error *error)
{
	AUTO(trace_closep) struct trace *trace = NULL;
	int r = trace_new(path, &trace, error);
	if (r < 0)
		return r;

	struct cursor bytes = input_bytes(trace->input);
	if (perf_file_is_recognised(bytes))
		r = open_perf_file(trace, jobs, error);
	else if (bytes.left >= SELFMAG && memcmp(bytes.next, ELFMAG, SELFMAG) == 0)
		r = FAIL(error, -EBADMSG, "%s is a program, not a trace: programs go after --elf", trace->facts.path);
	else
		r = read_raw(trace, WHOLE_FILE, error);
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
