/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/timeline/slices.h"

#include "base/table.h"

enum {
	MAX_LEVEL_KEPT_FOR_PLACE = 2048,   /* so that a runaway recursion stays within the plan's size */
	BUDGET_PER_LAST_INSTRUCTION = 512, /* 16 times the bytes of a slice, since each might start one */
};

struct slice_thread {
	VEC(uint64_t) callee_ns; /* by level: the time of the calls that have ended within the open one above */
	uint64_t time;           /* at its last callback */
	size_t first_place; /* its places are those from here to `end_place`, and it has yet to reach `next_place` */
	size_t next_place;
	size_t end_place;
};

struct slice_pass {
	struct slices *slices;
	const struct timeline_plan *plan;
	const struct decoder *decoder;
	struct slice_thread *threads;     /* one for each of the axis */
	uint64_t whole_call_instructions; /* in all the flow_calls so far */
};

static struct function_times *times_of(struct slices *slices, const struct frame *frame)
{
	return TABLE_AT(&slices->functions,
			slices_function_index(frame->function, frame->origin == FRAME_UNKNOWN_CALLERS));
}

static struct open_calls *find_open_calls(const struct function_times *times, const struct call_stack *stack)
{
	VEC_FOREACH(open, &times->open)
		if (open->thread_index == stack->thread->index)
			return open;
	return NULL;
}

static int on_enter(void *context, struct call_stack *stack, struct frame *frame)
{
	struct function_times *times = times_of(((struct slice_pass *)context)->slices, frame);
	struct open_calls *open = times ? find_open_calls(times, stack) : NULL;
	if (open)
		open->count++;
	return open || (times && VEC_PUSH(&times->open, (struct open_calls){ stack->thread->index, 1 })) ? 0 : -ENOMEM;
}

static int add_time(struct function_times *times, struct slice_thread *thread, const struct call_stack *stack,
		    const struct slice *slice)
{
	uint64_t *callee_ns = TABLE_AT(&thread->callee_ns, slice->level + 1);
	if (!callee_ns)
		return -ENOMEM;
	times->own_ns += slice->ns - MIN(*callee_ns, slice->ns);
	times->longest_ns = MAX(times->longest_ns, slice->ns);
	callee_ns[0] = 0;
	callee_ns[-1] += slice->ns;

	struct open_calls *open = find_open_calls(times, stack);
	if (open && --open->count)
		return 0;
	if (open)
		*open = times->open.items[--times->open.count];
	times->total_ns += slice->ns;
	return 0;
}

/* Gives a position to the thread's places before the instruction `end`. Time moves only at events. */
static void pass_places(struct slice_pass *pass, const struct call_stack *stack, uint64_t end)
{
	const struct axis *axis = pass->slices->axis;
	uint32_t index = stack->thread->index;
	struct slice_thread *thread = &pass->threads[index];
	for (; thread->next_place < thread->end_place; thread->next_place++) {
		struct slice_place *place = &pass->slices->places.items[thread->next_place];
		if (place->at_instruction >= end)
			break;
		place->has_position = place->at_instruction >= axis->threads.items[index].skipped &&
				      axis->threads.items[index].instructions;
		place->position = axis_position(axis, index, thread->time, place->at_instruction, false);
	}
	thread->time = stack->time;
}

/* Whether the frame that ends now holds a place. Those that no callee held become its own. */
static bool claim_places(struct slice_pass *pass, const struct call_stack *stack, const struct frame *frame)
{
	const struct slice_thread *thread = &pass->threads[stack->thread->index];
	bool holds = false;
	for (size_t i = thread->next_place; i-- > thread->first_place;) {
		struct slice_place *place = &pass->slices->places.items[i];
		if (place->at_instruction < frame->start_instructions || !place->has_position)
			break;
		holds = true;
		if (place->slice_number)
			continue;
		place->slice_number = pass->slices->shown + 1;
		const struct mapping *caller =
			frame->return_address ? space_find(stack->space, frame->return_address) : NULL;
		place->call_image = caller ? caller->image : NULL;
		place->call_address = caller ? frame->return_address - 1 - caller->bias : 0;
	}
	return holds;
}

/* For a thread that was last seen to enter a system call, the time up to which it is known to have waited. Else 0. */
static uint64_t waits_until(const struct slice_pass *pass, const struct call_stack *stack)
{
	const struct trace_thread *thread = stack->thread;
	const struct axis_thread *totals = &pass->slices->axis->threads.items[thread->index];
	if (!stack->in_system_call || stack->instructions != totals->skipped + totals->instructions ||
	    stack->last_gap == stack->instructions)
		return 0;
	const struct trace_facts *facts = trace_facts(pass->decoder->trace);
	VEC_FOREACH(program, &facts->untraced)
		if (program->pid == thread->pid)
			return 0;

	uint64_t end = pass->decoder->options->flow.to_time;
	if (!end || end > (facts->trigger_time ?: thread->exit_time))
		end = pass->decoder->summary.last_time;
	return thread->exit_time && thread->exit_time < end ? 0 : end;
}

static struct slice slice_of(const struct slice_pass *pass, const struct call_stack *stack, const struct frame *frame,
			     enum frame_end end)
{
	const struct axis *axis = pass->slices->axis;
	uint32_t index = stack->thread->index;
	const struct axis_thread *thread = &axis->threads.items[index];
	uint64_t wait_end = end == FRAME_LOST ? waits_until(pass, stack) : 0;
	uint64_t start_time = MAX(frame->start_time, axis->first_time);
	uint64_t end_time = MAX(stack->time, wait_end ?: start_time);
	bool is_early = frame->start_instructions < thread->skipped;
	uint64_t start = is_early ? 0 : axis_position(axis, index, start_time, frame->start_instructions, false);
	uint64_t stop = wait_end && !axis->is_time ? axis->instructions
						   : axis_position(axis, index, end_time, stack->instructions, true);

	uint32_t flags = frame->function && frame->guessed ? SLICE_GUESSED : 0;
	if (!decoder_is_sampled(pass->decoder))
		flags |= (frame->origin == FRAME_FOUND || frame->origin == FRAME_UNKNOWN_CALLERS ? SLICE_START_UNSEEN
												 : 0) |
			 (end == FRAME_LOST ? SLICE_END_UNSEEN : 0);
	return (struct slice){
		.thread_index = index,
		.level = (uint32_t)frame->level,
		.flags = flags,
		.start = MIN(start, stop),
		.length = stop - MIN(start, stop),
		.instructions =
			axis_selected(thread, stack->instructions) - axis_selected(thread, frame->start_instructions),
		.ns = end_time - MIN(start_time, end_time),
	};
}

static bool starts_just_before_failure(const struct slice_pass *pass, const struct call_stack *stack,
				       const struct frame *frame)
{
	uint64_t failed_at = pass->slices->failed_at_instruction;
	return stack->thread == pass->slices->failed_thread && frame->start_instructions <= failed_at &&
	       failed_at - frame->start_instructions < pass->plan->budget / BUDGET_PER_LAST_INSTRUCTION;
}

static void show_slice(struct slices *slices, struct function_times *times, struct slice *slice)
{
	slice->function_number = times->number = times->number ?: ++slices->numbered_functions;
	slices->shown++;
	slices->show(slices->context, slice);
}

static int on_leave(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct slice_pass *pass = context;
	struct slices *slices = pass->slices;
	struct slice slice = slice_of(pass, stack, frame, end);
	struct function_times *times = times_of(slices, frame);
	if (!times || add_time(times, &pass->threads[slice.thread_index], stack, &slice) < 0)
		return -ENOMEM;

	/* An instruction that faults is never counted, but lies within the frames that are then lost. */
	pass_places(pass, stack, stack->instructions + (end == FRAME_LOST));
	bool is_long =
		MAX(slice.ns, call_weight(stack, frame, pass->plan->weighs_instructions)) >= pass->plan->min_weight;
	bool holds_place = (is_long || slice.level < MAX_LEVEL_KEPT_FOR_PLACE) && claim_places(pass, stack, frame);
	if (is_long || holds_place || starts_just_before_failure(pass, stack, frame))
		show_slice(slices, times, &slice);
	return 0;
}

/* Does for whole calls what on_enter() and add_time() do for frames. Their order lets it do without a stack. */
static int time_whole_calls(struct slice_pass *pass, const struct call_stack *stack, const struct flow_calls *calls)
{
	struct slices *slices = pass->slices;
	const uint64_t first_time = slices->axis->first_time;
	const uint64_t base = pass->whole_call_instructions - calls->start_instructions;
	size_t callers[FLOW_MAX_CALL_DEPTH + 1]; /* by depth, as indexes of functions */
	callers[0] = 0;
	pass->whole_call_instructions += calls->instructions;

	uint64_t top_ns = 0;
	for (const struct flow_call *call = calls->items, *end = call + calls->count; call < end; call++) {
		size_t index = callers[call->depth] = slices_index_of(call->function);
		struct function_times *times = TABLE_AT(&slices->functions, index);
		if (!times)
			return -ENOMEM;

		uint64_t ns = MAX(call->end_time, first_time) - MAX(call->start_time, first_time);
		uint64_t nested_ns = ns * (call->depth > 1);
		times->longest_ns = MAX(times->longest_ns, ns);
		times->own_ns += ns;
		slices->functions.items[callers[call->depth - 1]].own_ns -= nested_ns;
		top_ns += ns - nested_ns;

		/* A call that ends no later than an earlier one of its function lies within that. */
		uint64_t until = base + call->end_instructions;
		if (LIKELY(!times->open.count) || !find_open_calls(times, stack))
			times->total_ns += ns * (until > times->counted_until);
		times->counted_until = MAX(times->counted_until, until);
	}

	struct slice_thread *thread = &pass->threads[stack->thread->index];
	uint64_t *callee_ns = TABLE_AT(&thread->callee_ns, VEC_LAST(&stack->frames)->level + 1);
	if (!callee_ns)
		return -ENOMEM;
	*callee_ns += top_ns;
	return 0;
}

static int show_whole_call(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct slice_pass *pass = context;
	struct slice slice = slice_of(pass, stack, frame, end);
	struct function_times *times = times_of(pass->slices, frame);
	if (!times)
		return -ENOMEM;
	show_slice(pass->slices, times, &slice);
	return 0;
}

static void on_time_moved(void *context, const struct call_stack *stack)
{
	pass_places(context, stack, stack->instructions);
}

/* None of them holds a place or starts just before the failure: see mark_segments_with_places(). */
static int on_whole_calls(void *context, struct call_stack *stack, const struct flow_calls *calls)
{
	struct slice_pass *pass = context;
	struct call_observer observer = { .context = pass, .leave = show_whole_call };
	int r = !calls->count ? 0 : time_whole_calls(pass, stack, calls)
			?: whole_calls_show(calls, stack, &observer, pass->plan->min_weight,
					    pass->plan->weighs_instructions);
	on_time_moved(pass, stack);
	return r;
}

static int on_event(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct slice_pass *pass = context;
	struct slices *slices = pass->slices;
	pass_places(pass, stack, stack->instructions);
	if (event->type == FLOW_EVENT_GAP || is_instant(event))
		slices->event(
			slices->context, stack, event,
			axis_position(slices->axis, stack->thread->index, stack->time, stack->instructions, true));
	return 0;
}

static int compare_places(const void *first, const void *second)
{
	const struct slice_place *a = first, *b = second;
	return COMPARE(a->thread_index, b->thread_index) ?: COMPARE(a->at_instruction, b->at_instruction);
}

static void share_out_places(struct slice_pass *pass)
{
	struct slices *slices = pass->slices;
	VEC_SORT(&slices->places, compare_places);
	for (size_t i = 0; i < slices->places.count; i++) {
		struct slice_place *place = &slices->places.items[i];
		const struct axis_thread *totals = &slices->axis->threads.items[place->thread_index];
		place->at_instruction = MIN(place->at_instruction, totals->skipped + totals->instructions);

		struct slice_thread *thread = &pass->threads[place->thread_index];
		if (!thread->end_place)
			thread->first_place = thread->next_place = i;
		thread->end_place = i + 1;
	}
}

/* Whether a place lies in the run or at one of its ends, or a call in it may start just before the failure. */
static bool run_has_place(const struct slice_pass *pass, const struct indexed_run *run)
{
	const struct slices *slices = pass->slices;
	const struct slice_thread *thread = &pass->threads[run->thread->index];
	uint64_t end = run->position + run->instructions;
	for (size_t i = thread->first_place; i < thread->end_place; i++)
		if (run->position <= slices->places.items[i].at_instruction &&
		    slices->places.items[i].at_instruction <= end)
			return true;
	return run->thread == slices->failed_thread && run->position <= slices->failed_at_instruction &&
	       slices->failed_at_instruction <= end + pass->plan->budget / BUDGET_PER_LAST_INSTRUCTION;
}

/* A place needs the return address of its call and the time at its instruction, which whole calls do not have. */
static void mark_segments_with_places(const struct slice_pass *pass, bool *marks)
{
	VEC_FOREACH(run, &pass->decoder->index.runs)
		marks[run->segment] |= run_has_place(pass, run);
}

/* The plan has seen every call, but this pass is shown only the whole calls that take time or that it keeps. */
static int count_frames(struct slices *slices, const struct timeline_plan *plan)
{
	VEC_FOREACH(label, &plan->labels) {
		if (!label->calls)
			continue;
		struct frame frame = { .function = label->function, .origin = FRAME_UNKNOWN_CALLERS };
		if (timeline_label_index(&frame) != (size_t)(label - plan->labels.items))
			frame.origin = FRAME_FOUND;
		struct function_times *times = times_of(slices, &frame);
		if (!times)
			return -ENOMEM;
		times->function = frame.function;
		times->name = frame_name(&frame);
		times->frames += label->calls;
	}
	return 0;
}

int slices_decode(struct slices *slices, const struct timeline_plan *plan, struct decoder *decoder)
{
	size_t thread_count = slices->axis->threads.count;
	AUTO(freep) struct slice_thread *threads = calloc(thread_count, sizeof(*threads));
	size_t segment_count = decoder->index.segment_runs.count;
	AUTO(freep) bool *has_place = calloc(segment_count + 1, sizeof(*has_place));
	if (!threads || !has_place || count_frames(slices, plan) < 0)
		return -ENOMEM;
	struct slice_pass pass = { .slices = slices, .plan = plan, .decoder = decoder, .threads = threads };
	share_out_places(&pass);

	struct flow_call_filter filter = timeline_filter(plan, plan->min_weight);
	struct call_pass_options options = { .observer = { &pass, on_enter, on_leave, on_event },
					     .wants_time = true,
					     .is_extra_pass = true,
					     .is_repeated = true };
	if (decoder_index_is_of_selection(decoder)) {
		mark_segments_with_places(&pass, has_place);
		options.whole_calls = (struct whole_call_observer){ .form = FLOW_CALLS_TIMED,
								    .filter = &filter,
								    .context = &pass,
								    .calls = on_whole_calls,
								    .time_moved = on_time_moved };
		options.without_whole_calls = (struct flow_segment_set){ has_place, segment_count };
	}
	int r = decode_calls(decoder, &options);
	for (size_t i = 0; i < thread_count; i++)
		VEC_FREE(&threads[i].callee_ns);
	return r;
}

void slices_free(struct slices *slices)
{
	VEC_FOREACH(times, &slices->functions)
		VEC_FREE(&times->open);
	VEC_FREE(&slices->functions);
	VEC_FREE(&slices->places);
}
