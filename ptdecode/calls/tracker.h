/* SPDX-License-Identifier: MIT */
/* What the files that keep the stacks share. */
#pragma once

#include <errno.h>

#include "base/table.h"
#include "ptdecode/calls/stack.h"

enum {
	FIRST_FRAME = 1,
	MAX_FRAMES = 1 << 20, /* more than an 8 MiB stack can hold */
};

/* Why a thread's flow last stopped. */
enum flow_stop {
	STOP_NONE,
	STOP_IN_KERNEL, /* for a system call or an interrupt: it goes on at stack.ip, or in a signal handler */
	STOP_OUTSIDE,   /* it branched out of the address filters */
	STOP_ABORTED,   /* a transaction is being undone */
	STOP_GAP,
};

/* A branch that matters to the stack. */
struct transfer {
	enum flow_branch branch;
	uint64_t end; /* the address after the branch */
	uint64_t to;
	const struct function *to_function;
	bool to_entry;
};

struct caller {
	const struct function *function;
	uint64_t return_address; /* into it */
};

/* A stack that is not running. */
struct saved_stack {
	frame_list frames;
	uint64_t ip; /* where a forked child will start */
};

typedef VEC(struct saved_stack) saved_stack_list;

struct thread_state {
	struct call_stack stack;
	enum flow_stop stop;
	uint32_t exec_count;
	bool begun;
	uint64_t entered_kernel; /* stack.instructions at the last STOP_IN_KERNEL */

	/* The host's side, while a guest runs on top of it. */
	struct host_place {
		size_t frame_count; /* 0 when there is none */
		enum flow_stop stop;
		uint64_t ip;
		bool in_system_call;
	} host;

	VEC(struct caller) first_callers; /* of the function that the trace found running, innermost first */
	bool first_callers_closed;

	saved_stack_list parked; /* contexts that were switched away from */
	size_t frames_undecided; /* when several of them could be running: how many of their frames have returned */

	uint64_t unwind_phase; /* start_instructions of the unwinder's latest callee to take steps */
	size_t unwind_steps;

	struct transfer stray_return; /* to no known code, until the next event tells whether it faulted there */

	/* When fed blocks: the last one, whose branch has not shown where it went. */
	struct transfer pending;
	const struct function *pending_function;
};

struct stacks {
	struct trace *trace;
	struct call_observer observer;
	const struct stacks *earlier;
	VEC(struct thread_state *) threads;
	struct thread_state *current;
	VEC(uint8_t) roles; /* by function index */
	saved_stack_list forks;
	bool saw_launch; /* of a program, from its first instruction */
	int failure;
};

static inline frame_list *frames_of(const struct stacks *stacks)
{
	return &stacks->current->stack.frames;
}

static inline struct frame *top_of(const struct stacks *stacks)
{
	return VEC_LAST(frames_of(stacks));
}

/* The thread is out of sight until it goes on at `ip`. */
static inline void stop_in_kernel(struct thread_state *thread, uint64_t ip, bool in_system_call)
{
	thread->stop = STOP_IN_KERNEL;
	thread->entered_kernel = thread->stack.instructions;
	thread->stack.ip = ip;
	thread->stack.in_system_call = in_system_call;
}

/* Whether a far transfer to `address` leads into a kernel that is not traced, or whose code is missing. */
static inline bool is_unseen_kernel(const struct stacks *stacks, uint64_t address)
{
	if (!(address >> 63))
		return !address;
	const struct mapping *mapping = space_find(stacks->current->stack.space, address);
	const uint8_t *code;
	return !mapping || !mapping_code(mapping, address, &code);
}

static inline void keep_failure(struct stacks *stacks, int r)
{
	if (UNLIKELY(r < 0))
		stacks->failure = r;
}

/* frames.c. A new frame takes the function, return address, origin and marks of `model`. */
enum function_role role_of(struct stacks *stacks, const struct function *function);
bool make_room_for_frame(struct stacks *stacks);
void note_role(struct stacks *stacks);
void push_found(struct stacks *stacks, const struct function *function, uint64_t return_address);
void push_unknown_callers(struct stacks *stacks);
void pop_frames_from(struct stacks *stacks, size_t index, enum frame_end end);
void replace_top(struct stacks *stacks, const struct function *function, enum frame_origin origin);
void land_in_frame(struct stacks *stacks, size_t index, enum frame_end end, bool guessed);
void restart_in(struct stacks *stacks, const struct function *function);
void relocate_to(struct stacks *stacks, const struct function *function);

/* The index of the innermost such frame before `limit`, or 0. */
size_t find_function(const frame_list *frames, size_t limit, const struct function *function);
size_t find_return_address(const frame_list *frames, uint64_t address);

static inline __attribute__((always_inline)) void push_frame(struct stacks *stacks, struct frame model)
{
	struct call_stack *stack = &stacks->current->stack;
	if (UNLIKELY(stack->frames.count == stack->frames.capacity) && !make_room_for_frame(stacks))
		return;

	const struct function *function = model.function;
	uint8_t role = function && function->index < stacks->roles.count ? stacks->roles.items[function->index] : 0;
	if (UNLIKELY(role == ROLE_UNDECIDED))
		role = role_of(stacks, function);

	struct frame *frame = &stack->frames.items[stack->frames.count];
	*frame = (struct frame){
		.function = function,
		.return_address = model.return_address,
		.start_time = stack->time,
		.start_instructions = stack->instructions,
		.level = (int32_t)(stack->frames.count++ - FIRST_FRAME),
		.origin = model.origin,
		.role = role,
		.guessed = model.guessed,
		.in_handler = model.in_handler,
		.after_system_call = model.after_system_call,
		.called_setjmp = model.called_setjmp,
		.replaced = model.replaced,
	};
	if (UNLIKELY(role != ROLE_ORDINARY))
		note_role(stacks);
	if (stacks->observer.enter)
		keep_failure(stacks, stacks->observer.enter(stacks->observer.context, stack, frame));
}

static inline void pop_frame(struct stacks *stacks, enum frame_end end)
{
	struct call_stack *stack = &stacks->current->stack;
	if (UNLIKELY(stack->frames.count <= FIRST_FRAME))
		return;
	if (stacks->observer.leave)
		keep_failure(stacks,
			     stacks->observer.leave(stacks->observer.context, stack, VEC_LAST(&stack->frames), end));
	if (UNLIKELY(--stack->frames.count < stack->frames_in_doubt))
		stack->frames_in_doubt = stack->frames.count;
}

/* transfers.c */
void take_transfer(struct stacks *stacks, const struct transfer *transfer);
void settle_stray_return(struct stacks *stacks, const struct flow_event *event);

/* contexts.c */
void park_context(struct stacks *stacks);
/* Goes on in the parked context that `transfer` returns to, parking this one. False when there is none. */
bool switch_to_parked(struct stacks *stacks, const struct transfer *transfer);
/* The same when the outermost frame of a context that was not identified has returned. */
bool identify_context(struct stacks *stacks, const struct transfer *transfer);
void save_fork(struct stacks *stacks);
/* Starts a child with its parent's stack. False when no fork goes on at `ip`. */
bool inherit_fork(struct stacks *stacks, uint64_t ip);
void saved_stacks_free(saved_stack_list *list);
