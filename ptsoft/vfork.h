/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Lets posix_spawn() fail as it should. Its child reports a failed exec by writing to the parent's stack, but under
 * Valgrind that child has only a copy of the memory. So what it changed there is carried back.
 */
#pragma once

#include "ptsoft/core.h"

/* Before and after every clone(). */
void vfork_prepare(ThreadId id, UWord flags, Addr child_stack);
void vfork_finish(Bool in_child);

void vfork_child_exits(void);
