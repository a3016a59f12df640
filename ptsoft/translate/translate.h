/* SPDX-License-Identifier: MIT */
/* Translates superblocks into a cache, and makes the ways into them. The caller holds the cache's lock. */
#pragma once

#include "ptsoft/translate/superblock.h"

/* How a thread came to want an address, and so what is to lead there directly from now on. */
struct arrival {
	enum {
		ARRIVAL_UNLINKED,
		ARRIVAL_AFTER_CHECK, /* the check at the start of its superblock has failed */
		ARRIVAL_DIRECT,      /* by the exit `kind`, from the rel32 at `site` */
		ARRIVAL_INDIRECT,    /* through a slot of the kind `slot` */
	} how;
	enum exit_kind kind;
	uint32_t site;
	enum slot_kind slot;
	enum coverage from;
};

/*
 * The cache must have room, and no live superblock at that address. With a `least_clock`, the superblock sends a thread
 * whose last TSC packet is older than that back to the runtime.
 */
struct cache_entry *translate(struct cache *cache, const struct superblock *block, const struct arrival *arrival,
			      uint64_t least_clock);

/* For a superblock that was there already. The cache must have room. */
void translate_link(struct cache *cache, struct cache_entry *entry, const struct arrival *arrival);
