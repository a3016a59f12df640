/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Turns branches into Intel PT packets.
 *
 * Valgrind runs one thread at a time, so there is one encoder, which writes to the selected stream. Tracing is either
 * enabled, as between TIP.PGE and TIP.PGD, or not. The branch functions are called from generated code, only while it
 * is enabled, and once the instruction can no longer fault.
 */
#pragma once

#include "ptsoft/ring.h"

enum {
	RETURN_STACK_DEPTH = 64
};

/* What a decoder of one ring knows. All zeroes, with an open ring, is a new one. */
struct stream {
	struct ring ring;
	Bool muted;    /* packets are dropped */
	Bool stopped;  /* by a tracestop range */
	ULong size;    /* of the packets so far, dropped ones too */
	ULong psb_due; /* at this size */
	ULong interrupt_due;
	ULong last_ip;
	ULong timed_until; /* the TSC value that the timing packets so far add up to */
	ULong mtc_count;
	UInt return_top;
	Addr returns[RETURN_STACK_DEPTH];
};

/* Tracing must be disabled. */
void encoder_select(struct stream *selected);

/* Forgets the selected stream and what was not yet written to it, as a new child must. */
void encoder_reset(void);

/* Drops packets from now on, or starts again with a PSB. Tracing must be disabled. */
void encoder_mute(Bool muted);

/* Has that stream go on with a PSB. Tracing must be disabled. */
void encoder_request_psb(struct stream *target);

/* Hands all whole packets to the ring. */
void encoder_publish(void);

/* Changes with every traced branch that a decoder could not foresee. */
ULong encoder_progress(void);

/* These do nothing when tracing is already in the state that they lead to. */
void encoder_enable(Addr ip);
void encoder_interrupt(Addr next_ip);
void encoder_enter_kernel(void);
void encoder_branch_out_of_range(Addr target);
void encoder_fall_out_of_range(Addr next_ip);
void encoder_stop(Addr next_ip);

/*
 * The outcomes of conditional branches that are in no packet yet, below a stop bit. Generated code may shift one more
 * in by itself, provided that it has first called encoder_make_tnt_room() if the value was at the limit or above.
 */
extern UWord encoder_tnt;
UWord encoder_tnt_limit(void);
void encoder_make_tnt_room(Addr next_ip);

void encoder_conditional(UWord taken, Addr target, Addr next_ip);
void encoder_direct_call(Addr return_address);
void encoder_indirect_call(Addr target, Addr return_address);
void encoder_indirect_jump(Addr target);
void encoder_return(Addr target);
void encoder_ptwrite(ULong value, UWord value_bytes, Addr next_ip);
