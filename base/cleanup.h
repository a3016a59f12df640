/* SPDX-License-Identifier: MIT */
/* Scope owns resources: declare with AUTO, and hand ownership on with TAKE. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define AUTO(destructor) __attribute__((cleanup(destructor)))

#define TAKE_AND_SET(variable, empty)                \
	({                                           \
		typeof(variable) taken = (variable); \
		(variable) = (empty);                \
		taken;                               \
	})
#define TAKE(pointer) TAKE_AND_SET(pointer, NULL)
#define TAKE_FD(fd) TAKE_AND_SET(fd, -1)

/* Defines destructor##p for use with AUTO. It skips NULL. */
#define DEFINE_CLEANUP(type, destructor)                         \
	static inline void destructor##p(typeof(type) *variable) \
	{                                                        \
		if (*variable)                                   \
			destructor(*variable);                   \
	}

static inline void freep(void *variable)
{
	free(*(void **)variable);
}

static inline void closep(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

DEFINE_CLEANUP(FILE *, fclose)
