/* SPDX-License-Identifier: MIT */
/*
 * A debugger finds a thread's callers by unwinding, from the stack pointer and from return addresses in memory. A trace
 * has the callers and neither of those. So this lays out a stand-in for the stack, on which the code's own unwind rules
 * lead to the true callers. It holds nothing else, so no variable can be read from it.
 */
#pragma once

#include "ptdecode/analysis/replay/core.h"
#include "ptdecode/analysis/replay/replay.h"
#include "ptdecode/image/debug_info.h"
#include "ptdecode/image/loaded.h"

struct stack_word {
	uint64_t address, value;
};

/* By DWARF's numbers. */
struct known_registers {
	uint64_t values[DWARF_GENERAL_REGISTERS];
	uint32_t known; /* a bit for each */
};

/* Where the frames of a stack really were, outermost first. A frame with the same callers is laid out there too. */
typedef VEC(struct frame_anchor {
	uint64_t return_address;
	uint64_t cfa; /* 0 when unknown */
}) frame_anchors;

/* Set `files`, and zero the rest. */
struct stand_in {
	const loaded_files *files;
	struct known_registers registers;
	VEC(struct stack_word) words; /* by address */

	struct frame_rules rules;
	struct cached_rule *cache;
	uint64_t signal_return; /* the code that a handler returns to */
};

/* 0 or -ENOMEM. */
int stand_in_lay_out(struct stand_in *stand_in, const struct thread_view *view, const frame_anchors *anchors);
int stand_in_find_anchors(struct stand_in *stand_in, const struct thread_view *view, const struct core *core,
			  const struct core_thread *thread, frame_anchors *ret);
void stand_in_free(struct stand_in *stand_in);

/* Copies from one word. Returns how many bytes, or 0. */
size_t stand_in_read(const struct stand_in *stand_in, uint64_t address, uint8_t *ret, size_t size);
