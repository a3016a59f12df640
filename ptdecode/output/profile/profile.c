/* SPDX-License-Identifier: MIT */
/* --format profile */
#include "ptdecode/output/profile/profile.h"

#include "base/text.h"
#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/profile/formats.h"
#include "ptdecode/output/profile/pebs.h"

void profile_to_json(const struct profile *profile, struct json_object *document)
{
	struct json_object *functions = put_list(document, "functions");
	VEC_FOREACH(row, &profile->rows) {
		struct json_object *item = list_append_object(functions);
		put_text_or_null(item, "name", profile_name(row->function));
		put_text_or_null(item, "image", row->function ? image_path(row->function->image) : NULL);
		if (!profile->is_sampled)
			put_number(item, "calls", row->calls);
		put_number(item, profile->is_sampled ? "samples" : "instructions", row->instructions);
	}
}

static void write_row(struct writer *out, const struct profile *profile, const struct profile_row *row, uint64_t total)
{
	const struct function *function = row->function;
	bool is_unknown = !function || function->kind == FUNCTION_UNKNOWN;
	writer_printf(out, "%15s %6.2f%%", format_count(row->instructions).text,
		      100.0 * (double)row->instructions / (double)total);
	if (!profile->is_sampled)
		writer_printf(out, " %13s", is_unknown ? "?" : format_count(row->calls).text);

	bool names_file = is_unknown || function->kind == FUNCTION_UNNAMED;
	writer_printf(out, "  %s%s%s\n", profile_name(function), names_file ? "" : "  ",
		      names_file ? "" : basename(image_path(function->image)));
}

static void write_table(struct writer *out, const struct profile *profile, uint64_t total)
{
	if (profile->is_sampled)
		writer_printf(out, "%15s %7s  %s\n", "samples", "share", "function");
	else
		writer_printf(out, "%15s %7s %13s  %s\n", "instructions", "share", "calls", "function");
	VEC_FOREACH(row, &profile->rows)
		write_row(out, profile, row, total);
}

int write_profile(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(profile_free) struct profile profile = { 0 };
	int r;
	while ((r = decoder_next_trace(decoder)) > 0 && (r = profile_add_trace(&profile, decoder, false)) >= 0)
		continue;
	if (r < 0)
		return r;

	uint64_t total = profile_sort(&profile);
	if (!printer->request->json) {
		if (profile.is_sampled)
			tell_user("%s", sampled_notice(decoder).text);
		write_table(&printer->out, &profile, total);
		return pebs_write_tables(&profile.pebs, &printer->out);
	}
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	sampled_to_json(decoder, document);
	put_number(document, count_unit(decoder), total);
	profile_to_json(&profile, document);
	gap_log_to_json(&decoder->gaps, document);
	r = pebs_to_json(&profile.pebs, document);
	if (r >= 0)
		json_write(&printer->out, document);
	return r;
}
