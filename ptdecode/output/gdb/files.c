/* SPDX-License-Identifier: MIT */
/* What gdb reads as documents: the lists of threads and libraries, and the files themselves, out of the trace. */
#include <elf.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "ptdecode/calls/roles.h"
#include "ptdecode/output/gdb/server.h"

/* The protocol has numbers of its own for errors. */
#define NO_SUCH_FILE "F-1,2"
#define BAD_DESCRIPTOR "F-1,9"

enum {
	FIRST_READ_SIZE = 2048,
	MAX_READ_SIZE = MAX_PACKET / 4,
};

static void write_xml_text(FILE *out, const char *text)
{
	for (; *text; text++)
		fprintf(out, strchr("<>&'", *text) ? "&#%d;" : "%c", *text);
}

static bool is_loader(const struct loaded_file *file)
{
	const struct mapping *mapping = file->mapping;
	bool has_entry = file->entry - mapping->start < mapping->end - mapping->start;
	const struct function *entry = has_entry ? mapping_function(mapping, file->entry) : NULL;
	return entry && function_is_in_loader(entry);
}

/* The first file that a process maps is its program, unless it was started through the loader. */
static bool is_program(const struct gdb_server *server, const struct loaded_file *file)
{
	const struct loaded_file *program = NULL;
	VEC_FOREACH(other, server->files) {
		bool is_first = other->mapping->image == space_program(server->view.stack->space) && !is_loader(other);
		if (is_first || (!program && !strstr(basename(other->path), ".so") && !strchr(other->path, '[')))
			program = other;
	}
	return file == program;
}

static void write_threads(const struct gdb_server *server, FILE *out)
{
	fputs("<threads>", out);
	VEC_FOREACH(thread, &server->replay.threads) {
		if (thread != server->stop.thread && !replay_has_thread(&server->replay, thread))
			continue;
		fprintf(out, "<thread id='%" PRIx32 "' name='", gdb_thread_id(thread));
		write_xml_text(out, thread->thread->comm);
		fputs("'/>", out);
	}
	fputs("</threads>", out);
}

static void write_libraries(const struct gdb_server *server, FILE *out)
{
	fputs("<library-list-svr4 version='1.0'>", out);
	VEC_FOREACH(file, server->files) {
		if (is_program(server, file))
			continue;
		fputs("<library name='", out);
		write_xml_text(out, file->path);
		/* gdb wants the address of the loader's record of a library only to tell two apart. */
		fprintf(out, "' lm='%#" PRIx64 "' l_addr='%#" PRIx64 "' l_ld='%#" PRIx64 "' lmid='0'/>",
			file->mapping->start, file->mapping->bias, file->dynamic);
	}
	fputs("</library-list-svr4>", out);
}

/* gdb finds from these where the program and the loader were. */
static void write_auxiliary_vector(const struct gdb_server *server, FILE *out)
{
	VEC_FOREACH(file, server->files) {
		const uint64_t program[] = { AT_ENTRY, file->entry,        AT_PHDR,  file->headers,
					     AT_PHNUM, file->header_count, AT_PHENT, sizeof(Elf64_Phdr) };
		if (is_program(server, file))
			fwrite(program, sizeof(program), 1, out);
		else if (is_loader(file))
			fwrite((uint64_t[]){ AT_BASE, file->mapping->bias }, sizeof(Elf64_auxv_t), 1, out);
	}
	fwrite(&(Elf64_auxv_t){ .a_type = AT_NULL }, sizeof(Elf64_auxv_t), 1, out);
}

static void write_program_path(const struct gdb_server *server, FILE *out)
{
	VEC_FOREACH(file, server->files) {
		if (is_program(server, file)) {
			fputs(file->path, out);
			return;
		}
	}
}

static void write_features(UNUSED const struct gdb_server *server, FILE *out)
{
	write_target_description(out);
}

int answer_transfer(struct gdb_server *server, const char *arguments)
{
	static const struct {
		const char *request;
		void (*write)(const struct gdb_server *server, FILE *out);
	} documents[] = {
		{ "features:read:", write_features },        { "threads:read:", write_threads },
		{ "libraries-svr4:read:", write_libraries }, { "auxv:read:", write_auxiliary_vector },
		{ "exec-file:read:", write_program_path },
	};
	size_t kind = 0;
	while (kind < ARRAY_LENGTH(documents) &&
	       strncmp(arguments, documents[kind].request, strlen(documents[kind].request)) != 0)
		kind++;
	int r = server_view(server);
	if (r < 0 || kind == ARRAY_LENGTH(documents))
		return r;

	AUTO(freep) char *text = NULL;
	size_t total = 0;
	FILE *out = open_memstream(&text, &total);
	if (!out)
		return -ENOMEM;
	documents[kind].write(server, out);
	if (fclose(out) != 0)
		return -ENOMEM;

	arguments = strrchr(arguments, ':') + 1;
	uint64_t offset = take_number(&arguments), size = take_number(&arguments);
	offset = MIN(offset, total);
	size = MIN(size / 2 ?: size, total - offset); /* an escaped byte takes two */
	reply_text(&server->link, offset + size < total ? "m" : "l");
	reply_binary(&server->link, text + offset, size);
	return 0;
}

/* To step through a call that is bound lazily, gdb opens the loader by the path that the program gives for it. */
static const char *resolve_path(const struct gdb_server *server, const char *path)
{
	char interpreter[PATH_MAX] = "";
	const char *loader = path;
	VEC_FOREACH(file, server->files) {
		if (file->interpreter && is_program(server, file))
			loaded_read_constant(server->files, file->interpreter, (uint8_t *)interpreter,
					     strlen(path) + 1);
		else if (is_loader(file))
			loader = file->path;
	}
	return strcmp(interpreter, path) == 0 ? loader : path;
}

int answer_file_open(struct gdb_server *server, const char *arguments)
{
	char path[PATH_MAX];
	take_hex_text(&arguments, path, sizeof(path));
	const struct elf_file *file = loaded_open(server->files, resolve_path(server, path));
	if (file && !VEC_PUSH(&server->open_files, (struct open_file){ .file = file }))
		return -ENOMEM;
	if (file)
		reply_text(&server->link, "F%zx", server->open_files.count - 1);
	else
		reply_text(&server->link, NO_SUCH_FILE);
	return 0;
}

/* gdb asks for a whole packet even for one header, and is slow to take it. So replies grow only as it reads on. */
int answer_file_read(struct gdb_server *server, const char *arguments)
{
	uint64_t descriptor = take_number(&arguments), size = take_number(&arguments), offset = take_number(&arguments);
	if (descriptor >= server->open_files.count) {
		reply_text(&server->link, BAD_DESCRIPTOR);
		return 0;
	}
	struct open_file *open = &server->open_files.items[descriptor];
	open->run_start = offset == open->run_end ? open->run_start : offset;
	uint64_t most = MIN(FIRST_READ_SIZE + (offset - open->run_start), (uint64_t)MAX_READ_SIZE);
	const uint8_t *bytes = NULL;
	size = loaded_read_file(open->file, offset, MIN(size, most), &bytes);
	open->run_end = offset + size;
	reply_text(&server->link, "F%" PRIx64 ";", size);
	reply_binary(&server->link, bytes, size);
	return 0;
}
