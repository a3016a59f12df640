/* SPDX-License-Identifier: MIT */
/*
 * ptmark(value) puts a 64-bit value into the trace, at its place in the flow. There is nothing to link.
 *
 * It is one PTWRITE instruction where the CPU has that, and under ptd's soft source. Elsewhere it does nothing, at the
 * cost of a load and a branch. On hardware, record with -e intel_pt/ptw/u. It is safe in threads and signal handlers.
 */
#ifndef PTMARK_H
#define PTMARK_H

#include <stdint.h>

/* The request that the soft source answers with 1. */
#define PTMARK_SOFT_REQUEST 0x50540001

#if defined(__x86_64__) && defined(__GNUC__)

#include <cpuid.h>

static __inline__ int ptmark_probe(void)
{
	const unsigned pt_leaf = 0x14, ptwrite_bit = 1U << 4;
	uint64_t request[6] = { PTMARK_SOFT_REQUEST, 0, 0, 0, 0, 0 }, answer = 0;
	unsigned eax, ebx, ecx, edx;

	/* The soft source looks out for these. To a CPU they are two full turns of a register and a no-op. */
	__asm__ __volatile__("rol{q $3, %%rdi| rdi, 3}; rol{q $13, %%rdi| rdi, 13};"
			     "rol{q $61, %%rdi| rdi, 61}; rol{q $51, %%rdi| rdi, 51};"
			     "xchg{q %%rbx, %%rbx| rbx, rbx}"
			     : "+d"(answer)
			     : "a"(request)
			     : "cc", "memory");
	return answer || (__get_cpuid_count(pt_leaf, 0, &eax, &ebx, &ecx, &edx) && (ebx & ptwrite_bit));
}

/* Whether ptmark() does anything here. The first call in each source file asks the CPU. */
static __inline__ int ptmark_available(void)
{
	static int known; /* 1 or -1, once asked */
	int state = __atomic_load_n(&known, __ATOMIC_RELAXED);
	if (__builtin_expect(!state, 0)) {
		state = ptmark_probe() ? 1 : -1;
		__atomic_store_n(&known, state, __ATOMIC_RELAXED);
	}
	return state > 0;
}

/* Always inlined, so that the marker belongs to its caller. */
static __inline__ __attribute__((__always_inline__)) void ptmark(uint64_t value)
{
	if (ptmark_available())
		__asm__ __volatile__("ptwrite %0" : : "r"(value));
}

#else

static inline int ptmark_available(void)
{
	return 0;
}

static inline void ptmark(uint64_t value)
{
	(void)value;
}

#endif
#endif
