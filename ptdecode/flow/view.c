/* SPDX-License-Identifier: MIT */
#include <uthash.h>

#include "ptdecode/flow/lane.h"

struct view {
	struct view_key {
		const struct space *space;
		uint64_t address_bits;
	} key;
	uint64_t salt;
	UT_hash_handle hh;
};

uint64_t cache_salt(struct fast_cache *cache, const struct space *space, uint8_t address_bits)
{
	struct view_key key = { space, address_bits };
	struct view *view;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, cache->views, &key, sizeof(key), view);
	if (view)
		return view->salt;

	if (cache->view_count == MAX_SALT || !(view = malloc(sizeof(*view))))
		return 0;
	*view = (struct view){ .key = key, .salt = (uint64_t)++cache->view_count << SALT_SHIFT };
	HASH_ADD(hh, cache->views, key, sizeof(key), view);
	if (view->hh.tbl)
		return view->salt;
	free(view);
	return 0;
}

void cache_free_views(struct fast_cache *cache)
{
	struct view *view = cache->views;
	HASH_CLEAR(hh, cache->views);
	while (view)
		free(TAKE_AND_SET(view, view->hh.next));
	cache->view_count = 0;
}
