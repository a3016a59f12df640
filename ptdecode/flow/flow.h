/* SPDX-License-Identifier: MIT */
/*
 * Turns a trace into what ran.
 *
 * A sink asks for the least detail that it needs. All its callbacks run on the calling thread, and return 0, FLOW_STOP
 * to end the decode early, or a negative errno, which flow_decode() returns. What a sink sees, counts aside, is the
 * same for every number of jobs. Threads take turns in time order; each turn is a run.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ptdecode/image/space.h"
#include "ptdecode/input/trace.h"

enum {
	FLOW_STOP = 1
};

enum flow_detail {
	FLOW_TOTALS, /* runs and events only */
	FLOW_COUNTS, /* and how often each block ran, in no order */
	FLOW_CALLS,  /* runs, events and hops */
	FLOW_BLOCKS, /* runs, events and every block */
};

/* A block's last instruction. */
enum flow_branch {
	FLOW_NO_BRANCH, /* the block was cut: by an event, at the end of a function or mapping, or for its length */
	FLOW_CONDITIONAL,
	FLOW_JUMP,
	FLOW_CALL,
	FLOW_INDIRECT_JUMP,
	FLOW_INDIRECT_CALL,
	FLOW_RETURN,
	FLOW_FAR, /* a system call, software interrupt, or far call, jump or return */
};

/*
 * Instructions that ran one after another, all of them. Several objects may describe the same code, and blocks may
 * overlap. One lives for the callback that shows it; keep copies, not pointers.
 */
struct flow_block {
	uint64_t ip;
	uint64_t end;    /* the address after the last instruction: a call's return address */
	uint64_t target; /* of a conditional branch, direct jump or direct call */
	const struct mapping *mapping;
	const struct function *function; /* holds the whole block; NULL unless the sink wants functions */
	void *note;                      /* the sink's, NULL at first: see flow_note_alloc() */
	uint8_t branch;                  /* enum flow_branch */
	uint8_t address_bits;            /* 16, 32 or 64 */
	uint8_t instructions;            /* 1 or more */
	uint8_t sizes[];                 /* of each instruction */
};

static inline uint64_t flow_block_last_ip(const struct flow_block *block)
{
	return block->end - block->sizes[block->instructions - 1];
}

/*
 * Inside a callback that shows `block`: memory, 8-byte aligned, that lives as long as the block. Keep it in
 * block->note to format or look up a block once and not each time that it runs. NULL when memory ran out.
 */
void *flow_note_alloc(struct flow_block *block, size_t size);

/*
 * The flow leaves `from` by a call, a return, a far transfer or for another function; or, with `from->branch` anything,
 * it stops there for an event or the end of the run. All `instructions` since the hop before, this block's included,
 * belong to from->function.
 */
struct flow_hop {
	struct flow_block *from;
	uint64_t to; /* the next address to run; 0 when the trace does not say, as at a system call */
	const struct function *to_function; /* NULL when `to` is 0 or not in any mapping, and for a return */
	uint32_t instructions;
	bool branched; /* false when the flow only stopped, or fell through: `from`'s branch, if any, did nothing */
	bool to_entry; /* `to` is to_function's first address */
};

typedef bool flow_hop_test(const struct flow_hop *hop);

/* One turn of one thread in one space. A long turn comes as several runs. */
struct flow_run {
	const struct trace_thread *thread;
	const struct space *space;
	const struct trace_stream *stream;
	uint64_t segment;      /* which segment holds it, counting in the order of decoding: see flow_options */
	uint64_t time;         /* at its start; ns, never backwards in a thread, 0 in a trace without time */
	uint64_t instructions; /* in all of it */
};

enum flow_gap_cause {
	FLOW_GAP_OVERFLOW, /* inside the CPU */
	FLOW_GAP_RING_FULL,
	FLOW_GAP_TRACING_OFF,
	FLOW_GAP_PARTIAL,
	FLOW_GAP_SLOW_READER,
	FLOW_GAP_DAMAGE,
	FLOW_GAP_TRUNCATED,
	FLOW_GAP_MISSING_CODE,
	FLOW_GAP_UNKNOWN_INSTRUCTION,
	FLOW_GAP_BAD_TRACE, /* the packets are invalid, or do not fit the code */
	FLOW_GAP_CAUSES
};

/* "overflow", "ring-full", "missing-code", ...: the names in JSON output. */
const char *flow_gap_cause_name(enum flow_gap_cause cause);

struct flow_gap {
	enum flow_gap_cause cause;
	uint64_t offset;           /* in the stream */
	uint64_t bytes;            /* of trace lost or skipped; 0 when unknown */
	uint64_t ns;               /* how long it lasted; 0 when unknown */
	const struct image *image; /* whose code is missing; NULL when nothing is mapped at the event's `ip` */
	const char *reason;        /* static text that adds to the cause, or NULL */
};

struct flow_field {
	const char *name; /* static; lower case, digits and underscores */
	uint64_t value;
	bool is_hex; /* an address or bits, and not an amount */
};

enum flow_aside_kind {
	FLOW_ASIDE_PEBS,
	FLOW_ASIDE_POWER,
	FLOW_ASIDE_EVENT_TRACE,
};

/* What the CPU recorded beside the flow. It lives for the callback that shows it. */
struct flow_aside {
	enum flow_aside_kind kind;
	const char *name; /* static: "pebs", "mwait", "power-exit", "interrupt", "vm-exit", ... */
	const struct flow_field *fields;
	size_t field_count;

	/* Two of a PEBS record's fields again, or 0. */
	uint64_t sampled_ip; /* the instruction that caused it, which ran a little earlier */
	uint64_t latency;    /* in cycles */
};

enum flow_event_type {
	FLOW_EVENT_ENABLED,     /* the flow starts or goes on at `ip`: tracing came on, or it was found after a gap */
	FLOW_EVENT_DISABLED,    /* the last branch left what is traced, for `ip` if that is not 0 */
	FLOW_EVENT_INTERRUPTED, /* before the instruction at `ip` ran; to `target`, or out of what is traced if 0 */
	FLOW_EVENT_GAP,         /* at `ip`, if that is not 0 */
	FLOW_EVENT_OLDEST,      /* a snapshot of this stream starts here: what came before was overwritten */
	FLOW_EVENT_TIME,        /* what follows happened at `time`; only when the sink wants time */
	FLOW_EVENT_PTWRITE,     /* the instruction at `ip` wrote `value` */
	FLOW_EVENT_TRANSACTION, /* `value` is an enum flow_transaction; an abort is followed by an interruption */
	FLOW_EVENT_ASIDE,       /* just before the instruction at `ip`, if that is not 0; the flow goes on unchanged */
	FLOW_EVENT_GUEST,       /* from here on, a guest runs (`value` is 1) or the host does (0); it starts a run */
};

enum flow_transaction {
	FLOW_TRANSACTION_BEGIN,
	FLOW_TRANSACTION_COMMIT,
	FLOW_TRANSACTION_ABORT,
};

struct flow_event {
	enum flow_event_type type;
	uint64_t time; /* as in flow_run; that of the run unless the sink wants time */
	uint64_t ip;
	union {
		uint64_t target;
		uint64_t value;
		const struct flow_gap *gap;
		const struct flow_aside *aside;
	};
};

struct flow_sink {
	enum flow_detail detail;
	bool wants_functions; /* implied by FLOW_CALLS */
	bool wants_time;      /* within runs, at FLOW_CALLS and FLOW_BLOCKS */
	/*
	 * For a sink that only wants to know which calls are open. Where a call, its return and every hop between them
	 * are routine, they may be left out, and their instructions go to the next hop. Any thread may call it.
	 */
	flow_hop_test *is_routine;
	void *context;

	/* Any may be NULL. Hops, blocks and events belong to the last run announced. */
	int (*run)(void *context, const struct flow_run *run);
	/* At FLOW_TOTALS and FLOW_COUNTS there are only gaps, asides, FLOW_EVENT_OLDEST and FLOW_EVENT_PTWRITE. */
	int (*event)(void *context, const struct flow_event *event);
	int (*hops)(void *context, const struct flow_hop *hops, size_t count);
	/* A branch went where the thread's next block starts, or where the event after it says. */
	int (*blocks)(void *context, struct flow_block *const *blocks, size_t count);
	/* Add these up: the same code may come many times. `taken` is for a conditional branch. */
	int (*count)(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken);
	/* After each batch: a moment to flush a live stream's output and to show progress. */
	int (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
};

enum flow_engine {
	FLOW_ENGINE_FAST,
	FLOW_ENGINE_LIBIPT,
};

/* Zero is the default for each. */
struct flow_options {
	enum flow_engine engine;
	bool verify;   /* also compare the engines, instruction by instruction, on every segment */
	bool portable; /* use no vector instructions that the processor might lack */
	unsigned jobs; /* 0 for one per CPU */

	int32_t tid;            /* only this thread, and the gaps that may have hit it */
	uint64_t from_time;     /* only what ran from here */
	uint64_t to_time;       /* up to here, as exactly as the trace's timing packets allow */
	uint64_t first_segment; /* for a second, closer look at a place that flow_run.segment named */
	uint64_t segment_count;
};

struct flow_summary {
	uint64_t instructions;
	uint64_t trace_bytes;
	uint64_t segments;
	uint64_t libipt_segments;
	uint64_t gaps;
	uint64_t first_time;
	uint64_t last_time;
	uint64_t differences;                /* segments on which verification failed */
	struct ptbuf_error first_difference; /* where and how, when there was one */
};

/* Decodes to the end of the trace, following a live one as it grows. May be called again on the same trace. */
int flow_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		const struct flow_sink *sink, struct flow_summary *ret_summary, struct ptbuf_error *error);
