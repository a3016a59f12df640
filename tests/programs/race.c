/* SPDX-License-Identifier: MIT */
/* A data race, to show that ThreadSanitizer is at work. */
#include <pthread.h>

static int shared;

static void *increment(void *unused)
{
	shared++;
	return unused;
}

int main(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, increment, NULL);
	shared++;
	return pthread_join(thread, NULL);
}
