/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/optimise/edges.h"

#include <errno.h>

#include "base/macro.h"
#include "ptdecode/image/lines.h"

/* A function and its cold parts, cut into basic blocks as a disassembler would. */
struct function_graph {
	const struct code_counts *counts;
	VEC(const struct function *) parts;
	instruction_list instructions;
	VEC(uint64_t) labels; /* where its jumps go, whether or not they ran */
};

static void function_graph_free(struct function_graph *graph)
{
	VEC_FREE(&graph->parts);
	VEC_FREE(&graph->instructions);
	VEC_FREE(&graph->labels);
}

static int add_part(struct function_graph *graph, const struct function *part)
{
	VEC_FOREACH(known, &graph->parts)
		if (*known == part)
			return 0;
	return VEC_PUSH(&graph->parts, part) ? list_instructions(graph->counts, part, &graph->instructions) : -ENOMEM;
}

/* A cold part that never ran still has jumps back into the function, so it is read too. */
static int add_label(struct function_graph *graph, uint64_t address)
{
	const struct function *part = image_function(graph->counts->image, address);
	if (!part || part->whole != graph->parts.items[0]->whole)
		return 0;
	return VEC_PUSH(&graph->labels, address) ? add_part(graph, part) : -ENOMEM;
}

/* Jump tables are data, which a trace does not hold, so only the targets that were taken are known. */
static int add_labels_of(struct function_graph *graph, struct code_instruction instruction)
{
	const edge_list *edges = &graph->counts->edges;
	if (instruction.branch == FLOW_CONDITIONAL || instruction.branch == FLOW_JUMP)
		return add_label(graph, instruction.target);
	if (instruction.branch != FLOW_INDIRECT_JUMP)
		return 0;

	int r = 0;
	for (size_t i = edges_from(graph->counts, instruction.address);
	     r == 0 && i < edges->count && edges->items[i].from == instruction.address; i++)
		r = add_label(graph, edges->items[i].to);
	return r;
}

static int compare_labels(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* How often the instruction at `address` was reached by none of the image's jumps and calls. */
static uint64_t other_arrivals(const struct code_counts *counts, uint64_t address)
{
	uint64_t all = executions_at(counts, address);
	return all - MIN(all, arrivals_at(counts, address));
}

static bool runs_on(uint8_t branch)
{
	return branch == FLOW_NO_BRANCH || branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL || branch == FLOW_FAR;
}

static int add_fall_throughs(struct function_graph *graph, edge_list *edges)
{
	const struct code_counts *counts = graph->counts;
	for (size_t i = 0; i < graph->instructions.count; i++)
		if (add_labels_of(graph, graph->instructions.items[i]) < 0)
			return -ENOMEM;
	if (!graph->labels.count)
		return 0;
	VEC_SORT(&graph->labels, compare_labels);

	VEC_FOREACH(instruction, &graph->instructions) {
		uint64_t from = instruction->address, to = from + instruction->size;
		if (!runs_on(instruction->branch) ||
		    !bsearch(&to, graph->labels.items, graph->labels.count, sizeof(to), compare_labels) ||
		    image_function(counts->image, to)->start == to)
			continue;
		/* Fewer than ran the instruction, where it is a call that did not always return. */
		uint64_t count = MIN(executions_at(counts, from), other_arrivals(counts, to));
		if (count && !VEC_PUSH(edges, (struct edge_count){ from, to, count, FLOW_NO_BRANCH }))
			return -ENOMEM;
	}
	return 0;
}

int list_all_edges(const struct code_counts *counts, edge_list *edges)
{
	VEC_FOREACH(edge, &counts->edges)
		if (!VEC_PUSH(edges, *edge))
			return -ENOMEM;

	AUTO(function_graph_free) struct function_graph graph = { .counts = counts };
	VEC_FOREACH(item, &counts->functions) {
		const struct function *function = *item;
		if (function->kind != FUNCTION_NAMED)
			continue;
		struct edge_count entry = { OUTSIDE_IMAGE, function->start, other_arrivals(counts, function->start),
					    FLOW_NO_BRANCH };
		if ((entry.count && !VEC_PUSH(edges, entry)) || add_part(&graph, function) < 0)
			return -ENOMEM;
		if (item < VEC_LAST(&counts->functions) && item[1]->whole == function->whole)
			continue;
		if (add_fall_throughs(&graph, edges) < 0)
			return -ENOMEM;
		graph.parts.count = graph.instructions.count = graph.labels.count = 0;
	}
	return 0;
}
