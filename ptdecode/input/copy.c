/* SPDX-License-Identifier: MIT */
#include "ptdecode/input/copy.h"

#include "base/error.h"
#include "ptdecode/input/reader.h"
#include "tracefile/crc32c.h"

enum {
	SPAN_BYTES = 256 * KIB,
	MTC_PERIOD_SHIFT = 14,
	ANY_PMU_TYPE = 8,
};

/*
 * The state of copying a perf.data with `added` inserted at `insert_at`. The insertion moves all that follows it, so
 * `offsets` lists the positions of the 64-bit words that must grow by its size. `done` counts the input bytes written.
 */
struct trace_copier {
	struct cursor file;
	VEC(uint64_t) offsets;
	struct trace_records added;
	uint64_t insert_at;
	uint64_t done;
	FILE *out;
};

static void copier_free(struct trace_copier *copier)
{
	VEC_FREE(&copier->offsets);
	trace_records_free(&copier->added);
	fclosep(&copier->out);
}

/* Puts a checksum after every few records. */
static int add_checksums(const struct trace_records *records, struct trace_records *checked)
{
	size_t start = 0;
	for (size_t at = 0; at < records->bytes.count;) {
		const struct perf_event_header *record = (const void *)(records->bytes.items + at);
		at += record->size;
		if (trace_records_add(checked, record) < 0)
			return -ENOMEM;
		if (at - start < SPAN_BYTES && at < records->bytes.count)
			continue;
		struct trace_record_checksum checksum = { .size = at - start,
							  .crc32c =
								  crc32c(0, records->bytes.items + start, at - start) };
		if (trace_records_add_private(checked, TRACE_RECORD_CHECKSUM, &checksum, sizeof(checksum), NULL, 0) < 0)
			return -ENOMEM;
		start = at;
	}
	return 0;
}

static uint64_t word_at(const struct trace_copier *copier, uint64_t offset)
{
	struct cursor word = cursor_slice(copier->file, offset, sizeof(uint64_t));
	return CURSOR_READ(&word, uint64_t);
}

static bool add_offset(struct trace_copier *copier, uint64_t offset)
{
	return cursor_slice(copier->file, offset, sizeof(uint64_t)).overrun ||
	       word_at(copier, offset) < copier->insert_at || VEC_PUSH(&copier->offsets, offset);
}

/* perf's index of AUXTRACE records: a count, then a perf_file_section for each. */
static bool add_index(struct trace_copier *copier, uint64_t offset)
{
	uint64_t count = MIN(word_at(copier, offset), copier->file.left / sizeof(struct perf_file_section));
	for (uint64_t i = 0; i < count; i++)
		if (!add_offset(copier, offset + sizeof(count) + i * sizeof(struct perf_file_section)))
			return false;
	return true;
}

static bool find_offsets(struct trace_copier *copier)
{
	struct cursor start = copier->file;
	struct perf_file_header header = CURSOR_READ(&start, struct perf_file_header);
	copier->insert_at = header.data.offset;
	bool ok = add_offset(copier, offsetof(struct perf_file_header, attrs.offset)) &&
		  (!header.data.size || VEC_PUSH(&copier->offsets, offsetof(struct perf_file_header, data.size)));
	for (uint64_t end = header.attr_size; ok && end <= header.attrs.size; end += header.attr_size)
		ok = add_offset(copier, header.attrs.offset + end - sizeof(struct perf_file_section));

	uint64_t section = header.data.offset + header.data.size;
	for (unsigned bit = 0; ok && header.data.size && bit < 8 * sizeof(header.features); bit++) {
		if (!(header.features[bit / 64] >> bit % 64 & 1))
			continue;
		ok = add_offset(copier, section) &&
		     (bit != PERF_FEATURE_AUXTRACE || add_index(copier, word_at(copier, section)));
		section += sizeof(struct perf_file_section);
	}
	return ok;
}

static void write_up_to(struct trace_copier *copier, uint64_t end)
{
	if (copier->added.bytes.count && end >= copier->insert_at) {
		uint64_t before = MAX(copier->insert_at, copier->done);
		fwrite(copier->file.next + copier->done, 1, before - copier->done, copier->out);
		fwrite(copier->added.bytes.items, 1, TAKE_AND_SET(copier->added.bytes.count, 0), copier->out);
		copier->done = before;
	}
	fwrite(copier->file.next + copier->done, 1, end - copier->done, copier->out);
	copier->done = end;
}

static int compare_words(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static int copy_perf_data(struct trace *trace, const struct trace_records *records, int fd, struct ptbuf_error *error)
{
	int r = input_need(trace->input, UINT64_MAX, error);
	if (r < 0)
		return r;
	AUTO(copier_free)
	struct trace_copier copier = { .file = input_bytes(trace->input),
				       .insert_at = sizeof(struct perf_pipe_header) };
	if (add_checksums(records, &copier.added) < 0 || (!trace->is_pipe_layout && !find_offsets(&copier)) ||
	    !(copier.out = fdopen(dup(fd), "w")))
		return FAIL_NO_MEMORY(error);

	uint64_t shift = copier.added.bytes.count;
	VEC_SORT(&copier.offsets, compare_words);
	VEC_FOREACH(offset, &copier.offsets) {
		if (*offset < copier.done)
			continue;
		uint64_t moved = word_at(&copier, *offset) + shift;
		write_up_to(&copier, *offset);
		fwrite(&moved, sizeof(moved), 1, copier.out);
		copier.done += sizeof(moved);
	}
	write_up_to(&copier, copier.file.left);
	return fflush(copier.out) || ferror(copier.out) ? FAIL_ERRNO(error, "cannot write the trace") : 0;
}

static int describe_raw(const struct trace_pt_setup *setup, struct trace_records *records)
{
	struct trace_record_info info = { .major = TRACE_VERSION_MAJOR,
					  .minor = TRACE_VERSION_MINOR,
					  .cpu_family = setup->cpu_family,
					  .cpu_model = setup->cpu_model,
					  .cpu_stepping = setup->cpu_stepping };
	int r = trace_records_add_private(records, TRACE_RECORD_INFO, &info, sizeof(info), NULL, 0);
	for (uint16_t i = 0; r >= 0 && i < TRACE_MAX_ADDRESS_RANGES; i++) {
		const struct trace_address_range *range = &setup->address_ranges[i];
		struct trace_record_filter filter = {
			.first = range->first, .last = range->last, .index = i, .kind = range->kind
		};
		if (range->kind)
			r = trace_records_add_private(records, TRACE_RECORD_FILTER, &filter, sizeof(filter), NULL, 0);
	}
	return r;
}

static int copy_raw(struct trace *trace, const struct trace_records *records, int fd, struct ptbuf_error *error)
{
	const struct trace_pt_setup *pt = &trace->setup;
	struct trace_setup setup = { .events = { { .type = ANY_PMU_TYPE,
						   .config = (uint64_t)pt->mtc_period << MTC_PERIOD_SHIFT,
						   .sample_type = TRACE_SAMPLE_TYPE,
						   .sample_id_all = true,
						   .exclude_kernel = !pt->traces_kernel } },
				     .event_count = 1,
				     .has_pt = true,
				     .pt_info = { [PERF_PT_PMU_TYPE] = ANY_PMU_TYPE,
						  [PERF_PT_MTC_FREQ_BITS] = 0xf << MTC_PERIOD_SHIFT,
						  [PERF_PT_TSC_CTC_N] = pt->tsc_ctc_numerator,
						  [PERF_PT_TSC_CTC_D] = pt->tsc_ctc_denominator,
						  [PERF_PT_MAX_NONTURBO_RATIO] = pt->max_nonturbo_ratio } };
	AUTO(trace_records_free) struct trace_records first = { 0 };
	AUTO(trace_writer_freep) struct trace_writer *writer = NULL;
	if (describe_raw(pt, &first) < 0)
		return FAIL_NO_MEMORY(error);
	int r = trace_writer_open(fd, trace_layout_for(fd), &setup, &writer, error)
			?: trace_writer_records(writer, first.bytes.items, first.bytes.count, error)
			?: trace_writer_records(writer, records->bytes.items, records->bytes.count, error);

	const struct trace_chunk *chunk = trace_stream(trace, 0)->chunks.items;
	for (size_t at = 0; r >= 0 && at < chunk->size; at += SPAN_BYTES) {
		struct trace_piece piece = { .tid = -1,
					     .cpu = -1,
					     .position = at,
					     .parts = { { (void *)(chunk->bytes + at),
							  MIN(chunk->size - at, SPAN_BYTES) } } };
		r = trace_writer_piece(writer, &piece, error);
	}
	/* A truncated input gets no end mark, so that its copy reads as truncated too. */
	return r < 0 || trace->facts.damaged ? r : trace_writer_finish(writer, error);
}

int trace_copy(struct trace *trace, const struct trace_records *records, int fd, struct ptbuf_error *error)
{
	if (trace->needs_parts)
		return FAIL(error, -ENOTSUP,
			    "--pack cannot join the files of %s: send them as they are, and their code with --extract",
			    trace->facts.path);
	return (trace->facts.origin == TRACE_FROM_RAW_BYTES ? copy_raw : copy_perf_data)(trace, records, fd, error);
}
