/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/addresses.h"

#include <errno.h>

#include "base/macro.h"
#include "ptdecode/flow/packet/packet.h"

enum {
	WINDOW_BYTES = 128 * KIB,
	MAX_WINDOWS = 32,
	MAX_ADDRESSES = 1 << 20,
	RECENT_ADDRESSES = 1 << 12,
};

struct address_collector {
	struct addresses *addresses;
	uint64_t recent[RECENT_ADDRESSES]; /* keeps most repeats out of the list */
};

static int add(struct address_collector *collector, struct traced_address traced)
{
	uint64_t key = traced.next ? traced.address : ~traced.address;
	uint64_t *recent = &collector->recent[(key ^ key / RECENT_ADDRESSES) % RECENT_ADDRESSES];
	if (*recent == key || collector->addresses->list.count >= MAX_ADDRESSES)
		return 0;
	*recent = key;
	return VEC_PUSH(&collector->addresses->list, traced) ? 0 : -ENOMEM;
}

static int read_window(struct address_collector *collector, const uint8_t *next, const uint8_t *end)
{
	while (next < end && (next = packet_find_psb(next, end))) {
		struct packet_reader reader = { .next = next, .end = end };
		struct packet packet;
		bool in_psb = false;
		while (packet_read(&reader, &packet) == PACKET_OK) {
			/* A TIP.PGD names code that was not traced, so its address is no evidence. */
			bool ran =
				packet.type == PACKET_TIP || packet.type == PACKET_TIP_PGE || packet.type == PACKET_FUP;
			in_psb = packet.type == PACKET_PSB || (in_psb && packet.type != PACKET_PSBEND);
			bool continues = packet.type != PACKET_FUP || in_psb;
			if (ran && packet.extra &&
			    add(collector,
				(struct traced_address){ packet.value, continues ? reader.next : NULL, end }) < 0)
				return -ENOMEM;
		}
		next = MAX(reader.next, next + 1);
	}
	return 0;
}

/* Reads evenly spaced windows. Much code runs only at the start or the end of a run, so both are always read. */
static int read_chunk(struct address_collector *collector, const struct trace_chunk *chunk, uint64_t total_bytes)
{
	uint64_t windows = MAX(MAX_WINDOWS * chunk->size / total_bytes, 2);
	if (chunk->size <= windows * WINDOW_BYTES)
		return read_window(collector, chunk->bytes, chunk->bytes + chunk->size);
	for (uint64_t i = 0; i < windows; i++) {
		const uint8_t *start = chunk->bytes + (chunk->size - WINDOW_BYTES) * i / (windows - 1);
		if (read_window(collector, start, start + WINDOW_BYTES) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Among equal addresses, the earliest that has packets after it comes first, and is the one that is kept. */
static int compare_addresses(const void *left, const void *right)
{
	const struct traced_address *a = left, *b = right;
	return COMPARE(a->address, b->address) ?: COMPARE(!a->next, !b->next) ?: COMPARE(a->next, b->next);
}

int addresses_collect(const struct trace *trace, struct addresses *ret)
{
	AUTO(addresses_free) struct addresses found = { 0 };
	struct address_collector collector = { .addresses = &found };
	uint64_t total_bytes = 1;
	for (size_t i = 0; i < trace_stream_count(trace); i++)
		VEC_FOREACH(chunk, &trace_stream(trace, i)->chunks)
			total_bytes += chunk->size;
	for (size_t i = 0; i < trace_stream_count(trace); i++)
		VEC_FOREACH(chunk, &trace_stream(trace, i)->chunks)
			if (chunk->size && read_chunk(&collector, chunk, total_bytes) < 0)
				return -ENOMEM;

	size_t count = 0;
	VEC_SORT(&found.list, compare_addresses);
	VEC_FOREACH(traced, &found.list)
		if (!count || found.list.items[count - 1].address != traced->address)
			found.list.items[count++] = *traced;
	found.list.count = count;
	*ret = TAKE_AND_SET(found, (struct addresses){ 0 });
	return 0;
}
