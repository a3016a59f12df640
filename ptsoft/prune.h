/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * VEX is told to keep all registers exact at every instruction, since otherwise it drops a load whose result is unused,
 * and the fault with it. That costs too much. They need to be exact only where the block may fault or be left.
 */
#pragma once

#include "ptsoft/core.h"

/* Removes the writes to registers that nothing can observe. Every instruction that may fault keeps its own. */
void prune_register_writes(IRSB *block);
