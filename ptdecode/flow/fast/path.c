/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/path.h"

#include "base/macro.h"
#include "ptdecode/flow/calls/brief.h"
#include "ptdecode/flow/core/builder.h"

/* Each of these fills a path and returns the size of its items. */
static size_t write_edges(struct block_path *path, const struct path_draft *draft, const struct graph *graph,
			  const struct plan *plan)
{
	uint32_t *edges = (uint32_t *)path->items;
	if (!draft->count)
		return 0;
	for (unsigned i = 0; i < draft->count; i++)
		edges[path->count++] = draft->edges[i].from << 1 | draft->edges[i].taken;

	/* A TIP ends a token, so only the last block can end in an indirect branch. */
	const struct path_edge *last = &draft->edges[draft->count - 1];
	path->has_target = plan_counts_target(plan, graph->nodes[last->from].kind);
	if (path->has_target)
		edges[path->count] = last->to;
	return (draft->count + path->has_target) * sizeof(*edges);
}

static size_t write_blocks(struct block_path *path, const struct path_draft *draft, const struct graph *graph)
{
	struct flow_block **blocks = (struct flow_block **)path->items;
	for (unsigned i = 0; i < draft->count; i++)
		blocks[path->count++] = graph->blocks[draft->edges[i].from];
	return draft->count * sizeof(*blocks);
}

static size_t write_transfers(struct block_path *path, const uint64_t *paths, const struct path_draft *draft,
			      const struct graph *graph, const struct space *space, flow_transfer_test *is_skippable)
{
	struct flow_brief *briefs = (struct flow_brief *)path->items;
	struct flow_transfer *transfers = path_transfers(path, paths);
	const struct path_edge *last = &draft->edges[draft->count - 1];
	path->returns = last->to == NO_NODE;

	for (const struct path_edge *edge = draft->edges; edge <= last; edge++) {
		struct node_links links = graph->links[edge->from];
		struct flow_transfer *transfer = &transfers[path->count];
		path->instructions += links.instructions;
		path->trailing_instructions += links.instructions;
		path->branches += branch_uses_trace(links.kind);
		if (links_stay_in_function(links, edge->taken) ||
		    !transfer_describe(transfer, graph->blocks[edge->from], edge->taken ? BRANCHED : FELL_THROUGH,
				       graph->nodes[edge->to].ip, space, graph->blocks[edge->to]))
			continue;
		transfer->instructions = TAKE_AND_SET(path->trailing_instructions, 0);

		bool by_tip = edge == last && draft->ends_with_tip;
		struct flow_brief brief = brief_of(transfer, (uint8_t)path->growth, !by_tip, is_skippable);
		brief.instructions = path->instructions;
		brief.branches = path->branches;
		briefs[path->count++] = brief;
		path->is_unusual |= brief.is_unusual;
		if (!path->growth && brief.ends == brief.begins)
			path->jumps_first = -1;
		path->growth = (int8_t)level_after(brief);
	}
	*path_start(path, paths) = graph->nodes[draft->edges->from].ip;
	*path_last_block(path, paths) = graph->blocks[last->from];
	return path->count * sizeof(*briefs);
}

uint32_t path_write(uint64_t *paths, uint32_t index, const struct plan *plan, const struct graph *graph,
		    const struct space *space, const struct path_draft *draft)
{
	struct block_path *path = path_at(paths, index);
	*path = (struct block_path){ 0 };
	size_t size = plan->detail == FLOW_COUNTS ? write_edges(path, draft, graph, plan)
		      : plan->detail == FLOW_CALLS
			      ? write_transfers(path, paths, draft, graph, space, plan->is_skippable)
			      : write_blocks(path, draft, graph);
	return (uint32_t)(ALIGN_UP(sizeof(*path) + size, sizeof(uint64_t)) / sizeof(uint64_t));
}
