/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Fork and exec. */
#pragma once

#include "ptsoft/core.h"

/* Before Valgrind reads its options. */
void process_declare_needs(void);

/* Introduces the program to ptd. `selection` is handed to the launcher at the next exec. */
void process_start(const HChar *name, const HChar *selection);
