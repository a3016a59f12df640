/* SPDX-License-Identifier: MIT */
/* Where a lane's packets come from: its segment, or a detour that is fit for the inner loop. */
#include "ptdecode/flow/lane.h"

void feed_start(struct feed *feed, const uint8_t *segment_end)
{
	feed->end = segment_end;
	feed->resume = feed->after_deferred = NULL;
	feed->has_noise = feed->is_long_tnt = false;
}

static void start_detour(struct lane *lane, size_t size, const uint8_t *resume)
{
	struct feed *feed = &lane->walker->feed;
	memcpy(feed->detour + size, psb_pattern, PSB_SIZE);
	feed->detour_size = size;
	feed->resume = resume;
	feed->after_deferred = NULL;
	lane->next = feed->detour;
}

void lane_sift(struct lane *lane)
{
	struct walker *walker = lane->walker;
	struct feed *feed = &walker->feed;
	if (!feed->has_noise || feed->resume)
		return;

	struct sieve sieve = {
		.next = lane->next, .end = feed->end, .out = feed->detour, .drops_timing = !walker->narrator.clock.fine
	};
	sieve_run(&sieve, walker->cache->has_vectors);
	if (sieve.size)
		start_detour(lane, sieve.size, sieve.next);
	else
		lane->next = sieve.next;
}

void lane_feed_long_tnt(struct lane *lane, const struct packet *packet)
{
	struct feed *feed = &lane->walker->feed;
	size_t size = 0;
	for (unsigned left = packet->extra; left;) {
		unsigned count = MIN(left, SHORT_TNT_BITS);
		left -= count;
		feed->detour[size++] = (uint8_t)((1U << count | (packet->value >> left) % (1U << count)) << 1);
	}
	start_detour(lane, size, lane->next);
	feed->is_long_tnt = true;
}

/* Reads at `*place`, and moves that on. */
static enum packet_status read_at(struct lane *lane, const uint8_t **place, const uint8_t *end, struct packet *ret)
{
	struct walker *walker = lane->walker;
	struct clock *clock = &walker->narrator.clock;
	struct packet_reader reader = { .next = *place, .end = end, .last_ip = lane->last_ip };
	enum packet_status status;
	while ((status = packet_read(&reader, ret)) == PACKET_OK && (ret->type == PACKET_PAD || clock_feed(clock, ret)))
		walker->feed.has_noise |= ret->type == PACKET_PAD ||
					  (!clock->fine && (ret->type == PACKET_CYC || ret->type == PACKET_MTC));
	*place = reader.next;
	lane->last_ip = reader.last_ip;

	bool cut_short = status == PACKET_END && reader.next != reader.end;
	return cut_short || !can_be_salted(reader.last_ip) ? PACKET_INVALID : status;
}

enum packet_status lane_read_packet(struct lane *lane, struct packet *ret)
{
	struct feed *feed = &lane->walker->feed;
	const uint8_t *detour_end = feed->detour + feed->detour_size;
	if (feed->resume && lane->next == detour_end) {
		lane->next = TAKE(feed->resume);
		feed->is_long_tnt = false;
	}
	return read_at(lane, &lane->next, feed->resume ? detour_end : feed->end, ret);
}

enum packet_status lane_read_deferred(struct lane *lane, struct packet *ret)
{
	struct feed *feed = &lane->walker->feed;
	if (feed->is_long_tnt)
		return read_at(lane, &feed->resume, feed->end, ret);

	/* The last that the lane read is its newest TNT, or a TIP that was deferred behind that. */
	if (lane->next != feed->after_deferred && lane->bit_count > short_tnt_count(lane->next[-1]))
		return PACKET_INVALID;
	enum packet_status status = lane_read_packet(lane, ret);
	feed->after_deferred = lane->next;
	return status;
}
