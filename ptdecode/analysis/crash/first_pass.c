/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/crash/first_pass.h"

#include "base/table.h"

enum {
	MAX_RUN_STARTS = 1 << 16, /* for each thread; the older half is dropped on reaching it */
	MAX_PANICS = 256,
};

static void incidents_free(incidents *list)
{
	VEC_FOREACH(incident, list)
		VEC_FREE(&incident->stack.frames);
	VEC_FREE(list);
}

void first_pass_free(struct first_pass *pass)
{
	stacks_freep(&pass->stacks);
	VEC_FOREACH(record, &pass->threads) {
		VEC_FREE(&record->runs);
		VEC_FREE(&record->pauses);
		VEC_FREE(&record->handlers);
	}
	VEC_FREE(&pass->threads);
	incidents_free(&pass->panics);
	incidents_free(&pass->go_panics);
	incidents_free(&pass->go_failures);
}

static void note_activity(struct first_pass *pass, uint64_t time)
{
	uint64_t instructions = stacks_current(pass->stacks)->instructions;
	if (TAKE_AND_SET(pass->current->ran_before, instructions) == instructions)
		return;
	pass->current->last_ran = time;
	pass->last_time = MAX(pass->last_time, time);
}

uint64_t first_pass_last_ran(const struct first_pass *pass, const struct call_stack *stack)
{
	return pass->threads.items[stack->thread->index].last_ran;
}

static int on_run(void *context, const struct flow_run *run)
{
	struct first_pass *pass = context;
	if (pass->current)
		note_activity(pass, stacks_current(pass->stacks)->time);
	pass->first_time = pass->first_time ?: run->time;
	int r = stacks_run(pass->stacks, run);
	pass->current = TABLE_AT(&pass->threads, run->thread->index);
	if (r < 0 || !pass->current)
		return -ENOMEM;
	if (run->instructions)
		pass->last_thread = run->thread;

	run_starts *runs = &pass->current->runs;
	if (runs->count == MAX_RUN_STARTS) {
		runs->count /= 2;
		memcpy(runs->items, runs->items + runs->count, runs->count * sizeof(*runs->items));
	}
	return VEC_PUSH(runs, (struct run_start){ run->segment, stacks_current(pass->stacks)->instructions }) ? 0
													      : -ENOMEM;
}

static int on_event(void *context, const struct flow_event *event)
{
	struct first_pass *pass = context;
	struct thread_record *record = pass->current;
	uint64_t instructions = stacks_current(pass->stacks)->instructions;

	note_activity(pass, event->time);
	pass->is_snapshot |= event->type == FLOW_EVENT_OLDEST;
	if (event->type == FLOW_EVENT_GAP || event->type == FLOW_EVENT_ENABLED)
		record->ends_in_gap = event->type == FLOW_EVENT_GAP && event->gap->cause != FLOW_GAP_TRACING_OFF;
	if (event->type == FLOW_EVENT_GAP && event->gap->cause == FLOW_GAP_TRACING_OFF &&
	    !VEC_PUSH(&record->pauses, instructions))
		return -ENOMEM;
	if (event->type == FLOW_EVENT_ENABLED && event->ip == record->interrupted_ip)
		record->retried = instructions;
	if (event->type == FLOW_EVENT_INTERRUPTED &&
	    (event->ip != record->interrupted_ip || instructions != record->retried)) {
		record->interrupted_ip = event->ip;
		record->first_try = instructions;
	}
	return stacks_event(pass->stacks, event);
}

static int on_transfers(void *context, const struct flow_transfer *transfers, size_t count)
{
	return stacks_transfers(((struct first_pass *)context)->stacks, transfers, count);
}

static bool is_open(const struct abort_call *call, const frame_list *frames)
{
	return call->index && call->index < frames->count &&
	       frames->items[call->index].function == call->latest.function &&
	       frames->items[call->index].start_instructions == call->latest.start_instructions;
}

const struct frame *frame_as_called(const struct thread_record *record, const frame_list *frames, size_t index)
{
	bool is_abort = index == record->abort.index && is_open(&record->abort, frames);
	return is_abort ? &record->abort.entry : &frames->items[index];
}

const struct frame *handler_as_called(const struct thread_record *record, const frame_list *frames, size_t index)
{
	const struct frame *frame = &frames->items[index];
	VEC_FOREACH(handler, &record->handlers)
		if (frame->origin == FRAME_TAIL_CALLED && handler->index == index &&
		    handler->entry.return_address == frame->return_address)
			return &handler->entry;
	return frame;
}

static void follow_abort(struct thread_record *record, const struct call_stack *stack, const struct frame *frame)
{
	struct abort_call *call = &record->abort;
	size_t index = (size_t)(frame - stack->frames.items);
	if (frame->origin == FRAME_TAIL_CALLED && index == call->index && frame->replaced == call->latest.function &&
	    frame->return_address == call->latest.return_address)
		call->latest = *frame;
	else if ((frame->role == ROLE_ABORT || frame->role == ROLE_SANITIZER) && !is_open(call, &stack->frames))
		*call = (struct abort_call){ stack, index, *frame, *frame };
}

static int keep_incident(incidents *list, const struct thread_record *record, const struct call_stack *stack)
{
	struct incident incident = { *stack, record->last_join };
	incident.stack.frames = frames_copy(&stack->frames);
	if (incident.stack.frames.items && VEC_PUSH(list, incident))
		return 0;
	free(incident.stack.frames.items);
	return -ENOMEM;
}

static int keep_panic(struct first_pass *pass, const struct thread_record *record, const struct call_stack *stack)
{
	for (const struct frame *caller = stack->frames.items; caller < VEC_LAST(&stack->frames); caller++)
		if (caller->role == ROLE_PANIC)
			return 0;

	if (pass->panics.count == MAX_PANICS) {
		struct incident *middle = &pass->panics.items[MAX_PANICS / 2];
		VEC_FREE(&middle->stack.frames);
		memmove(middle, middle + 1, (--pass->panics.count - MAX_PANICS / 2) * sizeof(*middle));
		pass->omitted_panics++;
	}
	return keep_incident(&pass->panics, record, stack);
}

static const struct call_stack *go_failure_of(const struct first_pass *pass, int32_t pid)
{
	VEC_FOREACH(incident, &pass->go_failures)
		if (incident->stack.thread->pid == pid)
			return &incident->stack;
	return NULL;
}

static int note_handler(struct thread_record *record, const struct call_stack *stack, const struct frame *handler)
{
	struct interruption *last = &record->interruption;
	struct interruption next = { handler->return_address, handler[-1].start_instructions,
				     handler[-1].own_instructions, handler->start_instructions };
	if (next.ip != last->ip || next.frame_start != last->frame_start ||
	    next.frame_instructions != last->frame_instructions)
		*last = next;

	struct handler_call call = { (size_t)(handler - stack->frames.items), *handler };
	while (record->handlers.count && VEC_LAST(&record->handlers)->index >= call.index)
		record->handlers.count--;
	return VEC_PUSH(&record->handlers, call) ? 0 : -ENOMEM;
}

/* The index of the outermost frame of a Go panic, or 0. */
static size_t first_go_panic(const frame_list *frames)
{
	for (size_t i = 1; i < frames->count; i++)
		if (frames->items[i].role == ROLE_GO_PANIC)
			return i;
	return 0;
}

static int keep_go_panic(struct first_pass *pass, const struct thread_record *record, const struct call_stack *stack)
{
	const struct frame *top = VEC_LAST(&stack->frames);
	if (first_go_panic(&stack->frames) != stack->frames.count - 1 ||
	    (top->origin == FRAME_TAIL_CALLED && top->replaced && function_role(top->replaced) == ROLE_GO_PANIC))
		return 0;

	incidents *panics = &pass->go_panics;
	if (panics->count == MAX_PANICS) {
		VEC_FREE(&panics->items->stack.frames);
		memmove(panics->items, panics->items + 1, --panics->count * sizeof(*panics->items));
	}
	int r = keep_incident(panics, record, stack);

	/* At a fault, Go's signal handler runs first, and makes it look as if the faulting code had called sigpanic. */
	if (r >= 0 && top->in_handler && top->return_address == record->interruption.ip)
		VEC_LAST(&VEC_LAST(panics)->stack.frames)->start_instructions = record->interruption.handler_start;
	return r;
}

/* Whether the frame at `index` of `stack` may be the innermost of `start`, as far as the callers of both are known. */
static bool continues(const struct call_stack *stack, size_t index, const struct call_stack *start)
{
	const struct frame *now = &stack->frames.items[index], *then = VEC_LAST(&start->frames);
	bool has_waited = now->origin == FRAME_FOUND;
	if (start->thread->pid != stack->thread->pid || (!has_waited && start->thread != stack->thread) ||
	    now->return_address != then->return_address)
		return false;
	for (; now[-1].function && then[-1].function; now--, then--)
		if (now->return_address != then->return_address)
			return false;
	return true;
}

/*
 * Between a panic and its becoming fatal, the goroutine may have waited and moved to another thread. Its stack then no
 * longer tells where in the trace the panic began, nor whether that was a fault.
 */
static const struct call_stack *start_of_go_failure(const struct first_pass *pass, const struct call_stack *stack)
{
	size_t index = first_go_panic(&stack->frames);
	for (size_t i = pass->go_panics.count; index && i-- > 0;)
		if (continues(stack, index, &pass->go_panics.items[i].stack))
			return &pass->go_panics.items[i].stack;
	return stack;
}

const struct call_stack *first_pass_failure(const struct first_pass *pass, const struct trace_end *end)
{
	if (!end->signal && !end->exit_code && !end->suspect)
		return NULL;
	VEC_FOREACH(record, &pass->threads) {
		const struct call_stack *stack = record->abort.stack;
		if (record->abort.entry.role == ROLE_SANITIZER && stack->thread->pid == end->pid &&
		    end->signal != SIGKILL && is_open(&record->abort, &stack->frames))
			return stack;
	}
	return go_failure_of(pass, end->pid);
}

static int on_call(void *context, struct call_stack *stack, struct frame *frame)
{
	if (LIKELY(frame->role == ROLE_ORDINARY && frame->origin != FRAME_TAIL_CALLED &&
		   frame->origin != FRAME_SIGNALLED))
		return 0;
	struct first_pass *pass = context;
	struct thread_record *record = TABLE_AT(&pass->threads, stack->thread->index);
	if (!record)
		return -ENOMEM;

	follow_abort(record, stack, frame);
	/* Printing a backtrace can fill a ring. All that is then left of the panic is the return from its hook. */
	if (frame->role == ROLE_PANIC)
		return keep_panic(pass, record, stack);
	if (frame->origin == FRAME_FOUND)
		return 0;
	if (frame->role == ROLE_GO_PANIC)
		return keep_go_panic(pass, record, stack);
	if (frame->origin == FRAME_SIGNALLED && note_handler(record, stack, frame) < 0)
		return -ENOMEM;
	if (frame->role == ROLE_JOIN)
		record->last_join = stack->instructions;
	if (frame->role == ROLE_RAISE)
		record->last_raise = ++pass->raises;
	if (frame->role == ROLE_GO_FATAL && !go_failure_of(pass, stack->thread->pid))
		return keep_incident(&pass->go_failures, record, start_of_go_failure(pass, stack));
	return 0;
}

int first_pass_decode(struct first_pass *pass, struct decoder *decoder, bool is_extra_pass)
{
	pass->stacks = decoder_new_stacks(decoder, &(struct call_observer){ .context = pass, .enter = on_call });
	if (!pass->stacks)
		return -ENOMEM;

	struct flow_sink sink = {
		.detail = FLOW_CALLS,
		.wants_time = pass->wants_time,
		.is_skippable = stacks_transfer_is_skippable,
		.context = pass,
		.run = on_run,
		.event = on_event,
		.transfers = on_transfers,
	};
	struct flow_options options = decoder->options->flow;
	options.from_time = 0;
	options.cache = decoder->index.cache; /* an earlier pass may have left warm engines */
	int r = (is_extra_pass ? decoder_extra_pass : decoder_decode)(decoder, &options, &sink);
	if (r >= 0 && pass->current)
		note_activity(pass, stacks_current(pass->stacks)->time);
	return r;
}
