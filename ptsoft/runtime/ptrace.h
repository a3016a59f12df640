/* SPDX-License-Identifier: MIT */
/*
 * LeakSanitizer stops a program's threads with ptrace, from a child that shares its memory, and looks for pointers in
 * their registers. Such a tracer is shown the program's registers, not those of translated code.
 */
#pragma once

#include "ptsoft/runtime/thread.h"

long emulate_ptrace(struct thread *thread);
