/* SPDX-License-Identifier: MIT */
#include "protocol/soft_pack_rules.h"

/* How to write a number of branches as TNT packets with one PDEP. The first packet is the one that may not be full. */
struct tnt_layout {
	uint64_t branch_bits, stop_bits; /* with the first packet in the top byte */
};

#define TNT_SIZE(count) (((count) + LOOSE_TNT_BITS - 1) / LOOSE_TNT_BITS)
#define FIRST_STOP_BIT(count) (2ULL << (56 + ((count) + LOOSE_TNT_BITS - 1) % LOOSE_TNT_BITS + 1))
#define TOP_BYTES(count) ((count) ? ~0ULL << ((64 - 8 * TNT_SIZE(count)) & 63) : 0)
#define LAYOUT(count)                                                                     \
	{                                                                                 \
		TOP_BYTES(count) & EACH_BYTE(0x7e) & (FIRST_STOP_BIT(count) - 1),         \
			TOP_BYTES(count) & (EACH_BYTE(0x80) >> 8 | FIRST_STOP_BIT(count)) \
	}
#define LAYOUTS_7(n) \
	LAYOUT(n), LAYOUT((n) + 1), LAYOUT((n) + 2), LAYOUT((n) + 3), LAYOUT((n) + 4), LAYOUT((n) + 5), LAYOUT((n) + 6)

/* For up to eight full packets. */
static const struct tnt_layout tnt_layouts[] = { LAYOUTS_7(0),  LAYOUTS_7(7),  LAYOUTS_7(14), LAYOUTS_7(21),
						 LAYOUTS_7(28), LAYOUTS_7(35), LAYOUTS_7(42) };

#define WITH_BMI2 __attribute__((target("bmi,bmi2,lzcnt,popcnt")))
#define INLINE_WITH_BMI2 inline __attribute__((always_inline)) WITH_BMI2

/* The branches of the TNTs in the low `run_bits` of `bytes`. In each they lie between bit 0 and the highest set bit. */
static INLINE_WITH_BMI2 uint64_t branches_of_run(uint64_t bytes, uint64_t run_bits, uint64_t *ret_count)
{
	bytes = __builtin_bswap64(__builtin_ia32_bzhi_di(bytes, run_bits)) >> 1;
	uint64_t mask = bytes >> 1 & EACH_BYTE(0x3f);
	mask |= mask >> 1 & EACH_BYTE(0x3f);
	mask |= mask >> 2 & EACH_BYTE(0x3f);
	mask |= mask >> 4 & EACH_BYTE(0x0f);
	*ret_count = __builtin_popcountll(mask);
	return __builtin_ia32_pext_di(bytes, mask);
}

static INLINE_WITH_BMI2 uint8_t *put_branches(uint8_t *out, uint64_t branches, uint32_t count)
{
	const struct tnt_layout *layout = &tnt_layouts[count];
	return put(out, __builtin_bswap64(__builtin_ia32_pdep_di(branches, layout->branch_bits) | layout->stop_bits),
		   TNT_SIZE(count));
}

/* Of up to three bytes. */
static INLINE_WITH_BMI2 uint8_t *put_short_cyc(uint8_t *out, uint64_t cycles, uint64_t is_wanted)
{
	uint64_t has_second = cycles >= 1 << 5, has_third = cycles >= 1 << 12;
	return put(out, __builtin_ia32_pdep_di(cycles, 0xfefef8) | CYC | has_second << 2 | has_third << 8,
		   -is_wanted & (1 + has_second + has_third));
}

/*
 * No branch here depends on which packet comes next. Each round takes the TNTs at the start of eight bytes, then a time
 * if there is one, and then a TIP if there is one.
 */
static INLINE_WITH_BMI2 size_t pack_rounds(struct soft_packer *packer, const uint8_t *loose, size_t size,
					   uint8_t **cursor, bool is_timed)
{
	enum {
		MAX_READ = 24,
		MAX_SHORT_CYC = (1 << 19) - 1,
	};
	static const uint8_t saved_by_equal_words[] = { 0, 0, 2, 4 };
	const struct soft_settings *settings = packer->settings;
	uint64_t least_cycles = least_cycles_of(settings);
	uint64_t next_mtc =
		settings->mtc ? ((packer->mtc_count + 1) << settings->mtc_period) * SOFT_TSC_PER_CTC : UINT64_MAX;
	uint64_t tnt = packer->tnt, last_ip = packer->last_ip, tsc = packer->tsc;
	uint64_t total = packer->branches, timed = packer->timed_branches;
	uint32_t count = packer->tnt_count;
	uint8_t *out = *cursor;
	const uint8_t *in = loose;
	for (const uint8_t *end = loose + (size > MAX_READ ? size - MAX_READ : 0); in < end;) {
		uint64_t bytes = load(in, 8), odd = bytes & EACH_BYTE(1), run_bits = __builtin_ia32_tzcnt_u64(odd);
		uint64_t too_small =
			__builtin_ia32_bzhi_di((bytes - EACH_BYTE(4)) & ~bytes & EACH_BYTE(0x80), run_bits);
		const uint8_t *after = in + run_bits / 8;
		uint64_t ends = odd != 0, has_time = is_timed & ends & (*after == LOOSE_TIME);
		uint64_t elapsed = ((load(after, 8) >> 8) - tsc) << 16 >> 16 & -has_time;
		after += -has_time & LOOSE_IP_PACKET_SIZE;
		uint64_t next = load(after, 8), has_tip = ends & ((uint8_t)next == LOOSE_TIP);
		uint64_t ends_well = has_tip | (has_time & (is_tnt(next) | ((uint8_t)next == LOOSE_TIME)));
		if (UNLIKELY(too_small | (ends ^ ends_well) |
			     (is_timed & ((elapsed > MAX_SHORT_CYC) | (tsc + elapsed >= next_mtc)))))
			break;
		in = after + (-has_tip & LOOSE_IP_PACKET_SIZE);

		uint64_t added, branches = branches_of_run(bytes, run_bits, &added);
		tnt = tnt << added | branches;
		count += added;
		total += added;
		uint64_t has_cyc =
			is_timed & (elapsed >= least_cycles) &
			(has_tip | (((tsc + elapsed) ^ tsc) >= NOTABLE_TICKS) | ((total ^ timed) >= NOTABLE_BRANCHES));
		uint32_t unless_ended = count - (count - (count != 0)) / LOOSE_TNT_BITS * LOOSE_TNT_BITS;
		uint32_t kept = (has_cyc & !has_tip & (total - timed > 1) & (count != 0)) |
				(unless_ended & ((has_cyc | has_tip) - 1));
		out = put_branches(out, tnt >> kept, count - kept);
		count = kept;
		if (is_timed) {
			out = put_short_cyc(out, elapsed, has_cyc);
			tsc += elapsed & -has_cyc;
			timed ^= (timed ^ total) & -has_cyc;
		}

		uint64_t changed = (next << 8 >> 16 ^ last_ip) & -has_tip;
		uint64_t bytes_saved = saved_by_equal_words[__builtin_ia32_lzcnt_u64(changed | 1) / 16];
		out = put(out, next - (bytes_saved << (IP_FORM_SHIFT - 1)),
			  -has_tip & (LOOSE_IP_PACKET_SIZE - bytes_saved));
		last_ip ^= changed;
	}
	packer->tnt = tnt;
	packer->tnt_count = count;
	packer->branches = total;
	packer->timed_branches = timed;
	packer->last_ip = last_ip;
	packer->tsc = tsc;
	*cursor = out;
	return in - loose;
}

WITH_BMI2 size_t soft_pack_with_bmi2(struct soft_packer *packer, const uint8_t *loose, size_t size, uint8_t **out)
{
	if (!packer->settings->cyc && !packer->settings->mtc)
		return pack_rounds(packer, loose, size, out, false);
	return packer->tsc ? pack_rounds(packer, loose, size, out, true) : 0;
}

soft_pack_loop *soft_pack_fastest_loop(void)
{
	/* These have PEXT, but in microcode. */
	if (!__builtin_cpu_supports("bmi2") || __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h"))
		return NULL;
	/* Every CPU with these two has the other parts of AVX-512 that the loop uses. */
	return __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg") ? soft_pack_with_avx512
											       : soft_pack_with_bmi2;
}
