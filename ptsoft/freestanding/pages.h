/* SPDX-License-Identifier: MIT */
/*
 * The runtime's own memory: zeroed, private, and taking none until it is touched. In /proc/self/maps it is a mapping of
 * /dev/zero, because programs take anonymous memory there to be their own. Redis's crash handler overwrites all of
 * that.
 */
#pragma once

#include "ptsoft/freestanding/syscall.h"

/* Comes first, while the process has one thread. */
void pages_start(void);

/* These return NULL on failure. No two threads may be in them at once. */
void *pages_allocate(size_t size, int protection);

/* With the flags of mmap() that choose an address. */
void *pages_map(void *address, size_t size, int protection, int flags);

/* Plain anonymous memory, for a moment's use. Any thread may ask at any time. */
void *pages_anonymous(void *address, size_t size, int protection, int flags);
