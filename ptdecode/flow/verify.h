/* SPDX-License-Identifier: MIT */
/* Decodes each segment again with both engines, down to the instruction, and compares. One for each thread. */
#pragma once

#include "ptdecode/flow/plan.h"
#include "ptdecode/flow/transcript.h"

struct verifier;

/* NULL when memory ran out. */
struct verifier *verifier_new(const struct plan *plan);
void verifier_free(struct verifier *verifier);

/* 0 when both engines agree with each other and with `decoded`; 1 with the difference described; or -ENOMEM. */
int verifier_check(struct verifier *verifier, const struct transcript *decoded, struct ptbuf_error *ret_difference);
