/* SPDX-License-Identifier: MIT */
/* Decimal numbers in paths and arguments. */
#pragma once

#include "ptsoft/freestanding/syscall.h"

#define DESCRIPTOR_FOLDER "/proc/self/fd/"

enum {
	NUMBER_TEXT_SIZE = 12
};

/* Writes the digits and a NUL. */
static inline void number_write(char *text, uint32_t number)
{
	for (uint32_t rest = number / 10; rest; rest /= 10)
		text++;
	text[1] = '\0';
	do
		*text-- = (char)('0' + number % 10);
	while (number /= 10);
}

/* Reads digits, and moves *text past them. */
static inline uint32_t number_read(const char **text)
{
	uint32_t number = 0;
	for (; **text >= '0' && **text <= '9'; ++*text)
		number = number * 10 + (**text - '0');
	return number;
}

/* As readlink() on the descriptor's entry in /proc. */
static inline long descriptor_path(int fd, char *path, size_t size)
{
	char name[sizeof(DESCRIPTOR_FOLDER) + NUMBER_TEXT_SIZE] = DESCRIPTOR_FOLDER;
	number_write(name + sizeof(DESCRIPTOR_FOLDER) - 1, fd);
	return SYSCALL(SYS_readlink, name, path, size);
}
