/* SPDX-License-Identifier: MIT */
/* A local function with the name of a global one in filter.c. */
static int twin(void)
{
	return 2;
}

int (*const local_twin)(void) = twin;
