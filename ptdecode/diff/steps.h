/* SPDX-License-Identifier: MIT */
/*
 * A thread's path is a list of steps: the decisions, calls and returns of the program's own code.
 *
 * A step is known by a function's name and by counting the conditional branches before it there, never by an address.
 * So it is the same step wherever the code is loaded, and in another build as long as that function keeps its shape.
 */
#pragma once

#include "ptdecode/coverage/map.h"

enum step_kind {
	STEP_END, /* of the thread */
	STEP_FALL_THROUGH,
	STEP_BRANCH,
	STEP_CALL,
	STEP_RETURN,
	STEP_JUMP, /* through a table, or by longjmp or an exception */
};

enum {
	NO_STEP = 0 /* also the number of the step that ends a thread */
};

struct step {
	struct step_key {
		const char *function; /* NULL for unmapped code */
		uint32_t namesakes;
		uint32_t branches_before;
		uint32_t bytes_after_branch;
		uint32_t kind; /* enum step_kind */
	} key;
	uint32_t number;
	const struct mapping *mapping; /* where it was first seen to lead */
	uint64_t to;
	UT_hash_handle hh;
};

/* The steps that can lead to an address. */
struct arrival {
	const struct function *function; /* never a .cold part; NULL for unmapped code */
	uint32_t called;
	uint32_t returned; /* NO_STEP unless the call was own code */
	uint32_t jumped;
	bool is_own;
	bool is_own_entry;
};

/* Those that a block's last instruction can take. */
struct departure {
	bool is_own;
	uint32_t outcomes[2]; /* of a conditional branch: not taken, taken */
};

typedef VEC(uint64_t) address_list;

/* Fill in the first two members and zero the rest. One serves both traces. */
struct step_names {
	struct source_map *map;
	bool lacks_source; /* then own code is all that is not the system's libraries */
	struct step *by_key;
	VEC(struct step *) by_number;
	VEC(address_list) conditionals; /* by function index */
	bool out_of_memory;             /* sticky */
};

/* Whether the instruction belongs to the program, and not to a library, a system header or the loader. */
bool is_own_code(struct step_names *names, const struct mapping *mapping, uint64_t address);

/* `mapping` may be NULL. */
struct arrival steps_to(struct step_names *names, const struct mapping *mapping, uint64_t address);
struct departure steps_from(struct step_names *names, const struct flow_block *block);

const struct step *step_numbered(const struct step_names *names, uint32_t number);
void step_names_free(struct step_names *names);
