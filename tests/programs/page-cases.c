/* SPDX-License-Identifier: MIT */
/* Runs for the HTML page to show. The argument names one. */
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

enum {
	WORKERS = 4,
	REQUESTS = 3000,
	SLOW_REQUEST = 2041,
};

static volatile int sink;
static pthread_barrier_t all_started;

KEPT static int fib(int n)
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

KEPT static void *first_job(void *unused)
{
	sink = fib(17);
	return unused;
}

KEPT static void *second_job(void *unused)
{
	sink = fib(17);
	return unused;
}

KEPT static void *wait_for_ever(void *unused)
{
	pthread_barrier_wait(&all_started);
	pause();
	return unused;
}

KEPT static void run_in_thread(void *(*job)(void *))
{
	pthread_t thread;
	pthread_create(&thread, NULL, job, NULL);
	pthread_join(thread, NULL);
}

/* store::Index<std::vector<int, std::allocator<int> >, std::vector<long, std::allocator<long> > >::rebalance */
KEPT void rebalance(void) __asm__("_ZN5store5IndexISt6vectorIiSaIiEES1_IlSaIlEEE9rebalanceEv");
void rebalance(void)
{
	sink = fib(12);
}

KEPT static void fetch(int request)
{
	if (request == SLOW_REQUEST)
		usleep(200000);
}

KEPT static void serve(int request)
{
	fetch(request);
	sink = request;
}

KEPT static void check_balance(int balance)
{
	assert(balance >= 0);
}

KEPT static void *withdraw(void *unused)
{
	int balance = fib(5);
	balance -= (int)strlen((const char *volatile){ "overdrawn" });
	check_balance(balance);
	return unused;
}

KEPT static int *find_account(int number)
{
	static int account;
	if (number == 1)
		return &account;
	return NULL;
}

KEPT static void credit(int number)
{
	int *account = find_account(number);
	*account += 1; /* NOLINT(clang-analyzer-core.NullDereference) */
}

int main(int argc, char **argv)
{
	const char *run = argc > 1 ? argv[1] : "";
	if (strcmp(run, "turns") == 0) {
		run_in_thread(first_job);
		run_in_thread(second_job);
		/* A join that need not wait makes no system call, and coarse time moves at those. */
		sched_yield();
	}
	for (int i = 0; strcmp(run, "workers") == 0 && i < WORKERS; i++)
		run_in_thread(first_job);
	if (strcmp(run, "serve") == 0) {
		for (int request = 0; request < REQUESTS; request++)
			serve(request);
		rebalance();
	}
	if (strcmp(run, "late") == 0) {
		sink = fib(22);
		withdraw(NULL);
	}
	if (strcmp(run, "assert") == 0) {
		pthread_t waiter;
		sink = fib(18);
		pthread_barrier_init(&all_started, NULL, 2);
		pthread_create(&waiter, NULL, wait_for_ever, NULL);
		pthread_barrier_wait(&all_started);
		run_in_thread(withdraw);
	}
	for (int number = 1; strcmp(run, "null") == 0; number++)
		credit(number);
	return 0;
}
