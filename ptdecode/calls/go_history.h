/* SPDX-License-Identifier: MIT */
/*
 * Private to calls/: which goroutine ran when.
 *
 * A trace shows only the address at which a goroutine goes on, and nearly all wait at the same one. So a first pass
 * notes each turn that a goroutine had on a thread: the frames that it was seen to return to, and those that it left
 * open. go_history_solve() then joins each turn to the one before it. Later passes look the answer up.
 */
#pragma once

#include <uthash.h>

#include "ptdecode/calls/stack.h"

/* A stack, as the places at which its frames will go on, innermost first. Equal stacks are one object. */
struct go_stack {
	struct go_place {
		uint64_t address;
		const struct function *function;
		const struct go_stack *outer; /* GO_NO_CALLERS, or NULL when they are unknown */
	} place;
	uint32_t waiting; /* while solving: how many goroutines may be waiting with this stack */
	UT_hash_handle hh;
};

extern const struct go_stack go_no_callers;
#define GO_NO_CALLERS (&go_no_callers)

static inline bool go_stack_has_frame(const struct go_stack *stack)
{
	return stack && stack != GO_NO_CALLERS;
}

typedef VEC(struct go_place) go_place_list; /* innermost first; `outer` is not used */

struct go_turn {
	struct go_process *process;
	uint64_t instructions; /* the thread's, at the start */
	uint64_t latest_start; /* the clock had not passed this when it started */
	uint64_t earliest_end; /* and had reached this before another thread could take the goroutine */

	/* NULL for a new goroutine. First the places that it was seen to go on at; once solved, all that is known. */
	const struct go_stack *start;
	const struct go_stack *end; /* NULL unless it was seen to stop */
	uint32_t certain;           /* how many frames of `start` are no guess */
	bool end_continues_start;   /* the outermost frame of `end` is the outermost that was seen of `start` */
	bool is_taken;              /* while solving: its goroutine has gone on already */
};

struct go_mark {
	uint64_t segment, instructions;
};

struct go_thread {
	VEC(struct go_turn) turns;
	/* For a pass that starts in the middle: the thread's instructions at the start of each of its segments. */
	VEC(struct go_mark) marks;
	size_t timed; /* how many turns have their latest_start */
	size_t ended; /* while solving: how many turns have had their end */
};

/* What some stacks have in common, from the innermost frame on. */
struct go_shared {
	const struct go_stack *first;
	size_t frames; /* how many of the first one's all have; SIZE_MAX when they end alike too */
};

/* The callers that one function had each time that it was called, and was still open when its goroutine stopped. */
struct go_caller {
	const struct function *callee;
	struct go_shared callers;
	UT_hash_handle hh;
};

/* The start or end of a turn. */
struct go_event {
	uint32_t thread, turn;
	bool is_end;
};

/* One run of one program. */
struct go_process {
	uint32_t number, exec_count;
	bool saw_main_start;
	VEC(uint32_t) threads;
	VEC(struct go_event) events; /* in the order of decoding, which between threads is only roughly that of time */
	struct go_stack *stacks;
	struct go_caller *callers;
};

struct go_history {
	VEC(struct go_thread) threads; /* by index */
	VEC(struct go_process *) processes;
	uint64_t unsure_from; /* from this time on, a goroutine may have stopped where the trace does not show it */
	size_t size;          /* turns and stacks */
	bool is_solved;
	bool out_of_memory;
};

/* The stack with `places` on top of `outer`. */
const struct go_stack *go_stack_make(struct go_history *history, struct go_process *process,
				     const go_place_list *places, const struct go_stack *outer);

/* `callers` goes as far out as they are known. */
void go_note_callers(struct go_history *history, struct go_process *process, const struct function *callee,
		     const struct go_stack *callers);

void go_history_solve(struct go_history *history);
