/* SPDX-License-Identifier: MIT */
#include "ptd/recording/recording.h"

#include "base/error.h"

/* How much may wait for the writer thread. */
enum {
	BACKLOG_BYTES = 64 * MIB,        /* past this the rings are left to fill */
	STREAM_BACKLOG_BYTES = 4 * MIB,  /* past this a stream's trace is dropped */
	BACKLOG_LIMIT_BYTES = 256 * MIB, /* sideband is never dropped, so past this the recording ends */
};

/* What a stream's reader has had of one ring. */
struct streamed_ring {
	bool was_seen;
	struct trace_record_loss pending; /* dropped and not yet reported; its `bytes` is 0 when there is none */
};

struct recording {
	struct writer_thread *thread;
	bool is_stream;
	uint64_t trace_bytes;
	VEC(struct streamed_ring) rings;
	struct spool *spool;
	struct spool_draft draft; /* its fd is -1 unless it goes to the spool */

	void *context;
	void (*caught_up)(void *context);
	void (*done)(void *context, const struct writer_thread_result *result);
};

void recording_free(struct recording *recording)
{
	if (!recording)
		return;
	writer_thread_free(recording->thread);
	if (recording->draft.fd >= 0)
		spool_end(recording->spool, &recording->draft);
	VEC_FREE(&recording->rings);
	free(recording);
}
DEFINE_CLEANUP(struct recording *, recording_free)

static int commit(void *context, struct ptbuf_error *error)
{
	const struct recording *recording = context;
	return recording->draft.fd < 0 ? 0 : spool_commit(recording->spool, &recording->draft, error);
}

static void on_caught_up(void *context)
{
	const struct recording *recording = context;
	recording->caught_up(recording->context);
}

static void on_done(void *context, const struct writer_thread_result *result)
{
	const struct recording *recording = context;
	struct writer_thread_result explained = *result;

	if (recording->draft.fd >= 0 && (result->code == -ENOSPC || result->code == -EDQUOT))
		error_describe(&explained.error, 0, "%s; make room in %s, or lower spool-max-size",
			       result->error.message, spool_path(recording->spool));
	recording->done(recording->context, &explained);
}

int recording_new(sd_event *loop, const struct recording_options *options, struct recording **ret,
		  struct ptbuf_error *error)
{
	AUTO(recording_freep) struct recording *recording = malloc(sizeof(*recording));
	if (!recording)
		return FAIL_NO_MEMORY(error);
	*recording = (struct recording){
		.is_stream = options->is_stream,
		.spool = options->spool,
		.draft.fd = -1,
		.context = options->context,
		.caught_up = options->caught_up,
		.done = options->done,
	};

	int fd = options->fd;
	if (fd < 0) {
		int r = spool_begin(options->spool, options->session, options->trigger, options->owner,
				    &recording->draft, error);
		if (r < 0)
			return r;
		fd = recording->draft.fd;
	}
	struct writer_thread_callbacks callbacks = {
		.context = recording, .commit = commit, .caught_up = on_caught_up, .done = on_done
	};
	int r = writer_thread_new(loop, fd, options->is_stream ? TRACE_LAYOUT_PIPE : trace_layout_for(fd),
				  options->setup, &callbacks, &recording->thread, error);
	if (r >= 0)
		*ret = TAKE(recording);
	return r;
}

const char *recording_spool_path(const struct recording *recording)
{
	return recording->draft.fd >= 0 ? recording->draft.path : NULL;
}

void recording_add(struct recording *recording, struct record_queue *queue)
{
	writer_thread_send(recording->thread, queue);
}

bool recording_add_sideband(struct recording *recording, const struct perf_event_header *record,
			    struct mapped_file *file)
{
	struct record_queue queue = { 0 };
	if (file)
		record_queue_add_image(&queue, file);
	record_queue_add_record(&queue, record);
	recording_add(recording, &queue);
	return !writer_thread_is_behind(recording->thread, BACKLOG_LIMIT_BYTES);
}

bool recording_is_behind(struct recording *recording)
{
	return !recording->is_stream && writer_thread_is_behind(recording->thread, BACKLOG_BYTES);
}

/* Drops the piece if the reader is behind. Otherwise queues the loss, if any, that must come before it. */
static enum piece_outcome admit_to_stream(struct recording *recording, const struct trace_piece *piece, uint64_t now,
					  struct record_queue *queue)
{
	while (recording->rings.count <= piece->ring)
		if (!VEC_PUSH(&recording->rings, (struct streamed_ring){ 0 }))
			return PIECE_ADDED;
	struct streamed_ring *ring = &recording->rings.items[piece->ring];
	struct trace_record_loss loss = { .ring = piece->ring,
					  .tid = piece->tid,
					  .cpu = piece->cpu,
					  .cause = TRACE_LOSS_SLOW_READER,
					  .position = piece->position,
					  .time = now,
					  .bytes = ring->pending.bytes };

	if (writer_thread_is_behind(recording->thread, STREAM_BACKLOG_BYTES)) {
		ring->pending = loss;
		ring->pending.position += trace_piece_size(piece);
		ring->pending.bytes += trace_piece_size(piece);
		return loss.bytes == 0 ? PIECE_STARTS_LOSS : PIECE_CONTINUES_LOSS;
	}
	if (loss.bytes > 0)
		record_queue_add_loss(queue, &loss);
	else if (!ring->was_seen && piece->position > 0) /* the stream began after the ring did */
		record_queue_add_loss(queue, &(struct trace_record_loss){ piece->ring, piece->tid, piece->cpu,
									  TRACE_LOSS_OVERWRITTEN,
									  .position = piece->position });
	*ring = (struct streamed_ring){ .was_seen = true };
	return PIECE_ADDED;
}

enum piece_outcome recording_add_piece(struct recording *recording, const struct trace_piece *piece, uint64_t now,
				       uint64_t spool_max_size)
{
	struct record_queue queue = { 0 };

	enum piece_outcome outcome =
		recording->is_stream ? admit_to_stream(recording, piece, now, &queue) : PIECE_ADDED;
	if (outcome != PIECE_ADDED)
		return outcome;
	recording->trace_bytes += trace_piece_size(piece);
	if (recording->draft.fd >= 0 && spool_max_size && recording->trace_bytes > spool_max_size / 2)
		return PIECE_OVER_LIMIT;
	record_queue_add_piece(&queue, piece);
	recording_add(recording, &queue);
	return PIECE_ADDED;
}

void recording_add_loss(struct recording *recording, const struct trace_record_loss *loss)
{
	struct record_queue queue = { 0 };
	bool is_inside_pending =
		loss->ring < recording->rings.count && recording->rings.items[loss->ring].pending.bytes > 0;
	if (!is_inside_pending || loss->cause == TRACE_LOSS_SIDEBAND)
		record_queue_add_loss(&queue, loss);
	recording_add(recording, &queue);
}

void recording_end_round(struct recording *recording)
{
	struct record_queue queue = { 0 };
	if (!recording->is_stream || writer_thread_is_behind(recording->thread, STREAM_BACKLOG_BYTES))
		return;
	record_queue_add_round(&queue);
	recording_add(recording, &queue);
}

void recording_finish(struct recording *recording, struct record_queue *last)
{
	struct record_queue queue = { 0 };
	VEC_FOREACH(ring, &recording->rings)
		if (ring->pending.bytes > 0)
			record_queue_add_loss(&queue, &ring->pending);
	record_queue_move(&queue, last);
	recording_add(recording, &queue);
	writer_thread_finish(recording->thread);
}

void recording_abandon(struct recording *recording)
{
	writer_thread_abandon(recording->thread);
}
