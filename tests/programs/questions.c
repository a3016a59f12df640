/* SPDX-License-Identifier: MIT */
/* Hangs, has one slow request, or calls one function from several places, and prints what it knows of that. */
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Not static, so that dladdr() can name them. */
#define KEPT(declaration) \
	declaration;      \
	__attribute__((noinline, noipa)) declaration

static volatile int sink;
static pthread_mutex_t locks[2] = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER };
static pthread_barrier_t both_hold_one;

/* The callers that are in this program, innermost first, after `skipped` of them. */
static __attribute__((noinline)) void print_stack(int skipped)
{
	void *frames[32];
	char line[512] = "";
	int count = backtrace(frames, 32);
	for (int i = 1 + skipped; i < count; i++) {
		Dl_info info;
		if (dladdr(frames[i], &info) && info.dli_sname && !strstr(info.dli_fname, "libc.so") &&
		    *info.dli_sname != '_')
			snprintf(line + strlen(line), sizeof(line) - strlen(line), "%s ", info.dli_sname);
	}
	dprintf(STDOUT_FILENO, "%.*s\n", (int)strlen(line) - 1, line);
}

KEPT(void takes_both(int first))
{
	pthread_mutex_lock(&locks[first]);
	print_stack(0);
	pthread_barrier_wait(&both_hold_one);
	pthread_mutex_lock(&locks[!first]); /* stuck */
	sink++;
}

KEPT(void *transfers(void *unused))
{
	takes_both(0);
	return unused;
}

KEPT(void *audits(void *unused))
{
	takes_both(1);
	return unused;
}

KEPT(void *polls(void *unused))
{
	while (usleep(20000) == 0)
		sink++;
	return unused;
}

KEPT(void *finishes(void *unused))
{
	return unused;
}

static void hang(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, finishes, NULL);
	pthread_join(thread, NULL);
	pthread_barrier_init(&both_hold_one, NULL, 2);
	for (int i = 0; i < 8; i++)
		pthread_create(&thread, NULL, polls, NULL);
	pthread_create(&thread, NULL, transfers, NULL);
	pthread_create(&thread, NULL, audits, NULL);
	pthread_join(thread, NULL);
}

KEPT(void popular(void))
{
	print_stack(1);
	sink++;
}

KEPT(void descends(int levels))
{
	if (levels)
		descends(levels - 1);
	popular();
	sink++;
}

KEPT(void calls_twice(void))
{
	popular();
	popular();
	sink++;
}

KEPT(void rare(void))
{
	sink++;
}

KEPT(void jumps(void))
{
	sink++;
	rare();
}

static long now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long waited;

KEPT(void fetches(void))
{
	long start = now();
	usleep(200000);
	waited = now() - start;
}

KEPT(void looks_up(int misses))
{
	sink++;
	if (misses)
		fetches();
}

KEPT(void parses(void))
{
	sink++;
}

KEPT(void request(int misses))
{
	parses();
	looks_up(misses);
	sink++;
}

/* Fills a small ring many times over, and takes long. */
KEPT(void churns(void))
{
	void (*volatile indirect)(void) = parses;
	for (int i = 0; i < 100000; i++)
		indirect();
	fetches();
	sink++;
}

KEPT(void long_request(void))
{
	churns();
	sink++;
}

KEPT(void hands_over(void))
{
	sink++;
	churns();
}

int main(int argc, char **argv)
{
	const char *task = argc > 1 ? argv[1] : "";
	if (strcmp(task, "hang") == 0) {
		hang();
	} else if (strcmp(task, "callers") == 0) {
		for (int i = 0; i < 3; i++) {
			descends(i);
			calls_twice();
			jumps();
		}
	} else if (strcmp(task, "long") == 0) {
		long_request();
		hands_over();
	} else {
		for (int i = 0; i < 9; i++)
			request(i == 6);
		printf("%ld\n", waited);
	}
	return 0;
}
