/* SPDX-License-Identifier: MIT */
#include "ptdecode/diff/diff.h"

#include "base/text.h"
#include "ptdecode/output/format.h"

static void side_free(struct diff_side *side)
{
	free(side->trace_path);
	tally_free(&side->tally);
	paths_free(&side->paths);
	VEC_FREE(&side->only);
}

static void diff_free(struct diff *diff)
{
	parting_free(&diff->parting);
	side_free(&diff->good);
	side_free(&diff->bad);
	step_names_free(&diff->names);
	source_map_free(&diff->map);
}

static int read_side(struct diff *diff, struct diff_side *side, struct job *job)
{
	side->tally.map = &diff->map;
	int r = job_next_trace(job);
	if (r < 0 || (r = tally_add_trace(&side->tally, job)) < 0)
		return r;
	side->trace_path = strdup(trace_facts(job->trace)->path);
	if (!side->trace_path)
		return -ENOMEM;
	if (side->tally.start_is_lost)
		return FAIL(&job->error, -ENODATA,
			    "%s is a snapshot that has lost its start, and --diff needs whole runs: record with --mode "
			    "full",
			    side->trace_path);
	diff->has_gaps |= job->summary.gaps > 0;
	if (side == &diff->good)
		diff->names.lacks_source = !diff->map.items.count;

	r = paths_read(&side->paths, &diff->names, job);
	if (r >= 0 && !side->paths.count)
		return FAIL(&job->error, -ENODATA, "%s has nothing to compare: %s", side->trace_path,
			    job->request->includes.count || job->request->excludes.count
				    ? "no code that ran passes --include and --exclude"
				    : "it ran no code with source lines, outside the system's libraries");
	return r;
}

static bool has_image_of_its_own(const struct diff *diff, const struct diff_side *side, const struct diff_side *other)
{
	for (const struct image_map *image = diff->map.images; image; image = image->hh.next)
		if (image->has_items && tally_ran_image(&side->tally, image) && !tally_ran_image(&other->tally, image))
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
		if (diff->builds_differ && (*item)->key.symbol && tally_of(&other->tally, *item).executed)
			has_memory &= VEC_PUSH(&theirs, (*item)->key.symbol);
	VEC_SORT(&theirs, by_pointer);

	VEC_FOREACH(slot, &diff->map.items) {
		const struct item *item = *slot;
		if (!tally_of(&side->tally, item).executed || tally_of(&other->tally, item).executed ||
		    item->key.kind == ITEM_BRANCH || (item->key.kind == ITEM_LINE && diff->builds_differ))
			continue;
		if (!theirs.count ||
		    !bsearch(&item->key.symbol, theirs.items, theirs.count, sizeof(char *), by_pointer))
			has_memory &= VEC_PUSH(&side->only, item);
	}
	VEC_FREE(&theirs);
	return has_memory ? 0 : -ENOMEM;
}

static int compare(struct diff *diff, struct job *job)
{
	struct diff_side *good = &diff->good, *bad = &diff->bad;
	int r = paths_compare(&good->paths, &bad->paths)
			?: parting_find(&diff->parting, &bad->paths, &diff->names, job);
	if (r < 0)
		return r;
	VEC_FOREACH(path, &bad->paths)
		diff->threads_differing += path->differs;
	diff->differs = diff->threads_differing || paths_unpaired(&good->paths) || paths_unpaired(&bad->paths);
	diff->builds_differ = has_image_of_its_own(diff, good, bad) && has_image_of_its_own(diff, bad, good);
	source_map_sort(&diff->map);
	return diff->differs ? list_only(diff, good, bad) ?: list_only(diff, bad, good) : 0;
}

static int write_diff(struct job *job)
{
	AUTO(diff_free)
	struct diff diff = {
		.map.scope = { .request = job->request, .omits_system_headers = true },
		.names.map = &diff.map,
		.good.label = "good",
		.bad.label = "bad",
	};
	int r = read_side(&diff, &diff.good, job) ?: read_side(&diff, &diff.bad, job) ?: compare(&diff, job);
	if (r < 0)
		return r;
	if (diff.names.lacks_source)
		tell_user("with no source lines to go by, all code but the system's libraries was compared: build with "
			  "-g");

	job->found_difference = diff.differs;
	if (job->request->json)
		diff_print_json(&diff, job);
	else
		diff_print_text(&diff, &job->out);
	return 0;
}

const struct format diff_action = {
	.name = "--diff",
	.write = write_diff,
	.takes = TAKES_MANY_TRACES | TAKES_JSON | TAKES_SOURCE_GLOBS,
};
