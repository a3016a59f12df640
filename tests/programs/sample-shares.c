/* SPDX-License-Identifier: MIT */
/*
 * sample-shares MILLISECONDS [WORD...]: spends that much CPU time, three quarters in heavy() and a quarter in light().
 *
 *   converse  says "ready PID"; then does it once for each line of input, and says "done"
 *   threads   two more threads, which exist from the start, do the same
 *   fork      and so does a child
 *   faults    touches MILLISECONDS new pages in touch_pages() instead
 *   finish    ends by calling finish()
 *   crash     ends with a SIGSEGV in crash()
 *   fail      exits with 3
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	THREADS = 2,
	PAGE_BYTES = 4096,
	SPINS_BETWEEN_LOOKS = 100000,
	ROUND_MS = 40,
};

static char **words;
static long amount;
static pthread_barrier_t barrier;

static bool has_word(const char *word)
{
	for (char **next = words; *next; next++)
		if (strcmp(*next, word) == 0)
			return true;
	return false;
}

static long cpu_microseconds(void)
{
	struct timespec time;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

/* By the thread's own clock, so that a busy machine changes nothing. */
static inline __attribute__((always_inline)) void spin(long milliseconds)
{
	for (long end = cpu_microseconds() + 1000 * milliseconds; cpu_microseconds() < end;)
		for (volatile int i = 0; i < SPINS_BETWEEN_LOOKS; i++)
			continue;
}

static void heavy(void)
{
	spin(ROUND_MS * 3 / 4);
}

static void light(void)
{
	spin(ROUND_MS / 4);
}

static void touch_pages(void)
{
	size_t size = amount * PAGE_BYTES;
	volatile char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise((void *)pages, size, MADV_NOHUGEPAGE);
	for (size_t offset = 0; offset < size; offset += PAGE_BYTES)
		pages[offset] = 1;
	munmap((void *)pages, size);
}

static void work(void)
{
	if (has_word("faults")) {
		touch_pages();
		return;
	}
	for (long spent = 0; spent < amount; spent += ROUND_MS) {
		heavy();
		light();
	}
}

static void *worker(void *unused)
{
	for (;;) {
		pthread_barrier_wait(&barrier);
		work();
		pthread_barrier_wait(&barrier);
	}
	return unused;
}

static void work_together(void)
{
	if (has_word("fork") && fork() == 0) {
		work();
		_exit(0);
	}
	pthread_barrier_wait(&barrier);
	work();
	pthread_barrier_wait(&barrier);
	wait(NULL);
}

static void finish(void)
{
	spin(1);
}

static void crash(volatile int *nowhere)
{
	*nowhere = 1; /* NOLINT(clang-analyzer-core.NullDereference) */
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return 2;
	amount = strtol(argv[1], NULL, 10);
	words = argv + 2;

	int threads = has_word("threads") ? THREADS : 0;
	pthread_barrier_init(&barrier, NULL, threads + 1);
	for (pthread_t thread; threads--;)
		pthread_create(&thread, NULL, worker, NULL);

	if (has_word("converse")) {
		setlinebuf(stdout);
		printf("ready %d\n", getpid());
		for (char line[16]; fgets(line, sizeof(line), stdin); puts("done"))
			work_together();
	} else {
		work_together();
	}
	if (has_word("finish"))
		finish();
	if (has_word("crash"))
		crash(NULL);
	return has_word("fail") ? 3 : 0;
}
