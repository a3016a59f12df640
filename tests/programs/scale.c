/* SPDX-License-Identifier: MIT */
/* scale far|random ROUNDS: makes much trace quickly, or a trace that no cache can hold. */
#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static uint64_t random_state = 1;

static inline uint64_t random_bits(void)
{
	random_state ^= random_state << 13;
	random_state ^= random_state >> 7;
	return random_state ^= random_state << 17;
}

/* Each call of libc, and each return that is not compressed, is a packet of seven bytes. */
static __attribute__((noinline)) void call_far(int (*volatile function)(int), long rounds)
{
	while (rounds--)
		function('0');
}

/* 20,000 branches that go either way, and so millions of different runs of six. */
static __attribute__((noinline)) void branch_at_random(void)
{
	uint64_t bits = random_bits();
	__asm__ volatile(".rept 500\n"
			 "imul %1, %0; ror $29, %0; inc %0\n"
			 ".rept 40\n"
			 "rol $1, %0; jc 1f; nop; 1:\n"
			 ".endr\n"
			 ".endr"
			 : "+r"(bits)
			 : "r"(0x9e3779b97f4a7c15)
			 : "cc");
}

int main(int argc, char **argv)
{
	long rounds = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
	if (rounds && strcmp(argv[1], "far") == 0)
		call_far(toascii, rounds);
	else
		while (rounds--)
			branch_at_random();
	return 0;
}
