/* SPDX-License-Identifier: MIT */
/* Follows some bytes back through a window, from each instruction that moved them to the one before. */
#pragma once

#include "ptdecode/analysis/origin/origin.h"
#include "ptdecode/analysis/origin/values.h"

/* Bytes of a register, or of the memory that a step loads. */
struct watch {
	uint8_t place;
	int64_t offset;
	uint8_t size;
	enum origin_operand role;
};

struct hop {
	size_t step;
	enum origin_action action;
	uint8_t from;  /* the register that held the value just before the step, or X86_MEMORY, or X86_NONE */
	int32_t depth; /* of calls, from any base */
	bool is_certain;
};

/* All zeroes is an empty one. */
struct trail {
	VEC(struct hop) hops; /* the latest first */
	enum origin_end end;
	size_t last_load; /* the step that loaded from memory for which no store was found; else SIZE_MAX */
};

/*
 * Appends the hops before `step`, which uses the bytes. `is_near_null` says that the address that faulted was small.
 * 0 or -ENOMEM.
 */
int trail_follow(struct trail *trail, const struct window *window, size_t step, struct watch watch, bool is_certain,
		 bool is_near_null);

/* Which part of an address is to blame: its base or its index. False when that is only a guess. */
bool choose_bad_part(const struct address_form *form, const uint8_t traits[2], bool is_near_null, struct watch *ret);

/* The call that entered the function in which `step` runs, or SIZE_MAX. */
size_t find_call(const struct window *window, size_t step);
