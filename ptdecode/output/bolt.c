/* SPDX-License-Identifier: MIT */
/* --format bolt: the fdata file of llvm-bolt, with a line "FROM TO MISPREDICTIONS COUNT" for each edge. */
#include <inttypes.h>

#include "ptdecode/analysis/optimise/edges.h"
#include "ptdecode/analysis/optimise/measure.h"
#include "ptdecode/image/compiled.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/input/search.h"
#include "ptdecode/output/format.h"

struct bolt_profile {
	struct image *image;
	linker_symbol_list symbols;
	edge_list edges;
};

static void bolt_profile_free(struct bolt_profile *profile)
{
	VEC_FREE(&profile->symbols);
	VEC_FREE(&profile->edges);
}

/* NULL for a PLT stub, for code with no symbol, and for a name that the format has no way to write. */
static const struct linker_symbol *symbol_of(const struct bolt_profile *profile, uint64_t address)
{
	const struct function *function = image_function(profile->image, address);
	if (!function || function->kind != FUNCTION_NAMED)
		return NULL;
	const struct linker_symbol *symbols = profile->symbols.items;
	size_t after = COUNT_UP_TO(symbols, profile->symbols.count, address, function->start);
	if (!after || symbols[after - 1].address != function->start)
		return NULL;
	for (const char *next = symbols[after - 1].name; *next; next++)
		if ((unsigned char)*next < ' ' || *next == 0x7f)
			return NULL;
	return &symbols[after - 1];
}

/* BOLT numbers the local symbols of each name. */
static void write_place(struct writer *out, const struct linker_symbol *symbol, uint64_t address)
{
	if (!symbol) {
		writer_text(out, "0 [unknown] 0 ");
		return;
	}
	writer_text(out, "1 ");
	for (const char *next = symbol->name; *next; next++) {
		if (*next == ' ' || *next == '\\')
			writer_text(out, "\\");
		writer_bytes(out, next, 1);
	}
	if (symbol->local_rank)
		writer_printf(out, "/%" PRIu32, symbol->local_rank);
	writer_printf(out, " %" PRIx64 " ", address - symbol->address);
}

/* Returns how many lines it wrote. A trace does not say which branches were mispredicted. */
static size_t write_edges(struct writer *out, const struct bolt_profile *profile)
{
	size_t lines = 0;
	VEC_FOREACH(edge, &profile->edges) {
		const struct linker_symbol *from = symbol_of(profile, edge->from), *to = symbol_of(profile, edge->to);
		if (!from && !to)
			continue;
		write_place(out, from, edge->from);
		write_place(out, to, edge->to);
		writer_printf(out, "0 %" PRIu64 "\n", edge->count);
		lines++;
	}
	return lines;
}

static int refuse_several(struct decoder *decoder, const counted_images *images)
{
	const char *first = image_path(images->items[0].image), *second = image_path(images->items[1].image);
	if (strcmp(first, second) == 0)
		return FAIL(&decoder->error, -EINVAL, "the traces are of different builds of %s: give those of one",
			    first);
	return FAIL(&decoder->error, -EINVAL, "a profile for BOLT is of one file: choose among %s%s%s%s with --include",
		    first, images->count > 2 ? ", " : " and ", second, images->count > 2 ? " and others" : "");
}

int write_bolt(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(counted_images_free) counted_images images;
	int r = counted_images_measure(&images, decoder, &printer->request->globs);
	if (r < 0)
		return r;
	if (images.count > 1)
		return refuse_several(decoder, &images);

	AUTO(bolt_profile_free) struct bolt_profile profile = { .image = images.items->image };
	r = image_linker_symbols(profile.image, &profile.symbols) ?: list_all_edges(images.items, &profile.edges);
	if (r == 0 && !write_edges(&printer->out, &profile))
		return FAIL(&decoder->error, -ENODATA,
			    "%s has no symbols for the code that ran: give the unstripped file with --elf",
			    image_path(profile.image));
	return r;
}
