/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/splitter.h"

#include <errno.h>
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/heap.h"

/* Room for a PSB, its header with any padding, and the packets that tell whether its FUP counts. */
enum {
	HEADER_WINDOW = 1024
};

/* A place in a stream. A stretch is a run of chunks with no break between them. */
struct place {
	size_t chunk;
	size_t within;
	uint64_t offset;
};

struct cutter {
	const struct trace_stream *stream;
	size_t stream_index;
	struct place place;
	bool at_psb;
	bool oldest;
	size_t breaks_seen; /* chunks before this one have had their break reported */
	uint64_t time;
	size_t chunks_counted;
	size_t provisional_size; /* of the segment at `place`, when it was last handed out */
	struct segment ready;
};

struct splitter {
	const struct trace *trace;
	const struct trace_pt_setup *setup;
	VEC(struct cutter *) cutters;
	time_heap queue; /* the cutters with a segment ready */
	bool complete;
	bool provisional;
	uint64_t next_index;
	uint64_t total_bytes;
};

static const struct trace_chunk *chunk_at(const struct trace_stream *stream, struct place place)
{
	return &stream->chunks.items[place.chunk];
}

/* Tracing is switched off between two packets and no PSB follows, so that is a gap within a stretch. */
static bool stretch_goes_on(const struct trace_stream *stream, struct place end)
{
	if (end.chunk + 1 == stream->chunks.count)
		return false;
	enum trace_break before = stream->chunks.items[end.chunk + 1].before;
	return before == TRACE_CONTINUES || (before == TRACE_BREAK_TRACING_OFF && end.offset);
}

/* Moves up to `count` bytes on within the stretch, copying them to `out` unless it is NULL. Returns how far. */
static size_t advance(const struct trace_stream *stream, struct place *place, size_t count, uint8_t *out)
{
	size_t done = 0;
	for (;;) {
		const struct trace_chunk *chunk = chunk_at(stream, *place);
		size_t step = MIN(count - done, chunk->size - place->within);
		if (out && step)
			memcpy(out + done, chunk->bytes + place->within, step);
		done += step;
		place->within += step;
		place->offset += step;
		if (place->within < chunk->size || !stretch_goes_on(stream, *place))
			return done;
		place->chunk++;
		place->within = 0;
	}
}

/* Moves to the stretch's next PSB and returns true, or to its end. */
static bool seek_psb(const struct trace_stream *stream, struct place *place)
{
	enum {
		JOINT = 4 * PSB_SIZE
	};
	for (;;) {
		const struct trace_chunk *chunk = chunk_at(stream, *place);
		size_t left = chunk->size - place->within;
		uint8_t joint[2 * JOINT];
		const uint8_t *bytes = joint;

		/* Near a chunk's end, look at a copy that reaches into the next. */
		struct place probe = *place;
		if (left > JOINT)
			bytes = chunk->bytes + place->within;
		else
			left = advance(stream, &probe, sizeof(joint), joint);
		bool sees_end = bytes == joint && left < sizeof(joint);

		/* A match at the very edge may be only the start of a longer run of the pattern. */
		const uint8_t *psb = packet_find_psb(bytes, bytes + left);
		if (psb && (sees_end || (size_t)(psb - bytes) + PSB_SIZE + 2 <= left)) {
			advance(stream, place, (size_t)(psb - bytes), NULL);
			return true;
		}
		advance(stream, place, sees_end ? left : left - 2 * PSB_SIZE, NULL);
		if (sees_end)
			return false;
	}
}

static enum packet_status peek_header(const struct splitter *splitter, const struct trace_stream *stream,
				      struct place place, struct psb_header *ret_header, uint64_t *ret_time)
{
	const struct trace_chunk *chunk = chunk_at(stream, place);
	struct packet_reader reader = { .next = chunk->bytes + place.within, .end = chunk->bytes + chunk->size };
	uint8_t window[HEADER_WINDOW];
	if (reader.end - reader.next < HEADER_WINDOW)
		reader = (struct packet_reader){ .next = window,
						 .end = window + advance(stream, &place, sizeof(window), window) };

	struct clock clock = { .setup = splitter->setup, .reference_tsc = chunk->reference_tsc };
	enum packet_status status = psb_header_read(&reader, &clock, ret_header);
	*ret_time = clock_now(&clock);
	return status;
}

static int fill_bytes(struct segment *segment, struct place start, size_t size, bool psb_follows)
{
	const struct trace_chunk *chunk = chunk_at(segment->stream, start);
	segment->size = size;
	segment->reference_tsc = chunk->reference_tsc;
	if (psb_follows && start.within + size + PSB_SIZE <= chunk->size) {
		segment->bytes = chunk->bytes + start.within;
		return 0;
	}

	segment->bytes = segment->copy = malloc(size + PSB_SIZE);
	if (!segment->copy)
		return -ENOMEM;
	advance(segment->stream, &start, size, segment->copy);
	memcpy(segment->copy + size, psb_pattern, PSB_SIZE);
	return 0;
}

static enum flow_gap_cause cause_of_break(enum trace_break reason)
{
	static const enum flow_gap_cause causes[] = {
		[TRACE_BREAK_RING_FULL] = FLOW_GAP_RING_FULL, [TRACE_BREAK_TRACING_OFF] = FLOW_GAP_TRACING_OFF,
		[TRACE_BREAK_PARTIAL] = FLOW_GAP_PARTIAL,     [TRACE_BREAK_SLOW_READER] = FLOW_GAP_SLOW_READER,
		[TRACE_BREAK_DAMAGE] = FLOW_GAP_DAMAGE,       [TRACE_BREAK_TRUNCATED] = FLOW_GAP_TRUNCATED,
	};
	return causes[reason];
}

/* Moves to the start of `chunk` and on to a PSB, and puts any loss there after `segment`. */
static void cross_break(struct cutter *cutter, size_t chunk_index, struct segment *segment)
{
	const struct trace_chunk *chunk = &cutter->stream->chunks.items[chunk_index];
	uint64_t offset = cutter->place.offset;
	cutter->place = (struct place){ .chunk = chunk_index, .offset = offset };
	cutter->breaks_seen = chunk_index + 1;
	cutter->at_psb = seek_psb(cutter->stream, &cutter->place);
	uint64_t skipped = cutter->place.offset - offset;

	if (chunk->before == TRACE_BREAK_OVERWRITTEN) {
		cutter->oldest = true;
	} else if (chunk->before != TRACE_CONTINUES) {
		segment->has_gap = true;
		segment->gap = (struct flow_gap){ .cause = cause_of_break(chunk->before),
						  .offset = offset,
						  .bytes = chunk->lost_bytes + skipped,
						  .ns = chunk->lost_ns };
	}
	/* Where a live stream has no PSB yet, the first bytes of one may be here already. */
	if (!cutter->at_psb)
		cutter->place = (struct place){ .chunk = chunk_index, .offset = offset };
}

/* Cuts the segment at cutter->place. 1 when it is in `segment`, 0 when it has to wait for more trace. */
static int cut_at_psb(const struct splitter *splitter, struct cutter *cutter, struct segment *segment)
{
	const struct trace_stream *stream = cutter->stream;
	struct place start = cutter->place, end = start;
	struct psb_header header;
	peek_header(splitter, stream, start, &header, &segment->time);
	segment->time = cutter->time = MAX(segment->time, cutter->time);
	segment->oldest = cutter->oldest;

	advance(stream, &end, PSB_SIZE, NULL);
	bool psb_follows = seek_psb(stream, &end);
	uint64_t end_time = 0;
	enum packet_status next_header =
		psb_follows ? peek_header(splitter, stream, end, &header, &end_time) : PACKET_END;
	size_t size = end.offset - start.offset;
	segment->first_joint = start.chunk + 1;
	segment->end_joint = end.chunk + 1;
	segment->first_joint_offset = chunk_at(stream, start)->size - start.within;

	struct place stretch_end = end;
	if (next_header == PACKET_END)
		advance(stream, &stretch_end, SIZE_MAX, NULL);
	if (next_header == PACKET_END && !splitter->complete && stretch_end.chunk + 1 == stream->chunks.count) {
		if (!splitter->provisional || size == cutter->provisional_size || size > MAX_SEGMENT_SIZE)
			return 0;
		cutter->provisional_size = size;
		segment->provisional = true;
		return fill_bytes(segment, start, size, psb_follows) ?: 1;
	}

	cutter->place = end;
	cutter->at_psb = psb_follows;
	cutter->oldest = false;
	cutter->provisional_size = 0;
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
		cross_break(cutter, end.chunk + 1, segment);
	return fill_bytes(segment, start, size, psb_follows) ?: 1;
}

static int cut_next(const struct splitter *splitter, struct cutter *cutter)
{
	const struct trace_stream *stream = cutter->stream;
	struct segment *segment = &cutter->ready;
	*segment = (struct segment){ .bytes = psb_pattern,
				     .stream = stream,
				     .stream_index = cutter->stream_index,
				     .time = cutter->time,
				     .end_time = UINT64_MAX };
	if (!stream->chunks.count)
		return 0;
	if (!cutter->breaks_seen)
		cross_break(cutter, 0, segment);

	while (!cutter->at_psb && !segment->has_gap) {
		struct place place = cutter->place;
		cutter->at_psb = seek_psb(stream, &place);
		if (!cutter->at_psb && place.chunk + 1 == stream->chunks.count)
			return 0;
		cutter->place = place;
		if (!cutter->at_psb)
			cross_break(cutter, place.chunk + 1, segment);
	}
	segment->offset = cutter->place.offset;
	return segment->has_gap ? 1 : cut_at_psb(splitter, cutter, segment);
}

static int enqueue(struct splitter *splitter, struct cutter *cutter)
{
	int r = cut_next(splitter, cutter);
	if (r <= 0)
		return r;
	struct heap_entry entry = { .time = cutter->ready.time, .rank = cutter->stream_index, .item = cutter };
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
	VEC_FOREACH(cutter, &splitter->cutters) {
		free((*cutter)->ready.copy);
		free(*cutter);
	}
	VEC_FREE(&splitter->cutters);
	VEC_FREE(&splitter->queue);
	free(splitter);
}

int splitter_refresh(struct splitter *splitter, bool provisional)
{
	splitter->complete = trace_is_complete(splitter->trace);
	splitter->provisional = provisional;

	for (size_t i = splitter->cutters.count; i < trace_stream_count(splitter->trace); i++) {
		AUTO(freep) struct cutter *cutter = calloc(1, sizeof(*cutter));
		if (!cutter || !VEC_RESERVE(&splitter->cutters, 1))
			return -ENOMEM;
		*cutter = (struct cutter){ .stream = trace_stream(splitter->trace, i), .stream_index = i };
		splitter->cutters.items[splitter->cutters.count++] = TAKE(cutter);
	}

	VEC_FOREACH(slot, &splitter->cutters) {
		struct cutter *cutter = *slot;
		for (; cutter->chunks_counted < cutter->stream->chunks.count; cutter->chunks_counted++)
			splitter->total_bytes += cutter->stream->chunks.items[cutter->chunks_counted].size;
		int r = enqueue(splitter, cutter);
		if (r < 0)
			return r;
	}
	return 0;
}

int splitter_next(struct splitter *splitter, struct segment *ret)
{
	if (!splitter->queue.count)
		return 0;

	struct cutter *cutter = heap_pop(&splitter->queue).item;
	struct segment segment = cutter->ready;
	int r = enqueue(splitter, cutter);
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
