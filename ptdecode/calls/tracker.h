/* SPDX-License-Identifier: MIT */
/* Private to calls/: the state behind struct stacks, and the operations on it. */
#pragma once

#include <errno.h>

#include "base/table.h"
#include "ptdecode/calls/go_history.h"
#include "ptdecode/calls/whole_calls.h"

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

/* A flow_transfer, or the branch between two blocks, in the form that take_transfer() needs. */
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

struct goroutine_state {
	go_place_list seen; /* where the turn has gone on in frames that were open before it */
	bool follows_start; /* the frame above the unknown callers is the last of those */
	bool is_in_turn;
	bool has_run;
	uint64_t instructions_before; /* the thread's, in segments that this pass left out */
};

struct tracked_thread {
	struct call_stack stack;
	enum flow_stop stop;
	uint32_t exec_count;
	bool begun;
	uint64_t entered_kernel; /* stack.instructions at the last STOP_IN_KERNEL */

	/* How the program stopped, while a traced kernel's frames stand on top of its own. */
	struct kernel_entry {
		size_t first_frame; /* 0 when there are none */
		bool program_begun;
		enum flow_stop stop;
		uint64_t ip;
		bool in_system_call;
		uint64_t last_gap;
	} kernel;
	uint64_t instructions_before_program; /* those of a kernel in which the trace found the thread */

	/* The host's state, while a guest's frames stand on top of its own. */
	struct host_state {
		size_t frame_count; /* 0 when there is none */
		enum flow_stop stop;
		uint64_t ip;
		bool in_system_call;
	} host;

	VEC(struct caller) first_callers; /* of the function that the trace found running, innermost first */
	bool first_callers_closed;

	saved_stack_list suspended; /* contexts that were switched away from */
	size_t frames_undecided;    /* while several of those could be running: how many frames have returned */

	uint64_t unwind_phase; /* start_instructions of the unwinder's latest callee to take steps */
	size_t unwind_steps;

	struct transfer unresolved_return; /* to unknown code, until the next event shows whether it faulted there */

	/* When fed blocks: the last one, whose branch has not shown where it went. */
	struct transfer pending;
	const struct function *pending_function;

	struct frame_index *index; /* NULL until a deep stack is searched */
	struct goroutine_state go;
};

struct stacks {
	struct trace *trace;
	struct call_observer observer;
	struct whole_call_observer whole_calls;
	struct count_observer counts;
	const struct stacks *earlier;
	VEC(struct tracked_thread *) threads;
	struct tracked_thread *current;
	VEC(uint8_t) roles; /* by function index */
	saved_stack_list forks;
	struct go_history *go_history;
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

/* The thread is in the untraced kernel until it goes on at `ip`. */
static inline void stop_in_kernel(struct tracked_thread *thread, uint64_t ip, bool in_system_call)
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

/* frames.c */
enum function_role role_of(struct stacks *stacks, const struct function *function);
bool make_room_for_frame(struct stacks *stacks);
/* Before a frame of `function` is pushed: does what its role calls for, and returns that. */
enum function_role note_role(struct stacks *stacks, const struct function *function);
void push_found(struct stacks *stacks, const struct function *function, uint64_t return_address);
void push_unknown_callers(struct stacks *stacks);
void pop_frames_from(struct stacks *stacks, size_t index, enum frame_end end);
void replace_top(struct stacks *stacks, const struct function *function, enum frame_origin origin);
/* Pops the frames above `index`. With `guessed`, the frame there begins again, marked as a guess. */
void land_in_frame(struct stacks *stacks, size_t index, enum frame_end end, bool guessed);
/* Replaces the whole stack by unknown callers and `function`. */
void restart_in(struct stacks *stacks, const struct function *function);
/* The thread is in `function`, and the trace does not show how it got there. */
void relocate_to(struct stacks *stacks, const struct function *function);

/* search.c */
enum frame_key {
	BY_FUNCTION,
	BY_SETJMP_CALLER, /* the function, of a frame that has called setjmp */
	BY_RETURN_ADDRESS,
	BY_UNKNOWN_CALLERS, /* true */
	FRAME_KEYS
};

/* The index of the innermost frame before `limit` that has this key, or 0. */
size_t find_frame(struct stacks *stacks, size_t limit, enum frame_key kind, uint64_t key);
void frame_index_free(struct frame_index *index);

static inline size_t find_function(struct stacks *stacks, size_t limit, const struct function *function)
{
	return find_frame(stacks, limit, BY_FUNCTION, (uintptr_t)function);
}

static inline size_t find_return_address(struct stacks *stacks, uint64_t address)
{
	return find_frame(stacks, frames_of(stacks)->count, BY_RETURN_ADDRESS, address);
}

/* The new frame takes its function, return address, origin and flags from `model`. */
static inline __attribute__((always_inline)) void push_frame(struct stacks *stacks, struct frame model)
{
	struct call_stack *stack = &stacks->current->stack;
	const struct function *function = model.function;
	uint8_t role = function && function->index < stacks->roles.count ? stacks->roles.items[function->index] : 0;
	if (UNLIKELY(role != ROLE_ORDINARY))
		role = note_role(stacks, function);
	if (UNLIKELY(stack->frames.count == stack->frames.capacity) && !make_room_for_frame(stacks))
		return;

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

/* stack.c */
struct transfer transfer_to(const struct stacks *stacks, uint64_t address);
/* Makes the block's function the innermost frame, if it is not. */
void stacks_enter_block(struct stacks *stacks, const struct flow_block *block);
/* The thread had stopped, and goes on at `ip`. */
void resume_flow(struct stacks *stacks, uint64_t ip);

/* kernel.c. Those that return false have left the matter to the caller. */
/* Call it after stop_in_kernel(), before pushing the frame of the entry point at `address`. */
void kernel_enter(struct stacks *stacks, uint64_t address);
bool kernel_take_exit(struct stacks *stacks, const struct transfer *transfer);
/* For a return that does not go where the top frame's call came from. */
bool kernel_take_return(struct stacks *stacks, const struct transfer *transfer);
/* The thread is at `ip`, and the trace does not show how it got there. */
bool kernel_relocate(struct stacks *stacks, uint64_t ip);

/* transfers.c */
void take_transfer(struct stacks *stacks, const struct transfer *transfer);
void resolve_return(struct stacks *stacks, const struct flow_event *event);

/* goroutines.c. The notes are for a pass that has a go_history. */
void go_enter_scheduler(struct stacks *stacks);
/* Takes gogo's jump. False, with nothing done, when it leads back into the goroutine that is on the stack. */
bool go_switch(struct stacks *stacks, const struct transfer *transfer);
void go_note_return(struct stacks *stacks, const struct function *function, uint64_t address);
void go_note_run(struct stacks *stacks, const struct flow_run *run);
void go_note_event(struct stacks *stacks, const struct flow_event *event);

/* contexts.c */
void suspend_context(struct stacks *stacks);
/* Goes on in the suspended context that `transfer` returns to, suspending this one. False when there is none. */
bool switch_to_suspended(struct stacks *stacks, const struct transfer *transfer);
/*
 * For when several suspended contexts fitted a switch, and one more frame has returned: narrows them down by where
 * `transfer` goes. False when none was in question, or none fits.
 */
bool identify_context(struct stacks *stacks, const struct transfer *transfer);
void save_fork(struct stacks *stacks);
/* Starts a child with its parent's stack. False when no fork goes on at `ip`. */
bool inherit_fork(struct stacks *stacks, uint64_t ip);
void saved_stacks_free(saved_stack_list *list);
