/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/splitter.h"

#include <errno.h>
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/heap.h"
#include "ptdecode/flow/packet/absences.h"

/* Room for a PSB, its header with any padding, and the packets that tell whether its FUP counts. */
enum {
	HEADER_WINDOW = 1024,

	LONGEST_CLOCK_SLIP_NS = 1000000,
};

/* A position in a stream. A stretch, below, is consecutive chunks with no loss between them. */
struct stream_position {
	size_t chunk;
	size_t within;
	uint64_t offset;
};

struct stream_splitter {
	const struct trace_stream *stream;
	size_t stream_index;
	struct stream_position position;
	bool at_psb;
	bool oldest;
	size_t breaks_seen; /* chunks before this one have had their break reported */
	uint64_t time;
	struct {
		bool is_known;
		uint64_t offset;
		uint64_t time;
	} next_psb; /* as the segment before it found */
	size_t chunks_counted;
	size_t provisional_size; /* of the segment at `place`, when it was last handed out */
	struct segment ready;
};

struct splitter {
	const struct trace *trace;
	const struct trace_pt_setup *setup;
	VEC(struct stream_splitter *) streams;
	time_heap queue; /* the cutters with a segment ready */
	absence_list absences;
	size_t absences_done;
	struct stream_splitter absent; /* has no stream, and hands out the absences */
	bool complete;
	bool provisional;
	uint64_t next_index;
	uint64_t total_bytes;
};

static const struct trace_chunk *chunk_at(const struct trace_stream *stream, struct stream_position position)
{
	return &stream->chunks.items[position.chunk];
}

/* Tracing is switched off between two packets and no PSB follows, so that is a gap within a stretch. */
static bool stretch_goes_on(const struct trace_stream *stream, struct stream_position end)
{
	if (end.chunk + 1 == stream->chunks.count)
		return false;
	enum trace_break before = stream->chunks.items[end.chunk + 1].before;
	return before == TRACE_CONTINUES || (before == TRACE_BREAK_TRACING_OFF && end.offset);
}

/* Moves up to `count` bytes on within the stretch, copying them to `out` unless it is NULL. Returns how far. */
static size_t advance(const struct trace_stream *stream, struct stream_position *position, size_t count, uint8_t *out)
{
	size_t done = 0;
	for (;;) {
		const struct trace_chunk *chunk = chunk_at(stream, *position);
		size_t step = MIN(count - done, chunk->size - position->within);
		if (out && step)
			memcpy(out + done, chunk->bytes + position->within, step);
		done += step;
		position->within += step;
		position->offset += step;
		if (position->within < chunk->size || !stretch_goes_on(stream, *position))
			return done;
		position->chunk++;
		position->within = 0;
	}
}

/* Moves to the stretch's next PSB and returns true, or to its end. */
static bool seek_psb(const struct trace_stream *stream, struct stream_position *position)
{
	enum {
		MARGIN = 4 * PSB_SIZE
	};
	for (;;) {
		const struct trace_chunk *chunk = chunk_at(stream, *position);
		size_t left = chunk->size - position->within;
		uint8_t copy[2 * MARGIN];
		const uint8_t *bytes = copy;

		/* Near a chunk's end, look at a copy that reaches into the next. */
		struct stream_position probe = *position;
		if (left > MARGIN)
			bytes = chunk->bytes + position->within;
		else
			left = advance(stream, &probe, sizeof(copy), copy);
		bool sees_end = bytes == copy && left < sizeof(copy);

		/* A match at the very edge may be only the start of a longer run of the pattern. */
		const uint8_t *psb = packet_find_psb(bytes, bytes + left);
		if (psb && (sees_end || (size_t)(psb - bytes) + PSB_SIZE + 2 <= left)) {
			advance(stream, position, (size_t)(psb - bytes), NULL);
			return true;
		}
		advance(stream, position, sees_end ? left : left - 2 * PSB_SIZE, NULL);
		if (sees_end)
			return false;
	}
}

static enum packet_status peek_header(const struct splitter *splitter, const struct trace_stream *stream,
				      struct stream_position position, struct psb_header *ret_header,
				      uint64_t *ret_time)
{
	const struct trace_chunk *chunk = chunk_at(stream, position);
	struct packet_reader reader = { .next = chunk->bytes + position.within, .end = chunk->bytes + chunk->size };
	uint8_t window[HEADER_WINDOW];
	if (reader.end - reader.next < HEADER_WINDOW)
		reader = (struct packet_reader){ .next = window,
						 .end = window + advance(stream, &position, sizeof(window), window) };

	struct clock clock = { .setup = splitter->setup,
			       .reference_tsc = chunk->reference_tsc,
			       .time_offset = chunk->time_offset };
	enum packet_status status = psb_header_read(&reader, &clock, ret_header);
	*ret_time = clock_now(&clock);
	return status;
}

static int fill_bytes(struct segment *segment, struct stream_position start, size_t size, bool psb_follows)
{
	const struct trace_chunk *chunk = chunk_at(segment->stream, start);
	segment->size = size;
	segment->reference_tsc = chunk->reference_tsc;
	segment->time_offset = chunk->time_offset;
	if (psb_follows && start.within + size + SEGMENT_TAIL_SIZE <= chunk->size) {
		segment->bytes = chunk->bytes + start.within;
		return 0;
	}

	segment->bytes = segment->copy = malloc(size + SEGMENT_TAIL_SIZE);
	if (!segment->copy)
		return -ENOMEM;
	advance(segment->stream, &start, size, segment->copy);
	segment_write_tail(segment->copy + size);
	return 0;
}

static enum flow_gap_cause cause_of_break(enum trace_break reason)
{
	static const enum flow_gap_cause causes[] = {
		[TRACE_BREAK_RING_FULL] = FLOW_GAP_RING_FULL, [TRACE_BREAK_TRACING_OFF] = FLOW_GAP_TRACING_OFF,
		[TRACE_BREAK_PARTIAL] = FLOW_GAP_PARTIAL,     [TRACE_BREAK_SLOW_READER] = FLOW_GAP_SLOW_READER,
		[TRACE_BREAK_DAMAGE] = FLOW_GAP_DAMAGE,       [TRACE_BREAK_TRUNCATED] = FLOW_GAP_TRUNCATED,
		[TRACE_BREAK_NO_RING] = FLOW_GAP_NO_RING,
	};
	return causes[reason];
}

/* Moves to the start of `chunk` and on to a PSB, and puts any loss there after `segment`. */
static void cross_break(struct stream_splitter *split, size_t chunk_index, struct segment *segment)
{
	const struct trace_chunk *chunk = &split->stream->chunks.items[chunk_index];
	uint64_t offset = split->position.offset;
	split->position = (struct stream_position){ .chunk = chunk_index, .offset = offset };
	split->breaks_seen = chunk_index + 1;
	split->at_psb = seek_psb(split->stream, &split->position);
	uint64_t skipped = split->position.offset - offset;

	if (chunk->before == TRACE_BREAK_OVERWRITTEN) {
		split->oldest = true;
	} else if (chunk->before != TRACE_CONTINUES) {
		segment->has_gap = true;
		segment->gap = (struct flow_gap){ .cause = cause_of_break(chunk->before),
						  .offset = offset,
						  .bytes = chunk->lost_bytes + skipped,
						  .ns = chunk->lost_ns };
	}
	/* Where a live stream has no PSB yet, the first bytes of one may be here already. */
	if (!split->at_psb)
		split->position = (struct stream_position){ .chunk = chunk_index, .offset = offset };
}

/* Cuts the segment at cutter->place. 1 when it is in `segment`, 0 when it has to wait for more trace. */
static int cut_at_psb(const struct splitter *splitter, struct stream_splitter *split, struct segment *segment)
{
	const struct trace_stream *stream = split->stream;
	struct stream_position start = split->position, end = start;
	struct psb_header header;
	if (split->next_psb.is_known && split->next_psb.offset == start.offset)
		segment->time = split->next_psb.time;
	else
		peek_header(splitter, stream, start, &header, &segment->time);
	segment->clock_was_reset = segment->time && segment->time + LONGEST_CLOCK_SLIP_NS < split->time;
	segment->time = split->time = MAX(segment->time, split->time);
	segment->oldest = split->oldest;

	advance(stream, &end, PSB_SIZE, NULL);
	bool psb_follows = seek_psb(stream, &end);
	uint64_t end_time = 0;
	enum packet_status next_header =
		psb_follows ? peek_header(splitter, stream, end, &header, &end_time) : PACKET_END;
	size_t size = end.offset - start.offset;
	segment->first_chunk = start.chunk + 1;
	segment->end_chunk = end.chunk + 1;
	segment->first_chunk_offset = chunk_at(stream, start)->size - start.within;

	struct stream_position stretch_end = end;
	if (next_header == PACKET_END)
		advance(stream, &stretch_end, SIZE_MAX, NULL);
	if (next_header == PACKET_END && !splitter->complete && stretch_end.chunk + 1 == stream->chunks.count) {
		if (!splitter->provisional || size == split->provisional_size || size > MAX_SEGMENT_SIZE)
			return 0;
		split->provisional_size = size;
		segment->provisional = true;
		return fill_bytes(segment, start, size, psb_follows) ?: 1;
	}

	split->next_psb = (typeof(split->next_psb)){ next_header == PACKET_OK, end.offset, end_time };
	split->position = end;
	split->at_psb = psb_follows;
	split->oldest = false;
	split->provisional_size = 0;
	if (end_time)
		segment->end_time = MAX(end_time, segment->time);

	if (size > MAX_SEGMENT_SIZE) {
		segment->has_gap = true;
		segment->gap = (struct flow_gap){ .cause = FLOW_GAP_BAD_TRACE,
						  .offset = start.offset + MAX_SEGMENT_SIZE,
						  .bytes = size - MAX_SEGMENT_SIZE,
						  .reason = "no PSB for more than 16 MiB" };
		return fill_bytes(segment, start, MAX_SEGMENT_SIZE, false) ?: 1;
	}
	segment->has_end_ip = next_header != PACKET_END && header.tracing;
	segment->end_ip = segment->has_end_ip ? header.ip : 0;
	if (!psb_follows && end.chunk + 1 < stream->chunks.count)
		cross_break(split, end.chunk + 1, segment);
	return fill_bytes(segment, start, size, psb_follows) ?: 1;
}

/* Whether the segment at the present PSB starts before the time from which its threads and code are known. */
static bool is_too_old(const struct splitter *splitter, const struct stream_splitter *split)
{
	if (split->time >= split->stream->known_since)
		return false;
	struct psb_header header;
	uint64_t time;
	peek_header(splitter, split->stream, split->position, &header, &time);
	return time < split->stream->known_since;
}

static int cut_next(const struct splitter *splitter, struct stream_splitter *split)
{
	const struct trace_stream *stream = split->stream;
	struct segment *segment = &split->ready;
	*segment = (struct segment){ .bytes = psb_pattern,
				     .stream = stream,
				     .stream_index = split->stream_index,
				     .time = split->time,
				     .end_time = UINT64_MAX };
	if (!stream->chunks.count)
		return 0;
	if (!split->breaks_seen)
		cross_break(split, 0, segment);

	while (!segment->has_gap && (!split->at_psb || is_too_old(splitter, split))) {
		struct stream_position position = split->position;
		if (split->at_psb) {
			advance(stream, &position, PSB_SIZE, NULL);
			split->position = position;
			split->oldest = true;
		}
		split->at_psb = seek_psb(stream, &position);
		if (!split->at_psb && position.chunk + 1 == stream->chunks.count)
			return 0;
		split->position = position;
		if (!split->at_psb)
			cross_break(split, position.chunk + 1, segment);
	}
	segment->offset = split->position.offset;
	return segment->has_gap ? 1 : cut_at_psb(splitter, split, segment);
}

static int next_absence(struct splitter *splitter, struct stream_splitter *split)
{
	if (splitter->absences_done == splitter->absences.count)
		return 0;
	const struct absence *absence = &splitter->absences.items[splitter->absences_done++];
	split->ready = (struct segment){
		.bytes = psb_pattern,
		.stream = absence->stream,
		.thread = absence->thread,
		.stream_index = split->stream_index,
		.time = absence->time,
		.end_time = UINT64_MAX,
		.has_gap = true,
		.gap = { .cause = FLOW_GAP_OTHER_CPU,
			 .reason = absence->is_certain ? NULL : "possibly: its context switches are gone too" },
	};
	return 1;
}

/* The time of a stream's first segment, or UINT64_MAX. */
static int find_start(const struct splitter *splitter, const struct trace_stream *stream, uint64_t *ret)
{
	struct stream_splitter split = { .stream = stream };
	int r;
	while ((r = cut_next(splitter, &split)) > 0 && !split.ready.size)
		continue;
	free(split.ready.copy);
	*ret = r > 0 ? split.ready.time : UINT64_MAX;
	return MIN(r, 0);
}

/* In a snapshot, the reference of an AUXTRACE record is the TSC at which the ring was stopped, or a later one. */
static uint64_t find_end(const struct splitter *splitter, const struct trace_stream *stream)
{
	struct clock clock = { .setup = splitter->setup };
	VEC_FOREACH(chunk, &stream->chunks) {
		if (chunk->size) {
			clock.tsc = chunk->reference_tsc;
			clock.time_offset = chunk->time_offset;
		}
	}
	return clock_now(&clock);
}

static int find_absences(struct splitter *splitter)
{
	VEC(struct ring_span) rings = { 0 };
	int r = 0;
	for (size_t i = 0; r == 0 && i < trace_stream_count(splitter->trace); i++) {
		struct ring_span ring = { .stream = trace_stream(splitter->trace, i) };
		if (ring.stream->cpu < 0 || !ring.stream->chunks.count)
			continue;
		if (ring.stream->chunks.items[0].before == TRACE_BREAK_OVERWRITTEN)
			r = find_start(splitter, ring.stream, &ring.start);
		ring.end = find_end(splitter, ring.stream);
		r = r ?: VEC_PUSH(&rings, ring) ? 0 : -ENOMEM;
	}
	r = r ?: absences_find(splitter->trace, rings.items, rings.count, &splitter->absences);
	VEC_FREE(&rings);
	splitter->absent.stream_index = trace_stream_count(splitter->trace);
	return r;
}

static int enqueue(struct splitter *splitter, struct stream_splitter *split)
{
	int r = split->stream ? cut_next(splitter, split) : next_absence(splitter, split);
	if (r <= 0)
		return r;
	struct heap_entry entry = { .time = split->ready.time, .rank = split->stream_index, .item = split };
	return heap_push(&splitter->queue, entry) ? 0 : -ENOMEM;
}

struct splitter *splitter_new(const struct trace *trace, const struct trace_pt_setup *setup)
{
	struct splitter *splitter = calloc(1, sizeof(*splitter));
	if (splitter)
		*splitter = (struct splitter){ .trace = trace, .setup = setup };
	return splitter;
}

void splitter_free(struct splitter *splitter)
{
	if (!splitter)
		return;
	VEC_FOREACH(split, &splitter->streams) {
		free((*split)->ready.copy);
		free(*split);
	}
	VEC_FREE(&splitter->streams);
	VEC_FREE(&splitter->queue);
	VEC_FREE(&splitter->absences);
	free(splitter);
}

int splitter_refresh(struct splitter *splitter, bool provisional)
{
	bool was_complete = TAKE_AND_SET(splitter->complete, trace_is_complete(splitter->trace));
	splitter->provisional = provisional;

	for (size_t i = splitter->streams.count; i < trace_stream_count(splitter->trace); i++) {
		AUTO(freep) struct stream_splitter *split = calloc(1, sizeof(*split));
		if (!split || !VEC_RESERVE(&splitter->streams, 1))
			return -ENOMEM;
		*split = (struct stream_splitter){ .stream = trace_stream(splitter->trace, i), .stream_index = i };
		splitter->streams.items[splitter->streams.count++] = TAKE(split);
	}

	VEC_FOREACH(slot, &splitter->streams) {
		struct stream_splitter *split = *slot;
		for (; split->chunks_counted < split->stream->chunks.count; split->chunks_counted++)
			splitter->total_bytes += split->stream->chunks.items[split->chunks_counted].size;
		int r = enqueue(splitter, split);
		if (r < 0)
			return r;
	}
	if (was_complete || !splitter->complete || !splitter->setup->has_time)
		return 0;
	return find_absences(splitter) ?: enqueue(splitter, &splitter->absent);
}

int splitter_next(struct splitter *splitter, struct segment *ret)
{
	if (!splitter->queue.count)
		return 0;

	struct stream_splitter *split = heap_pop(&splitter->queue).item;
	struct segment segment = split->ready;
	int r = enqueue(splitter, split);
	if (r < 0) {
		free(segment.copy);
		return r;
	}
	segment.index = splitter->next_index++;
	*ret = segment;
	return 1;
}

uint64_t splitter_total_bytes(const struct splitter *splitter)
{
	return splitter->total_bytes;
}
