/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/profile/pebs.h"

#include <inttypes.h>

#include "ptdecode/analysis/profile/profile.h"

static int write_table(const struct pebs_sums *sums, struct writer *out, bool by_line)
{
	AUTO(pebs_table_free) struct pebs_table table = { 0 };
	if (!pebs_make_table(&table, sums, by_line))
		return -ENOMEM;
	if (table.rows.count)
		writer_printf(out, "\n%15s %7s %13s  %s\n", "PEBS records", "share", "mean latency",
			      by_line ? "line" : "function");
	VEC_FOREACH(row, &table.rows) {
		writer_printf(out, "%15s %6.2f%% %13s  ", format_count(row->records).text,
			      100.0 * (double)row->records / (double)sums->records,
			      sums->latency ? format_count((row->latency + row->records / 2) / row->records).text
					    : "-");
		if (by_line)
			writer_printf(out, "%s:%" PRIu32 "  ", basename(row->source.path), row->source.line);
		writer_printf(out, "%s\n", profile_name(row->function));
	}
	return 0;
}

int pebs_write_tables(const struct pebs_sums *sums, struct writer *out)
{
	return write_table(sums, out, false) ?: write_table(sums, out, true);
}

static int fill_list(const struct pebs_sums *sums, struct json_object *list, bool by_line)
{
	AUTO(pebs_table_free) struct pebs_table table = { 0 };
	if (!pebs_make_table(&table, sums, by_line))
		return -ENOMEM;
	VEC_FOREACH(row, &table.rows) {
		struct json_object *item = list_append_object(list);
		put_text_or_null(item, by_line ? "function" : "name", profile_name(row->function));
		if (by_line)
			json_set_source(item, &row->source);
		else
			put_text_or_null(item, "image", row->function ? image_path(row->function->image) : NULL);
		put_number(item, "records", row->records);
		put_number(item, "latency", row->latency);
	}
	return 0;
}

int pebs_to_json(const struct pebs_sums *sums, struct json_object *document)
{
	if (!sums->records)
		return 0;
	struct json_object *pebs = put_object(document, "pebs");
	put_number(pebs, "records", sums->records);
	return fill_list(sums, put_list(pebs, "functions"), false) ?: fill_list(sums, put_list(pebs, "lines"), true);
}
