/* SPDX-License-Identifier: MIT */
#include "ptdecode/decoder/selection.h"

#include "ptdecode/samples/samples.h"
#include "ptdecode/samples/stacks.h"

/* A thread that is traced from its first instruction has no outer frames to find. */
static int stop_once_all_began(void *stacks, const struct flow_run *run)
{
	return stacks_saw_all_begin(stacks) ? FLOW_STOP : stacks_run(stacks, run);
}

/* Whether the trace starts with a program's first instruction. That takes no decoding, unlike stop_once_all_began(). */
static bool starts_with_launch(struct decoder *decoder)
{
	struct flow_run run;
	uint64_t ip = decoder->options->flow.tid ? 0 : flow_find_start(decoder->trace, decoder->spaces, &run);
	const struct mapping *mapping = ip ? space_find(run.space, ip) : NULL;
	if (!mapping || !mapping_has_entry_point(mapping, ip))
		return false;

	AUTO(stacks_freep) struct stacks *stacks = stacks_new(decoder->trace, NULL);
	struct flow_event enabled = { .type = FLOW_EVENT_ENABLED, .time = run.time, .ip = ip };
	return stacks && stacks_run(stacks, &run) == 0 && stacks_event(stacks, &enabled) == 0 &&
	       stacks_saw_all_begin(stacks);
}

/* A trace that starts in mid-run shows its outer frames only when they are returned to. An extra pass finds them. */
static int find_outer_frames(struct decoder *decoder, struct stacks **ret)
{
	*ret = decoder_new_stacks(decoder, NULL);
	if (!*ret)
		return -ENOMEM;
	if (!trace_is_complete(decoder->trace) || starts_with_launch(decoder))
		return 0;

	struct flow_options whole = decoder->options->flow;
	whole.from_time = whole.to_time = 0;
	struct flow_sink sink = stacks_sink(*ret, false);
	sink.run = stop_once_all_began;
	sink.stops_soon = true;
	sink.is_skippable = stacks_transfer_is_skippable;
	return decoder_extra_pass(decoder, &whole, &sink);
}

/* The stacks of the current trace, with the user's selection between them and an observer. */
struct stack_pass {
	struct selector selector;
	struct flow_options flow;
	struct stacks *look_ahead; /* from find_outer_frames() */
	struct stacks *stacks;
};

static void stack_pass_free(struct stack_pass *pass)
{
	stacks_freep(&pass->stacks);
	stacks_freep(&pass->look_ahead);
	selector_free(&pass->selector);
}

static struct selector selector_for(const struct decoder *decoder, const struct call_pass_options *options)
{
	struct selector selector = { .selection = decoder->options->calls, .observer = options->observer };
	selector.selection.min_weight = options->min_weight;
	selector.selection.weighs_instructions = !decoder_has_fine_time(decoder);
	if (options->shows_all)
		selector.selection = (struct call_selection){ 0 };
	return selector;
}

static int stack_pass_start(struct stack_pass *pass, struct decoder *decoder, const struct call_pass_options *options)
{
	struct selector *selector = &pass->selector;
	*selector = selector_for(decoder, options);

	/* The stacks at the start of a time range depend on all that ran before, so the selector applies that bound. */
	pass->flow = decoder->options->flow;
	selector->selection.from_time = TAKE_AND_SET(pass->flow.from_time, 0);

	int r = find_outer_frames(decoder, &pass->look_ahead);
	if (r < 0)
		return r;

	struct call_observer observer = selector_observer(selector);
	pass->stacks = decoder_new_stacks(decoder, &observer);
	if (!pass->stacks)
		return -ENOMEM;
	stacks_learn_from(pass->stacks, pass->look_ahead);
	return 0;
}

void notify_if_function_never_ran(const struct decoder *decoder, const struct selector *selector)
{
	if (selector->selection.function && !selector->function_ran && decoder->options->inputs.count == 1)
		decoder_notify(
			decoder,
			"no function named '%s' %s%s, unless it was inlined: --format profile lists those that %s",
			selector->selection.function, decoder_is_sampled(decoder) ? "was sampled" : "ran",
			selector->selection.from_time ? " within --time" : "",
			decoder_is_sampled(decoder) ? "were" : "did");
}

static int ignore_calls(UNUSED void *context, UNUSED struct call_stack *stack, UNUSED const struct flow_calls *calls)
{
	return 0;
}

/* Up to a time range, only the calls that stay open matter. Those are found without time, and several times faster. */
static int catch_up(struct stack_pass *pass, struct decoder *decoder)
{
	uint64_t from_time = pass->selector.selection.from_time;
	if (from_time <= 1 || !trace_is_complete(decoder->trace) || decoder->go_history)
		return 0;
	struct flow_options before = pass->flow;
	before.to_time = from_time - 1;
	before.cache = NULL;
	pass->flow.from_time = from_time;

	/* Within the range, the selector has to see every call. */
	stacks_observe_whole_calls(pass->stacks,
				   (struct whole_call_observer){ .form = FLOW_CALLS_BRIEF, .calls = ignore_calls });
	struct flow_sink sink = stacks_sink(pass->stacks, false);
	int r = decoder_extra_pass(decoder, &before, &sink);
	stacks_observe_whole_calls(pass->stacks, (struct whole_call_observer){ 0 });
	return r;
}

static int stack_pass_decode(struct stack_pass *pass, struct decoder *decoder, struct flow_sink sink,
			     bool is_extra_pass)
{
	const struct call_selection *selection = &pass->selector.selection;
	sink.wants_time |= selection->from_time || selection->min_ns;
	int r = catch_up(pass, decoder)
			?: (is_extra_pass ? decoder_extra_pass : decoder_decode)(decoder, &pass->flow, &sink);
	if (r < 0)
		return r;

	if (!is_extra_pass)
		notify_if_function_never_ran(decoder, &pass->selector);
	return stacks_finish(pass->stacks);
}

static int decode_sampled_calls(struct decoder *decoder, const struct call_pass_options *options)
{
	AUTO(selector_free) struct selector selector = selector_for(decoder, options);
	AUTO(sample_stacks_free)
	struct sample_stacks stacks = { .observer = selector_observer(&selector),
					.interval = samples_interval(decoder->trace) };
	struct flow_sink sink = sample_stacks_sink(&stacks);
	int r = (options->is_extra_pass ? decoder_extra_pass : decoder_decode)(decoder, NULL, &sink);
	if (r < 0)
		return r;

	if (!options->is_extra_pass)
		notify_if_function_never_ran(decoder, &selector);
	return sample_stacks_finish(&stacks);
}

bool decoder_counts_with_calls(const struct decoder *decoder)
{
	const struct flow_options *flow = &decoder->options->flow;
	return !selection_needs_every_frame(&decoder->options->calls) && !flow->from_time && !flow->verify &&
	       !decoder_is_sampled(decoder) && trace_is_complete(decoder->trace);
}

int decode_calls(struct decoder *decoder, const struct call_pass_options *options)
{
	if (decoder_is_sampled(decoder))
		return decode_sampled_calls(decoder, options);

	AUTO(stack_pass_free) struct stack_pass pass = { 0 };
	int r = stack_pass_start(&pass, decoder, options);
	if (r < 0)
		return r;
	if (options->is_repeated &&
	    !(pass.flow.cache = decoder->index.cache = decoder->index.cache ?: flow_cache_new()))
		return -ENOMEM;
	stacks_observe_whole_calls(pass.stacks, selector_whole_call_observer(&pass.selector, options->whole_calls));
	stacks_observe_counts(pass.stacks, options->counts);
	struct flow_sink sink = stacks_sink(pass.stacks, options->wants_time);
	sink.without_whole_calls = options->without_whole_calls;
	return stack_pass_decode(&pass, decoder, sink, options->is_extra_pass);
}

int decode_all_calls(struct decoder *decoder, const struct call_pass_options *options)
{
	int r;
	while ((r = decoder_next_trace(decoder)) > 0 && (r = decode_calls(decoder, options)) >= 0)
		continue;
	return r;
}

/* Keeps the stacks up to date, and passes on to `sink` only what ran within the selected calls. */
struct block_filter {
	const struct flow_sink *sink;
	void (*skip)(void *context, uint64_t ip);
	struct stacks *stacks;
};

static int filter_run(void *context, const struct flow_run *run)
{
	struct block_filter *filter = context;
	return stacks_run(filter->stacks, run) ?: filter->sink->run ? filter->sink->run(filter->sink->context, run) : 0;
}

static int filter_event(void *context, const struct flow_event *event)
{
	struct block_filter *filter = context;
	const struct flow_sink *sink = filter->sink;
	bool shown = event->type == FLOW_EVENT_GAP || event->type == FLOW_EVENT_TIME ||
		     VEC_LAST(&stacks_current(filter->stacks)->frames)->announced;
	return stacks_event(filter->stacks, event) ?: shown && sink->event ? sink->event(sink->context, event) : 0;
}

static int filter_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct block_filter *filter = context;
	int r = 0;
	for (size_t i = 0; r == 0 && i < count; i++) {
		r = stacks_block(filter->stacks, blocks[i]);
		if (r == 0 && VEC_LAST(&stacks_current(filter->stacks)->frames)->announced)
			r = filter->sink->blocks(filter->sink->context, &blocks[i], 1);
		else if (filter->skip)
			filter->skip(filter->sink->context, blocks[i]->ip);
	}
	return r;
}

static int decode_selected_blocks(struct decoder *decoder, struct block_filter filter)
{
	AUTO(stack_pass_free) struct stack_pass pass = { 0 };
	int r = stack_pass_start(&pass, decoder, &(struct call_pass_options){ 0 });
	if (r < 0)
		return r;

	filter.stacks = pass.stacks;
	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.wants_time = filter.sink->wants_time,
		.context = &filter,
		.run = filter_run,
		.event = filter_event,
		.blocks = filter_blocks,
	};
	return stack_pass_decode(&pass, decoder, sink, false);
}

int decode_blocks(struct decoder *decoder, const struct flow_sink *sink, void (*skip)(void *context, uint64_t ip))
{
	if (!decoder->options->calls.function && !decoder->options->calls.depth)
		return decoder_decode(decoder, NULL, sink);
	return decode_selected_blocks(decoder, (struct block_filter){ .sink = sink, .skip = skip });
}

int decode_all_blocks(struct decoder *decoder, const struct flow_sink *sink, uint64_t last)
{
	const struct decoder_options *options = decoder->options;
	bool is_selected = options->calls.function || options->calls.depth || options->flow.tid ||
			   options->flow.from_time || options->flow.to_time || options->flow.verify;
	int r;
	while ((r = decoder_next_trace(decoder)) > 0) {
		bool wants_tail = last && !is_selected && trace_is_complete(decoder->trace);
		r = wants_tail ? decode_last_instructions(decoder, sink, last) : decode_blocks(decoder, sink, NULL);
		if (r < 0)
			break;
	}
	return r;
}
