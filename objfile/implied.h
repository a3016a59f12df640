/* SPDX-License-Identifier: MIT */
/* A program needs no section headers to run. Its program headers still lead to its symbols and its unwind table. */
#pragma once

#include "objfile/view.h"

/* These are also the sections' indices, as in sh_link. */
enum implied_index {
	IMPLIED_TEXT = 1, /* from the first executable segment to the last */
	IMPLIED_DYNSTR,
	IMPLIED_DYNSYM,
	IMPLIED_RELA_PLT,
	IMPLIED_DYNAMIC,
	IMPLIED_EH_FRAME,
	IMPLIED_END
};

struct implied_sections {
	GElf_Shdr headers[IMPLIED_END]; /* of size 0 for one that the file lacks */
};

/* False for a file that has section headers. */
bool implied_sections_find(const struct elf_view *view, struct implied_sections *ret);

const char *implied_section_name(enum implied_index index);
