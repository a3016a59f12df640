/* SPDX-License-Identifier: MIT */
/* An ELF file as both the recorder and the decoder can offer it: whole on disk, or in parts from a trace. */
#pragma once

#include <gelf.h>

#include "base/cursor.h"

struct elf_view {
	Elf *elf;
	struct cursor bytes; /* the whole file; what a trace left out reads as zeroes */
	/* Unless NULL, this has to be called before a range of `bytes` is read. False when some of it is missing. */
	bool (*load)(void *context, uint64_t offset, uint64_t size);
	void *context;
};

/* For a file that libelf has mapped. */
struct elf_view view_of_elf(Elf *elf);

/* Empty, with `overrun` set, when some of the range is missing. */
struct cursor view_range(const struct elf_view *view, uint64_t offset, uint64_t size);

/* The same by address. */
struct cursor view_at_address(const struct elf_view *view, uint64_t address, uint64_t size);

/* Finds the loaded segment whose part of the file holds `address`. */
bool view_find_segment(const struct elf_view *view, uint64_t address, GElf_Phdr *ret);

/* Finds the last section of this name that has bytes in the file. */
bool view_find_section(const struct elf_view *view, const char *name, GElf_Shdr *ret);

/* Where a part of `view->bytes` lies in the file. */
static inline uint64_t view_offset_of(const struct elf_view *view, struct cursor part)
{
	return part.next - view->bytes.next;
}
