/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/elf/symbols.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <errno.h>
#include <limits.h>

#include "objfile/go_table.h"

static int add(struct symbols *symbols, struct symbol symbol)
{
	return symbol.start >= symbol.end || VEC_PUSH(&symbols->list, symbol) ? 0 : -ENOMEM;
}

static const char *copy_name(struct symbols *symbols, const char *name, size_t length)
{
	char *copy = strndup(name, length);
	if (copy && VEC_PUSH(&symbols->owned_names, copy))
		return copy;
	free(copy);
	return NULL;
}

int symbols_compare_aliases(const struct symbol *a, const struct symbol *b)
{
	return COMPARE(a->is_ifunc, b->is_ifunc)
		       ?: COMPARE(strspn(a->name, "_"), strspn(b->name, "_"))
		       ?: COMPARE(a->unit != 0, b->unit != 0)
		       ?: COMPARE(strlen(a->name), strlen(b->name))
		       ?: strcmp(a->name, b->name);
}

static int compare_at_same_start(const void *left, const void *right, void *is_perf_map)
{
	const struct symbol *a = left, *b = right;
	if (a->kind != b->kind)
		return COMPARE(a->kind, b->kind);
	if (!a->name || !b->name)
		return COMPARE(b->end, a->end);
	/* A JIT compiler reuses addresses, so the last line of a perf map wins. Names lie in the file's order. */
	return *(bool *)is_perf_map ? COMPARE(b->name, a->name) : symbols_compare_aliases(a, b);
}

/* A radix sort: qsort() on a large program's symbols would take a tenth of a short decode. */
static int sort_by_start(struct symbols *symbols)
{
	uint64_t varying = 0;
	VEC_FOREACH(symbol, &symbols->list)
		varying |= symbol->start ^ symbols->list.items->start;

	typeof(symbols->list) sorted = { 0 };
	if (!VEC_RESERVE(&sorted, symbols->list.count))
		return -ENOMEM;
	sorted.count = symbols->list.count;
	for (unsigned shift = 0; varying; shift += CHAR_BIT, varying >>= CHAR_BIT) {
		size_t positions[UINT8_MAX + 2] = { 0 };
		VEC_FOREACH(symbol, &symbols->list)
			positions[(uint8_t)(symbol->start >> shift) + 1]++;
		for (size_t digit = 1; digit <= UINT8_MAX; digit++)
			positions[digit] += positions[digit - 1];
		VEC_FOREACH(symbol, &symbols->list)
			sorted.items[positions[(uint8_t)(symbol->start >> shift)]++] = *symbol;
		sorted = TAKE_AND_SET(symbols->list, sorted);
	}
	VEC_FREE(&sorted);
	return 0;
}

int symbols_sort(struct symbols *symbols, bool is_perf_map)
{
	if (sort_by_start(symbols) < 0)
		return -ENOMEM;
	struct symbol *items = symbols->list.items;
	for (size_t first = 0, end; first < symbols->list.count; first = end) {
		for (end = first + 1; end < symbols->list.count && items[end].start == items[first].start;)
			end++;
		qsort_r(items + first, end - first, sizeof(*items), compare_at_same_start, &is_perf_map);
	}
	return 0;
}

static bool find_code_section(const struct elf_file *file, const GElf_Sym *entry, struct elf_section *ret)
{
	if (file->lacks_sections)
		return entry->st_shndx != SHN_UNDEF && elf_file_code_segment(file, entry->st_value) &&
		       elf_file_section_at(file, IMPLIED_TEXT, ret);
	return elf_file_section_at(file, entry->st_shndx, ret) && ret->header.sh_flags & SHF_EXECINSTR;
}

int symbols_read_table(struct symbols *symbols, const struct elf_file *file, const char *name)
{
	struct elf_section table, section;
	Elf_Data *data = elf_file_find_section(file, name, &table);
	if (!data)
		return 0;
	struct cursor strings = elf_file_linked_strings(file, &table);
	bool has_versions = strings.left && memchr(strings.next, '@', strings.left);

	uint32_t unit = 1;
	GElf_Sym entry;
	for (int i = 0; gelf_getsym(data, i, &entry); i++) {
		int type = GELF_ST_TYPE(entry.st_info);
		bool is_local = GELF_ST_BIND(entry.st_info) == STB_LOCAL;
		unit += type == STT_FILE;
		/* A local symbol with neither type nor size is a label in some function. clang's parts have a size. */
		bool is_untyped_code = type == STT_NOTYPE && (!is_local || entry.st_size);
		if ((type != STT_FUNC && type != STT_GNU_IFUNC && !is_untyped_code) ||
		    !find_code_section(file, &entry, &section))
			continue;

		struct symbol symbol = { .start = entry.st_value,
					 .end = entry.st_size ? entry.st_value + entry.st_size
							      : section.header.sh_addr + section.header.sh_size,
					 .name = elf_string_at(strings, entry.st_name),
					 .unit = is_local ? unit : 0,
					 .kind = entry.st_size ? SYMBOL_SIZED : SYMBOL_LABEL,
					 .is_ifunc = type == STT_GNU_IFUNC };
		const char *version = has_versions ? strchr(symbol.name, '@') : NULL;
		if (version && !(symbol.name = copy_name(symbols, symbol.name, version - symbol.name)))
			return -ENOMEM;
		/* mold calls its stubs "name$plt" and "name$pltgot". */
		if (*symbol.name && !(is_local && strstr(symbol.name, "$plt")) && add(symbols, symbol) < 0)
			return -ENOMEM;
	}
	return 0;
}

int symbols_read_go_table(struct symbols *symbols, const struct elf_file *file)
{
	struct elf_view view = elf_file_view(file);
	struct go_table table;
	if (!go_table_open(&view, &table))
		return 0;
	for (uint64_t i = 0; i < table.function_count; i++) {
		struct go_function function = go_function_at_index(&table, i);
		if (*function.name && add(symbols, (struct symbol){ function.start, function.end, function.name,
								    .kind = SYMBOL_SIZED }) < 0)
			return -ENOMEM;
	}
	return 0;
}

int symbols_read_sections(struct symbols *symbols, const struct elf_file *file)
{
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);) {
		const GElf_Shdr *header = &section.header;
		struct symbol symbol = { header->sh_addr, header->sh_addr + header->sh_size, .kind = SYMBOL_SECTION };
		if (header->sh_flags & SHF_EXECINSTR && add(symbols, symbol) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Only the encodings of fixed size, which are all that x86 toolchains use for addresses. */
static uint64_t read_encoded(struct cursor *bytes, uint8_t encoding, bool is_64_bit)
{
	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
		return is_64_bit ? CURSOR_READ(bytes, uint64_t) : CURSOR_READ(bytes, uint32_t);
	case DW_EH_PE_udata4:
		return CURSOR_READ(bytes, uint32_t);
	case DW_EH_PE_sdata4:
		return (int64_t)CURSOR_READ(bytes, int32_t);
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return CURSOR_READ(bytes, uint64_t);
	default:
		bytes->overrun = true;
		return 0;
	}
}

static uint8_t address_encoding(const Dwarf_CIE *cie, bool is_64_bit)
{
	struct cursor data = { .next = cie->augmentation_data, .left = cie->augmentation_data_size };
	for (const char *letter = cie->augmentation; data.next && *letter; letter++) {
		if (*letter == 'R')
			return CURSOR_READ(&data, uint8_t);
		if (*letter == 'L')
			cursor_take(&data, 1);
		if (*letter == 'P')
			read_encoded(&data, CURSOR_READ(&data, uint8_t), is_64_bit);
	}
	return DW_EH_PE_absptr;
}

int symbols_read_eh_frame(struct symbols *symbols, const struct elf_file *file)
{
	struct elf_section section;
	Elf_Data *data = elf_file_find_section(file, ".eh_frame", &section);
	const unsigned char *ident = file->header.e_ident;
	bool is_64_bit = ident[EI_CLASS] == ELFCLASS64;
	Dwarf_Off last_cie = (Dwarf_Off)-1, unused;
	uint8_t encoding = DW_EH_PE_omit;
	Dwarf_CFI_Entry entry, cie;

	for (Dwarf_Off offset = 0; data && dwarf_next_cfi(ident, data, true, offset, &offset, &entry) == 0;) {
		if (dwarf_cfi_cie_p(&entry))
			continue;
		if (entry.fde.CIE_pointer != last_cie) {
			last_cie = entry.fde.CIE_pointer;
			bool found = last_cie < data->d_size &&
				     dwarf_next_cfi(ident, data, true, last_cie, &unused, &cie) == 0 &&
				     dwarf_cfi_cie_p(&cie);
			encoding = found ? address_encoding(&cie.cie, is_64_bit) : DW_EH_PE_omit;
		}

		struct cursor fde = { .next = entry.fde.start, .left = entry.fde.end - entry.fde.start };
		uint64_t start = read_encoded(&fde, encoding, is_64_bit),
			 size = read_encoded(&fde, encoding, is_64_bit);
		if ((encoding & 0x70) == DW_EH_PE_pcrel)
			start += section.header.sh_addr + (entry.fde.start - (const uint8_t *)data->d_buf);
		if (!fde.overrun &&
		    add(symbols, (struct symbol){ start, start + size, .kind = SYMBOL_UNWIND_ENTRY }) < 0)
			return -ENOMEM;
	}
	return 0;
}

int symbols_read_perf_map(struct symbols *symbols, struct contents *contents)
{
	struct cursor text = contents_all(contents);
	if (!contents_get(contents, 0, text.left))
		return 0;
	char *rest = (char *)copy_name(symbols, (const char *)text.next, text.left);
	if (!rest)
		return -ENOMEM;

	for (char *line, *name; (line = strsep(&rest, "\r\n"));) {
		uint64_t start = strtoull(line, &name, 16), size = strtoull(name, &name, 16);
		name += strspn(name, " \t");
		if (*name && add(symbols, (struct symbol){ start, start + size, name, .kind = SYMBOL_SIZED }) < 0)
			return -ENOMEM;
	}
	return 0;
}
