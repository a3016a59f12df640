/* SPDX-License-Identifier: MIT */
/* The distinct stacks of a run, with the instructions or samples in each. */
#pragma once

#include "ptdecode/calls/tree.h"
#include "ptdecode/decoder/decoder.h"

/* Adds the selected calls of each trace that is left to the tree. Gives a notice if the tree reached a limit. */
int fold_calls(struct decoder *decoder, struct call_tree *tree);

/* For each node of a tree that has its root: its own instructions and its callees'. Free it. NULL without memory. */
uint64_t *inclusive_instructions(const struct call_tree *tree);
