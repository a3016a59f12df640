/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/diff/steps.h"

#include "base/table.h"
#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"

static uint32_t number_step(struct step_table *table, struct step_key key, const struct mapping *mapping, uint64_t to)
{
	struct path_step *step;
	HASH_FIND(hh, table->by_key, &key, sizeof(key), step);
	if (step)
		return step->number;
	step = malloc(sizeof(*step));
	if (!step || !VEC_PUSH(&table->by_number, step)) {
		free(step);
		table->out_of_memory = true;
		return NO_STEP;
	}
	*step = (struct path_step){ .key = key, .number = table->by_number.count, .mapping = mapping, .to = to };
	HASH_ADD(hh, table->by_key, key, sizeof(key), step);
	table->out_of_memory |= !step->hh.tbl;
	return step->number;
}

const struct path_step *step_numbered(const struct step_table *table, uint32_t number)
{
	static const struct path_step end = { .key.kind = STEP_END };
	return number == NO_STEP ? &end : table->by_number.items[number - 1];
}

/* The function's first address, then that of each conditional branch in it. NULL when memory ran out. */
static const address_list *branches_of(struct step_table *table, const struct function *function)
{
	address_list *list = TABLE_AT(&table->conditionals, function->index);
	if (!list || list->count)
		return list;
	if (!VEC_PUSH(list, function->start))
		return NULL;

	struct instruction instruction;
	for (uint64_t address = function->start; address < function->end; address += instruction.size) {
		const uint8_t *bytes;
		size_t available = image_code(function->image, address, &bytes);
		if (!available || !instruction_decode(bytes, available, 64, &instruction))
			break;
		if (instruction.branch == FLOW_CONDITIONAL && !VEC_PUSH(list, address))
			return NULL;
	}
	return list;
}

static struct step_key key_inside(struct step_table *table, const struct function *function, uint64_t address,
				  enum step_kind kind)
{
	struct step_key key = { .function = function_name(function), .kind = kind };
	const address_list *branches = branches_of(table, function);
	table->out_of_memory |= !branches;
	if (!branches)
		return key;
	for (size_t left = branches->count; left > 1;) {
		size_t half = left / 2;
		key.branches_before += branches->items[key.branches_before + half] <= address ? half : 0;
		left -= half;
	}
	key.bytes_after_branch = address - branches->items[key.branches_before];
	return key;
}

static const struct image_map *map_of(struct step_table *table, const struct function *function)
{
	static const struct image_map nothing;
	const struct image_map *image = source_map_image(table->map, function->image);
	table->out_of_memory |= !image;
	return image ?: &nothing;
}

bool is_own_code(struct step_table *table, const struct mapping *mapping, uint64_t address)
{
	const struct scope *scope = &table->map->scope;
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	if (!function)
		return false;
	if (table->lacks_source)
		return function->kind != FUNCTION_PLT_STUB && scope_has_bare_image(scope, function->image);
	struct source_frame source;
	return map_of(table, function)->has_items &&
	       image_source_line(function->image, address - mapping->bias, &source) &&
	       scope_has(scope, function->image, source.path);
}

/* The in-scope function that starts at `address`. Its first line will not do, as that may be inlined from anywhere. */
static const struct code_site *entry_at(struct step_table *table, const struct function *function, uint64_t address)
{
	const site_list *entries = &map_of(table, function)->entries;
	for (size_t i = sites_from(entries, address); i < entries->count && entries->items[i].address == address; i++)
		if (!entries->items[i].is_inlined)
			return &entries->items[i];
	return NULL;
}

struct incoming_steps steps_to(struct step_table *table, const struct mapping *mapping, uint64_t address)
{
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	if (!function)
		return (struct incoming_steps){ .called = number_step(table, (struct step_key){ .kind = STEP_CALL },
								      NULL, address) };

	uint64_t own_address = address - mapping->bias;
	const struct code_site *entry = entry_at(table, function, own_address);
	bool is_own = is_own_code(table, mapping, address);
	struct step_key call = { function_name(function->whole), entry ? entry->same_name_index : 0,
				 .kind = STEP_CALL };
	struct incoming_steps incoming = {
		.function = function->whole,
		.called = number_step(table, call, mapping, address),
		.is_own = is_own,
		.is_own_entry = entry || (is_own && own_address == function->start),
	};
	if (address > mapping->start && is_own_code(table, mapping, address - 1))
		incoming.returned =
			number_step(table, (struct step_key){ call.function, .kind = STEP_RETURN }, NULL, 0);
	if (is_own || map_of(table, function)->has_items)
		incoming.jumped =
			number_step(table, key_inside(table, function, own_address, STEP_JUMP), mapping, address);
	return incoming;
}

struct outgoing_steps steps_from(struct step_table *table, const struct flow_block *block)
{
	uint64_t last = flow_block_last_ip(block);
	struct outgoing_steps outgoing = { .is_own = is_own_code(table, block->mapping, last) };
	if (!outgoing.is_own || block->branch != FLOW_CONDITIONAL)
		return outgoing;

	struct step_key key = key_inside(table, block->function, last - block->mapping->bias, STEP_FALL_THROUGH);
	outgoing.outcomes[0] = number_step(table, key, block->mapping, block->end);
	key.kind = STEP_BRANCH;
	outgoing.outcomes[1] = number_step(table, key, block->mapping, block->target);
	return outgoing;
}

void step_table_free(struct step_table *table)
{
	HASH_CLEAR(hh, table->by_key);
	VEC_FOREACH(step, &table->by_number)
		free(*step);
	VEC_FREE(&table->by_number);
	VEC_FOREACH(list, &table->conditionals)
		VEC_FREE(list);
	VEC_FREE(&table->conditionals);
}
