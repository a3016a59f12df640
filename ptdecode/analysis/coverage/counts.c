/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/coverage/counts.h"

#include "base/table.h"

/* One of the decoder's blocks, at its image's own addresses. */
struct counted_block {
	struct coverage_counts *counts;
	const struct image_map *image;
	uint64_t start, last, end;
	int64_t executed;
};

/* `has_run` is false for a correction, which says nothing of whether the item's code ran. */
static int add(struct coverage_counts *counts, const struct source_item *item, int64_t amount, bool has_run)
{
	struct item_count *count = TABLE_AT(&counts->by_item, item->index);
	if (!count || (!count->is_pending && !VEC_PUSH(&counts->pending, item->index)))
		return -ENOMEM;
	count->is_pending = true;
	count->has_run |= has_run;
	count->pending += amount;
	return 0;
}

static int add_at_site(struct coverage_counts *counts, const struct code_site *site, int64_t amount, bool has_run)
{
	int r = add(counts, site->item, amount, has_run);
	return r == 0 && site->declaration ? add(counts, site->declaration, amount, has_run) : r;
}

static int count_sites(const struct counted_block *block, const site_list *sites)
{
	int r = 0;
	for (size_t i = sites_from(sites, block->start); r == 0 && i < sites->count; i++) {
		const struct code_site *site = &sites->items[i];
		if (site->address >= block->end)
			break;
		if (site->item)
			r = add_at_site(block->counts, site, site->continues ? 0 : block->executed, true);
	}
	return r;
}

static const struct code_site *site_at(const site_list *sites, uint64_t address)
{
	size_t index = sites_from(sites, address);
	return index < sites->count && sites->items[index].address == address ? &sites->items[index] : NULL;
}

/* The statement that starts at `address` or else, as at a landing pad, the one whose code holds it. */
static const struct code_site *statement_at(const site_list *statements, uint64_t address)
{
	size_t index = sites_from(statements, address);
	const struct code_site *site = site_at(statements, address);
	if (!site && index && address - statements->items[index - 1].address < statements->items[index - 1].size)
		site = &statements->items[index - 1];
	return site && site->item ? site : NULL;
}

static int count_lines(const struct counted_block *block)
{
	const struct code_site *first = statement_at(&block->image->statements, block->start);
	return (first ? add(block->counts, first->item, 0, true) : 0) ?: count_sites(block, &block->image->statements);
}

/*
 * count_sites() assumes that each statement is reached from the one before it. This corrects the count of a jump's
 * target: a jump enters a line when it comes from another line or goes backwards.
 */
static int correct_line(const struct counted_block *block, uint64_t target, int64_t jumps)
{
	const site_list *statements = &block->image->statements;
	const struct code_site *to = statement_at(statements, target);
	size_t after = sites_from(statements, block->end);
	if (!to || !after)
		return 0;
	bool enters = statements->items[after - 1].item != to->item || target <= block->last;
	bool was_counted = to->address == target && !to->continues;
	return enters != was_counted ? add(block->counts, to->item, enters ? jumps : -jumps, false) : 0;
}

/* A loop that starts at a function's first instruction is no call. */
static int correct_function(const struct counted_block *block, uint64_t target, int64_t jumps)
{
	const site_list *entries = &block->image->entries;
	int r = 0;
	for (size_t i = sites_from(entries, target); i < entries->count && entries->items[i].address == target; i++)
		if (r == 0 && !entries->items[i].is_inlined)
			r = add_at_site(block->counts, &entries->items[i], -jumps, false);
	return r;
}

static int count_branch(const struct counted_block *block, uint64_t taken)
{
	const struct code_site *site = site_at(&block->image->branches, block->last);
	if (!site)
		return 0;
	int r = add(block->counts, site->item, block->executed, true);
	if (r == 0)
		block->counts->by_item.items[site->item->index].taken += taken;
	return r;
}

static int count_block(void *context, const struct flow_block *flow, uint64_t executed, uint64_t taken)
{
	struct coverage_counts *counts = context;
	const struct image_map *image = source_map_image(counts->map, flow->function->image);
	bool *has_run = image ? TABLE_AT(&counts->images_run, image->index) : NULL;
	if (!has_run)
		return -ENOMEM;
	*has_run = true;
	if (!image->has_items || !executed)
		return 0;

	uint64_t bias = flow->mapping->bias, target = flow->target - bias;
	struct counted_block block = { .counts = counts,
				       .image = image,
				       .start = flow->ip - bias,
				       .last = flow_block_last_ip(flow) - bias,
				       .end = flow->end - bias,
				       .executed = (int64_t)executed };
	int r = count_lines(&block) ?: count_sites(&block, &image->entries);
	if (r == 0 && flow->branch == FLOW_CONDITIONAL)
		r = count_branch(&block, taken);
	if (r < 0 || (flow->branch != FLOW_CONDITIONAL && flow->branch != FLOW_JUMP))
		return r;

	int64_t jumps = (int64_t)(flow->branch == FLOW_JUMP ? executed : taken);
	r = correct_line(&block, target, jumps);
	return r == 0 && target == flow->function->whole->start ? correct_function(&block, target, jumps) : r;
}

static int note_event(void *context, const struct flow_event *event)
{
	struct coverage_counts *counts = context;
	counts->start_is_lost |= event->type == FLOW_EVENT_OLDEST;
	return 0;
}

/*
 * Adds the current trace's counts to the totals. An item that ran counts at least once, even if no entry to it was seen
 * because the trace began in mid-line or an indirect jump led there.
 */
static void commit_pending(struct coverage_counts *counts)
{
	VEC_FOREACH(index, &counts->pending) {
		struct item_count *count = &counts->by_item.items[*index];
		*count = (struct item_count){
			.executed = count->executed + (count->has_run ? MAX(count->pending, 1) : 0),
			.taken = count->taken,
		};
	}
	counts->pending.count = 0;
}

int coverage_counts_add_trace(struct coverage_counts *counts, struct decoder *decoder)
{
	struct flow_sink sink = {
		.detail = FLOW_COUNTS,
		.wants_functions = true,
		.context = counts,
		.event = note_event,
		.count = count_block,
	};
	int r = decoder_decode(decoder, NULL, &sink);
	commit_pending(counts);
	return r;
}

struct item_count item_count_of(const struct coverage_counts *counts, const struct source_item *item)
{
	return item->index < counts->by_item.count ? counts->by_item.items[item->index] : (struct item_count){ 0 };
}

bool image_has_run(const struct coverage_counts *counts, const struct image_map *image)
{
	return image->index < counts->images_run.count && counts->images_run.items[image->index];
}

void coverage_counts_free(struct coverage_counts *counts)
{
	VEC_FREE(&counts->by_item);
	VEC_FREE(&counts->pending);
	VEC_FREE(&counts->images_run);
}
