/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/verify.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"
#include "ptdecode/flow/driver/replay.h"
#include "ptdecode/flow/driver/segment_decoder.h"
#include "ptdecode/flow/fast/fast.h"

enum reference_kind {
	FAST_BLOCKS,
	LIBIPT_BLOCKS,
	LIBIPT_AS_ASKED, /* in the detail that the sink wants */
	REFERENCES
};

struct verifier {
	struct reference_decode {
		struct plan plan;
		struct segment_decoder *decoder;
		struct segment_result *result;
	} references[REFERENCES];
	struct replay_buffer buffer;
	struct segment_result *resolved; /* what was decoded, with its marks as events */
};

struct verifier *verifier_new(const struct plan *plan)
{
	struct verifier *verifier = calloc(1, sizeof(*verifier));
	for (size_t kind = 0; verifier && kind < REFERENCES; kind++) {
		struct reference_decode *reference = &verifier->references[kind];
		reference->plan = *plan;
		reference->plan.options.engine = kind == FAST_BLOCKS ? FLOW_ENGINE_FAST : FLOW_ENGINE_LIBIPT;
		reference->plan.detail = kind == LIBIPT_AS_ASKED ? plan->detail : FLOW_BLOCKS;
		reference->decoder = segment_decoder_new(&reference->plan);
		reference->result = calloc(1, sizeof(*reference->result));
		if (!reference->decoder || !reference->result)
			verifier_free(TAKE(verifier));
	}
	return verifier;
}

void verifier_free(struct verifier *verifier)
{
	for (size_t kind = 0; verifier && kind < REFERENCES; kind++) {
		segment_decoder_free(verifier->references[kind].decoder);
		result_free(verifier->references[kind].result);
	}
	if (verifier) {
		replay_buffer_free(&verifier->buffer);
		result_free(verifier->resolved);
	}
	free(verifier);
}

/* NULL when memory ran out. */
static const struct segment_result *decode_again(struct reference_decode *reference, const struct segment *segment)
{
	result_release(reference->result);
	if (segment_decoder_is_nearly_full(reference->decoder))
		block_store_unref(segment_decoder_take_blocks(reference->decoder));
	reference->result->segment = *segment;
	reference->result->segment.copy = NULL;
	return segment_decoder_run(reference->decoder, &reference->result, 1) < 0 ? NULL : reference->result;
}

static bool transfers_are_equal(const struct flow_transfer *a, const struct flow_transfer *b)
{
	return blocks_are_equal(a->from, b->from) && a->to == b->to && a->to_function == b->to_function &&
	       a->instructions == b->instructions && a->branched == b->branched && a->to_entry == b->to_entry;
}

static bool events_are_equal(const struct result_event *a, const struct result_event *b)
{
	return a->event.type == b->event.type && a->event.time == b->event.time && a->event.ip == b->event.ip &&
	       a->event.value == b->event.value;
}

static bool runs_are_equal(const struct flow_run *a, const struct flow_run *b)
{
	return a->thread == b->thread && a->space == b->space && a->time == b->time &&
	       a->instructions == b->instructions;
}

/* Goes through libipt's result, which holds no steps, while another is replayed. */
struct comparison {
	const struct segment_result *libipt;
	size_t position;
	const char *difference;
	uint64_t ip;
};

static int differ(struct comparison *comparison, const char *difference)
{
	comparison->difference = difference;
	return FLOW_STOP;
}

static int compare_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct comparison *comparison = context;
	for (size_t i = 0; i < count; i++) {
		if (comparison->position == comparison->libipt->blocks.count)
			return differ(comparison, "where the flow ends");
		const struct flow_block *expected = comparison->libipt->blocks.items[comparison->position++];
		comparison->ip = expected->ip;
		if (!blocks_are_equal(blocks[i], expected))
			return differ(comparison, "the instructions");
	}
	return 0;
}

static int compare_transfers(void *context, const struct flow_transfer *transfers, size_t count)
{
	struct comparison *comparison = context;
	for (size_t i = 0; i < count; i++) {
		if (comparison->position == comparison->libipt->transfers.count)
			return differ(comparison, "where the flow ends");
		const struct flow_transfer *expected = &comparison->libipt->transfers.items[comparison->position++];
		comparison->ip = flow_block_last_ip(expected->from);
		if (!transfers_are_equal(&transfers[i], expected))
			return differ(comparison, "a call or return");
	}
	return 0;
}

/* 0 when they agree; FLOW_STOP when `comparison` names the first thing in which they differ; or -ENOMEM. */
static int compare(struct verifier *verifier, struct comparison *comparison, enum flow_detail detail,
		   const struct segment_result *a, const struct segment_result *b)
{
	*comparison = (struct comparison){ .libipt = b };
	struct flow_sink sink = {
		.detail = detail, .context = comparison, .transfers = compare_transfers, .blocks = compare_blocks
	};
	size_t position = 0;
	for (size_t i = 0; i < MIN(a->events.count, b->events.count); i++) {
		const struct result_event *placed = &a->events.items[i], *expected = &b->events.items[i];
		int r = replay(&verifier->buffer, &sink, a, TAKE_AND_SET(position, placed->position), placed->position);
		if (r)
			return r;
		comparison->ip = expected->event.ip;
		if (comparison->position != expected->position || !events_are_equal(placed, expected))
			return differ(comparison, "an event");
	}
	int r = replay(&verifier->buffer, &sink, a, position, result_position(a));
	if (r)
		return r;

	if (comparison->position != result_position(b))
		return differ(comparison, "where the flow ends");
	if (a->counts_checksum != b->counts_checksum)
		return differ(comparison, "how often a block ran");
	if (a->events.count != b->events.count || a->runs.count != b->runs.count || a->ends_flowing != b->ends_flowing)
		return differ(comparison, "the number of events");
	for (size_t i = 0; i < a->runs.count; i++)
		if (!runs_are_equal(&a->runs.items[i].run, &b->runs.items[i].run))
			return differ(comparison, "a thread, its time or its instruction count");
	return 0;
}

/* NULL when memory ran out. */
static const struct segment_result *without_marks(struct verifier *verifier, const struct segment_result *decoded)
{
	if (!decoded->marks.count)
		return decoded;
	verifier->resolved = verifier->resolved ?: calloc(1, sizeof(*verifier->resolved));
	if (!verifier->resolved ||
	    !fast_resolve_times(decoded, &verifier->references[LIBIPT_AS_ASKED].plan, verifier->resolved))
		return NULL;
	verifier->resolved->ends_flowing = decoded->ends_flowing;
	return verifier->resolved;
}

/* Whether `totals` is what is left of `blocks` when its runs are joined, which saves decoding for totals again. */
static bool is_sum_of(const struct segment_result *totals, const struct segment_result *blocks)
{
	if (totals->events.count || totals->ends_flowing != blocks->ends_flowing)
		return false;
	VEC_FOREACH(placed, &blocks->events)
		if (placed->event.type != FLOW_EVENT_ENABLED && placed->event.type != FLOW_EVENT_DISABLED &&
		    placed->event.type != FLOW_EVENT_INTERRUPTED)
			return false;
	struct flow_run sum = {};
	VEC_FOREACH(part, &blocks->runs) {
		if (!sum.instructions)
			sum = part->run;
		else if (sum.thread == part->run.thread && sum.space == part->run.space)
			sum.instructions += part->run.instructions;
		else
			return false;
	}
	return totals->runs.count == 1 && runs_are_equal(&totals->runs.items[0].run, &sum);
}

int verifier_check(struct verifier *verifier, struct segment_result *decoded, struct ptbuf_error *ret_difference)
{
	struct reference_decode *references = verifier->references;
	const struct segment *segment = &decoded->segment;
	const struct segment_result *fast = decode_again(&references[FAST_BLOCKS], segment);
	const struct segment_result *libipt = decode_again(&references[LIBIPT_BLOCKS], segment);
	const struct segment_result *resolved = without_marks(verifier, decoded);
	if (!fast || !libipt || !resolved)
		return -ENOMEM;
	decoded->disputed_returns = libipt->disputed_returns;

	struct comparison comparison;
	enum flow_detail detail = references[LIBIPT_AS_ASKED].plan.detail;
	int r = compare(verifier, &comparison, FLOW_BLOCKS, fast, libipt);
	if (r == 0 && !(detail == FLOW_TOTALS && is_sum_of(resolved, libipt))) {
		const struct segment_result *as_asked =
			detail == FLOW_BLOCKS ? libipt : decode_again(&references[LIBIPT_AS_ASKED], segment);
		r = as_asked ? compare(verifier, &comparison, detail, resolved, as_asked) : -ENOMEM;
	}
	if (r <= 0)
		return r;
	error_describe(ret_difference, 0,
		       "the engines differ in %s, near address 0x%" PRIx64 ", in the segment at byte %" PRIu64
		       " of ring %zu",
		       comparison.difference, comparison.ip, segment->offset, segment->stream_index);
	return 1;
}
