/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/optimise/counts.h"

#include <errno.h>
#include <uthash.h>

#include "base/macro.h"
#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/input/search.h"

/* An edge or, with FLOW_NO_BRANCH, the code from one address up to the other. */
struct tally {
	struct tally_key {
		uint64_t from, to, branch;
	} key;
	uint64_t count;
	UT_hash_handle hh;
};

static int add(struct code_counts *counts, struct tally_key key, uint64_t count)
{
	struct tally *tally;
	if (!count)
		return 0;
	HASH_FIND(hh, counts->tallies, &key, sizeof(key), tally);
	if (!tally) {
		tally = calloc(1, sizeof(*tally));
		if (!tally)
			return -ENOMEM;
		tally->key = key;
		HASH_ADD(hh, counts->tallies, key, sizeof(key), tally);
		if (!tally->hh.tbl) {
			free(tally);
			return -ENOMEM;
		}
	}
	tally->count += count;
	return 0;
}

int code_counts_add_block(struct code_counts *counts, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	uint64_t bias = block->mapping->bias, last = flow_block_last_ip(block) - bias, end = block->end - bias;
	counts->address_bits = block->address_bits;
	int r = add(counts, (struct tally_key){ block->ip - bias, end, FLOW_NO_BRANCH }, executed);
	if (r == 0 && branch_is_direct(block->branch))
		r = add(counts, (struct tally_key){ last, block->target - bias, block->branch }, taken);
	if (r == 0 && block->branch == FLOW_CONDITIONAL)
		r = add(counts, (struct tally_key){ last, end, block->branch }, executed - taken);
	return r;
}

int code_counts_add_target(struct code_counts *counts, const struct flow_block *block, uint64_t to, uint64_t count)
{
	const struct mapping *mapping = block->mapping;
	uint64_t own = to >= mapping->start && to < mapping->end ? to - mapping->bias : OUTSIDE_IMAGE;
	return add(counts, (struct tally_key){ flow_block_last_ip(block) - mapping->bias, own, block->branch }, count);
}

static int compare_edges(const void *left, const void *right)
{
	const struct edge_count *a = left, *b = right;
	return COMPARE(a->from, b->from) ?: COMPARE(a->to, b->to);
}

static int compare_addresses(const void *left, const void *right)
{
	const struct address_count *a = left, *b = right;
	return COMPARE(a->address, b->address);
}

static int compare_functions(const void *left, const void *right)
{
	const struct function *a = *(const struct function *const *)left, *b = *(const struct function *const *)right;
	return COMPARE(a->whole->start, b->whole->start) ?: COMPARE(a != a->whole, b != b->whole) ?: COMPARE(a->start, b->start);
}

/* Sorts the items and adds up those with one address. Returns how many are left. */
static size_t merge_addresses(struct address_count *items, size_t count)
{
	size_t kept = 0;
	if (count)
		qsort(items, count, sizeof(*items), compare_addresses);
	for (size_t i = 0; i < count; i++) {
		if (kept && items[kept - 1].address == items[i].address)
			items[kept - 1].count += items[i].count;
		else
			items[kept++] = items[i];
	}
	return kept;
}

/* Blocks may overlap, so each is noted as a step up at its start and a step down at its end. */
static bool list_tally(struct code_counts *counts, struct tally_key key, uint64_t count)
{
	if (key.branch == FLOW_NO_BRANCH)
		return VEC_PUSH(&counts->executions, (struct address_count){ key.from, count }) &&
		       VEC_PUSH(&counts->executions, (struct address_count){ key.to, -count });
	return VEC_PUSH(&counts->edges, (struct edge_count){ key.from, key.to, count, (uint8_t)key.branch }) &&
	       VEC_PUSH(&counts->arrivals, (struct address_count){ key.to, count });
}

static void free_tallies(struct code_counts *counts)
{
	struct tally *tally = counts->tallies;
	HASH_CLEAR(hh, counts->tallies);
	while (tally)
		free(TAKE_AND_SET(tally, tally->hh.next));
}

int code_counts_finish(struct code_counts *counts)
{
	for (const struct tally *tally = counts->tallies; tally; tally = tally->hh.next)
		if (!list_tally(counts, tally->key, tally->count))
			return -ENOMEM;
	free_tallies(counts);
	VEC_SORT(&counts->edges, compare_edges);
	counts->arrivals.count = merge_addresses(counts->arrivals.items, counts->arrivals.count);
	counts->executions.count = merge_addresses(counts->executions.items, counts->executions.count);

	uint64_t level = 0;
	const struct function *function = NULL;
	VEC_FOREACH(step, &counts->executions) {
		step->count = level += step->count;
		if (!level || (function && step->address < function->end))
			continue;
		function = image_function(counts->image, step->address);
		if (!function || !VEC_PUSH(&counts->functions, function))
			return -ENOMEM;
	}
	VEC_SORT(&counts->functions, compare_functions);
	return 0;
}

void code_counts_free(struct code_counts *counts)
{
	free_tallies(counts);
	VEC_FREE(&counts->edges);
	VEC_FREE(&counts->executions);
	VEC_FREE(&counts->arrivals);
	VEC_FREE(&counts->functions);
}

uint64_t executions_at(const struct code_counts *counts, uint64_t address)
{
	size_t after = COUNT_UP_TO(counts->executions.items, counts->executions.count, address, address);
	return after ? counts->executions.items[after - 1].count : 0;
}

uint64_t arrivals_at(const struct code_counts *counts, uint64_t address)
{
	const struct address_count *items = counts->arrivals.items;
	size_t after = COUNT_UP_TO(items, counts->arrivals.count, address, address);
	return after && items[after - 1].address == address ? items[after - 1].count : 0;
}

size_t edges_from(const struct code_counts *counts, uint64_t address)
{
	return address ? COUNT_UP_TO(counts->edges.items, counts->edges.count, from, address - 1) : 0;
}

int list_instructions(const struct code_counts *counts, const struct function *function, instruction_list *list)
{
	for (uint64_t address = function->start; address < function->end;) {
		const uint8_t *bytes;
		struct instruction decoded = { 0 };
		size_t available = image_code(counts->image, address, &bytes);
		if (available)
			instruction_decode(bytes, available, counts->address_bits, &decoded);
		if (!decoded.size)
			break;
		struct code_instruction instruction = { .address = address,
							.target =
								address + decoded.size + (uint64_t)decoded.displacement,
							.size = decoded.size,
							.branch = decoded.branch };
		if (!VEC_PUSH(list, instruction))
			return -ENOMEM;
		address += decoded.size;
	}
	return 0;
}
