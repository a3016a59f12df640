/* SPDX-License-Identifier: MIT */
#include "protocol/soft_pack.h"

#include "protocol/soft_pack_rules.h"

#define NO_LAST_IP (1ULL << 62) /* differs from every address in its upper half */

enum {
	MTC = 0x59,
	TMA = 0x7302,
	MAX_MTC_STEP = 128, /* an MTC's 8 bits cannot tell of a much longer silence */
};

static uint64_t load_48(const uint8_t *packet)
{
	return load(packet + 1, 4) | load(packet + 5, 2) << 32;
}

static uint8_t tnt_packet(uint64_t bits, unsigned count)
{
	return (bits % (1U << count) | 1U << count) << 1;
}

/* Writes all but the last `kept` of the branches that were held back. */
static uint8_t *put_tnt(struct soft_packer *packer, uint8_t *out, unsigned kept)
{
	if (packer->tnt_count > kept) {
		*out++ = tnt_packet(packer->tnt >> kept, packer->tnt_count - kept);
		packer->tnt_count = kept;
	}
	return out;
}

static uint8_t *take_tnt(struct soft_packer *packer, uint8_t *out, uint8_t packet)
{
	unsigned count = 30 - __builtin_clz(packet);
	packer->tnt = packer->tnt << count | (packet >> 1) % (1U << count);
	packer->tnt_count += count;
	packer->branches += count;
	/* A full packet waits for the next branch, since a time may yet come for its last one. */
	if (packer->tnt_count > LOOSE_TNT_BITS)
		out = put_tnt(packer, out, packer->tnt_count - LOOSE_TNT_BITS);
	return out;
}

static unsigned ip_form(uint64_t ip, uint64_t last_ip)
{
	return 1 + ((ip ^ last_ip) >> 16 != 0) + ((ip ^ last_ip) >> 32 != 0);
}

static uint64_t ip_packet(uint8_t opcode, unsigned form, uint64_t ip)
{
	return opcode % (1 << IP_FORM_SHIFT) | form << IP_FORM_SHIFT | ip << 8;
}

static uint8_t *put_cycles(struct soft_packer *packer, uint8_t *out, uint64_t tsc)
{
	uint64_t cycles = packer->tsc && tsc > packer->tsc ? tsc - packer->tsc : 0;
	packer->tsc = tsc;
	if (!packer->settings->cyc || !cycles)
		return out;
	*out++ = CYC | (cycles >> 5 ? 4 : 0) | cycles << 3;
	for (cycles >>= 5; cycles; cycles >>= 7)
		*out++ = cycles << 1 | (cycles >> 7 != 0);
	return out;
}

static uint64_t mtc_count_at(const struct soft_packer *packer, uint64_t tsc)
{
	return tsc / SOFT_TSC_PER_CTC >> packer->settings->mtc_period;
}

static uint8_t *put_tsc(struct soft_packer *packer, uint8_t *out, uint64_t tsc)
{
	out = put_cycles(packer, out, tsc);
	if (packer->settings->tsc)
		out = put(out, LOOSE_TSC | tsc << 8, 8);
	if (packer->settings->mtc)
		out = put(out, TMA | (tsc / SOFT_TSC_PER_CTC & 0xffff) << 16 | tsc % SOFT_TSC_PER_CTC << 40, 7);
	packer->mtc_count = mtc_count_at(packer, tsc);
	return out;
}

/*
 * A timing packet dates the packet after it. A direct call has no packet, so it gets its time from the last branch
 * before it, which is therefore moved behind the timing packet.
 */
static uint8_t *take_time(struct soft_packer *packer, uint8_t *out, uint64_t low_bits, bool packet_follows)
{
	const struct soft_settings *settings = packer->settings;
	int64_t elapsed = (int64_t)((low_bits - packer->tsc) << 16) >> 16;
	uint64_t tsc = packer->tsc + elapsed, mtc_count = mtc_count_at(packer, tsc);
	bool is_notable =
		(tsc ^ packer->tsc) >= NOTABLE_TICKS || (packer->branches ^ packer->timed_branches) >= NOTABLE_BRANCHES;
	if (!packer->tsc || elapsed <= 0 || !(packet_follows || is_notable))
		return out;
	uint64_t least_cycles = least_cycles_of(settings);
	bool mtc_is_due = settings->mtc && mtc_count != packer->mtc_count;
	if (!mtc_is_due && (uint64_t)elapsed < least_cycles)
		return out;

	out = put_tnt(packer, out, !packet_follows && packer->branches - packer->timed_branches > 1);
	packer->timed_branches = packer->branches;
	if (mtc_is_due && mtc_count - packer->mtc_count > MAX_MTC_STEP)
		return put_tsc(packer, out, tsc);
	/* Of the MTCs that fell due only the last is sent. Hardware may drop them too. */
	if (mtc_is_due) {
		out = put_cycles(packer, out, (mtc_count << settings->mtc_period) * SOFT_TSC_PER_CTC);
		out = put(out, MTC | mtc_count << 8, 2);
		packer->mtc_count = mtc_count;
	}
	return tsc - packer->tsc >= least_cycles ? put_cycles(packer, out, tsc) : out;
}

/* Of any packet but a TNT; 0 for an unknown one. */
static size_t packet_size(unsigned opcode)
{
	switch (opcode) {
	case LOOSE_TIP_PGD_NO_IP:
		return 1;
	case LOOSE_MODE:
	case LOOSE_PSBEND:
	case LOOSE_TRACE_STOP:
		return 2;
	case LOOSE_CBR:
		return 4;
	case LOOSE_PTW_32:
		return 6;
	case LOOSE_TIME:
	case LOOSE_TIP:
	case LOOSE_TIP_PGD:
	case LOOSE_TIP_PGE:
	case LOOSE_FUP:
		return LOOSE_IP_PACKET_SIZE;
	case LOOSE_TSC:
		return 8;
	case LOOSE_PTW_64:
		return 10;
	case LOOSE_PSB:
		return LOOSE_PSB_SIZE;
	default:
		return 0;
	}
}

static size_t pack_one(struct soft_packer *packer, const uint8_t *in, size_t left, uint8_t **cursor)
{
	unsigned opcode = *in == LOOSE_EXTENDED && left > 1 ? load(in, 2) : *in;
	if (opcode <= UINT8_MAX && is_tnt(opcode)) {
		*cursor = take_tnt(packer, *cursor, opcode);
		return 1;
	}
	size_t size = packet_size(opcode);
	if (!size || size > left)
		return 0;
	if (opcode == LOOSE_TIME) {
		*cursor = take_time(packer, *cursor, load_48(in),
				    left > size && !is_tnt(in[size]) && in[size] != LOOSE_TIME);
		return size;
	}

	uint8_t *out = put_tnt(packer, *cursor, 0);
	if (size == LOOSE_IP_PACKET_SIZE) {
		unsigned form = ip_form(load_48(in), packer->last_ip);
		packer->last_ip = load_48(in);
		out = put(out, ip_packet(opcode, form, packer->last_ip), 1 + 2 * form);
	} else if (opcode == LOOSE_TSC) {
		out = put_tsc(packer, out, load(in, 8) >> 8);
	} else {
		__builtin_memcpy(out, in, size);
		out += size;
		if (opcode == LOOSE_PSB)
			packer->last_ip = NO_LAST_IP;
	}
	*cursor = out;
	return size;
}

struct soft_packer soft_packer_new(const struct soft_settings *settings)
{
	return (struct soft_packer){ .settings = settings, .last_ip = NO_LAST_IP };
}

size_t soft_pack(struct soft_packer *packer, const uint8_t *loose, size_t size, uint8_t **out)
{
	size_t done = 0;
	for (size_t taken = 1; taken && done < size; done += taken) {
		if (packer->fast_loop)
			done += packer->fast_loop(packer, loose + done, size - done, out);
		taken = pack_one(packer, loose + done, size - done, out);
	}
	return done;
}

void soft_pack_flush(struct soft_packer *packer, uint8_t **out)
{
	*out = put_tnt(packer, *out, 0);
}
