/* SPDX-License-Identifier: MIT */
/*
 * One thread's trace. Translated code writes the packets of ordinary branches by itself, at `cursor`, until it runs
 * into the guard page at the buffer's end. The functions here write all others, and place the cursor so that the guard
 * is reached when the next PSB is due.
 *
 * Tracing is either enabled, as between TIP.PGE and TIP.PGD, or not. The functions that write a packet do nothing in
 * the state where it makes no sense.
 */
#pragma once

#include "protocol/soft_pack.h"
#include "ptsoft/encoder/ring.h"

enum {
	RETURN_STACK_DEPTH = 64, /* as in the CPU */
	RETURN_TOP_STEP = 4,     /* with this step, `return_top` wraps by overflowing */
	NO_BRANCHES = 1,         /* outcomes of branches gather below a stop bit, the oldest highest */
};

struct encoder {
	/* Translated code uses these. */
	uint8_t *cursor;
	uint64_t clock; /* the last TSC packet, by which a decoder picks the code; UINT64_MAX while disabled */
	uint8_t return_top;
	uint64_t returns[RETURN_STACK_DEPTH]; /* the calls that a decoder has seen, as places in translated code */

	uint64_t no_return; /* stands in `returns` for a call that it has not */
	const struct soft_settings *settings;
	struct thread_ring ring;
	struct soft_packer packer;
	uint8_t *start; /* of the packets that are not in the ring yet */
	uint64_t size;  /* of those before, dropped ones too */
	uint64_t psb_due, interrupt_due;
	uint64_t last_tsc;
	uint32_t random;
	bool enabled;
	bool muted;   /* packets are dropped */
	bool stopped; /* by a tracestop range */
};

/* As ring_open(). The guard page is at `area_end`. */
bool encoder_open(struct encoder *encoder, struct link *link, const struct soft_settings *settings, uint8_t *area_end);

/* Takes over from translated code: drops whatever that wrote ahead of the cursor, and adds the branches in `tnt`. */
void encoder_settle(struct encoder *encoder, uint8_t tnt);

/* The guard page was reached, with `ip` next to run. Writes the PSB if that is due, and makes room. */
void encoder_checkpoint(struct encoder *encoder, uint64_t ip);

/* Moves all packets to the ring. */
void encoder_publish(struct encoder *encoder);

/* How many bytes have been written so far. */
uint64_t encoder_position(const struct encoder *encoder);

/* Drops packets from now on, or starts again with a PSB. Tracing must be disabled. */
void encoder_mute(struct encoder *encoder, bool muted);

/* The next enable comes with a PSB. */
void encoder_request_psb(struct encoder *encoder);

void encoder_enable(struct encoder *encoder, uint64_t ip);
void encoder_interrupt(struct encoder *encoder, uint64_t next_ip);
void encoder_branch_out_of_range(struct encoder *encoder, uint64_t target);
void encoder_stop(struct encoder *encoder, uint64_t next_ip);
void encoder_indirect_branch(struct encoder *encoder, uint64_t target);

/*
 * Around a system call or a software interrupt. In between, ptd takes the trace to end in a TIP.PGD. It is written only
 * afterwards, and only if `entered`, since a signal may come first.
 */
void encoder_enter_kernel(struct encoder *encoder);
void encoder_leave_kernel(struct encoder *encoder, bool entered);

void encoder_push_return(struct encoder *encoder, uint64_t landing);

/* Keeps the returns from all calls so far from being compressed. */
void encoder_forget_returns(struct encoder *encoder);
