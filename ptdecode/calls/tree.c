/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/tree.h"

#include <errno.h>

#include "base/macro.h"

enum {
	FIRST_LINK_BITS = 10
};

/* Holds all that a search compares, so that it touches one cache line and no node. */
struct call_link {
	const struct function *function;
	uint32_t key;  /* see key_of() */
	uint32_t node; /* 0 in a free place */
};

static inline uint32_t key_of(uint32_t parent, bool guessed, bool unknown_callers)
{
	return parent << 2 | guessed << 1 | unknown_callers;
}

/* The link to that child, or the free place for it. */
static inline struct call_link *find_link(const struct call_tree *tree, const struct function *function, uint32_t key)
{
	size_t mask = ((size_t)1 << tree->link_bits) - 1;
	size_t index =
		((uintptr_t)function + ((uint64_t)key << 32 | key)) * 0x9e3779b97f4a7c15 >> (64 - tree->link_bits);
	struct call_link *link = &tree->links[index];
	while (UNLIKELY((link->function != function || link->key != key) && link->node))
		link = &tree->links[++index & mask];
	return link;
}

static void link_node(struct call_tree *tree, uint32_t index)
{
	const struct call_node *node = &tree->nodes.items[index];
	uint32_t key = key_of(node->parent, node->guessed, node->unknown_callers);
	*find_link(tree, node->function, key) = (struct call_link){ node->function, key, index };
}

static bool make_room_for_link(struct call_tree *tree)
{
	if (tree->links && tree->nodes.count < (size_t)1 << (tree->link_bits - 1))
		return true;

	free(tree->links);
	tree->link_bits = MAX(tree->link_bits + 1, (unsigned)FIRST_LINK_BITS);
	tree->links = calloc((size_t)1 << tree->link_bits, sizeof(*tree->links));
	for (uint32_t i = 1; tree->links && i < tree->nodes.count; i++)
		link_node(tree, i);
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
	};
	if (!VEC_PUSH(&tree->nodes, node))
		return -ENOMEM;
	frame->note = tree->nodes.items[parent].first_child = (uint32_t)tree->nodes.count - 1;
	link_node(tree, frame->note);
	return 0;
}

static int tree_enter(void *context, UNUSED struct call_stack *stack, struct frame *frame)
{
	struct call_tree *tree = context;
	uint32_t parent = frame->level ? frame[-1].note : 0;
	uint32_t key = key_of(parent, frame->guessed, frame->origin == FRAME_UNKNOWN_CALLERS);
	frame->note = LIKELY(tree->links) ? find_link(tree, frame->function, key)->node : 0;
	return LIKELY(frame->note) ? 0 : add_child(tree, parent, frame);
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

void call_tree_free(struct call_tree *tree)
{
	VEC_FREE(&tree->nodes);
	free(TAKE(tree->links));
}

const char *call_node_name(const struct call_node *node)
{
	return frame_name(&(struct frame){ .function = node->function,
					   .origin = node->unknown_callers ? FRAME_UNKNOWN_CALLERS : FRAME_FOUND });
}
