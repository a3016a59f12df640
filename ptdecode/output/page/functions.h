/* SPDX-License-Identifier: MIT */
/* The page's table of functions, which its timeline, search and profile share. */
#pragma once

#include "ptdecode/analysis/profile/profile.h"
#include "ptdecode/analysis/timeline/slices.h"
#include "ptdecode/output/common/json.h"

/*
 * Adds `functions`, `images`, `function_count` and `profile_total`, and sorts `profile`. The functions that have slices
 * come first, by their numbers. The busiest of the others follow, for as long as they fit in `spare_bytes`.
 */
int page_add_functions(struct json_object *data, struct profile *profile, const struct slices *slices,
		       uint64_t spare_bytes);

enum {
	PAGE_FUNCTION_BYTES = 64 /* of a row, without its name */
};
