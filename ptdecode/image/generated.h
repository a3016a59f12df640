/* SPDX-License-Identifier: MIT */
/* Code that the trace holds as JIT records, which may start and end inside an instruction. */
#pragma once

#include "ptdecode/image/layers.h"
#include "ptdecode/image/store.h"
#include "ptdecode/input/sideband.h"

/*
 * The mapping for a CODE_GENERATED change to `layer`, or NULL when memory ran out. It also takes over the addresses
 * before the change at which an instruction that reaches into it could start, and its image has the bytes after it that
 * an instruction could reach. So every instruction can be read from the mapping that it starts in.
 */
const struct mapping *generated_mapping(struct image_store *store, const struct trace *trace, const struct layer *layer,
					const struct code_change *change);
