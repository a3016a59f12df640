/* SPDX-License-Identifier: MIT */
/*
 * -gsplit-dwarf leaves a skeleton of each compilation unit in the program, with its lines. The unit's functions are in
 * a .dwo file, or in a .dwp package of those. Here each is cut down to a small .dwo file of its own, which a trace can
 * carry after the end of the program's file: see docs/trace-format.md.
 */
#pragma once

#include "objfile/dwarf_file.h"

/* Fill in the first three members and zero the rest. */
struct split_finder {
	struct elf_view program; /* the file that has the skeletons */
	const char *paths[2];    /* of the program, here and where it ran; either may be NULL */
	const char *root;        /* unless NULL, absolute paths are tried beneath this too */

	bool tried_package;
	Elf *package;
	struct dwarf_file package_buffers;
	struct named_section *package_sections;
};

void split_finder_free(struct split_finder *finder);

/* The name of the file that a skeleton stands for. NULL for any other unit. */
const char *split_unit_name(Dwarf_Die *skeleton);

/*
 * Finds the skeleton's full unit and opens it in `owner`, which is empty. False when there is none with its id. The
 * unit's file numbers refer to the skeleton's line table.
 */
bool split_unit_open(struct split_finder *finder, Dwarf_Die *skeleton, struct dwarf_file *owner, Dwarf_Die *ret);

/*
 * Fills an empty list with what to store after the end of the program's file. It stays empty when the file has no
 * skeletons or carries all that can be found, and when there are more than `limit` bytes. False when memory ran out.
 */
bool split_units_collect(struct split_finder *finder, uint64_t limit, byte_list *out);
