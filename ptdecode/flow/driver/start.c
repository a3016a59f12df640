/* SPDX-License-Identifier: MIT */
/* flow_find_start(): where a trace begins, from its packets alone. */
#include "ptdecode/flow/flow.h"
#include "ptdecode/flow/packet/splitter.h"

/* The segment's first address, or 0 when something else comes before one. The clock is left at its time. */
static uint64_t read_first_ip(const struct segment *segment, struct clock *clock)
{
	struct packet_reader reader = { .next = segment->bytes, .end = segment->bytes + segment->size };
	struct psb_header header;
	if (psb_header_read(&reader, clock, &header) != PACKET_OK || header.in_guest)
		return 0;
	if (header.tracing)
		return header.ip;

	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK)
		if (!clock_feed(clock, &packet) && packet.type != PACKET_PAD && packet.type != PACKET_MODE_EXEC)
			return packet.type == PACKET_TIP_PGE && packet_has_address(&packet) ? packet.value : 0;
	return 0;
}

uint64_t flow_find_start(struct trace *trace, const struct spaces *spaces, struct flow_run *ret_run)
{
	const struct trace_pt_setup *setup = trace_pt_setup(trace);
	struct splitter *splitter = splitter_new(trace, setup);
	struct segment segment;
	bool has_segment = splitter && splitter_refresh(splitter, false) == 0 && splitter_next(splitter, &segment) > 0;
	splitter_free(splitter);
	if (!has_segment)
		return 0;

	struct clock clock = segment_clock(&segment, setup, setup->has_time);
	uint64_t ip = read_first_ip(&segment, &clock), until;
	*ret_run = (struct flow_run){ .stream = segment.stream, .time = MAX(segment.time, clock_now(&clock)) };
	ret_run->thread = trace_thread_at(trace, segment.stream, ret_run->time, &until);
	ret_run->space = spaces_at(spaces, ret_run->thread, ret_run->time, &until);
	segment_release(&segment);
	return ip;
}
