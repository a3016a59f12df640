/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/tree.h"

#include <errno.h>
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/pages.h"

enum {
	FIRST_LINK_BITS = 17, /* one huge page */
	PREFETCH_DISTANCE = 16,
	PREFETCHED_LINKS = 64,
	MIN_PREFETCHED_BITS = 19,
};

#define NO_FUNCTION UINT32_MAX
#define NO_KEY (UINT64_MAX << 32) /* stands for a caller whose callees are not to be found quickly */

/* Holds all that a whole call needs, so that it touches one cache line and no node. */
struct call_link {
	uint64_t key;          /* see key_of() */
	uint32_t node;         /* 0 in a free slot */
	uint32_t instructions; /* not yet added to the node's own */
};

/* A free slot's is 0, so only find_link() may look for the root's callees. */
static inline uint64_t key_of(uint32_t parent, bool guessed, bool unknown_callers, uint32_t function)
{
	return (uint64_t)(parent | (uint32_t)guessed << 30 | (uint32_t)unknown_callers << 31) << 32 | function;
}

static inline uint32_t index_of(const struct function *function)
{
	return function ? function->index : NO_FUNCTION;
}

/*
 * It does not depend on the parent's index, so the search for a callee need not wait for that for its caller. The 2
 * keeps function 0, and unknown code, from having the root's hash at any depth.
 */
static inline uint32_t hash_of(uint32_t parent_hash, uint32_t function)
{
	return (parent_hash + function + 2) * 0x9e3779b1;
}

static inline struct call_link *home_of(const struct call_tree *tree, uint32_t hash)
{
	return &tree->links[hash >> (32 - tree->link_bits)];
}

/* The link with this key, which it moves to its home slot; or else a free slot for it. */
static struct call_link *find_link(const struct call_tree *tree, uint64_t key, uint32_t hash)
{
	struct call_link *home = home_of(tree, hash), *link = home;
	size_t mask = ((size_t)1 << tree->link_bits) - 1;
	while (link->key != key && link->node)
		link = &tree->links[(size_t)(link + 1 - tree->links) & mask];
	if (link == home || !link->node)
		return link;
	*link = TAKE_AND_SET(*home, *link);
	return home;
}

static void link_node(struct call_tree *tree, uint32_t index, uint32_t function)
{
	const struct call_node *node = &tree->nodes.items[index];
	uint64_t key = key_of(node->parent, node->guessed, node->unknown_callers, function);
	*find_link(tree, key, node->hash) = (struct call_link){ key, index, 0 };
}

void call_tree_finish(struct call_tree *tree)
{
	tree->unfinished = 0;
	size_t size = tree->links ? (size_t)1 << tree->link_bits : 0;
	for (size_t i = 0; i < size; i++) {
		__builtin_prefetch(&tree->nodes.items[tree->links[(i + 2 * PREFETCH_DISTANCE) & (size - 1)].node]);
		tree->nodes.items[tree->links[i].node].own_instructions += TAKE_AND_SET(tree->links[i].instructions, 0);
	}
}

static size_t links_size(const struct call_tree *tree)
{
	return sizeof(*tree->links) << tree->link_bits;
}

static bool make_room_for_link(struct call_tree *tree)
{
	if (tree->links && tree->nodes.count < (size_t)1 << (tree->link_bits - 1))
		return true;

	call_tree_finish(tree);
	pages_free(tree->links, links_size(tree));
	tree->link_bits = MAX(tree->link_bits + 1, (unsigned)FIRST_LINK_BITS);
	tree->links = pages_alloc(links_size(tree));
	for (uint32_t i = 1; tree->links && i < tree->nodes.count; i++) {
		if (i + PREFETCH_DISTANCE < tree->nodes.count)
			__builtin_prefetch(home_of(tree, tree->nodes.items[i + PREFETCH_DISTANCE].hash));
		link_node(tree, i, index_of(tree->nodes.items[i].function));
	}
	return tree->links;
}

static __attribute__((noinline)) int add_child(struct call_tree *tree, uint32_t parent, struct frame *frame)
{
	if (frame->level >= CALL_TREE_MAX_DEPTH || tree->nodes.count >= CALL_TREE_MAX_NODES) {
		tree->pruned = true;
		frame->note = parent;
		return 0;
	}
	if ((!tree->nodes.count && !VEC_PUSH(&tree->nodes, (struct call_node){ 0 })) || !make_room_for_link(tree))
		return -ENOMEM;

	struct call_node node = {
		.function = frame->function,
		.next_sibling = tree->nodes.items[parent].first_child,
		.parent = parent,
		.unknown_callers = frame->origin == FRAME_UNKNOWN_CALLERS,
		.guessed = frame->guessed,
		.hash = hash_of(tree->nodes.items[parent].hash, index_of(frame->function)),
	};
	if (!VEC_PUSH(&tree->nodes, node))
		return -ENOMEM;
	frame->note = tree->nodes.items[parent].first_child = (uint32_t)tree->nodes.count - 1;
	link_node(tree, frame->note, index_of(frame->function));
	return 0;
}

/* Sets frame->note to the frame's node. */
static int find_child(struct call_tree *tree, uint32_t parent, struct frame *frame)
{
	uint32_t function = index_of(frame->function);
	uint64_t key = key_of(parent, frame->guessed, frame->origin == FRAME_UNKNOWN_CALLERS, function);
	frame->note = tree->links ? find_link(tree, key, hash_of(tree->nodes.items[parent].hash, function))->node : 0;
	return LIKELY(frame->note) ? 0 : add_child(tree, parent, frame);
}

static int tree_enter(void *context, UNUSED struct call_stack *stack, struct frame *frame)
{
	return find_child(context, frame->level ? frame[-1].note : 0, frame);
}

static int tree_leave(void *context, UNUSED struct call_stack *stack, struct frame *frame, UNUSED enum frame_end end)
{
	struct call_tree *tree = context;
	if (LIKELY(frame->note))
		tree->nodes.items[frame->note].own_instructions += frame->own_instructions;
	return 0;
}

struct call_observer call_tree_observer(struct call_tree *tree)
{
	return (struct call_observer){ .context = tree, .enter = tree_enter, .leave = tree_leave };
}

/* The nodes of the calls that are open among some briefs, by depth + 1. The function that made the calls is at 0. */
struct open_nodes {
	uint64_t keys[FLOW_MAX_CALL_DEPTH + 2]; /* key_of() for a callee, without its function */
	uint32_t hashes[FLOW_MAX_CALL_DEPTH + 2];
};

static void set_open_node(struct open_nodes *open, size_t index, const struct call_tree *tree, uint32_t node)
{
	open->keys[index] = node ? key_of(node, false, false, 0) : NO_KEY;
	open->hashes[index] = tree->nodes.items[node].hash;
}

/*
 * A brief stands for some instructions in a function at some depth. Its node is looked up each time, so nothing depends
 * on whether it calls or returns. Returns the first whose link is not in its home slot, or `end`.
 */
static __attribute__((noinline)) const struct flow_brief *add_briefs(const struct call_tree *shared,
								     struct open_nodes *open, struct flow_brief first,
								     const struct flow_brief *brief,
								     const struct flow_brief *end)
{
	const struct call_tree tree = *shared;
#pragma GCC unroll 2
	for (; brief < end; brief++) {
		size_t depth = flow_brief_depth(*brief, first);
		uint32_t function = brief->function, hash = hash_of(open->hashes[depth], function);
		struct call_link *link = home_of(&tree, hash);
		if (UNLIKELY(link->key != (open->keys[depth] | function)))
			break;
		link->instructions += flow_brief_instructions(brief);
		open->keys[depth + 1] = key_of(link->node, false, false, 0);
		open->hashes[depth + 1] = hash;
	}
	return brief;
}

/* A large table fits no processor cache. This asks for many slots at once, so that their misses overlap. */
static void prefetch_links(const struct call_tree *shared, uint32_t *hashes, struct flow_brief first,
			   const struct flow_brief *brief, const struct flow_brief *end)
{
	const struct call_tree tree = *shared;
#pragma GCC unroll 4
	for (; brief < end; brief++) {
		size_t depth = flow_brief_depth(*brief, first);
		__builtin_prefetch(home_of(&tree, hashes[depth + 1] = hash_of(hashes[depth], brief->function)));
	}
}

/* For a brief whose link is not in its home slot. */
static int add_brief(struct call_tree *tree, struct open_nodes *open, const struct frame *caller,
		     const struct flow_calls *calls, const struct flow_brief *brief)
{
	size_t depth = flow_brief_depth(*brief, *calls->briefs);
	struct call_link *link =
		find_link(tree, open->keys[depth] | brief->function, hash_of(open->hashes[depth], brief->function));
	if (link->node) {
		add_briefs(tree, open, *calls->briefs, brief, brief + 1);
		return 0;
	}

	struct frame frame = { .function = calls->functions[brief->function],
			       .level = caller->level + (int32_t)depth,
			       .note = caller->note };
	uint32_t parent = open->keys[depth] == NO_KEY ? 0 : (uint32_t)(open->keys[depth] >> 32);
	if (depth && find_child(tree, parent, &frame) < 0)
		return -ENOMEM;
	set_open_node(open, depth + 1, tree, frame.note);
	if (frame.note)
		tree->nodes.items[frame.note].own_instructions += flow_brief_instructions(brief);
	return 0;
}

static int tree_add_calls(void *context, struct call_stack *stack, const struct flow_calls *calls)
{
	struct call_tree *tree = context;
	if ((tree->unfinished += calls->instructions) > INT32_MAX)
		call_tree_finish(tree);

	const struct frame *caller = VEC_LAST(&stack->frames);
	const struct call_node *node = &tree->nodes.items[caller->note];
	struct open_nodes open;
	set_open_node(&open, 0, tree, node->guessed || node->function != caller->function ? 0 : node->parent);
	set_open_node(&open, 1, tree, caller->note);
	uint32_t hashes_ahead[ARRAY_LENGTH(open.hashes)];
	memcpy(hashes_ahead, open.hashes, 2 * sizeof(*hashes_ahead));

	/* The first brief's instructions go to the frame. */
	const struct flow_brief *brief = calls->briefs + 1, *end = calls->briefs + calls->count, *prefetched = brief;
	while (brief < end) {
		const struct flow_brief *stop = end;
		if (tree->link_bits >= MIN_PREFETCHED_BITS) {
			stop = brief + MIN(end - brief, PREFETCHED_LINKS);
			const struct flow_brief *ahead = stop + MIN(end - stop, PREFETCHED_LINKS);
			prefetch_links(tree, hashes_ahead, *calls->briefs, TAKE_AND_SET(prefetched, ahead), ahead);
		}
		for (; (brief = add_briefs(tree, &open, *calls->briefs, brief, stop)) < stop; brief++)
			if (add_brief(tree, &open, caller, calls, brief) < 0)
				return -ENOMEM;
	}
	return 0;
}

struct whole_call_observer call_tree_whole_call_observer(struct call_tree *tree)
{
	return (struct whole_call_observer){ .form = FLOW_CALLS_BRIEF, .context = tree, .calls = tree_add_calls };
}

void call_tree_free(struct call_tree *tree)
{
	VEC_FREE(&tree->nodes);
	pages_free(TAKE(tree->links), links_size(tree));
}

const char *call_node_name(const struct call_node *node)
{
	return frame_name(&(struct frame){ .function = node->function,
					   .origin = node->unknown_callers ? FRAME_UNKNOWN_CALLERS : FRAME_FOUND });
}
