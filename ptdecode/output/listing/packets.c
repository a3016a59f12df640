/* SPDX-License-Identifier: MIT */
/* --format packets: the packets of each stream in their order, one stream after another. It needs no code. */
#include <inttypes.h>

#include "base/table.h"
#include "ptdecode/flow/packet/packet.h"
#include "ptdecode/output/listing/formats.h"

enum {
	WINDOW_SIZE = 64 * KIB,
	MAX_TNT_BITS = 64,
};

/* What a packet's `value` and `extra` are called; NULL when it has none. */
static const struct {
	const char *value;
	const char *extra;
	bool is_decimal;
} fields[PACKET_TYPES] = {
	[PACKET_TIP] = { "ip" },
	[PACKET_TIP_PGE] = { "ip" },
	[PACKET_TIP_PGD] = { "ip" },
	[PACKET_FUP] = { "ip" },
	[PACKET_MODE_EXEC] = { "address_bits", "interrupts", true },
	[PACKET_MODE_TSX] = { "in_transaction", "aborted", true },
	[PACKET_PIP] = { "cr3", "guest" },
	[PACKET_VMCS] = { "address" },
	[PACKET_TSC] = { "tsc" },
	[PACKET_TMA] = { "ctc", "fast_counter" },
	[PACKET_MTC] = { "ctc" },
	[PACKET_CYC] = { "cycles", NULL, true },
	[PACKET_CBR] = { "ratio", NULL, true },
	[PACKET_PTW] = { "payload", "payload_size" },
	[PACKET_MNT] = { "payload" },
	[PACKET_MWAIT] = { "payload" },
	[PACKET_PWRE] = { "payload" },
	[PACKET_PWRX] = { "payload" },
	[PACKET_CFE] = { "vector", "event_type", true },
	[PACKET_EVD] = { "payload", "data_type" },
	[PACKET_TRIG] = { "triggers", "instructions" },
	[PACKET_BBP] = { "block_type", "item_size" },
	[PACKET_BIP] = { "item", "id" },
};

static const enum flow_gap_cause break_causes[] = {
	[TRACE_BREAK_RING_FULL] = FLOW_GAP_RING_FULL, [TRACE_BREAK_TRACING_OFF] = FLOW_GAP_TRACING_OFF,
	[TRACE_BREAK_PARTIAL] = FLOW_GAP_PARTIAL,     [TRACE_BREAK_SLOW_READER] = FLOW_GAP_SLOW_READER,
	[TRACE_BREAK_DAMAGE] = FLOW_GAP_DAMAGE,       [TRACE_BREAK_TRUNCATED] = FLOW_GAP_TRUNCATED,
	[TRACE_BREAK_NO_RING] = FLOW_GAP_NO_RING,
};

/* How far one stream has been dumped. Its bytes pass through a window, since packets may straddle chunks. */
struct stream_dump {
	size_t next_chunk;
	uint64_t offset; /* of the window in the stream */
	VEC(uint8_t) window;
	struct packet_reader reader;
	bool synced;
};

struct packet_listing {
	struct printer *printer;
	VEC(struct stream_dump) dumps; /* by stream */
	size_t index;                  /* of `stream`, which is being dumped */
	const struct trace_stream *stream;
	const struct trace_stream *titled; /* the one that the last heading named */
};

static void write_title(struct packet_listing *packets)
{
	const struct trace_stream *stream = packets->stream;
	if (TAKE_AND_SET(packets->titled, stream) == stream || (stream->cpu < 0 && stream->tid < 0))
		return;
	writer_printf(&packets->printer->out, "# %s %d\n", stream->cpu < 0 ? "thread" : "cpu",
		      stream->cpu < 0 ? stream->tid : stream->cpu);
}

static void format_tnt(const struct packet *packet, char bits[MAX_TNT_BITS + 1], const char letters[2])
{
	unsigned count = MIN(packet->extra, (unsigned)MAX_TNT_BITS);
	for (unsigned i = 0; i < count; i++)
		bits[i] = letters[packet->value >> (count - 1 - i) & 1];
	bits[count] = '\0';
}

static bool lacks_address(const struct packet *packet)
{
	return packet->type >= PACKET_TIP && packet->type <= PACKET_FUP && !packet->extra;
}

static void write_text_packet(struct packet_listing *packets, const struct packet *packet, uint64_t offset)
{
	enum {
		MAX_LINE_SIZE = 256,
		OFFSET_DIGITS = 10
	};
	write_title(packets);
	struct writer *out = &packets->printer->out;
	char *next = append_hex(writer_reserve(out, MAX_LINE_SIZE), offset, OFFSET_DIGITS);
	next = stpcpy(stpcpy(next, "  "), packet_type_name(packet->type));

	typeof(&fields[0]) names = &fields[packet->type];
	if (packet->type == PACKET_TNT) {
		*next++ = ' ';
		format_tnt(packet, next, ".!");
		next += strlen(next);
	} else if (packet->type == PACKET_PAD) {
		next = append_decimal(stpcpy(next, " size="), packet->size);
	} else if (lacks_address(packet)) {
		next = stpcpy(next, " ip=none");
	} else if (names->value) {
		next += sprintf(next, names->is_decimal ? " %s=%" PRIu64 : " %s=0x%" PRIx64, names->value,
				packet->value);
	}
	if (names->extra)
		next += sprintf(next, " %s=%" PRIu32, names->extra, packet->extra);
	out->next = stpcpy(next, packet->binds_fup ? " fup\n" : "\n");
}

/* Nothing here comes from the trace as text, so nothing needs quoting. */
static void write_json_packet(struct packet_listing *packets, const struct packet *packet, uint64_t offset)
{
	struct writer *out = &packets->printer->out;
	writer_printf(out, "{\"version\":%d,\"type\":\"%s\",\"stream\":%zu,", JSON_VERSION,
		      packet_type_name(packet->type), packets->index);
	if (packets->stream->cpu >= 0)
		writer_printf(out, "\"cpu\":%d,", packets->stream->cpu);
	if (packets->stream->tid >= 0)
		writer_printf(out, "\"tid\":%d,", packets->stream->tid);
	writer_printf(out, "\"offset\":%" PRIu64 ",\"size\":%" PRIu32, offset, packet->size);

	typeof(&fields[0]) names = &fields[packet->type];
	if (packet->type == PACKET_TNT) {
		char bits[MAX_TNT_BITS + 1];
		format_tnt(packet, bits, "01");
		writer_printf(out, ",\"bits\":\"%s\"", bits);
	} else if (lacks_address(packet)) {
		writer_text(out, ",\"ip\":null");
	} else if (names->value) {
		writer_printf(out, names->is_decimal ? ",\"%s\":%" PRIu64 : ",\"%s\":\"0x%" PRIx64 "\"", names->value,
			      packet->value);
	}
	if (names->extra)
		writer_printf(out, ",\"%s\":%" PRIu32, names->extra, packet->extra);
	writer_text(out, packet->binds_fup ? ",\"fup\":true}\n" : "}\n");
}

static int note_gap(struct packet_listing *packets, struct flow_gap gap)
{
	struct printer *printer = packets->printer;
	struct gap_record record = { .gap = gap, .tid = packets->stream->tid, .cpu = packets->stream->cpu };
	if (printer->request->json) {
		AUTO(json_object_putp) struct json_object *line = json_new_document();
		put_text_or_null(line, "type", "gap");
		put_number(line, "stream", packets->index);
		gap_to_json(&record, line);
		json_write(&printer->out, line);
	} else {
		write_title(packets);
		writer_printf(&printer->out, "%010" PRIx64 "  [gap: %s]\n", gap.offset, gap_describe(&record).text);
	}
	return gap_log_add(&printer->decoder->gaps, &record);
}

/* Dumps the whole packets in the window, and keeps what may be the start of one. */
static int dump_window(struct packet_listing *packets, struct stream_dump *dump)
{
	struct packet_reader *reader = &dump->reader;
	const uint8_t *begin = reader->next = dump->window.items;
	reader->end = begin + dump->window.count;

	int r = 0;
	while (r >= 0) {
		if (!dump->synced) {
			const uint8_t *psb = packet_find_psb(reader->next, reader->end);
			if (!psb) {
				reader->next = reader->end - MIN(reader->end - reader->next, PSB_SIZE + 1);
				break;
			}
			*reader = (struct packet_reader){ .next = psb, .end = reader->end };
			dump->synced = true;
		}

		struct packet packet;
		uint64_t offset = dump->offset + (uint64_t)(reader->next - begin);
		enum packet_status status = packet_read(reader, &packet);
		if (status == PACKET_END)
			break;
		if (status == PACKET_INVALID) {
			dump->synced = false;
			reader->next++;
			r = note_gap(packets, (struct flow_gap){ .cause = FLOW_GAP_BAD_TRACE,
								 .offset = offset,
								 .reason = "invalid packet" });
			continue;
		}
		(packets->printer->request->json ? write_json_packet : write_text_packet)(packets, &packet, offset);
		if (packet.type == PACKET_OVF)
			r = note_gap(packets, (struct flow_gap){ .cause = FLOW_GAP_OVERFLOW, .offset = offset });
	}

	dump->offset += (uint64_t)(reader->next - begin);
	dump->window.count = (size_t)(reader->end - reader->next);
	memmove(dump->window.items, reader->next, dump->window.count);
	return r ?: packets->printer->out.failure;
}

static int dump_chunk(struct packet_listing *packets, struct stream_dump *dump, const struct trace_chunk *chunk)
{
	int r = 0;
	if (chunk->before != TRACE_CONTINUES) {
		dump->offset += TAKE_AND_SET(dump->window.count, 0);
		dump->synced = false;
	}
	if (chunk->before != TRACE_CONTINUES && chunk->before != TRACE_BREAK_OVERWRITTEN)
		r = note_gap(packets, (struct flow_gap){ .cause = break_causes[chunk->before],
							 .offset = dump->offset,
							 .bytes = chunk->lost_bytes,
							 .ns = chunk->lost_ns });

	for (size_t done = 0; r >= 0 && done < chunk->size; done += WINDOW_SIZE) {
		size_t size = MIN(chunk->size - done, (size_t)WINDOW_SIZE);
		if (!VEC_RESERVE(&dump->window, size))
			return -ENOMEM;
		memcpy(dump->window.items + dump->window.count, chunk->bytes + done, size);
		dump->window.count += size;
		r = dump_window(packets, dump);
	}
	return r;
}

static int dump_new_chunks(struct packet_listing *packets)
{
	const struct trace *trace = packets->printer->decoder->trace;
	for (packets->index = 0; packets->index < trace_stream_count(trace); packets->index++) {
		const struct trace_stream *stream = packets->stream = trace_stream(trace, packets->index);
		struct stream_dump *dump = TABLE_AT(&packets->dumps, packets->index);
		if (!dump)
			return -ENOMEM;
		while (dump->next_chunk < stream->chunks.count) {
			int r = dump_chunk(packets, dump, &stream->chunks.items[dump->next_chunk++]);
			if (r < 0)
				return r;
		}
	}
	return writer_flush(&packets->printer->out);
}

static int dump_trace(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	struct packet_listing packets = { .printer = printer };
	int r;
	while ((r = dump_new_chunks(&packets)) >= 0 && (r = trace_read_more(decoder->trace, &decoder->error)) > 0)
		continue;
	if (r == 0)
		r = dump_new_chunks(&packets);

	VEC_FOREACH(dump, &packets.dumps)
		VEC_FREE(&dump->window);
	VEC_FREE(&packets.dumps);
	return r;
}

int write_packets(struct printer *printer)
{
	int r;
	while ((r = decoder_next_trace(printer->decoder)) > 0 && (r = dump_trace(printer)) >= 0)
		continue;
	return r;
}
