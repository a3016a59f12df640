/* SPDX-License-Identifier: MIT */
/* What a debugger needs of an image beyond its lines. Addresses are the image's own. From one thread only. */
#pragma once

#include <elfutils/libdw.h>

#include "ptdecode/image/space.h"

/* DWARF's numbers for x86-64. */
enum dwarf_register {
	DWARF_RBP = 6,
	DWARF_RSP = 7,
	DWARF_RIP = 16,
	DWARF_GENERAL_REGISTERS = 16,
};

/* The function around `address`, from lines.c. Its location lists can be read. False when there is no DWARF for it. */
bool image_function_die(struct image *image, uint64_t address, Dwarf_Die *ret);

/* These three are from lines.c too. The line table's row for `address`; NULL when there is none, or it has line 0. */
Dwarf_Line *image_line_row(struct image *image, uint64_t address);

/* Moves `scope` to the block or inlined function directly within it that holds `address`. False when there is none. */
bool die_enter_scope(Dwarf_Die *scope, uint64_t address);

/* NULL for a function whose name is not mangled. */
const char *die_linkage_name(Dwarf_Die *die);

/* How to find a function's caller. The canonical frame address, or CFA, is the stack pointer before the call. */
struct frame_rule {
	uint8_t cfa_register;
	int64_t cfa_offset;
	bool cfa_is_stored; /* in memory at the register plus the offset, as in a frame that realigns the stack */

	struct saved_register {
		enum {
			REGISTER_UNCHANGED,
			REGISTER_AT_CFA,  /* plus `offset` */
			REGISTER_AT_BASE, /* at `cfa_register` plus `offset` */
			REGISTER_LOST,
		} where;
		int64_t offset;
	} saved[DWARF_GENERAL_REGISTERS];
};

/* Reads call frame information. Keep one for as long as rules are needed; all zeroes is a new one. */
struct frame_rules {
	VEC(struct image_cfi) images;
};

/* False when the image has no rule for the address, or one that is not of this form. */
bool frame_rule_find(struct frame_rules *rules, struct image *image, uint64_t address, struct frame_rule *ret);
void frame_rules_free(struct frame_rules *rules);

/* The name and start of the data symbol that holds `address`, printable; NULL when there is none. */
const char *image_data_symbol(struct image *image, uint64_t address, uint64_t *ret_start);
