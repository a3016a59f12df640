/* SPDX-License-Identifier: MIT */
/* Reads a trace file of the counter pattern that capture-steps feeds from standard input, and prints JSON about it. */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>

#include "../../tracefile/format.h"

static unsigned long words, gaps, jumps, unreported_jumps, repeats, words_after_last_jump;
static uint64_t last_word, loss_position = UINT64_MAX;

static void read_exactly(void *buffer, size_t size)
{
	if (size && fread(buffer, size, 1, stdin) != 1)
		errx(1, "the file ends early");
}

static void check_piece(const struct perf_record_auxtrace *piece)
{
	for (uint64_t offset = 0, word; offset < piece->size; offset += sizeof(word)) {
		read_exactly(&word, sizeof(word));
		bool jumped = word > last_word + 1;
		repeats += word <= last_word;
		jumps += jumped;
		unreported_jumps += jumped && piece->offset + offset != loss_position;
		words_after_last_jump = jumped ? 1 : words_after_last_jump + 1;
		words++;
		last_word = word;
	}
}

int main(void)
{
	static union {
		struct perf_event_header header;
		struct perf_record_auxtrace piece;
		struct {
			struct trace_record private;
			struct trace_record_loss loss;
		};
		char bytes[UINT16_MAX];
	} record;
	struct perf_file_header file;
	read_exactly(&file, sizeof(file));
	fseek(stdin, file.data.offset, SEEK_SET);

	while ((uint64_t)ftell(stdin) < file.data.offset + file.data.size) {
		read_exactly(&record.header, sizeof(record.header));
		read_exactly(record.bytes + sizeof(record.header), record.header.size - sizeof(record.header));
		if (record.header.type == PERF_RECORD_AUXTRACE)
			check_piece(&record.piece);
		if (record.header.type == PERF_RECORD_HEADER_EVENT_TYPE && record.private.kind == TRACE_RECORD_LOSS) {
			gaps++;
			loss_position = record.loss.position;
		}
	}
	printf("{\"bytes\": %lu, \"gaps\": %lu, \"jumps\": %lu, \"unreported_jumps\": %lu, \"repeats\": %lu, "
	       "\"bytes_after_last_jump\": %lu}\n",
	       words * sizeof(last_word), gaps, jumps, unreported_jumps, repeats,
	       words_after_last_jump * sizeof(last_word));
	return 0;
}
