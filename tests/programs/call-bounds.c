/* SPDX-License-Identifier: MIT */
/*
 * call-bounds [ROUNDS]: calls that lie beyond each bound of the quick way to decode them. Build it with -O2. With
 * ROUNDS it only calls slide() so often.
 */
#include <setjmp.h>
#include <stdlib.h>

#define SEPARATE __attribute__((noinline))

static volatile int work;
static jmp_buf landing;

static SEPARATE void spin(int count)
{
	while (count--)
		work++;
}

static SEPARATE void pong(int jumps);

/* One chain of so many tail calls, of which some take time. */
static SEPARATE void ping(int jumps)
{
	if (jumps % 6 == 0)
		spin(jumps < 24 ? 300 : 10);
	if (jumps)
		pong(jumps - 1);
}

static SEPARATE void pong(int jumps)
{
	work++;
	if (jumps)
		ping(jumps - 1);
}

static SEPARATE void recurse(int depth, int jumps_out)
{
	if (depth)
		recurse(depth - 1, jumps_out);
	else if (jumps_out)
		longjmp(landing, 1);
	work++;
}

static SEPARATE void be_jumped_to(void)
{
	work++;
}

/* Its return is a jump. */
void return_elsewhere(void (*function)(void));

__attribute__((naked)) void return_elsewhere(__attribute__((unused)) void (*function)(void))
{
	__asm__("push %rdi; ret");
}

/* Many instructions for little trace. */
static SEPARATE void slide(void)
{
	__asm__ volatile(".rept 10; .rept 200; nop; .endr; test %%esp, %%esp; jz 1f; 1:; .endr" : : : "cc");
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		for (long rounds = strtol(argv[1], NULL, 10); rounds; rounds--)
			slide();
		return 0;
	}

	for (volatile int round = 0; round < 20; round++) {
		ping(round);
		ping(15 * round);
		recurse(15 * round, 0);
		if (round % 4 == 0)
			spin(12900 + 25 * round); /* from just under 2^16 instructions to just over */
		return_elsewhere(be_jumped_to);
		if (!setjmp(landing))
			recurse(round, 1);
	}
	spin(30000);
	for (int i = 0; i < 35000; i++)
		spin(i % 2);
	return 0;
}
