/* SPDX-License-Identifier: MIT */
/*
 * The input is a byte that picks the output format, PT packets, and an ELF file. A trace holds its programs
 * compressed, where a mutation hardly ever reaches the readers of symbols, unwind tables and lines.
 */
#include <elf.h>
#include <string.h>

#include "tests/fuzz/decoder.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *elf = size > 0 ? memmem(data + 1, size - 1, ELFMAG, SELFMAG) : NULL;
	if (!elf)
		return 0;
	AUTO(memory_file_close) struct memory_file packets = memory_file_new(data + 1, elf - data - 1);
	AUTO(memory_file_close) struct memory_file program = memory_file_new(elf, data + size - elf);
	decode_somehow(data[0], (const char *[]){ "--pt", packets.path, "--elf", program.path, NULL });
	return 0;
}
