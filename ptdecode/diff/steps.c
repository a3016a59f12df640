/* SPDX-License-Identifier: MIT */
#include "ptdecode/diff/steps.h"

#include "base/table.h"
#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"

static uint32_t number_step(struct step_names *names, struct step_key key, const struct mapping *mapping, uint64_t to)
{
	struct step *step;
	HASH_FIND(hh, names->by_key, &key, sizeof(key), step);
	if (step)
		return step->number;
	step = malloc(sizeof(*step));
	if (!step || !VEC_PUSH(&names->by_number, step)) {
		free(step);
		names->out_of_memory = true;
		return NO_STEP;
	}
	*step = (struct step){ .key = key, .number = names->by_number.count, .mapping = mapping, .to = to };
	HASH_ADD(hh, names->by_key, key, sizeof(key), step);
	names->out_of_memory |= !step->hh.tbl;
	return step->number;
}

const struct step *step_numbered(const struct step_names *names, uint32_t number)
{
	static const struct step end = { .key.kind = STEP_END };
	return number == NO_STEP ? &end : names->by_number.items[number - 1];
}

/* The function's first address, then that of each conditional branch in it. NULL when memory ran out. */
static const address_list *landmarks_of(struct step_names *names, const struct function *function)
{
	address_list *list = TABLE_AT(&names->conditionals, function->index);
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

static struct step_key key_inside(struct step_names *names, const struct function *function, uint64_t address,
				  enum step_kind kind)
{
	struct step_key key = { .function = function_name(function), .kind = kind };
	const address_list *landmarks = landmarks_of(names, function);
	names->out_of_memory |= !landmarks;
	if (!landmarks)
		return key;
	for (size_t stride = landmarks->count; stride > 1;) {
		size_t half = stride / 2;
		key.branches_before += landmarks->items[key.branches_before + half] <= address ? half : 0;
		stride -= half;
	}
	key.bytes_after_branch = address - landmarks->items[key.branches_before];
	return key;
}

static const struct image_map *map_of(struct step_names *names, const struct function *function)
{
	static const struct image_map nothing;
	const struct image_map *image = source_map_image(names->map, function->image);
	names->out_of_memory |= !image;
	return image ?: &nothing;
}

bool is_own_code(struct step_names *names, const struct mapping *mapping, uint64_t address)
{
	const struct scope *scope = &names->map->scope;
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	if (!function)
		return false;
	if (names->lacks_source)
		return function->kind != FUNCTION_PLT_STUB && scope_has_bare_image(scope, function->image);
	struct source_frame source;
	return map_of(names, function)->has_items &&
	       image_source_line(function->image, address - mapping->bias, &source) &&
	       scope_has(scope, function->image, source.path);
}

/* By the function's own place in the source, since its first instruction may be inlined from anywhere. */
static const struct site *entry_at(struct step_names *names, const struct function *function, uint64_t address)
{
	const site_list *entries = &map_of(names, function)->entries;
	for (size_t i = sites_from(entries, address); i < entries->count && entries->items[i].address == address; i++)
		if (!entries->items[i].is_inlined)
			return &entries->items[i];
	return NULL;
}

struct arrival steps_to(struct step_names *names, const struct mapping *mapping, uint64_t address)
{
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	if (!function)
		return (struct arrival){ .called = number_step(names, (struct step_key){ .kind = STEP_CALL }, NULL,
							       address) };

	uint64_t own_address = address - mapping->bias;
	const struct site *entry = entry_at(names, function, own_address);
	bool is_own = is_own_code(names, mapping, address);
	struct step_key call = { function_name(function->whole), entry ? entry->namesakes : 0, .kind = STEP_CALL };
	struct arrival arrival = {
		.function = function->whole,
		.called = number_step(names, call, mapping, address),
		.is_own = is_own,
		.is_own_entry = entry || (is_own && own_address == function->start),
	};
	if (address > mapping->start && is_own_code(names, mapping, address - 1))
		arrival.returned = number_step(names, (struct step_key){ call.function, .kind = STEP_RETURN }, NULL, 0);
	if (is_own || map_of(names, function)->has_items)
		arrival.jumped =
			number_step(names, key_inside(names, function, own_address, STEP_JUMP), mapping, address);
	return arrival;
}

struct departure steps_from(struct step_names *names, const struct flow_block *block)
{
	uint64_t last = flow_block_last_ip(block);
	struct departure departure = { .is_own = is_own_code(names, block->mapping, last) };
	if (!departure.is_own || block->branch != FLOW_CONDITIONAL)
		return departure;

	struct step_key key = key_inside(names, block->function, last - block->mapping->bias, STEP_FALL_THROUGH);
	departure.outcomes[0] = number_step(names, key, block->mapping, block->end);
	key.kind = STEP_BRANCH;
	departure.outcomes[1] = number_step(names, key, block->mapping, block->target);
	return departure;
}

void step_names_free(struct step_names *names)
{
	HASH_CLEAR(hh, names->by_key);
	VEC_FOREACH(step, &names->by_number)
		free(*step);
	VEC_FREE(&names->by_number);
	VEC_FOREACH(list, &names->conditionals)
		VEC_FREE(list);
	VEC_FREE(&names->conditionals);
}
