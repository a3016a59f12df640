/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Adds the calls of the encoder to each block that Valgrind translates. */
#pragma once

#include "ptsoft/core.h"

/* Sets the VEX options without which the trace would be wrong. After Valgrind has read its own. */
void instrument_init(void);

IRSB *instrument_block(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
		       const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word);
