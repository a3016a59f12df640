/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/sampled.h"

#include "ptdecode/samples/samples.h"
#include "ptdecode/samples/topdown.h"

void sampled_to_json(const struct decoder *decoder, struct json_object *document)
{
	put_flag(document, "sampled", decoder_is_sampled(decoder));
	if (!decoder_is_sampled(decoder))
		return;
	put_text_or_null(document, "event", samples_event(decoder->trace));
	put_number(document, "lost_samples", samples_lost(decoder->trace));
}

struct sampled_notice sampled_notice(const struct decoder *decoder)
{
	struct sampled_notice notice;
	snprintf(notice.text, sizeof(notice.text), "sampled on %.300s, so what ran between samples is not shown",
		 samples_event(decoder->trace));
	return notice;
}

void topdown_write(const struct trace *trace, struct writer *out)
{
	const char *heading = "Top-down";
	struct topdown_breakdown core;
	for (size_t position = 0; topdown_next(trace, &position, &core);) {
		const struct topdown_share *end = core.shares + core.share_count;
		for (const struct topdown_share *share = core.shares; share < end; share++) {
			if (share->level > 1)
				writer_printf(out, "  (%.1f%% %s)", share->percent, share->name);
			else
				writer_printf(out, "%-8s %5.1f%% %s", TAKE_AND_SET(heading, ""), share->percent,
					      share->name);
			if (share->level == 1 && strcmp(core.pmu, "cpu") != 0)
				writer_printf(out, " on %s", core.pmu);
			if (share + 1 == end || share[1].level == 1)
				writer_text(out, "\n");
		}
	}
}

void topdown_to_json(const struct trace *trace, struct json_object *document)
{
	struct json_object *list = NULL;
	struct topdown_breakdown core;
	for (size_t position = 0; topdown_next(trace, &position, &core);) {
		list = list ?: put_list(document, "topdown");
		for (const struct topdown_share *share = core.shares; share < core.shares + core.share_count; share++) {
			struct json_object *item = list_append_object(list);
			put_text_or_null(item, "pmu", core.pmu);
			put_text_or_null(item, "name", share->name);
			put_number(item, "level", share->level);
			put_member(item, "percent", json_object_new_double(share->percent));
		}
	}
}
