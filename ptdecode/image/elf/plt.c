/* SPDX-License-Identifier: MIT */
/* Names PLT stubs. A stub jumps through a slot of the GOT, and the relocation of that slot names the function. */
#include <errno.h>

#include "ptdecode/image/elf/symbols.h"
#include "ptdecode/input/search.h"

enum {
	STUB_ALIGNMENT = 8, /* stubs take 8, 16 or 32 bytes */
	STUB_BYTES = 16,
};

struct got_slot {
	uint64_t address;
	uint64_t stub;
	const char *name;
};

typedef VEC(struct got_slot) got_slot_list;

static bool starts_with(struct cursor *code, const char *bytes)
{
	bool matches = code->left >= strlen(bytes) && memcmp(code->next, bytes, strlen(bytes)) == 0;
	cursor_take(code, matches ? strlen(bytes) : 0);
	return matches;
}

/* Passes over the start of a stub, up to the end of the instruction that reads its slot. */
static bool read_stub(struct cursor *code, int32_t *ret_distance)
{
	static const char endbr64[] = "\xf3\x0f\x1e\xfa", bnd[] = "\xf2", jump_through_slot[] = "\xff\x25";
	static const char number_to_r11[] = "\x41\xbb";   /* mold's stubs say which they are before they jump */
	static const char slot_to_r11[] = "\x4c\x8b\x1d"; /* lld's retpolines */

	starts_with(code, endbr64);
	if (starts_with(code, number_to_r11))
		cursor_take(code, sizeof(uint32_t));
	starts_with(code, bnd);
	if (!starts_with(code, jump_through_slot) && !starts_with(code, slot_to_r11))
		return false;
	*ret_distance = CURSOR_READ(code, int32_t);
	return !code->overrun;
}

static int find_stubs(got_slot_list *slots, const GElf_Shdr *header, const Elf_Data *data)
{
	struct cursor all = { .next = data->d_buf, .left = data->d_size };
	for (uint64_t offset = -header->sh_addr % STUB_ALIGNMENT; offset < all.left; offset += STUB_ALIGNMENT) {
		struct cursor code = cursor_slice(all, offset, all.left - offset);
		int32_t distance;
		if (!read_stub(&code, &distance))
			continue;
		uint64_t end = header->sh_addr + (code.next - all.next);
		if (!VEC_PUSH(slots, (struct got_slot){ end + distance, header->sh_addr + offset, NULL }))
			return -ENOMEM;
		offset += (end - 1 - (header->sh_addr + offset)) / STUB_ALIGNMENT * STUB_ALIGNMENT;
	}
	return 0;
}

static const char *ifunc_name(const struct symbols *symbols, uint64_t resolver)
{
	const struct symbol *best = NULL;
	VEC_FOREACH(symbol, &symbols->list)
		if (symbol->is_ifunc && symbol->start == resolver &&
		    (!best || symbols_compare_aliases(symbol, best) < 0))
			best = symbol;
	return best ? best->name : NULL;
}

static void name_slots(const struct symbols *symbols, got_slot_list *slots, const struct elf_file *file,
		       const struct elf_section *section)
{
	struct elf_section table;
	Elf_Data *relocations = elf_file_section_data(file, section);
	Elf_Data *entries =
		elf_file_section_at(file, section->header.sh_link, &table) ? elf_file_section_data(file, &table) : NULL;
	struct cursor strings = entries ? elf_file_linked_strings(file, &table) : (struct cursor){ 0 };

	GElf_Rela relocation;
	for (int i = 0; relocations && gelf_getrela(relocations, i, &relocation); i++) {
		size_t after = COUNT_UP_TO(slots->items, slots->count, address, relocation.r_offset);
		if (!after || slots->items[after - 1].address != relocation.r_offset)
			continue;
		GElf_Sym entry;
		const char *name = NULL;
		if (GELF_R_TYPE(relocation.r_info) == R_X86_64_IRELATIVE)
			name = ifunc_name(symbols, relocation.r_addend);
		else if (entries && gelf_getsym(entries, GELF_R_SYM(relocation.r_info), &entry))
			name = elf_string_at(strings, entry.st_name);
		slots->items[after - 1].name = name ?: "";
	}
}

static int compare_slots(const void *a, const void *b)
{
	return COMPARE(((const struct got_slot *)a)->address, ((const struct got_slot *)b)->address);
}

static bool section_is_plt(const struct elf_section *section)
{
	static const char *const names[] = { ".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt" };
	for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
		if (strcmp(section->name, names[i]) == 0)
			return true;
	return false;
}

static int add_stub(struct symbols *symbols, uint64_t start, uint64_t end, const char *name)
{
	struct symbol stub = { start, end, name && *name ? name : NULL, .kind = SYMBOL_PLT_STUB };
	return start >= end || VEC_PUSH(&symbols->list, stub) ? 0 : -ENOMEM;
}

/*
 * A stub reaches to the next, and what comes before the first is one piece: the code that calls the loader. Without
 * section headers all the code is searched, and only a slot that is relocated shows what is a stub.
 */
static int add_stubs(struct symbols *symbols, const got_slot_list *slots, const struct elf_section *section)
{
	uint64_t start = section->header.sh_addr, end = start + section->header.sh_size, first = end;
	bool is_plt = section_is_plt(section);
	VEC_FOREACH(slot, slots) {
		if (slot->stub < start || slot->stub >= end || (!is_plt && !slot->name))
			continue;
		first = MIN(first, slot->stub);
		if (add_stub(symbols, slot->stub, is_plt ? end : slot->stub + STUB_BYTES, slot->name) < 0)
			return -ENOMEM;
	}
	return is_plt ? add_stub(symbols, start, first, NULL) : 0;
}

static bool may_have_stubs(const struct elf_file *file, const struct elf_section *section)
{
	return file->lacks_sections ? section->header.sh_flags & SHF_EXECINSTR : section_is_plt(section);
}

int symbols_read_plt(struct symbols *symbols, const struct elf_file *file)
{
	got_slot_list slots = { 0 };
	int r = 0;
	for (struct elf_section section = { 0 }; r >= 0 && elf_file_next_section(file, &section);) {
		const Elf_Data *data = may_have_stubs(file, &section) ? elf_file_section_data(file, &section) : NULL;
		r = data ? find_stubs(&slots, &section.header, data) : 0;
	}

	VEC_SORT(&slots, compare_slots);
	for (struct elf_section section = { 0 }; r >= 0 && slots.count && elf_file_next_section(file, &section);)
		if (section.header.sh_type == SHT_RELA && section.header.sh_flags & SHF_ALLOC)
			name_slots(symbols, &slots, file, &section);
	for (struct elf_section section = { 0 }; r >= 0 && elf_file_next_section(file, &section);)
		r = may_have_stubs(file, &section) ? add_stubs(symbols, &slots, &section) : 0;
	VEC_FREE(&slots);
	return r;
}
