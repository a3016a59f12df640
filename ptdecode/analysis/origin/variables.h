/* SPDX-License-Identifier: MIT */
/* The program's names for registers and memory, from DWARF. Each function is false when there is none. */
#pragma once

#include "ptdecode/analysis/origin/origin.h"
#include "ptdecode/image/debug_info.h"

struct code_place {
	struct image *image;
	uint64_t address; /* the image's own */
};

struct variable {
	char name[MAX_VARIABLE_NAME]; /* printable, and perhaps with members: "order->customer.name" */
	Dwarf_Die type;
	bool has_type;
	bool is_local;
	bool is_parameter;
};

/* Registers have DWARF's numbers. With `size`, the name goes down to the member that holds those bytes. */
bool variable_in_register(struct code_place place, unsigned number, struct variable *ret);
bool variable_in_frame(struct code_place place, struct frame_rules *rules, unsigned base, int64_t displacement,
		       size_t size, struct variable *ret);
bool variable_at_address(struct code_place place, uint64_t address, size_t size, struct variable *ret);

/* Turns a pointer into what it points to at `offset`. */
bool variable_dereference(struct variable *variable, int64_t offset, size_t size);
