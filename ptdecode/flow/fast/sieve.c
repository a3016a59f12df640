/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/sieve.h"

#include <immintrin.h>

#include "base/macro.h"

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) AVX2

enum {
	BLOCK = 32,
	HALF = BLOCK / 2,
	WIDE_BLOCK = 64,
	WIDE_BLOCKS = 3, /* at a time */
	FULL = SIEVE_ROOM - 2 * WIDE_BLOCK - PSB_SIZE,
	FULL_OF_TIMINGS = SIEVE_TIMING_ROOM - 2 * WIDE_BLOCK,

	CYC_GOES_ON = 4, /* in its first byte; in the others it is the lowest bit */
};

/* By the next nine bits of trace. A size of 0 stops the sieve. */
static struct sieve_rule {
	uint8_t size;
	uint8_t kept;
	uint8_t branches;
	uint8_t needs; /* enum sieve_passes */
} rules[512];

/* `rules` by the first byte alone: the size, the branches, and these flags. */
enum {
	SIZE_MASK = 7,
	BRANCHES_SHIFT = 3,
	IS_EXIT = 0x40,
	IS_FILLER = 0x80,
};
static uint8_t byte_rules[256];

/* For each mask of eight bytes, the places of those that it keeps. */
static uint8_t kept_places[256][8];

static struct sieve_rule rule_for(unsigned bits)
{
	uint8_t opcode = (uint8_t)bits, tip = (uint8_t)usual_address_size(opcode, OPCODE_TIP);
	if (opcode == OPCODE_PAD)
		return (struct sieve_rule){ .size = 1 };
	if (is_short_tnt(opcode))
		return (struct sieve_rule){ .size = 1, .kept = 1, .branches = (uint8_t)short_tnt_count(opcode) };
	if (tip)
		return (struct sieve_rule){ .size = tip, .kept = tip, .branches = 1 };
	if (opcode == OPCODE_MTC)
		return (struct sieve_rule){ .size = 2, .needs = SIEVE_TIMING };
	if ((opcode & OPCODE_CYC) == OPCODE_CYC)
		return (struct sieve_rule){ .size = !(opcode & CYC_GOES_ON) ? 1
						    : bits == opcode        ? 2
									    : 0,
					    .needs = SIEVE_TIMING };
	uint8_t size =
		(uint8_t)(usual_address_size(opcode, OPCODE_TIP_PGD) + usual_address_size(opcode, OPCODE_TIP_PGE));
	return (struct sieve_rule){ .size = size, .kept = size, .needs = SIEVE_EXITS };
}

__attribute__((constructor)) static void fill_tables(void)
{
	for (unsigned bits = 0; bits < ARRAY_LENGTH(rules); bits++)
		rules[bits] = rule_for(bits);

	for (unsigned byte = 0; byte < ARRAY_LENGTH(byte_rules); byte++) {
		struct sieve_rule rule = rules[byte];
		byte_rules[byte] = (uint8_t)(rule.size | rule.branches << BRANCHES_SHIFT |
					     (rule.size && rule.needs & SIEVE_EXITS ? IS_EXIT : 0) |
					     (rule.size && !rule.kept ? IS_FILLER : 0));
	}

	for (unsigned mask = 0; mask < ARRAY_LENGTH(kept_places); mask++)
		for (unsigned rest = mask, count = 0; rest; rest &= rest - 1)
			kept_places[mask][count++] = (uint8_t)__builtin_ctz(rest);
}

static void sift_packets(struct sieve *shared)
{
	struct sieve sieve = *shared;
	while (sieve.size < FULL && sieve.timing_count < FULL_OF_TIMINGS && sieve.next < sieve.end) {
		uint64_t bytes = load_64(sieve.next);
		struct sieve_rule rule = rules[bytes % ARRAY_LENGTH(rules)];
		if (UNLIKELY(!rule.size) && is_long_tnt(bytes))
			rule = (struct sieve_rule){ LONG_TNT_SIZE, LONG_TNT_SIZE,
						    (uint8_t)(63 - __builtin_clzll(bytes >> 16)), SIEVE_LONG_TNTS };
		if (!rule.size || rule.needs & ~sieve.passes)
			break;
		if (sieve.timings) {
			sieve.timings[sieve.timing_count] =
				(struct fine_timing){ sieve.branch, { (uint8_t)bytes, (uint8_t)(bytes >> 8) } };
			sieve.timing_count += rule.needs & SIEVE_TIMING;
			sieve.branch += rule.branches;
		}
		memcpy(sieve.out + sieve.size, &bytes, sizeof(bytes));
		sieve.size += rule.kept;
		sieve.next += rule.size;
	}
	*shared = sieve;
}

typedef uint8_t octets __attribute__((vector_size(BLOCK)));

#define IN_BOTH_HALVES(...) ((octets){ __VA_ARGS__, __VA_ARGS__ })
#define MASK_OF(comparison) ((uint32_t)_mm256_movemask_epi8((__m256i)(comparison)))

/* A place within a half has this added, so that one beyond the half has its top bit set and looks up 0. */
#define PLACE_BIAS 0x70

INLINE octets look_up(octets table, octets places)
{
	return (octets)_mm256_shuffle_epi8((__m256i)table, (__m256i)places);
}

INLINE octets greater(octets a, octets b)
{
	return (octets)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

/* What each byte of a block would be if a packet started there. */
struct block_packets {
	octets sizes; /* as in `rules` */
	octets is_timing;
	octets is_filler;
	octets branches; /* but for a long TNT */
};

/* All ones or none, for each of enum sieve_passes. */
struct block_passes {
	octets timing, long_tnts, exits;
};

INLINE struct block_packets classify(const uint8_t *block, const struct block_passes *passes, bool is_general)
{
	octets bytes = (octets)_mm256_loadu_si256((const __m256i *)block);
	octets second = (octets)_mm256_loadu_si256((const __m256i *)(block + 1));
	octets low = bytes & 15, high = (octets)_mm256_srli_epi16((__m256i)bytes, 4) & 15;

	octets even = look_up(IN_BOTH_HALVES(1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0), low);
	octets tip =
		look_up(IN_BOTH_HALVES(0, 0, 3, 0, 5, 0, 7, 0, 7, 0, 0, 0, 0, 0, 0, 0), high) & (low == OPCODE_TIP);
	octets cyc = look_up(IN_BOTH_HALVES(0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2), low);
	octets timing = ((cyc & ~((second & 1) + (second & 1))) | ((bytes == OPCODE_MTC) & 2)) & passes->timing;
	octets bits = greater(look_up(IN_BOTH_HALVES(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2), low),
			      look_up(IN_BOTH_HALVES(0, 3, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 6), high));

	struct block_packets packets = {
		.sizes = (even & ~(bytes == OPCODE_EXTENDED)) | tip | timing,
		.is_timing = timing != 0,
		.is_filler = (timing != 0) | (bytes == OPCODE_PAD),
		.branches = (bits & -even) | (tip & 1),
	};
	if (is_general) {
		octets exit = look_up(IN_BOTH_HALVES(0, 0, 3, 3, 5, 5, 7, 7, 7, 7, 0, 0, 0, 0, 0, 0), high);
		packets.sizes |= exit & (low == OPCODE_TIP_PGD) & passes->exits;
		packets.sizes |=
			(bytes == OPCODE_EXTENDED) & (second == SECOND_OF_LONG_TNT) & LONG_TNT_SIZE & passes->long_tnts;
	}
	return packets;
}

/*
 * The bytes at which packets start, given the place of the first, which moves on to the next block. Each byte points
 * past its packet. Pointers over 2, 4, 8 and 16 packets follow from those, and each byte searches for itself with them.
 */
INLINE octets find_starts(octets sizes, __m128i *first)
{
	const octets places = IN_BOTH_HALVES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) + PLACE_BIAS;
	octets leaps[5] = { places + sizes };
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		leaps[i + 1] = greater(look_up(leaps[i], leaps[i]), leaps[i]);

	__m256i exits = (__m256i)(leaps[4] - HALF);
	__m128i second = _mm_shuffle_epi8(_mm256_castsi256_si128(exits), *first);
	octets reached = (octets)_mm256_set_m128i(second, *first);
	*first = _mm_shuffle_epi8(_mm256_extracti128_si256(exits, 1), second);

#pragma GCC unroll 4
	for (int i = 3; i >= 0; i--) {
		octets further = look_up(leaps[i], reached);
		reached = greater(reached, further & (greater(further, places) == places));
	}
	return reached == places;
}

INLINE uint8_t *copy_kept(uint8_t *out, const uint8_t *block, uint32_t kept)
{
#pragma GCC unroll 4
	for (int i = 0; i < BLOCK; i += 8) {
		uint8_t mask = (uint8_t)(kept >> i);
		_mm_storeu_si64(out, _mm_shuffle_epi8(_mm_loadu_si64(block + i), _mm_loadu_si64(kept_places[mask])));
		out += __builtin_popcount(mask);
	}
	return out;
}

/* For each byte, the sum of it and those before. */
INLINE octets running_sums(octets counts)
{
	counts += (octets)_mm256_slli_si256((__m256i)counts, 1);
	counts += (octets)_mm256_slli_si256((__m256i)counts, 2);
	counts += (octets)_mm256_slli_si256((__m256i)counts, 4);
	counts += (octets)_mm256_slli_si256((__m256i)counts, 8);
	__m256i totals = _mm256_shuffle_epi8((__m256i)counts, _mm256_set1_epi8(HALF - 1));
	return counts + (octets)_mm256_permute2x128_si256(totals, totals, 0x08);
}

/* Lists the timing packets that start at the bytes in `timings`, and counts the branches in the first `size` bytes. */
INLINE void list_timings(struct sieve *sieve, const uint8_t *block, uint32_t timings, octets branches, unsigned size)
{
	uint8_t before[BLOCK + 1];
	before[0] = 0;
	_mm256_storeu_si256((__m256i *)(before + 1), (__m256i)running_sums(branches));
	for (; timings; timings &= timings - 1) {
		unsigned at = (unsigned)__builtin_ctz(timings);
		struct fine_timing *timing = &sieve->timings[sieve->timing_count++];
		timing->branch = sieve->branch + before[at];
		memcpy(timing->bytes, block + at, sizeof(timing->bytes));
	}
	sieve->branch += before[size];
}

INLINE octets all_if(bool condition)
{
	return (octets)_mm256_set1_epi8(condition ? -1 : 0);
}

/* Does what sift_packets() does, 32 bytes at a time, and leaves the last few bytes to it. */
INLINE void sift_blocks(struct sieve *shared, bool lists, bool is_general)
{
	struct sieve sieve = *shared;
	const struct block_passes passes = { all_if(sieve.passes & SIEVE_TIMING),
					     all_if(sieve.passes & SIEVE_LONG_TNTS),
					     all_if(sieve.passes & SIEVE_EXITS) };
	const uint8_t *block = sieve.next, *full = sieve.out + FULL;
	uint8_t *out = sieve.out + sieve.size;
	__m128i first = _mm_set1_epi8(PLACE_BIAS);
	uint64_t dropped = 0;

	for (;; block += BLOCK) {
		struct block_packets packets = classify(block, &passes, is_general);
		octets is_start = find_starts(packets.sizes, &first);
		uint32_t starts = MASK_OF(is_start), timings = starts & MASK_OF(packets.is_timing);
		uint32_t filler = starts & MASK_OF(packets.is_filler), stops = starts & MASK_OF(packets.sizes == 0);
		dropped = dropped >> BLOCK | filler | (uint64_t)(filler & MASK_OF(packets.sizes == 2)) << 1;

		if (UNLIKELY(stops || sieve.end - block < 2 * BLOCK || out >= full ||
			     (lists && sieve.timing_count >= FULL_OF_TIMINGS))) {
			unsigned stop = (unsigned)(stops ? __builtin_ctz(stops) : 31 - __builtin_clz(starts));
			if (lists)
				list_timings(&sieve, block, timings % (1U << stop), packets.branches & is_start, stop);
			sieve.size = (size_t)(copy_kept(out, block, ~(uint32_t)dropped % (1U << stop)) - sieve.out);
			sieve.next = block + stop;
			*shared = sieve;
			return;
		}
		if (lists)
			list_timings(&sieve, block, timings, packets.branches & is_start, BLOCK);
		out = copy_kept(out, block, ~(uint32_t)dropped);
	}
}

static AVX2 void sift_with_avx2(struct sieve *sieve)
{
	if (sieve->timings)
		sift_blocks(sieve, true, false);
	else if (sieve->passes & ~SIEVE_TIMING)
		sift_blocks(sieve, false, true);
	else
		sift_blocks(sieve, false, false);
}

#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,bmi,bmi2")))
#define WIDE_INLINE static inline __attribute__((always_inline)) AVX512

typedef uint8_t wide_octets __attribute__((vector_size(WIDE_BLOCK)));

WIDE_INLINE wide_octets wide_places(void)
{
	const uint64_t first = 0x0706050403020100, step = 0x0808080808080808;
	return (wide_octets)((__v8du){ 0, 1, 2, 3, 4, 5, 6, 7 } * step + first);
}

/* In a table of 128. */
WIDE_INLINE wide_octets wide_look_up(wide_octets lower, wide_octets upper, wide_octets places)
{
	return (wide_octets)_mm512_permutex2var_epi8((__m512i)lower, (__m512i)places, (__m512i)upper);
}

/* 0 where `mask` has none. */
WIDE_INLINE wide_octets wide_pick(uint64_t mask, wide_octets table, wide_octets places)
{
	return (wide_octets)_mm512_maskz_permutexvar_epi8(mask, (__m512i)places, (__m512i)table);
}

WIDE_INLINE uint64_t are_equal(wide_octets a, wide_octets b)
{
	return _mm512_cmpeq_epi8_mask((__m512i)a, (__m512i)b);
}

WIDE_INLINE wide_octets wide_all(uint8_t value)
{
	return (wide_octets)_mm512_set1_epi8((char)value);
}

WIDE_INLINE uint64_t have_any(wide_octets values, uint8_t bits)
{
	return _mm512_test_epi8_mask((__m512i)values, (__m512i)wide_all(bits));
}

WIDE_INLINE wide_octets wide_choose(uint64_t mask, wide_octets where_set, wide_octets elsewhere)
{
	return (wide_octets)_mm512_mask_blend_epi8(mask, (__m512i)elsewhere, (__m512i)where_set);
}

/* `byte_rules`, with 0 for the packets that this sieve does not pass. */
struct wide_rules {
	wide_octets quarters[4];
};

WIDE_INLINE struct wide_rules wide_rules_for(unsigned passes)
{
	struct wide_rules table;
	for (int i = 0; i < 4; i++) {
		wide_octets all = (wide_octets)_mm512_loadu_si512(byte_rules + i * WIDE_BLOCK);
		uint64_t is_pad = i == OPCODE_PAD;
		uint64_t stops = (passes & SIEVE_TIMING ? 0 : have_any(all, IS_FILLER) & ~is_pad) |
				 (passes & SIEVE_EXITS ? 0 : have_any(all, IS_EXIT));
		table.quarters[i] = wide_choose(stops, wide_all(0), all);
	}
	return table;
}

/* 64 bytes, and what each would be if a packet started there. */
struct wide_block {
	wide_octets bytes, second;
	wide_octets rules;
	wide_octets sizes;
	uint64_t starts; /* the bytes at which one does */
};

WIDE_INLINE uint64_t first_bits(ptrdiff_t count)
{
	return _bzhi_u64(UINT64_MAX, (unsigned)MIN(MAX(count, 0), WIDE_BLOCK));
}

/* No packet starts past the first `left` bytes, but one may end there. */
WIDE_INLINE struct wide_block classify_wide(const uint8_t *at, ptrdiff_t left, const struct wide_rules *table,
					    bool passes_long_tnts)
{
	struct wide_block block;
	uint64_t may_start = UINT64_MAX;
	__builtin_prefetch(at + 4 * WIDE_BLOCKS * WIDE_BLOCK);
	if (LIKELY(left >= WIDE_BLOCK)) {
		block.bytes = (wide_octets)_mm512_loadu_si512(at);
		block.second = (wide_octets)_mm512_loadu_si512(at + 1);
	} else {
		may_start = first_bits(left);
		block.bytes = (wide_octets)_mm512_maskz_loadu_epi8(first_bits(left + PSB_SIZE), at);
		block.second = (wide_octets)_mm512_maskz_loadu_epi8(may_start, at + 1);
	}
	block.rules = wide_choose(_mm512_movepi8_mask((__m512i)block.bytes),
				  wide_look_up(table->quarters[2], table->quarters[3], block.bytes),
				  wide_look_up(table->quarters[0], table->quarters[1], block.bytes));

	uint64_t is_long_cyc = are_equal((block.bytes & (OPCODE_CYC | CYC_GOES_ON)) + (block.second & 1),
					 wide_all((OPCODE_CYC | CYC_GOES_ON) + 1));
	block.sizes = wide_choose(may_start & ~is_long_cyc, block.rules & SIZE_MASK, wide_all(0));
	if (passes_long_tnts)
		block.sizes = wide_choose(
			may_start & are_equal((block.bytes ^ OPCODE_EXTENDED) | (block.second ^ SECOND_OF_LONG_TNT),
					      wide_all(0)),
			wide_all(LONG_TNT_SIZE), block.sizes);
	return block;
}

#define EACH_BLOCK(b) _Pragma("GCC unroll 4") for (int(b) = 0; (b) < WIDE_BLOCKS; (b)++)

/* In each 16 bytes, as look_up(). */
WIDE_INLINE wide_octets near_look_up(wide_octets table, wide_octets places)
{
	return (wide_octets)_mm512_shuffle_epi8((__m512i)table, (__m512i)places);
}

/*
 * Sets each block's `starts`, given the place of the first, which moves on past the blocks. Those after a packet of
 * size 0 mean nothing. It is one long dependency chain, so several blocks take each link of it together.
 *
 * No packet is longer than a word of eight bytes, so one starts in each word. First each byte finds out, as if a packet
 * started there, which others would start in its word and where the first in the next word would. Those hops then lead
 * from the block's first packet into each word.
 */
WIDE_INLINE void find_wide_starts(struct wide_block *blocks, wide_octets *first)
{
	/* A place within a word has this added, so that one beyond the word has its top bit set and looks up 0. */
	const uint8_t bias = 0x80 - 8;
	const wide_octets places = wide_places(), to_own_word = ~places & 8;
	wide_octets hops[WIDE_BLOCKS], starts[WIDE_BLOCKS], entries[WIDE_BLOCKS];
	EACH_BLOCK(b) {
		hops[b] = (places & 7) + bias + blocks[b].sizes;
		starts[b] = (wide_octets)_mm512_set1_epi64((long long)0x8040201008040201);
	}
#pragma GCC unroll 3
	for (int i = 0; i < 3; i++) {
		EACH_BLOCK(b) {
			wide_octets next = hops[b] ^ to_own_word;
			starts[b] |= near_look_up(starts[b], next);
			hops[b] = (wide_octets)_mm512_max_epu8((__m512i)hops[b], (__m512i)near_look_up(hops[b], next));
		}
	}

	/* Hops over 1, 2, 4 and 8 words. Byte n of `entries` takes those that add up to n. */
	wide_octets leaps[4][WIDE_BLOCKS];
	EACH_BLOCK(b)
		leaps[0][b] = hops[b] + ((places & 0xf8) - bias);
#pragma GCC unroll 3
	for (int i = 0; i < 3; i++)
		EACH_BLOCK(b)
			leaps[i + 1][b] = wide_pick(UINT64_MAX, leaps[i][b], leaps[i][b]);
	EACH_BLOCK(b)
		entries[b] = TAKE_AND_SET(*first, wide_pick(UINT64_MAX, leaps[3][b], *first));
#pragma GCC unroll 3
	for (int i = 0; i < 3; i++)
		EACH_BLOCK(b)
			entries[b] = (wide_octets)_mm512_mask_permutexvar_epi8(
				(__m512i)entries[b], (uint8_t)(0xf0ccaa >> 8 * i), (__m512i)entries[b],
				(__m512i)leaps[i][b]);
	EACH_BLOCK(b) {
		blocks[b].starts = ((__v8du)wide_pick(UINT64_MAX, starts[b], entries[b]))[0];
		/* Or the compiler would put off each block's chain until the block before has been kept. */
		__asm__ volatile("" : "+r"(blocks[b].starts));
	}
}

/* As list_timings(), for all the packets in `starts`. */
WIDE_INLINE void list_wide_timings(struct sieve *sieve, const struct wide_block *block, uint64_t starts,
				   uint64_t timings)
{
	const wide_octets places = wide_places();
	wide_octets branches = wide_choose(
		starts, (wide_octets)_mm512_srli_epi16((__m512i)block->rules, BRANCHES_SHIFT) & 7, wide_all(0));
	wide_octets sums = branches + (wide_octets)_mm512_bslli_epi128((__m512i)branches, 1);
	sums += (wide_octets)_mm512_bslli_epi128((__m512i)sums, 2);
	sums += (wide_octets)_mm512_bslli_epi128((__m512i)sums, 4);
	sums += (wide_octets)_mm512_bslli_epi128((__m512i)sums, 8);
	sums += wide_pick(0xffff0000ffff0000, sums, (places & 32) + 15);

	/* The sum of both halves may not fit a byte, so the first's is added to the wider numbers. */
	wide_octets first_half = wide_pick(0xffffffff00000000, sums, wide_all(31));
	wide_octets timing_places = (wide_octets)_mm512_maskz_compress_epi8(timings, (__m512i)places);
	_Static_assert(sizeof(struct fine_timing) == 8 && offsetof(struct fine_timing, bytes) == 4,
		       "as put together below");
	const uint64_t each = 0x0101010101010101;
	unsigned count = (unsigned)__builtin_popcountll(timings), done = 0;
	wide_octets which = places >> 3;
	do {
		wide_octets at = wide_pick(UINT64_MAX, timing_places, which);
		wide_octets packets = wide_pick(each << 4, block->bytes, at) | wide_pick(each << 5, block->second, at);
		__v8du listed = (__v8du)(packets | wide_pick(each, sums, at)) +
				(__v8du)wide_pick(each, first_half, at) + sieve->branch;
		_mm512_storeu_si512(sieve->timings + sieve->timing_count + done, (__m512i)listed);
		which += 8;
	} while ((done += 8) < count);
	sieve->timing_count += count;
	sieve->branch += sums[31] + sums[63];
}

/* False when the sieve ends in this block. `ends_filler` is 1 when a block starts with the second byte of an MTC or
 * CYC. */
WIDE_INLINE bool keep_from_block(struct sieve *sieve, const struct wide_block *block, uint64_t *ends_filler, bool lists)
{
	uint64_t starts = block->starts, stops = starts & are_equal(block->sizes, wide_all(0)), taken = UINT64_MAX;
	unsigned size = WIDE_BLOCK;
	if (UNLIKELY(stops || sieve->size >= FULL || (lists && sieve->timing_count >= FULL_OF_TIMINGS))) {
		size = (unsigned)(stops ? __builtin_ctzll(stops) : 63 - __builtin_clzll(starts));
		starts &= taken = first_bits(size);
	}

	uint64_t filler = starts & have_any(block->rules, IS_FILLER), pairs = filler & have_any(block->rules, 2);
	uint64_t kept = taken & ~(filler | pairs << 1 | *ends_filler);
	*ends_filler = pairs >> 63;
	if (lists)
		list_wide_timings(sieve, block, starts, filler & have_any(block->bytes, UINT8_MAX));
	_mm512_storeu_si512(sieve->out + sieve->size, _mm512_maskz_compress_epi8(kept, (__m512i)block->bytes));
	sieve->size += (size_t)__builtin_popcountll(kept);
	sieve->next += size;
	return size == WIDE_BLOCK;
}

/* As sift_blocks(), with blocks of 64 bytes and to the end. */
WIDE_INLINE void sift_wide_blocks(struct sieve *shared, bool lists, bool passes_long_tnts)
{
	struct sieve sieve = *shared;
	const struct wide_rules table = wide_rules_for(sieve.passes);
	wide_octets first = wide_all(0);
	uint64_t ends_filler = 0;
	for (bool goes_on = true; goes_on;) {
		struct wide_block blocks[WIDE_BLOCKS];
		EACH_BLOCK(b)
			blocks[b] = classify_wide(sieve.next + b * WIDE_BLOCK, sieve.end - sieve.next - b * WIDE_BLOCK,
						  &table, passes_long_tnts);
		find_wide_starts(blocks, &first);
		EACH_BLOCK(b)
			goes_on = goes_on && keep_from_block(&sieve, &blocks[b], &ends_filler, lists);
	}
	*shared = sieve;
}

static AVX512 void sift_with_avx512(struct sieve *sieve)
{
	if (sieve->timings)
		sift_wide_blocks(sieve, true, false);
	else if (sieve->passes & SIEVE_LONG_TNTS)
		sift_wide_blocks(sieve, false, true);
	else
		sift_wide_blocks(sieve, false, false);
}

void sieve_run(struct sieve *sieve, enum flow_vectors vectors)
{
	if (vectors == FLOW_VECTORS_AVX512)
		sift_with_avx512(sieve);
	else if (vectors == FLOW_VECTORS_AVX2 && sieve->end - sieve->next >= BLOCK)
		sift_with_avx2(sieve);
	sift_packets(sieve);
}
