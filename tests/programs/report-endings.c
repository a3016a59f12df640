/* SPDX-License-Identifier: MIT */
/* Ends in the way that its argument names. Tests find the guilty lines by their comments. */
#include <assert.h>
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

static int *volatile nowhere;
static void (*volatile no_function)(void);
static volatile int sink;
static pthread_barrier_t started;

KEPT static void step(int i)
{
	sink = i;
}

static inline __attribute__((always_inline)) void store(int value)
{
	*nowhere = value; /* guilty: segv */
}

KEPT static void faults(void)
{
	for (int i = 0; i < 1000; i++)
		step(i);
	store(1);
	sink = 0;
}

KEPT static void asserts(void)
{
	assert(nowhere); /* guilty: assert */
}

/* Named as glibc's is, and leaves the stack by two tail calls. */
KEPT static void complains_loudly(void)
{
	if (!nowhere)
		abort();
}

KEPT static void complains(void)
{
	complains_loudly();
}

KEPT static void assert_fail(void)
{
	complains();
}

KEPT static void asserts_by_tail_calls(void)
{
	assert_fail(); /* guilty: tail calls */
	sink++;
}

KEPT static void misuses_libc(void)
{
	sink = (int)strlen((char *)nowhere); /* guilty: libc */
}

KEPT static void calls_null(void)
{
	no_function(); /* guilty: null */
	sink = 0;
}

KEPT static void goes_deep(int levels)
{
	if (levels)
		goes_deep(levels - 1);
	else
		faults();
	sink = 0;
}

/* Every level calls setjmp, and no branch tells which of them the jump is to. */
KEPT static void jumps_back(int levels)
{
	static jmp_buf places[3];
	if (!levels)
		longjmp(places[2], 1);
	if (setjmp(places[levels]))
		faults();
	jumps_back(levels - 1);
	sink = 0;
}

KEPT static void on_fault(int number)
{
	void *frames[16];
	sink = backtrace(frames, 16);
	raise(number);
}

KEPT static void on_fault_return(int number)
{
	step(number);
	step(number);
}

KEPT static void *idles(void *unused)
{
	pthread_barrier_wait(&started);
	pause();
	return unused;
}

KEPT static void *finishes(void *unused)
{
	return unused;
}

/* Fills a small ring many times over, so that a snapshot starts in here. */
KEPT static void churns(void)
{
	void (*volatile indirect)(int) = step;
	for (int i = 0; i < 200000; i++)
		indirect(i);
}

KEPT static void churns_then_faults(void)
{
	churns();
	faults();
	sink = 0;
}

/* As in Rust, with its present mangling: the stack is unwound before the program exits. */
static jmp_buf unwound;
KEPT void panic_fmt(void) __asm__("_RNvNtCs1234_4core9panicking9panic_fmt");
KEPT void panic_fmt(void)
{
	longjmp(unwound, 1);
}

static KEPT void panics(void)
{
	panic_fmt(); /* guilty: panic */
	step(0);
}

static void on_fault_exit(int number)
{
	_exit(number + 59);
}

int main(int argc, char **argv)
{
	const char *ending = argc > 1 ? argv[1] : "exit";
	if (strcmp(ending, "handler") == 0 || strcmp(ending, "refault") == 0) {
		struct sigaction action = { .sa_handler = *ending == 'h' ? on_fault : on_fault_return,
					    .sa_flags = SA_RESETHAND | SA_NODEFER };
		sigaction(SIGSEGV, &action, NULL);
		faults();
	}
	if (strcmp(ending, "threads") == 0) {
		pthread_t thread;
		pthread_create(&thread, NULL, finishes, NULL);
		pthread_join(thread, NULL);
		pthread_barrier_init(&started, NULL, 2);
		pthread_create(&thread, NULL, idles, NULL);
		pthread_barrier_wait(&started);
		faults();
	}
	if (strcmp(ending, "bail") == 0) {
		signal(SIGSEGV, on_fault_exit);
		faults();
	}
	if (strcmp(ending, "panic") == 0) {
		if (setjmp(unwound))
			return 101;
		panics();
	}
	if (strcmp(ending, "hang") == 0)
		pause(); /* guilty: hang */
	if (strcmp(ending, "segv") == 0)
		faults();
	if (strcmp(ending, "assert") == 0)
		asserts();
	if (strcmp(ending, "libc") == 0)
		misuses_libc();
	if (strcmp(ending, "null") == 0)
		calls_null();
	if (strcmp(ending, "deep") == 0)
		goes_deep(5000);
	if (strcmp(ending, "jump") == 0)
		jumps_back(2);
	if (strcmp(ending, "churn") == 0)
		churns_then_faults();
	if (strcmp(ending, "tail") == 0)
		asserts_by_tail_calls();
	step(0);
	return 7;
}
