/* SPDX-License-Identifier: MIT */
/*
 * How a test steers the two fault injectors. If the file "plan" holds N when ptd accepts a connection, the Nth
 * operation from then on fails, and its name is written to the file "fired". The next connection ends the plan.
 */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long countdown;

static inline void plan_read(void)
{
	char text[32] = "";
	int fd = open("plan", O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && (read(fd, text, sizeof(text) - 1) < 0 || close(fd) < 0 || unlink("plan") < 0))
		abort();
	__atomic_store_n(&countdown, strtol(text, NULL, 10), __ATOMIC_RELAXED);
}

static inline bool plan_fires(const char *operation)
{
	if (__atomic_sub_fetch(&countdown, 1, __ATOMIC_RELAXED) != 0)
		return false;
	int fd = open("fired", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	if (write(fd, operation, strlen(operation)) < 0 || close(fd) < 0)
		abort();
	return true;
}
