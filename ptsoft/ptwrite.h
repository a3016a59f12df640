/* SPDX-License-Identifier: GPL-2.0-or-later */
/* PTWRITE of a register, which Valgrind does not know, and the client request by which a program learns that we do. */
#pragma once

#include "ptsoft/core.h"

struct ptwrite {
	UInt size; /* of the instruction; 0 when it is something else */
	UInt value_bytes;
	Int register_offset; /* in the guest state */
};

struct ptwrite ptwrite_at(Addr address);

void ptwrite_declare_needs(void);
