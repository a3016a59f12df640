/* SPDX-License-Identifier: MIT */
/* A file's contents seen through libelf. Each part is decompressed before libelf reads it. One thread at a time. */
#pragma once

#include <gelf.h>

#include "objfile/implied.h"
#include "ptdecode/image/elf/contents.h"

struct elf_file {
	struct contents *contents;
	char *path; /* where it was opened; NULL for one from a trace */
	Elf *elf;   /* NULL when it is no ELF file: then only the fields above mean anything */
	GElf_Ehdr header;
	VEC(GElf_Phdr) segments;
	struct build_id build_id;
	size_t names_section;
	bool lacks_sections; /* it has no section headers, and those below stand in for them */
	struct implied_sections implied;
};

/* Takes `contents`, even when it fails, which is only for want of memory. */
struct elf_file *elf_file_new(struct contents *contents);
int elf_file_open(const char *path, struct elf_file **ret);
void elf_file_free(struct elf_file *file);
DEFINE_CLEANUP(struct elf_file *, elf_file_free)

struct elf_view elf_file_view(const struct elf_file *file);

struct elf_section {
	size_t index;
	Elf_Scn *handle; /* NULL for an implied one */
	GElf_Shdr header;
	const char *name;
};

/* Steps through the sections; start with all zeroes. */
bool elf_file_next_section(const struct elf_file *file, struct elf_section *section);
bool elf_file_section_at(const struct elf_file *file, size_t index, struct elf_section *ret);

/* NULL for a section whose bytes are not there. */
Elf_Data *elf_file_section_data(const struct elf_file *file, const struct elf_section *section);

/* The data of the section with this name, or NULL. `ret`, unless NULL, gets its header. */
Elf_Data *elf_file_find_section(const struct elf_file *file, const char *name, struct elf_section *ret);

/* The string table of a symbol table or dynamic section, for elf_string_at(). Empty when there is none. */
struct cursor elf_file_linked_strings(const struct elf_file *file, const struct elf_section *section);
const char *elf_string_at(struct cursor strings, uint64_t offset);

/* The executable segment that holds `address`, or NULL. */
const GElf_Phdr *elf_file_code_segment(const struct elf_file *file, uint64_t address);
bool elf_segment_is_code(const GElf_Phdr *segment);

/* False for a file of debug information alone. */
bool elf_file_has_code(const struct elf_file *file);

struct build_id_text {
	char text[2 * TRACE_BUILD_ID_MAX + 1];
};

struct build_id_text build_id_format(const struct build_id *id);
