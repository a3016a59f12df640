/* SPDX-License-Identifier: MIT */
/* A run whose calls are known by arithmetic, with one slow call, and names that would be markup if they could. */
#include <stdlib.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

static volatile int sink;

KEPT static int fib(int n)
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

KEPT static void serve(int request)
{
	if (request == 41)
		usleep(50000);
	sink = request;
}

/* The test gives these two their names. */
KEPT void named_markup(void)
{
	sink = fib(12);
}

KEPT void named_escape(int crash)
{
	named_markup();
	if (crash)
		abort();
}

int main(int argc, char **argv)
{
	(void)argv;
	sink = fib(15);
	for (int request = 0; request < 100; request++)
		serve(request);
	named_escape(argc > 1);
	return 0;
}
