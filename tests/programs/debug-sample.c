/* SPDX-License-Identifier: MIT */
/*
 * debug-sample ROUNDS [EARLY-ROUNDS]: three threads that each take the same path on every run, a signal, and then a
 * crash. The early rounds are for a snapshot to overwrite.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

unsigned library_fold(unsigned seed, int depth, unsigned (*mix)(unsigned));

static long rounds, early_rounds = 1;
static pthread_barrier_t early_rounds_done;
static volatile unsigned total;
static int *volatile missing;

static inline unsigned rotate(unsigned value)
{
	return value << 5 | value >> 27;
}

static __attribute__((noinline)) unsigned leaf(unsigned value)
{
	return value * 2654435761U + 1;
}

static unsigned mix(unsigned value)
{
	volatile char scratch[value % 40 + 1];
	scratch[0] = (char)value;
	for (unsigned i = 0; i < value % 3; i++)
		value += rotate(leaf(value));
	return leaf(value + (unsigned char)scratch[0]);
}

static __attribute__((noinline)) void work(unsigned seed)
{
	for (long i = 0; i < rounds; i++)
		seed = library_fold(seed, (int)(seed % 4), mix);
	total = seed;
}

static void *first(void *unused)
{
	work(1);
	return unused;
}

static void *second(void *unused)
{
	work(2);
	return unused;
}

static void *third(void *unused)
{
	work(3);
	return unused;
}

/* After the first round every call is bound, so no later path depends on which thread came first. */
static void *run(void *start)
{
	for (long i = 0; i < early_rounds; i++)
		total = library_fold((unsigned)i, 3, mix);
	pthread_barrier_wait(&early_rounds_done);
	(*(void *(**)(void *))start)(NULL);
	total = 0;
	return NULL;
}

static __attribute__((noinline)) void on_signal(int signal)
{
	total = (unsigned)signal;
}

static __attribute__((noinline)) int fail(int offset)
{
	return *missing + offset; /* the crash */
}

int main(int argc, char **argv)
{
	void *(*starts[])(void *) = { first, second, third };
	pthread_t threads[3];
	rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
	if (argc > 2)
		early_rounds = strtol(argv[2], NULL, 10);
	pthread_barrier_init(&early_rounds_done, NULL, 3);
	for (int i = 0; i < 3; i++)
		pthread_create(&threads[i], NULL, run, &starts[i]);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	signal(SIGUSR1, on_signal);
	raise(SIGUSR1);
	work(4);
	total = (unsigned)fail(42);
	return 0;
}
