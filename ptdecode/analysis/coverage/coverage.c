/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/coverage/coverage.h"

/* Why more may have run than the current trace shows, or NULL. */
static const char *incompleteness(struct decoder *decoder, const struct coverage_counts *counts)
{
	const struct trace_facts *facts = trace_facts(decoder->trace);
	if (counts->start_is_lost || (facts->mode && strcmp(facts->mode, "snapshot") == 0))
		return "is a snapshot";
	if (decoder->summary.gaps || facts->damaged)
		return "has gaps";
	if (facts->untraced.count)
		return "names programs that ran untraced";
	return facts->filter || trace_pt_setup(decoder->trace)->address_ranges[0].kind
		       ? "was recorded with an address filter"
		       : NULL;
}

/* Names those of the user's programs and libraries that had to be left out, and fails if nothing is left. */
static int check_debug_information(struct decoder *decoder, const struct source_map *map)
{
	bool has_lines = false;
	for (const struct image_map *image = map->images; image; image = image->hh.next) {
		const char *path = image_path(image->image);
		has_lines |= image->has_lines;
		if (!image->has_lines && strncmp(path, "/usr/", strlen("/usr/")) != 0 &&
		    scope_has_bare_image(&map->scope, image->image))
			decoder_notify(decoder, "no coverage of %s, which has no source lines", path);
	}
	if (map->items.count)
		return 0;
	if (has_lines || map->scope.globs->excludes.count)
		return FAIL(&decoder->error, -ENODATA, "no source file that ran passes --include and --exclude");
	return FAIL(&decoder->error, -ENODATA,
		    "nothing that ran has source lines: build with -g, or give the unstripped file with --elf");
}

int coverage_measure(struct coverage *ret, struct decoder *decoder, const struct source_globs *globs)
{
	*ret = (struct coverage){ .map = { .scope.globs = globs, .lists_declarations = true },
				  .counts.map = &ret->map };
	int r;
	while ((r = decoder_next_trace(decoder)) > 0 && (r = coverage_counts_add_trace(&ret->counts, decoder)) >= 0) {
		const char *reason = ret->is_lower_bound ? NULL : incompleteness(decoder, &ret->counts);
		if (reason)
			decoder_notify(decoder, "this coverage is a lower bound, since %s %s",
				       trace_facts(decoder->trace)->path, reason);
		ret->is_lower_bound |= reason != NULL;
	}
	if (r >= 0)
		r = check_debug_information(decoder, &ret->map);
	if (r >= 0)
		source_map_sort(&ret->map);
	return r;
}

void coverage_free(struct coverage *coverage)
{
	coverage_counts_free(&coverage->counts);
	source_map_free(&coverage->map);
}
