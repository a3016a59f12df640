/* SPDX-License-Identifier: MIT */
/*
 * Counts by source line, nested as the compiler inlined the code: what LLVM calls a sample profile. Every line of a
 * function that ran is in it, also one that did not run, since a compiler takes a missing count for an unknown one.
 */
#pragma once

#include <uthash.h>

#include "ptdecode/analysis/optimise/counts.h"

/*
 * The root's children are functions. A function's are lines, which have no name, and the functions that were inlined
 * into it. A line's are the functions that it called. All zeroes is an empty root.
 */
struct line_node {
	struct line_key {
		uint32_t line_offset; /* from the first line of the function that it is in */
		uint32_t discriminator;
		const char *name;
	} key;

	/*
	 * For a line, how often its most frequent instruction ran, and for a callee its calls. For a function, the
	 * bytes of code that ran in it, each as often as it did, which is llvm-profgen's measure.
	 */
	uint64_t count;
	uint64_t entries; /* of a function that is not inlined */
	struct line_node *children;
	UT_hash_handle hh;

	/* A function may have several copies, whose counts add up. This is a line's count in the latest. */
	const struct function *copy;
	uint64_t count_in_copy;
};

/* Returns 1, or 0 when no code that ran has source lines, or -ENOMEM. */
int line_tree_add(struct line_node *root, const struct code_counts *counts);

/* Functions and callees by falling count. Within a function, its lines and then what was inlined, each by place. */
void line_tree_sort(struct line_node *root);

void line_tree_free(struct line_node *root);
