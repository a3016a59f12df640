/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/pebs.h"

#include <inttypes.h>
#include <uthash.h>

#include "ptdecode/output/profile.h"

/* One instruction. */
struct pebs_place {
	struct pebs_key {
		const struct function *function; /* NULL where nothing is mapped */
		uint64_t address;                /* the image's own */
	} key;
	uint64_t records;
	uint64_t latency;
	UT_hash_handle hh;
};

struct row {
	const struct function *function;
	struct source_frame source; /* all zeroes in a function's row */
	uint64_t records;
	uint64_t latency;
};

struct table {
	VEC(struct row) rows;
};

static struct pebs_place *place_of(struct pebs_sums *sums, struct pebs_key key)
{
	struct pebs_place *place;
	HASH_FIND(hh, sums->places, &key, sizeof(key), place);
	if (place || !(place = calloc(1, sizeof(*place))))
		return place;
	place->key = key;
	HASH_ADD(hh, sums->places, key, sizeof(key), place);
	if (place->hh.tbl)
		return place;
	free(place);
	return NULL;
}

int pebs_add(struct pebs_sums *sums, const struct space *space, const struct flow_event *event)
{
	if (event->type != FLOW_EVENT_ASIDE || event->aside->kind != FLOW_ASIDE_PEBS)
		return 0;

	uint64_t ip = event->aside->sampled_ip ?: event->ip;
	const struct mapping *mapping = ip ? space_find(space, ip) : NULL;
	struct pebs_key key = { mapping ? mapping_function(mapping, ip) : NULL, mapping ? ip - mapping->bias : 0 };
	struct pebs_place *place = place_of(sums, key);
	if (!place)
		return -ENOMEM;
	place->records++;
	place->latency += event->aside->latency;
	sums->records++;
	sums->latency += event->aside->latency;
	return 0;
}

static int by_place(const void *first, const void *second)
{
	const struct row *a = first, *b = second;
	return compare_functions(a->function, b->function)
		       ?: strcmp(a->source.path ?: "", b->source.path ?: "") ?: COMPARE(a->source.line, b->source.line);
}

static int most_records_first(const void *first, const void *second)
{
	const struct row *a = first, *b = second;
	return COMPARE(b->records, a->records) ?: by_place(a, b);
}

static void table_free(struct table *table)
{
	VEC_FREE(&table->rows);
}

/* A table by line leaves out the code that has none. */
static bool make_table(struct table *table, const struct pebs_sums *sums, bool by_line)
{
	for (const struct pebs_place *place = sums->places; place; place = place->hh.next) {
		const struct function *function = place->key.function;
		struct row row = { function ? function->whole : NULL, { 0 }, place->records, place->latency };
		if (by_line && !(function && image_source_line(function->image, place->key.address, &row.source)))
			continue;
		if (!VEC_PUSH(&table->rows, row))
			return false;
	}
	VEC_SORT(&table->rows, by_place);

	size_t kept = 0;
	VEC_FOREACH(row, &table->rows) {
		if (kept && by_place(row, &table->rows.items[kept - 1]) == 0) {
			table->rows.items[kept - 1].records += row->records;
			table->rows.items[kept - 1].latency += row->latency;
		} else {
			table->rows.items[kept++] = *row;
		}
	}
	table->rows.count = kept;
	VEC_SORT(&table->rows, most_records_first);
	return true;
}

static int write_table(const struct pebs_sums *sums, struct writer *out, bool by_line)
{
	AUTO(table_free) struct table table = { 0 };
	if (!make_table(&table, sums, by_line))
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
	AUTO(table_free) struct table table = { 0 };
	if (!make_table(&table, sums, by_line))
		return -ENOMEM;
	VEC_FOREACH(row, &table.rows) {
		struct json_object *item = json_append_object(list);
		json_set_text(item, by_line ? "function" : "name", profile_name(row->function));
		if (by_line)
			json_set_source(item, &row->source);
		else
			json_set_text(item, "image", row->function ? image_path(row->function->image) : NULL);
		json_set_count(item, "records", row->records);
		json_set_count(item, "latency", row->latency);
	}
	return 0;
}

int pebs_to_json(const struct pebs_sums *sums, struct json_object *document)
{
	if (!sums->records)
		return 0;
	struct json_object *pebs = json_set_object(document, "pebs");
	json_set_count(pebs, "records", sums->records);
	return fill_list(sums, json_set_array(pebs, "functions"), false)
		       ?: fill_list(sums, json_set_array(pebs, "lines"), true);
}

void pebs_free(struct pebs_sums *sums)
{
	struct pebs_place *place = sums->places;
	HASH_CLEAR(hh, sums->places);
	while (place)
		free(TAKE_AND_SET(place, place->hh.next));
}
