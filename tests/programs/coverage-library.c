/* SPDX-License-Identifier: MIT */
#include "coverage-sample.h"

int library_digits(long number)
{
	int digits = 0;
	do {
		digits++;
		number /= 10;
	} while (number);
	return clamp(digits, 3);
}

int library_unused(int value)
{
	return clamp(value, 7) * 2;
}
