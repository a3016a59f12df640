/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What an instruction means to PT, from its bytes. VEX's jump kinds would not do: they change with optimisation. */
#pragma once

#include "ptsoft/core.h"

enum branch_kind {
	NO_BRANCH,
	DIVISION, /* no branch either, but its fault needs help to be exact */
	CONDITIONAL,
	DIRECT_JUMP,
	DIRECT_CALL,
	INDIRECT_JUMP,
	INDIRECT_CALL,
	RETURN,
	KERNEL_ENTRY,
};

struct branch {
	enum branch_kind kind;
	Addr target; /* of a direct or conditional branch */
	Addr next;
};

struct branch branch_at(Addr address, UInt size);
