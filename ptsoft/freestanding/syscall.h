/* SPDX-License-Identifier: MIT */
/* System calls for code that has no libc and no errno: each returns its result, or a negative error number. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/macro.h"

#define PAGE_BYTES 4096UL
#define PAGE_DOWN(address) ((address) & ~(PAGE_BYTES - 1))
#define PAGE_UP(address) PAGE_DOWN((address) + PAGE_BYTES - 1)

static inline long system_call_6(long number, long a, long b, long c, long d, long e, long f)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}

#define SYSCALL_PADDED(number, a, b, c, d, e, f, ...) \
	system_call_6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

/* SYSCALL(SYS_close, fd): with up to six integers or pointers. */
#define SYSCALL(...) SYSCALL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

/* For the calls that return an address. */
static inline bool is_error(long result)
{
	return (unsigned long)result > -PAGE_BYTES;
}

static inline uint64_t read_tsc(void)
{
	return __builtin_ia32_rdtsc();
}
