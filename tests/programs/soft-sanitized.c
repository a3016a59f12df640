/* SPDX-License-Identifier: MIT */
/* soft-sanitized [BUG]: with no argument it is correct, and otherwise it has the bug that a sanitizer is to find. */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static volatile int counter = INT_MAX - 1;
static char *volatile block;

static void *count(void *unused)
{
	counter = 0;
	return unused;
}

int main(int argc, char **argv)
{
	const char *bug = argc > 1 ? argv[1] : "";
	pthread_t thread;
	counter += strcmp(bug, "overflow") == 0 ? 2 : 1;
	block = malloc(8);
	block[strcmp(bug, "overrun") == 0 ? 8 : 7] = 1;
	if (strcmp(bug, "leak") != 0)
		free(block);
	block = NULL;
	pthread_create(&thread, NULL, count, NULL);
	if (strcmp(bug, "race") == 0)
		counter = 1;
	pthread_join(thread, NULL);
	return 0;
}
