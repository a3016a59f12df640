/* SPDX-License-Identifier: MIT */
/*
 * fibonacci N [threads] [fork] [ptwrite] [retpoline]: computes fib(N) by recursion, in 2 fib(N + 1) - 1 calls. Each of
 * "threads" and "fork" does it once more, at the same time. It also takes a signal, and makes some indirect calls.
 */
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int depth;

static int leaf(int n)
{
	return n;
}

/* Reaches leaf() by a return that matches no call, as a retpoline does. */
__attribute__((naked)) static int through_retpoline(__attribute__((unused)) int n)
{
	__asm__("call 1f; ud2; 1: lea leaf(%rip), %rax; mov %rax, (%rsp); ret");
}

static int (*volatile call_leaf)(int) = leaf;

static int fib(int n)
{
	return n < 2 ? call_leaf(n) : fib(n - 1) + fib(n - 2);
}

static void on_signal(int number)
{
	leaf(number);
}

static void *compute(void *unused)
{
	raise(SIGUSR1);
	fib(depth);
	return unused;
}

static bool has_word(char **words, const char *word)
{
	while (*words && strcmp(*words, word) != 0)
		words++;
	return *words;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	bool threads = has_word(argv, "threads");

	depth = argc > 1 ? atoi(argv[1]) : 0;
	if (has_word(argv, "retpoline"))
		call_leaf = through_retpoline;
	signal(SIGUSR1, on_signal);
	if (has_word(argv, "fork") && fork() == 0) {
		compute(NULL);
		_exit(0);
	}
	if (threads)
		pthread_create(&thread, NULL, compute, NULL);
	compute(NULL);
	if (has_word(argv, "ptwrite"))
		__asm__ volatile("ptwrite %0; ptwrite %1"
				 :
				 : "r"(UINT32_C(0xc0ffee)), "r"(UINT64_C(0x1122334455667788)));
	if (threads)
		pthread_join(thread, NULL);
	wait(NULL);
	return 0;
}
