/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/debug_info.h"

#include <dwarf.h>

#include "ptdecode/image/image.h"

enum {
	PLT_ENTRY_SIZE = 16,
};

struct image_cfi {
	struct image *image;
	Dwarf_CFI *cfi; /* NULL when there is none */
};

static Dwarf_CFI *cfi_of(struct frame_rules *rules, struct image *image)
{
	VEC_FOREACH(known, &rules->images)
		if (known->image == image)
			return known->cfi;
	if (!VEC_RESERVE(&rules->images, 1))
		return NULL;

	const struct elf_file *file = image_file(image);
	Dwarf_CFI *cfi = NULL;
	if (file && file->elf && elf_file_find_section(file, ".eh_frame", NULL)) {
		elf_file_find_section(file, ".eh_frame_hdr", NULL);
		cfi = dwarf_getcfi_elf(file->elf);
	}
	rules->images.items[rules->images.count++] = (struct image_cfi){ image, cfi };
	return cfi;
}

static bool read_register_op(const Dwarf_Op *op, uint8_t *ret_register, int64_t *ret_offset)
{
	bool is_long = op->atom == DW_OP_bregx;
	uint64_t number = is_long ? op->number : (uint64_t)op->atom - DW_OP_breg0;
	*ret_register = (uint8_t)number;
	*ret_offset = (int64_t)(is_long ? op->number2 : op->number);
	return number < DWARF_GENERAL_REGISTERS;
}

static bool read_cfa(Dwarf_Frame *frame, uint64_t address, struct frame_rule *rule)
{
	Dwarf_Op *ops;
	size_t count;
	if (dwarf_frame_cfa(frame, &ops, &count) != 0 || !count ||
	    !read_register_op(ops, &rule->cfa_register, &rule->cfa_offset))
		return false;
	rule->cfa_is_stored = count == 2 && ops[1].atom == DW_OP_deref;

	/* The one rule that the linker gives to all entries of a PLT depends on the place within the entry. */
	bool is_plt = count > 4 && ops[1].atom == DW_OP_breg0 + DWARF_RIP;
	if (is_plt && address % PLT_ENTRY_SIZE >= (uint64_t)ops[4].atom - DW_OP_lit0)
		rule->cfa_offset += sizeof(uint64_t);
	return count == 1 || rule->cfa_is_stored || is_plt;
}

static struct saved_register read_saved(Dwarf_Frame *frame, int number, const struct frame_rule *rule)
{
	Dwarf_Op room[3], *ops;
	size_t count;
	if (dwarf_frame_register(frame, number, room, &ops, &count) != 0)
		return (struct saved_register){ REGISTER_LOST, 0 };
	if (!count)
		return (struct saved_register){ REGISTER_UNCHANGED, 0 };

	const Dwarf_Op *last = &ops[count - 1];
	if (count == 2 && ops->atom == DW_OP_call_frame_cfa && last->atom == DW_OP_plus_uconst)
		return (struct saved_register){ REGISTER_AT_CFA, (int64_t)last->number };
	uint8_t base;
	int64_t offset;
	if (count <= 2 && read_register_op(last, &base, &offset) && base == rule->cfa_register)
		return (struct saved_register){ REGISTER_AT_BASE, offset };
	return (struct saved_register){ REGISTER_LOST, 0 };
}

bool frame_rule_find(struct frame_rules *rules, struct image *image, uint64_t address, struct frame_rule *ret)
{
	Dwarf_CFI *cfi = cfi_of(rules, image);
	AUTO(freep) Dwarf_Frame *frame = NULL;
	Dwarf_Die function;
	if (!cfi || dwarf_cfi_addrframe(cfi, address, &frame) != 0) {
		/* Code that was built without unwind tables has its rules in .debug_frame. */
		cfi = image_function_die(image, address, &function) ? dwarf_getcfi(dwarf_cu_getdwarf(function.cu))
								    : NULL;
		if (!cfi || dwarf_cfi_addrframe(cfi, address, &frame) != 0)
			return false;
	}

	*ret = (struct frame_rule){ 0 };
	if (!read_cfa(frame, address, ret))
		return false;
	for (int i = 0; i < DWARF_GENERAL_REGISTERS; i++)
		ret->saved[i] = read_saved(frame, i, ret);
	return true;
}

void frame_rules_free(struct frame_rules *rules)
{
	VEC_FOREACH(known, &rules->images)
		if (known->cfi)
			dwarf_cfi_end(known->cfi);
	VEC_FREE(&rules->images);
}

const char *image_data_symbol(struct image *image, uint64_t address, uint64_t *ret_start)
{
	const struct elf_file *files[IMAGE_DEBUG_FILES + 1] = { image_file(image) };
	size_t count = *files && (*files)->elf ? 1 + image_debug_files(image, files + 1) : 0;
	for (size_t i = 0; i < count; i++) {
		struct elf_section section;
		Elf_Data *data = elf_file_find_section(files[i], ".symtab", &section)
					 ?: elf_file_find_section(files[i], ".dynsym", &section);
		GElf_Sym symbol;
		for (int n = 0; data && gelf_getsym(data, n, &symbol); n++) {
			if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT || address - symbol.st_value >= symbol.st_size)
				continue;
			const char *name = elf_string_at(elf_file_linked_strings(files[i], &section), symbol.st_name);
			*ret_start = symbol.st_value;
			return name ? demangled_text(image->store, name, "") : NULL;
		}
	}
	return NULL;
}
