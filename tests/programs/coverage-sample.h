/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdio.h>

/* In coverage-library.c. */
int library_digits(long number);
int library_unused(int value);

/* The program and the library each have a copy. */
static inline int clamp(int value, int limit)
{
	if (value > limit) {
		puts("clamped");
		return limit;
	}
	return value;
}
