/* SPDX-License-Identifier: MIT */
/*
 * kernel-packets: says "waiting" and reads a hexadecimal address, over and over. For each it feeds the rig's unit the
 * packets of a CPU that runs the code there, up to the first branch that needs a packet.
 */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <x86intrin.h>

#define PSB "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82"

struct packets {
	char psb[16], tsc, time[7], psb_end[2], mode_64[2], tip_pge, ip[8], tip_pgd;
};

int main(void)
{
	struct packets packets = { PSB, '\x19', "", "\x02\x23", "\x99\x01", '\xd1', "", '\x01' };
	int feed = open("/dev/pt_feed", O_WRONLY | O_CLOEXEC);
	char line[32];

	while (dprintf(STDOUT_FILENO, "waiting\n") > 0 && fgets(line, sizeof(line), stdin)) {
		uint64_t ip = strtoull(line, NULL, 16), time = __rdtsc();
		memcpy(packets.time, &time, sizeof(packets.time));
		memcpy(packets.ip, &ip, sizeof(packets.ip));
		if (write(feed, &packets, sizeof(packets)) != sizeof(packets))
			errx(1, "the unit did not take the packets");
	}
	return 0;
}
