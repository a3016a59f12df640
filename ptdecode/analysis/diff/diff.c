/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/diff/diff.h"

static void side_free(struct diff_side *side)
{
	free(side->trace_path);
	coverage_counts_free(&side->counts);
	paths_free(&side->paths);
	VEC_FREE(&side->only);
}

void diff_free(struct diff *diff)
{
	divergence_free(&diff->divergence);
	side_free(&diff->good);
	side_free(&diff->bad);
	step_table_free(&diff->table);
	source_map_free(&diff->map);
}

static int read_side(struct diff *diff, struct diff_side *side, struct decoder *decoder)
{
	side->counts.map = &diff->map;
	int r = decoder_next_trace(decoder);
	if (r < 0 || (r = coverage_counts_add_trace(&side->counts, decoder)) < 0)
		return r;
	side->trace_path = strdup(trace_facts(decoder->trace)->path);
	if (!side->trace_path)
		return -ENOMEM;
	if (side->counts.start_is_lost)
		return FAIL(&decoder->error, -ENODATA,
			    "%s is a snapshot that has lost its start, and --diff needs whole runs: record with --mode "
			    "full",
			    side->trace_path);
	diff->has_gaps |= decoder->summary.gaps > 0;
	if (side == &diff->good)
		diff->table.lacks_source = !diff->map.items.count;

	r = paths_read(&side->paths, &diff->table, decoder);
	if (r >= 0 && !side->paths.count)
		return FAIL(&decoder->error, -ENODATA, "%s has nothing to compare: %s", side->trace_path,
			    diff->map.scope.globs->includes.count || diff->map.scope.globs->excludes.count
				    ? "no code that ran passes --include and --exclude"
				    : "it ran no code with source lines, outside the system's libraries");
	return r;
}

static bool has_image_of_its_own(const struct diff *diff, const struct diff_side *side, const struct diff_side *other)
{
	for (const struct image_map *image = diff->map.images; image; image = image->hh.next)
		if (image->has_items && image_has_run(&side->counts, image) && !image_has_run(&other->counts, image))
			return true;
	return false;
}

static int by_pointer(const void *left, const void *right)
{
	return COMPARE(*(const uintptr_t *)left, *(const uintptr_t *)right);
}

/* Between two builds, whose files may have moved, a function is known by its name alone. */
static int list_only(const struct diff *diff, struct diff_side *side, const struct diff_side *other)
{
	VEC(const char *) theirs = { 0 };
	bool has_memory = true;
	VEC_FOREACH(item, &diff->map.items)
		if (diff->builds_differ && (*item)->key.symbol && item_count_of(&other->counts, *item).executed)
			has_memory &= VEC_PUSH(&theirs, (*item)->key.symbol);
	VEC_SORT(&theirs, by_pointer);

	VEC_FOREACH(slot, &diff->map.items) {
		const struct source_item *item = *slot;
		if (!item_count_of(&side->counts, item).executed || item_count_of(&other->counts, item).executed ||
		    item->key.kind == ITEM_BRANCH || (item->key.kind == ITEM_LINE && diff->builds_differ))
			continue;
		if (!theirs.count ||
		    !bsearch(&item->key.symbol, theirs.items, theirs.count, sizeof(char *), by_pointer))
			has_memory &= VEC_PUSH(&side->only, item);
	}
	VEC_FREE(&theirs);
	return has_memory ? 0 : -ENOMEM;
}

static int compare(struct diff *diff, struct decoder *decoder)
{
	struct diff_side *good = &diff->good, *bad = &diff->bad;
	int r = paths_compare(&good->paths, &bad->paths)
			?: divergence_find(&diff->divergence, &bad->paths, &diff->table, decoder);
	if (r < 0)
		return r;
	VEC_FOREACH(path, &bad->paths)
		diff->threads_differing += path->differs;
	diff->differs = diff->threads_differing || paths_unpaired(&good->paths) || paths_unpaired(&bad->paths);
	diff->builds_differ = has_image_of_its_own(diff, good, bad) && has_image_of_its_own(diff, bad, good);
	source_map_sort(&diff->map);
	return diff->differs ? list_only(diff, good, bad) ?: list_only(diff, bad, good) : 0;
}

int diff_compare(struct diff *diff, struct decoder *decoder, const struct source_globs *globs)
{
	*diff = (struct diff){
		.map.scope = { .globs = globs, .omits_system_headers = true },
		.table.map = &diff->map,
		.good.label = "good",
		.bad.label = "bad",
	};
	return read_side(diff, &diff->good, decoder) ?: read_side(diff, &diff->bad, decoder) ?: compare(diff, decoder);
}
