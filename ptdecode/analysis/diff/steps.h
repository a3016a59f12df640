/* SPDX-License-Identifier: MIT */
/*
 * A thread's path is a list of steps: the conditional branches, indirect jumps, calls and returns of the program's own
 * code. Each distinct step gets a number.
 *
 * A step is identified by a function's name and by how many conditional branches precede it there, never by an address.
 * So it is the same step wherever the code is loaded, and in another build if that function's code is unchanged.
 */
#pragma once

#include "ptdecode/analysis/coverage/map.h"
#include "ptdecode/flow/flow.h"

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

struct path_step {
	struct step_key {
		const char *function; /* NULL for unmapped code */
		uint32_t same_name_index;
		uint32_t branches_before;
		uint32_t bytes_after_branch;
		uint32_t kind; /* enum step_kind */
	} key;
	uint32_t number;
	const struct mapping *mapping; /* with `to`, its target when it was first seen */
	uint64_t to;
	UT_hash_handle hh;
};

/* The number of the step that leads to an address, for each way of getting there. */
struct incoming_steps {
	const struct function *function; /* never a .cold part; NULL for unmapped code */
	uint32_t called;
	uint32_t returned; /* NO_STEP unless the call was own code */
	uint32_t jumped;
	bool is_own;
	bool is_own_entry;
};

/* The steps that a block's last instruction can take. */
struct outgoing_steps {
	bool is_own;
	uint32_t outcomes[2]; /* of a conditional branch: not taken, taken */
};

typedef VEC(uint64_t) address_list;

/* The numbered steps, shared by both traces. Fill in the first two members and zero the rest. */
struct step_table {
	struct source_map *map;
	bool lacks_source; /* then own code is all that is not the system's libraries */
	struct path_step *by_key;
	VEC(struct path_step *) by_number;
	VEC(address_list) conditionals; /* by function index */
	bool out_of_memory;             /* sticky */
};

/* Whether the instruction belongs to the program, and not to a library, a system header or the loader. */
bool is_own_code(struct step_table *table, const struct mapping *mapping, uint64_t address);

/* `mapping` may be NULL. */
struct incoming_steps steps_to(struct step_table *table, const struct mapping *mapping, uint64_t address);
struct outgoing_steps steps_from(struct step_table *table, const struct flow_block *block);

const struct path_step *step_numbered(const struct step_table *table, uint32_t number);
void step_table_free(struct step_table *table);
