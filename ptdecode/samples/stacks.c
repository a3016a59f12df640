/* SPDX-License-Identifier: MIT */
#include "ptdecode/samples/stacks.h"

#include <errno.h>

#include "base/table.h"
#include "ptdecode/samples/samples.h"

enum {
	IDLE_INTERVALS = 3 /* a thread with no sample for longer than this was not running */
};

static int push(struct sample_stacks *stacks, struct frame frame)
{
	struct call_stack *stack = stacks->current;
	frame.start_time = stack->time;
	frame.start_instructions = stack->instructions;
	frame.level = (int32_t)stack->frames.count - 1;
	if (!VEC_PUSH(&stack->frames, frame))
		return -ENOMEM;
	const struct call_observer *observer = &stacks->observer;
	return observer->enter ? observer->enter(observer->context, stack, VEC_LAST(&stack->frames)) : 0;
}

static int pop_from(struct sample_stacks *stacks, size_t index)
{
	const struct call_observer *observer = &stacks->observer;
	frame_list *frames = &stacks->current->frames;
	int r = 0;
	for (; r >= 0 && frames->count > index; frames->count--)
		if (observer->leave)
			r = observer->leave(observer->context, stacks->current, VEC_LAST(frames), FRAME_LOST);
	return r;
}

static int go_idle(struct sample_stacks *stacks)
{
	stacks->current->time += stacks->interval;
	return pop_from(stacks, 1);
}

/* Makes `frame` the one at `index`, keeping it and its callees if it is there already. */
static int put_frame(struct sample_stacks *stacks, size_t index, struct frame frame)
{
	const frame_list *frames = &stacks->current->frames;
	if (index < frames->count && frames->items[index].function == frame.function &&
	    frames->items[index].origin == frame.origin)
		return 0;
	return pop_from(stacks, index) ?: push(stacks, frame);
}

static int take_chain(struct sample_stacks *stacks, const struct decoded_sample *sample)
{
	size_t index = 1;
	int r = 0;
	for (size_t i = sample->depth; r >= 0 && i-- > 0;) {
		uint64_t address = sample->chain[i] - (i > 0);
		const struct mapping *mapping = space_find(sample->run.space, address);
		const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
		if (mapping && !function)
			return -ENOMEM;
		if (index == 1 && !(function && function_role(function->whole) == ROLE_THREAD_START))
			r = put_frame(stacks, index++, (struct frame){ .origin = FRAME_UNKNOWN_CALLERS });
		if (r >= 0)
			r = put_frame(
				stacks, index++,
				(struct frame){ .function = function ? function->whole : NULL, .origin = FRAME_FOUND });
	}
	return r ?: pop_from(stacks, index);
}

static int take_run(void *context, const struct flow_run *run)
{
	struct sample_stacks *stacks = context;
	struct call_stack *stack = stacks->current = TABLE_AT(&stacks->threads, run->thread->index);
	if (!stack || (!stack->frames.count && !VEC_PUSH(&stack->frames, (struct frame){ .level = -1 })))
		return -ENOMEM;

	bool was_idle = run->time > stack->time && (run->time - stack->time) / IDLE_INTERVALS > stacks->interval;
	int r = was_idle ? go_idle(stacks) : 0;
	stack->thread = run->thread;
	stack->space = run->space;
	stack->time = MAX(stack->time, run->time);
	if (r < 0 || !sample_of(run)->depth)
		return r;

	r = take_chain(stacks, sample_of(run));
	VEC_LAST(&stack->frames)->own_instructions++;
	stack->instructions++;
	return r;
}

static int take_event(void *context, const struct flow_event *event)
{
	struct sample_stacks *stacks = context;
	return stacks->observer.event ? stacks->observer.event(stacks->observer.context, stacks->current, event) : 0;
}

struct flow_sink sample_stacks_sink(struct sample_stacks *stacks)
{
	return (struct flow_sink){ .context = stacks, .run = take_run, .event = take_event };
}

int sample_stacks_finish(struct sample_stacks *stacks)
{
	int r = 0;
	for (size_t i = 0; r >= 0 && i < stacks->threads.count; i++) {
		stacks->current = &stacks->threads.items[i];
		r = go_idle(stacks);
	}
	return r;
}

void sample_stacks_free(struct sample_stacks *stacks)
{
	VEC_FOREACH(stack, &stacks->threads)
		VEC_FREE(&stack->frames);
	VEC_FREE(&stacks->threads);
}
