/* SPDX-License-Identifier: MIT */
/*
 * soft-rewrites ROUNDS THREADS: one thread writes new code, patches old code and changes the protection of the
 * program's text, while the others run all of it. Any wrong result aborts. It prints how often fib() and mark() were
 * called.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
	PAGE = 4096,
	FUNCTION_SIZE = 16,
	NUMBER_AT = 4,
	MAX_THREADS = 16,
	ROUNDS_PER_CHANGE = 16, /* at most, which bounds the trace */
	FIB_8 = 21,
	CALLS_FOR_FIB_8 = 67,
};

typedef uint32_t generated(void (*callee)(void));

static uint8_t *functions; /* the first is patched in every round, and one more is added */
static _Atomic uint32_t written, rounds_run;
static uint32_t rounds;

static void mark(void)
{
}

static long fib(long n)
{
	static long (*volatile indirectly)(long) = fib;
	return n < 2 ? n : fib(n - 1) + indirectly(n - 2);
}

/* push rax; call rdi; mov eax, NUMBER; pop rcx; ret */
static void generate(uint32_t number)
{
	uint8_t code[] = { 0x50, 0xff, 0xd7, 0xb8, 0, 0, 0, 0, 0x59, 0xc3 };
	memcpy(code + NUMBER_AT, &number, sizeof(number));
	memcpy(functions + (size_t)number * FUNCTION_SIZE, code, sizeof(code));
}

static void run_round(void)
{
	uint32_t number = written;
	if (fib(8) != FIB_8 || ((generated *)functions)(mark) < number ||
	    ((generated *)(functions + (size_t)number * FUNCTION_SIZE))(mark) != number)
		abort();
	rounds_run++;
}

static void *run_rounds(void *unused)
{
	while (written < rounds) {
		if (rounds_run < written * ROUNDS_PER_CHANGE)
			run_round();
		else
			sched_yield();
	}
	return unused;
}

int main(int argc, char **argv)
{
	const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
	pthread_t threads[MAX_THREADS];
	long thread_count = argc == 3 ? strtol(argv[2], NULL, 10) : -1;
	if (thread_count < 0 || thread_count > MAX_THREADS)
		return 2;
	rounds = strtol(argv[1], NULL, 10);
	functions = mmap(NULL, (rounds + 1L) * FUNCTION_SIZE, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	generate(0);
	generate(1);
	__atomic_store_n((uint32_t *)(functions + NUMBER_AT), 1, __ATOMIC_SEQ_CST);
	written = 1;
	for (long i = 0; i < thread_count; i++)
		pthread_create(&threads[i], NULL, run_rounds, NULL);
	for (uint32_t number = 2; number <= rounds; number++) {
		generate(number);
		__atomic_store_n((uint32_t *)(functions + NUMBER_AT), number, __ATOMIC_SEQ_CST);
		written = number;
		if (thread_count && number % 4 == 0)
			mprotect((void *)((uintptr_t)fib & -PAGE), PAGE, number % 8 ? all : PROT_READ | PROT_EXEC);
		run_round();
	}
	for (long i = 0; i < thread_count; i++)
		pthread_join(threads[i], NULL);
	printf("%lu %lu\n", (unsigned long)rounds_run * CALLS_FOR_FIB_8, rounds_run * 2UL);
	return 0;
}
