/* SPDX-License-Identifier: MIT */
/*
 * Gives libdw the debug sections that lines and functions need, and others on demand. They are decompressed here:
 * libelf knows zstd only from 0.189 on, and it rewrites the headers of a file that may still have to be copied.
 */
#pragma once

#include <elfutils/libdw.h>

#include "base/vec.h"
#include "objfile/view.h"

struct named_section {
	const char *name;
	struct cursor bytes;
};

/* All zeroes is an empty one. */
struct dwarf_file {
	Dwarf *dwarf;
	Elf *elf;            /* stands for the sections */
	byte_list headers;   /* of `elf` */
	VEC(void *) buffers; /* decompressed sections */
	bool has_locations;
	bool is_unreadable; /* a section is damaged, or compressed in an unknown way */
};

void dwarf_file_free(struct dwarf_file *file);

/* Whether the file has a section such as ".debug_line", under that name or as ".zdebug_line". */
bool view_has_debug_section(const struct elf_view *view, const char *name);

/* A section's plain bytes, which live as long as `owner` and the view. Empty when there are none to be had. */
struct cursor dwarf_file_read_section(struct dwarf_file *owner, const struct elf_view *view, const char *name);

/* Each sets `file->dwarf` and returns it, or NULL. Sections are not copied. */
Dwarf *dwarf_file_open(struct dwarf_file *file, const struct elf_view *view);
Dwarf *dwarf_file_open_sections(struct dwarf_file *file, const struct named_section *sections, size_t count);

/* After dwarf_file_open(): adds location lists and .debug_frame, which are as large as all the rest. */
void dwarf_file_read_locations(struct dwarf_file *file, const struct elf_view *view);

/* Fills an empty list with an ELF file of these sections. False when memory ran out. */
bool elf_write_sections(byte_list *out, const struct named_section *sections, size_t count);
