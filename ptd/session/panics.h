/* SPDX-License-Identifier: MIT */
/*
 * A panic in Go or Rust raises no signal, and printing its backtrace can fill a ring many times over. So where probes
 * cost nothing scarce, the start of each panic has one, and the end of the thread's ring is kept from that moment.
 */
#pragma once

#include "ptd/recording/record_queue.h"
#include "ptd/source/sink.h"

struct session;

struct panic_excerpt {
	pid_t pid;
	struct trace_piece piece; /* it owns parts[0]; empty if no copy could be made */
};

/* All zeroes is an empty one. Oldest first. */
typedef VEC(struct panic_excerpt) panic_excerpts;

/* Whether the session has a use for that probe. */
bool panics_are_watched(const struct session *session);

void panics_on_hit(struct session *session, const struct probe_hit *hit);

/* Puts what was kept, and what these rings have since overwritten, ahead of them. */
void panics_add_excerpts(const struct session *session, struct record_queue *rings);

/*
 * Go ends a panic or a fatal error with exit code 2. Where the probe did not watch the program, any such exit of a Go
 * program counts.
 */
bool panics_ended_go_program(const struct session *session, const struct process_exit *exit);

void panic_excerpts_free(panic_excerpts *excerpts);
