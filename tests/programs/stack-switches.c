/* SPDX-License-Identifier: MIT */
/* Switches stacks by hand, as a language's scheduler does: through calls that never return, and a jump. */
#include <stdlib.h>

#define KEPT __attribute__((noinline, noipa))

enum {
	TASKS = 3,
	SWITCHES = 3000,
};

static void *contexts[TASKS][5];
static char stacks[TASKS][1 << 16] __attribute__((aligned(16)));
static int started = 1, switches;

static void task(void);

KEPT static void dispatch(int next)
{
	if (next < started)
		__builtin_longjmp(contexts[next], 1);
	started++;
	__asm__ volatile("mov %0, %%rsp; call *%1" : : "r"(stacks[next] + sizeof(stacks[next])), "r"(task) : "memory");
}

KEPT static void schedule(void)
{
	if (++switches == SWITCHES)
		exit(0);
	dispatch(switches % TASKS);
}

KEPT static void park(void)
{
	if (!__builtin_setjmp(contexts[switches % TASKS]))
		schedule();
}

KEPT static void work(int levels)
{
	if (levels)
		work(levels - 1);
	else
		park();
}

KEPT static void task(void)
{
	for (int levels = started;;)
		work(levels);
}

int main(void)
{
	task();
}
