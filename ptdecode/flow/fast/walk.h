/* SPDX-License-Identifier: MIT */
/*
 * How the slow step moves a lane through the code, one block at a time. Private to fast/. Those that return false or
 * NULL have given up, and set the lane's status.
 */
#pragma once

#include "ptdecode/flow/fast/lane.h"

/* Code that runs this many blocks without needing the trace is probably in a loop. */
enum {
	MAX_DIRECT_BLOCKS = 1 << 14
};

/* Addresses at which no instruction starts. The second stands for all that the filters leave out. */
#define NOWHERE UINT64_MAX
#define OUTSIDE_FILTERS (UINT64_MAX - 1)

static inline bool lane_give_up(struct simd_lane *lane)
{
	if (lane->slow->status != LANE_STARTS_AGAIN)
		lane->slow->status = LANE_GAVE_UP;
	return false;
}

static inline struct graph *lane_graph(const struct simd_lane *lane)
{
	return &lane->slow->cache->graph;
}

static inline node_id lane_node_at(const struct simd_lane *lane, uint64_t ip)
{
	const struct code_view *view = &lane->slow->view;
	return graph_enter(lane_graph(lane), view->space, view->address_bits, ip);
}

/* In the segment. It is right except within the buffer, which holds no packet whose place matters. */
static inline size_t lane_offset(const struct simd_lane *lane)
{
	return (size_t)((lane->slow->input.resume ?: lane->next) - lane->slow->builder.out->segment.bytes);
}

/* Whether there is no code where the flow is. It does not give up. */
bool lane_lacks_code(const struct simd_lane *lane);

/* The nearest slot, from `slot` down, that no POPPED_NODE cancels. */
node_id *stack_skip_popped(node_id *slot);

/* The inner loop's last step was a return that arrived at POPPED_NODE: takes it on to its true target. */
void lane_complete_return(struct simd_lane *lane);

/* Takes up a change to the view's space or address bits. */
bool lane_set_view(struct simd_lane *lane);

/* Goes on at `ip`, in the space that the builder has just found. */
bool lane_enter_space(struct simd_lane *lane, uint64_t ip);

/* After a far transfer to `ip`. */
bool lane_relocate(struct simd_lane *lane, uint64_t ip);

/* The node that is about to run, or NULL after giving up. */
const struct node *lane_current_node(struct simd_lane *lane);

/* Reports that the current node ran. */
void lane_report_block(struct simd_lane *lane, enum branch_outcome outcome, uint64_t to);

/* Runs the current node, and goes on to `to`. */
bool lane_run_node(struct simd_lane *lane, bool taken, node_id to);

/* Runs the current node, whose branch needs no trace. */
bool lane_run_direct_node(struct simd_lane *lane, const struct node *node);

/*
 * Runs blocks until one needs the trace or is a direct branch to `exit_ip`, and returns that one without running it.
 * NULL after giving up.
 */
const struct node *lane_run_to_branch(struct simd_lane *lane, uint64_t exit_ip);

/* Runs up to the instruction at `ip`, which has to come before any that needs the trace. */
bool lane_run_to_address(struct simd_lane *lane, uint64_t ip);

/* builder_tick(), after all that the lane has logged. */
void lane_catch_up_with_clock(struct simd_lane *lane);

/* Runs the current node, whose branch goes to `ip`. */
bool lane_use_tip(struct simd_lane *lane, const struct node *node, uint64_t ip);

/* The flow starts at `ip`, by the packet that was just read. */
bool lane_enable(struct simd_lane *lane, uint64_t ip);

/* gaps.c */

/* For an OVF that was just read. */
bool lane_use_overflow(struct simd_lane *lane);

/* For LANE_UNSIEVED, before any packet is read: passes the gaps that start here. False when there are none. */
bool lane_meet_gaps(struct simd_lane *lane);
