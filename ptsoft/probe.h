/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The call: and slow: triggers. Generated code calls these. */
#pragma once

#include "ptsoft/core.h"

/* At the first instruction of the function that settings.probes[index] names. */
void probe_enter(UWord index, Addr ip, Addr stack_pointer);

/* After any return, while some probe is timed. */
void probe_return(Addr ip, Addr stack_pointer);
