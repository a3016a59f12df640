/* SPDX-License-Identifier: MIT */
/* Part of a trace file, held in memory: rings copied at a fault, or what a writer thread has yet to write. */
#pragma once

#include "ptd/recording/mapped_files.h"

struct queue_entry {
	enum queue_entry_kind {
		QUEUED_RECORDS, /* whole perf records */
		QUEUED_PIECE,   /* trace from one ring, to be written as PERF_RECORD_AUXTRACE */
		QUEUED_IMAGE,   /* a mapped file, to be embedded */
		QUEUED_ROUND,   /* PERF_RECORD_FINISHED_ROUND */
	} kind;
	struct trace_records records; /* for a piece, its bytes; for an image, what is to follow it */
	struct trace_piece piece;
	struct mapped_file *file; /* one reference */
};

/* All zeroes is an empty one. */
struct record_queue {
	VEC(struct queue_entry) entries;
	size_t bytes;
	bool out_of_memory; /* an entry could not be added, and writing the queue will fail */
};

void record_queue_add_record(struct record_queue *queue, const struct perf_event_header *record);
void record_queue_add_private(struct record_queue *queue, enum trace_record_kind kind, const void *body,
			      size_t body_size, const void *tail, size_t tail_size);
void record_queue_add_piece(struct record_queue *queue, const struct trace_piece *piece);
void record_queue_add_image(struct record_queue *queue, struct mapped_file *file);
void record_queue_add_loss(struct record_queue *queue, const struct trace_record_loss *loss);
void record_queue_add_round(struct record_queue *queue);

/* Moves all of `from` to the end of `to`. */
void record_queue_move(struct record_queue *to, struct record_queue *from);

void record_queue_clear(struct record_queue *queue);
