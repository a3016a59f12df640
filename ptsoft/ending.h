/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Tells ptd of faults and of the process's end. The work is done in wrappers of Valgrind's own functions. */
#pragma once

#include "ptsoft/core.h"

/* For a thread that may be about to end the process. Its mask shows ptd whether it was in a fault's handler. */
void ending_note_signal_mask(ThreadId id);
