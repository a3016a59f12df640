/* SPDX-License-Identifier: MIT */
/* Reads and writes of the program's memory, at addresses that may be bad. The runtime's signal handler must be set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns how many bytes it copied before a fault. */
size_t user_copy(void *to, const void *from, size_t size);

/* On a fault at the first of these, the signal handler goes on at the second. */
extern const char user_copy_access[], user_copy_end[];

static inline bool user_read(void *to, uint64_t from, size_t size)
{
	return user_copy(to, (const void *)from, size) == size;
}

static inline bool user_write(uint64_t to, const void *from, size_t size)
{
	return user_copy((void *)to, from, size) == size;
}

/* False when the text cannot be read, or does not fit with its NUL. */
bool user_read_text(char *to, uint64_t from, size_t size);
