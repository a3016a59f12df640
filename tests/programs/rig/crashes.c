/* SPDX-License-Identifier: MIT */
/* crashes HOW: the ways to die, or nearly, that a flight recorder must explain. See `ways`. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	WORKERS = 100,
	UNLUCKY_WORKER = 37,
	HOG_CHUNK_BYTES = 1 << 20,
};

static int *volatile nowhere;
static long amount;
static sigjmp_buf recovery;

static void step(void)
{
}

/* Each turn makes three bytes of trace or more. */
static void make_trace(long bytes)
{
	void (*volatile call)(void) = step;
	for (long i = 0; i < bytes / 3; i++)
		call();
}

static void wait_for_go(void)
{
	char byte;
	if (read(STDIN_FILENO, &byte, 1) < 0)
		exit(2);
}

static void write_to_nowhere(void)
{
	*nowhere = 1;
}

/* Clears its own frame and its callers', return addresses included. */
static void *wipe_stack(void *unused)
{
	__asm__ volatile("mov %%rsp, %%rdi; mov $32, %%ecx; xor %%eax, %%eax; rep stosq; ret"
			 :
			 :
			 : "rdi", "rcx", "rax");
	return unused;
}

static void crash_in_thread(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, wipe_stack, NULL);
	pthread_join(thread, NULL);
}

/* Says "ready" with all workers forked. One crashes at the first byte of input; the rest leave at its end. */
static void crash_one_worker(void)
{
	int hold[2];
	if (pipe(hold) < 0)
		exit(2);
	for (int i = 0; i < WORKERS; i++) {
		if (fork() != 0)
			continue;
		close(hold[1]);
		if (i != UNLUCKY_WORKER)
			dup2(hold[0], STDIN_FILENO);
		wait_for_go();
		if (i == UNLUCKY_WORKER)
			write_to_nowhere();
		_exit(0);
	}
	dprintf(STDOUT_FILENO, "ready\n");
	dprintf(STDOUT_FILENO, "lost %d\n", wait(NULL));
	wait_for_go();
}

static void report_at_length(int number)
{
	make_trace(amount);
	signal(number, SIG_DFL);
	raise(number);
}

static void long_before(void)
{
}

static void crash_with_long_handler(void)
{
	signal(SIGSEGV, report_at_length);
	wait_for_go();
	write_to_nowhere();
}

static void crash_with_long_history(void)
{
	signal(SIGSEGV, report_at_length);
	wait_for_go();
	make_trace(amount / 8);
	long_before();
	make_trace(amount / 3);
	write_to_nowhere();
}

static void crash_beside_neighbour(void)
{
	wait_for_go();
	if (fork() == 0)
		write_to_nowhere();
	wait(NULL);
	make_trace(amount);
}

static void recover(int number)
{
	siglongjmp(recovery, number);
}

static void survive(void)
{
	signal(SIGSEGV, recover);
	if (sigsetjmp(recovery, 1) == 0)
		write_to_nowhere();
}

static void divide_by_zero(void)
{
	amount = 1000 / (volatile long)amount;
}

static void survive_then_crash(void)
{
	survive();
	wait_for_go();
	divide_by_zero();
}

static void hog_memory(void)
{
	/* The kernel does the filling, so that there is little to trace. */
	FILE *zeroes = fopen("/dev/zero", "re");
	wait_for_go();
	while (zeroes && read(fileno(zeroes), malloc(HOG_CHUNK_BYTES), HOG_CHUNK_BYTES) > 0)
		;
}

static void crash_when_told(void)
{
	wait_for_go();
	write_to_nowhere();
}

/* A core dump looks at every page of a mapping that has been written to, though it stores none of the empty ones. */
static void crash_when_large(void)
{
	char *memory = mmap(NULL, amount, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (memory == MAP_FAILED)
		exit(2);
	*memory = 1;
	write_to_nowhere();
}

static const struct {
	const char *name;
	void (*run)(void);
} ways[] = {
	{ "at-once", write_to_nowhere },
	{ "when-told", crash_when_told },
	{ "wiped-stack", crash_in_thread },
	{ "worker", crash_one_worker },
	{ "long-handler", crash_with_long_handler }, /* with the bytes of trace that the handler makes */
	{ "long-history", crash_with_long_history }, /* likewise */
	{ "neighbour", crash_beside_neighbour },     /* with the bytes that the parent makes after its child's crash */
	{ "survive", survive },
	{ "survive-then-crash", survive_then_crash },
	{ "hog", hog_memory },
	{ "large", crash_when_large }, /* with the bytes that it maps */
};

int main(int argc, char **argv)
{
	amount = argc > 2 ? atol(argv[2]) : 0;
	for (size_t i = 0; argc > 1 && i < sizeof(ways) / sizeof(ways[0]); i++)
		if (strcmp(argv[1], ways[i].name) == 0) {
			ways[i].run();
			return 0;
		}
	return 2;
}
