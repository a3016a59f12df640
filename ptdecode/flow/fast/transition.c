/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/transition.h"

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/core/builder.h"
#include "ptdecode/flow/pages.h"

enum {
	FIRST_TABLE_SIZE = HUGE_PAGE_SIZE / sizeof(struct transition),
	MAX_TABLE_SIZE = 1 << 20,
	MAX_PROBES = 16,

	/* In 64-bit words. */
	MAX_PATH_WORDS = 1 + MAX_PATH_BLOCKS,
};

bool transitions_init(struct transitions *transitions, struct block_store *store, const struct plan *plan)
{
	enum flow_detail detail = plan->detail;
	*transitions = (struct transitions){
		.table = pages_alloc(MAX_TABLE_SIZE * sizeof(struct transition)),
		.shift = 32 - __builtin_ctz(FIRST_TABLE_SIZE),
		.plan = plan,
		.paths = detail == FLOW_TOTALS ? NULL
					       : block_store_table(store, path_table_words(detail) * sizeof(uint64_t)),
	};
	return transitions->table && (transitions->paths || detail == FLOW_TOTALS);
}

static size_t table_size(const struct transitions *transitions)
{
	return (size_t)1 << (32 - transitions->shift);
}

void transitions_free(struct transitions *transitions)
{
	pages_free(transitions->table, MAX_TABLE_SIZE * sizeof(struct transition));
	call_counts_free(&transitions->call_counts);
	*transitions = (struct transitions){ 0 };
}

bool transitions_are_nearly_full(const struct transitions *transitions)
{
	return (transitions->paths && transitions->paths_used > path_room(transitions->plan->detail) / 8 * 5) ||
	       call_counts_are_nearly_full(&transitions->call_counts);
}

bool transitions_are_many(const struct transitions *transitions)
{
	return table_size(transitions) > FIRST_TABLE_SIZE;
}

static struct transition *home_slot(const struct transitions *transitions, struct token token)
{
	return &transitions->table[token_slot(token, transitions->shift)];
}

/* The slots that a token is looked for in, by number: its home, the other in that cache line, then the next lines. */
static struct transition *nth_slot(const struct transitions *transitions, uint32_t home, unsigned n)
{
	return &transitions->table[((home ^ (n & 1)) + (n & ~1U)) & (table_size(transitions) - 1)];
}

static bool ends_search(const struct transition *entry, struct token token)
{
	return !entry->key | transition_is_for(entry, token);
}

/* The token's entry; or else a free slot, or the furthest that was tried. */
static struct transition *probe(const struct transitions *transitions, struct token token)
{
	uint32_t home = token_slot(token, transitions->shift);
	struct transition *entry = &transitions->table[home];
	for (unsigned n = 1; n < MAX_PROBES && !ends_search(entry, token); n++)
		entry = nth_slot(transitions, home, n);
	return entry;
}

/* Doubles the table in place, which halves the memory that is touched. Entries move up, so the highest go first. */
void transitions_grow(struct transitions *transitions)
{
	size_t size = table_size(transitions);
	/* A fuller table has more tokens away from home, but a larger one fits no cache and takes longer to clear. */
	size_t enough = size / 16 * (size < MAX_TABLE_SIZE / 2 ? 6 : 10);
	if (transitions->count < enough || size == MAX_TABLE_SIZE)
		return;

	transitions->shift--;
	for (struct transition *entry = transitions->table + size; entry-- > transitions->table;) {
		struct transition moved = *entry;
		struct token token = { moved.tip, TAKE_AND_SET(entry->key, 0) };
		if (token.key)
			*probe(transitions, token) = moved;
	}
}

/* The words that are skipped are all zeroes, which read as empty paths. */
void transitions_seal(struct transitions *transitions)
{
	if (transitions->paths_used > transitions->paths_sealed)
		transitions->paths_sealed = transitions->paths_used += MAX_PATH_BLOCKS;
}

/* A place where a transition could end. */
struct walk_end {
	unsigned edges;
	node_id at;
	node_id pushed[MAX_PUSHES];
	struct effect effect;
};

/* The state of following a token through the graph. */
struct token_walk {
	struct graph *graph;
	const struct plan *plan;
	const struct code_view *view;
	struct token token;
	unsigned bit_count;
	enum tip_kind tip_kind;
	uint64_t tip_address;

	node_id at;
	struct path_edge *edges; /* these two have room for MAX_PATH_BLOCKS */
	node_id *pushed;
	unsigned edge_count;
	unsigned depth;
	unsigned peak;
	unsigned instructions;
	unsigned used; /* as in struct effect */
};

static void walk_push(struct token_walk *walk, node_id id)
{
	walk->pushed[walk->depth++] = id;
	walk->peak = MAX(walk->peak, walk->depth);
}

/* The slow step has to see these: where the kernel is traced, it looks for the thread and its space again. */
static bool may_change_context(const struct token_walk *walk, enum flow_branch kind)
{
	return kind == FLOW_FAR || (kind == FLOW_JUMP && UNLIKELY(walk->plan->switch_address) &&
				    node_next_ip(&walk->graph->nodes[walk->at], true) == walk->plan->switch_address);
}

/* Whether the walk has used the last bit before the token's packet. */
static bool is_at_packet(const struct token_walk *walk)
{
	return walk->used == walk->bit_count &&
	       (walk->tip_kind == TIP_AFTER_BITS || walk->bit_count < most_token_bits(token_node(walk->token)));
}

static node_id use_tip(struct token_walk *walk)
{
	walk->used |= USED_TIP;
	return graph_enter(walk->graph, walk->view->space, walk->view->address_bits, walk->tip_address);
}

static bool leaves_filters(const struct token_walk *walk, const struct node *node)
{
	return is_at_packet(walk) && node->kind != FLOW_NO_BRANCH &&
	       (branch_uses_trace(node->kind) || node_next_ip(node, true) == walk->tip_address);
}

static bool next_bit(const struct token_walk *walk)
{
	return walk->token.key >> (walk->bit_count - walk->used - 1) & 1;
}

static bool use_bit(struct token_walk *walk)
{
	bool bit = next_bit(walk);
	walk->used++;
	return bit;
}

/* The code at an external node depends on the address space, which only a token with a TIP names. */
static bool is_in_mapping(const struct token_walk *walk, node_id id)
{
	return id != NO_NODE && walk->graph->links[id].kind != NODE_EXTERNAL;
}

static inline bool follow_link(const struct token_walk *walk, struct node_links links, struct path_edge *edge)
{
	edge->to = links_next(links, edge->taken);
	return LIKELY(edge->to) || is_in_mapping(walk, edge->to = graph_link(walk->graph, walk->at, edge->taken));
}

/* Works out the edge from walk->at, and updates what the walk has used and pushed. False when it cannot go on. */
static inline bool next_edge(struct token_walk *walk, struct node_links links, struct path_edge *ret)
{
	enum flow_branch kind = links.kind;
	bool has_bit = walk->used < walk->bit_count;
	*ret = (struct path_edge){ .from = walk->at, .taken = kind != FLOW_NO_BRANCH };
	if (LIKELY(kind == FLOW_CONDITIONAL && has_bit)) {
		ret->taken = use_bit(walk);
		return follow_link(walk, links, ret);
	}

	const struct node *node = &walk->graph->nodes[walk->at];
	if (kind > FLOW_FAR || may_change_context(walk, kind))
		return false;
	if (UNLIKELY(walk->tip_kind == TIP_DISABLES) && leaves_filters(walk, node)) {
		ret->taken = outcome_of_leaving(kind, node_next_ip(node, false), walk->tip_address) == BRANCHED;
		ret->to = OFF_NODE;
		walk->used |= USED_TIP;
		return !plan_counts_target(walk->plan, kind);
	}

	if (kind == FLOW_RETURN && has_bit)
		return use_bit(walk) && (!walk->depth || is_in_mapping(walk, ret->to = walk->pushed[--walk->depth]));

	if (!branch_uses_trace(kind)) {
		if (!follow_link(walk, links, ret))
			return false;
	} else {
		bool is_due = is_at_packet(walk) || (walk->tip_kind == TIP_DEFERRABLE && kind != FLOW_RETURN);
		if (kind == FLOW_CONDITIONAL || !walk->token.tip || walk->tip_kind > TIP_DEFERRABLE || !is_due ||
		    !(ret->to = use_tip(walk)))
			return false;
		if (kind == FLOW_RETURN && walk->depth)
			walk->depth--;
		else if (kind == FLOW_RETURN)
			walk_push(walk, POPPED_NODE);
	}
	if (links.pushes_return)
		walk_push(walk, graph_next(walk->graph, walk->at, false));
	return true;
}

static inline struct walk_end end_here(const struct token_walk *walk)
{
	struct walk_end end = { .edges = walk->edge_count,
				.at = walk->at,
				.effect = { .instructions = (uint8_t)walk->instructions,
					    .growth = (int8_t)(walk->at ? (int)walk->depth : -1),
					    .peak = (uint8_t)walk->peak,
					    .used = (uint8_t)walk->used } };
	for (unsigned i = 0; i < MAX_PUSHES; i++)
		end.pushed[i] = walk->pushed[i];
	return end;
}

static inline void move_on(struct token_walk *walk, struct node_links links, node_id to)
{
	walk->instructions += links.instructions;
	walk->edge_count++;
	walk->at = to;
}

static inline bool is_too_long(const struct token_walk *walk)
{
	return walk->instructions > UINT8_MAX || walk->peak > MAX_PEAK;
}

/* Most edges are those of conditional branches that are linked already, and come in runs. False if there is none. */
static inline bool take_conditionals(struct token_walk *walk)
{
	const struct node_links *all_links = walk->graph->links;
	unsigned before = walk->used, most = MIN(walk->bit_count, before + MAX_PATH_BLOCKS - walk->edge_count);
	while (walk->used < most) {
		struct node_links links = all_links[walk->at];
		bool taken = next_bit(walk);
		node_id to = links_next(links, taken);
		if (links.kind != FLOW_CONDITIONAL || !to || walk->instructions + links.instructions > UINT8_MAX)
			break;
		walk->edges[walk->edge_count] = (struct path_edge){ walk->at, to, taken };
		graph_prefetch_after(walk->graph, to);
		walk->used++;
		move_on(walk, links, to);
	}
	return walk->used != before;
}

static inline bool take_any_edge(struct token_walk *walk)
{
	if (walk->graph->links[walk->at].kind == NODE_UNDECODED)
		graph_decode(walk->graph, walk->at);
	struct node_links links = walk->graph->links[walk->at];
	struct path_edge *edge = &walk->edges[walk->edge_count];
	if (!next_edge(walk, links, edge))
		return false;
	move_on(walk, links, edge->to);
	return true;
}

/*
 * Follows the token as far as a transition can. If not even the first branch that uses it fits, a part of the way there
 * will do: that branch is known to come, so nothing can forestall it.
 */
static inline struct walk_end follow_token(struct token_walk *walk)
{
	struct walk_end end = { 0 }, on_the_way = { 0 };
	if (UNLIKELY(walk->at == OFF_NODE)) {
		if (walk->tip_kind == TIP_ENABLES && !walk->bit_count && (end.at = use_tip(walk)))
			end.effect.used = USED_TIP;
		return end;
	}

	unsigned all = walk->token.tip ? USED_TIP : walk->bit_count;
	while (walk->used < all && walk->at && walk->edge_count < MAX_PATH_BLOCKS) {
		unsigned used_before = walk->used;
		if (!take_conditionals(walk) && !take_any_edge(walk))
			break;
		if (LIKELY(!is_too_long(walk) && walk->depth <= MAX_PUSHES)) {
			if (walk->used != used_before)
				end = end_here(walk);
			else if (!walk->used)
				on_the_way = end_here(walk);
		} else if (walk->used) {
			if (!end.edges)
				end = on_the_way;
			if (is_too_long(walk))
				break;
		}
	}
	return end;
}

static uint32_t add_path(struct transitions *transitions, struct graph *graph, const struct code_view *view,
			 const struct path_draft *draft)
{
	if (transitions->plan->detail == FLOW_CALLS) {
		for (const struct path_edge *edge = draft->edges; edge < draft->edges + draft->count; edge++) {
			if (links_stay_in_function(graph->links[edge->from], edge->taken))
				continue;
			/* The block there names its function, which the path would otherwise search for. */
			__builtin_prefetch(graph->blocks[edge->from]);
			graph_node(graph, edge->to);
			__builtin_prefetch(graph->blocks[edge->to]);
		}
	}
	uint32_t path = transitions->paths_used;
	transitions->paths_used += path_write(transitions->paths, path, transitions->plan, graph, view->space, draft);
	return path;
}

__attribute__((flatten)) static bool make_transition(struct transitions *transitions, struct graph *graph,
						     const struct code_view *view, struct token token,
						     struct transition *ret)
{
	/* The top bit of an address is also in those beneath it, where the kind is. */
	uint64_t tip = token.tip ? token.tip ^ view->asid : 0;
	enum tip_kind tip_kind = (tip ^ (uint64_t)((int64_t)tip >> 63)) >> TIP_KIND_SHIFT;
	struct path_draft draft;
	node_id pushed[MAX_PATH_BLOCKS];
	memset(pushed, 0, MAX_PUSHES * sizeof(*pushed));
	struct token_walk walk = {
		.graph = graph,
		.plan = transitions->plan,
		.view = view,
		.token = token,
		.bit_count = 31 - (unsigned)__builtin_clz(token_bits(token)),
		.tip_kind = tip_kind,
		.tip_address = tip ^ (uint64_t)tip_kind << TIP_KIND_SHIFT,
		.at = token_node(token),
		.edges = draft.edges,
		.pushed = pushed,
	};
	struct walk_end end = follow_token(&walk);
	if (!(end.effect.used || end.edges) ||
	    transitions->paths_used + 2 * MAX_PATH_WORDS > path_room(transitions->plan->detail))
		return false;

	*ret = (struct transition){ .tip = token.tip, .key = token.key, .effect = end.effect };
	for (unsigned i = 0; i <= MAX_PUSHES; i++)
		ret->stack[i] = (int)i < end.effect.growth && i < MAX_PUSHES ? end.pushed[i] : end.at;
	draft.count = end.edges;
	draft.ends_with_tip = end.effect.used & USED_TIP;
	if (transitions->plan->counts_with_calls &&
	    !call_counts_add_path(&transitions->call_counts, transitions->paths_used, &draft))
		return false;
	if (transitions->paths)
		ret->path = add_path(transitions, graph, view, &draft);
	return true;
}

const struct transition *transitions_get(struct transitions *transitions, struct graph *graph,
					 const struct code_view *view, struct token token)
{
	if (token_is_empty(token))
		return NULL;

	struct transition *home = home_slot(transitions, token), *entry = probe(transitions, token);
	struct transition transition = *entry;
	if (!transition_is_for(entry, token) && !make_transition(transitions, graph, view, token, &transition))
		return NULL;

	transitions->count += !entry->key;
	*entry = *home;
	*home = transition;
	return home;
}

void transitions_spread_counts(const struct transitions *transitions, const struct graph *graph)
{
	if (transitions->paths && transitions->plan->counts_with_calls) {
		call_counts_spread(&transitions->call_counts, graph);
		return;
	}
	for (uint32_t index = 0; index < transitions->paths_used;) {
		const struct block_path *path = path_at(transitions->paths, index);
		const uint32_t *edges = (const uint32_t *)path->items;
		for (unsigned i = 0; i < path->count; i++)
			block_count(graph->blocks[edges[i] >> 1], path->executed, edges[i] & 1 ? path->executed : 0);
		uint64_t target = path->has_target ? graph->nodes[edges[path->count]].ip : 0;
		if (target && path->executed)
			block_count_target(graph->blocks[edges[path->count - 1] >> 1], target, path->executed);
		index += 1 + (path->count + path->has_target + 1U) / 2;
	}
}
