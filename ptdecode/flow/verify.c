/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/verify.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"
#include "ptdecode/flow/engine.h"
#include "ptdecode/flow/replay.h"

enum witness_role {
	FAST_BLOCKS,
	LIBIPT_BLOCKS,
	LIBIPT_AS_ASKED, /* in the detail that the sink wants */
	WITNESSES
};

struct verifier {
	struct witness {
		struct plan plan;
		struct engine *engine;
		struct transcript *transcript;
	} witnesses[WITNESSES];
	struct unfolded unfolded;
};

struct verifier *verifier_new(const struct plan *plan)
{
	struct verifier *verifier = calloc(1, sizeof(*verifier));
	for (size_t role = 0; verifier && role < WITNESSES; role++) {
		struct witness *witness = &verifier->witnesses[role];
		witness->plan = *plan;
		witness->plan.options.engine = role == FAST_BLOCKS ? FLOW_ENGINE_FAST : FLOW_ENGINE_LIBIPT;
		witness->plan.detail = role == LIBIPT_AS_ASKED ? plan->detail : FLOW_BLOCKS;
		witness->engine = engine_new(&witness->plan);
		witness->transcript = calloc(1, sizeof(*witness->transcript));
		if (!witness->engine || !witness->transcript)
			verifier_free(TAKE(verifier));
	}
	return verifier;
}

void verifier_free(struct verifier *verifier)
{
	for (size_t role = 0; verifier && role < WITNESSES; role++) {
		engine_free(verifier->witnesses[role].engine);
		transcript_free(verifier->witnesses[role].transcript);
	}
	if (verifier)
		unfolded_free(&verifier->unfolded);
	free(verifier);
}

/* NULL when memory ran out. */
static const struct transcript *testify(struct witness *witness, const struct segment *segment)
{
	transcript_release(witness->transcript);
	if (engine_is_crowded(witness->engine))
		block_store_unref(engine_retire(witness->engine));
	witness->transcript->segment = *segment;
	witness->transcript->segment.copy = NULL;
	return engine_decode(witness->engine, &witness->transcript, 1) < 0 ? NULL : witness->transcript;
}

static bool hops_are_equal(const struct flow_hop *a, const struct flow_hop *b)
{
	return blocks_are_equal(a->from, b->from) && a->to == b->to && a->to_function == b->to_function &&
	       a->instructions == b->instructions && a->branched == b->branched && a->to_entry == b->to_entry;
}

static bool marks_are_equal(const struct mark *a, const struct mark *b)
{
	return a->event.type == b->event.type && a->event.time == b->event.time && a->event.ip == b->event.ip &&
	       a->event.value == b->event.value;
}

static bool runs_are_equal(const struct flow_run *a, const struct flow_run *b)
{
	return a->thread == b->thread && a->space == b->space && a->time == b->time &&
	       a->instructions == b->instructions;
}

/* Goes through libipt's transcript, which holds no steps, while another is replayed. */
struct comparison {
	const struct transcript *libipt;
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

static int compare_hops(void *context, const struct flow_hop *hops, size_t count)
{
	struct comparison *comparison = context;
	for (size_t i = 0; i < count; i++) {
		if (comparison->position == comparison->libipt->hops.count)
			return differ(comparison, "where the flow ends");
		const struct flow_hop *expected = &comparison->libipt->hops.items[comparison->position++];
		comparison->ip = flow_block_last_ip(expected->from);
		if (!hops_are_equal(&hops[i], expected))
			return differ(comparison, "a call or return");
	}
	return 0;
}

/* 0 when they agree; FLOW_STOP when `comparison` names the first thing in which they differ; or -ENOMEM. */
static int compare(struct verifier *verifier, struct comparison *comparison, enum flow_detail detail,
		   const struct transcript *a, const struct transcript *b)
{
	*comparison = (struct comparison){ .libipt = b };
	struct flow_sink sink = {
		.detail = detail, .context = comparison, .hops = compare_hops, .blocks = compare_blocks
	};
	size_t position = 0;
	for (size_t i = 0; i < MIN(a->marks.count, b->marks.count); i++) {
		const struct mark *mark = &a->marks.items[i], *expected = &b->marks.items[i];
		int r = replay(&verifier->unfolded, &sink, a, TAKE_AND_SET(position, mark->position), mark->position);
		if (r)
			return r;
		comparison->ip = expected->event.ip;
		if (comparison->position != expected->position || !marks_are_equal(mark, expected))
			return differ(comparison, "an event");
	}
	int r = replay(&verifier->unfolded, &sink, a, position, transcript_position(a));
	if (r)
		return r;

	if (comparison->position != transcript_position(b))
		return differ(comparison, "where the flow ends");
	if (a->counts_checksum != b->counts_checksum)
		return differ(comparison, "how often a block ran");
	if (a->marks.count != b->marks.count || a->runs.count != b->runs.count || a->ends_flowing != b->ends_flowing)
		return differ(comparison, "the number of events");
	for (size_t i = 0; i < a->runs.count; i++)
		if (!runs_are_equal(&a->runs.items[i].run, &b->runs.items[i].run))
			return differ(comparison, "a thread, its time or its instruction count");
	return 0;
}

int verifier_check(struct verifier *verifier, const struct transcript *decoded, struct ptbuf_error *ret_difference)
{
	struct witness *witnesses = verifier->witnesses;
	const struct segment *segment = &decoded->segment;
	const struct transcript *fast = testify(&witnesses[FAST_BLOCKS], segment);
	const struct transcript *libipt = testify(&witnesses[LIBIPT_BLOCKS], segment);
	enum flow_detail detail = witnesses[LIBIPT_AS_ASKED].plan.detail;
	const struct transcript *as_asked =
		detail == FLOW_BLOCKS ? libipt : testify(&witnesses[LIBIPT_AS_ASKED], segment);
	if (!fast || !libipt || !as_asked)
		return -ENOMEM;

	struct comparison comparison;
	int r = compare(verifier, &comparison, FLOW_BLOCKS, fast, libipt)
			?: compare(verifier, &comparison, detail, decoded, as_asked);
	if (r <= 0)
		return r;
	error_describe(ret_difference, 0,
		       "the engines differ in %s, near address 0x%" PRIx64 ", in the segment at byte %" PRIu64
		       " of ring %zu",
		       comparison.difference, comparison.ip, segment->offset, segment->stream_index);
	return 1;
}
