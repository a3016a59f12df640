/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/image/store.h"

/*
 * Call this after spaces_new(). It infers, from the packets, the load address of each --elf that nothing else gives
 * one, and of their libraries, and says what it found through image_store_next_note(). It fails for an --elf that has
 * no place, or more than one. A trace with sideband costs nothing.
 */
int place_files(struct spaces *spaces, const struct trace *trace, struct ptbuf_error *error);
