/* SPDX-License-Identifier: MIT */
/*
 * Copies a raw trace from standard input, with an overflow in place of one TIP in each segment. A CPU forgets its
 * return addresses there, so the trace must have no compressed returns.
 */
#include <err.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "ptdecode/flow/packet/packet.h"

enum {
	TIPS_BEFORE_OVERFLOW = 20
};

int main(void)
{
	struct stat status;
	const uint8_t *bytes =
		fstat(0, &status) < 0 ? MAP_FAILED : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, 0, 0);
	if (bytes == MAP_FAILED)
		err(1, "cannot map standard input");

	struct packet_reader reader = { .next = bytes, .end = bytes + status.st_size };
	struct packet packet;
	const uint8_t *copied = bytes;
	for (unsigned tips = 0; packet_read(&reader, &packet) == PACKET_OK;) {
		if (packet.type == PACKET_PSB)
			tips = 0;
		if (packet.type != PACKET_TIP || tips++ != TIPS_BEFORE_OVERFLOW)
			continue;
		uint8_t overflow[2 + MAX_ADDRESS_PACKET_SIZE] = { OPCODE_EXTENDED, 0xf3 };
		fwrite(copied, 1, (size_t)(reader.next - packet.size - copied), stdout);
		fwrite(overflow, 1, 2 + packet_write_address(overflow + 2, OPCODE_FUP, packet.value), stdout);
		copied = reader.next;
	}
	fwrite(copied, 1, (size_t)(reader.end - copied), stdout);
	if (ferror(stdout) | fclose(stdout))
		err(1, "cannot write");
	return 0;
}
