/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/follow.h"

#include "base/text.h"
#include "ptdecode/output/sampled.h"
#include "ptdecode/samples/samples.h"
#include "ptdecode/samples/stacks.h"

static int scout_run(void *stacks, const struct flow_run *run)
{
	return stacks_saw_all_begin(stacks) ? FLOW_STOP : stacks_run(stacks, run);
}

/* A trace that starts midway names its outer frames only as they are returned to, so look ahead for those. */
static int scout_callers(struct job *job, struct stacks **ret)
{
	*ret = stacks_new(job->trace, NULL);
	if (!*ret)
		return -ENOMEM;
	if (!trace_is_complete(job->trace))
		return 0;

	struct flow_options whole = job->request->flow;
	whole.from_time = whole.to_time = 0;
	struct flow_sink sink = stacks_sink(*ret, false);
	sink.run = scout_run;
	sink.is_routine = stacks_hop_is_routine;
	return job_look(job, &whole, &sink);
}

/* The stacks of the current trace, with the user's selection between them and an observer. */
struct following {
	struct selector selector;
	struct flow_options flow;
	struct stacks *earlier;
	struct stacks *stacks;
};

static void following_free(struct following *following)
{
	stacks_freep(&following->stacks);
	stacks_freep(&following->earlier);
	selector_free(&following->selector);
}

static struct selector selector_for(const struct job *job, const struct follow_options *options)
{
	struct selector selector = { .selection = job->request->calls, .observer = options->observer };
	selector.selection.min_weight = options->min_weight;
	selector.selection.weighs_instructions = !job_has_fine_time(job);
	return selector;
}

static int following_start(struct following *following, struct job *job, const struct follow_options *options)
{
	struct selector *selector = &following->selector;
	*selector = selector_for(job, options);

	/* The stacks at the start of a window are made by all that came before it. */
	following->flow = job->request->flow;
	selector->selection.from_time = TAKE_AND_SET(following->flow.from_time, 0);

	int r = scout_callers(job, &following->earlier);
	if (r < 0)
		return r;

	struct call_observer observer = selector_observer(selector);
	following->stacks = stacks_new(job->trace, &observer);
	if (!following->stacks)
		return -ENOMEM;
	stacks_learn_from(following->stacks, following->earlier);
	return 0;
}

static void tell_if_function_is_unseen(const struct job *job, const struct selector *selector)
{
	if (selector->selection.function && !selector->function_ran && job->request->inputs.count == 1)
		tell_user("no function named '%s' %s, unless it was inlined: --format profile lists those that %s",
			  selector->selection.function, job_is_sampled(job) ? "was sampled" : "ran",
			  job_is_sampled(job) ? "were" : "did");
}

static int following_decode(struct following *following, struct job *job, struct flow_sink sink, bool is_extra_pass)
{
	const struct call_selection *selection = &following->selector.selection;
	sink.wants_time |= selection->from_time || selection->min_ns;
	int r = (is_extra_pass ? job_look : job_decode)(job, &following->flow, &sink);
	if (r < 0)
		return r;

	if (!is_extra_pass)
		tell_if_function_is_unseen(job, &following->selector);
	return stacks_finish(following->stacks);
}

static int follow_samples(struct job *job, const struct follow_options *options)
{
	AUTO(selector_free) struct selector selector = selector_for(job, options);
	AUTO(sample_stacks_free)
	struct sample_stacks stacks = { .observer = selector_observer(&selector),
					.interval = samples_interval(job->trace) };
	struct flow_sink sink = sample_stacks_sink(&stacks);
	int r = (options->is_extra_pass ? job_look : job_decode)(job, NULL, &sink);
	if (r < 0)
		return r;

	if (!options->is_extra_pass)
		tell_if_function_is_unseen(job, &selector);
	return sample_stacks_finish(&stacks);
}

int follow_calls(struct job *job, const struct follow_options *options)
{
	if (job_is_sampled(job))
		return follow_samples(job, options);

	AUTO(following_free) struct following following = { 0 };
	int r = following_start(&following, job, options);
	if (r < 0)
		return r;
	return following_decode(&following, job, stacks_sink(following.stacks, options->wants_time),
				options->is_extra_pass);
}

int follow_all_calls(struct job *job, const struct follow_options *options)
{
	int r;
	while ((r = job_next_trace(job)) > 0 && (r = follow_calls(job, options)) >= 0)
		continue;
	return r;
}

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

static int follow_selected_blocks(struct job *job, struct block_filter filter)
{
	AUTO(following_free) struct following following = { 0 };
	int r = following_start(&following, job, &(struct follow_options){ 0 });
	if (r < 0)
		return r;

	filter.stacks = following.stacks;
	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.wants_time = filter.sink->wants_time,
		.context = &filter,
		.run = filter_run,
		.event = filter_event,
		.blocks = filter_blocks,
	};
	return following_decode(&following, job, sink, false);
}

int follow_blocks(struct job *job, const struct flow_sink *sink, void (*skip)(void *context, uint64_t ip))
{
	if (!job->request->calls.function && !job->request->calls.depth)
		return job_decode(job, NULL, sink);
	return follow_selected_blocks(job, (struct block_filter){ .sink = sink, .skip = skip });
}

int follow_all_blocks(struct job *job, const struct flow_sink *sink)
{
	int r;
	while ((r = job_next_trace(job)) > 0 && (r = follow_blocks(job, sink, NULL)) >= 0)
		continue;
	return r;
}
