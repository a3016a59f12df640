/* SPDX-License-Identifier: MIT */
/* What the CPU has beyond the x86-64 baseline. CPUID is slow in a virtual machine, so it is asked only on demand. */
#pragma once

#include <cpuid.h>
#include <stdbool.h>

static inline bool cpu_has_lahf(void)
{
	static signed char known;
	unsigned eax, ebx, ecx, edx;
	if (!known)
		known = __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & bit_LAHF_LM ? 1 : -1;
	return known > 0;
}

static inline bool cpu_has_rtm(void)
{
	const unsigned always_aborts = 1U << 11;
	unsigned eax, ebx, ecx, edx;
	return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & bit_RTM || edx & always_aborts);
}

static inline bool cpu_has_apx(void)
{
	const unsigned apx = 1U << 21;
	unsigned eax, ebx, ecx, edx;
	return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && edx & apx;
}
