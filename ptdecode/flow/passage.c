/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/passage.h"

#include "base/macro.h"
#include "ptdecode/flow/narrator.h"

/* Each of these fills a passage and returns the size of its items. */
static size_t note_moves(struct passage *passage, const struct route *route)
{
	uint32_t *moves = (uint32_t *)passage->items;
	for (unsigned i = 0; i < route->count; i++)
		moves[passage->count++] = route->moves[i].from << 1 | route->moves[i].taken;
	return route->count * sizeof(*moves);
}

static size_t note_blocks(struct passage *passage, const struct route *route, const struct graph *graph)
{
	struct flow_block **blocks = (struct flow_block **)passage->items;
	for (unsigned i = 0; i < route->count; i++)
		blocks[passage->count++] = graph->blocks[route->moves[i].from];
	return route->count * sizeof(*blocks);
}

/* A call or return that the CPU's stack does not follow is never routine. */
static void note_nesting(struct nesting *nesting, const struct node *node, const struct flow_hop *hop, bool by_tip)
{
	enum flow_branch branch = hop->branched ? hop->from->branch : FLOW_NO_BRANCH;
	if (branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL) {
		nesting->is_routine &= node_pushes_return(node);
		nesting->growth++;
	} else if (branch == FLOW_RETURN) {
		nesting->is_routine &= !by_tip;
		nesting->growth--;
	} else if (!nesting->growth) {
		nesting->jumps_first = -1;
	}
	nesting->changes_stack = nesting->growth || nesting->jumps_first;
}

static size_t note_hops(struct passage *passage, const struct route *route, const struct graph *graph,
			const struct space *space, flow_hop_test *is_routine)
{
	struct flow_hop *hops = (struct flow_hop *)passage->items;
	const struct move *last = &route->moves[route->count - 1];
	passage->returns = last->to == NO_NODE;
	passage->nesting.is_routine = true;

	for (const struct move *move = route->moves; move <= last; move++) {
		struct flow_block *block = graph->blocks[move->from];
		struct flow_hop *hop = &hops[passage->count];
		passage->instructions += block->instructions;
		passage->trailing_instructions += block->instructions;
		if (!hop_describe(hop, block, move->taken ? BRANCHED : FELL_THROUGH, graph->nodes[move->to].ip, space))
			continue;

		hop->instructions = TAKE_AND_SET(passage->trailing_instructions, 0);
		passage->count++;
		passage->nesting.is_routine &= is_routine && is_routine(hop);
		note_nesting(&passage->nesting, &graph->nodes[move->from], hop, move == last && route->ends_with_tip);
	}
	*passage_last_block(passage) = graph->blocks[last->from];
	return passage->count * sizeof(*hops) + sizeof(struct flow_block *);
}

uint32_t passage_write(struct passage *ret, const struct plan *plan, const struct graph *graph,
		       const struct space *space, const struct route *route)
{
	*ret = (struct passage){ 0 };
	size_t size = plan->detail == FLOW_COUNTS  ? note_moves(ret, route)
		      : plan->detail == FLOW_CALLS ? note_hops(ret, route, graph, space, plan->is_routine)
						   : note_blocks(ret, route, graph);
	return (uint32_t)(ALIGN_UP(sizeof(*ret) + size, sizeof(uint64_t)) / sizeof(uint64_t));
}
