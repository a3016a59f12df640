/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/profile/slowest.h"

#include "base/table.h"
#include "ptdecode/decoder/selection.h"

enum {
	MAX_CALLS_KEPT = 1 << 18, /* to choose the typical one from; of more, an even sample */
};

/* The number of the call that fired the trigger, when no instruction of the function itself is left in the ring. */
#define UNSEEN_CALL UINT64_MAX

/* The call of the function that a thread is in. */
struct open_call {
	size_t index; /* on the stack; 0 for none */
	struct timed_call call;
	uint64_t start_instructions;
	bool has_begun;

	/* In the second pass. */
	bool is_compared;
	enum compared_call which;
	uint64_t charged_until;
	uint32_t tail_caller; /* the node that a tail call goes beneath */
};

/* The first pass times every call. The second breaks down the two that were chosen. */
struct slowest_pass {
	struct slowest *slowest;
	const struct trace_facts *facts;
	bool is_second;
	int32_t trigger_tid; /* 0 unless this function fired a slow: trigger */
	struct selector chooser;
	VEC(struct open_call) threads;
	uint64_t calls_begun;

	VEC(struct timed_call) whole_calls;
	uint64_t sample_interval;
	struct timed_call fired;
	struct timed_call unseen; /* all that the trigger's thread ran */
	size_t unseen_index;      /* the frames before it outlived the trigger, so they are the function's callers */
};

static void slowest_pass_free(struct slowest_pass *pass)
{
	selector_free(&pass->chooser);
	VEC_FREE(&pass->threads);
	VEC_FREE(&pass->whole_calls);
}

static struct breakdown_cost *cost_of(struct slowest_pass *pass, const struct open_call *open, uint32_t node)
{
	return &pass->slowest->breakdown.nodes.items[node].costs[open->which];
}

static void begin_call(struct slowest_pass *pass, struct open_call *open, const struct call_stack *stack,
		       struct timed_call call, size_t index)
{
	*open = (struct open_call){ .index = index,
				    .call = call,
				    .start_instructions = stack->instructions,
				    .has_begun = true,
				    .charged_until = stack->time };
	for (enum compared_call which = 0; pass->is_second && which < COMPARED_CALLS; which++) {
		if (pass->slowest->calls[which].number != call.number)
			continue;
		open->is_compared = true;
		open->which = which;
		cost_of(pass, open, 0)->calls = 1;
	}
}

static int enter_node(struct slowest_pass *pass, struct open_call *open, size_t index, struct frame *frame)
{
	uint32_t parent = frame->origin == FRAME_TAIL_CALLED ? open->tail_caller
			  : index > open->index              ? frame[-1].note
							     : 0;
	int node = breakdown_child(&pass->slowest->breakdown, parent, frame);
	if (node < 0)
		return node;
	frame->note = (uint32_t)node;
	cost_of(pass, open, frame->note)->calls += frame->note != parent && frame->function;
	return 0;
}

static int on_enter(void *context, struct call_stack *stack, struct frame *frame)
{
	struct slowest_pass *pass = context;
	struct open_call *open = TABLE_AT(&pass->threads, stack->thread->index);
	if (!open)
		return -ENOMEM;

	size_t index = (size_t)(frame - stack->frames.items);
	struct timed_call call = { stack->thread, UNSEEN_CALL, stack->time, .start_is_lost = true };
	if (UNLIKELY(!TAKE_AND_SET(open->has_begun, true)) && stack->thread->tid == pass->trigger_tid) {
		pass->unseen = call;
		if (pass->is_second && pass->slowest->calls[SLOWEST_CALL].number == UNSEEN_CALL)
			begin_call(pass, open, stack, call, pass->unseen_index);
	}
	if (open->index)
		return open->is_compared && index >= open->index ? enter_node(pass, open, index, frame) : 0;

	int chosen = selector_is_chosen(&pass->chooser, frame->function);
	if (chosen > 0) {
		call.number = ++pass->calls_begun;
		call.start_is_lost = frame->origin == FRAME_FOUND;
		begin_call(pass, open, stack, call, index);
		frame->note = 0;
		if (open->is_compared && open->which == SLOWEST_CALL)
			pass->slowest->breakdown.nodes.items->name = function_name(frame->function);
	}
	return MIN(chosen, 0);
}

static int keep_whole_call(struct slowest_pass *pass, const struct timed_call *call)
{
	if (pass->whole_calls.count == MAX_CALLS_KEPT) {
		pass->whole_calls.count /= 2;
		for (size_t i = 0; i < pass->whole_calls.count; i++)
			pass->whole_calls.items[i] = pass->whole_calls.items[2 * i];
		pass->sample_interval *= 2;
	}
	return call->number % pass->sample_interval || VEC_PUSH(&pass->whole_calls, *call) ? 0 : -ENOMEM;
}

static int time_call(struct slowest_pass *pass, struct open_call *open, const struct call_stack *stack,
		     enum frame_end end)
{
	struct timed_call *call = &open->call, *slowest = &pass->slowest->calls[SLOWEST_CALL];
	call->ns = call->seen_ns = stack->time - call->start_time;
	call->end_is_lost = end == FRAME_LOST;
	call->has_gap = stack->last_gap > open->start_instructions;
	if (!slowest->thread || call->ns > slowest->ns)
		*slowest = *call;

	/* The trigger's clock and the trace's differ a little, but a call is surely open half way through. */
	uint64_t middle = pass->facts->trigger_time - pass->facts->trigger_duration / 2;
	bool spans_middle =
		(call->start_is_lost || call->start_time <= middle) && (call->end_is_lost || stack->time >= middle);
	if (stack->thread->tid == pass->trigger_tid && spans_middle)
		pass->fired = *call;
	return timed_call_is_whole(call) ? keep_whole_call(pass, call) : 0;
}

static void note_unseen_call(struct slowest_pass *pass, const struct call_stack *stack, const struct frame *frame)
{
	uint64_t end = MIN(stack->time, pass->facts->trigger_time);
	pass->unseen.seen_ns = end - MIN(end, pass->unseen.start_time);
	pass->unseen.has_gap = stack->last_gap;
	bool was_there_first = frame->origin != FRAME_CALLED && !frame->start_instructions;
	if (was_there_first &&
	    (stack->time > pass->facts->trigger_time || (frame->function && !frame->own_instructions)))
		pass->unseen_index = MAX(pass->unseen_index, stack->frames.count);
}

static int on_leave(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct slowest_pass *pass = context;
	struct open_call *open = &pass->threads.items[stack->thread->index];
	size_t index = stack->frames.count - 1;
	if (!pass->is_second && stack->thread->tid == pass->trigger_tid)
		note_unseen_call(pass, stack, frame);
	if (!open->index || index < open->index)
		return 0;

	if (open->is_compared) {
		cost_of(pass, open, frame->note)->instructions += frame->own_instructions;
		const struct breakdown_node *node = &pass->slowest->breakdown.nodes.items[frame->note];
		open->tail_caller = end == FRAME_REPLACED && frame_binds_symbol(frame) ? node->parent : frame->note;
	}
	if (index > open->index || end == FRAME_REPLACED)
		return 0;
	if (open->call.number == UNSEEN_CALL && end == FRAME_LOST)
		return 0;
	open->index = 0;
	return pass->is_second ? 0 : time_call(pass, open, stack, end);
}

/* Time moves only at events, and what has passed since the last is charged to the function that is running. */
static int on_event(void *context, struct call_stack *stack, UNUSED const struct flow_event *event)
{
	struct slowest_pass *pass = context;
	struct open_call *open = TABLE_AT(&pass->threads, stack->thread->index);
	if (!open)
		return -ENOMEM;
	if (!open->index || !open->is_compared)
		return 0;

	const struct timed_call *call = &pass->slowest->calls[open->which];
	uint64_t until = MIN(stack->time, call->start_time + call->seen_ns);
	uint32_t node = stack->frames.count > open->index ? VEC_LAST(&stack->frames)->note : 0;
	cost_of(pass, open, node)->own_ns += until - MIN(until, open->charged_until);
	open->charged_until = until;
	return 0;
}

static int make_pass(struct slowest_pass *pass, struct decoder *decoder, bool is_extra_pass)
{
	pass->threads.count = 0;
	pass->calls_begun = 0;
	return decode_calls(decoder, &(struct call_pass_options){ .observer = { pass, on_enter, on_leave, on_event },
								  .wants_time = true,
								  .shows_all = true,
								  .is_extra_pass = is_extra_pass });
}

static int quickest_first(const void *first, const void *second)
{
	const struct timed_call *a = first, *b = second;
	return COMPARE(a->ns, b->ns) ?: COMPARE(a->number, b->number);
}

static void choose_calls(struct slowest_pass *pass, bool only_fired)
{
	struct slowest *slowest = pass->slowest;
	struct timed_call *slow = &slowest->calls[SLOWEST_CALL], *fired = &pass->fired;
	slowest->call_count = pass->calls_begun;
	if (!fired->thread && !pass->calls_begun && pass->unseen.thread) {
		*fired = pass->unseen;
		slowest->call_count++;
	}
	if (fired->thread) {
		fired->fired_trigger = true;
		fired->end_is_lost = false;
		fired->ns = fired->start_is_lost ? MAX(fired->seen_ns, pass->facts->trigger_duration) : fired->seen_ns;
	}
	if (only_fired || (fired->thread && fired->ns >= slow->ns))
		*slow = *fired;

	size_t others = 0;
	VEC_FOREACH(call, &pass->whole_calls)
		if (call->number != slow->number)
			pass->whole_calls.items[others++] = *call;
	pass->whole_calls.count = others;
	VEC_SORT(&pass->whole_calls, quickest_first);
	if (others)
		slowest->calls[TYPICAL_CALL] = pass->whole_calls.items[(others - 1) / 2];
}

/* The SYMBOL of "slow:SYMBOL[@FILE]:DURATION", to be freed. NULL for another trigger, or when memory ran out. */
static char *trigger_function(const struct trace_facts *facts)
{
	const char *start =
		facts->trigger_kind == TRACE_TRIGGER_SLOW && facts->trigger ? strchr(facts->trigger, ':') : NULL;
	if (!start)
		return NULL;
	start += 1 + strspn(start + 1, " ");
	const char *end = strchr(start, '@') ?: strrchr(start, ':') ?: start + strlen(start);
	while (end > start && end[-1] == ' ')
		end--;
	return strndup(start, (size_t)(end - start));
}

static int compare_calls(struct slowest *slowest, struct decoder *decoder, bool only_fired)
{
	const struct trace_facts *facts = trace_facts(decoder->trace);
	AUTO(freep) char *watched = trigger_function(facts);
	AUTO(slowest_pass_free)
	struct slowest_pass pass = { .slowest = slowest,
				     .facts = facts,
				     .trigger_tid = watched && strcmp(watched, slowest->function) == 0
							    ? facts->trigger_tid
							    : 0,
				     .chooser.selection.function = slowest->function,
				     .sample_interval = 1,
				     .unseen_index = 1 };
	int r = make_pass(&pass, decoder, only_fired);
	if (r < 0)
		return r;

	choose_calls(&pass, only_fired);
	if (!slowest->calls[SLOWEST_CALL].thread) {
		if (!only_fired)
			notify_if_function_never_ran(decoder, &pass.chooser);
		return 0;
	}
	if (!VEC_PUSH(&slowest->breakdown.nodes, (struct breakdown_node){ .name = slowest->function }))
		return -ENOMEM;
	pass.is_second = true;
	r = make_pass(&pass, decoder, true);
	breakdown_finish(&slowest->breakdown);
	return r;
}

int slowest_find(struct slowest *slowest, struct decoder *decoder, const char *function)
{
	slowest->function = strdup(function);
	if (!slowest->function)
		return -ENOMEM;
	return decoder_need_time(decoder, "slowest") ?: compare_calls(slowest, decoder, false);
}

int slowest_find_trigger(struct slowest *slowest, struct decoder *decoder)
{
	if (decoder_is_sampled(decoder) || !trace_pt_setup(decoder->trace)->has_time)
		return 0;
	slowest->function = trigger_function(trace_facts(decoder->trace));
	return slowest->function ? compare_calls(slowest, decoder, true) : 0;
}

void slowest_free(struct slowest *slowest)
{
	free(TAKE(slowest->function));
	breakdown_free(&slowest->breakdown);
}
