/* SPDX-License-Identifier: MIT */
/* Fits the rings of every CPU into --memory and the kernel's locked-memory budget. */
#pragma once

#include "ptd/source/percpu/percpu.h"

/* Chooses percpu->sizes, with trace rings of at most `limit` unless the user named a size. */
int sizes_choose(struct percpu *percpu, uint64_t limit, struct ptbuf_error *error);

/* Halves default rings. False when they can shrink no further, or the user named their size. */
bool sizes_shrink(struct percpu *percpu);

/* Tells the user if the rings are not as large as expected. */
void sizes_announce(struct percpu *percpu);
