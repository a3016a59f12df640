/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/verify.h"

#include <inttypes.h>

#include "base/error.h"
#include "ptdecode/flow/engine.h"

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
	return a->position == b->position && a->event.type == b->event.type && a->event.time == b->event.time &&
	       a->event.ip == b->event.ip && a->event.value == b->event.value;
}

static bool runs_are_equal(const struct flow_run *a, const struct flow_run *b)
{
	return a->thread == b->thread && a->space == b->space && a->time == b->time &&
	       a->instructions == b->instructions;
}

/* Names the first thing in which they differ, and its address where it has one; or returns NULL. */
static const char *find_difference(const struct transcript *a, const struct transcript *b, uint64_t *ret_ip)
{
	for (size_t i = 0; i < MIN(a->blocks.count, b->blocks.count); i++) {
		*ret_ip = b->blocks.items[i]->ip;
		if (!blocks_are_equal(a->blocks.items[i], b->blocks.items[i]))
			return "the instructions";
	}
	for (size_t i = 0; i < MIN(a->hops.count, b->hops.count); i++) {
		*ret_ip = flow_block_last_ip(b->hops.items[i].from);
		if (!hops_are_equal(&a->hops.items[i], &b->hops.items[i]))
			return "a call or return";
	}
	if (transcript_position(a) != transcript_position(b))
		return "where the flow ends";
	if (a->counts_checksum != b->counts_checksum)
		return "how often a block ran";

	for (size_t i = 0; i < MIN(a->marks.count, b->marks.count); i++) {
		*ret_ip = b->marks.items[i].event.ip;
		if (!marks_are_equal(&a->marks.items[i], &b->marks.items[i]))
			return "an event";
	}
	if (a->marks.count != b->marks.count || a->runs.count != b->runs.count || a->ends_flowing != b->ends_flowing)
		return "the number of events";
	for (size_t i = 0; i < a->runs.count; i++)
		if (!runs_are_equal(&a->runs.items[i].run, &b->runs.items[i].run))
			return "a thread, its time or its instruction count";
	return NULL;
}

int verifier_check(struct verifier *verifier, const struct transcript *decoded, struct ptbuf_error *ret_difference)
{
	struct witness *witnesses = verifier->witnesses;
	const struct segment *segment = &decoded->segment;
	const struct transcript *fast = testify(&witnesses[FAST_BLOCKS], segment);
	const struct transcript *libipt = testify(&witnesses[LIBIPT_BLOCKS], segment);
	bool same_detail = witnesses[LIBIPT_AS_ASKED].plan.detail == FLOW_BLOCKS;
	const struct transcript *as_asked = same_detail ? libipt : testify(&witnesses[LIBIPT_AS_ASKED], segment);
	if (!fast || !libipt || !as_asked)
		return -ENOMEM;

	uint64_t ip = 0;
	const char *difference = find_difference(fast, libipt, &ip) ?: find_difference(decoded, as_asked, &ip);
	if (!difference)
		return 0;
	error_describe(ret_difference, 0,
		       "the engines differ in %s, near address 0x%" PRIx64 ", in the segment at byte %" PRIu64
		       " of ring %zu",
		       difference, ip, segment->offset, segment->stream_index);
	return 1;
}
