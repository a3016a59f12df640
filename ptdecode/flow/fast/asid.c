/* SPDX-License-Identifier: MIT */
#include <uthash.h>

#include "ptdecode/flow/fast/lane.h"

struct asid_entry {
	struct asid_key {
		const struct space *space;
		uint64_t address_bits;
	} key;
	uint64_t asid;
	UT_hash_handle hh;
};

uint64_t asid_of(struct fast_cache *cache, const struct space *space, uint8_t address_bits)
{
	struct asid_key key = { space, address_bits };
	struct asid_entry *entry = cache->last_asid;
	if (entry && entry->key.space == space && entry->key.address_bits == address_bits)
		return entry->asid;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, cache->asids, &key, sizeof(key), entry);
	if (entry)
		return (cache->last_asid = entry)->asid;

	if (cache->asid_count == MAX_ASID || !(entry = malloc(sizeof(*entry))))
		return 0;
	*entry = (struct asid_entry){ .key = key, .asid = (uint64_t)++cache->asid_count << ASID_SHIFT };
	HASH_ADD(hh, cache->asids, key, sizeof(key), entry);
	if (entry->hh.tbl)
		return entry->asid;
	free(entry);
	return 0;
}

void asids_free(struct fast_cache *cache)
{
	struct asid_entry *entry = cache->asids;
	HASH_CLEAR(hh, cache->asids);
	while (entry)
		free(TAKE_AND_SET(entry, entry->hh.next));
	cache->last_asid = NULL;
	cache->asid_count = 0;
}
