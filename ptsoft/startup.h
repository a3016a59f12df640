/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Gives the program the arguments, environment and name that it would have had without Valgrind. */
#pragma once

#include "ptsoft/core.h"

/* Before the program's first instruction. */
void startup_restore(const HChar *name);
