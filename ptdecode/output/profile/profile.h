/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/analysis/profile/profile.h"
#include "ptdecode/output/common/json.h"

/* Adds the list `functions`. */
void profile_to_json(const struct profile *profile, struct json_object *document);
