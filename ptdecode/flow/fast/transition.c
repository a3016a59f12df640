/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/transition.h"

#include "base/macro.h"
#include "ptdecode/flow/fast/token_walk.h"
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

/*
 * Disassembles where each transfer leads: the block there names its function, which the path would otherwise search
 * for. The blocks start to load together, so that their waits overlap.
 */
static void prepare_transfers(struct graph *graph, const struct path_draft *draft)
{
	node_id ends[2 * MAX_PATH_BLOCKS];
	size_t count = 0;
	for (const struct path_edge *edge = draft->edges; edge < draft->edges + draft->count; edge++) {
		ends[count] = edge->from;
		ends[count + 1] = edge->to;
		count += links_stay_in_function(graph->links[edge->from], edge->taken) ? 0 : 2;
	}
	for (size_t i = 0; i < count; i++) {
		__builtin_prefetch(graph_node(graph, ends[i]));
		__builtin_prefetch((const char *)graph->blocks[ends[i]] + offsetof(struct flow_block, mapping));
		__builtin_prefetch((const char *)graph->blocks[ends[i]] + offsetof(struct flow_block, branch));
	}
}

static bool make_transition(struct transitions *transitions, struct graph *graph, const struct code_view *view,
			    struct token token, struct transition *ret)
{
	const struct plan *plan = transitions->plan;
	struct path_draft draft;
	if (!transitions->paths)
		return token_walk(graph, plan, view, token, 0, &draft, ret);

	__builtin_prefetch(&graph->nodes[token_node(token)]);
	__builtin_prefetch(&graph->blocks[token_node(token)]);
	uint32_t path = transitions->paths_used;
	if (path + 2 * MAX_PATH_WORDS > path_room(plan->detail) ||
	    !token_walk(graph, plan, view, token, path, &draft, ret) ||
	    (plan->counts_with_calls && !call_counts_add_path(&transitions->call_counts, path, &draft)))
		return false;
	if (plan->detail == FLOW_CALLS)
		prepare_transfers(graph, &draft);
	transitions->paths_used += path_write(transitions->paths, path, plan, graph, view->space, &draft);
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
