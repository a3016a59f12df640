/* SPDX-License-Identifier: MIT */
/* Where a lane's packets come from: its segment, or a buffer that holds a part of it rewritten for the inner loop. */
#include "ptdecode/flow/fast/lane.h"

void lane_input_start(struct slow_state *slow, const uint8_t *segment_end)
{
	slow->input.end = segment_end;
	slow->input.resume = NULL;
	slow->input.has_filler = slow->cache->saw_filler;
}

/* Whether the builder has to see the time at each MTC and CYC. */
static bool stops_for_timing(const struct slow_state *slow)
{
	return slow->builder.clock.fine && slow->builder.tracks_time && !slow->marks_time;
}

/* The clock runs ahead of the lane, which reads no other packet until it has used the buffer. */
static void feed_clock(struct slow_state *slow, const struct sieve *sieve)
{
	struct segment_result *out = slow->builder.out;
	bool marks = slow->marks_time && sieve->timing_count;
	if (marks && !VEC_RESERVE(&out->marks, sieve->timing_count)) {
		out->out_of_memory = true;
		return;
	}
	clock_feed_fine(&slow->builder.clock, sieve->timings, sieve->timing_count,
			marks ? out->marks.items + out->marks.count : NULL, out->segment.end_time);
	out->marks.count += marks ? sieve->timing_count : 0;
}

void lane_run_sieve(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	struct lane_input *input = &slow->input;
	if (!input->has_filler || input->resume || slow->kind == LANE_UNSIEVED)
		return;

	struct fine_timing timings[SIEVE_TIMING_ROOM];
	struct sieve sieve = {
		.next = lane->next,
		.end = input->end,
		.passes = (stops_for_timing(slow) ? 0 : SIEVE_TIMING) |
			  (slow->kind == LANE_PLAIN ? 0 : SIEVE_LONG_TNTS) | (lane->passes_exits ? SIEVE_EXITS : 0),
		.out = input->buffer,
		.timings = slow->builder.clock.fine && !stops_for_timing(slow) ? timings : NULL,
		.branch = lane->branch,
	};
	sieve_run(&sieve, slow->cache->vectors);
	slow->cache->saw_filler = sieve.size < (size_t)(sieve.next - lane->next);
	if (sieve.timing_count)
		feed_clock(slow, &sieve);

	memcpy(input->buffer + sieve.size, psb_pattern, PSB_SIZE);
	input->buffer_size = sieve.size;
	input->resume = sieve.size ? sieve.next : NULL;
	lane->next = sieve.size ? input->buffer : sieve.next;
}

enum packet_status lane_read_packet(struct simd_lane *lane, struct packet *ret)
{
	struct slow_state *slow = lane->slow;
	struct lane_input *input = &slow->input;
	const uint8_t *buffer_end = input->buffer + input->buffer_size;
	if (input->resume && lane->next == buffer_end)
		lane->next = TAKE(input->resume);

	struct packet_reader reader = { .next = lane->next,
					.end = input->resume ? buffer_end : input->end,
					.last_ip = lane->last_ip };
	enum packet_status status;
	while ((status = packet_read(&reader, ret)) == PACKET_OK &&
	       (ret->type == PACKET_PAD || clock_feed(&slow->builder.clock, ret)))
		input->has_filler |= ret->type == PACKET_PAD ||
				     ((ret->type == PACKET_CYC || ret->type == PACKET_MTC) && !stops_for_timing(slow));
	lane->next = reader.next;
	lane->last_ip = reader.last_ip;

	bool cut_short = status == PACKET_END && reader.next != reader.end;
	return cut_short || !has_room_for_asid(reader.last_ip) ? PACKET_INVALID : status;
}
