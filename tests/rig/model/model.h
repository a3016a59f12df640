/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A software Intel PT unit under the kernel's own intel_pt driver, for a guest with no such hardware.
 *
 *   driver.c    the unmodified driver, with its MSR and CPUID accesses led here
 *   unit.c      the registers, ToPA output and the interrupt
 *   packets.c   packet encoding, compression and time
 *   step.c      single-steps user code and tells packets.c what it did
 *   feed.c      a device that writes chosen bytes in place of packets
 *
 * Everything that takes a struct unit runs on that unit's CPU with interrupts off.
 */
#pragma once

#include <linux/irq_work.h>
#include <linux/percpu.h>
#include <linux/types.h>

#include <asm/msr.h>

#define MAX_RANGES 4
#define RETURN_STACK_DEPTH 64
#define TSC_PER_CRYSTAL_TICK 500 /* a slow crystal for a slow CPU; TMA has room for 512 */
#define CORE_BUS_RATIO 25        /* also the nominal ratio, so a cycle is a TSC tick */

/* Which CPU to be. Set by module parameters. */
struct personality {
	bool broadwell;
	bool single_entry;
	unsigned int ranges;
	bool lose_interrupts;
	unsigned int skid;           /* bytes from an INT mark to its interrupt */
	unsigned int lateness;       /* the same in instructions, which are the model's measure of short times */
	unsigned int busy_bytes;     /* that a tracing CPU writes in the time of one perf ioctl */
	bool every_mtc;              /* in kernel time, however long */
	unsigned int overflow_every; /* instructions between internal buffer overflows, or 0 */
	bool feed_only;              /* the unit makes no packets of its own */
};

extern struct personality personality;

struct encoder {
	bool packets_on; /* PacketEn */
	u64 ip;          /* while packets_on: the next instruction */
	u64 last_ip;
	bool have_last_ip;
	bool mode_sent;
	u8 tnt; /* pending outcomes under a stop bit, or 0 */
	u64 returns[RETURN_STACK_DEPTH];
	unsigned int return_top;
	unsigned int return_count;
	u64 clock_time; /* the TSC value that the last TSC or MTC packet stood for */
	u64 cyc_time;   /* the same for the last CYC */
	unsigned int since_overflow;
	unsigned int overflow_left; /* instructions yet to be lost */
};

struct stepper {
	struct task_struct *task; /* only compared */
	unsigned long switches;
	u64 ip;
	bool armed;   /* `task` went to user mode at `ip` with the trap flag set */
	bool retired; /* that instruction is done, and nothing else has happened since */
};

struct unit {
	u64 ctl;
	u64 status;
	u64 output_base;
	u64 output_mask;
	u64 range_limits[MAX_RANGES * 2];
	u32 until_psb;         /* PacketByteCnt */
	u32 until_interrupt;   /* bytes */
	u32 instructions_late; /* likewise, in instructions */
	int ioctls_seen;
	struct irq_work interrupt;
	struct encoder encoder;
	struct stepper stepper;
};

DECLARE_PER_CPU(struct unit, units);

/* driver.c */
int driver_load(void);
void driver_unload(void);
void driver_interrupt(void);
/* The address of a function or variable that the kernel does not export, or NULL. */
void *driver_kernel_symbol(const char *name);

/* module.c */
void model_cpuid(u32 leaf, u32 subleaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx);

/* unit.c */
enum range_kind {
	RANGE_FILTER = 1,
	RANGE_STOP = 2,
};

void units_init(void);
void units_exit(void);
u64 unit_read_msr(u32 msr);
void unit_write_msr(u32 msr, u64 value);
void unit_count_instruction(struct unit *unit);
bool unit_is_live(const struct unit *unit);
bool unit_in_range(const struct unit *unit, enum range_kind kind, u64 ip);
bool unit_filter_passes(const struct unit *unit, u64 ip);
/* Returns the number of bytes stored, which is less than `size` once output has stopped. */
size_t unit_output(struct unit *unit, const void *bytes, size_t size);

/* branch.c */
enum branch_kind {
	BRANCH_NONE,
	BRANCH_CONDITIONAL,
	BRANCH_DIRECT_JUMP,
	BRANCH_DIRECT_CALL,
	BRANCH_INDIRECT_JUMP, /* far transfers too */
	BRANCH_INDIRECT_CALL,
	BRANCH_RETURN,
};

struct branch {
	enum branch_kind kind;
	u64 target; /* the next instruction to run, whatever the kind */
	u64 after;  /* for conditional branches and calls: the next instruction in memory */
};

/* Describes the user instruction at `ip`, which has just run and left `regs`. */
struct branch branch_describe(u64 ip, const struct pt_regs *regs);
/* The length of the PTWRITE of a register at regs->ip, or 0 if there is none. */
unsigned int branch_ptwrite(struct pt_regs *regs, u64 *ret_payload, bool *ret_wide);

/* packets.c */
void packets_trace_enabled(struct unit *unit);
void packets_trace_disabled(struct unit *unit);
void packets_before_instruction(struct unit *unit, u64 ip);
void packets_retired(struct unit *unit, const struct branch *branch);
void packets_interrupted(struct unit *unit);
void packets_system_call(struct unit *unit);
void packets_ptwrite(struct unit *unit, u64 ip, u64 payload, bool wide);

/* step.c */
int step_init(void);
void step_exit(void);
/* Accounts for an instruction whose trap is being handled, but has not reached the model yet. */
void step_catch_up(struct unit *unit);

/* feed.c */
int feed_init(void);
void feed_exit(void);
void feed_count_ioctl(void);
/* Writes the busy_bytes of each ioctl since the last call, if the unit is tracing. */
void feed_catch_up(struct unit *unit);
