/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/calls/tree.h"
#include "ptdecode/output/job.h"

/* Adds the selected calls of all the job's traces to the tree. */
int fold_calls(struct job *job, struct call_tree *tree);
