/* SPDX-License-Identifier: MIT */
/*
 * Finds where a snapshot lacks part of a thread's history. Each CPU's ring reaches back to a different time and was
 * stopped at a different time, and some may have been left out. So a thread that moved between CPUs can be missing from
 * the middle or the end.
 */
#pragma once

#include "ptdecode/input/trace.h"

/* The time that a CPU's ring covers. */
struct ring_span {
	const struct trace_stream *stream;
	uint64_t start; /* of the trace that can be decoded; 0 unless it wrapped, and UINT64_MAX when there is none */
	uint64_t end;   /* when stopping it began; 0 if that is not known */
};

struct absence {
	uint64_t time;
	const struct trace_thread *thread;
	const struct trace_stream *stream; /* of the CPU that it ran on, or may have */
	bool is_certain;                   /* and else that CPU's context switches of the time are gone too */
};

typedef VEC(struct absence) absence_list;

/* Appends them in order of time. What comes before a thread's first trace is none. Fails only with -ENOMEM. */
int absences_find(const struct trace *trace, const struct ring_span *unsorted, size_t count, absence_list *ret);
