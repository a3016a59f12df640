/* SPDX-License-Identifier: MIT */
/* Numbers as people type and read them. Parsers ignore letter case and spaces around the number and its unit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/ptbuf_error.h"

/* A whole number up to `max`: decimal, or hexadecimal after 0x. */
int parse_number(const char *text, uint64_t max, uint64_t *ret, struct ptbuf_error *error);

/* "4096", "4m", "4MB", "1.5 GiB". Every unit is a power of 1024. */
int parse_size(const char *text, uint64_t *ret_bytes, struct ptbuf_error *error);

/* As in systemd.time(7): "20ms", "1.5 s", "1h 30min", "7d". M is months and m minutes. Only 0 may lack a unit. */
int parse_duration(const char *text, uint64_t *ret_ns, struct ptbuf_error *error);

/* Whether it is a duration with the unit M, which release 0.1 read as minutes. `ret` then has a line for the user. */
bool duration_deserves_warning(const char *text, struct ptbuf_error *ret);

/* Returned by value, so that format_size(n).text can stand in an argument list. */
struct short_text {
	char text[32];
};

struct short_text format_size(uint64_t bytes);  /* "4 MiB", "1.5 KiB" */
struct short_text format_duration(uint64_t ns); /* "12 ns", "1.25 ms" */
struct short_text format_count(uint64_t count); /* "1,234,567" */
