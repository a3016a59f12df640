/* SPDX-License-Identifier: MIT */
/* Decodes each segment again with both engines, down to the instruction, and compares. One for each thread. */
#pragma once

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/core/result.h"

struct verifier;

/* NULL when memory ran out. */
struct verifier *verifier_new(const struct plan *plan);
void verifier_free(struct verifier *verifier);

/*
 * 0 when both engines agree with each other and with `decoded`; 1 with the difference described; or -ENOMEM. It sets
 * the result's `disputed_returns`.
 */
int verifier_check(struct verifier *verifier, struct segment_result *decoded, struct ptbuf_error *ret_difference);
