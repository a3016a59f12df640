/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/image/store.h"

/*
 * Call this after spaces_new(). It infers, from the packets, the load address of each --elf that nothing else gives
 * one, and of their libraries, and says what it found through image_store_next_note(). It fails for an --elf that fits
 * at no address, or at several. For a trace with sideband it does nothing.
 */
int place_files(struct spaces *spaces, const struct trace *trace, struct ptbuf_error *error);
