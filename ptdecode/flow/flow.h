/* SPDX-License-Identifier: MIT */
/*
 * Turns a trace into what ran. This is the interface of flow/ and the folders in it; driver/ implements it.
 *
 * A sink asks for the least detail that it needs. Its callbacks run one after another, on any of the decode's threads.
 * They return 0, FLOW_STOP to end the decode early, or a negative errno, which flow_decode() returns. What a sink sees,
 * apart from counts, is the same for every number of jobs. Traced threads take turns in time order; each turn is a run.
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
	FLOW_CALLS,  /* runs, events and transfers */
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
 * A control transfer: the flow leaves `from` by a call, a return, a far transfer or for another function. One also
 * stands where the flow stops for an event or the end of the run, whatever `from->branch` is. All `instructions` since
 * the previous transfer, this block's included, belong to from->function.
 */
struct flow_transfer {
	struct flow_block *from;
	uint64_t to; /* the next address to run; 0 when the trace does not say, as at a system call */
	const struct function *to_function; /* NULL when `to` is 0 or not in any mapping, and for a return */
	uint32_t instructions;
	bool branched; /* false when the flow only stopped, or fell through: `from`'s branch, if any, did nothing */
	bool to_entry; /* `to` is to_function's first address */
};

typedef bool flow_transfer_test(const struct flow_transfer *transfer);

/* The forms in which a sink may take whole calls: those that returned, with only skippable transfers between. */
enum flow_call_form {
	FLOW_NO_WHOLE_CALLS,
	FLOW_CALLS_BRIEF, /* each transfer as a flow_brief, while time stands still: it does not suit MTC or CYC */
	FLOW_CALLS_TIMED, /* the calls that pass a filter as flow_call, and the sums of all as flow_tally */
};

enum {
	FLOW_MAX_CALL_DEPTH = 250
};

/* A transfer in eight bytes. A tail call both ends and begins; a jump to another part of a function does neither. */
struct flow_brief {
	uint16_t instructions; /* see flow_brief_instructions() */
	uint16_t branches;     /* private to flow/, as is `is_unusual` */
	union {
		uint32_t word;
		struct {
			uint32_t is_unusual : 1;
			uint32_t function : LISTED_FUNCTION_BITS; /* the one that it leaves, never a .cold part */
			uint32_t begins : 1;                      /* a call */
			uint32_t ends : 1;
			uint32_t level : 8; /* that function's, modulo 256, and 1 more unless it ends */
		};
	};
};

/* Those since the transfer before, which all belong to brief->function. */
static inline uint16_t flow_brief_instructions(const struct flow_brief *brief)
{
	return (uint16_t)(brief->instructions - brief[-1].instructions);
}

/* How many calls lie between the function that `first` leaves, without ending it, and the one that `brief` leaves. */
static inline uint32_t flow_brief_depth(struct flow_brief brief, struct flow_brief first)
{
	/* The addition carries `ends` into the level. */
	return (brief.word + (struct flow_brief){ .ends = true, .level = (uint8_t)-first.level }.word) >> 24;
}

/* A call that has ended: by its return, or by a jump to another function, which then follows as a tail call. */
struct flow_call {
	uint64_t start_time; /* these two are as in flow_event */
	uint64_t end_time;
	uint32_t start_instructions; /* these two are on the scale of flow_calls.start_instructions */
	uint32_t end_instructions;
	uint32_t function;  /* its index; never that of a .cold part */
	uint8_t depth;      /* 1 for a call from the running function */
	uint8_t tail_calls; /* how many jumps led from the call to this function, up to 255 */
};

/*
 * A call that reaches either figure is listed, and so are its callers. Others may be. With a `min_ns` of 0 or 1, so are
 * the calls that jumped to a listed one, unless the segment was kept: see flow_sink.keep_filter. Without those,
 * flow_call.tail_calls only tells whether there were any.
 */
struct flow_call_filter {
	uint64_t min_ns;
	uint32_t min_instructions;
};

/* The whole calls of one function in one run. */
struct flow_tally {
	uint64_t time; /* within the first */
	uint32_t function;
	uint32_t unlisted_calls;
	uint32_t instructions; /* the function's own, in listed calls too */
};

/* A stretch in which the running function only made calls that returned. It lives for the callback that shows it. */
struct flow_calls {
	union {
		const struct flow_brief *briefs;  /* the first leaves the running function */
		const struct flow_call *items;    /* in the order in which they began; there may be none */
		const struct flow_tally *tallies; /* for FLOW_EVENT_TALLIES, which has none of the counts below */
	};
	size_t count;
	const struct function *const *functions; /* by index */

	const struct flow_block *from; /* made the first */
	uint64_t start_time;           /* of the first */
	uint32_t start_instructions;
	uint32_t instructions;
	uint32_t own_instructions; /* outside the calls; without tallies, only those before the first */
};

/* One turn of one thread in one space. A long turn comes as several runs. */
struct flow_run {
	const struct trace_thread *thread;
	const struct space *space;
	const struct trace_stream *stream;
	uint64_t segment;      /* which segment holds it, counting in the order of decoding: see flow_options */
	uint64_t time;         /* at its start; ns, never backwards in a thread, 0 in a trace without time */
	uint64_t instructions; /* in the whole run */
};

enum flow_gap_cause {
	FLOW_GAP_OVERFLOW, /* inside the CPU */
	FLOW_GAP_RING_FULL,
	FLOW_GAP_TRACING_OFF,
	FLOW_GAP_PARTIAL,
	FLOW_GAP_SLOW_READER,
	FLOW_GAP_NO_RING,
	FLOW_GAP_OTHER_CPU, /* the thread ran on a CPU whose trace of that time is not in the snapshot */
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

enum flow_cpu_record_kind {
	FLOW_CPU_RECORD_PEBS,
	FLOW_CPU_RECORD_POWER,
	FLOW_CPU_RECORD_EVENT_TRACE,
};

/* A PEBS record, power event or event-trace event. It lives for the callback that shows it. */
struct flow_cpu_record {
	enum flow_cpu_record_kind kind;
	const char *name; /* static: "pebs", "mwait", "power-exit", "interrupt", "vm-exit", ... */
	const struct flow_field *fields;
	size_t field_count;

	/* Copies of two fields of a PEBS record, or 0. */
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
	FLOW_EVENT_CPU_RECORD,  /* just before the instruction at `ip`, if that is not 0; the flow goes on unchanged */
	FLOW_EVENT_GUEST,       /* from here on, a guest runs (`value` is 1) or the host does (0); it starts a run */
	FLOW_EVENT_CALLS,       /* `calls` ran, up to `time`; only when the sink wants whole calls */
	FLOW_EVENT_TALLIES,     /* `calls` has the sums for the run that now ends; only when the sink wants those */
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
		const struct flow_cpu_record *cpu_record;
		const struct flow_calls *calls;
	};
};

/* All zeroes is an empty one. */
struct flow_segment_set {
	const bool *has; /* by flow_run.segment */
	size_t count;    /* of `has`; later segments are not in the set */
};

static inline bool flow_segment_set_has(struct flow_segment_set set, uint64_t segment)
{
	return segment < set.count && set.has[segment];
}

struct flow_sink {
	enum flow_detail detail;
	bool wants_functions; /* implied by FLOW_CALLS */
	bool wants_counts;    /* at FLOW_CALLS, `count` as at FLOW_COUNTS; not for a live trace, nor when verifying */
	bool wants_time;      /* within runs, at FLOW_CALLS and FLOW_BLOCKS */
	/*
	 * For a sink that only wants to know which calls are open. Where a call, its return and every transfer between
	 * them pass this test, they may be left out, and their instructions go to the next transfer. Any thread may
	 * call it.
	 */
	flow_transfer_test *is_skippable;
	/*
	 * With a form, what `is_skippable` leaves out comes as FLOW_EVENT_CALLS instead, with its instructions and
	 * without its FLOW_EVENT_TIMEs. That is several times quicker than transfers. Which calls come in which way is
	 * not defined.
	 */
	enum flow_call_form call_form;
	const struct flow_call_filter *call_filter; /* NULL lists all; callbacks may change it, for later segments */
	bool wants_tallies;                         /* with FLOW_CALLS_TIMED */
	/*
	 * With FLOW_CALLS_TIMED and a cache: the cache keeps what the sink is shown, but only the calls that pass this
	 * and no tallies. A later pass decodes only the segments of which it needs more. Callbacks may change it.
	 */
	const struct flow_call_filter *keep_filter;
	struct flow_segment_set without_whole_calls; /* in these, every transfer and FLOW_EVENT_TIME is shown */
	bool stops_soon;                             /* so little should be decoded ahead of what the sink has seen */
	void *context;

	/* Any may be NULL. Transfers, blocks and events belong to the last run announced. */
	int (*run)(void *context, const struct flow_run *run);
	/* At FLOW_TOTALS and FLOW_COUNTS there are only gaps, CPU records, FLOW_EVENT_OLDEST and FLOW_EVENT_PTWRITE. */
	int (*event)(void *context, const struct flow_event *event);
	int (*transfers)(void *context, const struct flow_transfer *transfers, size_t count);
	/* A branch went where the thread's next block starts, or where the event after it says. */
	int (*blocks)(void *context, struct flow_block *const *blocks, size_t count);
	/* Add these up: the same code may come many times. `taken` is for a conditional branch. */
	int (*count)(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken);
	/* Likewise, how often the indirect jump or call that ends `block` went to `to`, where the trace says. */
	int (*target)(void *context, const struct flow_block *block, uint64_t to, uint64_t count);
	/* After each batch: a moment to flush a live stream's output and to show progress. */
	int (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
};

enum flow_engine {
	FLOW_ENGINE_FAST,
	FLOW_ENGINE_LIBIPT,
};

/* The widest vector instructions to use, of those that the processor has. The answers are the same with each. */
enum flow_vectors {
	FLOW_VECTORS_AVX512,
	FLOW_VECTORS_AVX2,
	FLOW_VECTORS_NONE,
};

/*
 * What one decode of a complete trace leaves for the next: where the segments are and, if the next wants the same
 * detail, the engines with their caches. The blocks then keep their notes. See also flow_sink.keep_filter.
 */
struct flow_cache;

/* NULL when memory ran out. */
struct flow_cache *flow_cache_new(void);
void flow_cache_free(struct flow_cache *cache);

/* Zero is the default for each member. */
struct flow_options {
	enum flow_engine engine;
	bool verify; /* also compare the engines, instruction by instruction, on every segment */
	enum flow_vectors vectors;
	bool acts_as_if_large; /* for tests: the fast engine treats most of a small program as it does large code */
	unsigned jobs;         /* 0 for one per CPU, up to 8 */

	int32_t tid;            /* only this thread, and the gaps that may have hit it */
	uint64_t from_time;     /* only what ran from here */
	uint64_t to_time;       /* and up to here, as exactly as the timing packets allow */
	uint64_t first_segment; /* only these segments, numbered as in flow_run.segment */
	uint64_t segment_count;

	/* In place of `first_segment`, `segment_count` of them in ascending order. They need a `cache`. */
	const uint64_t *segments;
	struct flow_cache *cache;
};

/* How many threads a decode may use. */
unsigned flow_job_count(const struct flow_options *options);

struct flow_summary {
	uint64_t instructions;
	uint64_t trace_bytes;
	uint64_t segments;
	uint64_t libipt_segments;
	uint64_t gaps;
	uint64_t first_time;
	uint64_t last_time;
	bool stopped;                        /* by the sink */
	uint64_t clock_resets;               /* segments whose time lies well before their stream's last */
	uint64_t disputed_returns;           /* when verifying: compressed ones that go by perf's rule alone */
	uint64_t differences;                /* segments on which verification failed */
	struct ptbuf_error first_difference; /* where and how, when there was one */
};

/* Decodes to the end of the trace, following a live one as it grows. May be called again on the same trace. */
int flow_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		const struct flow_sink *sink, struct flow_summary *ret_summary, struct ptbuf_error *error);

/*
 * Decodes nothing, and returns the address at which the flow of the first segment starts, with its run but for the
 * count of instructions. 0 when the first packets do not tell.
 */
uint64_t flow_find_start(struct trace *trace, const struct spaces *spaces, struct flow_run *ret_run);
