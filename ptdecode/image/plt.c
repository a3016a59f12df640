/* SPDX-License-Identifier: MIT */
/* A stub jumps through a slot of the GOT, and the relocation of that slot says where to. */
#include <errno.h>

#include "ptdecode/image/symbols.h"
#include "ptdecode/input/search.h"

enum {
	SHORT_STUB_BYTES = 8,
	STUB_BYTES = 16,
};

struct slot {
	uint64_t address;
	size_t stub; /* in the list of symbols */
};

struct slots {
	VEC(struct slot) list;
};

static const char jump_through_slot[] = "\xff\x25";

static bool starts_with(struct cursor *code, const char *bytes)
{
	bool matches = code->left >= strlen(bytes) && memcmp(code->next, bytes, strlen(bytes)) == 0;
	cursor_take(code, matches ? strlen(bytes) : 0);
	return matches;
}

static int read_stubs(struct symbols *symbols, struct slots *slots, const GElf_Shdr *header, const Elf_Data *data)
{
	static const char endbr64[] = "\xf3\x0f\x1e\xfa", bnd[] = "\xf2", two_byte_nop[] = "\x66\x90";
	struct cursor all = { .next = data->d_buf, .left = data->d_size };

	/* A static program's PLT does not give the size of its entries. */
	struct cursor after_jump = cursor_slice(all, strlen(jump_through_slot) + sizeof(int32_t), strlen(two_byte_nop));
	size_t size = header->sh_entsize == SHORT_STUB_BYTES || starts_with(&after_jump, two_byte_nop)
			      ? SHORT_STUB_BYTES
			      : STUB_BYTES;
	for (uint64_t start = header->sh_addr; all.left >= size && start < start + size; start += size) {
		struct cursor code = cursor_take(&all, size);
		starts_with(&code, endbr64);
		starts_with(&code, bnd);
		if (starts_with(&code, jump_through_slot)) {
			int32_t distance = CURSOR_READ(&code, int32_t);
			if (!VEC_PUSH(&slots->list,
				      (struct slot){ start + size - code.left + distance, symbols->list.count }))
				return -ENOMEM;
		}
		if (!VEC_PUSH(&symbols->list, (struct symbol){ start, start + size, .kind = SYMBOL_PLT_STUB }))
			return -ENOMEM;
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

static void name_stubs(struct symbols *symbols, const struct slots *slots, const struct elf_file *file,
		       const struct elf_section *section)
{
	struct elf_section table;
	Elf_Data *relocations = elf_file_section_data(file, section);
	Elf_Data *entries =
		elf_file_section_at(file, section->header.sh_link, &table) ? elf_file_section_data(file, &table) : NULL;
	struct cursor strings = entries ? elf_file_linked_strings(file, &table) : (struct cursor){ 0 };

	GElf_Rela relocation;
	for (int i = 0; relocations && gelf_getrela(relocations, i, &relocation); i++) {
		size_t after = COUNT_UP_TO(slots->list.items, slots->list.count, address, relocation.r_offset);
		if (!after || slots->list.items[after - 1].address != relocation.r_offset)
			continue;
		GElf_Sym entry;
		const char *name = NULL;
		if (GELF_R_TYPE(relocation.r_info) == R_X86_64_IRELATIVE)
			name = ifunc_name(symbols, relocation.r_addend);
		else if (entries && gelf_getsym(entries, GELF_R_SYM(relocation.r_info), &entry))
			name = elf_string_at(strings, entry.st_name);
		symbols->list.items[slots->list.items[after - 1].stub].name = name && *name ? name : NULL;
	}
}

static int compare_slots(const void *a, const void *b)
{
	return COMPARE(((const struct slot *)a)->address, ((const struct slot *)b)->address);
}

int symbols_read_plt(struct symbols *symbols, const struct elf_file *file)
{
	static const char *const names[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };
	struct slots slots = { 0 };
	struct elf_section section;
	int r = 0;
	for (size_t i = 0; r >= 0 && i < ARRAY_LENGTH(names); i++) {
		const Elf_Data *data = elf_file_find_section(file, names[i], &section);
		r = data ? read_stubs(symbols, &slots, &section.header, data) : 0;
	}

	VEC_SORT(&slots.list, compare_slots);
	for (section = (struct elf_section){ 0 }; r >= 0 && slots.list.count && elf_file_next_section(file, &section);)
		if (section.header.sh_type == SHT_RELA && section.header.sh_flags & SHF_ALLOC)
			name_stubs(symbols, &slots, file, &section);
	VEC_FREE(&slots.list);
	return r;
}
