/* SPDX-License-Identifier: MIT */
/*
 * A workload for the capture tests. Each argument is a step, NAME or NAME=VALUE, and they run in order:
 *
 *   fib=N  other=N            call one of two recursive functions
 *   thread=N  fork=N          run fib(N) in a new task, once `release` has been reached
 *   release  join             let those tasks start; wait for them
 *   wait                      print "waiting", then read a line
 *   spin                      print "waiting", then call other() without a pause until SIGUSR1
 *   cpu=N  sleeps=N           move to a CPU; be switched out N times
 *   touch  clock              take a page fault; read the time, through the vdso
 *   plugin=PATH  exec=PATH    call fib(10) in a library; become another program, with the remaining steps
 *   feed=MIB  pace=FILE       give the rig's unit a counter pattern; never be more than 2 MiB ahead of FILE
 *   flood=MIB                 feed on regardless, print "waiting" at the first loss, and end MIB after tracing is back
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	MIB = 1 << 20,
	MAX_THREADS = 64,
};

static int gate[2];
static pthread_t threads[MAX_THREADS];
static int thread_count;
static const char *pace_file;
static volatile sig_atomic_t is_signalled;

/* Calls through a pointer make much trace from few instructions, and in the rig each instruction is a trap. */
long fib(long n);
long other(long n);
static long (*volatile call_fib)(long) = fib, (*volatile call_other)(long) = other;

long fib(long n)
{
	return n < 2 ? n : call_fib(n - 1) + call_fib(n - 2);
}

long other(long n)
{
	return n < 2 ? 1 : call_other(n - 2) + call_other(n - 1);
}

static void say_waiting(void)
{
	if (write(STDOUT_FILENO, "waiting\n", strlen("waiting\n")) < 0)
		err(1, "write");
}

static void *run_after_release(void *n)
{
	char nothing;
	if (read(gate[0], &nothing, 1) == 0)
		call_fib(strtol(n, NULL, 10));
	return NULL;
}

static void start_child(char *n)
{
	if (fork() != 0)
		return;
	close(gate[1]);
	run_after_release(n);
	_exit(0);
}

static void join_all(void)
{
	while (thread_count)
		pthread_join(threads[--thread_count], NULL);
	while (wait(NULL) > 0)
		continue;
}

static void wait_for_line(void)
{
	say_waiting();
	for (char byte = 0; byte != '\n' && read(STDIN_FILENO, &byte, 1) == 1;)
		continue;
}

static void on_signal(int number)
{
	is_signalled = number;
}

static void spin(void)
{
	signal(SIGUSR1, on_signal);
	say_waiting();
	while (!is_signalled)
		call_other(8);
	is_signalled = 0;
}

static void move_to(long cpu)
{
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only) < 0)
		err(1, "CPU %ld", cpu);
}

static void touch_new_page(void)
{
	volatile char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page == MAP_FAILED)
		err(1, "mmap");
	*page = 1;
}

static void call_plugin(const char *path)
{
#ifdef WITH_DLOPEN
	void *library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
	if (!library)
		errx(1, "%s", dlerror());
	((long (*)(long))dlsym(library, "fib"))(10);
#else
	errx(1, "%s needs a build with WITH_DLOPEN", path);
#endif
}

/* Each 64-bit word is its own index, from 1. Returns whether the unit took all of the block. */
static bool feed_block(uint64_t *fed)
{
	static uint64_t block[8192];
	static int device = -1;
	if (device < 0 && (device = open("/dev/pt_feed", O_WRONLY)) < 0)
		err(1, "/dev/pt_feed");
	for (size_t i = 0; i < sizeof(block) / sizeof(*block); i++)
		block[i] = *fed / sizeof(*block) + i + 1;
	*fed += sizeof(block);
	return write(device, block, sizeof(block)) == sizeof(block);
}

static void feed(uint64_t bytes)
{
	for (uint64_t fed = 0; fed < bytes;) {
		struct stat status;
		while (pace_file && fed > 2 * MIB &&
		       (stat(pace_file, &status) < 0 || status.st_size + 2ULL * MIB < fed))
			usleep(5000);
		if (!feed_block(&fed))
			errx(1, "the ring was full");
	}
}

static void flood(uint64_t bytes)
{
	uint64_t fed = 0;
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 });
	while (feed_block(&fed))
		continue;
	say_waiting();
	for (uint64_t taken = 0, before = fed; taken < bytes; before = fed)
		if (feed_block(&fed))
			taken += fed - before;
}

int main(int argc, char **argv)
{
	if (pipe(gate) < 0)
		err(1, "pipe");
	for (int i = 1; i < argc; i++) {
		char *value = argv[i];
		const char *step = strsep(&value, "=");
		long number = value ? strtol(value, NULL, 10) : 0;
		if (!strcmp(step, "fib"))
			call_fib(number);
		else if (!strcmp(step, "other"))
			call_other(number);
		else if (!strcmp(step, "thread") && value && thread_count < MAX_THREADS)
			pthread_create(&threads[thread_count++], NULL, run_after_release, value);
		else if (!strcmp(step, "fork") && value)
			start_child(value);
		else if (!strcmp(step, "release"))
			close(gate[1]), gate[1] = -1;
		else if (!strcmp(step, "join"))
			join_all();
		else if (!strcmp(step, "wait"))
			wait_for_line();
		else if (!strcmp(step, "spin"))
			spin();
		else if (!strcmp(step, "cpu"))
			move_to(number);
		else if (!strcmp(step, "sleeps"))
			while (number--)
				usleep(1);
		else if (!strcmp(step, "touch"))
			touch_new_page();
		else if (!strcmp(step, "clock"))
			clock_gettime(CLOCK_MONOTONIC, &(struct timespec){ 0 });
		else if (!strcmp(step, "plugin") && value)
			call_plugin(value);
		else if (!strcmp(step, "exec") && value)
			argv[i] = value, execv(value, argv + i), err(1, "%s", value);
		else if (!strcmp(step, "pace"))
			pace_file = value;
		else if (!strcmp(step, "feed"))
			feed(number * MIB);
		else if (!strcmp(step, "flood"))
			flood(number * MIB);
		else
			errx(2, "no step '%s'", step);
	}
	return 0;
}
