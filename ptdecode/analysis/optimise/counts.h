/* SPDX-License-Identifier: MIT */
/*
 * How often each instruction of one program or library ran, and each of its branches went each way. Addresses are the
 * image's own, so the counts of all processes and traces add up.
 */
#pragma once

#include "base/vec.h"
#include "ptdecode/flow/flow.h"

/* Stands for any address in another image. */
#define OUTSIDE_IMAGE UINT64_MAX

/* A jump or call that was taken, or a conditional branch that was not: then `to` is the next instruction. */
struct edge_count {
	uint64_t from;
	uint64_t to;
	uint64_t count;
	uint8_t branch; /* enum flow_branch */
};

typedef VEC(struct edge_count) edge_list;

struct address_count {
	uint64_t address;
	uint64_t count;
};

/* Fill in `image` and zero the rest. */
struct code_counts {
	struct image *image;
	bool is_program; /* of some process, and not only a library */
	uint8_t address_bits;
	struct tally *tallies;

	/* From code_counts_finish(). */
	edge_list edges;                        /* by `from`, then `to` */
	VEC(struct address_count) executions;   /* each holds from its address to that of the next */
	VEC(struct address_count) arrivals;     /* the sum of the edges to each address */
	VEC(const struct function *) functions; /* those that ran, each followed by its cold parts that did */
};

/* As the sink's `count` and `target`. These three fail only with -ENOMEM. */
int code_counts_add_block(struct code_counts *counts, const struct flow_block *block, uint64_t executed,
			  uint64_t taken);
int code_counts_add_target(struct code_counts *counts, const struct flow_block *block, uint64_t to, uint64_t count);
int code_counts_finish(struct code_counts *counts);
void code_counts_free(struct code_counts *counts);

uint64_t executions_at(const struct code_counts *counts, uint64_t address);
uint64_t arrivals_at(const struct code_counts *counts, uint64_t address);

/* The index of the first edge that leaves from `address` or later. */
size_t edges_from(const struct code_counts *counts, uint64_t address);

struct code_instruction {
	uint64_t address;
	uint64_t target; /* of a direct branch */
	uint8_t size;
	uint8_t branch; /* enum flow_branch */
};

typedef VEC(struct code_instruction) instruction_list;

/* Appends a function's instructions, whether or not they ran, up to any that is invalid. Fails only with -ENOMEM. */
int list_instructions(const struct code_counts *counts, const struct function *function, instruction_list *list);
