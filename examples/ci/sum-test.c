/* SPDX-License-Identifier: MIT */
/* The test that the recipes in this folder run. It fails when BREAK_SUM is set. */
#include <assert.h>
#include <stdlib.h>

static int sum_to(int last)
{
	return getenv("BREAK_SUM") ? last : last * (last + 1) / 2;
}

int main(void)
{
	assert(sum_to(4) == 10);
	return 0;
}
