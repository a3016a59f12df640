/* SPDX-License-Identifier: MIT */
/* --format folded: "main;f;g COUNT" for each stack, where COUNT is the instructions that ran in g. */
#include "ptdecode/analysis/profile/folded.h"
#include "base/table.h"
#include "base/text.h"
#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/profile/formats.h"

struct name_place {
	uint32_t start;
	uint32_t size; /* 0 until it is first needed */
};

struct folded_writer {
	struct writer *out;
	const struct call_tree *tree;
	VEC(char) path;

	/* A function has many nodes, so its name is made fit only once. */
	VEC(char) names;
	VEC(struct name_place) places; /* by function index + 2, after unknown code and unknown callers */
};

static bool add_name(struct folded_writer *folded, const char *name, struct name_place *ret)
{
	size_t size = strlen(name);
	if (folded->names.count + size > UINT32_MAX || !VEC_RESERVE(&folded->names, size + COPY_WIDTH))
		return false;
	char *start = folded->names.items + folded->names.count;
	memset(start + size, 0, COPY_WIDTH);
	for (size_t i = 0; i < size; i++)
		start[i] = (char)(name[i] == ';' ? ':' : name[i]); /* as in Rust's [u8; 4] */
	*ret = (struct name_place){ (uint32_t)folded->names.count, (uint32_t)size };
	folded->names.count += size;
	return true;
}

static bool extend_path(struct folded_writer *folded, const struct call_node *node)
{
	struct name_place *place =
		TABLE_AT(&folded->places, node->function ? (size_t)node->function->index + 2 : node->unknown_callers);
	if (!place || (!place->size && !add_name(folded, call_node_name(node), place)) ||
	    !VEC_RESERVE(&folded->path, place->size + sizeof(";" GUESSED_MARK) + COPY_WIDTH))
		return false;

	char *next = folded->path.items + folded->path.count;
	*next = ';';
	next = copy_padded(next + (node->parent != 0), folded->names.items + place->start, place->size);
	if (node->guessed)
		next = stpcpy(next, GUESSED_MARK);
	folded->path.count = (size_t)(next - folded->path.items);
	return true;
}

static int write_children(struct folded_writer *folded, uint32_t parent)
{
	const struct call_node *nodes = folded->tree->nodes.items;
	struct writer *out = folded->out;
	size_t parent_size = folded->path.count;

	int r = 0;
	for (uint32_t child = nodes[parent].first_child; r >= 0 && child; child = nodes[child].next_sibling) {
		__builtin_prefetch(&nodes[nodes[child].next_sibling]);
		__builtin_prefetch(&nodes[nodes[child].first_child]);
		folded->path.count = parent_size;
		if (!extend_path(folded, &nodes[child]))
			return -ENOMEM;
		if (nodes[child].own_instructions) {
			writer_bytes(out, folded->path.items, folded->path.count);
			char *next = stpcpy(writer_reserve(out, sizeof(struct short_text)), " ");
			out->next = stpcpy(append_decimal(next, nodes[child].own_instructions), "\n");
		}
		r = out->failure ?: write_children(folded, child);
	}
	return r;
}

int write_folded(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(call_tree_free) struct call_tree tree = { 0 };
	int r = fold_calls(decoder, &tree);
	if (r < 0 || !tree.nodes.count)
		return r;

	if (decoder_is_sampled(decoder))
		tell_user("%s", sampled_notice(decoder).text);
	struct folded_writer folded = { .out = &printer->out, .tree = &tree };
	r = write_children(&folded, 0);
	VEC_FREE(&folded.path);
	VEC_FREE(&folded.names);
	VEC_FREE(&folded.places);
	return r;
}
