/* SPDX-License-Identifier: MIT */
/* Takes in a source's sideband: keeps it for later snapshots, and adds it to the traces being written. */
#pragma once

#include "ptd/source/sink.h"

struct session;

/* Adds a private record about a process to the sideband store and to the traces being written. */
void session_keep(struct session *session, enum trace_record_kind kind, const void *body, size_t body_size,
		  const void *tail, size_t tail_size);

/* Callbacks of struct sink_ops. `context` is the session. */
void session_on_sideband(void *context, const struct perf_event_header *record);
void session_on_mapping(void *context, const struct perf_record_mmap2 *record, int fd);
void session_on_running_process(void *context, pid_t pid);
void session_on_jit(void *context, const struct trace_record_jit *jit, const void *bytes, size_t size);
void session_on_filter(void *context, const struct trace_record_filter *filter);
void session_on_untraced(void *context, pid_t pid, const char *path, const char *reason);
