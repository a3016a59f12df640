/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/walk.h"

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/core/resync.h"

static void lower_stack(struct simd_lane *lane)
{
	node_id *stack = lane->slow->stack;
	if (lane->top < stack + STACK_CEILING)
		return;
	memmove(stack + 1, lane->top - STACK_FLOOR + 1, STACK_FLOOR * sizeof(*stack));
	lane->top = stack + STACK_FLOOR;
}

node_id *stack_skip_popped(node_id *slot)
{
	for (unsigned owed = 0; *slot != NO_NODE && (owed || *slot == POPPED_NODE); slot--)
		owed += *slot == POPPED_NODE ? 1 : -1;
	return slot;
}

void lane_complete_return(struct simd_lane *lane)
{
	lane_move_top(lane, (int)(stack_skip_popped(lane->top) - lane->top), 0);
}

void lane_make_room(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	if (*lane->top == POPPED_NODE)
		lane_complete_return(lane);
	lower_stack(lane);
	if (slow->cache->transitions.plan->detail == FLOW_TOTALS)
		return;

	lane_flush_log(lane);
	/* A vector loop writes whole vectors of steps. */
	if (!VEC_RESERVE(slow->steps, BURST + 1 + AVX512_LANES))
		lane_give_up(lane);
	lane->log = slow->steps->items + slow->steps->count;
}

bool lane_set_view(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	struct code_view *view = &slow->view;
	uint64_t asid = asid_of(slow->cache, view->space, view->address_bits);
	if (!asid)
		return lane_give_up(lane);

	/* The CPU's return stack holds addresses, which may mean other code in the new address space. */
	if (asid != view->asid)
		for (node_id *slot = lane->top - 1; *slot != NO_NODE && lane->top - slot <= RETURN_STACK_DEPTH; slot--)
			if (*slot != POPPED_NODE)
				*slot = graph_external(lane_graph(lane), lane_graph(lane)->nodes[*slot].ip);
	view->asid = asid;
	return true;
}

bool lane_enter_space(struct simd_lane *lane, uint64_t ip)
{
	struct slow_state *slow = lane->slow;
	bool is_same = TAKE_AND_SET(slow->view.space, slow->builder.space) == slow->builder.space;
	*lane->top = lane_node_at(lane, ip);
	return is_same || lane_set_view(lane);
}

bool lane_relocate(struct simd_lane *lane, uint64_t ip)
{
	if (!lane->slow->builder.follows_kernel)
		return true;
	builder_locate(&lane->slow->builder);
	return lane_enter_space(lane, ip);
}

bool lane_lacks_code(const struct simd_lane *lane)
{
	const struct node *node = graph_node(lane_graph(lane), *lane->top);
	return !node_has_code(node) && *lane->top > OFF_NODE && !resync_has_code(&lane->slow->builder, node->ip);
}

const struct node *lane_current_node(struct simd_lane *lane)
{
	struct graph *graph = lane_graph(lane);
	if (graph->nodes[*lane->top].kind == NODE_EXTERNAL)
		*lane->top = lane_node_at(lane, graph->nodes[*lane->top].ip);

	const struct node *node = graph_node(graph, *lane->top);
	if (node_has_code(node))
		return node;

	struct slow_state *slow = lane->slow;
	if (slow->kind != LANE_UNSIEVED && lane_lacks_code(lane)) {
		slow->kind = LANE_UNSIEVED;
		slow->status = LANE_STARTS_AGAIN;
	}
	lane_give_up(lane);
	return NULL;
}

void lane_report_block(struct simd_lane *lane, enum branch_outcome outcome, uint64_t to)
{
	const struct graph *graph = lane_graph(lane);
	struct result_builder *builder = &lane->slow->builder;
	lane_flush_log(lane);
	const struct node *node = &graph->nodes[*lane->top];
	lane->slow->gaps.resume_ip = node->kind == FLOW_FAR ? node_next_ip(node, false) : 0;
	if (graph->blocks)
		builder_block(builder, graph->blocks[*lane->top], outcome, to);
	else
		builder_account(builder, node->instructions);
}

/* Puts `entry` on the stack in place of the current node, which the caller then sets. */
static void push(struct simd_lane *lane, node_id entry)
{
	*lane->top = entry;
	lane_move_top(lane, 1, 1);
	lower_stack(lane);
}

bool lane_run_node(struct simd_lane *lane, bool taken, node_id to)
{
	struct graph *graph = lane_graph(lane);
	if (to == NO_NODE)
		return lane_give_up(lane);
	if (branch_uses_trace(graph->nodes[*lane->top].kind))
		lane_count_branch(lane);
	lane_report_block(lane, taken ? BRANCHED : FELL_THROUGH, graph->nodes[to].ip);

	if (node_pushes_return(&graph->nodes[*lane->top]))
		push(lane, graph_next(graph, *lane->top, false));
	*lane->top = to;
	return true;
}

bool lane_run_direct_node(struct simd_lane *lane, const struct node *node)
{
	bool taken = node->kind != FLOW_NO_BRANCH;
	if (!lane_run_node(lane, taken, graph_next(lane_graph(lane), *lane->top, taken)))
		return false;
	if (node->kind != FLOW_JUMP || !builder_switches_at(&lane->slow->builder, node_next_ip(node, true)))
		return true;
	builder_switch(&lane->slow->builder);
	return lane_enter_space(lane, node_next_ip(node, true));
}

static bool branches_to(const struct simd_lane *lane, const struct node *node, uint64_t ip)
{
	uint64_t target = node_next_ip(node, true);
	return ip == OUTSIDE_FILTERS ? builder_leaves_filters(&lane->slow->builder, node_next_ip(node, false), target)
				     : target == ip;
}

const struct node *lane_run_to_branch(struct simd_lane *lane, uint64_t exit_ip)
{
	for (unsigned count = 0; count < MAX_DIRECT_BLOCKS; count++) {
		const struct node *node = lane_current_node(lane);
		if (!node || branch_uses_trace(node->kind) ||
		    (node->kind != FLOW_NO_BRANCH && branches_to(lane, node, exit_ip)))
			return node;
		if (!lane_run_direct_node(lane, node))
			return NULL;
	}
	lane_give_up(lane);
	return NULL;
}

/* Runs the part of the current node that comes before `ip`, if an instruction of it starts there. */
static bool run_part(struct simd_lane *lane, const struct node *node, uint64_t ip)
{
	union block_draft part;
	if (ip - node->ip >= node->length || !graph_scan(lane_graph(lane), *lane->top, ip, &part.block) ||
	    part.block.end != ip)
		return false;
	lane_flush_log(lane);
	builder_draft(&lane->slow->builder, &part.block, FELL_THROUGH, ip);
	return true;
}

bool lane_run_to_address(struct simd_lane *lane, uint64_t ip)
{
	for (unsigned count = 0; count<MAX_DIRECT_BLOCKS && * lane->top> OFF_NODE; count++) {
		if (lane_graph(lane)->nodes[*lane->top].ip == ip)
			return true;
		const struct node *node = lane_current_node(lane);
		if (!node)
			return false;
		if (run_part(lane, node, ip))
			return true;
		if (branch_uses_trace(node->kind) || !lane_run_direct_node(lane, node))
			break;
	}
	return lane_give_up(lane);
}

void lane_catch_up_with_clock(struct simd_lane *lane)
{
	lane_flush_log(lane);
	builder_tick(&lane->slow->builder);
}

bool lane_use_tip(struct simd_lane *lane, const struct node *node, uint64_t ip)
{
	node_id to = lane_node_at(lane, ip);
	if (node->kind == FLOW_CONDITIONAL || !lane_run_node(lane, true, to))
		return lane_give_up(lane);
	if (node->kind == FLOW_RETURN) {
		push(lane, POPPED_NODE);
		*lane->top = to;
	}
	return node->kind != FLOW_FAR || lane_relocate(lane, ip);
}

bool lane_enable(struct simd_lane *lane, uint64_t ip)
{
	lane_flush_log(lane);
	builder_enabled(&lane->slow->builder, lane_offset(lane), ip);
	return lane_enter_space(lane, ip);
}
