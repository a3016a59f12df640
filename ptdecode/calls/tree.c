/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/tree.h"

#include <errno.h>

#include "base/macro.h"

static int add_child(struct call_tree *tree, uint32_t parent, struct frame *frame)
{
	if (frame->level >= CALL_TREE_MAX_DEPTH || tree->nodes.count >= CALL_TREE_MAX_NODES) {
		tree->pruned = true;
		frame->note = parent;
		return 0;
	}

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
	return 0;
}

/* The child that was found moves to the front of its list, where the next search is likely to want it. */
static int tree_enter(void *context, UNUSED struct call_stack *stack, struct frame *frame)
{
	struct call_tree *tree = context;
	if (UNLIKELY(!tree->nodes.count) && !VEC_PUSH(&tree->nodes, (struct call_node){ 0 }))
		return -ENOMEM;

	struct call_node *nodes = tree->nodes.items;
	uint32_t parent = frame->level ? frame[-1].note : 0;
	uint32_t *front = &nodes[parent].first_child;
	for (uint32_t *link = front; *link; link = &nodes[*link].next_sibling) {
		struct call_node *node = &nodes[*link];
		if (node->function != frame->function || node->guessed != frame->guessed ||
		    node->unknown_callers != (frame->origin == FRAME_UNKNOWN_CALLERS))
			continue;

		frame->note = *link;
		if (link != front) {
			*link = node->next_sibling;
			node->next_sibling = *front;
			*front = frame->note;
		}
		return 0;
	}
	return add_child(tree, parent, frame);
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
}

const char *call_node_name(const struct call_node *node)
{
	return frame_name(&(struct frame){ .function = node->function,
					   .origin = node->unknown_callers ? FRAME_UNKNOWN_CALLERS : FRAME_FOUND });
}
