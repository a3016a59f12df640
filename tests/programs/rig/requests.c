/* SPDX-License-Identifier: MIT */
/*
 * At the first byte of input, or its end, starts a thread that makes a thousand quick calls of handle_request and,
 * from another call site, one that takes seconds. Then it says "done" and waits for more input.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum {
	QUICK_CALLS = 1000,
	SLOW_TURN = 900,
	SLOW_SECONDS = 3, /* far more than a busy host could add to a quick call */
};

static void wait_for_disk(void)
{
	sleep(SLOW_SECONDS);
}

static void handle_request(bool slow)
{
	if (slow)
		wait_for_disk();
}

static void *serve(void *unused)
{
	for (int i = 0; i < QUICK_CALLS; i++) {
		if (i == SLOW_TURN)
			handle_request(true);
		handle_request(false);
	}
	return unused;
}

int main(void)
{
	pthread_t thread;
	getchar();
	pthread_create(&thread, NULL, serve, NULL);
	pthread_join(thread, NULL);
	dprintf(STDOUT_FILENO, "done\n");
	getchar();
	return 0;
}
