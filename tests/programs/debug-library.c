/* SPDX-License-Identifier: MIT */
/* The library of debug-sample.c: it recurses, calls back, and goes through libc. */
#include <search.h>
#include <stddef.h>

unsigned library_fold(unsigned seed, int depth, unsigned (*mix)(unsigned));

static int differs(const void *key, const void *item)
{
	return *(const unsigned *)key % 5 != *(const unsigned *)item;
}

// NOLINTNEXTLINE(misc-no-recursion)
unsigned library_fold(unsigned seed, int depth, unsigned (*mix)(unsigned))
{
	static const unsigned residues[] = { 3, 1, 4 };
	size_t count = 3;
	if (depth == 0)
		return mix(seed);
	if (lfind(&seed, residues, &count, sizeof(*residues), differs))
		seed = mix(seed) ^ library_fold(seed + 1, depth - 1, mix);
	return mix(library_fold(seed, depth - 1, mix)) + 1;
}
