/* SPDX-License-Identifier: MIT */
/* A stack as a debugger shows it: with source lines, and a frame for each inlined function. */
#pragma once

#include "ptdecode/calls/stack.h"
#include "ptdecode/image/lines.h"

enum {
	ENDING_STACK_ENDS = 512 /* how many frames are kept at each end of a very deep stack */
};

struct ending_frame {
	const char *name;
	const struct function *function; /* NULL for unknown code and unknown callers */
	uint64_t address;                /* of the instruction, or the return address; 0 when unknown */
	uint64_t image_address;          /* the same without the load bias */
	struct source_frame source;      /* `path` is NULL when there is no line */
	bool inlined;
	bool guessed;    /* the trace does not prove that it was on the stack */
	bool is_handler; /* of a signal */
};

typedef VEC(struct ending_frame) ending_frames;

/* Describes the functions that are inlined at `address`, innermost first, and then `frame`. Returns how many. */
size_t describe_frame(const struct call_stack *stack, const struct frame *frame, uint64_t address,
		      bool is_return_address, struct ending_frame ret[SOURCE_MAX_FRAMES]);

/*
 * As describe_frame(), for the frame at `index` and the address that it has reached. For the innermost frame that is
 * the stack's own address or, when that lies outside its function, `last_ip`.
 */
size_t describe_frame_at(const struct call_stack *stack, size_t index, uint64_t last_ip,
			 struct ending_frame ret[SOURCE_MAX_FRAMES]);

/*
 * Appends the frames before the index `end`, innermost first. Those in the middle of a very deep stack are only added
 * to `omitted`, and `ret_omitted_at` then gets their place in `frames`. Fails only with -ENOMEM.
 */
int describe_frames(ending_frames *frames, const struct call_stack *stack, size_t end, uint64_t last_ip,
		    size_t *omitted, size_t *ret_omitted_at);

/*
 * The innermost frame of the program's own code; failing that, of a library; failing that, of the runtime. NULL when no
 * frame has a function. `frames` is innermost first.
 */
const struct ending_frame *find_culprit(const struct ending_frame *frames, size_t count, const struct space *space);
