/* SPDX-License-Identifier: MIT */
/*
 * The inner loop for eight lanes at a time. It takes the steps of stepper.c, in under half the instructions.
 * Memory is reached one lane at a time: gathers are slower than that on most processors.
 */
#include <immintrin.h>
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/lane.h"

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) AVX2
#define EACH_LANE(i) _Pragma("GCC unroll 8") for (unsigned(i) = 0; (i) < VECTOR_LANES; (i)++)

typedef uint32_t words __attribute__((vector_size(32))); /* one for each lane */
typedef int32_t signed_words __attribute__((vector_size(32)));

/* A vector that single lanes can be read from too. */
union narrow {
	words all;
	uint32_t of[VECTOR_LANES];
};

/* A pointer for each lane, in the order that AVX2's unpacking gives. */
union wide {
	__m256i half[2];
	void *at[VECTOR_LANES];
};

#define WIDE_OF(wide, i) ((wide).at[((i)&1) | ((i)&2) << 1 | ((i)&4) >> 1])

/* The fields of eight lanes, side by side. */
struct group {
	union wide next;
	union wide log;
	union wide skips_timing; /* all ones or none */
	union narrow ip_low, ip_high;
	union narrow token_low, token_high;
	union narrow salt;  /* its upper half */
	union narrow entry; /* in bytes, into the table */
	union narrow top;   /* in bytes, from the start of the walkers */
	union narrow node;
	union narrow below_peak;
	union narrow fall;
	union narrow instructions; /* since the lane was loaded */
	union narrow busy;         /* all ones, or none in a lane that only fills the group up and stays where it is */

	/* What one stage of a step leaves for the next. */
	words left_over;
	words bytes_low, bytes_high;
};

/* In a smaller table, enough entries are in the processor's cache that asking for them early only costs time. */
enum {
	PREFETCHED_TABLE_BITS = 19
};

struct loop {
	const char *table;
	char *walkers;
	unsigned shift;
	bool prefetches;
};

static void load_lane(const struct loop *loop, struct group *group, unsigned i, const struct lane *lane)
{
	WIDE_OF(group->next, i) = (void *)(lane->next + (lane->token == TOKEN_OTHER));
	WIDE_OF(group->log, i) = lane->log;
	group->ip_low.of[i] = (uint32_t)lane->last_ip;
	group->ip_high.of[i] = (uint32_t)(lane->last_ip >> 32);
	group->token_low.of[i] = (uint32_t)lane->token;
	group->token_high.of[i] = (uint32_t)(lane->token >> 32);
	group->salt.of[i] = (uint32_t)(lane->salt >> 32);
	group->entry.of[i] = (lane->hash >> loop->shift) * sizeof(struct transition);
	group->top.of[i] = (uint32_t)((char *)lane->top - loop->walkers);
	group->node.of[i] = *lane->top;
	group->below_peak.of[i] = lane->below_peak;
	group->fall.of[i] = lane->fall;
	group->instructions.of[i] = 0;
}

static void store_lane(const struct loop *loop, const struct group *group, unsigned i, struct lane *lane)
{
	/* The loop takes the first byte of any other packet for a TNT, which no transition has. */
	uint64_t token = (uint64_t)group->token_high.of[i] << 32 | group->token_low.of[i];
	bool is_other = token == TOKEN_OTHER || (token_is_tnt(token) && !is_short_tnt((uint8_t)token));
	lane->next = (const uint8_t *)WIDE_OF(group->next, i) - is_other;
	lane->token = is_other ? TOKEN_OTHER : token;
	lane->log = WIDE_OF(group->log, i);
	lane->last_ip = (uint64_t)group->ip_high.of[i] << 32 | group->ip_low.of[i];
	lane->top = (node_id *)(loop->walkers + group->top.of[i]);
	lane->below_peak = group->below_peak.of[i];
	lane->fall = group->fall.of[i];
	lane->hash = transition_hash(*lane->top, lane->token);
	lane->instructions += group->instructions.of[i];
}

INLINE words greater(words a, words b)
{
	return (words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

/* Looks each lane's lowest byte up in a table whose first entry is 0. */
#define LOOK_UP(indices, ...) \
	((words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)(__v16qi){ __VA_ARGS__ }), (__m256i)(indices)))

INLINE void advance(union wide *pointers, words bytes)
{
	pointers->half[0] += _mm256_unpacklo_epi32((__m256i)bytes, _mm256_setzero_si256());
	pointers->half[1] += _mm256_unpackhi_epi32((__m256i)bytes, _mm256_setzero_si256());
}

INLINE __m256i spread_64(const void *address)
{
	long long value;
	memcpy(&value, address, sizeof(value));
	return _mm256_set1_epi64x(value);
}

/* The eight bytes at each of four pointers. */
INLINE __m256i load_four(void *const *pointers)
{
	return _mm256_blend_epi32(_mm256_blend_epi32(spread_64(pointers[0]), spread_64(pointers[1]), 0x0c),
				  _mm256_blend_epi32(spread_64(pointers[2]), spread_64(pointers[3]), 0xc0), 0xf0);
}

#define EVEN_WORDS(a, b) ((words)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0x88))
#define ODD_WORDS(a, b) ((words)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0xdd))

/* For each byte: the size of the padding or timing packet that would start there, or 0. */
INLINE __m256i noise_sizes(__m256i trace, __m256i skips_timing)
{
	typedef int8_t octets __attribute__((vector_size(32)));
	octets bytes = (octets)trace, lacks_more = (bytes & 1) == 0;

	/* A comparison gives -1, so these are sizes negated. */
	octets is_cyc = (bytes & OPCODE_CYC) == OPCODE_CYC;
	octets has_second = (bytes & 7) == 7;
	octets has_third = has_second & ~(octets)_mm256_srli_epi64((__m256i)lacks_more, 8);
	octets is_longer = has_third & ~(octets)_mm256_srli_epi64((__m256i)lacks_more, 16);
	octets is_mtc = bytes == OPCODE_MTC;
	octets timing = (is_cyc + has_second + has_third + is_mtc + is_mtc) & ~is_longer & (octets)skips_timing;
	return (__m256i)(-(timing + (bytes == OPCODE_PAD)));
}

/* How many of each first seven bytes mean nothing. Each byte points past its packet, and the pointers are chased. */
INLINE __m256i noise_length(__m256i bytes, __m256i skips_timing)
{
	const __m256i places =
		_mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
	__m256i after = _mm256_add_epi8(places, noise_sizes(bytes, skips_timing));
	after = _mm256_blendv_epi8(after, places, _mm256_cmpgt_epi8(after, places | _mm256_set1_epi8(7)));
	after = _mm256_shuffle_epi8(after, after);
	after = _mm256_shuffle_epi8(after, after);
	after = _mm256_shuffle_epi8(after, after);
	return after & _mm256_set1_epi64x(7);
}

INLINE void pass_noise(struct group *group)
{
	group->next.half[0] += noise_length(load_four(group->next.at), group->skips_timing.half[0]);
	group->next.half[1] += noise_length(load_four(group->next.at + 4), group->skips_timing.half[1]);
}

INLINE void read_trace(struct group *group)
{
	__m256i first = load_four(group->next.at), second = load_four(group->next.at + 4);
	group->bytes_low = EVEN_WORDS(first, second);
	group->bytes_high = ODD_WORDS(first, second);
}

INLINE words replace_low_bits(words old, words new, words count)
{
	words kept = (words)_mm256_sllv_epi32(_mm256_set1_epi32(-1), (__m256i)count);
	return (old & kept) | (new & ~kept);
}

INLINE void find_tokens(struct group *group)
{
	words low = group->bytes_low, high = group->bytes_high;
	words uses_packet = group->left_over == 0;
	words opcode = low & 0xff & uses_packet;
	words form = opcode >> IP_FORM_SHIFT & ((opcode & OPCODE_IP_MASK) == OPCODE_TIP);
	words payload_size = LOOK_UP(form, 0, 2, 4, 6, 6);
	words is_tip = (signed_words)payload_size > 0;

	words ip_low = replace_low_bits(group->ip_low.all, low >> 8 | high << 24, payload_size << 3);
	words ip_high = replace_low_bits(group->ip_high.all, (words)((signed_words)(high << 8) >> 16),
					 LOOK_UP(form, 0, 0, 0, 32, 16));
	group->ip_low.all = ip_low;
	group->ip_high.all = ip_high;
	advance(&group->next, payload_size - uses_packet);

	/* A token of 0 would match an empty entry. */
	words plain = greater(opcode | group->left_over, (words)_mm256_set1_epi32(1));
	group->token_low.all = (words)_mm256_blendv_epi8((__m256i)plain, (__m256i)ip_low, (__m256i)is_tip);
	group->token_high.all = (ip_high ^ group->salt.all) & is_tip;
}

INLINE void find_entries(const struct loop *loop, struct group *group)
{
	words hash = TRANSITION_HASH(group->node.all, group->token_low.all, group->token_high.all);
	group->entry.all = (hash >> loop->shift) * (uint32_t)sizeof(struct transition);
}

INLINE const struct transition *entry_of(const struct loop *loop, const struct group *group, unsigned i)
{
	return (const struct transition *)(loop->table + group->entry.of[i]);
}

INLINE node_id *top_of(const struct loop *loop, const struct group *group, unsigned i)
{
	return (node_id *)(loop->walkers + group->top.of[i]);
}

/* Returns the head of a lane's entry. Its tail is copied before it is known to fit, while its address is at hand. */
INLINE __m128i start_taking(const struct loop *loop, struct group *group, unsigned i, enum flow_detail detail)
{
	const struct transition *entry = entry_of(loop, group, i);
	__m128i head = _mm_load_si128((const __m128i *)entry);
	copy_to_stack(top_of(loop, group, i), entry);
	if (detail != FLOW_TOTALS)
		((struct step *)WIDE_OF(group->log, i))->passage = entry->passage;
	return head;
}

/*
 * Takes all eight transitions; or none, and returns the lanes whose transition is not at its place. No later stage may
 * read the entries, since a miss in another group can move them.
 */
INLINE unsigned take(const struct loop *loop, struct group *group, enum flow_detail detail)
{
	/* The first four words of a transition: its token's halves, `from`, and the four small fields. */
	__m256i heads[4];
	EACH_LANE(i)
		if (i < 4)
			heads[i] = _mm256_set_m128i(start_taking(loop, group, i + 4, detail),
						    start_taking(loop, group, i, detail));
	__m256i tokens[2] = { _mm256_unpacklo_epi64(heads[0], heads[1]), _mm256_unpacklo_epi64(heads[2], heads[3]) };
	__m256i rests[2] = { _mm256_unpackhi_epi64(heads[0], heads[1]), _mm256_unpackhi_epi64(heads[2], heads[3]) };

	words found = (EVEN_WORDS(tokens[0], tokens[1]) == group->token_low.all) &
		      (ODD_WORDS(tokens[0], tokens[1]) == group->token_high.all) &
		      (EVEN_WORDS(rests[0], rests[1]) == group->node.all);
	unsigned missed = (unsigned)_mm256_movemask_ps((__m256)(~found & group->busy.all));
	if (UNLIKELY(missed))
		return missed;

	words fields = ODD_WORDS(rests[0], rests[1]) & group->busy.all;
	words growth = (words)((signed_words)(fields << 16) >> 24);
	group->instructions.all += fields & 0xff;
	group->top.all += growth * (uint32_t)sizeof(node_id);
	group->below_peak.all = greater(group->below_peak.all, fields >> 16 & 0xff) - growth;
	group->fall.all = greater(group->fall.all, group->below_peak.all);
	group->left_over = fields >> 24 | ~group->busy.all;
	return 0;
}

INLINE void arrive(const struct loop *loop, struct group *group, enum flow_detail detail)
{
	__m256 nodes[VECTOR_LANES];
	EACH_LANE(i) {
		const node_id *top = top_of(loop, group, i);
		nodes[i] = _mm256_broadcast_ss((const float *)top);
		if (detail == FLOW_CALLS)
			((struct step *)WIDE_OF(group->log, i))->arrived = *top;
	}
	__m256 pairs[4];
	EACH_LANE(i)
		if (i < 4)
			pairs[i] = _mm256_blend_ps(nodes[2 * i], nodes[2 * i + 1], 0xaa);
	group->node.all = (words)_mm256_blend_ps(_mm256_blend_ps(pairs[0], pairs[1], 0xcc),
						 _mm256_blend_ps(pairs[2], pairs[3], 0xcc), 0xf0);
	if (detail != FLOW_TOTALS)
		advance(&group->log, group->busy.all & (uint32_t)sizeof(struct step));
}

/* False when a lane is no longer walking. */
static AVX2 bool step_missed(const struct loop *loop, struct group *group, struct lane *lanes, unsigned missed)
{
	EACH_LANE(i)
		*top_of(loop, group, i) = group->node.of[i];
	for (; missed; missed &= missed - 1) {
		unsigned i = (unsigned)__builtin_ctz(missed);
		store_lane(loop, group, i, &lanes[i]);
		lane_step_missed(&lanes[i]);
		load_lane(loop, group, i, &lanes[i]);
		if (lanes[i].walker->state != WALKING)
			return false;
	}
	return true;
}

/*
 * A step is one long chain, with a look-up at its end that may have to wait for memory. So the groups are staggered:
 * one starts its step while the one before finishes, and the entries of the one before that are asked for.
 */
INLINE void run(const struct loop *shared, struct group *groups, struct lane *lanes, size_t count,
		enum flow_detail detail, bool skip_noise)
{
	const struct loop loop = *shared;
	struct group *group = groups, *unfinished = NULL, *finished = groups;

	for (size_t turns = BURST * count; turns || unfinished;) {
		struct group *started = NULL;
		if (LIKELY(turns && group != unfinished)) {
			unsigned missed = take(&loop, group, detail);
			turns--;
			if (LIKELY(!missed))
				started = group;
			else if (!step_missed(shared, group, lanes + (group - groups) * VECTOR_LANES, missed))
				turns = 0;
			if (skip_noise && started)
				pass_noise(group);
			group = group + 1 == groups + count ? groups : group + 1;
		}
		if (loop.prefetches)
			EACH_LANE(i)
				__builtin_prefetch(entry_of(&loop, finished, i));
		if (LIKELY(unfinished)) {
			arrive(&loop, unfinished, detail);
			read_trace(unfinished);
			find_tokens(unfinished);
			find_entries(&loop, unfinished);
			finished = unfinished;
		}
		unfinished = started;
	}
}

INLINE void run_at_detail(const struct loop *loop, struct group *groups, struct lane *lanes, size_t count,
			  enum flow_detail detail, bool skip_noise)
{
	if (detail == FLOW_TOTALS)
		run(loop, groups, lanes, count, FLOW_TOTALS, skip_noise);
	else if (detail == FLOW_CALLS)
		run(loop, groups, lanes, count, FLOW_CALLS, skip_noise);
	else
		run(loop, groups, lanes, count, FLOW_COUNTS, skip_noise);
}

bool lanes_have_avx2(void)
{
	return __builtin_cpu_supports("avx2");
}

AVX2 void lanes_run_avx2(struct fast_cache *cache, struct lane *lanes, size_t count, bool skip_noise)
{
	const struct loop loop = {
		.table = (const char *)cache->transitions.table,
		.walkers = (char *)cache->walkers,
		.shift = cache->transitions.shift,
		.prefetches = 32 - cache->transitions.shift >= PREFETCHED_TABLE_BITS,
	};
	struct step unused_step;
	struct group groups[MAX_LANES / VECTOR_LANES] = { 0 };
	size_t group_count = ALIGN_UP(count, VECTOR_LANES) / VECTOR_LANES;

	for (size_t i = 0; i < group_count * VECTOR_LANES; i++) {
		struct group *group = &groups[i / VECTOR_LANES];
		unsigned place = i % VECTOR_LANES;
		struct walker *walker = lanes[i].walker;
		struct lane idle = { .next = psb_pattern, .top = walker->stack + STACK_CEILING, .log = &unused_step };
		load_lane(&loop, group, place, i < count ? &lanes[i] : &idle);
		group->busy.of[place] = i < count ? UINT32_MAX : 0;
		WIDE_OF(group->skips_timing, place) = (void *)(walker->narrator.clock.fine ? 0 : UINTPTR_MAX);
	}

	if (skip_noise)
		run_at_detail(&loop, groups, lanes, group_count, cache->transitions.detail, true);
	else
		run_at_detail(&loop, groups, lanes, group_count, cache->transitions.detail, false);

	for (size_t i = 0; i < count; i++)
		store_lane(&loop, &groups[i / VECTOR_LANES], i % VECTOR_LANES, &lanes[i]);
}
