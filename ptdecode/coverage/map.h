/* SPDX-License-Identifier: MIT */
/*
 * All the lines, functions and branches in scope, whether they ran or not, and where their code lies.
 *
 * An image is read when its code is first seen to run. What several images, or several copies in one, have in common
 * is one item. Items are numbered densely, so that counts can be kept beside them: see tally.h.
 */
#pragma once

#include <uthash.h>

#include "base/error.h"
#include "ptdecode/coverage/scope.h"

/* In the order of lcov's records. */
enum item_kind {
	ITEM_FUNCTION,
	ITEM_BRANCH,
	ITEM_LINE,
};

struct item {
	struct item_key {
		const char *path;
		const char *symbol; /* of a function */
		uint32_t line;      /* 0 for a function, whose copies need not agree on it */
		uint32_t ordinal;   /* of a branch, among those of its line in one image */
		uint64_t kind;      /* enum item_kind */
	} key;
	uint32_t line;
	uint32_t index;
	UT_hash_handle hh;
};

/* An address at which an item's code starts. */
struct site {
	uint64_t address;
	const struct item *item;
	uint32_t order;     /* keeps the compiler's order among the sites at one address */
	uint32_t size;      /* for a statement: of the code that is surely its own, which may be none */
	uint32_t namesakes; /* for a function: how many others of its name come before it in the image */
	bool is_inlined;    /* likewise */
	bool continues;     /* for a statement: the one before it is in the same line and function */
};

typedef VEC(struct site) site_list; /* ascending */

struct image_map {
	struct image *image;
	site_list statements; /* those out of scope have no item */
	site_list entries;
	site_list branches;
	bool has_lines; /* in scope or not */
	bool has_items;
	uint32_t index; /* dense */
	UT_hash_handle hh;
};

/* Fill in the scope and zero the rest. */
struct source_map {
	struct scope scope;
	struct image_map *images;
	struct item *items_by_key;
	VEC(struct item *) items; /* by index, until source_map_sort() */
};

/* NULL when memory ran out. */
const struct image_map *source_map_image(struct source_map *map, struct image *image);

/* By file, then kind, then line. No image may be added afterwards. */
void source_map_sort(struct source_map *map);

void source_map_free(struct source_map *map);

/* The index of the first site at `address` or after it. */
size_t sites_from(const site_list *sites, uint64_t address);
