/* SPDX-License-Identifier: MIT */
/* The input is a byte that picks the output format, the size of the code in two, the code, and then PT packets. */
#include "tests/fuzz/decoder.h"
#include "tests/fuzz/fuzz.h"

#define CODE_ADDRESS "0x401000" /* where ld puts the text of a static program */

enum {
	HEADER_BYTES = 3
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < HEADER_BYTES)
		return 0;
	size_t rest = size - HEADER_BYTES;
	size_t code_size = MIN((size_t)(data[1] | data[2] << 8), rest);
	AUTO(memory_file_close) struct memory_file code = memory_file_new(data + HEADER_BYTES, code_size);
	AUTO(memory_file_close)
	struct memory_file packets = memory_file_new(data + HEADER_BYTES + code_size, rest - code_size);

	char placed_code[64];
	snprintf(placed_code, sizeof(placed_code), "%s:" CODE_ADDRESS, code.path);
	decode_somehow(data[0], (const char *[]){ "--pt", packets.path, "--raw", placed_code, NULL });
	return 0;
}
