/* SPDX-License-Identifier: MIT */
/*
 * Joins each ring's AUXTRACE records (pieces) into a stream of chunks, with a break wherever one does not continue the
 * last.
 */
#include <errno.h>

#include "ptdecode/input/reader.h"

enum {
	MAX_PADDING = 7,
	SAMPLED_RING = INT32_MAX, /* the bytes in samples make streams of their own */
};

static struct ring_stream *get_stream(struct trace *trace, struct stream_key key)
{
	/* perf's AUX records name a CPU or a thread, never the ring's number. */
	if (trace->facts.origin != TRACE_FROM_PTD && key.ring != SAMPLED_RING)
		key.ring = 0;
	key.cpu = MAX(key.cpu, -1);
	key.tid = key.cpu >= 0 ? -1 : MAX(key.tid, -1);

	trace->kept_records++;
	struct ring_stream *stream;
	HASH_FIND(hh, trace->streams_by_key, &key, sizeof(key), stream);
	if (stream)
		return stream;
	stream = trace_own(trace, malloc(sizeof(*stream)));
	if (!stream || !VEC_PUSH(&trace->streams, stream))
		return NULL;
	*stream = (struct ring_stream){ .public = { .cpu = key.cpu, .tid = key.tid }, .key = key };
	HASH_ADD(hh, trace->streams_by_key, key, sizeof(key), stream);
	return stream->hh.tbl ? stream : NULL;
}

int streams_add_loss(struct trace *trace, struct stream_key key, struct stream_loss loss)
{
	struct ring_stream *stream = get_stream(trace, key);
	if (stream && loss.cause == TRACE_BREAK_OVERWRITTEN && trace->setup.has_time)
		stream->public.known_since = MAX(stream->public.known_since, loss.time);
	return stream && VEC_PUSH(&stream->losses, loss) ? 0 : -ENOMEM;
}

static int add_break(struct ring_stream *stream, struct stream_loss loss)
{
	struct trace_chunk chunk = { .before = loss.cause, .lost_bytes = loss.bytes, .lost_ns = loss.ns };
	return VEC_PUSH(&stream->public.chunks, chunk) ? 0 : -ENOMEM;
}

/* A break is added as an empty chunk. If the current piece added one, the bytes go into it; else into a new chunk. */
static int add_bytes(const struct trace *trace, struct ring_stream *stream, size_t first_new_chunk, struct cursor bytes,
		     uint64_t reference_tsc)
{
	typeof(&stream->public.chunks) chunks = &stream->public.chunks;
	if (!bytes.left)
		return 0;
	if ((chunks->count == first_new_chunk || VEC_LAST(chunks)->size) &&
	    add_break(stream, (struct stream_loss){ 0 }) < 0)
		return -ENOMEM;
	VEC_LAST(chunks)->bytes = bytes.next;
	VEC_LAST(chunks)->size = bytes.left;
	VEC_LAST(chunks)->reference_tsc = reference_tsc;
	VEC_LAST(chunks)->time_offset = trace->time_offset;
	return 0;
}

/* How many bytes at the start of `newer` the older snapshot already held: from a PSB on, they are the same bytes. */
static size_t overlap(struct cursor older, struct cursor newer)
{
	const uint8_t *sync = cursor_find_psb(newer);
	if (!sync)
		return 0;
	size_t skipped = sync - newer.next;
	for (int i = 0; i < MAX_PADDING && older.left && !older.next[older.left - 1]; i++)
		older.left--;

	for (const uint8_t *psb; (psb = cursor_find_psb(older)); cursor_take(&older, 1)) {
		cursor_take(&older, psb - older.next);
		if (older.left <= newer.left - skipped && memcmp(psb, sync, older.left) == 0)
			return skipped + older.left;
	}
	return 0;
}

/*
 * Removes from `bytes` what the previous snapshot already held, and adds the break before the rest: `on_overlap` if the
 * two overlapped, and TRACE_BREAK_OVERWRITTEN if not. `may_be_whole` says that the ring may not have wrapped yet.
 */
static int add_snapshot_break(struct ring_stream *stream, bool may_be_whole, enum trace_break on_overlap,
			      struct cursor *bytes)
{
	size_t repeated = overlap(stream->last_snapshot, *bytes);
	bool is_whole = may_be_whole && !stream->started && cursor_find_psb(*bytes) == bytes->next;
	stream->last_snapshot = *bytes;
	cursor_take(bytes, repeated);
	if (is_whole || !bytes->left)
		return 0;
	return add_break(stream, (struct stream_loss){ .cause = repeated ? on_overlap : TRACE_BREAK_OVERWRITTEN });
}

static uint64_t tsc_at(const struct trace_pt_setup *setup, uint64_t time)
{
	if (!setup->has_time || !setup->time_mult || !time)
		return 0;
	return ((unsigned __int128)(time - setup->time_zero) << setup->time_shift) / setup->time_mult;
}

/* The kernel takes a sample in an interrupt, so nothing of a program is missed between two. */
int streams_add_sample(struct trace *trace, const struct pending_event *sample, struct cursor bytes)
{
	struct stream_key key = { SAMPLED_RING, trace->has_cpu_rings ? sample->cpu : -1, sample->tid };
	struct ring_stream *stream = get_stream(trace, key);
	if (!stream)
		return -ENOMEM;
	size_t first_new_chunk = stream->public.chunks.count;
	int r = add_snapshot_break(stream, false,
				   trace->setup.traces_kernel ? TRACE_BREAK_TRACING_OFF : TRACE_CONTINUES, &bytes);
	stream->started = true;
	return r
		       ?: add_bytes(trace, stream, first_new_chunk, bytes,
				    tsc_at(&trace->setup, sample->time - trace->time_offset));
}

/*
 * Compares a piece's position with the end of the last one, to find perf's padding and losses that no record reports.
 */
static int check_position(struct trace *trace, struct ring_stream *stream, uint64_t position)
{
	bool is_ours = trace->facts.origin == TRACE_FROM_PTD;
	uint64_t expected = stream->next_position;
	if (position < expected && expected - position <= MAX_PADDING && !is_ours && stream->public.chunks.count) {
		struct trace_chunk *last = VEC_LAST(&stream->public.chunks);
		last->size -= MIN(expected - position, last->size);
	}

	bool is_explained = stream->losses_done < stream->losses.count &&
			    stream->losses.items[stream->losses_done].position <= position;
	if (position <= expected || is_explained)
		return 0;
	struct stream_loss loss = { .cause = TRACE_BREAK_RING_FULL, .bytes = position - expected };
	if (trace->damaged_bytes) {
		loss.cause = TRACE_BREAK_DAMAGE;
		trace->damage_shown = true;
	} else if (!stream->started) {
		return 0;
	}
	return add_break(stream, loss);
}

int streams_add_piece(struct trace *trace, const struct perf_record_auxtrace *record, struct cursor bytes)
{
	struct ring_stream *stream = get_stream(trace, (struct stream_key){ record->idx, record->cpu, record->tid });
	if (!stream)
		return -ENOMEM;

	size_t first_new_chunk = stream->public.chunks.count;
	uint64_t position = record->offset;
	/*
	 * perf's offsets are guesses in snapshot mode. It stops tracing for each snapshot, so even an overlap has a
	 * break.
	 */
	int r = trace->has_overlapping_snapshots
			? add_snapshot_break(stream, !position, TRACE_BREAK_TRACING_OFF, &bytes)
			: check_position(trace, stream, position);
	stream->started = true;
	stream->next_position = position + bytes.left;

	for (; r >= 0 && stream->losses_done < stream->losses.count; stream->losses_done++) {
		struct stream_loss loss = stream->losses.items[stream->losses_done];
		if (loss.position >= stream->next_position)
			break;
		struct cursor before = cursor_take(&bytes, loss.position > position ? loss.position - position : 0);
		position += before.left;
		r = add_bytes(trace, stream, first_new_chunk, before, record->reference) ?: add_break(stream, loss);
	}
	return r ?: add_bytes(trace, stream, first_new_chunk, bytes, record->reference);
}

int streams_finish(struct trace *trace, bool truncated)
{
	VEC_FOREACH(entry, &trace->streams) {
		struct ring_stream *stream = *entry;
		while (stream->losses_done < stream->losses.count)
			if (add_break(stream, stream->losses.items[stream->losses_done++]) < 0)
				return -ENOMEM;
	}

	/* It is not known which ring the damage or the truncation hit, so their breaks go to the newest stream. */
	bool hidden_damage = trace->damaged_bytes && !trace->damage_shown;
	if ((!hidden_damage && !truncated) || !trace->has_pt)
		return 0;
	struct ring_stream *stream = trace->streams.count
					     ? *VEC_LAST(&trace->streams)
					     : get_stream(trace, (struct stream_key){ .cpu = -1, .tid = -1 });
	if (!stream)
		return -ENOMEM;
	if (hidden_damage &&
	    add_break(stream, (struct stream_loss){ .cause = TRACE_BREAK_DAMAGE, .bytes = trace->damaged_bytes }) < 0)
		return -ENOMEM;
	return truncated ? add_break(stream, (struct stream_loss){ .cause = TRACE_BREAK_TRUNCATED }) : 0;
}

void streams_free(struct trace *trace)
{
	VEC_FOREACH(stream, &trace->streams) {
		VEC_FREE(&(*stream)->public.chunks);
		VEC_FREE(&(*stream)->losses);
	}
	HASH_CLEAR(hh, trace->streams_by_key);
	VEC_FREE(&trace->streams);
}

size_t trace_stream_count(const struct trace *trace)
{
	return trace->streams.count;
}

const struct trace_stream *trace_stream(const struct trace *trace, size_t index)
{
	return &trace->streams.items[index]->public;
}
