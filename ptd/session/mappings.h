/* SPDX-License-Identifier: MIT */
/* Finds the file for each of a session's mappings, with the contents that it had when it was mapped. */
#pragma once

#include "ptd/recording/stored_record.h"

struct session;

/*
 * Returns a reference to the file, or NULL when there is none to be had. `fd` is as in sink_ops.mapping, or -1.
 * `ret_doubted` is set when this mapping shows that an earlier one may have been given the wrong contents.
 */
struct mapped_file *session_hold_file(struct session *session, const struct perf_record_mmap2 *mapping, int fd,
				      const struct stored_record **ret_doubted);

/* The same for a mapping whose contents can no longer be had. */
struct mapped_file *session_hold_gone_file(struct session *session, const struct perf_record_mmap2 *mapping);
