/* SPDX-License-Identifier: MIT */
/* Works out a transition, by following its token through the graph. Private to fast/. */
#pragma once

#include "ptdecode/flow/fast/transition.h"

/*
 * Writes the transition, which names `path`, and a draft of that path. False when the token does not fit the code, or
 * no part of what it does fits in a transition.
 */
bool token_walk(struct graph *graph, const struct plan *plan, const struct code_view *view, struct token token,
		uint32_t path, struct path_draft *ret_draft, struct transition *ret);
