/* SPDX-License-Identifier: MIT */
/* Option structs carry their size, so that a caller and the library may be of different ages. */
#pragma once

#include "libptbuf/ptbuf.h"

/* Copies the caller's struct to ours. Fields that it lacks become 0; fields that we lack must be 0. NULL is all 0. */
int options_copy(void *ours, size_t our_size, const void *theirs, struct ptbuf_error *error);
