/* SPDX-License-Identifier: MIT */
/* Keeps four threads busy for a moment and says so. With an argument it then stays until it is killed. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum {
	THREADS = 4
};

static int fib(int n)
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

static void *work(void *result)
{
	*(int *)result = fib(22);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	int results[THREADS];
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, work, &results[i]);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	if (argc > 1) {
		dprintf(STDOUT_FILENO, "%s\n", argv[1]);
		pause();
	}
	return 0;
}
