/* SPDX-License-Identifier: MIT */
/*
 * Which of a session's triggers get a trace in the spool. Faults have a rate limit of their own, and all else shares
 * another. Past its limit, a trigger is still saved if the interval has no trace of its kind.
 *
 * ptd can tell kinds apart only by their site: the trigger, the signal and the faulting address. Many bugs share one
 * site, such as abort() or memcpy(). So a fault that is past the limit is written as a draft, and that candidate is
 * kept if ptdecode's report then gives it a signature that no recent trace has.
 */
#pragma once

#include <sys/queue.h>

#include "ptd/session/traces.h"
#include "ptd/system/rate.h"

struct recent_trace;

struct session_limit {
	struct save_budget {
		struct rate_limit all, new_kinds;
	} faults, others;
	struct rate_limit candidate_rate, notice_rate;
	VEC(struct recent_trace) recent; /* oldest first */
	LIST_HEAD(, candidate) candidates;
	struct {
		uint64_t time;            /* on CLOCK_MONOTONIC; 0 before the first */
		char trace[NAME_MAX + 1]; /* that holds it or counts it, or empty */
	} last_fault;
};

enum limit_verdict {
	LIMIT_SAVE,
	LIMIT_EXAMINE,
	LIMIT_HOLD_BACK, /* it has been counted */
};

/* Decides on a trigger that has fired. `text` is as the user wrote it. */
enum limit_verdict limit_judge(struct session *session, const struct trace_record_trigger *trigger, const char *text);

/* Starts the snapshot that limit_judge() has allowed. */
int limit_start_snapshot(struct session *session, enum limit_verdict verdict, const struct snapshot_order *order,
			 const char *text, struct ptbuf_error *error);

/*
 * To be called whenever the writing of one of the session's traces ends. Traces end in any order, and a candidate is
 * examined only after all older ones, since it is compared with their signatures.
 */
void limit_on_trace_done(struct session *session);

/* The callback of save_hooks_new(). `context` is the manager. */
bool limit_on_signature(void *context, const char *name, const char *signature);

/* Abandons the candidates. */
void limit_clear(struct session *session);
