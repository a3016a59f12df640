/* SPDX-License-Identifier: MIT */
/* Emits markers whose values and places are known, and says whether they went anywhere. It is C and C++. */
#include <pthread.h>
#include <ptmark.h>
#include <stdio.h>

enum {
	MANY = 3000 /* enough to span several PSB packets */
};

static __attribute__((noinline)) void count_up(void)
{
	uint64_t i;
	for (i = 1; i <= MANY; i++)
		ptmark(i);
}

static void *in_thread(void *unused)
{
	ptmark(0xfedcba9876543210);
	return unused;
}

int main(void)
{
	pthread_t thread;
	ptmark(0);
	count_up();
	if (pthread_create(&thread, NULL, in_thread, NULL) || pthread_join(thread, NULL))
		return 1;
	puts(ptmark_available() ? "available" : "not available");
	return 0;
}
