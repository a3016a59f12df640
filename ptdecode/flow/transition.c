/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/transition.h"

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/narrator.h"
#include "ptdecode/flow/pages.h"

enum {
	FIRST_TABLE_SIZE = HUGE_PAGE_SIZE / sizeof(struct transition),
	MAX_TABLE_SIZE = 1 << 20,

	/* In 64-bit words. */
	PASSAGE_ROOM = 8 << 20,
	CROWDED_PASSAGES = PASSAGE_ROOM / 8 * 5,
	MAX_PASSAGE = 2 + MAX_MOVES * sizeof(struct flow_hop) / sizeof(uint64_t),
};

/* The blocks that a token passes. */
struct route {
	struct move {
		node_id from;
		node_id to; /* NO_NODE for a return whose call came before the route */
		bool taken;
	} moves[MAX_MOVES];
	unsigned count;
};

bool transitions_init(struct transitions *transitions, enum flow_detail detail)
{
	*transitions = (struct transitions){
		.table = pages_alloc(FIRST_TABLE_SIZE * sizeof(struct transition)),
		.shift = 32 - __builtin_ctz(FIRST_TABLE_SIZE),
		.detail = detail,
		.passages = detail == FLOW_TOTALS ? NULL : pages_alloc(PASSAGE_ROOM * sizeof(uint64_t)),
	};
	return transitions->table && (transitions->passages || detail == FLOW_TOTALS);
}

static size_t table_size(const struct transitions *transitions)
{
	return (size_t)1 << (32 - transitions->shift);
}

void transitions_free(struct transitions *transitions)
{
	pages_free(transitions->table, table_size(transitions) * sizeof(struct transition));
	pages_free(transitions->passages, PASSAGE_ROOM * sizeof(uint64_t));
	*transitions = (struct transitions){ 0 };
}

bool transitions_are_crowded(const struct transitions *transitions)
{
	return transitions->passages_used > CROWDED_PASSAGES;
}

/* The two entries of a cache line form a set. The newcomer takes its own place, and the older one moves over. */
static const struct transition *insert(struct transitions *transitions, const struct transition *transition)
{
	uint32_t index = transition_hash(transition->from, transition->token) >> transitions->shift;
	struct transition *first = &transitions->table[index], *second = &transitions->table[index ^ 1];
	if (first->from) {
		transitions->displaced += second->from != NO_NODE;
		*second = *first;
	}
	*first = *transition;
	return first;
}

void transitions_tidy(struct transitions *transitions)
{
	size_t size = table_size(transitions);
	if (transitions->displaced < size / 16 || size == MAX_TABLE_SIZE)
		return;
	struct transition *old = transitions->table, *grown = pages_alloc(2 * size * sizeof(*grown));
	if (!grown)
		return;

	transitions->table = grown;
	transitions->shift--;
	for (size_t i = 0; i < size; i++)
		if (old[i].from)
			insert(transitions, &old[i]);
	transitions->displaced = 0;
	pages_free(old, size * sizeof(*old));
}

const struct transition *transitions_find_second(struct transitions *transitions, node_id from, uint64_t token)
{
	uint32_t index = transition_hash(from, token) >> transitions->shift;
	struct transition *first = &transitions->table[index], *second = &transitions->table[index ^ 1];
	if (second->from != from || second->token != token)
		return NULL;

	struct transition found = *second;
	*second = *first;
	*first = found;
	return first;
}

/* Where following a token has got to. */
struct walk {
	node_id at;
	node_id pushed[MAX_PEAK + 1];
	unsigned depth;
	unsigned peak;
	unsigned instructions;
	unsigned bits; /* a TNT token, or 0 for a TIP */
};

/* Works out the move from walk->at, and updates the walk's bits and stack. False when the walk cannot go on. */
static bool next_move(struct graph *graph, struct walk *walk, node_id target, struct move *ret)
{
	const struct node *node = graph_node(graph, walk->at);
	*ret = (struct move){ .from = walk->at, .to = target, .taken = node->kind != FLOW_NO_BRANCH };

	if (!node_has_code(node))
		return false;
	if (!branch_uses_trace(node->kind)) {
		ret->to = graph_next(graph, walk->at, ret->taken);
	} else if (!walk->bits) {
		if (node->kind == FLOW_CONDITIONAL)
			return false;
	} else {
		ret->taken = tnt_first_bit(walk->bits);
		walk->bits = tnt_other_bits(walk->bits);
		if (node->kind == FLOW_CONDITIONAL)
			ret->to = graph_next(graph, walk->at, ret->taken);
		else if (node->kind != FLOW_RETURN || !ret->taken)
			return false;
		else if (!walk->depth)
			return true;
		else
			ret->to = walk->pushed[--walk->depth];
	}

	if (node_pushes_return(node)) {
		walk->pushed[walk->depth++] = graph_next(graph, walk->at, false);
		walk->peak = MAX(walk->peak, walk->depth);
	}

	/* What is behind a portal depends on the address space, which only a TIP's token names. */
	bool by_tip = target && branch_uses_trace(node->kind);
	bool leaves_mapping = !by_tip && graph->nodes[ret->to].kind == NODE_PORTAL;
	return ret->to != NO_NODE && !leaves_mapping && walk->peak <= MAX_PEAK;
}

/* Follows the token as far as a transition can, which ends with route->count moves: none when there is no transition.
 */
static void find_route(struct graph *graph, node_id target, struct transition *transition, struct route *route)
{
	struct walk walk = { .at = transition->from, .bits = token_is_tnt(transition->token) ? transition->token : 0 };
	route->count = 0;

	for (unsigned count = 0; count < MAX_MOVES;) {
		struct move *move = &route->moves[count++];
		if (!next_move(graph, &walk, target, move))
			return;
		const struct node *node = &graph->nodes[move->from];
		walk.instructions += node->instructions;
		walk.at = move->to;
		if (walk.instructions > UINT8_MAX)
			return;
		if (!branch_uses_trace(node->kind))
			continue;

		if (walk.depth <= MAX_PUSHES) {
			route->count = count;
			memcpy(transition->stack, walk.pushed, sizeof(transition->stack));
			transition->stack[walk.depth] = walk.at;
			transition->growth = (int8_t)(walk.at ? (int)walk.depth : -1);
			transition->peak = (uint8_t)walk.peak;
			transition->instructions = (uint8_t)walk.instructions;
			transition->left_over = (uint8_t)walk.bits;
		}
		if (!walk.bits || !walk.at)
			return;
	}
}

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

static size_t note_hops(struct passage *passage, const struct route *route, const struct graph *graph,
			const struct space *space)
{
	struct passage_hops *items = (struct passage_hops *)passage->items;
	unsigned instructions = 0;
	for (const struct move *move = route->moves; move < route->moves + route->count; move++) {
		struct flow_block *block = items->last_block = graph->blocks[move->from];
		struct flow_hop *hop = &items->hops[passage->count];
		uint64_t to = graph->nodes[move->to].ip;
		instructions += block->instructions;
		if (hop_describe(hop, block, move->taken ? BRANCHED : FELL_THROUGH, to, space)) {
			hop->instructions = TAKE_AND_SET(instructions, 0);
			passage->count++;
		}
		passage->returns = move->to == NO_NODE;
	}
	passage->trailing_instructions = (uint8_t)instructions;
	return sizeof(*items) + passage->count * sizeof(struct flow_hop);
}

static uint32_t add_passage(struct transitions *transitions, const struct graph *graph, const struct space *space,
			    const struct route *route)
{
	uint32_t index = transitions->passages_used;
	struct passage *passage = passage_at(transitions, index);
	*passage = (struct passage){ 0 };
	size_t size = transitions->detail == FLOW_COUNTS  ? note_moves(passage, route)
		      : transitions->detail == FLOW_CALLS ? note_hops(passage, route, graph, space)
							  : note_blocks(passage, route, graph);
	transitions->passages_used += ALIGN_UP(sizeof(*passage) + size, sizeof(uint64_t)) / sizeof(uint64_t);
	return index;
}

const struct transition *transitions_add(struct transitions *transitions, struct graph *graph,
					 const struct space *space, node_id from, uint64_t token, node_id target)
{
	struct transition transition = { .token = token, .from = from };
	struct route route;
	find_route(graph, target, &transition, &route);
	if (!route.count || transitions->passages_used + 2 * MAX_PASSAGE > PASSAGE_ROOM)
		return NULL;

	if (transitions->passages)
		transition.passage = add_passage(transitions, graph, space, &route);
	return insert(transitions, &transition);
}

void transitions_spread_counts(const struct transitions *transitions, const struct graph *graph)
{
	for (uint32_t index = 0; index < transitions->passages_used;) {
		const struct passage *passage = passage_at(transitions, index);
		const uint32_t *moves = (const uint32_t *)passage->items;
		for (unsigned i = 0; i < passage->count; i++)
			block_count(graph->blocks[moves[i] >> 1], passage->times, moves[i] & 1 ? passage->times : 0);
		index += 1 + (passage->count + 1U) / 2;
	}
}
