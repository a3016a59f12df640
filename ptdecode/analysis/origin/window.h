/* SPDX-License-Identifier: MIT */
/* The instructions that a process executed before some moment, one by one. */
#pragma once

#include "ptdecode/analysis/origin/effects.h"
#include "ptdecode/decoder/decoder.h"

/* An instruction, however often it ran. */
struct known_instruction {
	uint64_t ip;
	const struct mapping *mapping;
	const struct function *function;
	struct effects effects;
	bool is_runtime; /* in libc or the like, or in the PLT on the way there */
	bool is_in_loader;
	bool is_library; /* that, or in a language's standard library */
	enum heap_role {
		HEAP_NONE,
		HEAP_ALLOCATE, /* each is the first instruction of such a function */
		HEAP_ALLOCATE_ARRAY,
		HEAP_REALLOCATE,
		HEAP_FREE,
	} heap_role;
};

enum memory_region {
	REGION_UNKNOWN,
	REGION_NEAR_STACK, /* computed from a stack address, so it could be anywhere */
	REGION_FIXED,      /* the address is a constant */
	REGION_STACK,
	REGION_THREAD_LOCAL,
	REGION_ALLOCATED, /* within what malloc returned */
	REGION_COUNT,
};

/* Memory at an offset from a symbol, which stands for a value that the trace does not hold. Symbol 0 is zero. */
struct access {
	int64_t offset;
	uint32_t symbol;
	uint16_t size; /* 0 for no access */
	uint8_t region;
};

/* Addresses are worked out twice: see values.h. */
enum reading {
	READING_LIKELY,
	READING_PROVEN,
	READINGS,
};

enum value_trait {
	TRAIT_UNKNOWN,
	TRAIT_INTEGER,
	TRAIT_SMALL_INTEGER,
	TRAIT_ALLOCATED,
	TRAIT_GOOD_POINTER, /* to the stack or into the program */
};

struct executed {
	const struct known_instruction *instruction; /* NULL stands for what the trace does not show */
	struct access load[READINGS], store[READINGS];
	uint64_t position;  /* how many instructions its thread had executed before it */
	uint32_t thread;    /* its index in the trace */
	bool is_concurrent; /* another thread of the process may have been running */
	uint8_t traits[2];  /* of the base and the index in effects.sum */
};

/* All zeroes is an empty one. */
struct window {
	VEC(struct executed) steps; /* oldest first; those of other threads are in rough order only */
	uint32_t thread;            /* the one that the window was read for */
	uint64_t end;               /* as in its query */
	bool is_cut;                /* the trace has more before it */
	uint64_t next_ip;           /* where the thread was to go on; UINT64_MAX when unknown */

	struct block_instructions *blocks;
};

struct window_query {
	const struct trace_thread *thread;
	uint64_t end;          /* as a count of the thread's instructions */
	uint64_t length;       /* how many of them; other threads add up to as many again */
	uint64_t others_until; /* see others_ran_until() */
};

int window_read(struct window *window, struct decoder *decoder, const struct window_query *query);
void window_free(struct window *window);

/* Appends the instruction at `ip`, which did not complete. 0 when its code is unknown, else 1 or -ENOMEM. */
int window_append(struct window *window, const struct space *space, uint64_t ip, bool is_concurrent);

/* The time after which no other thread of its process ran: 0 when there is none, and UINT64_MAX when unknown. */
int others_ran_until(struct decoder *decoder, const struct trace_thread *thread, uint64_t *ret);
