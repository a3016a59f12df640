/* SPDX-License-Identifier: MIT */
/* The sink that feeds the stacks, and passes on what needs no stack: whole calls and counts. */
#include "ptdecode/calls/tracker.h"

static int take_whole_calls(struct stacks *stacks, const struct flow_event *event)
{
	struct call_stack *stack = &stacks->current->stack;
	const struct flow_calls *calls = event->calls;
	uint64_t instructions = stack->instructions + calls->instructions;
	stack->time = MAX(stack->time, calls->start_time);
	stacks_enter_block(stacks, calls->from);
	if (stacks->failure)
		return stacks->failure;
	keep_failure(stacks, stacks->whole_calls.calls(stacks->whole_calls.context, stack, calls));
	top_of(stacks)->own_instructions += calls->own_instructions;
	stack->instructions = instructions;
	if (event->time <= stack->time)
		return stacks->failure;

	stack->time = event->time;
	if (stacks->whole_calls.time_moved)
		stacks->whole_calls.time_moved(stacks->whole_calls.context, stack);
	return stacks->failure;
}

void stacks_observe_whole_calls(struct stacks *stacks, struct whole_call_observer observer)
{
	stacks->whole_calls = observer;
}

void stacks_observe_counts(struct stacks *stacks, struct count_observer observer)
{
	stacks->counts = observer;
}

static int sink_run(void *stacks, const struct flow_run *run)
{
	return stacks_run(stacks, run);
}

static int sink_event(void *context, const struct flow_event *event)
{
	struct stacks *stacks = context;
	const struct whole_call_observer *observer = &stacks->whole_calls;
	if (event->type == FLOW_EVENT_TALLIES)
		return observer->tallies(observer->context, &stacks->current->stack, event->calls);
	return (event->type == FLOW_EVENT_CALLS ? take_whole_calls : stacks_event)(stacks, event);
}

static int sink_transfers(void *stacks, const struct flow_transfer *transfers, size_t count)
{
	return stacks_transfers(stacks, transfers, count);
}

static int sink_count(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	const struct count_observer *observer = &((struct stacks *)context)->counts;
	return observer->count(observer->context, block, executed, taken);
}

static int sink_progress(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	const struct whole_call_observer *observer = &((struct stacks *)context)->whole_calls;
	observer->progress(observer->context, done_bytes, total_bytes);
	return 0;
}

struct flow_sink stacks_sink(struct stacks *stacks, bool wants_time)
{
	return (struct flow_sink){
		.detail = FLOW_CALLS,
		.wants_counts = stacks->counts.count,
		.wants_time = wants_time,
		.is_skippable = stacks->whole_calls.form ? stacks_transfer_is_skippable : NULL,
		.call_form = stacks->whole_calls.form,
		.call_filter = stacks->whole_calls.filter,
		.wants_tallies = stacks->whole_calls.tallies,
		.keep_filter = stacks->whole_calls.keep_filter,
		.context = stacks,
		.run = sink_run,
		.event = sink_event,
		.transfers = sink_transfers,
		.count = stacks->counts.count ? sink_count : NULL,
		.progress = stacks->whole_calls.progress ? sink_progress : NULL,
	};
}
