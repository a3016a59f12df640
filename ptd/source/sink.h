/* SPDX-License-Identifier: MIT */
/* How a source reports to its session. source.h says what the session may do from inside these callbacks. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/macro.h"
#include "tracefile/writer.h"

/*
 * In the next three, `time` is on the sideband's clock, with 0 for now. `blocked` is the thread's signal mask, bit 0
 * for signal 1, or 0 when unknown: it shows whether the thread is still in the handler of an earlier fault. A source
 * that knows the thread to be in a handler sets that signal's bit, even if the handler has it unblocked.
 */

struct process_fault {
	uint64_t time;
	pid_t pid, tid;
	int signal, code;
	bool handled;
	uint64_t ip;
	uint64_t address; /* ignored unless code > 0 */
	uint64_t blocked;
	pid_t sender; /* si_pid, where signal_has_sender(code); else 0 */
};

struct process_exit {
	uint64_t time;
	pid_t pid;
	int status; /* as wait() gives it */
	uint64_t blocked;
};

struct probe_hit {
	uint64_t time;
	size_t probe; /* its index in set_probes() */
	pid_t pid, tid;
	uint64_t ip;
	uint64_t duration;
};

struct sink_ops {
	/*
	 * A perf record that ends in a trace_sample_id, whose `id` need not be set. MMAP2 must be in its inode form;
	 * the session opens the file, with the client's rights, and takes "[vdso]" for its own. Hand over a mapping
	 * before the trace that runs in it. In snapshot mode MMAP2, COMM, FORK and EXIT are kept for as long as they
	 * may matter; other records go into a snapshot only when they are handed over during snapshot(). Malformed
	 * records are dropped.
	 */
	void (*sideband)(void *context, const struct perf_event_header *record);

	/* The same for an MMAP2 whose file the traced process opened for us. `fd` is borrowed. */
	void (*mapping)(void *context, const struct perf_record_mmap2 *record, int fd);

	/* Whether the client may trace a running process. Ask before attaching to a descendant of a target. */
	bool (*may_trace)(void *context, pid_t pid);

	/* Has the session read a process's threads and mappings from /proc: after attaching to it, or after losing
	 * sideband. */
	void (*running_process)(void *context, pid_t pid);

	/*
	 * In full mode, false means that the output is too far behind and nothing was taken: leave the bytes in the
	 * ring and stop watching it until the next drain(). Always true during snapshot() and the last drain().
	 */
	bool (*trace)(void *context, const struct trace_piece *piece);

	/*
	 * Comes before the piece that follows it or holds its position. In snapshot mode, only during snapshot(); but a
	 * TRACE_LOSS_NO_RING comes once, after its thread's FORK or COMM, and the session keeps it.
	 */
	void (*loss)(void *context, const struct trace_record_loss *loss);

	/* Every ring has been drained up to the same moment, so that a live reader may decode what it has. */
	void (*round)(void *context);

	void (*jit)(void *context, const struct trace_record_jit *jit, const void *bytes, size_t size);
	void (*filter)(void *context, const struct trace_record_filter *filter);
	void (*untraced)(void *context, pid_t pid, const char *path, const char *reason);

	/* One line for the user, such as that the rings were made smaller. */
	void (*notice)(void *context, const char *text);

	/* The kernel would not lock as much memory as was wanted: tells the user which sessions could give some back.
	 */
	void (*short_of_memory)(void *context);

	/* No traced process is left. It may happen again after another attach(). */
	void (*idle)(void *context);

	/* A core-dumping signal is being delivered. A source that can holds the thread back until this returns. */
	void (*fault)(void *context, const struct process_fault *fault);

	/* A process has ended, and all of its trace is in the rings. Telling twice does no harm. */
	void (*exit)(void *context, const struct process_exit *exit);

	void (*probe)(void *context, const struct probe_hit *hit);
};

struct sink {
	const struct sink_ops *ops;
	void *context;
};

/* Each of these calls the callback of its name. */

void sink_notice(const struct sink *sink, const char *format, ...) PRINTF_LIKE(2, 3);

static inline void sink_sideband(const struct sink *sink, const struct perf_event_header *record)
{
	sink->ops->sideband(sink->context, record);
}

static inline void sink_mapping(const struct sink *sink, const struct perf_record_mmap2 *record, int fd)
{
	sink->ops->mapping(sink->context, record, fd);
}

static inline bool sink_may_trace(const struct sink *sink, pid_t pid)
{
	return sink->ops->may_trace(sink->context, pid);
}

static inline void sink_running_process(const struct sink *sink, pid_t pid)
{
	sink->ops->running_process(sink->context, pid);
}

static inline bool sink_trace(const struct sink *sink, const struct trace_piece *piece)
{
	return sink->ops->trace(sink->context, piece);
}

static inline void sink_loss(const struct sink *sink, const struct trace_record_loss *loss)
{
	sink->ops->loss(sink->context, loss);
}

static inline void sink_round(const struct sink *sink)
{
	sink->ops->round(sink->context);
}

static inline void sink_jit(const struct sink *sink, const struct trace_record_jit *jit, const void *bytes, size_t size)
{
	sink->ops->jit(sink->context, jit, bytes, size);
}

static inline void sink_filter(const struct sink *sink, const struct trace_record_filter *filter)
{
	sink->ops->filter(sink->context, filter);
}

static inline void sink_untraced(const struct sink *sink, pid_t pid, const char *path, const char *reason)
{
	sink->ops->untraced(sink->context, pid, path, reason);
}

static inline void sink_short_of_memory(const struct sink *sink)
{
	sink->ops->short_of_memory(sink->context);
}

static inline void sink_idle(const struct sink *sink)
{
	sink->ops->idle(sink->context);
}

static inline void sink_fault(const struct sink *sink, const struct process_fault *fault)
{
	sink->ops->fault(sink->context, fault);
}

static inline void sink_exit(const struct sink *sink, const struct process_exit *exit)
{
	sink->ops->exit(sink->context, exit);
}

static inline void sink_probe(const struct sink *sink, const struct probe_hit *hit)
{
	sink->ops->probe(sink->context, hit);
}
