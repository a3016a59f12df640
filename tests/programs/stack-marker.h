/* SPDX-License-Identifier: MIT */
/* marker() prints its own stack, outermost first: an address for a frame in the program, and 0 for one elsewhere. */
#pragma once

#include <execinfo.h>
#include <stdio.h>

/* Keeps a function whole and under its own name at any optimisation level. */
#define KEPT __attribute__((noinline, noipa))

/* After a call, keeps it from becoming a tail call. */
#define STAY() __asm__ volatile("")

extern char __executable_start[], etext[];

KEPT static void marker(void)
{
#ifdef CANNOT_UNWIND
	STAY();
	return;
#endif
	void *frames[64];
	for (int i = backtrace(frames, 64); i-- > 0;) {
		char *call = (char *)frames[i] - 1;
		printf("%#lx ",
		       call >= __executable_start && call < etext ? (unsigned long)(call - __executable_start) : 0);
	}
	puts("");
	fflush(stdout);
}
