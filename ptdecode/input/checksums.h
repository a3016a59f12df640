/* SPDX-License-Identifier: MIT */
/*
 * Checking a trace file's checksums is the one part of reading it that touches every byte. So while a large file is
 * read from its start, other threads check its later parts. What they miss, as around damage, is left to the reader.
 */
#pragma once

#include <stddef.h>

#include "ptdecode/input/cursor.h"
#include "tracefile/format.h"

enum {
	CHECKSUM_RECORD_BYTES = sizeof(struct trace_record) + sizeof(struct trace_record_checksum),
	CHECKSUM_START_BYTES = offsetof(struct trace_record, body_size), /* those that all such records share */
};

/* The first place in `bytes` that starts as a checksum record does, or NULL. */
const uint8_t *checksum_find(struct cursor bytes);

struct checksum_jobs;

/* NULL when they are not worth starting, or cannot be. The file must stay mapped until they are freed. */
struct checksum_jobs *checksum_jobs_start(struct cursor file, unsigned jobs);
void checksum_jobs_free(struct checksum_jobs *jobs);

/* Whether the checksum fits the bytes before its record. `jobs` may be NULL. */
bool checksum_fits(struct checksum_jobs *jobs, const uint8_t *record, const struct trace_record_checksum *checksum);
