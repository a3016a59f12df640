/*
 * usage: random-history SEED STEPS [crash]
 *
 * Forks, execs, starts threads, moves between CPUs, and loads and replaces code, all at random. In between it calls
 * mark_0 to mark_3 and plugin_4 to plugin_7, and notes each call's number in the file "truth", for history.py.
 *
 * Built with -DPLUGIN=N it is plugin_N.so. Those differ only in a name, so the wrong one decodes without an error.
 */
#ifdef PLUGIN

#define JOIN(a, b) a##b
#define NAMED(number) JOIN(plugin_, number)

void NAMED(PLUGIN)(void)
{
}

#else

#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	PAGE = 4096,
	MARKS = 4,
	MAX_WALKS = 256,
	MAX_STEPS = 65536 - 8,
	MIN_STEPS_TO_BRANCH = 40,
	PLUGIN_MAX_BYTES = 32768,
};

/* What one thread did in one program. */
struct walk_log {
	int tid, count;
	char marks[MAX_STEPS];
};

struct truth {
	long walks;
	struct walk_log logs[MAX_WALKS];
};

struct walk {
	unsigned seed;
	int steps;
	struct walk_log *log;
	char *library;       /* a page for plugins */
	unsigned char *stub; /* generated code */
	pthread_t thread;
};

static struct truth *truth;
static const char *program;
static cpu_set_t cpus;
static unsigned char stubs[MAX_WALKS][PAGE] __attribute__((aligned(PAGE)));

#define MARK(number)                                           \
	static __attribute__((noipa)) void mark_##number(void) \
	{                                                      \
	}
MARK(0)
MARK(1)
MARK(2)
MARK(3)
static void (*const marks[MARKS])(void) = { mark_0, mark_1, mark_2, mark_3 };

static int pick(struct walk *walk, int count)
{
	return rand_r(&walk->seed) % count;
}

static void call(struct walk *walk, void *code, int number)
{
	walk->log->marks[walk->log->count++] = (char)('0' + number);
	((void (*)(void))code)();
}

static void call_generated(struct walk *walk, int number)
{
	int distance = (int)((unsigned char *)marks[number] - (walk->stub + 5));
	walk->stub[0] = 0xe9;
	memcpy(walk->stub + 1, &distance, sizeof(distance));
	call(walk, walk->stub, number);
}

/* Returns `to`, holding what `from` does. */
static int copy(int from, int to)
{
	char bytes[PLUGIN_MAX_BYTES];
	ssize_t size = pread(from, bytes, sizeof(bytes), 0);
	if (size <= 0 || pwrite(to, bytes, size, 0) != size)
		err(1, "copy");
	close(from);
	return to;
}

/* Maps it from its own file, from one that is overwritten in place each time, or from a memfd. */
static void call_plugin(struct walk *walk, int number)
{
	char path[32] = "plugin_N.so";
	*strchr(path, 'N') = (char)('0' + number);
	int fd = open(path, O_RDONLY | O_CLOEXEC), way = pick(walk, 16);
	if (way < 2) {
		snprintf(path, sizeof(path), "rewritten-%d.so", gettid());
		fd = copy(fd, open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0700));
	} else if (way == 2) {
		fd = copy(fd, memfd_create("plugin", MFD_CLOEXEC));
	}

	Elf64_Ehdr header;
	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    mmap(walk->library, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd,
		 (off_t)(header.e_entry / PAGE * PAGE)) == MAP_FAILED)
		err(1, "%s", path);
	close(fd);
	call(walk, walk->library + header.e_entry % PAGE, number);
	if (mmap(walk->library, PAGE, PROT_NONE, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
		err(1, "mmap");
}

static void move_to_cpu(int cpu)
{
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (CPU_ISSET(cpu, &cpus))
		sched_setaffinity(0, sizeof(only), &only);
}

static void *run_walk(void *argument);

static void run_child(struct walk child, int execs)
{
	char seed[16], steps[16];
	snprintf(seed, sizeof(seed), "%u", child.seed + 1);
	snprintf(steps, sizeof(steps), "%d", child.steps);
	int status;
	pid_t pid = fork();
	if (pid == 0) {
		run_walk(&child);
		sched_setaffinity(0, sizeof(cpus), &cpus);
		_exit(execs ? execl(program, program, seed, steps, NULL) : 0);
	}
	if (waitpid(pid, &status, 0) < 0 || status)
		errx(1, "a child failed");
}

static void *run_walk(void *argument)
{
	struct walk *walk = argument, helper = { 0 };
	long index = __atomic_fetch_add(&truth->walks, 1, __ATOMIC_RELAXED);
	if (index >= MAX_WALKS)
		errx(1, "too many walks");
	walk->log = &truth->logs[index];
	walk->log->tid = gettid();
	walk->stub = stubs[index];
	walk->library = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (mprotect(walk->stub, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
		err(1, "mprotect");

	int thread_at = pick(walk, walk->steps), fork_at = pick(walk, walk->steps), exec_at = pick(walk, walk->steps);
	for (int step = 0; step < walk->steps; step++) {
		struct walk child = { .seed = rand_r(&walk->seed), .steps = walk->steps / 4 };
		if (walk->steps >= MIN_STEPS_TO_BRANCH && step == thread_at) {
			helper = child;
			if (pthread_create(&helper.thread, NULL, run_walk, &helper))
				errx(1, "no thread");
		} else if (walk->steps >= MIN_STEPS_TO_BRANCH && (step == fork_at || step == exec_at)) {
			run_child(child, step == exec_at);
		}

		int kind = pick(walk, 32), number = pick(walk, MARKS);
		if (kind == 0)
			move_to_cpu(number);
		else if (kind == 1)
			call_generated(walk, number);
		else if (kind < 10)
			call_plugin(walk, MARKS + number);
		else
			call(walk, marks[number], number);
	}
	if (helper.steps)
		pthread_join(helper.thread, NULL);
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	program = argv[0];
	sched_getaffinity(0, sizeof(cpus), &cpus);
	int fd = open("truth", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, sizeof(*truth)) < 0 ||
	    (truth = mmap(NULL, sizeof(*truth), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED)
		err(1, "truth");

	struct walk walk = { .seed = strtoul(argv[1], NULL, 10), .steps = (int)strtol(argv[2], NULL, 10) };
	if (walk.steps < 1 || walk.steps > MAX_STEPS)
		return 2;
	run_walk(&walk);

	/* A child that has been on one CPU alone. */
	if (argc > 3 && fork() == 0)
		raise(SIGSEGV);
	wait(NULL);
	return 0;
}

#endif
