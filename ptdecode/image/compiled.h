/* SPDX-License-Identifier: MIT */
/*
 * Code by the names that a compiler or linker has for it, for the profiles that those read. Addresses are the image's
 * own. From one thread only.
 */
#pragma once

#include "base/vec.h"
#include "ptdecode/image/space.h"

/* Whether they are one image, or have one build id. */
bool images_are_one_build(struct image *a, struct image *b);

struct linker_symbol {
	uint64_t address;
	const char *name; /* as the file has it, so perhaps not printable */
	uint32_t
		local_rank; /* 0 unless it is local; then its place by address, from 1, among the locals of that name */
	bool is_local, is_function;
};

typedef VEC(struct linker_symbol) linker_symbol_list;

/* Fills an empty list with the functions in .symtab, by address. Fails only with -ENOMEM. */
int image_linker_symbols(struct image *image, linker_symbol_list *symbols);

/* The function at `address` as DWARF names it, mangled and printable; equal names are the same pointer. Or NULL. */
const char *image_compiled_name(struct image *image, uint64_t address);

struct inline_frame {
	const char *function;   /* as from image_compiled_name() */
	uint32_t line_offset;   /* from the function's first line, modulo 65536 */
	uint32_t discriminator; /* LLVM's base discriminator, which tells a line's blocks apart; 0 for another compiler
				 */
};

struct inline_stack {
	VEC(struct inline_frame) frames; /* outermost first: each but the last is at its call of the next */
	uint32_t duplication_factor; /* how many rounds of an unrolled or vectorised loop the instruction stands for */
};

/* Replaces what `stack` holds. Returns 1, or 0 when the address or its function has no line, or -ENOMEM. */
int image_inline_stack(struct image *image, uint64_t address, struct inline_stack *stack);
