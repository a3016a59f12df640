/* SPDX-License-Identifier: MIT */
/*
 * What a session asks of a source, and what the source hands back.
 *
 * A source owns its rings and watches them on the session's event loop. It pushes what it finds into the session
 * through the callbacks in sink.h, which copy what they are given. The session does everything that is the same for all
 * sources: it keeps the sideband, opens and embeds mapped files, decides what is a crash, and writes the traces.
 *
 * All of it runs on one thread. The session may call drain(), snapshot() and now() from inside sink_fault(),
 * sink_exit() and sink_probe(), so call those three with no iteration in progress. It calls nothing else from a sink.
 */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <sys/types.h>
#include <systemd/sd-event.h>

#include "base/macro.h"
#include "ptd/source/sink.h"

#define SOURCE_MAX_RING_BYTES (1 * GIB)

struct source_check;
struct topdown;

/* An address filter with its symbols resolved. */
struct source_filter {
	enum trace_filter_kind kind;
	int fd;           /* the file, open for reading; or -1, and then `start` is a virtual address */
	const char *path; /* for messages */
	uint64_t start;   /* a file offset */
	uint64_t size;
};

/* A function named by a call: or slow: trigger. */
struct source_probe {
	int fd; /* its file, open for reading */
	const char *path;
	uint64_t file_offset;  /* of its first instruction */
	uint64_t min_duration; /* 0 fires at entry; more fires at the return from a call that took that long */
};

enum source_scope {
	SOURCE_SCOPE_PROCESSES, /* those given to attach(), with their threads and descendants, present and future */
	SOURCE_SCOPE_CGROUP,
	SOURCE_SCOPE_CPUS,
};

/* It and all that it points to outlive the source. */
struct source_request {
	enum source_scope scope;
	int cgroup_fd;
	cpu_set_t cpus;
	bool launches; /* the processes will be commands that have yet to exec, not ones that already run */

	bool snapshot_mode;
	bool wants_crashes;        /* keep the moment of a fault if there is a way to */
	bool user_only;            /* the client may not trace the kernel: refuse an event that asks to */
	uid_t uid;                 /* the client's */
	uint64_t ring_bytes;       /* 0 picks a default, which may shrink to fit */
	uint64_t memory_bytes;     /* for all rings together; 0 picks a default */
	uint64_t aux_sample_bytes; /* of trace to keep in each sample of the event's group; 0 for none */
	const char *event;         /* as perf spells it, or NULL */
	char **only, **skip;       /* NULL-terminated globs of programs; NULL when there are none */

	struct topdown *topdown; /* to be opened on whatever is traced; NULL unless asked for */
};

struct source_target {
	pid_t pid;
	int pidfd;      /* borrowed */
	bool at_exec;   /* a client that is about to exec its command: trace from there on */
	int channel_fd; /* borrowed: the socket from soft_listen() when the client made one, or -1 */
};

/* Which rings a snapshot takes. */
struct source_snapshot {
	pid_t pid;     /* leave out rings that hold nothing of this process; 0 takes all */
	bool at_fault; /* the process has just faulted: prefer what was kept of that moment, and re-arm */
	pid_t tid;     /* the thread that faulted or fired the trigger; 0 when unknown */
	uint64_t ip;   /* of the fault */
	uint64_t time; /* of that; 0 for now */
};

struct source_counters {
	uint64_t rings;
	uint64_t ring_bytes; /* of all rings together */
	uint64_t wakeups;
};

/* The first member of each source's own state. open() fills it in. */
struct source {
	const struct source_type *type;
	struct trace_setup setup; /* complete once open() and the first attach() have returned */
	char event[256];          /* the event in force, as perf spells it */
	uint16_t cpu_family;      /* as in trace_record_info */
	uint8_t cpu_model, cpu_stepping;
	struct source_counters counters;
};

struct source_type {
	const char *name;
	bool slows_target;
	/* It calls sink_fault(), sink_exit() and sink_probe() itself. For the others the session uses ptd/trigger/. */
	bool watches_processes;

	/*
	 * Finds settings that could never work with this source, without opening an event: see check.h. -ENODEV has the
	 * next source checked instead.
	 */
	int (*check)(struct source_check *check, struct ptbuf_error *error);

	/*
	 * Starts tracing a cgroup or CPUs; processes come with attach(). -ENODEV says that the source cannot be had on
	 * this machine or by this user, so that the next may be tried; the message says why, and what to change.
	 */
	int (*open)(const struct sink *sink, sd_event *loop, const struct source_request *request, struct source **ret,
		    struct ptbuf_error *error);
	/* Lets the targets run on untraced. Calls no sink. */
	void (*free)(struct source *source);

	/* Adds a process, at any time and any number of times; it is being traced on return. -ENODEV as above. */
	int (*attach)(struct source *source, const struct source_target *target, struct ptbuf_error *error);

	/*
	 * These two replace what was set, for present and future processes, and are first called before any attach().
	 * The arrays stay valid until the next successful call. set_probes is NULL without `watches_processes`.
	 */
	int (*set_filters)(struct source *source, const struct source_filter *filters, size_t count,
			   struct ptbuf_error *error);
	int (*set_probes)(struct source *source, const struct source_probe *probes, size_t count,
			  struct ptbuf_error *error);

	/* The time spent paused is a TRACE_LOSS_TRACING_OFF. */
	int (*set_paused)(struct source *source, bool paused, struct ptbuf_error *error);

	/* Has every ring go on with a PSB, where a new reader can start. NULL for a source that cannot. */
	void (*request_psb)(struct source *source);

	/*
	 * Hands over the sideband that is waiting and, in full mode, the trace, as a wake-up would. With `last`,
	 * tracing is first stopped for good, so that nothing stays behind; snapshot() still works afterwards.
	 */
	void (*drain)(struct source *source, bool last);

	/*
	 * Snapshot mode only. Hands over the waiting sideband, and then for each ring its losses (the first of them
	 * TRACE_LOSS_OVERWRITTEN if it wrapped) and its contents as one piece, oldest byte first. Rings of threads that
	 * have ended count too, for as long as the memory limit lets the source keep them. SWITCH records, if they were
	 * kept in an overwriting ring, are handed over here, oldest first. Tracing goes on.
	 */
	int (*snapshot)(struct source *source, const struct source_snapshot *which, struct ptbuf_error *error);

	/* The present time on the sideband's clock. */
	uint64_t (*now)(struct source *source);
};
