/* SPDX-License-Identifier: MIT */
/* Built with different values of CALLS, it has different code at the same address. */
#ifndef CALLS
#define CALLS 1
#endif

void plugin_run(void (*callback)(void));

void plugin_run(void (*callback)(void))
{
#pragma GCC unroll 8
	for (int i = 0; i < CALLS; i++)
		callback();
}
