/* SPDX-License-Identifier: MIT */
/* The input is a trace file, whose last byte also picks the output format. */
#include <string.h>

#include "tests/fuzz/decoder.h"
#include "tests/fuzz/fuzz.h"
#include "tracefile/crc32c.h"
#include "tracefile/format.h"

struct checksum_record {
	struct trace_record record;
	struct trace_record_checksum body;
};

/* Lets mutations get past the checksums. One whose reserved word was hit stays wrong, so damage is tried too. */
static void mend_checksums(uint8_t *bytes, size_t size)
{
	for (size_t offset = 0; offset + sizeof(struct checksum_record) <= size; offset++) {
		struct checksum_record found;
		if (bytes[offset] != PERF_RECORD_HEADER_EVENT_TYPE)
			continue;
		memcpy(&found, bytes + offset, sizeof(found));
		if (found.record.magic != TRACE_RECORD_MAGIC || found.record.kind != TRACE_RECORD_CHECKSUM ||
		    found.record.reserved || found.body.size > offset)
			continue;
		found.body.crc32c = crc32c(0, bytes + offset - found.body.size, found.body.size);
		memcpy(bytes + offset, &found, sizeof(found));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size == 0)
		return 0;
	AUTO(freep) uint8_t *copy = malloc(size);
	REQUIRE(copy);
	mend_checksums(memcpy(copy, data, size), size);

	AUTO(memory_file_close) struct memory_file trace = memory_file_new(copy, size);
	decode_somehow(data[size - 1], (const char *[]){ trace.path, NULL });
	return 0;
}
