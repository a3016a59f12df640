/* SPDX-License-Identifier: MIT */
/* What a trace says about its recording. All text is printable, and NULL where the trace does not say. */
#pragma once

#include "ptdecode/input/trace.h"
#include "tracefile/format.h"

enum trace_origin {
	TRACE_FROM_RAW_BYTES,
	TRACE_FROM_PERF,
	TRACE_FROM_PTD,
};

/* How a process ended. */
struct trace_end {
	int32_t pid;
	int32_t tid; /* the thread that took the signal, else the pid */
	uint64_t time;
	int exit_code;   /* when `signal` is 0, or `exited` */
	int signal;      /* the one that began its end */
	int last_signal; /* the one that it died of, which is another if a handler aborted; 0 if it exited */
	bool crashed;    /* the signal dumps core, or is SIGKILL */
	bool exited;     /* its handler of the signal called exit */
	bool suspect;    /* the recorder took its exit for a crash, which only the flow can confirm */
	bool was_sent;   /* the signal came from a process, which may be this one, and not from a fault */
	bool has_fault_address;
	bool has_status; /* for the reader: its EXIT record has come */
	int32_t sender;  /* 0 when unknown */
	uint64_t fault_address;
	uint64_t ip; /* where the signal arrived, or 0 */
	struct trace_handled_fault handled;
};

/* Sets what a signal's si_code, si_addr and si_pid say. */
void trace_end_set_siginfo(struct trace_end *end, int code, uint64_t address, int32_t sender);

/* A program that ran without being recorded. */
struct trace_untraced {
	int32_t pid;
	const char *path;
	const char *reason;
};

struct trace_facts {
	enum trace_origin origin;
	const char *path;                     /* never NULL: the trace's own, or "standard input" */
	const char *source;                   /* "hw", "soft" or "sample" */
	const char *mode;                     /* "full" or "snapshot" */
	const char *event;                    /* in perf's spelling */
	const char *filter;                   /* as typed */
	const char *session;                  /* its name */
	const char *command;                  /* the words, with spaces between */
	const char *trigger;                  /* what caused a snapshot, as typed: "crash", "slow:f:10ms" */
	enum trace_trigger_kind trigger_kind; /* 0 for none */
	uint64_t trigger_time;
	uint64_t trigger_duration; /* of the slow call */
	int32_t trigger_pid;
	int32_t trigger_tid; /* 0 when unknown */
	const char *host;
	int32_t first_pid; /* of the command or the target; 0 when unknown */
	bool sampled;      /* it holds samples and no PT trace, so it has no streams */
	bool slowed;       /* times are those of a run that recording slowed down */

	VEC(struct trace_end) ends; /* in the order in which they happened */
	VEC(struct trace_untraced) untraced;
	VEC(const char *) warnings; /* lines for the user: damage, lost sideband, a file cut short */
	bool damaged;               /* part of the file is missing or wrong, whether or not that shows as a gap */
};

/* Grows with trace_read_more(). */
const struct trace_facts *trace_facts(const struct trace *trace);
