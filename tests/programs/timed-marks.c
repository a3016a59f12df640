/* SPDX-License-Identifier: MIT */
/* Calls mark() at uneven intervals with no system call between, then prints the TSC before and after each call. */
#include <stdio.h>
#include <x86intrin.h>

enum {
	MARKS = 40
};

static void mark(void)
{
}

int main(void)
{
	void (*volatile call)(void) = mark;
	unsigned long long before[MARKS], after[MARKS];
	for (int i = 0; i < MARKS; i++) {
		for (volatile int wait = 0; wait < 97 * i; wait++) {
		}
		before[i] = __rdtsc();
		call();
		after[i] = __rdtsc();
	}
	for (int i = 0; i < MARKS; i++)
		printf("%llu %llu\n", before[i], after[i]);
	return 0;
}
