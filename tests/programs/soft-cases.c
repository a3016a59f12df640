/* SPDX-License-Identifier: MIT */
/* soft-cases CASE [ARGUMENT...]: the things that programs do to a recorder. Tests count the calls of mark_*(). */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))

enum {
	PAGE = 4096
};

static char **arguments;
static volatile int sink;

static KEPT void mark_a(void)
{
	sink = 1;
}

static KEPT void mark_b(void)
{
	sink = 2;
}

/* Makes 2 * fib(n + 1) - 1 calls. */
static KEPT long fib(long n)
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

static long number(int index)
{
	return strtol(arguments[index], NULL, 10);
}

static void *compute(void *unused)
{
	fib(number(1));
	return unused;
}

static pthread_barrier_t barrier;

static void *compute_together(void *unused)
{
	pthread_barrier_wait(&barrier);
	return compute(unused);
}

/* COUNT N: that many threads are alive at once, and each computes fib(N). */
static void threads(void)
{
	static pthread_t ids[4096];
	pthread_barrier_init(&barrier, NULL, number(0));
	for (long i = 0; i < number(0); i++)
		pthread_create(&ids[i], NULL, compute_together, NULL);
	for (long i = 0; i < number(0); i++)
		pthread_join(ids[i], NULL);
}

/* COUNT N: the same in children. */
static void forks(void)
{
	for (long i = 0; i < number(0); i++)
		if (fork() == 0)
			_exit(compute(NULL) != NULL);
	while (wait(NULL) > 0) {
	}
}

static sigjmp_buf landing;
static volatile sig_atomic_t ticks;

static void on_tick(int signal)
{
	mark_a();
	if (++ticks % 2 == 0)
		siglongjmp(landing, signal);
}

/* Timer signals interrupt a computation, and every other handler leaves by longjmp. Prints how many came. */
static void timers(void)
{
	signal(SIGALRM, on_tick);
	if (!sigsetjmp(landing, 1))
		setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } }, NULL);
	while (ticks < 6)
		fib(15);
	signal(SIGALRM, SIG_IGN);
	printf("%d\n", ticks);
}

/* LIBRARY...: each is loaded where the last was. */
static void plugins(void)
{
	for (char **path = arguments; *path; path++) {
		void *library = dlopen(*path, RTLD_NOW);
		void (*run)(void (*)(void)) = dlsym(library, "plugin_run");
		run(mark_a);
		printf("%p\n", (void *)((unsigned long)run & -PAGE));
		dlclose(library);
	}
}

/* Writes a function that calls its argument `calls` times. */
static void generate(unsigned char *code, int calls)
{
	static const unsigned char start[] = { 0x53, 0x48, 0x89, 0xfb }; /* push %rbx; mov %rdi, %rbx */
	static const unsigned char call[] = { 0x90, 0xff, 0xd3 };        /* nop; call *%rbx */
	static const unsigned char end[] = { 0x5b, 0xc3 };               /* pop %rbx; ret */
	code = mempcpy(code, start, sizeof(start));
	while (calls--)
		code = mempcpy(code, call, sizeof(call));
	memcpy(code, end, sizeof(end));
}

static KEPT void patched(void)
{
	__asm__ volatile(".fill 64, 1, 0x90");
}

/* Code is rewritten in place, behind a second mapping, and in the program's own text: 18 calls of mark_a(). */
static void jit(void)
{
	const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
	int fd = memfd_create("jit", 0);
	if (ftruncate(fd, PAGE) < 0 || mprotect((void *)((unsigned long)patched & -PAGE), 2 * PAGE, all) < 0)
		exit(1);
	void *anonymous = mmap(NULL, PAGE, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *places[][2] = {
		{ anonymous, anonymous },
		{ mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0),
		  mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0) },
		{ patched, patched },
	};
	for (int place = 0; place < 3; place++) {
		for (int calls = 1; calls <= 3; calls++) {
			generate(places[place][0], calls);
			((void (*)(void (*)(void)))places[place][1])(mark_a);
		}
	}
}

static KEPT void fault(void)
{
	__asm__ volatile("nop; .globl faulting_store; faulting_store: movl $1, 0x123; nop");
}

static void long_handler(int number)
{
	fib(25);
	signal(number, SIG_DFL);
}

static void crash_with_handler(void)
{
	signal(SIGSEGV, long_handler);
	fault();
}

static void land(int signal)
{
	siglongjmp(landing, signal);
}

static void survive(void)
{
	signal(SIGSEGV, land);
	if (!sigsetjmp(landing, 1))
		fault();
}

static void worker_crashes(void)
{
	if (fork() == 0)
		fault();
	wait(NULL);
}

/* Says so, and waits for a line. */
static void pause_at(const char *word)
{
	char byte = 0;
	dprintf(STDOUT_FILENO, "%s %d\n", word, getpid());
	while (byte != '\n' && read(STDIN_FILENO, &byte, 1) == 1) {
	}
}

static void steps(void)
{
	for (int step = 0; step < (arguments[1] ? number(1) : 3); step++) {
		pause_at("ready");
		mark_a();
		mark_b();
		fib(number(0));
	}
	puts("done");
}

static void spin(void)
{
	fib(22);
	mark_a();
	dprintf(STDOUT_FILENO, "ready %d\n", getpid());
	mark_b();
	for (;;) {
	}
}

static KEPT void handle_request(int slow)
{
	if (slow) {
		mark_a();
		nanosleep(&(struct timespec){ .tv_nsec = 300000000 }, NULL);
	}
}

static void *serve(void *unused)
{
	for (int i = 0; i < 1000; i++)
		handle_request(i == 700);
	return unused;
}

static void requests(void)
{
	pthread_t id;
	pthread_create(&id, NULL, serve, NULL);
	pthread_join(id, NULL);
}

/* COMMAND...: runs it with no descriptors and no environment. */
static void bare_exec(void)
{
	for (int fd = 0; fd < 2048; fd++)
		close(fd);
	close_range(0, ~0U, 0);
	mark_a();
	execve(arguments[0], arguments, NULL);
	exit(1);
}

static void spawn_missing(void)
{
	pid_t child;
	puts(strerror(posix_spawn(&child, "/no/such/program", NULL, NULL, arguments, environ)));
}

static void vsyscall(void)
{
	((time_t(*)(time_t *))0xffffffffff600400)(NULL);
	mark_a();
}

static void through_system(void)
{
	exit(system(arguments[0]) != 0);
}

/* Rings are in the program's address space, so a wild write can hit one. */
static void scribble(void)
{
	char line[256];
	FILE *maps = fopen("/proc/self/maps", "r");
	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "memfd:") && strstr(line, "rw-s"))
			memset((void *)strtoul(line, NULL, 16), 0xa5, PAGE);
	fclose(maps);
	fib(25);
	puts("done");
}

static void exec_self(void)
{
	execv("/proc/self/exe", arguments - 1);
	exit(1);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
#define CASE(name) { #name, name }
		CASE(threads),   CASE(forks),    CASE(timers),    CASE(plugins),        CASE(jit),
		CASE(fault),     CASE(survive),  CASE(steps),     CASE(worker_crashes), CASE(crash_with_handler),
		CASE(spin),      CASE(requests), CASE(mark_a),    CASE(spawn_missing),  CASE(through_system),
		CASE(bare_exec), CASE(vsyscall), CASE(exec_self), CASE(scribble),
	};
	arguments = argv + 2;
	for (size_t i = 0; argc > 1 && i < sizeof(cases) / sizeof(cases[0]); i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
