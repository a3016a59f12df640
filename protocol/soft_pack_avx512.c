/* SPDX-License-Identifier: MIT */
/*
 * Packs eight groups at a time, one in each 64-bit lane of a vector. A group is up to seven TNTs and then, if one comes
 * next, a TIP or a time. With the branches held back from before, seven fill at most eight packets. What the plain loop
 * carries from one packet to the next is here a sum over the lanes, or the value in the last lane before that had one.
 */
#include <immintrin.h>

#include "protocol/soft_pack_rules.h"

#define WITH_AVX512 __attribute__((target("avx512f,avx512bw,avx512cd,avx512vbmi,avx512vbmi2,avx512bitalg,popcnt")))
#define INLINE_WITH_AVX512 inline __attribute__((always_inline)) WITH_AVX512

#define EACH_LANE(value) _mm512_set1_epi64((long long)(value))
#define ALL_BYTES(value) _mm512_set1_epi8((char)(value))
#define LANE_NUMBERS _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7)
#define PLACES_IN_LANE 0x0706050403020100ULL

enum {
	VECTOR_SIZE = sizeof(__m512i),
	WINDOW = 2 * VECTOR_SIZE, /* holds any eight groups */
	CHUNK = 32 * VECTOR_SIZE,
	LOOKAHEAD = 4 * VECTOR_SIZE,         /* how far past a chunk is read */
	MIN_STEP = 8 * LOOSE_IP_PACKET_SIZE, /* the least size of eight groups */
};

/*
 * For each byte of a chunk, what would follow if a group began there. With this at hand, the next eight groups are
 * found without waiting for the work on the last.
 */
struct group_table {
	_Alignas(VECTOR_SIZE) uint8_t tnt_counts[CHUNK + LOOKAHEAD];
	uint8_t size_of_one[CHUNK + LOOKAHEAD], size_of_two[CHUNK + LOOKAHEAD], size_of_four[CHUNK + LOOKAHEAD];
};

/* Up to eight bytes in each lane. */
struct lane_bytes {
	__m512i bytes, sizes;
};

/* Eight groups, and what each stage finds out about them for the next. */
struct packet_groups {
	__m512i tnts;    /* the newest in the low byte, and 0 for none */
	__m512i packets; /* the opcode and the 48 bits after it, and then the next packet's first byte */
	__m512i tscs, earlier_tscs;
	__m512i bits, branches;   /* the last of the branches so far, and their count */
	struct lane_bytes others; /* the TIP or CYC */
	__m512i written;          /* how many branches so far go ahead of that, in TNT packets */
	__mmask8 has_tip;
	__mmask8 has_time;     /* from choose_times() on, one that is written */
	__mmask8 cuts;         /* a packet cuts the TNTs short */
	__mmask8 moves_branch; /* that is a CYC, and the last branch may go behind it */
};

/* Each has one value in all lanes. Those that count branches say how many had come by then. */
struct packer_lanes {
	__m512i tnt, branches, written_branches, last_ip;
	__m512i cut_branches;              /* where a TNT packet was last cut short */
	__m512i read_tsc, read_branches;   /* at the last time */
	__m512i timed_tsc, timed_branches; /* at the last time that was written */
};

/* Copies each lane's low byte to its other bytes. */
static INLINE_WITH_AVX512 __m512i spread(__m512i values)
{
	return _mm512_multishift_epi64_epi8(_mm512_setzero_si512(), values);
}

static INLINE_WITH_AVX512 __m512i byte_numbers(void)
{
	return spread(LANE_NUMBERS << 3) + EACH_LANE(PLACES_IN_LANE);
}

/* The bytes at these places, which are less than WINDOW. */
static INLINE_WITH_AVX512 __m512i pick(const uint8_t *bytes, __m512i places)
{
	return _mm512_permutex2var_epi8(_mm512_loadu_si512(bytes), places, _mm512_loadu_si512(bytes + VECTOR_SIZE));
}

static INLINE_WITH_AVX512 void measure_groups(struct group_table *table, const uint8_t *loose, size_t size)
{
	for (size_t at = 0; at < size; at += VECTOR_SIZE) {
		/* Each lane needs the low bits of its own bytes and of the next lane's. */
		uint64_t odd = _mm512_test_epi8_mask(_mm512_loadu_si512(loose + at), ALL_BYTES(1));
		uint64_t later = _mm512_test_epi8_mask(_mm512_loadu_si512(loose + at + 8), ALL_BYTES(1));
		__m512i bits = _mm512_mask_set1_epi64(EACH_LANE(later << 8 | later >> 56), 1, (long long)odd);
		__m512i odd_ahead = _mm512_multishift_epi64_epi8(byte_numbers(), bits);
		__m512i counts =
			_mm512_popcnt_epi8(_mm512_sub_epi8(odd_ahead, ALL_BYTES(1)) & ~odd_ahead & ALL_BYTES(0x7f));
		_mm512_store_si512(table->tnt_counts + at, counts);
		_mm512_store_si512(table->size_of_one + at,
				   _mm512_mask_add_epi8(counts, _mm512_test_epi8_mask(odd_ahead, odd_ahead), counts,
							ALL_BYTES(LOOSE_IP_PACKET_SIZE)));
	}
}

static INLINE_WITH_AVX512 void double_sizes(uint8_t *doubled, const uint8_t *sizes, size_t size)
{
	for (size_t at = 0; at < size; at += VECTOR_SIZE) {
		__m512i first = _mm512_load_si512(sizes + at);
		_mm512_store_si512(doubled + at, first + pick(sizes + at, byte_numbers() + first));
	}
}

/* `size` is a multiple of VECTOR_SIZE. */
static INLINE_WITH_AVX512 void fill_table(struct group_table *table, const uint8_t *loose, size_t size)
{
	measure_groups(table, loose, size + 3 * VECTOR_SIZE);
	double_sizes(table->size_of_two, table->size_of_one, size + 2 * VECTOR_SIZE);
	double_sizes(table->size_of_four, table->size_of_two, size + VECTOR_SIZE);
}

/* Moves the starts in the chosen lanes on, by the sizes that are listed for them. */
static INLINE_WITH_AVX512 __m512i skip_groups(__m512i starts, __mmask8 lanes, const uint8_t *sizes)
{
	return _mm512_mask_add_epi64(starts, lanes, starts, _mm512_permutexvar_epi8(starts, _mm512_loadu_si512(sizes)));
}

/* False if one of them has another packet. */
static INLINE_WITH_AVX512 bool read_groups(const struct group_table *table, const uint8_t *loose, size_t at,
					   struct packet_groups *groups)
{
	__m512i starts = skip_groups(_mm512_setzero_si512(), 0xaa, table->size_of_one + at);
	starts = skip_groups(starts, 0xcc, table->size_of_two + at);
	starts = skip_groups(starts, 0xf0, table->size_of_four + at);

	__m512i in_lane = EACH_LANE(PLACES_IN_LANE), run = pick(table->tnt_counts + at, starts), run_end = starts + run;
	__mmask64 in_run = _mm512_cmplt_epu8_mask(in_lane, run);
	groups->tnts = _mm512_maskz_mov_epi8(in_run, pick(loose + at, _mm512_add_epi8(run_end, ~in_lane)));
	groups->packets = pick(loose + at, run_end + in_lane);

	__m512i opcodes = groups->packets & EACH_LANE(UINT8_MAX);
	groups->has_tip = _mm512_cmpeq_epi64_mask(opcodes, EACH_LANE(LOOSE_TIP));
	groups->has_time = _mm512_cmpeq_epi64_mask(opcodes, EACH_LANE(LOOSE_TIME));
	return _mm512_test_epi64_mask(opcodes, EACH_LANE(1)) == (groups->has_tip | groups->has_time) &&
	       !_mm512_mask_cmple_epu8_mask(in_run, groups->tnts, ALL_BYTES(LOOSE_EXTENDED));
}

/* Joins the branches of each lane's TNTs, the newest lowest: from bytes to words, and so on. */
static INLINE_WITH_AVX512 __m512i branches_of(__m512i tnts, __m512i *ret_counts)
{
	/* By a packet's upper six bits. */
	const __m512i count_table = _mm512_setr_epi64(0x0303030302020100, EACH_BYTE(4), EACH_BYTE(5), EACH_BYTE(5),
						      EACH_BYTE(6), EACH_BYTE(6), EACH_BYTE(6), EACH_BYTE(6));
	const __m512i mask_table = EACH_LANE(0x3f1f0f07030100);
	__m512i counts = _mm512_permutexvar_epi8(_mm512_srli_epi16(tnts, 2), count_table);
	__m512i bits = _mm512_srli_epi16(tnts, 1) & _mm512_shuffle_epi8(mask_table, counts);

	__m512i low = _mm512_set1_epi16(UINT8_MAX);
	bits = _mm512_sllv_epi16(_mm512_srli_epi16(bits, 8), counts & low) | (bits & low);
	counts = _mm512_maddubs_epi16(counts, ALL_BYTES(1));
	low = _mm512_set1_epi32(UINT16_MAX);
	bits = _mm512_sllv_epi32(_mm512_srli_epi32(bits, 16), counts & low) | (bits & low);
	counts = _mm512_madd_epi16(counts, _mm512_set1_epi16(1));
	low = EACH_LANE(UINT32_MAX);
	*ret_counts = _mm512_srli_epi64(counts, 32) + (counts & low);
	return _mm512_sllv_epi64(_mm512_srli_epi64(bits, 32), counts & low) | (bits & low);
}

/* Each lane gets the one `distance` before it, or 0. */
#define EARLIER(lanes, distance) _mm512_alignr_epi64(lanes, _mm512_setzero_si512(), 8 - (distance))

/* Makes each lane hold the branches of all lanes up to it, as far as they fit, and their count. */
static INLINE_WITH_AVX512 void accumulate(__m512i *bits, __m512i *counts)
{
	*bits |= _mm512_sllv_epi64(EARLIER(*bits, 1), *counts);
	*counts += EARLIER(*counts, 1);
	*bits |= _mm512_sllv_epi64(EARLIER(*bits, 2), *counts);
	*counts += EARLIER(*counts, 2);
	*bits |= _mm512_sllv_epi64(EARLIER(*bits, 4), *counts);
	*counts += EARLIER(*counts, 4);
}

static INLINE_WITH_AVX512 __m512i last_lane(__m512i values)
{
	return _mm512_permutexvar_epi64(EACH_LANE(7), values);
}

/* For each lane, the value of the last lane before it that is in `lanes`, or else *last. Brings *last up to date. */
static INLINE_WITH_AVX512 __m512i previous(__mmask8 lanes, __m512i values, __m512i *last)
{
	__m512i earlier = _mm512_broadcastmb_epi64(lanes) & _mm512_setr_epi64(0, 1, 3, 7, 15, 31, 63, 127);
	__m512i found = _mm512_permutex2var_epi64(values, EACH_LANE(63) - _mm512_lzcnt_epi64(earlier), *last);
	*last = last_lane(_mm512_mask_mov_epi64(found, lanes, values));
	return found;
}

/* For numbers below 16,384, which the branches of a chunk are. */
static INLINE_WITH_AVX512 __m512i divide_by_6(__m512i numbers)
{
	return _mm512_mulhi_epu16(numbers, EACH_LANE((1 << 16) / 6 + 1));
}

/* The packets are in the lanes' top bytes, and it is the first that may not be full. */
static INLINE_WITH_AVX512 struct lane_bytes tnt_packets(__m512i bits, __m512i counts)
{
	const __m512i later_branches = EACH_LANE(0x00060c12181e242a);
	__m512i stop_bit = _mm512_sllv_epi64(EACH_LANE(2), counts);
	__m512i bytes = _mm512_multishift_epi64_epi8(
		later_branches, (_mm512_slli_epi64(bits, 1) & (stop_bit - EACH_LANE(1))) | stop_bit);
	__mmask64 is_full = _mm512_cmpge_epu8_mask(spread(counts), later_branches + ALL_BYTES(LOOSE_TNT_BITS));
	return (struct lane_bytes){ (bytes & ALL_BYTES(0x7e)) | _mm512_maskz_mov_epi8(is_full, ALL_BYTES(0x80)),
				    divide_by_6(counts + EACH_LANE(LOOSE_TNT_BITS - 1)) };
}

static INLINE_WITH_AVX512 struct lane_bytes tip_packets(const struct packet_groups *groups, __m512i *last_ip)
{
	__m512i ips = _mm512_srli_epi64(_mm512_slli_epi64(groups->packets, 8), 16);
	__m512i changed = ips ^ previous(groups->has_tip, ips, last_ip);
	__m512i bytes_saved = _mm512_srli_epi64(_mm512_lzcnt_epi64(changed | EACH_LANE(1ULL << 15)), 4);
	bytes_saved = _mm512_subs_epu8(bytes_saved, EACH_LANE(1)) << 1;
	return (struct lane_bytes){ _mm512_sub_epi8(groups->packets, bytes_saved << (IP_FORM_SHIFT - 1)),
				    _mm512_maskz_sub_epi64(groups->has_tip, EACH_LANE(LOOSE_IP_PACKET_SIZE),
							   bytes_saved) };
}

/* A CYC has five bits in its first byte and seven in each other. Each byte says whether another follows. */
static INLINE_WITH_AVX512 void add_cyc_packets(struct lane_bytes *packets, __mmask8 lanes, __m512i cycles)
{
	__m512i bytes = _mm512_multishift_epi64_epi8(EACH_LANE(0x312a231c150e0700), _mm512_slli_epi64(cycles, 3));
	__m512i width = EACH_LANE(64) - _mm512_lzcnt_epi64(cycles);
	__m512i sizes = _mm512_mulhi_epu16(width + EACH_LANE(8), EACH_LANE((1 << 16) / 7 + 1));
	__mmask64 has_more = _mm512_cmpgt_epu8_mask(spread(sizes), EACH_LANE(PLACES_IN_LANE + EACH_BYTE(1)));
	bytes = (bytes & ALL_BYTES(0xfe)) | EACH_LANE(CYC) |
		_mm512_maskz_mov_epi8(has_more, EACH_LANE(EACH_BYTE(1) + 3));
	packets->bytes = _mm512_mask_mov_epi64(packets->bytes, lanes, bytes);
	packets->sizes = _mm512_mask_mov_epi64(packets->sizes, lanes, sizes);
}

/* Writes the TNTs and then the other packet, of each of four lanes. */
static INLINE_WITH_AVX512 uint8_t *put_lanes(uint8_t *out, struct lane_bytes tnts, struct lane_bytes others, int first)
{
	const __m512i order = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11) + EACH_LANE(first);
	const __m512i places =
		_mm512_broadcast_i32x4(_mm_set_epi64x(PLACES_IN_LANE, __builtin_bswap64(PLACES_IN_LANE)));
	__mmask64 is_used =
		_mm512_cmplt_epu8_mask(places, spread(_mm512_permutex2var_epi64(tnts.sizes, order, others.sizes)));
	_mm512_storeu_si512(
		out, _mm512_maskz_compress_epi8(is_used, _mm512_permutex2var_epi64(tnts.bytes, order, others.bytes)));
	return out + __builtin_popcountll(is_used);
}

/* A time has 48 bits of the TSC, and `near` is a whole one. */
static INLINE_WITH_AVX512 __m512i whole_tscs(__m512i packets, __m512i near)
{
	__m512i elapsed = _mm512_sub_epi64(_mm512_srli_epi64(packets, 8), near);
	return _mm512_add_epi64(near, _mm512_srai_epi64(_mm512_slli_epi64(elapsed, 16), 16));
}

/* The lanes whose time goes ahead of a packet other than a TNT or another time. */
static INLINE_WITH_AVX512 __mmask8 dates_packet(const struct packet_groups *groups)
{
	__m512i next = _mm512_srli_epi64(groups->packets, 56);
	__mmask8 is_tnt = _mm512_mask_testn_epi64_mask(_mm512_cmpgt_epu64_mask(next, EACH_LANE(LOOSE_EXTENDED)), next,
						       EACH_LANE(1));
	return _mm512_mask_cmpneq_epi64_mask(groups->has_time & ~is_tnt, next, EACH_LANE(LOOSE_TIME));
}

/* False, with the state unchanged, when the TSC has not gone forward. */
static INLINE_WITH_AVX512 bool read_times(struct packer_lanes *state, struct packet_groups *groups, __m512i first_tsc)
{
	__m512i read_tsc = state->read_tsc;
	groups->tscs = whole_tscs(groups->packets, first_tsc);
	groups->earlier_tscs = previous(groups->has_time, groups->tscs, &read_tsc);
	if (_mm512_mask_cmple_epu64_mask(groups->has_time, groups->tscs, groups->earlier_tscs))
		return false;
	state->read_tsc = read_tsc;
	return true;
}

static INLINE_WITH_AVX512 void add_branches(struct packer_lanes *state, struct packet_groups *groups)
{
	__m512i counts, bits = branches_of(groups->tnts, &counts);
	accumulate(&bits, &counts);
	groups->bits = bits | _mm512_sllv_epi64(state->tnt, counts);
	groups->branches = state->branches + counts;
	state->tnt = last_lane(groups->bits);
	state->branches = last_lane(groups->branches);
}

static INLINE_WITH_AVX512 void add_tips(struct packer_lanes *state, struct packet_groups *groups)
{
	groups->others = tip_packets(groups, &state->last_ip);
	groups->cuts = groups->has_tip;
}

/* A time that was left out lies between the same multiples as the last that was written. */
static INLINE_WITH_AVX512 void choose_times(struct packer_lanes *state, struct packet_groups *groups)
{
	__m512i earlier_branches = previous(groups->has_time, groups->branches, &state->read_branches);
	__mmask8 has_packet = dates_packet(groups);
	groups->has_time = has_packet |
			   _mm512_mask_cmpge_epu64_mask(groups->has_time, groups->tscs ^ groups->earlier_tscs,
							EACH_LANE(NOTABLE_TICKS)) |
			   _mm512_mask_cmpge_epu64_mask(groups->has_time, groups->branches ^ earlier_branches,
							EACH_LANE(NOTABLE_BRANCHES));
	groups->cuts |= groups->has_time;
	groups->moves_branch = groups->has_time & ~has_packet;
}

static INLINE_WITH_AVX512 void add_times(struct packer_lanes *state, struct packet_groups *groups)
{
	__m512i branches = groups->branches;
	add_cyc_packets(&groups->others, groups->has_time,
			_mm512_sub_epi64(groups->tscs, previous(groups->has_time, groups->tscs, &state->timed_tsc)));
	__m512i untimed = branches - previous(groups->has_time, branches, &state->timed_branches);
	groups->moves_branch =
		_mm512_mask_cmpgt_epi64_mask(_mm512_mask_cmpgt_epi64_mask(groups->moves_branch, untimed, EACH_LANE(1)),
					     branches, previous(groups->cuts, branches, &state->cut_branches));
}

/* Where no packet cuts them short, full TNTs are written for all but the last one to six branches. */
static INLINE_WITH_AVX512 void count_written(struct packet_groups *groups, __m512i *last_cut, bool has_cyc)
{
	__m512i branches = groups->branches;
	__m512i at_cut = _mm512_mask_sub_epi64(branches, has_cyc ? groups->moves_branch : 0, branches, EACH_LANE(1));
	__m512i from = previous(groups->cuts, at_cut, last_cut);
	__m512i full = _mm512_mullo_epi16(divide_by_6(_mm512_subs_epu16(branches - from, EACH_LANE(1))),
					  EACH_LANE(LOOSE_TNT_BITS));
	groups->written = _mm512_mask_mov_epi64(from + full, groups->cuts, at_cut);
}

static INLINE_WITH_AVX512 uint8_t *put_groups(struct packer_lanes *state, const struct packet_groups *groups,
					      uint8_t *out)
{
	__m512i written = groups->written;
	struct lane_bytes tnts = tnt_packets(_mm512_srlv_epi64(groups->bits, groups->branches - written),
					     written - _mm512_alignr_epi64(written, state->written_branches, 7));
	state->written_branches = written;
	return put_lanes(put_lanes(out, tnts, groups->others, 0), tnts, groups->others, 4);
}

#define EACH_STEP(groups) for (struct packet_groups * (groups) = first; (groups) < end; (groups)++)

/* Each stage is one long dependency chain, so it is taken for the whole chunk before the next. */
static INLINE_WITH_AVX512 uint8_t *pack_groups(struct packer_lanes *state, struct packet_groups *first,
					       const struct packet_groups *end, uint8_t *out, bool has_cyc)
{
	EACH_STEP(groups) {
		add_branches(state, groups);
		add_tips(state, groups);
	}
	if (has_cyc) {
		EACH_STEP(groups)
			choose_times(state, groups);
		EACH_STEP(groups)
			add_times(state, groups);
	}
	__m512i last_cut = state->written_branches;
	EACH_STEP(groups)
		count_written(groups, &last_cut, has_cyc);
	EACH_STEP(groups)
		out = put_groups(state, groups, out);
	state->written_branches = last_lane(state->written_branches);
	return out;
}

static INLINE_WITH_AVX512 uint64_t value_of(__m512i lanes)
{
	return _mm_cvtsi128_si64(_mm512_castsi512_si128(lanes));
}

static INLINE_WITH_AVX512 size_t pack_chunks(struct soft_packer *packer, const uint8_t *loose, size_t size,
					     uint8_t **cursor, bool has_cyc)
{
	__m512i first_tsc = EACH_LANE(packer->tsc), written = EACH_LANE(packer->branches - packer->tnt_count);
	struct packer_lanes state = {
		.tnt = EACH_LANE(packer->tnt),
		.branches = EACH_LANE(packer->branches),
		.written_branches = written,
		.last_ip = EACH_LANE(packer->last_ip),
		.cut_branches = written,
		.read_tsc = first_tsc,
		.read_branches = EACH_LANE(packer->timed_branches),
		.timed_tsc = first_tsc,
		.timed_branches = EACH_LANE(packer->timed_branches),
	};
	uint8_t *out = *cursor;
	size_t done = 0;
	struct group_table table;
	for (size_t chunk = 0, at = 0; at >= chunk && size - done >= VECTOR_SIZE + LOOKAHEAD; done += at) {
		chunk = MIN((size - done - LOOKAHEAD) / VECTOR_SIZE * VECTOR_SIZE, (size_t)CHUNK);
		fill_table(&table, loose + done, chunk);
		struct packet_groups steps[CHUNK / MIN_STEP + 1], *end = steps;
		for (at = 0; at < chunk && read_groups(&table, loose + done, at, end); end++) {
			if (has_cyc ? !read_times(&state, end, first_tsc) : end->has_time)
				break;
			at += table.size_of_four[at];
			at += table.size_of_four[at];
		}
		out = pack_groups(&state, steps, end, out, has_cyc);
	}
	packer->tnt = value_of(state.tnt);
	packer->branches = value_of(state.branches);
	packer->tnt_count = packer->branches - value_of(state.written_branches);
	packer->last_ip = value_of(state.last_ip);
	packer->tsc = value_of(state.timed_tsc);
	packer->timed_branches = value_of(state.timed_branches);
	*cursor = out;
	return done;
}

WITH_AVX512 size_t soft_pack_with_avx512(struct soft_packer *packer, const uint8_t *loose, size_t size, uint8_t **out)
{
	const struct soft_settings *settings = packer->settings;
	/* Whether a time gets an MTC, or is enough for a CYC, depends on which of those before it did. */
	if (settings->mtc || (settings->cyc && (least_cycles_of(settings) > 1 || !packer->tsc)))
		return soft_pack_with_bmi2(packer, loose, size, out);
	size_t done = settings->cyc ? pack_chunks(packer, loose, size, out, true)
				    : pack_chunks(packer, loose, size, out, false);
	/* On to the packet that stopped it. */
	return done + soft_pack_with_bmi2(packer, loose + done, MIN(size - done, (size_t)VECTOR_SIZE + LOOKAHEAD), out);
}
