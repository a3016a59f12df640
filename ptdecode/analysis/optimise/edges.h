/* SPDX-License-Identifier: MIT */
/* The edges of a control-flow graph that no branch of the image takes, worked out from the counts of those that do. */
#pragma once

#include "ptdecode/analysis/optimise/counts.h"

/*
 * Appends all of an image's edges but its returns: its branches, then each place where the flow ran on into another
 * basic block, and the entries to each function from OUTSIDE_IMAGE. Those two have FLOW_NO_BRANCH. Fails only with
 * -ENOMEM.
 */
int list_all_edges(const struct code_counts *counts, edge_list *edges);
