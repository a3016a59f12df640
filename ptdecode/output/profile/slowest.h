/* SPDX-License-Identifier: MIT */
/* A slow call's breakdown, for --format slowest and for the report of a slow: trigger. */
#pragma once

#include "ptdecode/analysis/profile/slowest.h"
#include "ptdecode/output/common/printer.h"

/* Leaves out the smaller parts until there are about `max_rows`. Both fail only with -ENOMEM. */
int slowest_write(const struct slowest *slowest, const struct decoder *decoder, size_t max_rows, struct writer *out);
int slowest_to_json(const struct slowest *slowest, const struct decoder *decoder, struct json_object *object);
