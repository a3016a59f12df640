/* SPDX-License-Identifier: MIT */
/* A library to preload. Once there is a file named "spoil", aligned allocations give a wild pointer. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
	*memptr = access("spoil", F_OK) == 0 ? (void *)alignment : memalign(alignment, size);
	return *memptr ? 0 : ENOMEM;
}
