/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/profile/breakdown.h"

#include <errno.h>
#include <uthash.h>

#include "base/macro.h"
#include "ptdecode/calls/tail_callers.h"

enum {
	MAX_DEPTH = 256,
	MAX_NODES = 1 << 20,
};

struct breakdown_link {
	struct link_key {
		const struct function *function;
		uint32_t parent;
		uint32_t is_unknown_callers;
	} key;
	uint32_t node;
	UT_hash_handle hh;
};

int breakdown_child(struct breakdown *tree, uint32_t parent, const struct frame *frame)
{
	if (frame->function && frame->function->kind == FUNCTION_PLT_STUB)
		return (int)parent;
	bool is_tail_call = frame->origin == FRAME_TAIL_CALLED;
	if (is_tail_call && tree->nodes.items[parent].tail_calls >= MAX_TAIL_CALLERS)
		parent = tree->nodes.items[parent].parent;

	struct link_key key;
	memset(&key, 0, sizeof(key));
	key.function = frame->function;
	key.parent = parent;
	key.is_unknown_callers = frame->origin == FRAME_UNKNOWN_CALLERS;
	struct breakdown_link *link;
	HASH_FIND(hh, tree->links, &key, sizeof(key), link);
	if (link)
		return (int)link->node;

	const struct breakdown_node *caller = &tree->nodes.items[parent];
	if (caller->depth == MAX_DEPTH || tree->nodes.count == MAX_NODES) {
		tree->pruned = true;
		return (int)parent;
	}
	struct breakdown_node node = { .name = frame_name(frame),
				       .function = frame->function,
				       .parent = parent,
				       .depth = caller->depth + 1,
				       .tail_calls = is_tail_call ? caller->tail_calls + 1 : 0 };
	if (!VEC_PUSH(&tree->nodes, node) || !(link = malloc(sizeof(*link))))
		return -ENOMEM;
	*link = (struct breakdown_link){ .key = key, .node = (uint32_t)tree->nodes.count - 1 };
	HASH_ADD(hh, tree->links, key, sizeof(key), link);
	return (int)link->node;
}

static void free_links(struct breakdown *tree)
{
	struct breakdown_link *link = tree->links;
	HASH_CLEAR(hh, tree->links);
	while (link)
		free(TAKE_AND_SET(link, link->hh.next));
}

void breakdown_finish(struct breakdown *tree)
{
	free_links(tree);
	for (size_t i = tree->nodes.count; i-- > 0;) {
		struct breakdown_node *node = &tree->nodes.items[i];
		for (size_t call = 0; call < COMPARED_CALLS; call++) {
			struct breakdown_cost *cost = &node->costs[call];
			cost->ns += cost->own_ns;
			if (!i)
				continue;
			tree->nodes.items[node->parent].costs[call].ns += cost->ns;
			tree->nodes.items[node->parent].costs[call].instructions += cost->instructions;
		}
	}
}

static int slowest_first(const void *first, const void *second)
{
	const struct breakdown_node *a = *(const struct breakdown_node *const *)first;
	const struct breakdown_node *b = *(const struct breakdown_node *const *)second;
	const struct breakdown_cost *x = &a->costs[SLOWEST_CALL], *y = &b->costs[SLOWEST_CALL];
	return COMPARE(y->ns, x->ns) ?: COMPARE(y->instructions, x->instructions) ?: COMPARE(a, b);
}

/* A call that is shorter than the trace's clock can tell is shared out by instructions. */
static bool is_large(const struct breakdown_cost *part, const struct breakdown_cost *whole, unsigned percent)
{
	return whole->ns ? (double)part->ns * 100 >= (double)whole->ns * percent
			 : (double)part->instructions * 100 >= (double)whole->instructions * percent &&
				   part->instructions;
}

int breakdown_list(const struct breakdown *tree, unsigned percent, uint32_t depth, breakdown_rows *ret)
{
	ret->count = 0;
	VEC_FOREACH(node, &tree->nodes)
		if ((!node->depth || is_large(node->costs, tree->nodes.items->costs, percent)) &&
		    (!depth || node->depth < depth) && !VEC_PUSH(ret, node))
			return -ENOMEM;
	VEC_SORT(ret, slowest_first);

	/* A caller sorts before its callees. Each node moves up to follow what is already beneath its caller. */
	for (size_t i = 1; i < ret->count; i++) {
		const struct breakdown_node *node = ret->items[i];
		size_t place = 0;
		while (ret->items[place++] != &tree->nodes.items[node->parent])
			continue;
		while (place < i && ret->items[place]->depth >= node->depth)
			place++;
		memmove(&ret->items[place + 1], &ret->items[place], (i - place) * sizeof(*ret->items));
		ret->items[place] = node;
	}
	return 0;
}

/* Whether the node is a function with no name, which its caller's name describes better than its address does. */
static bool is_part_of_caller(const struct breakdown *tree, const struct breakdown_node *node)
{
	const struct function *caller = tree->nodes.items[node->parent].function;
	return node->depth && node->function && caller && !function_symbol(node->function) &&
	       node->function->image == caller->image;
}

int breakdown_largest_excess(const struct breakdown *tree, struct breakdown_excess *ret)
{
	AUTO(freep) struct breakdown_excess *sums = calloc(tree->nodes.count, sizeof(*sums));
	if (!sums)
		return -ENOMEM;

	*ret = (struct breakdown_excess){ 0 };
	for (size_t i = tree->nodes.count; i-- > 0;) {
		const struct breakdown_node *node = &tree->nodes.items[i];
		struct breakdown_excess *sum = &sums[i], *caller = &sums[node->parent];
		sum->node = node;
		sum->ns += node->costs[SLOWEST_CALL].own_ns;
		sum->typical_ns += node->costs[TYPICAL_CALL].own_ns;
		if (is_part_of_caller(tree, node)) {
			caller->ns += sum->ns;
			caller->typical_ns += sum->typical_ns;
		} else if (sum->ns > sum->typical_ns && sum->ns - sum->typical_ns >= ret->ns - ret->typical_ns) {
			*ret = *sum;
		}
	}
	return 0;
}

void breakdown_free(struct breakdown *tree)
{
	free_links(tree);
	VEC_FREE(&tree->nodes);
}
