/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/crash/threads.h"

#include <string.h>

#include "ptdecode/analysis/crash/subject.h"

struct moment moment_of(const struct decoder *decoder, const struct first_pass *pass, const struct trace_end *end,
			const struct trace_thread *shown)
{
	const struct trace_facts *facts = trace_facts(decoder->trace);
	uint64_t limit = decoder->options->flow.to_time;
	if (end && shown) {
		uint64_t last = stacks_of_thread(pass->stacks, shown)->time;
		return (struct moment){ last, MAX(last, end->time) };
	}
	if (limit)
		return (struct moment){ limit, limit };
	if (facts->trigger_kind == TRACE_TRIGGER_TIMEOUT)
		return (struct moment){ facts->trigger_time, facts->trigger_time };
	uint64_t now = MAX(pass->last_time, facts->trigger_time);
	return (struct moment){ facts->trigger_time ? now : pass->last_time, now };
}

const struct trace_end *process_end_before(const struct trace *trace, const struct call_stack *stack,
					   const struct trace_end *subject, uint64_t time)
{
	VEC_FOREACH(end, &trace_facts(trace)->ends)
		if (end != subject && end->pid == stack->thread->pid && stack->time <= end->time && end->time <= time)
			return end;
	return NULL;
}

static int compare_frames(const struct ending_frame *a, const struct ending_frame *b)
{
	return strcmp(a->name, b->name)
		       ?: COMPARE(a->source.line, b->source.line)
				  ?: COMPARE(a->image_address, b->image_address) ?: COMPARE(a->guessed, b->guessed);
}

static int compare_stacks(const struct thread_state *a, const struct thread_state *b)
{
	int order = COMPARE(a->stack.count, b->stack.count) ?: COMPARE(a->omitted_frames, b->omitted_frames);
	for (size_t i = 0; !order && i < a->stack.count; i++)
		order = compare_frames(&a->stack.items[i], &b->stack.items[i]);
	return order;
}

static int stillest_first(const struct thread_state *a, const struct thread_state *b)
{
	return COMPARE(b->idle_ns, a->idle_ns) ?: COMPARE(a->thread->index, b->thread->index);
}

static int by_stack(const void *a, const void *b)
{
	return compare_stacks(a, b) ?: stillest_first(a, b);
}

static int by_group(const void *first, const void *second)
{
	const struct thread_state *a = first, *b = second;
	return COMPARE(b->group_idle_ns, a->group_idle_ns) ?: COMPARE(a->group, b->group) ?: stillest_first(a, b);
}

static void group_equal_stacks(thread_states *states)
{
	VEC_SORT(states, by_stack);
	struct thread_state *first = states->items;
	VEC_FOREACH(state, states) {
		if (compare_stacks(first, state))
			first = state;
		first->group_size++;
		state->group = first->thread->index;
		state->group_idle_ns = first->idle_ns;
	}
	VEC_SORT(states, by_group);
}

static bool has_run(const struct call_stack *stack)
{
	return stack && stack->instructions;
}

/* A ring that all threads share soon loses one that is stuck, but the sideband still names it. */
static bool was_overwritten(const struct decoder *decoder, const struct first_pass *pass,
			    const struct trace_thread *thread)
{
	int32_t tid = decoder->options->flow.tid;
	if (!pass->is_snapshot || thread->tid <= 0 || (tid && tid != thread->tid))
		return false;
	for (size_t i = 0; i < pass->threads.count; i++) {
		const struct trace_thread *other = trace_thread(decoder->trace, i);
		if (other->process == thread->process && has_run(stacks_of_thread(pass->stacks, other)))
			return true;
	}
	return thread->pid == trace_facts(decoder->trace)->first_pid;
}

int thread_states_from_pass(thread_states *ret, const struct decoder *decoder, const struct first_pass *pass,
			    const struct trace_end *end, const struct trace_thread *shown)
{
	struct moment moment = moment_of(decoder, pass, end, shown);
	for (size_t i = 0; i < trace_thread_count(decoder->trace); i++) {
		const struct trace_thread *thread = trace_thread(decoder->trace, i);
		const struct call_stack *stack = stacks_of_thread(pass->stacks, thread);
		if (thread->exit_time && thread->exit_time <= moment.alive_at && thread != shown)
			continue;
		if (has_run(stack) ? process_end_before(decoder->trace, stack, end, moment.alive_at) != NULL
				   : !was_overwritten(decoder, pass, thread))
			continue;

		uint64_t since = has_run(stack) ? first_pass_last_ran(pass, stack) : pass->first_time;
		struct thread_state state = { .thread = thread,
					      .idle_ns = since ? moment.now - MIN(since, moment.now) : 0,
					      .is_unseen = !has_run(stack) };
		if (!VEC_PUSH(ret, state))
			return -ENOMEM;
		if (state.is_unseen)
			continue;

		struct thread_state *added = VEC_LAST(ret);
		if (describe_frames(&added->stack, stack, stack->frames.count, 0, &added->omitted_frames,
				    &added->omitted_at) < 0)
			return -ENOMEM;
		added->culprit = find_culprit(added->stack.items, added->stack.count, stack->space);
	}
	group_equal_stacks(ret);
	return 0;
}

int thread_states_find(thread_states *ret, struct decoder *decoder)
{
	AUTO(first_pass_free) struct first_pass pass = { .wants_time = true };
	int r = first_pass_decode(&pass, decoder, false);
	if (r < 0)
		return r;

	const struct flow_options *options = &decoder->options->flow;
	const struct trace_end *end = subject_end(decoder->trace, options, &pass);
	return thread_states_from_pass(ret, decoder, &pass, end,
				       end ? subject_thread(decoder->trace, options, &pass, end) : NULL);
}

void thread_states_free(thread_states *states)
{
	VEC_FOREACH(state, states)
		VEC_FREE(&state->stack);
	VEC_FREE(states);
}
