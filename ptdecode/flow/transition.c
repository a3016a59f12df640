/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/transition.h"

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/pages.h"

enum {
	FIRST_TABLE_SIZE = HUGE_PAGE_SIZE / sizeof(struct transition),
	MAX_TABLE_SIZE = 1 << 20,
	MAX_PROBES = 8,

	/* In 64-bit words. */
	PASSAGE_ROOM = 8 << 20,
	CROWDED_PASSAGES = PASSAGE_ROOM / 8 * 5,
	MAX_PASSAGE = 2 + MAX_MOVES * sizeof(struct flow_hop) / sizeof(uint64_t),
};

bool transitions_init(struct transitions *transitions, struct block_store *store, const struct plan *plan)
{
	enum flow_detail detail = plan->detail;
	*transitions = (struct transitions){
		.table = pages_alloc(MAX_TABLE_SIZE * sizeof(struct transition)),
		.shift = 32 - __builtin_ctz(FIRST_TABLE_SIZE),
		.plan = plan,
		.passages = detail == FLOW_TOTALS
				    ? NULL
				    : block_store_table(store, STORE_PASSAGES, PASSAGE_ROOM * sizeof(uint64_t)),
	};
	return transitions->table && (transitions->passages || detail == FLOW_TOTALS);
}

static size_t table_size(const struct transitions *transitions)
{
	return (size_t)1 << (32 - transitions->shift);
}

void transitions_free(struct transitions *transitions)
{
	pages_free(transitions->table, MAX_TABLE_SIZE * sizeof(struct transition));
	*transitions = (struct transitions){ 0 };
}

bool transitions_are_crowded(const struct transitions *transitions)
{
	return transitions->passages_used > CROWDED_PASSAGES;
}

bool transitions_are_many(const struct transitions *transitions)
{
	return table_size(transitions) > FIRST_TABLE_SIZE;
}

/* The token's entry if it is near its first place; or else a free one, or the furthest. */
static struct transition *probe(const struct transitions *transitions, struct token token, uint32_t place)
{
	struct transition *entry = &transitions->table[place];
	for (unsigned i = 1; i < MAX_PROBES && entry->key && !transition_is_for(entry, token); i++)
		entry = &transitions->table[(place + i) & (table_size(transitions) - 1)];
	return entry;
}

/* In place, which halves the memory that is touched. Entries move up, so the highest go first. */
void transitions_tidy(struct transitions *transitions)
{
	size_t size = table_size(transitions);
	if (transitions->count < size / 8 * 5 || size == MAX_TABLE_SIZE)
		return;

	transitions->shift--;
	for (struct transition *entry = transitions->table + size; entry-- > transitions->table;) {
		struct transition moved = *entry;
		struct token token = { moved.tip, TAKE_AND_SET(entry->key, 0) };
		if (token.key)
			*probe(transitions, token, token_place(token, transitions->shift)) = moved;
	}
}

/* The gap is all zeroes, which read as empty passages. */
void transitions_seal(struct transitions *transitions)
{
	if (transitions->passages_used > transitions->passages_sealed)
		transitions->passages_sealed = transitions->passages_used += MAX_MOVES;
}

/* Where following a token has got to. */
struct walk {
	struct graph *graph;
	const struct viewpoint *viewpoint;
	struct token token;
	unsigned bit_count;

	node_id at;
	node_id pushed[MAX_PEAK + 1];
	unsigned depth;
	unsigned peak;
	unsigned instructions;
	unsigned used; /* as in struct effect */
};

/* Works out the move from walk->at, and updates what the walk has used and pushed. False when it cannot go on. */
static bool next_move(struct walk *walk, struct move *ret)
{
	struct graph *graph = walk->graph;
	const struct node *node = graph_node(graph, walk->at);
	*ret = (struct move){ .from = walk->at, .taken = node->kind != FLOW_NO_BRANCH };

	if (!node_has_code(node))
		return false;
	if (!branch_uses_trace(node->kind)) {
		ret->to = graph_next(graph, walk->at, ret->taken);
	} else if (walk->used == walk->bit_count) {
		if (node->kind == FLOW_CONDITIONAL)
			return false;
		const struct viewpoint *viewpoint = walk->viewpoint;
		ret->to = graph_enter(graph, viewpoint->space, viewpoint->address_bits,
				      walk->token.tip ^ viewpoint->salt);
		walk->used |= USED_TIP;
	} else {
		ret->taken = walk->token.key >> (walk->bit_count - ++walk->used) & 1;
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

	graph_prefetch(graph, ret->to);

	/* What is behind a portal depends on the address space, which only a token with a TIP names. */
	bool leaves_mapping = !(walk->used & USED_TIP) && graph->nodes[ret->to].kind == NODE_PORTAL;
	return ret->to != NO_NODE && !leaves_mapping && walk->peak <= MAX_PEAK;
}

/* Follows the token as far as a transition can, which is for route->count moves: none when there is no transition. */
static void find_route(struct walk *walk, struct transition *transition, struct route *route)
{
	unsigned all = walk->bit_count | (walk->token.tip ? USED_TIP : 0);
	route->count = 0;

	for (unsigned count = 0; count < MAX_MOVES && walk->used != all && walk->at;) {
		struct move *move = &route->moves[count++];
		if (!next_move(walk, move))
			return;
		const struct node *node = &walk->graph->nodes[move->from];
		walk->instructions += node->instructions;
		walk->at = move->to;
		if (walk->instructions > UINT8_MAX)
			return;
		if (!branch_uses_trace(node->kind) || walk->depth > MAX_PUSHES)
			continue;

		route->count = count;
		route->ends_with_tip = walk->used & USED_TIP;
		memcpy(transition->stack, walk->pushed, sizeof(transition->stack));
		transition->stack[walk->depth] = walk->at;
		transition->effect = (struct effect){
			.instructions = (uint8_t)walk->instructions,
			.growth = (int8_t)(walk->at ? (int)walk->depth : -1),
			.peak = (uint8_t)walk->peak,
			.used = (uint8_t)walk->used,
		};
	}
}

static bool work_out(struct transitions *transitions, struct graph *graph, const struct viewpoint *viewpoint,
		     struct token token, struct transition *ret)
{
	struct walk walk = {
		.graph = graph,
		.viewpoint = viewpoint,
		.token = token,
		.bit_count = 31 - (unsigned)__builtin_clz(token_bits(token)),
		.at = token_node(token),
	};
	struct route route;
	*ret = (struct transition){ .tip = token.tip, .key = token.key };
	find_route(&walk, ret, &route);
	if (!route.count || transitions->passages_used + 2 * MAX_PASSAGE > PASSAGE_ROOM)
		return false;

	if (transitions->passages) {
		ret->passage = transitions->passages_used;
		transitions->passages_used += passage_write(passage_at(transitions->passages, ret->passage),
							    transitions->plan, graph, viewpoint->space, &route);
	}
	return true;
}

const struct transition *transitions_get(struct transitions *transitions, struct graph *graph,
					 const struct viewpoint *viewpoint, struct token token)
{
	if (!token.tip && token_bits(token) == NO_BITS)
		return NULL;

	/* The node is as likely to be out of the processor's cache as the entries are. */
	graph_prefetch(graph, token_node(token));
	uint32_t place = token_place(token, transitions->shift);
	struct transition *first = &transitions->table[place], *entry = probe(transitions, token, place);
	struct transition transition = *entry;
	if (!transition_is_for(entry, token) && !work_out(transitions, graph, viewpoint, token, &transition))
		return NULL;

	transitions->count += !entry->key;
	*entry = *first;
	*first = transition;
	return first;
}

void transitions_spread_counts(const struct transitions *transitions, const struct graph *graph)
{
	for (uint32_t index = 0; index < transitions->passages_used;) {
		const struct passage *passage = passage_at(transitions->passages, index);
		const uint32_t *moves = (const uint32_t *)passage->items;
		for (unsigned i = 0; i < passage->count; i++)
			block_count(graph->blocks[moves[i] >> 1], passage->times, moves[i] & 1 ? passage->times : 0);
		index += 1 + (passage->count + 1U) / 2;
	}
}
