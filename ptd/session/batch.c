/* SPDX-License-Identifier: MIT */
#include "ptd/session/batch.h"

#include "libptbuf/trace/crc32c.h"

enum {
	CACHED_BYTES = 96 * KIB
};

static void parcel_clear(struct parcel *parcel)
{
	trace_records_free(&parcel->records);
	mapped_file_unref(parcel->file);
}

static bool add(struct batch *batch, struct parcel parcel)
{
	if (VEC_PUSH(&batch->parcels, parcel)) {
		batch->bytes += parcel.records.bytes.count;
		return true;
	}
	parcel_clear(&parcel);
	batch->out_of_memory = true;
	return false;
}

void batch_add_record(struct batch *batch, const struct perf_event_header *record)
{
	bool continues = batch->parcels.count > 0 && VEC_LAST(&batch->parcels)->kind == PARCEL_RECORDS;
	if (!continues && !add(batch, (struct parcel){ .kind = PARCEL_RECORDS }))
		return;
	batch->out_of_memory |= trace_records_add(&VEC_LAST(&batch->parcels)->records, record) < 0;
	batch->bytes += record->size;
}

void batch_add_private(struct batch *batch, enum trace_record_kind kind, const void *body, size_t body_size,
		       const void *tail, size_t tail_size)
{
	struct parcel parcel = { .kind = PARCEL_RECORDS };
	batch->out_of_memory |= trace_records_add_private(&parcel.records, kind, body, body_size, tail, tail_size) < 0;
	add(batch, parcel);
}

void batch_add_piece(struct batch *batch, const struct trace_piece *piece)
{
	size_t size = trace_piece_size(piece);
	if (size == 0)
		return;
	uint8_t *copy = malloc(size);
	if (!copy) {
		batch->out_of_memory = true;
		return;
	}

	/* The checksum is cheapest now, while the copy is in the cache, and the writer has more than enough to do. */
	uint8_t *next = copy;
	uint32_t crc = 0;
	for (const struct iovec *part = piece->parts; part < piece->parts + ARRAY_LENGTH(piece->parts); part++) {
		for (size_t done = 0, step; done < part->iov_len; done += step, next += step) {
			step = MIN(part->iov_len - done, (size_t)CACHED_BYTES);
			crc = crc32c(crc, memcpy(next, (const uint8_t *)part->iov_base + done, step), step);
		}
	}

	struct parcel parcel = { .kind = PARCEL_PIECE, .records.bytes = { copy, size, size }, .piece = *piece };
	parcel.piece.parts[0] = (struct iovec){ copy, size };
	parcel.piece.parts[1] = (struct iovec){ 0 };
	parcel.piece.crc32c = crc;
	add(batch, parcel);
}

void batch_add_image(struct batch *batch, struct mapped_file *file)
{
	add(batch, (struct parcel){ .kind = PARCEL_IMAGE, .file = mapped_file_ref(file) });
}

void batch_add_round(struct batch *batch)
{
	add(batch, (struct parcel){ .kind = PARCEL_ROUND });
}

void batch_move(struct batch *to, struct batch *from)
{
	VEC_FOREACH(parcel, &from->parcels)
		add(to, *parcel);
	to->out_of_memory |= from->out_of_memory;
	VEC_FREE(&from->parcels);
	*from = (struct batch){ 0 };
}

void batch_clear(struct batch *batch)
{
	VEC_FOREACH(parcel, &batch->parcels)
		parcel_clear(parcel);
	VEC_FREE(&batch->parcels);
	*batch = (struct batch){ 0 };
}
