/* SPDX-License-Identifier: MIT */
/* --format llvm-sample: the text form of LLVM's sample profile, in which indentation shows what was inlined where. */
#include <inttypes.h>

#include "ptdecode/analysis/optimise/line_tree.h"
#include "ptdecode/analysis/optimise/measure.h"
#include "ptdecode/output/format.h"

static void write_body(struct writer *out, const struct line_node *function, int depth)
{
	for (const struct line_node *node = function->children; node; node = node->hh.next) {
		writer_printf(out, "%*s%" PRIu32, depth, "", node->key.line_offset);
		if (node->key.discriminator)
			writer_printf(out, ".%" PRIu32, node->key.discriminator);
		if (node->key.name) {
			writer_printf(out, ": %s:%" PRIu64 "\n", node->key.name, node->count);
			write_body(out, node, depth + 1);
			continue;
		}
		writer_printf(out, ": %" PRIu64, node->count);
		for (const struct line_node *callee = node->children; callee; callee = callee->hh.next)
			writer_printf(out, " %s:%" PRIu64, callee->key.name, callee->count);
		writer_text(out, "\n");
	}
}

int write_llvm_sample(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(counted_images_free) counted_images images;
	AUTO(line_tree_free) struct line_node root = { 0 };
	int r = counted_images_measure(&images, decoder, &printer->request->globs);
	for (size_t i = 0; r >= 0 && i < images.count; i++) {
		r = line_tree_add(&root, &images.items[i]);
		if (r == 0 && images.count > 1)
			decoder_notify(decoder, "no profile of %s, which has no source lines",
				       image_path(images.items[i].image));
	}
	if (r < 0)
		return r;
	if (!root.children)
		return FAIL(&decoder->error, -ENODATA,
			    "%s does not have the source lines of its functions: build with -g, or give the unstripped "
			    "file with --elf",
			    image_path(images.items->image));

	line_tree_sort(&root);
	for (const struct line_node *function = root.children; function; function = function->hh.next) {
		writer_printf(&printer->out, "%s:%" PRIu64 ":%" PRIu64 "\n", function->key.name, function->count,
			      function->entries);
		write_body(&printer->out, function, 1);
	}
	return 0;
}
