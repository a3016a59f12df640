/* SPDX-License-Identifier: MIT */
/*
 * All the lines, functions and branches in scope, whether they ran or not, and where their code lies.
 *
 * Each is an item, of which there is one however many copies of its code the images hold. Each copy is a site. An image
 * is read when its code is first seen to run. Items are numbered densely, so that counts can be kept beside them: see
 * counts.h.
 */
#pragma once

#include <uthash.h>

#include "base/error.h"
#include "ptdecode/analysis/coverage/scope.h"

/* In the order of lcov's records. */
enum item_kind {
	ITEM_FUNCTION,
	ITEM_BRANCH,
	ITEM_LINE,
};

struct source_item {
	struct item_key {
		const char *path;
		const char *symbol; /* of a function */
		uint32_t line;      /* 0 for a function, whose copies need not agree on it */
		uint32_t ordinal;   /* of a branch, among those of its line in one image */
		uint64_t kind;      /* enum item_kind */
	} key;
	uint32_t line;
	uint32_t index;
	const struct image_map *last_with_code; /* for a line: the latest image read that has a statement on it */
	UT_hash_handle hh;
};

/* An address at which an item's code starts. */
struct code_site {
	uint64_t address;
	const struct source_item *item;
	/* For a function: the line that declares it, if that has no code and so counts the calls. */
	const struct source_item *declaration;
	uint32_t order;           /* keeps the compiler's order among the sites at one address */
	uint32_t size;            /* for a statement: bytes up to the next row, perhaps 0 */
	uint32_t same_name_index; /* for a function: how many of its name precede it in the image */
	bool is_inlined;          /* for a function: this copy is inlined */
	bool continues;           /* for a statement: the one before it is in the same line and function */
};

typedef VEC(struct code_site) site_list; /* ascending */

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

/* Fill in the first two members and zero the rest. */
struct source_map {
	struct scope scope;
	/* List each function's own line, as gcov does. genhtml 2 refuses a function on a line that is not listed. */
	bool lists_declarations;
	struct image_map *images;
	struct source_item *items_by_key;
	VEC(struct source_item *) items; /* by index, until source_map_sort() */
};

/* NULL when memory ran out. */
const struct image_map *source_map_image(struct source_map *map, struct image *image);

/* By file, then kind, then line. No image may be added afterwards. */
void source_map_sort(struct source_map *map);

void source_map_free(struct source_map *map);

/* The index of the first site at `address` or after it. */
size_t sites_from(const site_list *sites, uint64_t address);
