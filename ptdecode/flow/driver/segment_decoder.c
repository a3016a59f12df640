/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/segment_decoder.h"

#include <errno.h>

#include "base/macro.h"
#include "ptdecode/flow/fast/fast.h"
#include "ptdecode/flow/libipt/engine.h"
#include "ptdecode/flow/packet/simplify.h"

#define NEARLY_FULL_STORE (64 * MIB)

struct segment_decoder {
	const struct plan *plan;
	struct block_store *store; /* NULL while the caches are closed */
	struct fast_engine *fast;  /* NULL when the plan asks for libipt alone */
	struct result_builder libipt_builder;
};

struct segment_decoder *segment_decoder_new(const struct plan *plan)
{
	AUTO(freep) struct segment_decoder *decoder = calloc(1, sizeof(*decoder));
	if (!decoder || (plan->options.engine == FLOW_ENGINE_FAST && !(decoder->fast = fast_engine_new(plan))))
		return NULL;
	decoder->plan = plan;
	return TAKE(decoder);
}

struct block_store *segment_decoder_take_blocks(struct segment_decoder *decoder)
{
	if (decoder->fast)
		fast_engine_close_caches(decoder->fast);
	return TAKE(decoder->store);
}

void segment_decoder_free(struct segment_decoder *decoder)
{
	if (!decoder)
		return;
	block_store_unref(segment_decoder_take_blocks(decoder));
	fast_engine_free(decoder->fast);
	builder_free(&decoder->libipt_builder);
	free(decoder);
}

bool segment_decoder_is_nearly_full(const struct segment_decoder *decoder)
{
	return decoder->store && (block_store_bytes(decoder->store) > NEARLY_FULL_STORE ||
				  (decoder->fast && fast_engine_is_nearly_full(decoder->fast)));
}

static bool open_caches(struct segment_decoder *decoder)
{
	if (decoder->store)
		return true;
	decoder->store = block_store_new();
	if (decoder->store && (!decoder->fast || fast_engine_open_caches(decoder->fast, decoder->store)))
		return true;
	block_store_unref(segment_decoder_take_blocks(decoder));
	return false;
}

/* The fast engine may have given up only for a packet that can be taken out. Then it gets a second try. */
static int decode_simplified(struct segment_decoder *decoder, struct segment_result *result)
{
	int simplified = segment_simplify(&result->segment, decoder->plan->setup);
	if (simplified < 0)
		return simplified;
	if (simplified && decoder->fast)
		fast_engine_decode(decoder->fast, &result, 1);

	if (result->by_libipt) {
		builder_begin(&decoder->libipt_builder, decoder->plan, decoder->store, result);
		libipt_decode(&decoder->libipt_builder);
	}
	return 0;
}

int segment_decoder_run(struct segment_decoder *decoder, struct segment_result *const *results, size_t count)
{
	if (!open_caches(decoder))
		return -ENOMEM;

	if (decoder->fast)
		fast_engine_decode(decoder->fast, results, count);
	else
		for (size_t i = 0; i < count; i++)
			results[i]->by_libipt = true;

	for (size_t i = 0; i < count; i++)
		if ((results[i]->by_libipt && decode_simplified(decoder, results[i]) < 0) || results[i]->out_of_memory)
			return -ENOMEM;
	return 0;
}
