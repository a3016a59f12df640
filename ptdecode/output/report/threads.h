/* SPDX-License-Identifier: MIT */
/* Threads with their stacks, for --format threads and for the report of a hang. */
#pragma once

#include "ptdecode/analysis/crash/threads.h"
#include "ptdecode/output/common/json.h"

/* Up to `max_groups` of the stacks, each in about `max_lines`. 0 is no limit. */
void thread_states_write(const thread_states *states, size_t max_groups, size_t max_lines, struct writer *out);

/* Adds `threads`. */
void thread_states_to_json(const thread_states *states, struct json_object *document);
