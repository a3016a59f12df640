/* SPDX-License-Identifier: MIT */
/*
 * What translated code keeps for each thread, at the base of the GS segment, which Linux programs leave unused.
 *
 * Translated code runs with the program's own registers, flags and stack, but for r11. That holds the encoder's cursor,
 * and the program's r11 waits here unless an instruction names it. A sequence that needs a second register borrows one,
 * and none changes the flags or any memory of the program's that the original instruction would not have changed.
 */
#pragma once

#define STATE_SAVED 8
#define STATE_SAVED_RAX 16
#define STATE_POPPED 16
#define STATE_SAVED_RDX 24
#define STATE_TARGET 32
#define STATE_SITE 40
#define STATE_EXIT 44
#define STATE_HAS_SIGNAL 48
#define STATE_NEXT 56
#define STATE_STACK 64
#define STATE_CALL_STACK 72
#define STATE_REGISTERS 80
#define STATE_CURSOR 224
#define STATE_CLOCK 232
#define STATE_RETURN_TOP 240
#define STATE_RETURNS 248

/* Offsets in struct registers. */
#define OFFSET_r8 0
#define OFFSET_r9 8
#define OFFSET_r10 16
#define OFFSET_r11 24
#define OFFSET_r12 32
#define OFFSET_r13 40
#define OFFSET_r14 48
#define OFFSET_r15 56
#define OFFSET_rdi 64
#define OFFSET_rsi 72
#define OFFSET_rbp 80
#define OFFSET_rbx 88
#define OFFSET_rdx 96
#define OFFSET_rax 104
#define OFFSET_rcx 112
#define OFFSET_rsp 120
#define OFFSET_rip 128
#define OFFSET_flags 136

#ifndef __ASSEMBLER__

#include "ptsoft/encoder/encoder.h"

/* In the order of the kernel's signal frame. */
struct registers {
	uint64_t r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, flags;
};

struct thread_state {
	struct thread_state *self;
	uint64_t saved; /* the borrowed register, most often rcx */
	union {
		uint64_t saved_rax;
		uint64_t popped; /* the last argument that a RET has taken off the stack */
	};
	uint64_t saved_rdx;
	uint64_t target; /* of the last return */
	uint32_t site;   /* the mark of the last return or indirect branch */
	uint32_t exit;   /* why translated code was left: an enum plain_exit, or the offset of a struct cache_exit */

	/* These are for the runtime's assembly code. */
	volatile uint8_t has_signal; /* one waits to be delivered */
	const uint8_t *next;         /* where to go on in translated code */
	void *stack;                 /* the top of the runtime's own */
	void *call_stack;            /* its stack pointer during a system call of the program's */

	struct registers registers; /* the program's while the runtime runs; otherwise only r11 is */
	struct encoder encoder;
};

#define CHECK_OFFSET(member, offset) _Static_assert(offsetof(struct thread_state, member) == (offset), #member)
CHECK_OFFSET(saved, STATE_SAVED);
CHECK_OFFSET(saved_rax, STATE_SAVED_RAX);
CHECK_OFFSET(saved_rdx, STATE_SAVED_RDX);
CHECK_OFFSET(target, STATE_TARGET);
CHECK_OFFSET(site, STATE_SITE);
CHECK_OFFSET(exit, STATE_EXIT);
CHECK_OFFSET(has_signal, STATE_HAS_SIGNAL);
CHECK_OFFSET(next, STATE_NEXT);
CHECK_OFFSET(stack, STATE_STACK);
CHECK_OFFSET(call_stack, STATE_CALL_STACK);
CHECK_OFFSET(registers.flags, STATE_REGISTERS + OFFSET_flags);
CHECK_OFFSET(encoder.cursor, STATE_CURSOR);
CHECK_OFFSET(encoder.clock, STATE_CLOCK);
CHECK_OFFSET(encoder.return_top, STATE_RETURN_TOP);
CHECK_OFFSET(encoder.returns, STATE_RETURNS);

#endif
