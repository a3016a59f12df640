/* SPDX-License-Identifier: MIT */
/* A stretch of a trace held in memory: a snapshot that waits for its verdict, or what an outlet has yet to write. */
#pragma once

#include "ptd/session/files.h"

struct parcel {
	enum parcel_kind {
		PARCEL_RECORDS,
		PARCEL_PIECE,
		PARCEL_IMAGE,
		PARCEL_ROUND,
	} kind;
	struct trace_records records; /* or the piece's bytes */
	struct trace_piece piece;
	struct mapped_file *file; /* one reference */
};

/* All zeroes is an empty one. */
struct batch {
	VEC(struct parcel) parcels;
	size_t bytes;
	bool out_of_memory; /* so something is missing */
};

void batch_add_record(struct batch *batch, const struct perf_event_header *record);
void batch_add_private(struct batch *batch, enum trace_record_kind kind, const void *body, size_t body_size,
		       const void *tail, size_t tail_size);
void batch_add_piece(struct batch *batch, const struct trace_piece *piece);
void batch_add_image(struct batch *batch, struct mapped_file *file);
void batch_add_round(struct batch *batch);

/* Moves all of `from` to the end of `to`. */
void batch_move(struct batch *to, struct batch *from);

void batch_clear(struct batch *batch);
