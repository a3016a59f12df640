/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/optimise/measure.h"

#include <fnmatch.h>

#include "ptdecode/image/compiled.h"

#define NOT_COUNTED SIZE_MAX

struct measurement {
	counted_images *images;
	struct scope scope;
	VEC(struct seen_image {
		const struct image *image;
		size_t index; /* in `images`, or NOT_COUNTED */
	})
	seen;
};

static bool note_image(struct measurement *measurement, struct image *image)
{
	counted_images *images = measurement->images;
	size_t index = scope_has_bare_image(&measurement->scope, image) ? 0 : NOT_COUNTED;
	while (index < images->count && !images_are_one_build(images->items[index].image, image))
		index++;
	return (index != images->count || VEC_PUSH(images, (struct code_counts){ .image = image })) &&
	       VEC_PUSH(&measurement->seen, (struct seen_image){ image, index });
}

/* Sets `ret` to NULL for an image that is left out. */
static int find_counts(struct measurement *measurement, struct image *image, struct code_counts **ret)
{
	size_t i = 0;
	while (i < measurement->seen.count && measurement->seen.items[i].image != image)
		i++;
	if (i == measurement->seen.count && !note_image(measurement, image))
		return -ENOMEM;
	size_t index = measurement->seen.items[i].index;
	*ret = index == NOT_COUNTED ? NULL : &measurement->images->items[index];
	return 0;
}

static int on_run(void *context, const struct flow_run *run)
{
	struct image *program = space_program(run->space);
	struct code_counts *counts = NULL;
	int r = program ? find_counts(context, program, &counts) : 0;
	if (counts)
		counts->is_program = true;
	return r;
}

static int on_count(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	struct code_counts *counts = NULL;
	int r = find_counts(context, block->function->image, &counts);
	return counts ? code_counts_add_block(counts, block, executed, taken) : r;
}

static int on_target(void *context, const struct flow_block *block, uint64_t to, uint64_t count)
{
	struct code_counts *counts = NULL;
	int r = find_counts(context, block->function->image, &counts);
	return counts ? code_counts_add_target(counts, block, to, count) : r;
}

/* Only the images with the highest preference are kept, and none with 0. */
static int preference(const struct code_counts *counts, const struct source_globs *globs)
{
	if (!counts->tallies || (!globs->includes.count && !counts->is_program))
		return 0;
	bool is_systems = fnmatch("?(/usr)/@(bin|sbin|lib*)/*", image_path(counts->image), FNM_EXTMATCH) == 0;
	return globs->includes.count || !is_systems ? 2 : 1;
}

static void keep_preferred(counted_images *images, const struct source_globs *globs)
{
	int highest = 1;
	VEC_FOREACH(counts, images)
		highest = MAX(highest, preference(counts, globs));

	size_t kept = 0;
	VEC_FOREACH(counts, images) {
		if (preference(counts, globs) == highest)
			images->items[kept++] = *counts;
		else
			code_counts_free(counts);
	}
	images->count = kept;
}

int counted_images_measure(counted_images *ret, struct decoder *decoder, const struct source_globs *globs)
{
	*ret = (counted_images){ 0 };
	struct measurement measurement = { .images = ret, .scope.globs = globs };
	const struct flow_sink sink = {
		.detail = FLOW_COUNTS,
		.wants_functions = true,
		.context = &measurement,
		.run = on_run,
		.count = on_count,
		.target = on_target,
	};
	int r;
	while ((r = decoder_next_trace(decoder)) > 0 && (r = decoder_decode(decoder, NULL, &sink)) >= 0)
		continue;
	VEC_FREE(&measurement.seen);
	if (r < 0)
		return r;

	keep_preferred(ret, globs);
	if (!ret->count)
		return FAIL(&decoder->error, -ENODATA, "%s",
			    globs->includes.count || globs->excludes.count
				    ? "no program or library that ran passes --include and --exclude"
				    : "none of a program's own code ran: name a library with --include");
	VEC_FOREACH(counts, ret)
		r = r ?: code_counts_finish(counts);
	return r;
}

void counted_images_free(counted_images *images)
{
	VEC_FOREACH(counts, images)
		code_counts_free(counts);
	VEC_FREE(images);
}
