/* SPDX-License-Identifier: MIT */
/* A core file, which has what a trace never does: the registers and memory at the moment of a crash. */
#pragma once

#include <sys/user.h>

#include "ptdecode/image/space.h"
#include "ptdecode/input/facts.h"

struct core_thread {
	int32_t tid;
	int signal;
	struct user_regs_struct general;
	struct user_fpregs_struct floating;
	bool has_floating;
};

struct core;

/* Fails for a file that is no core of an x86-64 process. */
int core_open(const char *path, struct core **ret, struct ptbuf_error *error);
void core_free(struct core *core);
DEFINE_CLEANUP(struct core *, core_free)

/* Fails, saying how they differ, unless the core is of the process that ended as `end`, which may be NULL, says. */
int core_check(const struct core *core, const struct trace_end *end, const struct space *space,
	       struct ptbuf_error *error);

/* NULL when the core has no such thread. */
const struct core_thread *core_thread(const struct core *core, int32_t tid);

/* By DWARF's number. */
uint64_t core_register(const struct core_thread *thread, unsigned number);

/* Where the kernel saves a register, by DWARF's number, in the context that it gives to a signal's handler. */
uint64_t signal_context_slot(uint64_t context, unsigned number);

/*
 * The thread as it was at `ip`: as it was dumped, or as a signal found it whose handler it is still in. False unless
 * it is there, or its stack has the context of exactly one such signal.
 */
bool core_thread_at(const struct core *core, const struct core_thread *thread, uint64_t ip, struct core_thread *ret);

/* 0 when the core does not hold it. */
uint64_t core_word(const struct core *core, uint64_t address);

/* Returns how many bytes it copied: 0 when the core does not hold the first. */
size_t core_read(const struct core *core, uint64_t address, void *ret, size_t size);
