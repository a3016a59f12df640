/* SPDX-License-Identifier: MIT */
/*
 * Writes to CR3. They steer nothing, but libipt binds each PIP to one, or to a far branch, and a TIP.PGD without an
 * address to the first that has no PIP. The fast engine passes a PIP only where libipt could bind it.
 */
#include "ptdecode/flow/fast/lane.h"

enum {
	MAX_BLOCKS_AHEAD = 64
};

static unsigned count_in_node(const struct graph *graph, node_id id, uint64_t stop_ip)
{
	union block_draft draft;
	const struct flow_block *block = &draft.block;
	if (!(graph->nodes[id].ip >> 63) || !graph_scan(graph, id, stop_ip, &draft.block))
		return 0;

	unsigned count = 0;
	uint64_t ip = block->ip;
	for (unsigned i = 0; i < block->instructions; ip += block->sizes[i++]) {
		const uint8_t *code;
		count += mapping_code(block->mapping, ip, &code) >= block->sizes[i] &&
			 instruction_writes_cr3(code, block->sizes[i]);
	}
	return count;
}

int lane_count_cr3_writes(const struct simd_lane *lane, uint64_t stop_ip)
{
	struct graph *graph = &lane->slow->cache->graph;
	const struct code_view *view = &lane->slow->view;
	int count = 0;
	node_id id = *lane->top;
	for (unsigned blocks = 0; blocks < MAX_BLOCKS_AHEAD; blocks++) {
		if (graph->nodes[id].kind == NODE_EXTERNAL)
			id = graph_enter(graph, view->space, view->address_bits, graph->nodes[id].ip);
		const struct node *node = graph_node(graph, id);
		if (node->ip == stop_ip)
			return count;
		if (!node_has_code(node))
			break;
		count += (int)count_in_node(graph, id, stop_ip);
		if (branch_uses_trace(node->kind) || stop_ip - node->ip < node->length)
			return count;
		id = graph_next(graph, id, node->kind != FLOW_NO_BRANCH);
	}
	return -1;
}
