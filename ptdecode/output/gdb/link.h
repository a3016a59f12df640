/* SPDX-License-Identifier: MIT */
/* The packets of gdb's remote protocol, on standard input and output. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macro.h"
#include "base/vec.h"

enum {
	MAX_PACKET = 1 << 17
};

/* All zeroes is a new one. */
struct gdb_link {
	VEC(char) request; /* ends with a NUL */
	VEC(char) reply;
	bool skips_acknowledgements;
	bool is_out_of_memory;
};

/* If standard input is a socket that listens, waits for gdb and puts its connection there. 0 or a negative errno. */
int link_accept(void);

/* 1 with a request, 0 once gdb has gone, or a negative errno. */
int link_receive(struct gdb_link *link);

/* These add to the reply, which link_send() sends and empties. */
void reply_text(struct gdb_link *link, const char *format, ...) PRINTF_LIKE(2, 3);
void reply_hex(struct gdb_link *link, const void *bytes, size_t size);
void reply_binary(struct gdb_link *link, const void *bytes, size_t size);
int link_send(struct gdb_link *link);

void link_free(struct gdb_link *link);

/* Reads a number in hexadecimal, and steps over the one character after it. */
uint64_t take_number(const char **text);

/* Reads bytes in hexadecimal into a string, as far as they go and fit. */
void take_hex_text(const char **text, char *ret, size_t size);
