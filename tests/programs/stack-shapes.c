/* SPDX-License-Identifier: MIT */
/* Reaches marker() by every route that can lead a call stack astray. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "stack-marker.h"

enum {
	COROUTINES = 3,
	PAGE = 4096,
};

static volatile int unlikely = 1;

KEPT static void leaf(void)
{
	marker();
	STAY();
}

KEPT static void tail_second(void)
{
	leaf();
}

KEPT static void tail_first(void)
{
	tail_second();
}

KEPT static void recurse(int levels)
{
	if (levels)
		recurse(levels - 1);
	marker();
	STAY();
}

static void (*volatile pointer)(void) = leaf;

KEPT static void call_pointer(void)
{
	pointer();
	marker();
	pointer();
}

KEPT static int compare(const void *a, const void *b)
{
	marker();
	return *(const int *)a - *(const int *)b;
}

KEPT static void call_back_through_plt(void)
{
	int numbers[] = { 2, 1 };
	qsort(numbers, 2, sizeof(*numbers), compare);
	marker();
	STAY();
}

static void (*choose(void))(void)
{
	return leaf;
}

void chosen_at_load(void) __attribute__((ifunc("choose")));

KEPT __attribute__((cold)) static void seldom(void)
{
	leaf();
	STAY();
}

KEPT static void has_cold_part(void)
{
	if (unlikely) {
		seldom();
		marker();
	}
	leaf();
	STAY();
}

static jmp_buf place;

KEPT static void jump_out(int levels)
{
	if (levels)
		jump_out(levels - 1);
	else if (unlikely)
		longjmp(place, 1);
	STAY();
}

/* Only the outermost call sets the place, so the innermost frame of this function is the wrong one to land in. */
KEPT static void sets_jump(int levels, int is_outermost)
{
	if (is_outermost && setjmp(place))
		marker();
	else if (levels)
		sets_jump(levels - 1, 0);
	else
		jump_out(3);
	STAY();
}

static sigjmp_buf before_signal;
static volatile char *volatile guarded;

KEPT static void on_signal(int number)
{
	marker();
	if (number == SIGUSR1)
		raise(SIGUSR2);
	if (number == SIGSEGV)
		/* NOLINTNEXTLINE(bugprone-signal-handler): a plain system call */
		mprotect((void *)guarded, PAGE, PROT_READ | PROT_WRITE);
	if (number == SIGALRM)
		siglongjmp(before_signal, 1);
	marker();
	STAY();
}

KEPT static void takes_signals(void)
{
	const int numbers[] = { SIGUSR1, SIGUSR2, SIGSEGV, SIGALRM };
	for (int i = 0; i < 4; i++)
		sigaction(numbers[i], &(struct sigaction){ .sa_handler = on_signal }, NULL);

	raise(SIGUSR1);
	marker();
	guarded = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*guarded = 1;
	marker();
	if (!sigsetjmp(before_signal, 1))
		raise(SIGALRM);
	marker();
	STAY();
}

static ucontext_t scheduler, coroutines[COROUTINES];
static int running;

KEPT static void yield(void)
{
	swapcontext(&coroutines[running], &scheduler);
	STAY();
}

KEPT static void yield_and_mark(void)
{
	yield();
	marker();
	STAY();
}

KEPT static void usual_coroutine(void)
{
	marker();
	yield_and_mark();
	yield_and_mark();
	STAY();
}

KEPT static void other_coroutine(void)
{
	for (int i = 0; i < 3; i++) {
		yield();
		leaf();
	}
	STAY();
}

/* They all yield from the same place, and are resumed in an order that is not that of their yielding. */
KEPT static void schedules(void)
{
	static char stacks[COROUTINES][1 << 16];
	for (int i = 0; i < COROUTINES; i++) {
		getcontext(&coroutines[i]);
		coroutines[i].uc_stack = (stack_t){ .ss_sp = stacks[i], .ss_size = sizeof(stacks[i]) };
		coroutines[i].uc_link = &scheduler;
		makecontext(&coroutines[i], i == 1 ? other_coroutine : usual_coroutine, 0);
	}
	for (const char *turn = "0122100211"; *turn; turn++) {
		running = *turn - '0';
		swapcontext(&scheduler, &coroutines[running]);
		marker();
	}
	STAY();
}

KEPT static void *in_thread(void *unused)
{
	leaf();
	return unused;
}

KEPT static void starts_others(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
	if (fork() == 0) {
		leaf();
		_exit(0);
	}
	wait(NULL);
}

int main(void)
{
	tail_first();
	recurse(3);
	call_pointer();
	call_back_through_plt();
	chosen_at_load();
	has_cold_part();
	sets_jump(2, 1);
	takes_signals();
	schedules();
	starts_others();
	marker();
	return 0;
}
