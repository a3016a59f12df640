/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/optimise/line_tree.h"

#include <errno.h>

#include "base/macro.h"
#include "ptdecode/image/compiled.h"
#include "ptdecode/image/lines.h"

struct tree_builder {
	struct line_node *root;
	const struct code_counts *counts;
	instruction_list instructions;
	struct inline_stack stack;
	bool has_lines;
};

static void tree_builder_free(struct tree_builder *builder)
{
	VEC_FREE(&builder->instructions);
	VEC_FREE(&builder->stack.frames);
}

/* NULL when memory ran out, now or for `parent`. */
static struct line_node *child_of(struct line_node *parent, struct line_key key)
{
	struct line_node *node;
	if (!parent)
		return NULL;
	HASH_FIND(hh, parent->children, &key, sizeof(key), node);
	if (node || !(node = calloc(1, sizeof(*node))))
		return node;
	node->key = key;
	HASH_ADD(hh, parent->children, key, sizeof(key), node);
	if (!node->hh.tbl)
		free(TAKE(node));
	return node;
}

static struct line_key key_at(const struct inline_frame *frame, const char *name)
{
	return (struct line_key){ frame->line_offset, frame->discriminator, name };
}

/* A jump to another function is a tail call. One to the function's own start is a loop, and no entry to it. */
static int add_calls(struct tree_builder *builder, const struct function *function, uint64_t address,
		     struct line_node *line)
{
	const struct code_counts *counts = builder->counts;
	for (size_t i = edges_from(counts, address); i < counts->edges.count; i++) {
		const struct edge_count *edge = &counts->edges.items[i];
		if (edge->from != address)
			break;
		const struct function *callee = image_function(counts->image, edge->to);
		bool is_call = edge->branch == FLOW_CALL || edge->branch == FLOW_INDIRECT_CALL;
		if (!callee || callee->whole->start != edge->to || (!is_call && callee == function->whole))
			continue;

		const char *name = image_compiled_name(counts->image, edge->to);
		struct line_node *node = name ? child_of(line, (struct line_key){ .name = name }) : NULL;
		if (name && !node)
			return -ENOMEM;
		if (node)
			node->count += edge->count;
	}
	return 0;
}

static int add_instruction(struct tree_builder *builder, const struct function *function,
			   const struct code_instruction *instruction)
{
	struct inline_stack *stack = &builder->stack;
	int r = image_inline_stack(builder->counts->image, instruction->address, stack);
	if (r <= 0)
		return r;
	builder->has_lines = true;

	uint64_t count = executions_at(builder->counts, instruction->address) * stack->duplication_factor;
	struct line_node *node = builder->root;
	VEC_FOREACH(frame, &stack->frames) {
		node = child_of(node, frame == stack->frames.items ? (struct line_key){ .name = frame->function }
								   : key_at(frame - 1, frame->function));
		if (!node)
			return -ENOMEM;
		node->count += count * instruction->size;
	}

	struct line_node *line = child_of(node, key_at(VEC_LAST(&stack->frames), NULL));
	if (!line)
		return -ENOMEM;
	if (TAKE_AND_SET(line->copy, function->whole) != function->whole)
		line->count_in_copy = 0;
	if (count > line->count_in_copy)
		line->count += count - TAKE_AND_SET(line->count_in_copy, count);
	return count && instruction->branch != FLOW_NO_BRANCH ? add_calls(builder, function, instruction->address, line)
							      : 0;
}

static uint64_t count_entries(const struct code_counts *counts, const struct function *function)
{
	uint64_t entries = executions_at(counts, function->start);
	for (size_t i = edges_from(counts, function->start); i < counts->edges.count; i++) {
		const struct edge_count *edge = &counts->edges.items[i];
		if (edge->from >= function->end)
			break;
		if (edge->to == function->start && edge->branch != FLOW_CALL && edge->branch != FLOW_INDIRECT_CALL)
			entries -= MIN(entries, edge->count);
	}
	return entries;
}

static int add_function(struct tree_builder *builder, const struct function *function)
{
	if (function->kind != FUNCTION_NAMED && function->kind != FUNCTION_UNNAMED)
		return 0;
	builder->instructions.count = 0;
	int r = list_instructions(builder->counts, function, &builder->instructions);
	VEC_FOREACH(instruction, &builder->instructions)
		r = r ?: add_instruction(builder, function, instruction);

	const char *name = image_compiled_name(builder->counts->image, function->start);
	if (r < 0 || !name || !builder->has_lines || function != function->whole)
		return r;
	struct line_node *node = child_of(builder->root, (struct line_key){ .name = name });
	if (!node)
		return -ENOMEM;
	node->entries += count_entries(builder->counts, function);
	return 0;
}

int line_tree_add(struct line_node *root, const struct code_counts *counts)
{
	AUTO(tree_builder_free) struct tree_builder builder = { .root = root, .counts = counts };
	VEC_FOREACH(function, &counts->functions)
		if (add_function(&builder, *function) < 0)
			return -ENOMEM;
	return builder.has_lines;
}

static int compare_counts(const struct line_node *a, const struct line_node *b)
{
	return COMPARE(b->count, a->count) ?: strcmp(a->key.name, b->key.name);
}

static int compare_places(const struct line_node *a, const struct line_node *b)
{
	return COMPARE(a->key.name != NULL, b->key.name != NULL)
		       ?: COMPARE(a->key.line_offset, b->key.line_offset)
		       ?: COMPARE(a->key.discriminator, b->key.discriminator)
		       ?: strcmp(a->key.name ?: "", b->key.name ?: "");
}

void line_tree_sort(struct line_node *root)
{
	int (*compare)(const struct line_node *, const struct line_node *) =
		root->key.name ? compare_places : compare_counts;
	HASH_SORT(root->children, compare);
	for (struct line_node *child = root->children; child; child = child->hh.next)
		line_tree_sort(child);
}

void line_tree_free(struct line_node *root)
{
	struct line_node *child = root->children;
	HASH_CLEAR(hh, root->children);
	while (child) {
		line_tree_free(child);
		free(TAKE_AND_SET(child, child->hh.next));
	}
}
