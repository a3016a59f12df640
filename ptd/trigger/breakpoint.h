/* SPDX-License-Identifier: MIT */
/* An execution breakpoint in every thread of a process. New threads and children inherit it, and exec ends it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/vec.h"

enum {
	BREAKPOINTS_PER_THREAD = 4
};

/* All zeroes is a closed one. */
struct breakpoint {
	uint64_t address; /* 0 while it is disabled, and waiting for breakpoint_move() */
	VEC(int) events;
};

/* Each hit runs the BPF program `program_fd`. Close it after a failure too. */
int breakpoint_open(struct breakpoint *breakpoint, pid_t pid, uint64_t address, int program_fd,
		    struct ptbuf_error *error);
void breakpoint_close(struct breakpoint *breakpoint);

/* The inherited copies move too. An address outside user space leaves it off. */
void breakpoint_move(struct breakpoint *breakpoint, uint64_t address);
