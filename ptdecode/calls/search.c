/* SPDX-License-Identifier: MIT */
/*
 * Finds frames. A search that fails would read the whole stack, and a deep one can be searched at every longjmp,
 * exception or gap. So deep stacks get an index. Calls and returns know nothing of it: a new frame lacks the
 * `is_indexed` flag, and the next search brings the index up to date from there. Each frame is thus read once.
 */
#include <uthash.h>

#include "ptdecode/calls/tracker.h"

enum {
	SHALLOW_STACK = 64 /* frames that are quicker to read than to index */
};

/* The frames that have one key of one kind. */
struct frame_chain {
	uint64_t key;
	uint32_t innermost;
	UT_hash_handle hh;
};

struct frame_links {
	struct frame_chain *chains[FRAME_KEYS]; /* NULL where its key is 0 */
	uint32_t outer[FRAME_KEYS];
};

struct frame_index {
	struct frame_chain *chains[FRAME_KEYS];
	VEC(struct frame_links) links; /* beside the frames, as they were at the last search */
};

/* 0 for a frame that no search of this kind finds. */
static uint64_t key_of(const struct frame *frame, enum frame_key kind)
{
	switch (kind) {
	case BY_FUNCTION:
		return (uintptr_t)frame->function;
	case BY_SETJMP_CALLER:
		return frame->called_setjmp ? (uintptr_t)frame->function : 0;
	case BY_RETURN_ADDRESS:
		return frame->return_address;
	default:
		return frame->origin == FRAME_UNKNOWN_CALLERS;
	}
}

void frame_index_free(struct frame_index *index)
{
	for (size_t kind = 0; index && kind < FRAME_KEYS; kind++) {
		struct frame_chain *chain = index->chains[kind];
		HASH_CLEAR(hh, index->chains[kind]);
		while (chain)
			free(TAKE_AND_SET(chain, chain->hh.next));
	}
	if (index)
		VEC_FREE(&index->links);
	free(index);
}

static struct frame_chain *get_chain(struct frame_chain **table, uint64_t key)
{
	struct frame_chain *chain;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, *table, &key, sizeof(key), chain);
	if (chain || !(chain = calloc(1, sizeof(*chain))))
		return chain;
	chain->key = key;
	HASH_ADD(hh, *table, key, sizeof(key), chain);
	if (!chain->hh.tbl)
		free(TAKE(chain));
	return chain;
}

static bool update(struct frame_index *index, frame_list *frames)
{
	size_t kept = MIN(frames->count, index->links.count);
	while (kept && !frames->items[kept - 1].is_indexed)
		kept--;
	for (; index->links.count > kept; index->links.count--) {
		const struct frame_links *links = VEC_LAST(&index->links);
		for (size_t kind = 0; kind < FRAME_KEYS; kind++)
			if (links->chains[kind])
				links->chains[kind]->innermost = links->outer[kind];
	}

	for (size_t i = kept; i < frames->count; i++) {
		if (!VEC_PUSH(&index->links, (struct frame_links){ 0 }))
			return false;
		struct frame_links *links = VEC_LAST(&index->links);
		for (size_t kind = 0; kind < FRAME_KEYS; kind++) {
			uint64_t key = key_of(&frames->items[i], kind);
			if (key && !(links->chains[kind] = get_chain(&index->chains[kind], key)))
				return false;
			if (key)
				links->outer[kind] = TAKE_AND_SET(links->chains[kind]->innermost, i);
		}
		frames->items[i].is_indexed = true;
	}
	return true;
}

size_t find_frame(struct stacks *stacks, size_t limit, enum frame_key kind, uint64_t key)
{
	frame_list *frames = frames_of(stacks);
	if (!key)
		return 0;
	for (size_t lowest = limit > SHALLOW_STACK ? limit - SHALLOW_STACK : 0; limit > lowest;)
		if (key_of(&frames->items[--limit], kind) == key)
			return limit;
	if (!limit)
		return 0;

	struct frame_index **index = &stacks->current->index;
	if (!*index)
		*index = calloc(1, sizeof(**index));
	const struct frame_chain *chain =
		*index && update(*index, frames) ? get_chain(&(*index)->chains[kind], key) : NULL;
	if (!chain) {
		stacks->failure = -ENOMEM;
		return 0;
	}
	size_t found = chain->innermost;
	while (found >= limit)
		found = (*index)->links.items[found].outer[kind];
	return found;
}
