/* SPDX-License-Identifier: MIT */
#include "ptd/recording/record_queue.h"

#include "tracefile/crc32c.h"

enum {
	CACHED_BYTES = 96 * KIB
};

static void entry_clear(struct queue_entry *entry)
{
	trace_records_free(&entry->records);
	mapped_file_unref(entry->file);
}

static bool add(struct record_queue *queue, struct queue_entry entry)
{
	if (VEC_PUSH(&queue->entries, entry)) {
		queue->bytes += entry.records.bytes.count;
		return true;
	}
	entry_clear(&entry);
	queue->out_of_memory = true;
	return false;
}

void record_queue_add_record(struct record_queue *queue, const struct perf_event_header *record)
{
	bool continues = queue->entries.count > 0 && VEC_LAST(&queue->entries)->kind == QUEUED_RECORDS;
	if (!continues && !add(queue, (struct queue_entry){ .kind = QUEUED_RECORDS }))
		return;
	queue->out_of_memory |= trace_records_add(&VEC_LAST(&queue->entries)->records, record) < 0;
	queue->bytes += record->size;
}

void record_queue_add_private(struct record_queue *queue, enum trace_record_kind kind, const void *body,
			      size_t body_size, const void *tail, size_t tail_size)
{
	struct queue_entry entry = { .kind = QUEUED_RECORDS };
	queue->out_of_memory |= trace_records_add_private(&entry.records, kind, body, body_size, tail, tail_size) < 0;
	add(queue, entry);
}

void record_queue_add_piece(struct record_queue *queue, const struct trace_piece *piece)
{
	size_t size = trace_piece_size(piece);
	if (size == 0)
		return;
	uint8_t *copy = malloc(size);
	if (!copy) {
		queue->out_of_memory = true;
		return;
	}

	/* The checksum is cheapest now, while the copy is in the cache, and it spares the writer thread, which is the
	 * bottleneck. */
	uint8_t *next = copy;
	uint32_t crc = 0;
	for (const struct iovec *part = piece->parts; part < piece->parts + ARRAY_LENGTH(piece->parts); part++) {
		for (size_t done = 0, step; done < part->iov_len; done += step, next += step) {
			step = MIN(part->iov_len - done, (size_t)CACHED_BYTES);
			crc = crc32c(crc, memcpy(next, (const uint8_t *)part->iov_base + done, step), step);
		}
	}

	struct queue_entry entry = { .kind = QUEUED_PIECE, .records.bytes = { copy, size, size }, .piece = *piece };
	entry.piece.parts[0] = (struct iovec){ copy, size };
	entry.piece.parts[1] = (struct iovec){ 0 };
	entry.piece.crc32c = crc;
	add(queue, entry);
}

void record_queue_add_image(struct record_queue *queue, struct mapped_file *file)
{
	add(queue, (struct queue_entry){ .kind = QUEUED_IMAGE, .file = mapped_file_ref(file) });
}

void record_queue_add_loss(struct record_queue *queue, const struct trace_record_loss *loss)
{
	record_queue_add_private(queue, TRACE_RECORD_LOSS, loss, sizeof(*loss), NULL, 0);
}

void record_queue_add_round(struct record_queue *queue)
{
	add(queue, (struct queue_entry){ .kind = QUEUED_ROUND });
}

void record_queue_move(struct record_queue *to, struct record_queue *from)
{
	VEC_FOREACH(entry, &from->entries)
		add(to, *entry);
	to->out_of_memory |= from->out_of_memory;
	VEC_FREE(&from->entries);
	*from = (struct record_queue){ 0 };
}

void record_queue_clear(struct record_queue *queue)
{
	VEC_FOREACH(entry, &queue->entries)
		entry_clear(entry);
	VEC_FREE(&queue->entries);
	*queue = (struct record_queue){ 0 };
}
