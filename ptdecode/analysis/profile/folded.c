/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/profile/folded.h"

#include "base/units.h"
#include "ptdecode/decoder/selection.h"

int fold_calls(struct decoder *decoder, struct call_tree *tree)
{
	struct call_pass_options options = { .observer = call_tree_observer(tree),
					     .whole_calls = call_tree_whole_call_observer(tree) };
	int r = decode_all_calls(decoder, &options);
	call_tree_finish(tree);
	if (r >= 0 && tree->pruned)
		decoder_notify(decoder,
			       "stacks deeper than %d frames, or beyond the first %s, count as part of their callers",
			       CALL_TREE_MAX_DEPTH, format_count(CALL_TREE_MAX_NODES).text);
	return r;
}

uint64_t *inclusive_instructions(const struct call_tree *tree)
{
	uint64_t *totals = calloc(tree->nodes.count, sizeof(*totals));
	if (!totals)
		return NULL;
	for (size_t i = tree->nodes.count - 1; i > 0; i--) {
		totals[i] += tree->nodes.items[i].own_instructions;
		totals[tree->nodes.items[i].parent] += totals[i];
	}
	return totals;
}
