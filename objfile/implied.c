/* SPDX-License-Identifier: MIT */
#include "objfile/implied.h"

#include <dwarf.h>
#include <stddef.h>

const char *implied_section_name(enum implied_index index)
{
	static const char *const names[IMPLIED_END] = { "",          ".text",    ".dynstr",  ".dynsym",
							".rela.plt", ".dynamic", ".eh_frame" };
	return names[index];
}

static GElf_Shdr section_at(const struct elf_view *view, uint32_t type, uint64_t address, uint64_t size, uint32_t link)
{
	GElf_Phdr segment;
	if (!address || !view_find_segment(view, address, &segment))
		return (GElf_Shdr){ 0 };
	uint64_t into = address - segment.p_vaddr;
	return (GElf_Shdr){ .sh_type = type,
			    .sh_flags = SHF_ALLOC,
			    .sh_addr = address,
			    .sh_offset = segment.p_offset + into,
			    .sh_size = MIN(size, segment.p_filesz - into),
			    .sh_link = link };
}

static bool names_a_table(int64_t tag)
{
	return tag == DT_HASH || tag == DT_GNU_HASH || tag == DT_STRTAB || tag == DT_RELA || tag == DT_REL ||
	       tag == DT_JMPREL || tag == DT_VERSYM || tag == DT_VERDEF || tag == DT_VERNEED;
}

static void read_dynamic(const struct elf_view *view, const GElf_Phdr *segment, GElf_Shdr *headers)
{
	if (view_range(view, segment->p_offset, segment->p_filesz).overrun)
		return;
	Elf_Data *data = elf_getdata_rawchunk(view->elf, (int64_t)segment->p_offset, segment->p_filesz, ELF_T_DYN);
	uint64_t values[DT_JMPREL + 1] = { 0 };
	GElf_Dyn entry;
	int count = 0;
	for (; gelf_getdyn(data, count, &entry) && entry.d_tag != DT_NULL; count++)
		if ((uint64_t)entry.d_tag < ARRAY_LENGTH(values))
			values[entry.d_tag] = entry.d_un.d_val;

	/* Nothing gives the size of the symbol table, but another table always follows it. */
	uint64_t symbols = values[DT_SYMTAB], size = 0;
	for (int i = 0; i < count && gelf_getdyn(data, i, &entry); i++)
		if (names_a_table(entry.d_tag) && entry.d_un.d_ptr > symbols)
			size = MIN(size ?: UINT64_MAX, entry.d_un.d_ptr - symbols);

	headers[IMPLIED_DYNAMIC] = section_at(view, SHT_DYNAMIC, segment->p_vaddr, segment->p_filesz, IMPLIED_DYNSTR);
	headers[IMPLIED_DYNSTR] = section_at(view, SHT_STRTAB, values[DT_STRTAB], values[DT_STRSZ], 0);
	headers[IMPLIED_DYNSYM] = section_at(view, SHT_DYNSYM, symbols, size, IMPLIED_DYNSTR);
	if (values[DT_PLTREL] == DT_RELA)
		headers[IMPLIED_RELA_PLT] =
			section_at(view, SHT_RELA, values[DT_JMPREL], values[DT_PLTRELSZ], IMPLIED_DYNSYM);
}

/* The index gives the table's start. Each entry starts with its length, and the last is empty. */
static GElf_Shdr find_eh_frame(const struct elf_view *view, const GElf_Phdr *index)
{
	struct eh_frame_header {
		uint8_t version, pointer_encoding, count_encoding, table_encoding;
		int32_t distance;
	};
	struct cursor bytes = view_range(view, index->p_offset, sizeof(struct eh_frame_header));
	struct eh_frame_header header = CURSOR_READ(&bytes, struct eh_frame_header);
	if (header.pointer_encoding != (DW_EH_PE_pcrel | DW_EH_PE_sdata4))
		return (GElf_Shdr){ 0 };

	uint64_t start = index->p_vaddr + offsetof(struct eh_frame_header, distance) + header.distance, size = 0;
	GElf_Shdr section = section_at(view, SHT_PROGBITS, start, UINT64_MAX, 0);
	while (size < section.sh_size) {
		bytes = view_range(view, section.sh_offset + size, sizeof(uint32_t));
		uint64_t length = CURSOR_READ(&bytes, uint32_t);
		if (!length || size + sizeof(uint32_t) + length > section.sh_size)
			break;
		size += sizeof(uint32_t) + length;
	}
	section.sh_size = size;
	return section;
}

bool implied_sections_find(const struct elf_view *view, struct implied_sections *ret)
{
	if (elf_nextscn(view->elf, NULL))
		return false;

	*ret = (struct implied_sections){ 0 };
	GElf_Shdr *text = &ret->headers[IMPLIED_TEXT];
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(view->elf, i, &segment); i++) {
		if (segment.p_type == PT_DYNAMIC && !ret->headers[IMPLIED_DYNAMIC].sh_type)
			read_dynamic(view, &segment, ret->headers);
		if (segment.p_type == PT_GNU_EH_FRAME && !ret->headers[IMPLIED_EH_FRAME].sh_type)
			ret->headers[IMPLIED_EH_FRAME] = find_eh_frame(view, &segment);
		if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X))
			continue;
		if (!text->sh_size)
			*text = (GElf_Shdr){ .sh_type = SHT_PROGBITS,
					     .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
					     .sh_addr = segment.p_vaddr,
					     .sh_offset = segment.p_offset };
		text->sh_size = segment.p_vaddr + segment.p_filesz - text->sh_addr;
	}
	return true;
}
