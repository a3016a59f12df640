/* SPDX-License-Identifier: MIT */
/* Feeds the flow to the stacks: threads, the places where they stop and go on, and the common calls and returns. */
#include "ptdecode/calls/tail_callers.h"
#include "ptdecode/calls/tracker.h"

enum {
	PREFETCH_DISTANCE = 8 /* in transfers */
};

struct stacks *stacks_new(struct trace *trace, const struct call_observer *observer)
{
	struct stacks *stacks = calloc(1, sizeof(*stacks));
	if (stacks)
		*stacks = (struct stacks){ .trace = trace,
					   .observer = observer ? *observer : (struct call_observer){ 0 } };
	return stacks;
}

void stacks_free(struct stacks *stacks)
{
	VEC_FOREACH(thread, &stacks->threads) {
		if (!*thread)
			continue;
		VEC_FREE(&(*thread)->stack.frames);
		VEC_FREE(&(*thread)->first_callers);
		saved_stacks_free(&(*thread)->suspended);
		frame_index_free((*thread)->index);
		VEC_FREE(&(*thread)->go.seen);
		free(*thread);
	}
	VEC_FREE(&stacks->threads);
	VEC_FREE(&stacks->roles);
	saved_stacks_free(&stacks->forks);
	free(stacks);
}

static struct tracked_thread *state_of(const struct stacks *stacks, const struct trace_thread *thread)
{
	return stacks && thread->index < stacks->threads.count ? stacks->threads.items[thread->index] : NULL;
}

struct call_stack *stacks_current(const struct stacks *stacks)
{
	return &stacks->current->stack;
}

struct call_stack *stacks_of_thread(const struct stacks *stacks, const struct trace_thread *thread)
{
	struct tracked_thread *state = state_of(stacks, thread);
	return state ? &state->stack : NULL;
}

void stacks_learn_from(struct stacks *stacks, const struct stacks *earlier)
{
	stacks->earlier = earlier;
}

/* Whether the start of a thread that is seen in `own`, or of any thread for NULL, may have been overwritten. */
static bool is_overwritten(const struct stacks *stacks, const struct trace_stream *own)
{
	for (size_t i = 0; i < trace_stream_count(stacks->trace); i++) {
		const struct trace_stream *stream = trace_stream(stacks->trace, i);
		if ((!own || stream == own || stream->tid < 0) && stream->chunks.count &&
		    stream->chunks.items[0].before == TRACE_BREAK_OVERWRITTEN)
			return true;
	}
	return false;
}

bool stacks_saw_all_begin(const struct stacks *stacks)
{
	return stacks->saw_launch && !is_overwritten(stacks, NULL);
}

static struct tracked_thread *add_thread(struct stacks *stacks, const struct flow_run *run)
{
	struct tracked_thread **slot = TABLE_AT(&stacks->threads, run->thread->index);
	AUTO(freep) struct tracked_thread *thread = calloc(1, sizeof(*thread));
	if (!slot || !thread || !VEC_PUSH(&thread->stack.frames, (struct frame){ .level = -1, .role = ROLE_ORDINARY }))
		return NULL;

	thread->stack.thread = run->thread;
	thread->exec_count = space_exec_count(run->space);
	return *slot = TAKE(thread);
}

static void start_new_program(struct stacks *stacks, uint32_t exec_count)
{
	struct tracked_thread *thread = stacks->current;
	pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
	saved_stacks_free(&thread->suspended);
	thread->exec_count = exec_count;
	thread->first_callers_closed |= thread->begun;
	thread->begun = false;
	thread->kernel.first_frame = 0;
	thread->go.follows_start = thread->go.is_in_turn = false;
	thread->pending_function = NULL;
	thread->unresolved_return = (struct transfer){ 0 };
}

int stacks_run(struct stacks *stacks, const struct flow_run *run)
{
	struct tracked_thread *thread = state_of(stacks, run->thread) ?: add_thread(stacks, run);
	if (!thread)
		return -ENOMEM;

	stacks->current = thread;
	if (run->space != thread->stack.space && space_exec_count(run->space) != thread->exec_count)
		start_new_program(stacks, space_exec_count(run->space));
	thread->stack.space = run->space;
	thread->stack.stream = run->stream;
	if (stacks->go_history)
		go_note_run(stacks, run);
	if (run->time > thread->stack.time)
		return stacks_event(stacks, &(struct flow_event){ .type = FLOW_EVENT_TIME, .time = run->time });
	return stacks->failure;
}

static bool program_has_run(const struct tracked_thread *thread)
{
	return thread->stack.instructions > thread->instructions_before_program;
}

/*
 * Whether the thread is at its very first instruction, and so has no callers. Symbols may not say so, but a program
 * starts in the loader, and once that was seen its other threads start where they first show.
 */
static bool is_at_thread_start(struct stacks *stacks, const struct function *function)
{
	const struct tracked_thread *thread = stacks->current;
	if (!function || role_of(stacks, function) == ROLE_FORK ||
	    (!program_has_run(thread) && is_overwritten(stacks, thread->stack.stream)))
		return false;
	if (function_is_in_loader(function) || role_of(stacks, function) == ROLE_THREAD_START)
		stacks->saw_launch |= thread->stack.thread->tid == thread->stack.thread->pid && !thread->stack.last_gap;
	return stacks->saw_launch && thread->stop != STOP_GAP;
}

/* The thread's first instruction is at `ip`. */
static void begin(struct stacks *stacks, const struct function *function, uint64_t ip)
{
	struct tracked_thread *thread = stacks->current;
	const struct tracked_thread *earlier =
		program_has_run(thread) ? NULL : state_of(stacks->earlier, thread->stack.thread);
	size_t callers = earlier ? earlier->first_callers.count : 0;
	const struct function *outermost = callers ? earlier->first_callers.items[callers - 1].function : function;

	thread->begun = true;
	if (inherit_fork(stacks, ip))
		return;
	if (!is_at_thread_start(stacks, function) && role_of(stacks, outermost) != ROLE_THREAD_START)
		push_unknown_callers(stacks);

	uint64_t return_address = 0;
	while (callers--) {
		push_found(stacks, earlier->first_callers.items[callers].function, return_address);
		return_address = earlier->first_callers.items[callers].return_address;
	}
	push_found(stacks, function, return_address);
}

struct transfer transfer_to(const struct stacks *stacks, uint64_t address)
{
	const struct mapping *mapping = address ? space_find(stacks->current->stack.space, address) : NULL;
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	return (struct transfer){
		.to = address,
		.to_function = function,
		.to_entry = function && address - mapping->bias == function->start,
	};
}

static void enter_handler(struct stacks *stacks, const struct function *function)
{
	const struct call_stack *stack = &stacks->current->stack;
	push_frame(stacks, (struct frame){ .function = function,
					   .return_address = stack->ip,
					   .origin = FRAME_SIGNALLED,
					   .in_handler = true,
					   .after_system_call = stack->in_system_call });
}

static void resume_from_kernel(struct stacks *stacks, uint64_t ip)
{
	struct call_stack *stack = &stacks->current->stack;
	const struct frame *top = top_of(stacks);
	if (ip == stack->ip)
		return;

	if (top->in_handler && top->origin == FRAME_FOUND && stack->in_system_call) {
		/* That was sigreturn. Another signal may be waiting. */
		stack->ip = top->return_address;
		stack->in_system_call = top->after_system_call;
		pop_frame(stacks, FRAME_RETURNED);
		if (ip == stack->ip)
			return;
	}

	struct transfer place = transfer_to(stacks, ip);
	const struct function *function = place.to_function ? place.to_function->whole : NULL;
	if (place.to_entry)
		enter_handler(stacks, function);
	else if (function != top_of(stacks)->function)
		relocate_to(stacks, function);
}

static void resume(struct stacks *stacks, uint64_t ip)
{
	struct tracked_thread *thread = stacks->current;
	if ((thread->begun && thread->stop == STOP_NONE) || kernel_relocate(stacks, ip))
		return;
	if (thread->begun && thread->stop == STOP_IN_KERNEL) {
		resume_from_kernel(stacks, ip);
		return;
	}

	struct transfer place = transfer_to(stacks, ip);
	const struct function *function = place.to_function ? place.to_function->whole : NULL;
	bool was_outside = thread->stop == STOP_OUTSIDE;
	size_t index = find_return_address(stacks, ip);
	if (!thread->begun)
		begin(stacks, function, ip);
	else if (index && (was_outside || index == frames_of(stacks)->count - 1))
		pop_frames_from(stacks, index, was_outside ? FRAME_RETURNED : FRAME_LOST);
	else if (was_outside && place.to_entry)
		push_frame(stacks, (struct frame){ .function = function });
	else if (thread->stop == STOP_GAP || function != top_of(stacks)->function)
		relocate_to(stacks, function);
}

void resume_flow(struct stacks *stacks, uint64_t ip)
{
	struct tracked_thread *thread = stacks->current;
	resume(stacks, ip);
	thread->stop = STOP_NONE;
	thread->stack.in_system_call = thread->stack.outside_filters = false;
}

static void interrupt(struct stacks *stacks, const struct flow_event *event)
{
	struct tracked_thread *thread = stacks->current;
	bool aborted = thread->stop == STOP_ABORTED;
	stop_in_kernel(thread, event->ip, false);
	if (is_unseen_kernel(stacks, event->target)) {
		thread->stop = aborted ? STOP_ABORTED : STOP_IN_KERNEL;
		return;
	}

	const struct function *function = transfer_to(stacks, event->target).to_function;
	if (!aborted)
		kernel_enter(stacks, event->target);
	if (thread->begun && !aborted)
		enter_handler(stacks, function ? function->whole : NULL);
	thread->stop = STOP_NONE;
}

static void leave_filters(struct stacks *stacks)
{
	/* Nothing will tell when untraced code returns to untraced code. */
	const struct frame *top = top_of(stacks);
	if (!top->return_address && !top->own_instructions && top->origin != FRAME_UNKNOWN_CALLERS)
		pop_frame(stacks, FRAME_LOST);
	stacks->current->stop = STOP_OUTSIDE;
	stacks->current->stack.outside_filters = true;
	stacks->current->first_callers_closed = true;
}

/* A guest's calls are not the host's, which goes on where it left off. */
static void switch_guest(struct stacks *stacks, bool to_guest)
{
	struct tracked_thread *thread = stacks->current;
	struct host_state host = TAKE_AND_SET(thread->host, (struct host_state){ 0 });
	if (to_guest) {
		thread->host = (struct host_state){ frames_of(stacks)->count, thread->stop, thread->stack.ip,
						    thread->stack.in_system_call };
	} else if (host.frame_count > FIRST_FRAME) {
		pop_frames_from(stacks, host.frame_count, FRAME_LOST);
		stop_in_kernel(thread, host.ip, host.in_system_call);
		thread->stop = host.stop;
	}
}

static void enter_gap(struct stacks *stacks, const struct flow_event *event, bool misses_code)
{
	struct tracked_thread *thread = stacks->current;
	thread->pending_function = NULL;
	/* A kernel or guest whose code is missing counts as untraced: it leaves the program's stack alone. */
	if (misses_code && event->gap->reason && thread->stop == STOP_IN_KERNEL &&
	    thread->entered_kernel == thread->stack.instructions)
		return;

	/* A thread that was in the kernel when tracing went off was last seen where it had entered. */
	if (event->type != FLOW_EVENT_GAP || event->gap->cause != FLOW_GAP_TRACING_OFF ||
	    thread->stop != STOP_IN_KERNEL)
		thread->stack.ip = event->ip;
	if (thread->begun || event->type == FLOW_EVENT_GAP)
		thread->stop = STOP_GAP;
	if (!misses_code)
		thread->stack.last_gap = thread->stack.instructions;
}

/* When fed blocks: the last one's branch went to `place`. */
static void complete_pending(struct stacks *stacks, struct transfer place)
{
	struct tracked_thread *thread = stacks->current;
	place.branch = thread->pending.branch;
	place.end = thread->pending.end;
	if (TAKE(thread->pending_function))
		take_transfer(stacks, &place);
}

static bool changes_flow(const struct flow_event *event)
{
	return event->type == FLOW_EVENT_ENABLED || event->type == FLOW_EVENT_DISABLED ||
	       event->type == FLOW_EVENT_INTERRUPTED || event->type == FLOW_EVENT_GAP ||
	       event->type == FLOW_EVENT_OLDEST;
}

int stacks_event(struct stacks *stacks, const struct flow_event *event)
{
	struct tracked_thread *thread = stacks->current;
	bool misses_code = event->type == FLOW_EVENT_GAP && event->gap->cause == FLOW_GAP_MISSING_CODE;
	if (thread->pending_function &&
	    (event->type == FLOW_EVENT_DISABLED || event->type == FLOW_EVENT_INTERRUPTED || misses_code))
		complete_pending(stacks, transfer_to(stacks, event->ip));
	if (thread->unresolved_return.branch && changes_flow(event))
		resolve_return(stacks, event);

	if (stacks->go_history)
		go_note_event(stacks, event);
	thread->stack.time = MAX(thread->stack.time, event->time);
	if (stacks->observer.event)
		keep_failure(stacks, stacks->observer.event(stacks->observer.context, &thread->stack, event));

	switch (event->type) {
	case FLOW_EVENT_ENABLED:
		resume_flow(stacks, event->ip);
		break;
	case FLOW_EVENT_DISABLED:
		if (thread->stop == STOP_NONE)
			leave_filters(stacks);
		break;
	case FLOW_EVENT_INTERRUPTED:
		interrupt(stacks, event);
		break;
	case FLOW_EVENT_GAP:
	case FLOW_EVENT_OLDEST:
		enter_gap(stacks, event, misses_code);
		break;
	case FLOW_EVENT_GUEST:
		switch_guest(stacks, event->value);
		break;
	case FLOW_EVENT_TRANSACTION:
		if (event->value == FLOW_TRANSACTION_ABORT)
			thread->stop = STOP_ABORTED;
		break;
	default:
		break;
	}
	return stacks->failure;
}

static __attribute__((noinline)) void find_top(struct stacks *stacks, const struct flow_block *block)
{
	if (kernel_relocate(stacks, block->ip))
		return;
	const struct tracked_thread *thread = stacks->current;
	const struct frame *top = top_of(stacks);
	const struct function *function = block->function->whole;
	/* A call can be placed before the time at which new code was mapped at its target. */
	bool was_misnamed = top->origin <= FRAME_TAIL_CALLED && top->function &&
			    top->function->image != function->image &&
			    top->start_instructions == thread->stack.instructions;
	if (!thread->begun)
		begin(stacks, function, block->ip);
	else if (was_misnamed)
		replace_top(stacks, function, FRAME_TAIL_CALLED);
	else
		relocate_to(stacks, function);
}

/* Returns the frame that the instructions belong to. */
static inline struct frame *account(struct stacks *stacks, const struct flow_block *block, uint32_t instructions)
{
	struct frame *top = top_of(stacks);
	if (UNLIKELY(top->function != block->function && top->function != block->function->whole)) {
		find_top(stacks, block);
		top = top_of(stacks);
	}
	top->own_instructions += instructions;
	stacks->current->stack.instructions += instructions;
	return top;
}

static __attribute__((noinline)) void take_unexpected_return(struct stacks *stacks,
							     const struct flow_transfer *transfer)
{
	struct transfer resolved = transfer_to(stacks, transfer->to);
	resolved.branch = FLOW_RETURN;
	resolved.end = transfer->from->end;
	take_transfer(stacks, &resolved);
}

int stacks_transfers(struct stacks *stacks, const struct flow_transfer *transfers, size_t count)
{
	for (const struct flow_transfer *transfer = transfers; transfer < transfers + count; transfer++) {
		if (transfer + PREFETCH_DISTANCE < transfers + count) {
			__builtin_prefetch(&transfer[PREFETCH_DISTANCE].from->function);
			/* Prefetching address 0 takes longer than any wait that this saves. */
			__builtin_prefetch((const void *)transfer[PREFETCH_DISTANCE].to_function ?: transfer);
		}
		const struct flow_block *from = transfer->from;
		const struct frame *top = account(stacks, from, transfer->instructions);
		enum flow_branch branch = transfer->branched ? from->branch : FLOW_NO_BRANCH;

		if (branch == FLOW_RETURN &&
		    LIKELY(transfer->to == top->return_address && transfer->to && top->role != ROLE_SWITCH))
			pop_frame(stacks, FRAME_RETURNED);
		else if (branch == FLOW_RETURN)
			take_unexpected_return(stacks, transfer);
		else if ((branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL) && LIKELY(transfer->to_entry))
			push_frame(stacks, (struct frame){ .function = transfer->to_function->whole,
							   .return_address = from->end });
		else if (transfer->branched || transfer->to)
			take_transfer(stacks, &(struct transfer){ branch, from->end, transfer->to,
								  transfer->to_function, transfer->to_entry });
	}
	return stacks->failure;
}

bool stacks_transfer_is_skippable(const struct flow_transfer *transfer)
{
	const struct flow_block *from = transfer->from;
	const struct function *function = transfer->to_function;
	enum flow_branch branch = transfer->branched ? from->branch : FLOW_NO_BRANCH;
	if (branch == FLOW_RETURN)
		return true;
	if (branch == FLOW_FAR || !function || !function_is_surely_ordinary(function->whole))
		return false;
	if (branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL)
		return transfer->to_entry && from->end - from->mapping->bias < from->function->end;
	if (function->whole == from->function->whole)
		return true;
	return (branch != FLOW_INDIRECT_JUMP || (transfer->to_entry && function->whole == function)) &&
	       !function_binds_symbol(function->whole);
}

void stacks_enter_block(struct stacks *stacks, const struct flow_block *block)
{
	account(stacks, block, 0);
}

int stacks_block(struct stacks *stacks, const struct flow_block *block)
{
	struct tracked_thread *thread = stacks->current;
	complete_pending(stacks,
			 (struct transfer){ .to = block->ip,
					    .to_function = block->function,
					    .to_entry = block->ip - block->mapping->bias == block->function->start });
	account(stacks, block, block->instructions);
	thread->pending = (struct transfer){ .branch = block->branch, .end = block->end };
	thread->pending_function = block->function;
	return stacks->failure;
}

int stacks_finish(struct stacks *stacks)
{
	VEC_FOREACH(thread, &stacks->threads) {
		stacks->current = *thread;
		if (*thread)
			pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
	}
	return stacks->failure;
}
