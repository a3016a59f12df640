/* SPDX-License-Identifier: MIT */
#include "objfile/view.h"

struct elf_view view_of_elf(Elf *elf)
{
	struct elf_view view = { .elf = elf };
	view.bytes.next = (const uint8_t *)elf_rawfile(elf, &view.bytes.left);
	return view;
}

struct cursor view_range(const struct elf_view *view, uint64_t offset, uint64_t size)
{
	struct cursor part = cursor_slice(view->bytes, offset, size);
	if (part.overrun || (view->load && !view->load(view->context, offset, size)))
		return (struct cursor){ .next = view->bytes.next, .overrun = true };
	return part;
}

bool view_find_segment(const struct elf_view *view, uint64_t address, GElf_Phdr *ret)
{
	for (int i = 0; gelf_getphdr(view->elf, i, ret); i++)
		if (ret->p_type == PT_LOAD && address - ret->p_vaddr < ret->p_filesz)
			return true;
	return false;
}

struct cursor view_at_address(const struct elf_view *view, uint64_t address, uint64_t size)
{
	GElf_Phdr segment;
	bool is_mapped = view_find_segment(view, address, &segment);
	return view_range(view, is_mapped ? segment.p_offset + (address - segment.p_vaddr) : UINT64_MAX, size);
}

bool view_find_section(const struct elf_view *view, const char *name, GElf_Shdr *ret)
{
	size_t names = 0;
	bool found = false;
	GElf_Shdr header;

	elf_getshdrstrndx(view->elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(view->elf, section));) {
		if (gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS &&
		    strcmp(elf_strptr(view->elf, names, header.sh_name) ?: "", name) == 0) {
			*ret = header;
			found = true;
		}
	}
	return found;
}
