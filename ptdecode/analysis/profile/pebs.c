/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/profile/pebs.h"

#include <uthash.h>

#include "ptdecode/analysis/profile/profile.h"

/* One instruction. */
struct pebs_instruction {
	struct pebs_key {
		const struct function *function; /* NULL where nothing is mapped */
		uint64_t address;                /* the image's own */
	} key;
	uint64_t records;
	uint64_t latency;
	UT_hash_handle hh;
};

static struct pebs_instruction *instruction_sums(struct pebs_sums *sums, struct pebs_key key)
{
	struct pebs_instruction *instruction;
	HASH_FIND(hh, sums->instructions, &key, sizeof(key), instruction);
	if (instruction || !(instruction = calloc(1, sizeof(*instruction))))
		return instruction;
	instruction->key = key;
	HASH_ADD(hh, sums->instructions, key, sizeof(key), instruction);
	if (instruction->hh.tbl)
		return instruction;
	free(instruction);
	return NULL;
}

int pebs_add(struct pebs_sums *sums, const struct space *space, const struct flow_event *event)
{
	if (event->type != FLOW_EVENT_CPU_RECORD || event->cpu_record->kind != FLOW_CPU_RECORD_PEBS)
		return 0;

	uint64_t ip = event->cpu_record->sampled_ip ?: event->ip;
	const struct mapping *mapping = ip ? space_find(space, ip) : NULL;
	struct pebs_key key = { mapping ? mapping_function(mapping, ip) : NULL, mapping ? ip - mapping->bias : 0 };
	struct pebs_instruction *instruction = instruction_sums(sums, key);
	if (!instruction)
		return -ENOMEM;
	instruction->records++;
	instruction->latency += event->cpu_record->latency;
	sums->records++;
	sums->latency += event->cpu_record->latency;
	return 0;
}

static int by_location(const void *first, const void *second)
{
	const struct pebs_row *a = first, *b = second;
	return compare_functions(a->function, b->function)
		       ?: strcmp(a->source.path ?: "", b->source.path ?: "") ?: COMPARE(a->source.line, b->source.line);
}

static int most_records_first(const void *first, const void *second)
{
	const struct pebs_row *a = first, *b = second;
	return COMPARE(b->records, a->records) ?: by_location(a, b);
}

bool pebs_make_table(struct pebs_table *table, const struct pebs_sums *sums, bool by_line)
{
	for (const struct pebs_instruction *instruction = sums->instructions; instruction;
	     instruction = instruction->hh.next) {
		const struct function *function = instruction->key.function;
		struct pebs_row row = {
			function ? function->whole : NULL, { 0 }, instruction->records, instruction->latency
		};
		if (by_line && !(function && image_source_line(function->image, instruction->key.address, &row.source)))
			continue;
		if (!VEC_PUSH(&table->rows, row))
			return false;
	}
	VEC_SORT(&table->rows, by_location);

	size_t kept = 0;
	VEC_FOREACH(row, &table->rows) {
		if (kept && by_location(row, &table->rows.items[kept - 1]) == 0) {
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

void pebs_free(struct pebs_sums *sums)
{
	struct pebs_instruction *instruction = sums->instructions;
	HASH_CLEAR(hh, sums->instructions);
	while (instruction)
		free(TAKE_AND_SET(instruction, instruction->hh.next));
}
