/* SPDX-License-Identifier: MIT */
/* What the parts of the gdb server share. Each answers a request by adding to the reply, and returns 0 or an errno. */
#pragma once

#include "ptdecode/analysis/replay/stand_in.h"
#include "ptdecode/output/gdb/link.h"

#define REFUSAL "E01"

/* What the core has of a thread, if that is where the trace leaves it. */
struct real_thread {
	bool is_known;
	struct core_thread registers;
	frame_anchors anchors;
};

struct open_file {
	const struct elf_file *file;
	uint64_t run_start, run_end; /* the offsets that gdb has last read without a seek */
};

struct gdb_server {
	struct gdb_link link;
	struct replay replay;
	struct core *core;            /* or NULL */
	VEC(struct real_thread) real; /* by thread index */
	VEC(uint64_t) breakpoints;
	struct replay_stop stop;
	bool owes_stop; /* gdb was told of other files first, and has to resume to hear of the stop */
	bool has_left;

	struct replay_thread *selected; /* for registers and memory */
	struct replay_thread *resumed;  /* the only one that is to move, or NULL */

	/* The selected thread at the cursor, when `viewed` is that thread. */
	const struct replay_thread *viewed;
	struct thread_view view;
	struct stand_in stand_in;
	bool hides_return_values; /* gdb was told to */

	const loaded_files *files; /* as gdb knows them */
	VEC(struct open_file) open_files;
};

/* Raw traces have no thread ids, and gdb needs one above zero. */
static inline int32_t gdb_thread_id(const struct replay_thread *thread)
{
	return thread->thread->tid > 0 ? thread->thread->tid : (int32_t)thread->thread->index + 1;
}

/* state.c */
int server_view(struct gdb_server *server);
int server_use_core(struct gdb_server *server, const char *path);
int answer_registers(struct gdb_server *server, const char *arguments);
int answer_register(struct gdb_server *server, const char *arguments);
int answer_memory(struct gdb_server *server, const char *arguments);
void write_target_description(FILE *out);

/* files.c */
int answer_transfer(struct gdb_server *server, const char *arguments);
int answer_file_open(struct gdb_server *server, const char *arguments);
int answer_file_read(struct gdb_server *server, const char *arguments);
