/* SPDX-License-Identifier: MIT */
/* One trace on its way out: to the spool, to a file that a client opened, or to the reader of a stream. */
#pragma once

#include "ptd/recording/writer_thread.h"
#include "ptd/spool/spool.h"

struct recording;

struct recording_options {
	int fd; /* borrowed; -1 makes a file in the spool, with the arguments of spool_begin() that follow */
	struct spool *spool;
	const char *session, *trigger;
	uid_t owner;

	bool is_stream; /* trace that its reader is too slow for is dropped, and a loss is written in its place */
	const struct trace_setup *setup;

	/* As in struct writer_thread_callbacks. */
	void *context;
	void (*caught_up)(void *context);
	void (*done)(void *context, const struct writer_thread_result *result);
};

int recording_new(sd_event *loop, const struct recording_options *options, struct recording **ret,
		  struct ptbuf_error *error);

/* Gives up what is not yet written. Takes NULL. */
void recording_free(struct recording *recording);

/* The name that it gets in the spool, or NULL when it goes elsewhere. */
const char *recording_spool_path(const struct recording *recording);

/* Takes the contents of `queue`. */
void recording_add(struct recording *recording, struct record_queue *queue);

/*
 * Adds a sideband record, after the image of `file` unless that is NULL. Sideband is never dropped, so this is false
 * when too much waits to be written, and the caller should finish the recording.
 */
bool recording_add_sideband(struct recording *recording, const struct perf_event_header *record,
			    struct mapped_file *file);

/* Whether the trace should stay in the rings until the `caught_up` callback. Never for a stream. */
bool recording_is_behind(struct recording *recording);

enum piece_outcome {
	PIECE_ADDED,
	PIECE_STARTS_LOSS,    /* dropped from a stream */
	PIECE_CONTINUES_LOSS, /* dropped, as was the one before it in its ring */
	PIECE_OVER_LIMIT,     /* not added, and the caller should finish the recording */
};

/* `now` dates a stream's loss. A file in the spool takes at most half of `spool_max_size`, unless that is 0. */
enum piece_outcome recording_add_piece(struct recording *recording, const struct trace_piece *piece, uint64_t now,
				       uint64_t spool_max_size);

void recording_add_loss(struct recording *recording, const struct trace_record_loss *loss);

/* Writes perf's FINISHED_ROUND to a stream whose reader keeps up. */
void recording_end_round(struct recording *recording);

/* Adds the losses that a stream has yet to report, then takes the contents of `last`. The `done` callback follows. */
void recording_finish(struct recording *recording, struct record_queue *last);

/* Gives up what is not yet written, without waiting. The `done` callback follows. */
void recording_abandon(struct recording *recording);
