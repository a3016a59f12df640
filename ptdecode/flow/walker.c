/* SPDX-License-Identifier: MIT */
/*
 * The fast engine's slow path: it goes one packet and one block at a time. It takes what makes up nearly all real
 * traces, exactly as libipt would, and gives up on anything else, errors included.
 */
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/lane.h"

/* Code that runs this many blocks without needing the trace is probably in a loop. */
enum {
	MAX_FREE_BLOCKS = 1 << 14
};

/* Where no instruction is. */
#define NOWHERE UINT64_MAX

static bool give_up(struct lane *lane)
{
	lane->walker->state = GAVE_UP;
	return false;
}

static struct graph *graph_of(const struct lane *lane)
{
	return &lane->walker->cache->graph;
}

static node_id enter(const struct lane *lane, uint64_t ip)
{
	const struct viewpoint *viewpoint = &lane->walker->viewpoint;
	return graph_enter(graph_of(lane), viewpoint->space, viewpoint->address_bits, ip);
}

static void lower_stack(struct lane *lane)
{
	node_id *stack = lane->walker->stack;
	if (lane->top < stack + STACK_CEILING)
		return;
	memmove(stack + 1, lane->top - STACK_FLOOR + 1, STACK_FLOOR * sizeof(*stack));
	lane->top = stack + STACK_FLOOR;
}

void walker_make_room(struct lane *lane)
{
	struct walker *walker = lane->walker;
	lower_stack(lane);
	if (walker->cache->transitions.plan->detail == FLOW_TOTALS)
		return;

	lane_settle(lane);
	if (!VEC_RESERVE(walker->steps, BURST + 1))
		give_up(lane);
	lane->log = walker->steps->items + walker->steps->count;
}

/* The node that is about to run, or NULL after giving up. */
static const struct node *current_node(struct lane *lane)
{
	struct graph *graph = graph_of(lane);
	if (graph->nodes[*lane->top].kind == NODE_PORTAL)
		*lane->top = enter(lane, graph->nodes[*lane->top].ip);

	const struct node *node = graph_node(graph, *lane->top);
	return node_has_code(node) || give_up(lane) ? node : NULL;
}

static void tell_block(struct lane *lane, enum outcome outcome, uint64_t to)
{
	const struct graph *graph = graph_of(lane);
	struct narrator *narrator = &lane->walker->narrator;
	lane_settle(lane);
	if (graph->blocks)
		narrator_block(narrator, graph->blocks[*lane->top], outcome, to);
	else
		narrator_account(narrator, graph->nodes[*lane->top].instructions);
}

/* Runs the current node, and goes on to `to`. */
static bool move(struct lane *lane, bool taken, node_id to)
{
	struct graph *graph = graph_of(lane);
	if (to == NO_NODE)
		return give_up(lane);
	tell_block(lane, taken ? BRANCHED : FELL_THROUGH, graph->nodes[to].ip);

	if (node_pushes_return(&graph->nodes[*lane->top])) {
		*lane->top = graph_next(graph, *lane->top, false);
		lane_move_top(lane, 1, 1);
		lower_stack(lane);
	}
	*lane->top = to;
	return true;
}

static bool move_freely(struct lane *lane, const struct node *node)
{
	bool taken = node->kind != FLOW_NO_BRANCH;
	return move(lane, taken, graph_next(graph_of(lane), *lane->top, taken));
}

/*
 * Runs blocks until one needs the trace or is a direct branch to `exit_ip`, and returns that one without running it.
 * NULL after giving up.
 */
static const struct node *run_to_branch(struct lane *lane, uint64_t exit_ip)
{
	for (unsigned count = 0; count < MAX_FREE_BLOCKS; count++) {
		const struct node *node = current_node(lane);
		if (!node || branch_uses_trace(node->kind) ||
		    (node->kind != FLOW_NO_BRANCH && node_next_ip(node, true) == exit_ip))
			return node;
		if (!move_freely(lane, node))
			return NULL;
	}
	give_up(lane);
	return NULL;
}

/* Runs the part of the current node that comes before `ip`, if an instruction of it starts there. */
static bool run_part(struct lane *lane, const struct node *node, uint64_t ip)
{
	union block_draft part;
	if (ip - node->ip >= node->length || !graph_scan(graph_of(lane), *lane->top, ip, &part.block) ||
	    part.block.end != ip)
		return false;
	lane_settle(lane);
	narrator_draft(&lane->walker->narrator, &part.block, FELL_THROUGH, ip);
	return true;
}

/* Runs up to the instruction at `ip`, which has to come before any that needs the trace. */
static bool run_to_address(struct lane *lane, uint64_t ip)
{
	for (unsigned count = 0; count < MAX_FREE_BLOCKS && *lane->top != NO_NODE; count++) {
		if (graph_of(lane)->nodes[*lane->top].ip == ip)
			return true;
		const struct node *node = current_node(lane);
		if (!node)
			return false;
		if (run_part(lane, node, ip))
			return true;
		if (branch_uses_trace(node->kind) || !move_freely(lane, node))
			break;
	}
	return give_up(lane);
}

static void catch_up_with_clock(struct lane *lane)
{
	lane_settle(lane);
	narrator_tick(&lane->walker->narrator);
}

static bool use_tip(struct lane *lane, const struct node *node, uint64_t ip)
{
	return node->kind == FLOW_CONDITIONAL ? give_up(lane) : move(lane, true, enter(lane, ip));
}

/* The CPU may hold a TIP back until it has filled the TNT that it was working on. */
static bool use_deferred_tip(struct lane *lane, const struct node *node)
{
	struct walker *walker = lane->walker;
	uint8_t core_ratio = walker->narrator.clock.core_ratio;

	struct packet packet;
	if (lane_read_deferred(lane, &packet) != PACKET_OK || packet.type != PACKET_TIP ||
	    packet.extra == IP_SUPPRESSED || walker->narrator.clock.core_ratio != core_ratio)
		return give_up(lane);
	catch_up_with_clock(lane);
	return use_tip(lane, node, packet.value);
}

/* Goes as far as one branch, with bits in the lane. */
static void use_bit(struct lane *lane)
{
	const struct node *node = run_to_branch(lane, NOWHERE);
	if (!node)
		return;

	bool taken = lane->bits >> 31;
	if (node->kind == FLOW_CONDITIONAL) {
		move(lane, taken, graph_next(graph_of(lane), *lane->top, taken));
		lane_drop_bits(lane, 1);
	} else if (node->kind != FLOW_RETURN) {
		use_deferred_tip(lane, node);
	} else if (taken && move(lane, true, lane->top[-1])) {
		lane_move_top(lane, -1, 0);
		lane_drop_bits(lane, 1);
	} else {
		give_up(lane);
	}
}

/* A TNT or TIP that came after other packets goes back to the inner loop. One that `was_next` has been there. */
static bool use_branch_packet(struct lane *lane, const struct packet *packet, bool was_next)
{
	if (packet->extra == 0 || !lane->walker->tracing)
		return give_up(lane); /* 0 is a TNT with no bits, or a TIP with no address */

	/* The blocks before the one that uses a packet still belong to the earlier time. */
	if (narrator_minds_the_clock(&lane->walker->narrator)) {
		if (!run_to_branch(lane, NOWHERE))
			return false;
		catch_up_with_clock(lane);
	}

	if (packet->type == PACKET_TIP && was_next) {
		const struct node *node = run_to_branch(lane, NOWHERE);
		return node && use_tip(lane, node, packet->value);
	}
	if (packet->type == PACKET_TNT && packet->size > 1)
		lane_feed_long_tnt(lane, packet);
	else
		lane->next -= packet->size;
	return true;
}

static bool set_view(struct lane *lane)
{
	struct walker *walker = lane->walker;
	struct viewpoint *viewpoint = &walker->viewpoint;
	uint64_t salt = cache_salt(walker->cache, viewpoint->space, viewpoint->address_bits);
	if (!salt)
		return give_up(lane);

	/* The CPU's return stack holds addresses, which now mean other code. */
	if (salt != viewpoint->salt)
		for (node_id *slot = lane->top - 1; *slot != NO_NODE && lane->top - slot <= RETURN_STACK_DEPTH; slot--)
			*slot = graph_portal(graph_of(lane), graph_of(lane)->nodes[*slot].ip);
	viewpoint->salt = salt;
	return true;
}

static size_t offset_of(const struct lane *lane)
{
	return (size_t)(lane->next - lane->walker->narrator.out->segment.bytes);
}

static bool enable(struct lane *lane, const struct packet *packet)
{
	struct walker *walker = lane->walker;
	if (walker->tracing || packet->extra == IP_SUPPRESSED)
		return give_up(lane);
	narrator_enabled(&walker->narrator, offset_of(lane), packet->value);
	walker->tracing = true;
	walker->viewpoint.space = walker->narrator.space;
	*lane->top = enter(lane, packet->value);
	return set_view(lane);
}

static void stop_tracing(struct lane *lane)
{
	lane->walker->tracing = false;
	*lane->top = NO_NODE;
}

static bool disable(struct lane *lane, const struct packet *packet)
{
	struct narrator *narrator = &lane->walker->narrator;
	const struct pt_config *config = &narrator->plan->libipt;
	bool has_ip = packet->extra != IP_SUPPRESSED;
	if (!has_ip && config->errata.skl014 && config->addr_filter.config.addr_cfg)
		return give_up(lane);

	const struct node *node = run_to_branch(lane, has_ip ? packet->value : NOWHERE);
	if (!node || (!has_ip && node->kind != FLOW_FAR))
		return give_up(lane);
	catch_up_with_clock(lane);
	tell_block(lane, outcome_of_leaving(node->kind, node_next_ip(node, false), packet->value), packet->value);
	narrator_event(narrator, FLOW_EVENT_DISABLED, packet->value, 0);
	stop_tracing(lane);
	return true;
}

static bool interrupt(struct lane *lane, const struct packet *fup)
{
	struct narrator *narrator = &lane->walker->narrator;
	struct packet packet;
	if (fup->extra == IP_SUPPRESSED || !run_to_address(lane, fup->value) ||
	    lane_read_packet(lane, &packet) != PACKET_OK)
		return give_up(lane);

	bool goes_on = packet.type == PACKET_TIP && packet.extra != IP_SUPPRESSED;
	if (!goes_on && packet.type != PACKET_TIP_PGD)
		return give_up(lane);
	/* Under erratum SKD022 it may be a VM entry instead, which is not for this engine. */
	if (!goes_on && narrator->plan->libipt.errata.skd022 &&
	    graph_node(graph_of(lane), enter(lane, fup->value))->kind == NODE_UNUSABLE)
		return give_up(lane);

	catch_up_with_clock(lane);
	narrator_interrupted(narrator, offset_of(lane), fup->value, goes_on ? packet.value : 0);
	if (goes_on)
		*lane->top = enter(lane, packet.value);
	else
		stop_tracing(lane);
	return true;
}

static void finish(struct lane *lane)
{
	struct walker *walker = lane->walker;
	const struct segment *segment = &walker->narrator.out->segment;
	if ((walker->tracing && *lane->top == NO_NODE) || lane->fall > RETURN_STACK_DEPTH) {
		give_up(lane);
		return;
	}
	if (walker->tracing && segment->has_end_ip && !run_to_address(lane, segment->end_ip))
		return;
	lane_settle(lane);
	lane_count_steps(lane);
	narrator_end(&walker->narrator, walker->tracing);
	walker->state = ARRIVED;
}

static bool use_packet(struct lane *lane, const struct packet *packet, bool was_next)
{
	struct walker *walker = lane->walker;
	switch (packet->type) {
	case PACKET_TNT:
	case PACKET_TIP:
		return use_branch_packet(lane, packet, was_next);
	case PACKET_TIP_PGE:
		return enable(lane, packet);
	case PACKET_TIP_PGD:
		return disable(lane, packet);
	case PACKET_FUP:
		return interrupt(lane, packet);
	case PACKET_MODE_EXEC:
		walker->viewpoint.address_bits = (uint8_t)packet->value;
		return !walker->tracing || give_up(lane);
	case PACKET_PIP:
		walker->narrator.next_in_guest = packet->extra;
		return !walker->tracing || give_up(lane);
	case PACKET_VMCS:
	case PACKET_STOP:
		return !walker->tracing || give_up(lane);
	default:
		return give_up(lane);
	}
}

/* Uses the next packet, and those after it for as long as tracing is off. */
static void use_packets(struct lane *lane)
{
	const uint8_t *start = lane->next;
	struct packet packet;
	enum packet_status status;
	while ((status = lane_read_packet(lane, &packet)) == PACKET_OK) {
		if (!use_packet(lane, &packet, lane->next - packet.size == start))
			return;
		if (lane->walker->tracing) {
			lane_sift(lane);
			return;
		}
	}
	if (status == PACKET_END)
		finish(lane);
	else
		give_up(lane);
}

void walker_step(struct lane *lane)
{
	const struct node *node = &graph_of(lane)->nodes[*lane->top];
	node_id behind_portal = node->kind == NODE_PORTAL ? enter(lane, node->ip) : *lane->top;
	if (behind_portal != *lane->top)
		*lane->top = behind_portal;
	else if (lane->bit_count)
		use_bit(lane);
	else
		use_packets(lane);
}

void walker_start(struct lane *lane)
{
	struct walker *walker = lane->walker;
	struct narrator *narrator = &walker->narrator;
	const struct segment *segment = &narrator->out->segment;
	struct packet_reader reader = { .next = segment->bytes, .end = segment->bytes + segment->size };

	/* With the kernel traced, threads change at no packet that this engine stops for. */
	struct psb_header header;
	if ((narrator->plan->setup->traces_kernel && !narrator->context_is_fixed) ||
	    (segment->asides && segment->asides->need_libipt) ||
	    psb_header_read(&reader, &narrator->clock, &header) != PACKET_OK || !can_be_salted(reader.last_ip)) {
		give_up(lane);
		return;
	}
	narrator_header(narrator, &header);

	walker->state = WALKING;
	walker->tracing = header.tracing;
	walker->viewpoint = (struct viewpoint){ .space = narrator->space, .address_bits = header.address_bits };
	feed_start(&walker->feed, reader.end);
	walker->uncounted.count = 0;
	walker->steps = plan_is_ordered(narrator->plan) ? &narrator->out->steps : &walker->uncounted;
	walker->stack[STACK_FLOOR - 1] = NO_NODE;
	*lane = (struct lane){
		.next = reader.next,
		.last_ip = reader.last_ip,
		.top = walker->stack + STACK_FLOOR,
		.log = walker->steps->items,
		.walker = walker,
	};
	*lane->top = header.tracing ? enter(lane, header.ip) : NO_NODE;
	set_view(lane);
}
