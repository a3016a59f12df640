/* SPDX-License-Identifier: MIT */
/* soft-machine CASE: looks at a part of the machine and prints what it finds, which a recorder must not change. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <fcntl.h>
#include <fenv.h>
#include <immintrin.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
	UNSUPPORTED = 77,
	PAGE = 4096,
	FIRST_UNUSED_FD = 256, /* past the shell's */
};

static volatile double one = 1, three = 3, zero;
static volatile long double tenth = 0.1L;

static void floating_point(void)
{
	printf("%.17Lf\n", 10.5L + tenth);
	fesetround(FE_UPWARD);
	printf("%a %d\n", one / three, fetestexcept(FE_INEXACT));
	fflush(stdout);
	feenableexcept(FE_DIVBYZERO);
	printf("%a\n", one / zero);
}

static void clobber_vectors(int signal)
{
	__asm__ volatile("vpxord %%zmm20, %%zmm20, %%zmm20; kxorw %%k3, %%k3, %%k3" : : "r"(signal));
}

/* The upper registers keep their values through a system call, a signal's handler and code that is translated. */
static __attribute__((target("avx512f"))) void avx512(void)
{
	static const long table[8] = { 1, 2, 3, 4, 5, 6, 7, 8 };
	long sums[8] = {}, number = SYS_kill;
	signal(SIGUSR1, clobber_vectors);
	__asm__ volatile("vmovdqu64 %2, %%zmm20; kmovw %%esi, %%k3; syscall;"
			 "vpaddq %2, %%zmm20, %%zmm20%{%%k3%}; vmovdqu64 %%zmm20, %0"
			 : "=m"(sums), "+a"(number)
			 : "m"(table), "D"(getpid()), "S"(SIGUSR1)
			 : "rcx", "r11", "xmm20", "k3");
	for (int i = 0; i < 8; i++)
		printf("%ld ", sums[i]);
}

static void identity(void)
{
	char path[PAGE] = "";
	unsigned leaf[4] = {};
	__get_cpuid_count(7, 0, &leaf[0], &leaf[1], &leaf[2], &leaf[3]);
	printf("%zd %s %s\n", readlink("/proc/self/exe", path, sizeof(path)), path, (char *)getauxval(AT_EXECFN));
	printf("%x %x %x %lx %lx\n", leaf[1], leaf[2], leaf[3], getauxval(AT_HWCAP), getauxval(AT_HWCAP2));

	struct rlimit limit;
	getrlimit(RLIMIT_NOFILE, &limit);
	printf("%lu %lu\n", limit.rlim_cur, limit.rlim_max);
	limit.rlim_cur = limit.rlim_max < PAGE ? limit.rlim_max : PAGE;
	setrlimit(RLIMIT_NOFILE, &limit);
	/* The recorder has a descriptor among these, which it hides and moves out of the way. */
	unsigned long found = 0, taken = 0;
	for (unsigned long fd = FIRST_UNUSED_FD; fd < limit.rlim_cur - 1; fd++) {
		found += fcntl(fd, F_GETFD) >= 0;
		taken += dup2(0, fd) >= 0 && close(fd) == 0;
	}
	printf("%lu %lu\n", found, taken);
}

static void vdso(void)
{
	struct timespec now;
	for (int i = 0; i < 100; i++)
		clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

static int pipe_ends[2];

static void *write_later(void *unused)
{
	usleep(50000);
	return write(pipe_ends[1], "x", 1) == 1 ? unused : NULL;
}

/* The thread that waits in the kernel needs another to go on. */
static void io_uring(void)
{
	struct io_uring_params parameters = {};
	char byte = '-';
	int fd = syscall(SYS_io_uring_setup, 4, &parameters);
	if (fd < 0 || pipe(pipe_ends) < 0)
		exit(UNSUPPORTED);
	char *ring = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQ_RING);
	struct io_uring_sqe *entry = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQES);
	*entry = (struct io_uring_sqe){ .opcode = IORING_OP_READ, .fd = pipe_ends[0], .addr = (long)&byte, .len = 1 };
	__atomic_store_n((unsigned *)(ring + parameters.sq_off.tail), 1, __ATOMIC_RELEASE);
	pthread_t writer;
	pthread_create(&writer, NULL, write_later, NULL);
	syscall(SYS_io_uring_enter, fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
	printf("%c\n", byte);
}

static volatile long turn;

/* Neither thread makes a system call, so each waits until the kernel runs the other. */
static void *take_turns(void *parity)
{
	for (long next = (long)parity; next < 6; next += 2) {
		while (turn != next)
			_mm_pause();
		turn = next + 1;
	}
	return NULL;
}

static void spinning_threads(void)
{
	pthread_t other;
	pthread_create(&other, NULL, take_turns, (void *)1);
	take_turns(NULL);
	pthread_join(other, NULL);
	printf("%ld\n", turn);
}

static void *count_for_ever(void *barrier)
{
	pthread_barrier_wait(barrier);
	for (;;)
		turn++;
}

static void crash_beside(int thread_count)
{
	pthread_barrier_t barrier;
	pthread_t other;
	pthread_barrier_init(&barrier, NULL, thread_count + 1);
	for (int i = 0; i < thread_count; i++)
		pthread_create(&other, NULL, count_for_ever, &barrier);
	pthread_barrier_wait(&barrier);
	while (!turn)
		sched_yield();
	__asm__ volatile("mov $0x1234, %%r11d; mov $0x5678, %%ecx; movq %%rcx, %%xmm3; movb $0, 8"
			 :
			 :
			 : "r11", "rcx", "xmm3");
}

static void dump_core(void)
{
	crash_beside(1);
}

static void crash_among_threads(void)
{
	crash_beside(100);
}

/* As Redis's crash handler does, it takes all anonymous memory that can be written to be its own. */
static void list_anonymous_memory(void)
{
	char line[PAGE];
	unsigned long total = 0;
	for (FILE *maps = fopen("/proc/self/maps", "r"); maps && fgets(line, sizeof(line), maps);) {
		char *end;
		unsigned long start = strtoul(line, &end, 16);
		if (strstr(line, " rw") && strstr(line, " 00:00 ") && !strstr(line, "[stack]"))
			total += strtoul(end + 1, NULL, 16) - start;
	}
	printf("%lu\n", total);
}

static void lower_memory_limit(void)
{
	setrlimit(RLIMIT_AS, &(struct rlimit){ 100 << 20, 100 << 20 });
	void *volatile block = malloc(50 << 20);
	printf("%s\n", block ? "allocated" : "refused");
	free(block);
}

static void *do_nothing(void *unused)
{
	return unused;
}

/* A descriptor that was free stays so, and stays the program's, while threads start and end. */
static void descriptors_beside_threads(void)
{
	int lowest = dup(0), surprises = close(lowest);
	for (int round = 0; round < 100; round++) {
		pthread_t other;
		pthread_create(&other, NULL, do_nothing, NULL);
		do
			surprises += dup(0) != lowest || dup2(0, lowest) != lowest || close(lowest) != 0;
		while (pthread_tryjoin_np(other, NULL) != 0);
	}
	printf("%d\n", surprises);
}

static void use_gs(void)
{
	static long value = 42;
	long found;
	syscall(SYS_arch_prctl, ARCH_SET_GS, &value);
	__asm__ volatile("mov %%gs:0, %0" : "=r"(found));
	exit(found);
}

static void use_seccomp(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, steps }) < 0)
		exit(UNSUPPORTED);
	_exit(42);
}

static void far_return(void)
{
	__asm__ volatile("sub $128, %%rsp; mov %%cs, %%eax; push %%rax; lea 1f(%%rip), %%rax; push %%rax; lretq;"
			 "1: add $128, %%rsp"
			 :
			 :
			 : "rax");
	exit(42);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
#define CASE(name) { #name, name }
		CASE(floating_point),
		CASE(avx512),
		CASE(identity),
		CASE(vdso),
		CASE(io_uring),
		CASE(spinning_threads),
		CASE(dump_core),
		CASE(use_gs),
		CASE(use_seccomp),
		CASE(far_return),
		CASE(lower_memory_limit),
		CASE(descriptors_beside_threads),
		CASE(list_anonymous_memory),
		CASE(crash_among_threads),
	};
	for (size_t i = 0; argc > 1 && i < sizeof(cases) / sizeof(cases[0]); i++) {
		if (strcmp(argv[1], cases[i].name) != 0)
			continue;
		if (cases[i].run == avx512 && !__builtin_cpu_supports("avx512f"))
			return UNSUPPORTED;
		cases[i].run();
		return 0;
	}
	return 2;
}
