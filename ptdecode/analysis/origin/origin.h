/* SPDX-License-Identifier: MIT */
/*
 * Where the value that made a program fault came from. It needs no program data: the trace gives the instructions, and
 * their operands say where each took the value from. Text is printable, and lives as long as the decoder.
 */
#pragma once

#include "ptdecode/decoder/decoder.h"
#include "ptdecode/image/lines.h"

enum {
	MAX_VARIABLE_NAME = 96
};

/* What the bad value was to the instruction that faulted. */
enum origin_operand {
	OPERAND_POINTER,
	OPERAND_INDEX,
	OPERAND_TARGET, /* of a jump or call */
	OPERAND_RETURN_ADDRESS,
	OPERAND_DIVISOR,
};

enum origin_action {
	ACTION_USED, /* by the fault */
	ACTION_COPIED,
	ACTION_RESTORED, /* from where a function saved a register */
	ACTION_OFFSET,
	ACTION_LOADED,
	ACTION_STORED,
	ACTION_PASSED,
	ACTION_RETURNED,
	ACTION_SET,
	ACTION_COMPUTED,
	ACTION_CHOSEN,
	ACTION_RECEIVED,
	ACTION_OVERWRITTEN,
	ACTION_FREED, /* the memory that it points to */
};

/* Why the trail ends. */
enum origin_end {
	END_NONE,
	END_ZERO,
	END_CONSTANT,
	END_ADDRESS,
	END_RETURN_ADDRESS,
	END_COMPUTED,
	END_CHOICE,
	END_SYSTEM_CALL,
	END_LIBRARY,
	END_OVERWRITTEN,
	END_NO_STORE,
	END_UNTRACED,
	END_TRACE_START,
	END_LIMIT,
};

struct origin_step {
	enum origin_action action;
	const char *function_name;        /* of the inlined function, if the line is in one */
	const struct function *function;  /* the program's own, where the work was done by a library that it called */
	struct source_frame source;       /* `path` is NULL when there is no line */
	char callee[MAX_VARIABLE_NAME];   /* that library function, or the one that the value was passed to; or "" */
	char variable[MAX_VARIABLE_NAME]; /* or "" */
	int32_t tid;
	uint32_t thread_index;
	uint64_t at_instruction; /* how many that thread had executed before it */
	bool is_certain;         /* nothing else could have changed the value between this step and the fault */
	/* From the first such step on, the trail is that of the pointer through which the bad value was loaded. */
	bool follows_pointer;
};

/* All zeroes when nothing is known. */
struct origin {
	VEC(struct origin_step) steps; /* from the fault back */
	enum origin_operand operand;
	int operand_register;  /* an enum x86_register that held the value at the fault, or -1 */
	uint64_t operand_mask; /* the bits of it that did */
	enum origin_end end;
	enum origin_end value_end; /* of the bad value's own trail, when `end` is that of a pointer's */
	size_t omitted_steps;      /* before the index `omitted_at` */
	size_t omitted_at;
};

struct origin_query {
	const struct trace_end *crash;
	const struct trace_thread *thread;
	const struct space *space;
	uint64_t position; /* how many instructions the thread had completed at the fault */
	uint64_t ip;       /* where the fault interrupted it */
};

/* Leaves `ret` empty for a crash that no bad value explains. Call origin_free() whatever this returns. */
int origin_find(struct origin *ret, struct decoder *decoder, const struct origin_query *query);
void origin_free(struct origin *origin);
