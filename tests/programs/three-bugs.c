/* SPDX-License-Identifier: MIT */
/* Has one of three bugs, by a path and at an address that vary with its argument. With no argument it passes. */
#include <assert.h>
#include <stdlib.h>

volatile int people;

static int read_field(int seed)
{
	return *(volatile int *)(size_t)(seed % 512 * 4);
}

static int check_balance(int seed)
{
	assert(seed < 0);
	return 0;
}

static int share_out(int seed)
{
	return seed / people;
}

/* Of each ten seeds, five have the first bug, three the second and two the third. */
static int descend(int seed, int depth)
{
	if (depth)
		return descend(seed, depth - 1) + 1;
	return (seed % 10 < 2 ? share_out : seed % 10 < 5 ? check_balance : read_field)(seed);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return 0;
	int seed = (int)strtol(argv[1], NULL, 10);
	return descend(seed, seed % 7);
}
