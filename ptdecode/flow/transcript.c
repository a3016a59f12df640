/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/transcript.h"

void transcript_clear(struct transcript *transcript)
{
	transcript->runs.count = transcript->marks.count = transcript->gaps.count = 0;
	transcript->hops.count = transcript->blocks.count = transcript->steps.count = transcript->strides.count = 0;
	transcript->counts_checksum = transcript->last_time = 0;
	transcript->starts_flowing = transcript->ends_flowing = false;
	transcript->by_libipt = transcript->out_of_memory = false;
	block_store_unref(TAKE(transcript->store));
}

void transcript_release(struct transcript *transcript)
{
	transcript_clear(transcript);
	segment_release(&transcript->segment);
}

void transcript_free(struct transcript *transcript)
{
	if (!transcript)
		return;
	transcript_release(transcript);
	VEC_FREE(&transcript->runs);
	VEC_FREE(&transcript->marks);
	VEC_FREE(&transcript->gaps);
	VEC_FREE(&transcript->hops);
	VEC_FREE(&transcript->blocks);
	VEC_FREE(&transcript->steps);
	VEC_FREE(&transcript->strides);
	free(transcript);
}
