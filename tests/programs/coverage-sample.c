/* SPDX-License-Identifier: MIT */
/* coverage-sample NUMBER: C's kinds of control flow, in threads, a child and a library, to compare with gcov. */
#include "coverage-sample.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static jmp_buf escape;

static int collatz(long number)
{
	int steps = 0;
	while (number > 1) {
		if (number % 2 == 0) /* parity */
			number /= 2;
		else
			number = 3 * number + 1;
		steps++;
	}
	return steps;
}

static const char *name_of(long number)
{
	switch (number % 7) {
	case 0:
		return "zero";
	case 1:
		puts("one");
		/* fall through */
	case 2:
		return "small";
	case 3:
		break;
	case 4:
		return "four";
	case 5:
		return "five";
	default:
		puts("six");
	}
	return "other";
}

static int first_factor(long number)
{
	int factor;
	for (factor = 2; factor < number; factor++) {
		if (factor > 2 && factor % 2 == 0)
			continue;
		if (number % factor == 0 || factor > 1000)
			goto found;
	}
	factor = 0;
found:
	return factor;
}

static int ascending(const void *a, const void *b)
{
	return *(const int *)a < *(const int *)b ? -1 : 1;
}

static void descend(int depth)
{
	if (depth == 0)
		longjmp(escape, 1);
	descend(depth - 1);
	puts("not reached");
}

static void *work(void *number)
{
	printf("%d\n", collatz(*(long *)number));
	return NULL;
}

static void never_called(void)
{
	puts("never");
}

static void in_child(long number)
{
	if (number < 0)
		never_called();
	exit(first_factor(number) > 0);
}

int main(int argc, char **argv)
{
	if (argc != 2) {
		fputs("usage: coverage-sample NUMBER\n", stderr);
		return 2;
	}
	long number = strtol(argv[1], NULL, 10);
	if (fork() == 0)
		in_child(number);
	wait(NULL);

	for (int i = 0; i < 2; i++) {
		pthread_t thread;
		pthread_create(&thread, NULL, work, &number);
		pthread_join(thread, NULL);
	}
	int values[] = { library_digits(number), clamp((int)number, 100), 5 };
	qsort(values, 3, sizeof(*values), ascending);
	if (!setjmp(escape))
		descend(3);
	puts(name_of(number));
	return 0;
}
