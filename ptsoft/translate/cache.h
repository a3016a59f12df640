/* SPDX-License-Identifier: MIT */
/*
 * The translated code of one address space, which all of its threads share. Nothing in it is ever moved or freed: a
 * superblock that is out of date is made to jump elsewhere, and a cache that is full is replaced as a whole.
 * Changes need the caller's lock. cache_find() and the functions on marks need none.
 */
#pragma once

#include "ptsoft/translate/state.h"

enum {
	MAX_SUPERBLOCK_BYTES = 384, /* of the program's code */
	TAKEN_ENTRY_SIZE = 4,       /* a taken branch enters this far before a superblock, to count its TNT packet in */
	HEADER_SIZE = 15,           /* before each superblock: room for a jump, and then that entry */
	HEADER_JUMP_AT = 3,
};

/* Whether code is traced. A superblock never crosses from one kind to another, and only the runtime does. */
enum coverage {
	TRACED,
	FILTERED_OUT,
	STOPS_TRACING,
};

/*
 * An indirect branch goes through the slot for the low 16 bits of its target, plus one of these. So one target has
 * different slots for the different ways to arrive at it. A slot leads to a chain of pads, each of which compares the
 * target with one address, and the chain ends in EXIT_INDIRECT_MISS.
 */
enum slot_kind {
	SLOT_JUMP, /* plus the coverage; also for calls and returns that bypass the return stack */
	SLOT_CALL = STOPS_TRACING + 1,
	SLOT_COUNT = UINT16_MAX + 1 + SLOT_CALL,
};

/* An address at which translated code has been entered. Offsets are in cache.code, and 0 for none. */
struct cache_entry {
	uint64_t address;
	uint32_t next;
	uint32_t code;       /* its superblock */
	uint32_t call_entry; /* pushes onto the return stack, and goes on there */
	uint32_t forward;    /* the jump that its dead superblocks lead to */
	uint32_t first_mark;
	uint16_t mark_count;
	uint16_t size; /* of the program's code in the superblock */
	uint8_t pads;  /* a bit for each slot_kind that has one */
	uint8_t coverage : 2;
	bool has_probe : 1;
	bool is_unchecked : 1; /* its code may change, and the CPU cannot run the check of that */
};

/* Nothing but the runtime may enter the others. */
static inline bool entry_is_linkable(const struct cache_entry *entry, enum coverage from)
{
	return entry->coverage == from && !entry->has_probe && !entry->is_unchecked;
}

enum plain_exit {
	EXIT_NONE, /* thread_state.registers are the program's, with rip */
	EXIT_INDIRECT_MISS,
	EXIT_RETURN_MISS,
	EXIT_GUARD,
	PLAIN_EXIT_COUNT
};

enum exit_kind {
	/* These four are replaced by a direct link, once their target is translated. */
	EXIT_FALL_THROUGH,
	EXIT_JUMP,
	EXIT_TAKEN, /* the TNT packet is at the cursor */
	EXIT_CALL,  /* the landing's address is on the program's stack */

	EXIT_ENDLESS_LOOP,
	EXIT_CHECK_FAILED,
	EXIT_INSTRUCTION, /* the runtime stands in for the one at `target` */
	EXIT_PTMARK_REQUEST,
};

struct __attribute__((packed)) cache_exit {
	uint64_t target;
	union {
		uint32_t site;        /* of the rel32 to link */
		int32_t displacement; /* of the instruction */
	};
	uint8_t kind : 3;
	uint8_t insn_kind : 5;
	uint8_t length;
	uint8_t opcode;
};

enum mark_kind {
	/* At `offset`, and at every instruction from offset + lead to offset + lead + span, the state is exact. */
	MARK_COPIED,
	/* A fault from here to the next mark comes before the instruction at `ip`, with the register `saved` borrowed.
	 */
	MARK_BORROWED,
	MARK_JUMP,         /* likewise, and these are the values of thread_state.site */
	MARK_CALL,         /* it has pushed its landing */
	MARK_PLAIN_CALL,   /* it has pushed the program's return address */
	MARK_PLAIN_RETURN, /* it has popped `popped` bytes */
	MARK_RETURN,       /* likewise, and its bit is in the packet at the cursor. A fault here is the runtime's own */
	MARK_CHECK,        /* a fault means that the code is gone */
	MARK_LANDING,      /* `offset` is that of a byte which, when 0, makes every return to here a miss */
};

enum saved_register {
	SAVED_RCX,
	SAVED_RBP,
	SAVED_RSI,
	SAVED_RDI,
};

/* Says what the program's state is at places in translated code. */
struct mark {
	union {
		uint64_t ip;
		uint64_t failure; /* for MARK_CHECK, the offset at which a failed check goes on */
	};
	uint32_t offset;
	union {
		struct {
			uint8_t lead, span;
		};
		uint16_t popped; /* after the return address */
	};
	uint8_t tnt; /* branches that are not yet counted in at the cursor */
	uint8_t kind : 4;
	uint8_t saved : 2;
	bool has_own_r11 : 1; /* the program's is in the register, and the cursor in the thread's state */
};

struct cache {
	struct soft_settings settings; /* its filters and probes are built into the code */
	bool has_timed_probes;
	uint32_t users; /* threads that may be in it */
	size_t mapped_size;

	uint8_t *code;
	uint32_t code_size, code_used;
	uint32_t stubs_start, stubs_used; /* the exits are apart, in the upper part */
	uint32_t indirect_miss, return_miss, leave;

	uint8_t *low; /* below 2 GiB, where 32 bits can name it */
	uint64_t *slots;
	uint64_t no_return; /* leads to EXIT_RETURN_MISS */

	uint32_t *buckets;
	uint32_t bucket_mask;
	struct cache_entry *entries;
	uint32_t entry_count, max_entries;
	struct mark *marks; /* by offset */
	uint32_t mark_count, max_marks;
};

/* Every exit jumps to `runtime_entry`. NULL when there is no memory for one. */
struct cache *cache_new(const struct soft_settings *settings, const void *runtime_entry);
void cache_free(struct cache *cache);

/* Whether one more superblock fits, with the ways into it. */
bool cache_has_room(const struct cache *cache);

bool cache_holds(const struct cache *cache, uint64_t pc);

struct cache_entry *cache_find(const struct cache *cache, uint64_t address);
void cache_prefetch(const struct cache *cache, uint64_t address); /* ahead of a cache_find() */
struct cache_entry *cache_add(struct cache *cache, uint64_t address);

/* Returns the offset of a new stub that leaves for the runtime with `exit`. */
uint32_t cache_add_exit(struct cache *cache, struct cache_exit exit);

/* Points the rel32 at `site` to `destination`, while other threads may be running it. */
void cache_link(struct cache *cache, uint32_t site, uint32_t destination);

/* From now on no thread enters, or returns into, a superblock with code from [start, end). */
void cache_invalidate(struct cache *cache, uint64_t start, uint64_t end);

/* The last mark at or before `pc`, or NULL. */
const struct mark *cache_mark_at(const struct cache *cache, uint64_t pc);
