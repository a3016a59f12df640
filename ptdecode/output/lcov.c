/* SPDX-License-Identifier: MIT */
/* --format lcov: the tracefile of geninfo(1). */
#include <inttypes.h>

#include "ptdecode/analysis/coverage/coverage.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/output/format.h"

/* A file's items of one kind. */
struct item_range {
	struct source_item *const *items;
	size_t count;
};

static void write_functions(struct writer *out, const struct coverage_counts *counts, struct item_range functions)
{
	size_t hit = 0;
	for (size_t i = 0; i < functions.count; i++)
		writer_printf(out, "FN:%" PRIu32 ",%s\n", functions.items[i]->line, functions.items[i]->key.symbol);
	for (size_t i = 0; i < functions.count; i++) {
		uint64_t calls = item_count_of(counts, functions.items[i]).executed;
		writer_printf(out, "FNDA:%" PRIu64 ",%s\n", calls, functions.items[i]->key.symbol);
		hit += calls > 0;
	}
	writer_printf(out, "FNF:%zu\nFNH:%zu\n", functions.count, hit);
}

/* Each conditional jump is two of lcov's branches: it falls through, or it is taken. */
static void write_conditionals(struct writer *out, const struct coverage_counts *counts, struct item_range branches)
{
	size_t hit = 0;
	for (size_t i = 0; i < branches.count; i++) {
		const struct source_item *branch = branches.items[i];
		struct item_count count = item_count_of(counts, branch);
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

static void write_lines(struct writer *out, const struct coverage_counts *counts, struct item_range lines)
{
	size_t hit = 0;
	for (size_t i = 0; i < lines.count; i++) {
		uint64_t executed = item_count_of(counts, lines.items[i]).executed;
		writer_printf(out, "DA:%" PRIu32 ",%" PRIu64 "\n", lines.items[i]->line, executed);
		hit += executed > 0;
	}
	writer_printf(out, "LF:%zu\nLH:%zu\n", lines.count, hit);
}

static struct item_range take_range(struct item_range *rest, const char *path, enum item_kind kind)
{
	struct item_range range = { rest->items, 0 };
	for (; rest->count && (*rest->items)->key.path == path && (*rest->items)->key.kind == kind; rest->count--) {
		rest->items++;
		range.count++;
	}
	return range;
}

/* genhtml opens the file, so it needs the path's own bytes. A control character could forge a record, and stays
 * escaped. */
static const char *path_to_open(const char *path)
{
	const char *bytes = source_path_bytes(path);
	for (const char *next = bytes; *next; next++)
		if ((unsigned char)*next < ' ' || *next == 0x7f)
			return path;
	return bytes;
}

static void write_files(struct writer *out, const struct coverage_counts *counts, const char *test_name)
{
	for (struct item_range rest = { counts->map->items.items, counts->map->items.count }; rest.count;) {
		const char *path = (*rest.items)->key.path;
		struct item_range functions = take_range(&rest, path, ITEM_FUNCTION);
		struct item_range branches = take_range(&rest, path, ITEM_BRANCH);
		struct item_range lines = take_range(&rest, path, ITEM_LINE);
		/* lcov drops such a file, so the sum of several outputs would lack it. */
		if (!lines.count)
			continue;
		writer_printf(out, "TN:%s\nSF:%s\n", test_name, path_to_open(path));
		write_functions(out, counts, functions);
		write_conditionals(out, counts, branches);
		write_lines(out, counts, lines);
		writer_text(out, "end_of_record\n");
	}
}

int write_lcov(struct printer *printer)
{
	AUTO(coverage_free) struct coverage coverage;
	int r = coverage_measure(&coverage, printer->decoder, &printer->request->globs);
	if (r >= 0)
		write_files(&printer->out, &coverage.counts, coverage.is_lower_bound ? "lower_bound" : "");
	return r;
}
