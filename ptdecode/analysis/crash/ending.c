/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/crash/ending.h"

#include "base/table.h"
#include "ptdecode/analysis/crash/cause.h"
#include "ptdecode/analysis/crash/history.h"
#include "ptdecode/analysis/crash/subject.h"

enum {
	MAX_FRAMES_SEARCHED = 16 /* on another thread's stack, for one of the program's own */
};

static void name_culprit(struct ending *ending, const struct space *space)
{
	if (ending->cause != CAUSE_SENT)
		ending->culprit = find_culprit(ending->stack.items, ending->stack.count, space);
}

/* For a fault in code that was not traced: starts the stack with the function at the signal's address. */
static int describe_untraced_fault(struct ending *ending, const struct call_stack *stack)
{
	uint64_t ip = ending->end->ip;
	const struct mapping *mapping = ip ? space_find(stack->space, ip) : NULL;
	const struct function *function = mapping ? mapping_function(mapping, ip) : NULL;
	if (!function)
		return 0;
	if (!VEC_RESERVE(&ending->stack, SOURCE_MAX_FRAMES))
		return -ENOMEM;

	struct frame frame = { .function = function->whole };
	ending->stack.count = ending->frames_from_signal =
		describe_frame(stack, &frame, ip, false, ending->stack.items);
	if (!ending->ends_in_gap)
		return 0;
	struct ending_frame lost = { .name = frame_name(&(struct frame){ .origin = FRAME_UNKNOWN_CALLERS }) };
	return VEC_PUSH(&ending->stack, lost) ? 0 : -ENOMEM;
}

/* Those that still run come first, and within each kind the most recent. */
static int compare_other_threads(const void *first, const void *second)
{
	const struct ending_thread *a = first, *b = second;
	return COMPARE(a->ended, b->ended)
		       ?: COMPARE(b->last_time, a->last_time) ?: COMPARE(a->thread->index, b->thread->index);
}

/* Of the frames before the index `end`. Returns the name of the runtime's function that it called, or NULL. */
static const char *find_place(struct ending_frame *ret, const struct call_stack *stack, size_t end)
{
	struct ending_frame frames[2 * SOURCE_MAX_FRAMES] = { { .name = frame_name(stack->frames.items) } };
	size_t count = 0;
	for (size_t index = end - 1; index && end - index <= MAX_FRAMES_SEARCHED && count <= SOURCE_MAX_FRAMES; index--)
		count += describe_frame_at(stack, index, 0, frames + count);

	const struct ending_frame *place = find_culprit(frames, count, stack->space) ?: frames;
	*ret = *place;
	return place > frames ? place[-1].name : NULL;
}

static int describe_panics(struct ending *ending, const struct first_pass *pass, const struct call_stack *shown)
{
	ending->omitted_panics = pass->omitted_panics;
	VEC_FOREACH(incident, &pass->panics) {
		const struct call_stack *stack = &incident->stack;
		struct ending_panic panic = { .thread = stack->thread, .time = stack->time };
		panic.is_shown = shown && stack->thread == shown->thread && stack->instructions == ending->instructions;
		find_place(&panic.place, stack, stack->frames.count - 1);
		if (!VEC_PUSH(&ending->panics, panic))
			return -ENOMEM;
	}
	return 0;
}

static struct ending_thread describe_thread(const struct ending *ending, const struct decoder *decoder,
					    const struct call_stack *stack, uint64_t now)
{
	const struct trace_thread *thread = stack->thread;
	struct ending_thread other = {
		.thread = thread,
		.last_time = stack->time,
	};
	other.end = process_end_before(decoder->trace, stack, ending->recorded_end, now);
	other.ended = other.end || (thread->exit_time && thread->exit_time <= now);
	if (!other.ended)
		other.waiting_in = find_place(&other.place, stack, stack->frames.count);
	return other;
}

static int describe_others(struct ending *ending, const struct decoder *decoder, const struct first_pass *pass)
{
	/* A crash ends every thread, so another counts as ended only if it went before the shown thread last ran. */
	uint64_t now = decoder->options->flow.to_time ?: UINT64_MAX;
	if (ending->thread && ending->end)
		now = stacks_of_thread(pass->stacks, ending->thread)->time;

	for (size_t i = 0; i < trace_thread_count(decoder->trace); i++) {
		const struct call_stack *stack = stacks_of_thread(pass->stacks, trace_thread(decoder->trace, i));
		if (!stack || !stack->instructions)
			continue;
		ending->thread_count++;
		if (stack->thread != ending->thread && stack->frames.count > 1 &&
		    !VEC_PUSH(&ending->others, describe_thread(ending, decoder, stack, now)))
			return -ENOMEM;
	}
	VEC_SORT(&ending->others, compare_other_threads);
	return 0;
}

/* Whether the thread was last seen as tracing went off, and faulted somewhere else. */
static bool faulted_in_pause(const struct ending *ending, const struct thread_record *record,
			     const struct call_stack *stack)
{
	return ending_is_failure(ending) && ending->cause != CAUSE_SENT && ending->end->ip &&
	       ending->end->ip != stack->ip && record->pauses.count &&
	       *VEC_LAST(&record->pauses) == stack->instructions;
}

static int describe_ending(struct ending *ending, struct decoder *decoder, const struct first_pass *pass,
			   const struct turning_point *point, size_t steps)
{
	const struct call_stack *stack = point->stack;
	const struct thread_record *record = &pass->threads.items[ending->thread->index];
	struct history_query query = { ending->thread, &record->runs, stack->instructions, 0, stack->space, steps };

	size_t end = point->frame_count;
	const struct frame *terminating = point->terminating;
	if (terminating) {
		query.end = terminating->start_instructions;
		query.final_address = terminating->in_handler ? terminating->return_address : 0;
		*(terminating->in_handler ? &ending->handler : &ending->ended_by) = frame_name(terminating);
	} else if (faulted_in_pause(ending, record, stack)) {
		ending->ends_in_gap = true;
	} else if (!stack->in_system_call && stack->ip == record->interrupted_ip && ending->end &&
		   ending->end->crashed) {
		query.end = record->first_try;
		query.final_address = stack->ip;
	} else {
		ending->ends_in_gap = record->ends_in_gap;
		ending->ends_untraced = stack->outside_filters;
	}

	if (ending_is_failure(ending) &&
	    (terminating || (query.final_address && query.final_address == ending->end->ip)))
		VEC_FOREACH(pause, &record->pauses)
			ending->later_pauses += *pause >= query.end;

	if ((ending->ends_untraced || ending->ends_in_gap) && ending->end && ending->end->crashed &&
	    describe_untraced_fault(ending, stack) < 0)
		return -ENOMEM;
	/* When the signal's function is also the innermost traced frame, show it once. */
	if (ending->stack.count && end > 1 &&
	    VEC_LAST(&ending->stack)->function == stack->frames.items[end - 1].function)
		end--;

	struct origin_query fault = { ending->end, ending->thread, stack->space, query.end, query.final_address };
	int r = ending->cause == CAUSE_FAULT ? origin_find(&ending->origin, decoder, &fault) : 0;
	if (r < 0)
		return r;

	uint64_t last_ip = 0;
	ending->instructions = query.end;
	ending->fault_ip = query.final_address;
	r = history_collect(ending, decoder, &query, &last_ip)
		    ?: describe_frames(&ending->stack, stack, end, last_ip, &ending->omitted_frames,
				       &ending->omitted_at);

	/* They may have returned in the gap that hides the way to the fault. */
	if (ending->ends_in_gap && ending->frames_from_signal && stack->last_gap == stack->instructions)
		for (size_t i = ending->frames_from_signal; i < ending->stack.count; i++)
			ending->stack.items[i].guessed = ending->stack.items[i].function;
	name_culprit(ending, stack->space);
	return r;
}

struct sample_pass {
	struct ending *ending;
	VEC(bool) was_sampled; /* by thread index */
};

static int on_sample(void *context, const struct flow_run *run)
{
	struct sample_pass *pass = context;
	bool *was_sampled = TABLE_AT(&pass->was_sampled, run->thread->index);
	if (!was_sampled)
		return -ENOMEM;
	pass->ending->thread_count += run->instructions && !TAKE_AND_SET(*was_sampled, true);
	return 0;
}

static int on_sample_event(void *context, const struct flow_event *event)
{
	((struct sample_pass *)context)->ending->is_snapshot |= event->type == FLOW_EVENT_OLDEST;
	return 0;
}

/* Samples do not show the way to a crash. All that is known is where its signal arrived. */
static int find_in_samples(struct ending *ending, struct decoder *decoder, bool is_extra_pass)
{
	struct sample_pass pass = { .ending = ending };
	struct flow_sink sink = { .context = &pass, .run = on_sample, .event = on_sample_event };
	int r = (is_extra_pass ? decoder_extra_pass : decoder_decode)(decoder, NULL, &sink);
	VEC_FREE(&pass.was_sampled);
	ending->is_sampled = true;
	ending->recorded_end = subject_end(decoder->trace, &decoder->options->flow, NULL);
	take_recorded_cause(ending);
	if (r < 0 || !ending->end)
		return r;

	for (size_t i = trace_thread_count(decoder->trace); !ending->thread && i-- > 0;)
		if (trace_thread(decoder->trace, i)->tid == ending->end->tid)
			ending->thread = trace_thread(decoder->trace, i);
	if (!ending->thread || !ending->end->crashed)
		return 0;

	uint64_t until;
	const struct space *space = spaces_at(decoder->spaces, ending->thread, ending->end->time, &until);
	r = describe_untraced_fault(ending, &(struct call_stack){ .space = space });
	name_culprit(ending, space);
	return r;
}

static bool may_have_hung(const struct trace_facts *facts)
{
	return facts->trigger_kind == TRACE_TRIGGER_TIMEOUT || facts->trigger_kind == TRACE_TRIGGER_REQUEST;
}

static int find_in_flow(struct ending *ending, struct decoder *decoder, size_t steps, bool is_extra_pass)
{
	AUTO(first_pass_free) struct first_pass pass = { .wants_time = may_have_hung(trace_facts(decoder->trace)) };
	int r = first_pass_decode(&pass, decoder, is_extra_pass);
	if (r < 0)
		return r;

	ending->is_snapshot = pass.is_snapshot;
	ending->recorded_end = subject_end(decoder->trace, &decoder->options->flow, &pass);
	struct turning_point point = find_cause(ending, decoder, &pass);
	if (point.stack)
		r = describe_ending(ending, decoder, &pass, &point, steps);
	if (r >= 0 && pass.wants_time && !ending->end)
		r = thread_states_from_pass(&ending->still, decoder, &pass, NULL, NULL);
	return r ?: describe_panics(ending, &pass, point.stack) ?: describe_others(ending, decoder, &pass);
}

int ending_find(struct ending *ret, struct decoder *decoder, size_t steps, bool is_extra_pass)
{
	*ret = (struct ending){ 0 };
	int r = decoder_is_sampled(decoder) ? find_in_samples(ret, decoder, is_extra_pass)
					    : find_in_flow(ret, decoder, steps, is_extra_pass);
	for (size_t i = 0; ret->end && i < trace_thread_count(decoder->trace); i++) {
		const struct trace_thread *thread = trace_thread(decoder->trace, i);
		if (thread->tid == ret->end->pid)
			ret->process_name = thread->comm;
		if (ret->end->sender && thread->tid == ret->end->sender)
			ret->sender_name = thread->comm;
	}
	return r;
}

void ending_free(struct ending *ending)
{
	VEC_FREE(&ending->stack);
	VEC_FREE(&ending->calls);
	VEC_FREE(&ending->lines);
	origin_free(&ending->origin);
	VEC_FREE(&ending->registers);
	VEC_FREE(&ending->others);
	VEC_FREE(&ending->panics);
	thread_states_free(&ending->still);
}
