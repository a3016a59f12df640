/* SPDX-License-Identifier: MIT */
/* --format folded: "main;f;g COUNT" for each stack, where COUNT is the instructions that ran in g. */
#include "ptdecode/output/folded.h"

#include "base/text.h"
#include "ptdecode/output/follow.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/sampled.h"

int fold_calls(struct job *job, struct call_tree *tree)
{
	int r = follow_all_calls(job, &(struct follow_options){ .observer = call_tree_observer(tree) });
	if (r >= 0 && tree->pruned)
		tell_user("stacks deeper than %d frames, or beyond the first %s, count as part of their callers",
			  CALL_TREE_MAX_DEPTH, format_count(CALL_TREE_MAX_NODES).text);
	return r;
}

struct folding {
	struct writer *out;
	const struct call_tree *tree;
	VEC(char) path;
};

static bool extend_path(struct folding *folding, const struct call_node *node)
{
	const char *name = call_node_name(node);
	if (!VEC_RESERVE(&folding->path, strlen(name) + sizeof(";" GUESSED_MARK)))
		return false;

	char *start = folding->path.items + folding->path.count;
	if (node->parent)
		*start++ = ';';
	char *end = stpcpy(stpcpy(start, name), node->guessed ? GUESSED_MARK : "");
	while ((start = strchr(start, ';')))
		*start = ':'; /* as in Rust's [u8; 4] */
	folding->path.count = (size_t)(end - folding->path.items);
	return true;
}

static int write_children(struct folding *folding, uint32_t parent)
{
	const struct call_node *nodes = folding->tree->nodes.items;
	struct writer *out = folding->out;
	size_t parent_size = folding->path.count;

	int r = 0;
	for (uint32_t child = nodes[parent].first_child; r >= 0 && child; child = nodes[child].next_sibling) {
		folding->path.count = parent_size;
		if (!extend_path(folding, &nodes[child]))
			return -ENOMEM;
		if (nodes[child].own_instructions) {
			writer_bytes(out, folding->path.items, folding->path.count);
			char *next = stpcpy(writer_reserve(out, sizeof(struct short_text)), " ");
			out->next = stpcpy(put_decimal(next, nodes[child].own_instructions), "\n");
		}
		r = out->failure ?: write_children(folding, child);
	}
	return r;
}

int write_folded(struct job *job)
{
	AUTO(call_tree_free) struct call_tree tree = { 0 };
	int r = fold_calls(job, &tree);
	if (r < 0 || !tree.nodes.count)
		return r;

	if (job_is_sampled(job))
		tell_user("%s", sampled_notice(job).text);
	struct folding folding = { .out = &job->out, .tree = &tree };
	r = write_children(&folding, 0);
	VEC_FREE(&folding.path);
	return r;
}
