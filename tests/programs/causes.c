/* SPDX-License-Identifier: MIT */
/* Fails in ways whose cause is not where the program dies. Tests find the guilty lines by their comments. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

static int *volatile nowhere;
static volatile int sink;
static const char *afterwards;
static sigjmp_buf recovered;
static volatile sig_atomic_t is_probing;

static int is(const char *text, const char *word)
{
	return strcmp(text, word) == 0;
}

KEPT static void bug(void)
{
	if (getenv("OTHER_BUG"))
		nowhere[1] = 2;
	*nowhere = 1; /* guilty: bug */
}

KEPT static void probes(void)
{
	is_probing = 1;
	if (!sigsetjmp(recovered, 1))
		sink = *nowhere;
	is_probing = 0;
}

KEPT static void *probes_in_thread(void *unused)
{
	probes();
	return unused;
}

KEPT static void gives_up(void)
{
	abort(); /* guilty: gives up */
}

KEPT static void step(void)
{
	sink++;
}

/* Fills a small ring many times over. */
KEPT static void churns(void)
{
	void (*volatile indirect)(void) = step;
	for (int i = 0; i < 100000; i++)
		indirect();
}

KEPT static void cleans_up(void)
{
	if (is(afterwards, "neighbour")) {
		pthread_t thread;
		pthread_attr_t attributes;
		sigset_t none;
		sigemptyset(&none);
		pthread_attr_init(&attributes);
		pthread_attr_setsigmask_np(&attributes, &none);
		pthread_create(&thread, &attributes, probes_in_thread, NULL);
		pthread_join(thread, NULL);
	}
	churns();
	if (is(afterwards, "kill"))
		raise(SIGKILL);
	if (is(afterwards, "fault"))
		nowhere[8] = 0;
	if (is(afterwards, "exit"))
		_exit(1);
	if (!is(afterwards, "return"))
		abort();
}

static void on_fault(int number)
{
	if (is_probing)
		siglongjmp(recovered, number);
	step();
	cleans_up();
}

/* As a JVM does: all signals but the faults are blocked in the handler. */
static void handle_faults(const char *manner)
{
	struct sigaction action = { .sa_handler = on_fault, .sa_flags = is(manner, "blocked") ? 0 : SA_NODEFER };
	if (is(manner, "jvm")) {
		sigfillset(&action.sa_mask);
		sigdelset(&action.sa_mask, SIGSEGV);
	}
	sigaction(SIGSEGV, &action, NULL);
}

KEPT static void waits(void)
{
	for (;;)
		pause();
}

KEPT static void *watches(void *thread)
{
	pthread_kill(*(pthread_t *)thread, SIGABRT);
	waits();
	return NULL;
}

KEPT static void pong(int depth);

KEPT static void ping(int depth)
{
	volatile unsigned char room[200];
	room[0] = 0;
	if (depth >= 0)
		pong(depth + 1);
	sink = room[0];
}

KEPT static void pong(int depth)
{
	ping(depth + 1);
	sink = 0;
}

KEPT static void overflows(size_t padding)
{
	volatile unsigned char *room = __builtin_alloca(padding + 1);
	room[0] = 0;
	ping(0);
	sink = room[0];
}

static void *overflows_in_thread(void *padding)
{
	overflows(strtoul(padding, NULL, 10));
	return NULL;
}

KEPT static int shifts(int bits)
{
	return 1 << bits; /* guilty: shift */
}

KEPT static void overruns(int size)
{
	volatile char *volatile bytes = malloc(8);
	bytes[size] = 1; /* guilty: overrun */
	free((void *)bytes);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	pthread_t self = pthread_self(), thread;
	afterwards = argv[2];
	if (is(argv[1], "blocked") || is(argv[1], "unblocked") || is(argv[1], "jvm")) {
		handle_faults(argv[1]);
		for (int i = 0; i < 3; i++)
			probes();
		if (is(afterwards, "survive"))
			gives_up();
	} else if (is(argv[1], "sent")) {
		pid_t parent = getpid(), child = fork();
		if (!child) {
			printf("%d\n", getpid());
			fflush(stdout);
			return kill(parent, (int)strtol(argv[2], NULL, 10));
		}
		waits();
	} else if (is(argv[1], "watchdog")) {
		pthread_create(&thread, NULL, watches, &self);
		waits();
	} else if (is(argv[1], "overflow")) {
		pthread_attr_t attributes;
		pthread_attr_init(&attributes);
		pthread_attr_setstacksize(&attributes, 1 << 17);
		pthread_create(&thread, &attributes, overflows_in_thread, argv[2]);
		pthread_join(thread, NULL);
	} else if (is(argv[1], "shift")) {
		return shifts(argc * 20) + 1;
	} else if (is(argv[1], "told")) {
		printf("pid %d\n", getpid());
		fflush(stdout);
		getchar();
	} else if (is(argv[1], "overrun")) {
		overruns(argc + 5);
		return 0;
	}
	bug();
	return 0;
}
