/* SPDX-License-Identifier: MIT */
/* The extra pass that a Go program's stacks need. */
#include "ptdecode/decoder/decoder.h"
#include "ptdecode/image/lines.h"

/* A goroutine moves between threads, so this takes all of the trace, whatever part the user chose. */
static int read_go_history(struct decoder *decoder)
{
	AUTO(stacks_freep) struct stacks *stacks = stacks_new(decoder->trace, NULL);
	if (!stacks || !(decoder->go_history = go_history_new()))
		return -ENOMEM;
	stacks_use_go_history(stacks, decoder->go_history);

	const struct flow_options *asked = &decoder->options->flow;
	struct flow_options whole = { .engine = asked->engine, .vectors = asked->vectors, .jobs = asked->jobs };
	struct flow_sink sink = stacks_sink(stacks, true);
	sink.is_skippable = stacks_transfer_is_skippable;
	return decoder_extra_pass(decoder, &whole, &sink) ?: stacks_complete_go_history(stacks);
}

struct stacks *decoder_new_stacks(struct decoder *decoder, const struct call_observer *observer)
{
	/* A failure will come again in the main pass, which reports it. Without a history, callers are unknown. */
	if (!TAKE_AND_SET(decoder->looked_for_go, true) && trace_is_complete(decoder->trace) &&
	    !decoder_is_sampled(decoder) && spaces_have_go_code(decoder->spaces) && read_go_history(decoder) < 0)
		go_history_free(TAKE(decoder->go_history));

	struct stacks *stacks = stacks_new(decoder->trace, observer);
	if (stacks)
		stacks_use_go_history(stacks, decoder->go_history);
	return stacks;
}
