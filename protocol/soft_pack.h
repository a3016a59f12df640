/* SPDX-License-Identifier: MIT */
/*
 * Translated code writes loose packets, which cost it least: a TNT for each taken branch, every address in full, and
 * the raw TSC in place of timing packets. The packer turns them into what a CPU would have written, about half as much.
 * It is used by ptd, on bytes that it cannot trust, and by the runtime, which has no libc.
 */
#pragma once

#include <stddef.h>

#include "protocol/soft.h"

/* First bytes of packets, from the Intel SDM, volume 3, "Packet definitions". Those of two bytes are little-endian. */
enum loose_opcode {
	LOOSE_TIP_PGD_NO_IP = 0x01,
	LOOSE_EXTENDED = 0x02,
	LOOSE_TIME = 0x05, /* not Intel's: 48 bits of the TSC, ahead of a call or a return */
	LOOSE_TSC = 0x19,
	LOOSE_TIP_PGD = 0x61,
	LOOSE_TIP = 0x6d,
	LOOSE_TIP_PGE = 0x71,
	LOOSE_FUP = 0x7d,
	LOOSE_MODE = 0x99,

	LOOSE_CBR = 0x0302,
	LOOSE_PTW_32 = 0x1202,
	LOOSE_PSBEND = 0x2302,
	LOOSE_PTW_64 = 0x3202,
	LOOSE_PSB = 0x8202, /* eight times */
	LOOSE_TRACE_STOP = 0x8302,
};

enum {
	LOOSE_IP_PACKET_SIZE = 7, /* and that of LOOSE_TIME */
	LOOSE_PSB_SIZE = 16,
	LOOSE_TNT_BITS = 6,
};

struct soft_packer;

/* Does what soft_pack() would for the commonest packets, and stops at or before the first other one. */
typedef size_t soft_pack_loop(struct soft_packer *packer, const uint8_t *loose, size_t size, uint8_t **out);

/* The one that suits this CPU, or NULL. The runtime has none of them. */
soft_pack_loop *soft_pack_fastest_loop(void);
soft_pack_loop soft_pack_with_bmi2, soft_pack_with_avx512;

/* It may be copied, to go back to an earlier state. */
struct soft_packer {
	const struct soft_settings *settings;
	soft_pack_loop *fast_loop; /* the caller's choice, or NULL; the output means the same */

	uint64_t tnt; /* branches that fill no packet yet, in its low `tnt_count` bits */
	uint32_t tnt_count;
	uint64_t branches, timed_branches; /* how many so far, and at the last timing packet */
	uint64_t last_ip;
	uint64_t tsc; /* what the timing packets so far add up to; 0 before the first TSC */
	uint64_t mtc_count;
};

/* Starts at any packet. */
struct soft_packer soft_packer_new(const struct soft_settings *settings);

/* The most that soft_pack() and soft_pack_flush() together write for `size` bytes. */
#define SOFT_PACKED_LIMIT(size) (4 * (size) + 64)

/*
 * Packs whole packets to *out and advances that. Returns how many bytes it took: it stops ahead of a packet that is cut
 * off or is none of the above, such as a zero.
 */
size_t soft_pack(struct soft_packer *packer, const uint8_t *loose, size_t size, uint8_t **out);

/* Writes the branches that were held back for a fuller packet. */
void soft_pack_flush(struct soft_packer *packer, uint8_t **out);
