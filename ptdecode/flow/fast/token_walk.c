/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/token_walk.h"

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/core/builder.h"

/* The state of following a token through the graph. */
struct token_walk {
	struct graph *graph;
	const struct plan *plan;
	const struct code_view *view;
	uint64_t tip_address;
	enum tip_kind tip_kind;
	bool has_tip;
	bool is_cut_short; /* there may be more bits before the token's packet */
	bool used_tip;
	node_counts too_many_instructions; /* a mask */

	struct walk_position {
		node_id at;
		uint32_t bits; /* those that are left, with the oldest highest, and then a 1 */
		node_counts counts, peak;
		struct path_edge *edge; /* the next that is free */
	} here;
	node_id pushed[2 + MAX_PATH_BLOCKS]; /* return addresses by depth, from 1 on; NO_NODE at 0 */
	struct path_edge *edges;             /* room for MAX_PATH_BLOCKS */
};

#define NO_BITS_LEFT (1U << 31)

_Static_assert(MAX_PATH_BLOCKS *MAX_BLOCK_INSTRUCTIONS <= COUNTED_INSTRUCTIONS &&
		       (TOKEN_BITS + 1) * COUNTED_BIT <= COUNTED_BITS,
	       "node_counts must have room for any walk");

static inline int depth_of(node_counts counts)
{
	return counts >> COUNTED_DEPTH_SHIFT;
}

static inline bool is_past_limits(const struct token_walk *walk, node_counts counts, node_counts peak)
{
	return counts & walk->too_many_instructions || peak >= (MAX_PEAK + 1) << COUNTED_DEPTH_SHIFT;
}

static inline void add_edge(struct walk_position *here, node_id to, bool taken, node_counts counts)
{
	here->counts = counts;
	here->peak = MAX(here->peak, counts);
	struct path_edge *edge = here->edge++;
	edge->from = here->at;
	edge->to = here->at = to;
	edge->taken = taken;
	edge->counts = counts;
	edge->peak = here->peak;
}

/* Most edges are those of conditional branches that are linked already, and come in runs. */
static inline void take_conditionals(struct token_walk *walk)
{
	const struct node_links *all_links = walk->graph->links;
	struct walk_position here = walk->here;
	while (here.bits != NO_BITS_LEFT && here.edge < walk->edges + MAX_PATH_BLOCKS) {
		uint64_t links = load_64(&all_links[here.at]);
		node_counts added = links_counts(links);
		bool taken = here.bits >> 31;
		node_id to = links_next(links, taken);
		if ((added & ~COUNTED_INSTRUCTIONS) != COUNTED_BIT || !to)
			break;
		/* Nodes are made as the flow first reaches them, so those after this are likely to be next. */
		__builtin_prefetch((const char *)&all_links[to] + CACHE_LINE);
		here.bits <<= 1;
		add_edge(&here, to, taken, here.counts + added);
	}
	walk->here = here;
}

/* The slow step has to see these: where the kernel is traced, it looks for the thread and its space again. */
static bool may_change_context(const struct token_walk *walk, enum flow_branch kind)
{
	return kind == FLOW_FAR ||
	       (UNLIKELY(walk->plan->switch_address) && kind == FLOW_JUMP &&
		node_next_ip(&walk->graph->nodes[walk->here.at], true) == walk->plan->switch_address);
}

/* Whether the walk has used the last bit before the token's packet. */
static bool is_at_packet(const struct token_walk *walk)
{
	return walk->here.bits == NO_BITS_LEFT && !walk->is_cut_short;
}

static node_id use_tip(struct token_walk *walk)
{
	node_id to = graph_enter(walk->graph, walk->view->space, walk->view->address_bits, walk->tip_address);
	walk->used_tip = to != NO_NODE;
	return to;
}

static bool leaves_filters(const struct token_walk *walk, const struct node *node)
{
	return is_at_packet(walk) && node->kind != FLOW_NO_BRANCH &&
	       (branch_uses_trace(node->kind) || node_next_ip(node, true) == walk->tip_address);
}

static bool take_exit(struct token_walk *walk, const struct node *node)
{
	if (plan_counts_target(walk->plan, node->kind))
		return false;
	bool taken = outcome_of_leaving(node->kind, node_next_ip(node, false), walk->tip_address) == BRANCHED;
	add_edge(&walk->here, OFF_NODE, taken, walk->here.counts + node->instructions);
	return walk->used_tip = true;
}

/* NO_NODE for an external one: the code there depends on the address space, which only a token with a TIP names. */
static inline node_id next_in_mapping(const struct token_walk *walk, bool taken)
{
	node_id to = links_next(load_64(&walk->graph->links[walk->here.at]), taken);
	if (to)
		return to;
	to = graph_link(walk->graph, walk->here.at, taken);
	return walk->graph->links[to].kind == NODE_EXTERNAL ? NO_NODE : to;
}

/* Takes the next edge, of any kind, after disassembling and linking what that needs. False when it cannot. */
static inline bool take_any_edge(struct token_walk *walk)
{
	struct walk_position *here = &walk->here;
	const struct node *node = graph_node(walk->graph, here->at);
	const struct node_links *links = &walk->graph->links[here->at];
	enum flow_branch kind = links->kind;
	if (UNLIKELY(kind > FLOW_FAR || may_change_context(walk, kind)))
		return false;
	if (UNLIKELY(walk->tip_kind == TIP_DISABLES) && leaves_filters(walk, node))
		return take_exit(walk, node);

	node_counts added = links_counts(load_64(links)), counts = here->counts + added;
	node_id *top = &walk->pushed[depth_of(here->counts)], to;
	if (depth_of(added) > 0 && !(top[1] = next_in_mapping(walk, false)))
		return false;

	bool taken = kind != FLOW_NO_BRANCH;
	if (added & COUNTED_BIT && here->bits != NO_BITS_LEFT) {
		taken = here->bits >> 31;
		to = kind == FLOW_RETURN ? *top : next_in_mapping(walk, taken);
		if (kind == FLOW_RETURN ? !taken : !to)
			return false;
		here->bits <<= 1;
	} else if (!branch_uses_trace(kind)) {
		if (!(to = next_in_mapping(walk, taken)))
			return false;
	} else {
		bool is_due = is_at_packet(walk) || (walk->tip_kind == TIP_DEFERRABLE && kind != FLOW_RETURN);
		if (kind == FLOW_CONDITIONAL || !walk->has_tip || walk->tip_kind > TIP_DEFERRABLE || !is_due ||
		    !(to = use_tip(walk)))
			return false;
		counts -= added & COUNTED_BIT;
		if (counts < 0) {
			walk->pushed[1] = POPPED_NODE;
			counts += 2 << COUNTED_DEPTH_SHIFT;
		}
	}
	add_edge(here, to, taken, counts);
	return true;
}

static inline bool has_gone_too_far(const struct token_walk *walk)
{
	return UNLIKELY(is_past_limits(walk, walk->here.counts, walk->here.peak)) && walk->here.counts & COUNTED_BITS;
}

/* Goes on to the end of the token, or until it is past what a transition can hold and has used the trace. */
static inline void follow_token(struct token_walk *walk)
{
	const struct walk_position *here = &walk->here;
	do {
		take_conditionals(walk);
		if ((!walk->has_tip && here->bits == NO_BITS_LEFT) || has_gone_too_far(walk) ||
		    here->edge == walk->edges + MAX_PATH_BLOCKS)
			return;
	} while (take_any_edge(walk) && here->at && !walk->used_tip && !has_gone_too_far(walk));
}

/*
 * Takes back edges until a transition can end there. If not even the first branch that uses the trace fits, a part of
 * the way there will do: that branch is known to come, so nothing can forestall it. False when nothing is left.
 *
 * A return address is overwritten only after a return that a transition can end at, so `pushed` still holds.
 */
static inline bool go_back_to_end(struct token_walk *walk)
{
	struct walk_position *here = &walk->here;
	if (!walk->used_tip && !(here->counts & COUNTED_BITS))
		return false;
	for (; here->edge > walk->edges; here->edge--, walk->used_tip = false) {
		const struct path_edge *last = here->edge - 1;
		bool may_end =
			walk->used_tip | !(last->counts & COUNTED_BITS) | walk->graph->links[last->from].uses_bit;
		if (LIKELY(may_end && !is_past_limits(walk, last->counts, last->peak) &&
			   depth_of(last->counts) <= MAX_PUSHES)) {
			here->at = last->to;
			here->counts = last->counts;
			here->peak = last->peak;
			return true;
		}
	}
	return false;
}

/* For a walk from OFF_NODE. */
static bool enable(struct token_walk *walk)
{
	return walk->tip_kind == TIP_ENABLES && walk->here.bits == NO_BITS_LEFT && (walk->here.at = use_tip(walk));
}

static inline void start_walk(struct token_walk *walk, struct graph *graph, const struct plan *plan,
			      const struct code_view *view, struct token token, struct path_edge *edges)
{
	/* The top bit of an address is also in those beneath it, where the kind is. */
	uint64_t tip = token.tip ? token.tip ^ view->asid : 0;
	unsigned bit_count = 31 - (unsigned)__builtin_clz(token_bits(token));
	walk->graph = graph;
	walk->plan = plan;
	walk->view = view;
	walk->edges = edges;
	walk->tip_kind = (tip ^ (uint64_t)((int64_t)tip >> 63)) >> TIP_KIND_SHIFT;
	walk->tip_address = tip ^ (uint64_t)walk->tip_kind << TIP_KIND_SHIFT;
	walk->has_tip = token.tip;
	walk->is_cut_short = walk->tip_kind != TIP_AFTER_BITS && bit_count == most_token_bits(token_node(token));
	walk->used_tip = false;
	walk->too_many_instructions = plan->detail == FLOW_CALLS ? COUNTED_INSTRUCTIONS ^ UINT8_MAX : 0;
	walk->here = (struct walk_position){ .at = token_node(token),
					     .bits = (token.key << 1 | 1) << (31 - bit_count),
					     .edge = edges };
	memset(walk->pushed, 0, (1 + MAX_PUSHES) * sizeof(*walk->pushed));
}

/* Writes each half at once, since a load that spans several stores has to wait for them. */
static inline void write_transition(struct transition *ret, struct token token, const struct token_walk *walk,
				    uint32_t path)
{
	typedef uint32_t half __attribute__((vector_size(16), may_alias, aligned(4)));
	node_counts counts = walk->here.counts;
	int depth = depth_of(counts);
	struct effect effect = { .instructions = counts & COUNTED_INSTRUCTIONS,
				 .growth = (int8_t)depth,
				 .peak = (uint8_t)depth_of(walk->here.peak),
				 .used = (uint8_t)((counts & COUNTED_BITS) / COUNTED_BIT | walk->used_tip * USED_TIP) };
	node_id at = walk->here.at, first = walk->pushed[1], second = walk->pushed[2];
	half *halves = (half *)ret;
	halves[0] = (half){ at ^ ((at ^ first) & -(depth > 0)), at ^ ((at ^ second) & -(depth > 1)), at, path };
	halves[1] = (half){ (uint32_t)token.tip, (uint32_t)(token.tip >> 32), token.key, effect_word(effect) };
}

bool token_walk(struct graph *graph, const struct plan *plan, const struct code_view *view, struct token token,
		uint32_t path, struct path_draft *ret_draft, struct transition *ret)
{
	struct token_walk walk;
	start_walk(&walk, graph, plan, view, token, ret_draft->edges);
	if (UNLIKELY(walk.here.at == OFF_NODE)) {
		if (!enable(&walk))
			return false;
	} else {
		follow_token(&walk);
		if (!go_back_to_end(&walk))
			return false;
	}
	ret_draft->count = (unsigned)(walk.here.edge - walk.edges);
	ret_draft->ends_with_tip = walk.used_tip;
	write_transition(ret, token, &walk, path);
	return true;
}
