/* SPDX-License-Identifier: MIT */
/* What the formats say of a sampled trace, and of the top-down counts that any trace may hold. */
#pragma once

#include "ptdecode/decoder/decoder.h"
#include "ptdecode/output/common/json.h"

/* What a count of "instructions" counts in the current trace. */
static inline const char *count_unit(const struct decoder *decoder)
{
	return decoder_is_sampled(decoder) ? "samples" : "instructions";
}

/* Adds `sampled`, and for a sampled trace its `event` and `lost_samples`. */
void sampled_to_json(const struct decoder *decoder, struct json_object *document);

struct sampled_notice {
	char text[512];
};

/* One line that says that the trace is sampled, and by what. */
struct sampled_notice sampled_notice(const struct decoder *decoder);

/* A report's lines with the top-down shares, and the same as the list `topdown`. Nothing for a trace without them. */
void topdown_write(const struct trace *trace, struct writer *out);
void topdown_to_json(const struct trace *trace, struct json_object *document);
