/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/origin/variables.h"

#include <dwarf.h>
#include <string.h>

#include "base/text.h"

enum {
	MAX_NESTING = 32
};

/* A register, or a byte at an offset from the frame base or from zero. */
struct wanted_location {
	uint8_t atom; /* DW_OP_reg0 and so on, DW_OP_fbreg or DW_OP_addr */
	uint64_t offset;
	size_t size;
	uint64_t pc;
};

static void append(struct variable *variable, const char *separator, const char *name)
{
	size_t length = strlen(variable->name), room = sizeof(variable->name) - length;
	AUTO(freep) char *text = text_printable(name, room);
	if (!text || snprintf(variable->name + length, room, "%s%s", separator, text) >= (int)room)
		variable->name[length] = '\0';
}

static bool read_type(Dwarf_Die *die, Dwarf_Die *ret)
{
	Dwarf_Attribute attribute;
	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), ret) &&
	       dwarf_peel_type(ret, ret) == 0;
}

static bool holds(Dwarf_Die *type, uint64_t offset)
{
	Dwarf_Word size;
	return dwarf_aggregate_size(type, &size) == 0 && offset < size;
}

static bool enter_member(struct variable *variable, const char **separator, uint64_t *offset)
{
	Dwarf_Die member, type;
	for (int r = dwarf_child(&variable->type, &member); r == 0; r = dwarf_siblingof(&member, &member)) {
		Dwarf_Attribute attribute;
		Dwarf_Word start;
		if (dwarf_formudata(dwarf_attr(&member, DW_AT_data_member_location, &attribute), &start) != 0 ||
		    dwarf_hasattr(&member, DW_AT_bit_size) || !read_type(&member, &type) ||
		    !holds(&type, *offset - start))
			continue;
		if (dwarf_diename(&member))
			append(variable, TAKE_AND_SET(*separator, "."), dwarf_diename(&member));
		variable->type = type;
		*offset -= start;
		return true;
	}
	return false;
}

static bool enter_element(struct variable *variable, uint64_t *offset)
{
	Dwarf_Die element, range;
	Dwarf_Word size;
	if (!read_type(&variable->type, &element) || dwarf_aggregate_size(&element, &size) != 0 || !size ||
	    dwarf_child(&variable->type, &range) != 0 || dwarf_siblingof(&range, &range) == 0)
		return false;
	char subscript[sizeof("[18446744073709551615]")];
	snprintf(subscript, sizeof(subscript), "[%llu]", (unsigned long long)(*offset / size));
	append(variable, "", subscript);
	variable->type = element;
	*offset %= size;
	return true;
}

/* Goes down to the member or element that holds all `size` bytes. Returns whether `separator` was used. */
static bool narrow_to_part(struct variable *variable, const char *separator, uint64_t offset, size_t size)
{
	const char *first = separator;
	for (unsigned depth = 0; depth < MAX_NESTING; depth++) {
		struct variable part = *variable;
		const char *next = separator;
		int tag = dwarf_tag(&part.type);
		bool is_record = tag == DW_TAG_structure_type || tag == DW_TAG_class_type;
		if (!(is_record ? enter_member(&part, &next, &offset)
				: tag == DW_TAG_array_type && enter_element(&part, &offset)) ||
		    !holds(&part.type, offset + size - 1))
			break;
		*variable = part;
		separator = next;
	}
	/* What is left may be a union, whose type says nothing about the bytes. */
	variable->has_type = !offset;
	return separator != first;
}

static bool matches(Dwarf_Die *die, const struct wanted_location *wanted, struct variable *ret)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *op;
	size_t count;
	const char *name = dwarf_formstring(dwarf_attr_integrate(die, DW_AT_name, &attribute));
	if (!name ||
	    dwarf_getlocation_addr(dwarf_attr(die, DW_AT_location, &attribute), wanted->pc, &op, &count, 1) != 1 ||
	    count != 1 || op->atom != wanted->atom)
		return false;

	*ret = (struct variable){ .is_local = wanted->atom != DW_OP_addr,
				  .is_parameter = dwarf_tag(die) == DW_TAG_formal_parameter };
	ret->has_type = read_type(die, &ret->type);
	if (wanted->size && (!ret->has_type || !holds(&ret->type, wanted->offset - op->number)))
		return false;
	append(ret, "", name);
	if (wanted->size)
		narrow_to_part(ret, ".", wanted->offset - op->number, wanted->size);
	return true;
}

/* The innermost scope comes first. */
static bool search_scope(Dwarf_Die *scope, const struct wanted_location *wanted, unsigned depth, struct variable *ret)
{
	Dwarf_Die die;
	bool found = false;
	for (int r = depth < MAX_NESTING ? dwarf_child(scope, &die) : -1; r == 0; r = dwarf_siblingof(&die, &die)) {
		int tag = dwarf_tag(&die);
		struct variable candidate;
		if ((tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine) &&
		    dwarf_haspc(&die, wanted->pc) > 0 && search_scope(&die, wanted, depth + 1, ret))
			return true;
		if (!found && (tag == DW_TAG_variable || tag == DW_TAG_formal_parameter) &&
		    matches(&die, wanted, &candidate)) {
			*ret = candidate;
			found = true;
		}
	}
	return found;
}

bool variable_in_register(struct code_place place, unsigned number, struct variable *ret)
{
	Dwarf_Die function;
	struct wanted_location wanted = { .atom = (uint8_t)(DW_OP_reg0 + number), .pc = place.address };
	return image_function_die(place.image, place.address, &function) && search_scope(&function, &wanted, 0, ret);
}

bool variable_in_frame(struct code_place place, struct frame_rules *rules, unsigned base, int64_t displacement,
		       size_t size, struct variable *ret)
{
	Dwarf_Die function;
	Dwarf_Attribute attribute;
	Dwarf_Op *op;
	size_t count;
	if (!image_function_die(place.image, place.address, &function) ||
	    dwarf_getlocation_addr(dwarf_attr(&function, DW_AT_frame_base, &attribute), place.address, &op, &count,
				   1) != 1 ||
	    count != 1)
		return false;

	struct wanted_location wanted = { DW_OP_fbreg, (uint64_t)displacement, size, place.address };
	struct frame_rule rule;
	if (op->atom == DW_OP_call_frame_cfa && frame_rule_find(rules, place.image, place.address, &rule) &&
	    rule.cfa_register == base && !rule.cfa_is_stored)
		wanted.offset -= (uint64_t)rule.cfa_offset;
	else if (op->atom != DW_OP_reg0 + base)
		return false;
	return search_scope(&function, &wanted, 0, ret);
}

bool variable_at_address(struct code_place place, uint64_t address, size_t size, struct variable *ret)
{
	Dwarf_Die function, unit;
	struct wanted_location wanted = { DW_OP_addr, address, size, place.address };
	if (image_function_die(place.image, place.address, &function) &&
	    (search_scope(&function, &wanted, 0, ret) ||
	     (dwarf_diecu(&function, &unit, NULL, NULL) && search_scope(&unit, &wanted, 0, ret))))
		return true;

	uint64_t start;
	const char *symbol = image_data_symbol(place.image, address, &start);
	*ret = (struct variable){ .name = "" };
	if (symbol && start == address)
		append(ret, "", symbol);
	return *ret->name;
}

bool variable_dereference(struct variable *variable, int64_t offset, size_t size)
{
	int tag = variable->has_type ? dwarf_tag(&variable->type) : 0;
	if ((tag != DW_TAG_pointer_type && tag != DW_TAG_reference_type) ||
	    !read_type(&variable->type, &variable->type) || !holds(&variable->type, (uint64_t)offset))
		return false;
	variable->is_local = variable->is_parameter = false;

	struct variable pointer = *variable;
	if (narrow_to_part(variable, tag == DW_TAG_pointer_type ? "->" : ".", (uint64_t)offset, size) ||
	    tag == DW_TAG_reference_type)
		return *variable->name != '*';
	*variable->name = '\0';
	append(variable, "*", pointer.name);
	return true;
}
