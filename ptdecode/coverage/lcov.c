/* SPDX-License-Identifier: MIT */
/* --format lcov: the tracefile of geninfo(1). */
#include <inttypes.h>

#include "base/text.h"
#include "ptdecode/coverage/tally.h"
#include "ptdecode/output/format.h"

/* A file's items of one kind. */
struct section {
	struct item *const *items;
	size_t count;
};

static void write_functions(struct writer *out, const struct tally *tally, struct section functions)
{
	size_t hit = 0;
	for (size_t i = 0; i < functions.count; i++)
		writer_printf(out, "FN:%" PRIu32 ",%s\n", functions.items[i]->line, functions.items[i]->key.symbol);
	for (size_t i = 0; i < functions.count; i++) {
		uint64_t calls = tally_of(tally, functions.items[i]).executed;
		writer_printf(out, "FNDA:%" PRIu64 ",%s\n", calls, functions.items[i]->key.symbol);
		hit += calls > 0;
	}
	writer_printf(out, "FNF:%zu\nFNH:%zu\n", functions.count, hit);
}

/* Each conditional jump is two of lcov's branches: it falls through, or it is taken. */
static void write_conditionals(struct writer *out, const struct tally *tally, struct section branches)
{
	size_t hit = 0;
	for (size_t i = 0; i < branches.count; i++) {
		const struct item *branch = branches.items[i];
		struct item_count count = tally_of(tally, branch);
		const uint64_t outcomes[] = { count.executed - count.taken, count.taken };
		for (uint32_t way = 0; way < ARRAY_LENGTH(outcomes); way++) {
			writer_printf(out, "BRDA:%" PRIu32 ",0,%" PRIu32 ",", branch->line,
				      2 * branch->key.ordinal + way);
			if (count.executed)
				writer_printf(out, "%" PRIu64 "\n", outcomes[way]);
			else
				writer_text(out, "-\n");
			hit += outcomes[way] > 0;
		}
	}
	writer_printf(out, "BRF:%zu\nBRH:%zu\n", 2 * branches.count, hit);
}

static void write_lines(struct writer *out, const struct tally *tally, struct section lines)
{
	size_t hit = 0;
	for (size_t i = 0; i < lines.count; i++) {
		uint64_t executed = tally_of(tally, lines.items[i]).executed;
		writer_printf(out, "DA:%" PRIu32 ",%" PRIu64 "\n", lines.items[i]->line, executed);
		hit += executed > 0;
	}
	writer_printf(out, "LF:%zu\nLH:%zu\n", lines.count, hit);
}

static struct section take_section(struct section *rest, const char *path, enum item_kind kind)
{
	struct section section = { rest->items, 0 };
	for (; rest->count && (*rest->items)->key.path == path && (*rest->items)->key.kind == kind; rest->count--) {
		rest->items++;
		section.count++;
	}
	return section;
}

static void write_files(struct writer *out, const struct tally *tally, const char *test_name)
{
	for (struct section rest = { tally->map->items.items, tally->map->items.count }; rest.count;) {
		const char *path = (*rest.items)->key.path;
		struct section functions = take_section(&rest, path, ITEM_FUNCTION);
		struct section branches = take_section(&rest, path, ITEM_BRANCH);
		struct section lines = take_section(&rest, path, ITEM_LINE);
		/* lcov drops such a file, so the sum of several outputs would lack it. */
		if (!lines.count)
			continue;
		writer_printf(out, "TN:%s\nSF:%s\n", test_name, path);
		write_functions(out, tally, functions);
		write_conditionals(out, tally, branches);
		write_lines(out, tally, lines);
		writer_text(out, "end_of_record\n");
	}
}

/* Why more may have run than the current trace shows, or NULL. */
static const char *incompleteness(struct job *job, const struct tally *tally)
{
	const struct trace_facts *facts = trace_facts(job->trace);
	if (tally->start_is_lost || (facts->mode && strcmp(facts->mode, "snapshot") == 0))
		return "is a snapshot";
	if (job->summary.gaps || facts->damaged)
		return "has gaps";
	if (facts->untraced.count)
		return "names programs that ran untraced";
	return facts->filter || trace_pt_setup(job->trace)->address_ranges[0].kind
		       ? "was recorded with an address filter"
		       : NULL;
}

/* Names those of the user's programs and libraries that had to be left out, and fails if nothing is left. */
static int check_debug_information(struct job *job, const struct source_map *map)
{
	bool has_lines = false;
	for (const struct image_map *image = map->images; image; image = image->hh.next) {
		const char *path = image_path(image->image);
		has_lines |= image->has_lines;
		if (!image->has_lines && strncmp(path, "/usr/", strlen("/usr/")) != 0 &&
		    scope_has_bare_image(&map->scope, image->image))
			tell_user("no coverage of %s, which has no source lines", path);
	}
	if (map->items.count)
		return 0;
	if (has_lines || job->request->excludes.count)
		return FAIL(&job->error, -ENODATA, "no source file that ran passes --include and --exclude");
	return FAIL(&job->error, -ENODATA,
		    "nothing that ran has source lines: build with -g, or give the unstripped file with --elf");
}

int write_lcov(struct job *job)
{
	AUTO(source_map_free) struct source_map map = { .scope.request = job->request };
	AUTO(tally_free) struct tally tally = { .map = &map };
	bool is_lower_bound = false;
	int r;
	while ((r = job_next_trace(job)) > 0 && (r = tally_add_trace(&tally, job)) >= 0) {
		const char *reason = is_lower_bound ? NULL : incompleteness(job, &tally);
		if (reason)
			tell_user("this coverage is a lower bound, since %s %s", trace_facts(job->trace)->path, reason);
		is_lower_bound |= reason != NULL;
	}
	if (r >= 0)
		r = check_debug_information(job, &map);
	if (r < 0)
		return r;

	source_map_sort(&map);
	write_files(&job->out, &tally, is_lower_bound ? "lower_bound" : "");
	return 0;
}
