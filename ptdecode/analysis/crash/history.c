/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/crash/history.h"

#include "base/table.h"

enum {
	/* The pass starts at least this many instructions before the end, and further back for each step asked for. */
	LOOK_BACK_INSTRUCTIONS = 500000,
	LOOK_BACK_PER_STEP = 2000,
	KEPT_INSTRUCTIONS = 1 << 15,
	MAX_LOOP_STEPS = 24,
	CACHED_LINES = 1024,
};

enum library_kind {
	LIBRARY_UNDECIDED,
	LIBRARY_RUNTIME,
	LIBRARY_STANDARD, /* the program's own lines may be inlined in it */
	LIBRARY_PROGRAM,
};

struct executed_instruction {
	const struct function *function;
	uint64_t address;  /* in the image, without the load bias */
	uint64_t position; /* how many the thread had executed before it */
};

struct history_pass {
	const struct history_query *query;
	struct stacks *stacks;
	bool has_go_code;
	bool in_thread;
	size_t next_run;
	uint64_t position; /* how many instructions the thread has executed */
	uint64_t last_ip;

	VEC(uint8_t) libraries; /* by function index */
	history_steps calls;
	bool calls_start_at_main;
	uint64_t executed_count;
	struct executed_instruction executed[KEPT_INSTRUCTIONS]; /* a ring */

	struct cached_line {
		struct executed_instruction place;
		struct source_frame source;
		bool is_in_statement;
	} lines[CACHED_LINES]; /* by a hash of the place */
};

static void history_free(struct history_pass *history)
{
	stacks_freep(&history->stacks);
	VEC_FREE(&history->libraries);
	VEC_FREE(&history->calls);
	free(history);
}
DEFINE_CLEANUP(struct history_pass *, history_free)

static bool is_in_go_library(const struct function *function)
{
	struct source_frame line;
	return image_go_library(function->image) && image_source_line(function->image, function->start, &line) &&
	       path_is_go_library(function->image, line.path);
}

static enum library_kind library_of(struct history_pass *history, const struct function *function)
{
	uint8_t *kind = function ? TABLE_AT(&history->libraries, function->index) : NULL;
	if (!kind)
		return LIBRARY_RUNTIME;
	if (*kind != LIBRARY_UNDECIDED)
		return *kind;
	if (function->kind == FUNCTION_PLT_STUB || function_is_runtime(function) ||
	    name_is_linked_runtime(function_name(function)))
		return *kind = LIBRARY_RUNTIME;
	bool is_standard = function_is_standard(function) || (history->has_go_code && is_in_go_library(function));
	return *kind = is_standard ? LIBRARY_STANDARD : LIBRARY_PROGRAM;
}

static bool is_programs_own(struct history_pass *history, const struct function *function)
{
	return library_of(history, function) == LIBRARY_PROGRAM;
}

/* A call through the PLT shows once, under the name that the program used. */
static int keep_call(void *context, struct call_stack *stack, struct frame *frame)
{
	struct history_pass *history = context;
	if (!frame->function || frame->origin == FRAME_FOUND)
		return 0;
	bool wanted = frame->origin == FRAME_TAIL_CALLED
			      ? is_programs_own(history, frame->replaced)
			      : is_programs_own(history, frame->function) ||
					(frame->origin == FRAME_CALLED && is_programs_own(history, frame[-1].function));

	/* Once main is called, the calls that started the process up are of no interest. */
	const char *symbol = function_symbol(frame->function) ?: "";
	if (wanted && !is_programs_own(history, frame[-1].function) &&
	    (strcmp(symbol, "main") == 0 || strcmp(symbol, "main.main") == 0)) {
		history->calls.count = 0;
		history->calls_start_at_main = true;
	}
	struct history_step step = { .function = frame->function,
				     .depth = frame->level - stack->callers_found,
				     .at_instruction = history->position };
	return !wanted || VEC_PUSH(&history->calls, step) ? 0 : -ENOMEM;
}

static void keep_instruction(struct history_pass *history, const struct function *function, uint64_t address,
			     uint64_t position)
{
	history->executed[history->executed_count++ % KEPT_INSTRUCTIONS] =
		(struct executed_instruction){ function, address, position };
}

static int on_run(void *context, const struct flow_run *run)
{
	struct history_pass *history = context;
	history->in_thread = run->thread == history->query->thread;
	if (!history->in_thread)
		return 0;

	/* This pass sees the same runs as the first did, less those of other segments. */
	const run_starts *runs = history->query->runs;
	while (history->next_run < runs->count && runs->items[history->next_run].segment != run->segment)
		history->next_run++;
	if (history->next_run < runs->count)
		history->position = runs->items[history->next_run++].instructions;
	return stacks_run(history->stacks, run);
}

static int on_event(void *context, const struct flow_event *event)
{
	struct history_pass *history = context;
	if (history->position >= history->query->end && event->type == FLOW_EVENT_ENABLED)
		return history->in_thread ? FLOW_STOP : 0;
	return history->in_thread ? stacks_event(history->stacks, event) : 0;
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct history_pass *history = context;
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
			keep_instruction(history, block->function, address,
					 history->position - block->instructions + n);
	}
	return 0;
}

/* Limits `options` to the thread's last segments. Returns whether they hold its first instruction. */
static bool choose_segments(const struct history_query *query, struct flow_options *options)
{
	uint64_t look_back = LOOK_BACK_INSTRUCTIONS + query->steps * LOOK_BACK_PER_STEP;
	uint64_t first = UINT64_MAX, last = 0, start = query->end;
	for (size_t i = query->runs->count; i-- > 0 && query->end - start < look_back;) {
		const struct run_start *run = &query->runs->items[i];
		if (run->instructions > query->end)
			continue;
		first = MIN(first, run->segment);
		last = MAX(last, run->segment);
		start = run->instructions;
	}
	options->first_segment = MIN(first, last);
	options->segment_count = last - options->first_segment + 1;
	return start == 0;
}

static bool same_step(const struct history_step *a, const struct history_step *b)
{
	if (a->source.path)
		return a->source.path == b->source.path && a->source.line == b->source.line;
	return a->function == b->function;
}

/* The loop that accounts for the most steps just before `end`; one step, once, when there is none. */
static void find_loop(const struct history_step *steps, size_t end, size_t max_steps, size_t *ret_steps,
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

static void reverse(history_steps *steps)
{
	for (size_t i = 0; i < steps->count / 2; i++) {
		struct history_step *other = VEC_LAST(steps) - i;
		steps->items[i] = TAKE_AND_SET(*other, steps->items[i]);
	}
}

static int fold_loops(history_steps *ret, const history_steps *all, size_t limit, bool starts_at_beginning)
{
	for (size_t end = all->count; end && ret->count < limit;) {
		size_t period, repeats;
		find_loop(all->items, end, MIN(limit - ret->count, (size_t)MAX_LOOP_STEPS), &period, &repeats);
		if (!VEC_RESERVE(ret, period))
			return -ENOMEM;

		struct history_step *last = &ret->items[ret->count];
		for (size_t i = 1; i <= period; i++)
			ret->items[ret->count++] = all->items[end - i];
		end -= period * repeats;
		/* Recursion is folded as a loop too. It is shown at the depth of its first turn. */
		for (size_t i = 0; i < period; i++)
			last[i].depth = all->items[end + period - 1 - i].depth;
		if (repeats > 1) {
			last->loop_steps = (uint32_t)period;
			last->repeats = repeats;
			last->repeats_at_least = !starts_at_beginning && end < period + 1;
		}
	}
	reverse(ret);
	return 0;
}

static bool is_library_source(const struct executed_instruction *place, const char *path)
{
	return path_is_system_header(path) || path_is_go_library(place->function->image, path);
}

/* Code that was inlined from a system header counts as the line that used it. `path` is NULL when there is none. */
static struct source_frame own_line_of(const struct executed_instruction *place)
{
	struct source_frame frames[SOURCE_MAX_FRAMES];
	if (!image_source_line(place->function->image, place->address, frames))
		return (struct source_frame){ 0 };

	size_t count = is_library_source(place, frames->path)
			       ? image_source_frames(place->function->image, place->address, frames)
			       : 1;
	for (size_t i = 0; i < count; i++)
		if (frames[i].path && !is_library_source(place, frames[i].path))
			return frames[i];
	return (struct source_frame){ 0 };
}

static const struct cached_line *look_up_line(struct history_pass *history, const struct executed_instruction *place)
{
	struct cached_line *line = &history->lines[place->address % CACHED_LINES];
	if (line->place.function != place->function || line->place.address != place->address)
		*line = (struct cached_line){ *place, own_line_of(place),
					      image_is_in_statement(place->function->image, place->address) };
	return line;
}

/* Goes back only until there is enough to show, since each new place may mean reading more debug information. */
static int collect_lines(struct ending *ending, struct history_pass *history, bool starts_at_beginning)
{
	history_steps lines = { 0 };
	size_t limit = history->query->steps, distinct = 0;
	uint64_t age = 0;
	for (; age < MIN(history->executed_count, (uint64_t)KEPT_INSTRUCTIONS) && distinct <= limit; age++) {
		const struct executed_instruction *executed =
			&history->executed[(history->executed_count - 1 - age) % KEPT_INSTRUCTIONS];
		const struct cached_line *line = look_up_line(history, executed);
		struct history_step step = { .function = executed->function->whole,
					     .source = line->source,
					     .at_instruction = executed->position };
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
	int r = fold_loops(&ending->lines, &lines, limit,
			   distinct > limit || (starts_at_beginning && age == history->executed_count));
	VEC_FREE(&lines);
	return r;
}

int history_collect(struct ending *ending, struct decoder *decoder, const struct history_query *query,
		    uint64_t *ret_last_ip)
{
	AUTO(history_freep) struct history_pass *history = calloc(1, sizeof(*history));
	if (!history)
		return -ENOMEM;
	history->query = query;
	history->has_go_code = spaces_have_go_code(decoder->spaces);
	history->stacks =
		decoder_new_stacks(decoder, &(struct call_observer){ .context = history, .enter = keep_call });
	if (!history->stacks)
		return -ENOMEM;

	struct flow_options options = decoder->options->flow;
	options.from_time = 0;
	options.jobs = 1;
	options.cache = decoder->index.cache; /* an earlier pass may have found the segments */
	bool starts_at_beginning = choose_segments(query, &options);
	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.context = history,
		.run = on_run,
		.event = on_event,
		.blocks = on_blocks,
	};
	int r = decoder_extra_pass(decoder, &options, &sink);
	if (r < 0)
		return r;

	const struct mapping *mapping = query->final_address ? space_find(query->space, query->final_address) : NULL;
	const struct function *function = mapping ? mapping_function(mapping, query->final_address) : NULL;
	if (library_of(history, function) != LIBRARY_RUNTIME)
		keep_instruction(history, function, query->final_address - mapping->bias, query->end);

	*ret_last_ip = history->last_ip;
	return fold_loops(&ending->calls, &history->calls, query->steps,
			  starts_at_beginning || history->calls_start_at_main)
		       ?: collect_lines(ending, history, starts_at_beginning);
}
