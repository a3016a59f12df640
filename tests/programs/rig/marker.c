/* SPDX-License-Identifier: MIT */
/*
 * marker: keeps a thread busy on every CPU but the first, and says "ready". For each CPU number that it then reads, it
 * feeds "bystander N." to the ring of every CPU N, and "marker N." to that one's, where it then calls trigger().
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_barrier_t started;

static void move_to(long cpu)
{
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only) < 0)
		err(1, "cannot move to CPU %ld", cpu);
}

/* PAUSE has QEMU go on to its next CPU. */
static void *keep_busy(void *cpu)
{
	move_to((intptr_t)cpu);
	sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 });
	pthread_barrier_wait(&started);
	for (;;)
		__builtin_ia32_pause();
	return NULL;
}

__attribute__((noinline)) static void trigger(void)
{
	__asm__ volatile("");
}

int main(void)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);
	int feed = open("/dev/pt_feed", O_WRONLY | O_CLOEXEC);
	char line[32];
	pthread_t thread;

	pthread_barrier_init(&started, NULL, cpus);
	for (intptr_t cpu = 1; cpu < cpus; cpu++)
		if (pthread_create(&thread, NULL, keep_busy, (void *)cpu) != 0)
			errx(1, "cannot start a thread");
	pthread_barrier_wait(&started);
	dprintf(STDOUT_FILENO, "ready\n");
	while (fgets(line, sizeof(line), stdin)) {
		for (long cpu = 1; cpu < cpus; cpu++) {
			move_to(cpu);
			dprintf(feed, "bystander %ld.", cpu);
		}
		move_to(atol(line));
		dprintf(feed, "marker %ld.", atol(line));
		trigger();
	}
	return 0;
}
