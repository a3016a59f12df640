/* SPDX-License-Identifier: MIT */
/* Lines, calls and an inlined function whose counts follow from the argument. It is also built as a library. */
#include <stdlib.h>

static volatile int sink;

static __attribute__((noinline)) void rare(void)
{
	sink = 1;
}

static __attribute__((noinline)) void common(void)
{
	sink = 2;
}

static inline __attribute__((always_inline)) void inlined(int round)
{
	if (round % 10 == 0)
		rare();
}

void work(int rounds);
__attribute__((noinline)) void work(int rounds)
{
	for (int round = 0; round < rounds; round++) {
		void (*volatile callee)(void) = round % 4 ? common : rare;
		callee();
		inlined(round);
		if (sink < 0)
			abort();
	}
}

int main(int argc, char **argv)
{
	work(argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0);
	return 0;
}
