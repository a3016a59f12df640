/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/history.h"

#include "base/table.h"

enum {
	LOOK_BACK_INSTRUCTIONS = 500000,
	LOOK_BACK_PER_STEP = 2000,
	KEPT_INSTRUCTIONS = 1 << 15,
	MAX_LOOP_STEPS = 24,
	REMEMBERED_LINES = 1024,
};

enum library_kind {
	LIBRARY_UNDECIDED,
	LIBRARY_RUNTIME,
	LIBRARY_STANDARD, /* the program's own lines may be inlined in it */
	LIBRARY_PROGRAM,
};

struct executed {
	const struct function *function;
	uint64_t address; /* the image's own */
};

struct history {
	const struct history_query *query;
	struct stacks *stacks;
	bool in_thread;
	size_t next_mark;
	uint64_t position; /* in the thread's instructions */
	uint64_t last_ip;

	VEC(uint8_t) libraries; /* by function index */
	story_steps calls;
	bool calls_start_at_main;
	uint64_t executed_count;
	struct executed executed[KEPT_INSTRUCTIONS]; /* a ring */

	struct remembered_line {
		struct executed place;
		struct source_frame source;
		bool is_in_statement;
	} lines[REMEMBERED_LINES]; /* by a hash of the place */
};

static void history_free(struct history *history)
{
	stacks_freep(&history->stacks);
	VEC_FREE(&history->libraries);
	VEC_FREE(&history->calls);
	free(history);
}
DEFINE_CLEANUP(struct history *, history_free)

static enum library_kind library_of(struct history *history, const struct function *function)
{
	uint8_t *kind = function ? TABLE_AT(&history->libraries, function->index) : NULL;
	if (!kind)
		return LIBRARY_RUNTIME;
	if (*kind != LIBRARY_UNDECIDED)
		return *kind;
	if (function->kind == FUNCTION_PLT_STUB || function_is_runtime(function))
		return *kind = LIBRARY_RUNTIME;
	return *kind = function_is_standard(function) ? LIBRARY_STANDARD : LIBRARY_PROGRAM;
}

static bool is_programs_own(struct history *history, const struct function *function)
{
	return library_of(history, function) == LIBRARY_PROGRAM;
}

/* A call through the PLT shows once, under the name that the program used. */
static int keep_call(void *context, struct call_stack *stack, struct frame *frame)
{
	struct history *history = context;
	if (!frame->function || frame->origin == FRAME_FOUND)
		return 0;
	bool wanted = frame->origin == FRAME_TAIL_CALLED ? is_programs_own(history, frame->replaced)
							 : is_programs_own(history, frame->function) ||
								   is_programs_own(history, frame[-1].function);

	/* What set the process up is not the story once main has begun. */
	if (wanted && !is_programs_own(history, frame[-1].function) &&
	    strcmp(function_symbol(frame->function) ?: "", "main") == 0) {
		history->calls.count = 0;
		history->calls_start_at_main = true;
	}
	struct story_step step = { .function = frame->function, .depth = frame->level - stack->callers_found };
	return !wanted || VEC_PUSH(&history->calls, step) ? 0 : -ENOMEM;
}

static void keep_instruction(struct history *history, const struct function *function, uint64_t address)
{
	history->executed[history->executed_count++ % KEPT_INSTRUCTIONS] = (struct executed){ function, address };
}

static int on_run(void *context, const struct flow_run *run)
{
	struct history *history = context;
	history->in_thread = run->thread == history->query->thread;
	if (!history->in_thread)
		return 0;

	/* This pass sees the same runs as the first did, less those of other segments. */
	const run_marks *marks = history->query->marks;
	while (history->next_mark < marks->count && marks->items[history->next_mark].segment != run->segment)
		history->next_mark++;
	if (history->next_mark < marks->count)
		history->position = marks->items[history->next_mark++].instructions;
	return stacks_run(history->stacks, run);
}

static int on_event(void *context, const struct flow_event *event)
{
	struct history *history = context;
	if (history->position >= history->query->end && event->type == FLOW_EVENT_ENABLED)
		return history->in_thread ? FLOW_STOP : 0;
	return history->in_thread ? stacks_event(history->stacks, event) : 0;
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct history *history = context;
	for (size_t i = 0; history->in_thread && i < count; i++) {
		const struct flow_block *block = blocks[i];
		int r = stacks_block(history->stacks, block);
		if (r < 0 || history->position >= history->query->end)
			return r ?: FLOW_STOP;

		history->position += block->instructions;
		history->last_ip = flow_block_last_ip(block);
		if (library_of(history, block->function) == LIBRARY_RUNTIME)
			continue;
		uint64_t address = block->ip - block->mapping->bias;
		for (unsigned n = 0; n < block->instructions; address += block->sizes[n++])
			keep_instruction(history, block->function, address);
	}
	return 0;
}

/* Returns whether they start with the thread's history. */
static bool choose_segments(const struct history_query *query, struct flow_options *options)
{
	uint64_t look_back = LOOK_BACK_INSTRUCTIONS + query->steps * LOOK_BACK_PER_STEP;
	uint64_t first = UINT64_MAX, last = 0, start = query->end;
	for (size_t i = query->marks->count; i-- > 0 && query->end - start < look_back;) {
		const struct run_mark *mark = &query->marks->items[i];
		if (mark->instructions > query->end)
			continue;
		first = MIN(first, mark->segment);
		last = MAX(last, mark->segment);
		start = mark->instructions;
	}
	options->first_segment = MIN(first, last);
	options->segment_count = last - options->first_segment + 1;
	return start == 0;
}

static bool same_step(const struct story_step *a, const struct story_step *b)
{
	if (a->source.path)
		return a->source.path == b->source.path && a->source.line == b->source.line;
	return a->function == b->function;
}

/* The loop that accounts for the most steps just before `end`; one step, once, when there is none. */
static void find_loop(const struct story_step *steps, size_t end, size_t max_steps, size_t *ret_steps,
		      size_t *ret_repeats)
{
	*ret_steps = *ret_repeats = 1;
	for (size_t period = 1; period <= max_steps && 2 * period <= end; period++) {
		size_t length = period;
		while (length < end && same_step(&steps[end - 1 - length], &steps[end - 1 - length + period]))
			length++;
		if (length / period > 1 && length / period * period > *ret_steps * *ret_repeats) {
			*ret_steps = period;
			*ret_repeats = length / period;
		}
	}
}

static void reverse(story_steps *steps)
{
	for (size_t i = 0; i < steps->count / 2; i++) {
		struct story_step *other = VEC_LAST(steps) - i;
		steps->items[i] = TAKE_AND_SET(*other, steps->items[i]);
	}
}

static int fold_loops(story_steps *ret, const story_steps *all, size_t limit, bool is_whole)
{
	for (size_t end = all->count; end && ret->count < limit;) {
		size_t period, repeats;
		find_loop(all->items, end, MIN(limit - ret->count, (size_t)MAX_LOOP_STEPS), &period, &repeats);
		if (!VEC_RESERVE(ret, period))
			return -ENOMEM;

		struct story_step *last = &ret->items[ret->count];
		for (size_t i = 1; i <= period; i++)
			ret->items[ret->count++] = all->items[end - i];
		end -= period * repeats;
		/* Recursion folds too, and shows where it began. */
		for (size_t i = 0; i < period; i++)
			last[i].depth = all->items[end + period - 1 - i].depth;
		if (repeats > 1) {
			last->loop_steps = (uint32_t)period;
			last->repeats = repeats;
			last->repeats_at_least = !is_whole && end < period + 1;
		}
	}
	reverse(ret);
	return 0;
}

/* Code that was inlined from a system header counts as the line that used it. `path` is NULL when there is none. */
static struct source_frame own_line_of(const struct executed *place)
{
	struct source_frame frames[SOURCE_MAX_FRAMES];
	if (!image_source_line(place->function->image, place->address, frames))
		return (struct source_frame){ 0 };

	size_t count = path_is_system_header(frames->path)
			       ? image_source_frames(place->function->image, place->address, frames)
			       : 1;
	for (size_t i = 0; i < count; i++)
		if (frames[i].path && !path_is_system_header(frames[i].path))
			return frames[i];
	return (struct source_frame){ 0 };
}

static const struct remembered_line *recall_line(struct history *history, const struct executed *place)
{
	struct remembered_line *line = &history->lines[place->address % REMEMBERED_LINES];
	if (line->place.function != place->function || line->place.address != place->address)
		*line = (struct remembered_line){ *place, own_line_of(place),
						  image_is_in_statement(place->function->image, place->address) };
	return line;
}

/* Goes back only until there is enough to show, since each new place may mean reading more debug information. */
static int collect_lines(struct story *story, struct history *history, bool is_whole)
{
	story_steps lines = { 0 };
	size_t limit = history->query->steps, distinct = 0;
	uint64_t age = 0;
	for (; age < MIN(history->executed_count, (uint64_t)KEPT_INSTRUCTIONS) && distinct <= limit; age++) {
		const struct executed *executed =
			&history->executed[(history->executed_count - 1 - age) % KEPT_INSTRUCTIONS];
		const struct remembered_line *line = recall_line(history, executed);
		struct story_step step = { .function = executed->function->whole, .source = line->source };
		if (!step.source.path ||
		    (lines.count && (!line->is_in_statement || same_step(&step, VEC_LAST(&lines)))))
			continue;

		bool is_new = true;
		for (size_t back = 1; is_new && back <= MIN(lines.count, (size_t)MAX_LOOP_STEPS); back++)
			is_new = !same_step(&step, &lines.items[lines.count - back]);
		distinct += is_new;
		if (!VEC_PUSH(&lines, step)) {
			VEC_FREE(&lines);
			return -ENOMEM;
		}
	}
	reverse(&lines);
	int r = fold_loops(&story->lines, &lines, limit,
			   distinct > limit || (is_whole && age == history->executed_count));
	VEC_FREE(&lines);
	return r;
}

int history_collect(struct story *story, struct job *job, const struct history_query *query, uint64_t *ret_last_ip)
{
	AUTO(history_freep) struct history *history = calloc(1, sizeof(*history));
	if (!history)
		return -ENOMEM;
	history->query = query;
	history->stacks = stacks_new(job->trace, &(struct call_observer){ .context = history, .enter = keep_call });
	if (!history->stacks)
		return -ENOMEM;

	struct flow_options options = job->request->flow;
	options.from_time = 0;
	options.jobs = 1;
	bool is_whole = choose_segments(query, &options);
	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.context = history,
		.run = on_run,
		.event = on_event,
		.blocks = on_blocks,
	};
	int r = job_look(job, &options, &sink);
	if (r < 0)
		return r;

	const struct mapping *mapping = query->final_address ? space_find(query->space, query->final_address) : NULL;
	const struct function *function = mapping ? mapping_function(mapping, query->final_address) : NULL;
	if (library_of(history, function) != LIBRARY_RUNTIME)
		keep_instruction(history, function, query->final_address - mapping->bias);

	*ret_last_ip = history->last_ip;
	return fold_loops(&story->calls, &history->calls, query->steps, is_whole || history->calls_start_at_main)
		       ?: collect_lines(story, history, is_whole);
}
