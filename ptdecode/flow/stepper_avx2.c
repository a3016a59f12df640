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
	union narrow ip_low, ip_high;
	union narrow bits, bit_count;
	union narrow salt; /* its upper half */
	union narrow top;  /* in bytes, from the start of the walkers */
	union narrow node; /* what is there */
	union narrow below_peak;
	union narrow fall;
	union narrow instructions; /* since the lane was loaded */
	union narrow busy;         /* all ones, or none in a lane that only fills the group up and stays where it is */

	/* What one stage of a step leaves for the next. */
	words low, high; /* what the TNTs left of eight bytes of trace */
	words has_two_tnts;
	words tip_size;
	union narrow tip_low, tip_high, key;
	union narrow entry;  /* in bytes, into the table */
	union narrow effect; /* a struct effect, or 0 for a lane that takes no transition */
};

struct loop {
	const char *table;
	char *walkers;
	unsigned shift;
};

static void load_lane(const struct loop *loop, struct group *group, unsigned i, const struct lane *lane)
{
	WIDE_OF(group->next, i) = (void *)lane->next;
	WIDE_OF(group->log, i) = lane->log;
	group->ip_low.of[i] = (uint32_t)lane->last_ip;
	group->ip_high.of[i] = (uint32_t)(lane->last_ip >> 32);
	group->bits.of[i] = lane->bits;
	group->bit_count.of[i] = lane->bit_count;
	group->salt.of[i] = (uint32_t)(lane->walker->viewpoint.salt >> 32);
	group->top.of[i] = (uint32_t)((char *)lane->top - loop->walkers);
	group->below_peak.of[i] = lane->below_peak;
	group->fall.of[i] = lane->fall;
	group->instructions.of[i] = 0;
	group->node.of[i] = *lane->top;
}

static void store_lane(const struct loop *loop, const struct group *group, unsigned i, struct lane *lane)
{
	lane->next = WIDE_OF(group->next, i);
	lane->log = WIDE_OF(group->log, i);
	lane->last_ip = (uint64_t)group->ip_high.of[i] << 32 | group->ip_low.of[i];
	lane->bits = group->bits.of[i];
	lane->bit_count = group->bit_count.of[i];
	lane->top = (node_id *)(loop->walkers + group->top.of[i]);
	lane->below_peak = group->below_peak.of[i];
	lane->fall = group->fall.of[i];
	lane->instructions += group->instructions.of[i];
}

#define ALL(value) ((words)_mm256_set1_epi32((int)(value)))

/* These give 0 for a count of 32 or more. */
INLINE words shift_left(words values, words counts)
{
	return (words)_mm256_sllv_epi32((__m256i)values, (__m256i)counts);
}

INLINE words shift_right(words values, words counts)
{
	return (words)_mm256_srlv_epi32((__m256i)values, (__m256i)counts);
}

INLINE words lesser(words a, words b)
{
	return (words)_mm256_min_epu32((__m256i)a, (__m256i)b);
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
	return _mm256_set1_epi64x((long long)load_64(address));
}

/* The eight bytes at each of four pointers. */
INLINE __m256i load_four(void *const *pointers)
{
	return _mm256_blend_epi32(_mm256_blend_epi32(spread_64(pointers[0]), spread_64(pointers[1]), 0x0c),
				  _mm256_blend_epi32(spread_64(pointers[2]), spread_64(pointers[3]), 0xc0), 0xf0);
}

#define EVEN_WORDS(a, b) ((words)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0x88))
#define ODD_WORDS(a, b) ((words)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0xdd))

INLINE const struct transition *entry_of(const struct loop *loop, const struct group *group, unsigned i)
{
	return (const struct transition *)(loop->table + group->entry.of[i]);
}

INLINE node_id *top_of(const struct loop *loop, const struct group *group, unsigned i)
{
	return (node_id *)(loop->walkers + group->top.of[i]);
}

/* Adds the bits of each lane's byte if it is a short TNT, and returns all ones where it is. */
INLINE words refill(struct group *group, words bytes)
{
	/* As a float, a TNT has its count in the exponent and its bits at the top of the fraction. 2 has none. */
	enum {
		FRACTION_BITS = 23,
		EXPONENT_OF_2 = 128,
	};
	words tnt = greater(bytes & ((bytes & 1) - 1), ALL(2));
	words as_float = (words)_mm256_cvtepi32_ps((__m256i)tnt);
	group->bits.all |= shift_right(as_float << (32 - FRACTION_BITS), group->bit_count.all);
	group->bit_count.all += (as_float >> FRACTION_BITS) - EXPONENT_OF_2;
	return (signed_words)tnt > 2;
}

INLINE words replace_low_bits(words old, words new, words count)
{
	words kept = shift_left(ALL(UINT32_MAX), count);
	return (old & kept) | (new & ~kept);
}

INLINE void read_tnts(struct group *group)
{
	__m256i first = load_four(group->next.at), second = load_four(group->next.at + 4);
	words low = EVEN_WORDS(first, second), high = ODD_WORDS(first, second);
	words has_room = (signed_words)group->bit_count.all <= MOST_BITS_TO_REFILL;
	words has_one = refill(group, low & 0xff & has_room);
	group->has_two_tnts = refill(group, low >> 8 & 0xff & has_one);
	words tnt_size = -has_one - group->has_two_tnts;
	advance(&group->next, tnt_size);
	group->low = shift_right(low, tnt_size << 3) | shift_left(high, 32 - (tnt_size << 3));
	group->high = shift_right(high, tnt_size << 3);
}

/* One that does not end within the eight bytes waits for the next token. */
INLINE void read_tip(struct group *group)
{
	words low = group->low, high = group->high;
	words form = (low & 0xff) >> IP_FORM_SHIFT;
	form &= ((low & OPCODE_IP_MASK) == OPCODE_TIP) & ((signed_words)group->bit_count.all <= TOKEN_BITS) &
		~(group->has_two_tnts & ((signed_words)form > IP_UPDATE_32));
	group->tip_size = LOOK_UP(form, 0, 3, 5, 7, 7);
	group->ip_low.all =
		replace_low_bits(group->ip_low.all, low >> 8 | high << 24, LOOK_UP(form, 0, 16, 32, 32, 32));
	group->ip_high.all = replace_low_bits(group->ip_high.all, (words)((signed_words)(high << 8) >> 16),
					      LOOK_UP(form, 0, 0, 0, 32, 16));
}

INLINE words read_tops(const struct loop *loop, struct group *group)
{
	__m256 nodes[VECTOR_LANES], pairs[4];
	EACH_LANE(i)
		nodes[i] = _mm256_broadcast_ss((const float *)top_of(loop, group, i));
	EACH_LANE(i)
		if (i < 4)
			pairs[i] = _mm256_blend_ps(nodes[2 * i], nodes[2 * i + 1], 0xaa);
	return (words)_mm256_blend_ps(_mm256_blend_ps(pairs[0], pairs[1], 0xcc),
				      _mm256_blend_ps(pairs[2], pairs[3], 0xcc), 0xf0);
}

INLINE void find_tokens(const struct loop *loop, struct group *group)
{
	words has_tip = (signed_words)group->tip_size > 0;
	words bits = shift_right(group->bits.all >> 1 | 1U << 31, 31 - lesser(group->bit_count.all, ALL(TOKEN_BITS)));
	group->key.all = group->node.all << KEY_NODE_SHIFT | bits;
	group->tip_low.all = group->ip_low.all & has_tip;
	group->tip_high.all = (group->ip_high.all ^ group->salt.all) & has_tip;

	words hash = TOKEN_HASH(group->key.all, group->tip_low.all, group->tip_high.all);
	group->entry.all = (hash >> loop->shift) * (uint32_t)sizeof(struct transition);
}

/* The part of taking a transition that goes lane by lane. */
INLINE void copy_tail(const struct loop *loop, struct group *group, unsigned i, const struct transition *transition,
		      bool logs)
{
	copy_to_stack(top_of(loop, group, i), transition);
	if (logs)
		((struct step *)WIDE_OF(group->log, i))->passage = transition->passage;
}

/* Returns the head of a lane's entry. Its tail is copied before it is known to fit, while its address is at hand. */
INLINE __m128i start_taking(const struct loop *loop, struct group *group, unsigned i, bool logs)
{
	const struct transition *entry = entry_of(loop, group, i);
	__m128i head = _mm_load_si128((const __m128i *)entry);
	copy_tail(loop, group, i, entry, logs);
	return head;
}

/* Sets the effects, and returns the lanes whose transition is not at its first place. */
INLINE unsigned look_up(const struct loop *loop, struct group *group, bool logs)
{
	/* The first four words of a transition: the TIP's halves, the key and the effect. */
	__m256i heads[4];
	EACH_LANE(i)
		if (i < 4)
			heads[i] = _mm256_set_m128i(start_taking(loop, group, i + 4, logs),
						    start_taking(loop, group, i, logs));
	__m256i tips[2] = { _mm256_unpacklo_epi64(heads[0], heads[1]), _mm256_unpacklo_epi64(heads[2], heads[3]) };
	__m256i rests[2] = { _mm256_unpackhi_epi64(heads[0], heads[1]), _mm256_unpackhi_epi64(heads[2], heads[3]) };

	words found = (EVEN_WORDS(tips[0], tips[1]) == group->tip_low.all) &
		      (ODD_WORDS(tips[0], tips[1]) == group->tip_high.all) &
		      (EVEN_WORDS(rests[0], rests[1]) == group->key.all);
	group->effect.all = ODD_WORDS(rests[0], rests[1]) & group->busy.all;
	return (unsigned)_mm256_movemask_ps((__m256)(~found & group->busy.all));
}

static AVX2 void resolve_misses(const struct loop *loop, struct group *group, struct lane *lanes, unsigned missed,
				bool logs)
{
	for (; missed; missed &= missed - 1) {
		unsigned i = (unsigned)__builtin_ctz(missed);
		struct lane *lane = &lanes[i];
		struct token token = { (uint64_t)group->tip_high.of[i] << 32 | group->tip_low.of[i], group->key.of[i] };
		const struct transition *transition = walker_transition(lane->walker, token);
		if (transition) {
			copy_tail(loop, group, i, transition, logs);
			memcpy(&group->effect.of[i], &transition->effect, sizeof(transition->effect));
			continue;
		}

		group->effect.of[i] = 0;
		store_lane(loop, group, i, lane);
		*lane->top = token_node(token);
		walker_step(lane);
		load_lane(loop, group, i, lane);
		if (lane->walker->state != WALKING)
			group->busy.of[i] = 0;
	}
}

INLINE void apply_effects(struct group *group)
{
	words effect = group->effect.all;
	words growth = (words)((signed_words)(effect << 16) >> 24);
	group->instructions.all += effect & 0xff;
	group->top.all += growth * (uint32_t)sizeof(node_id);
	group->below_peak.all = greater(group->below_peak.all, effect >> 16 & 0xff) - growth;
	group->fall.all = greater(group->fall.all, group->below_peak.all);

	words used_bits = (effect >> 24) % USED_TIP;
	group->bits.all = shift_left(group->bits.all, used_bits);
	group->bit_count.all -= used_bits;
	advance(&group->next, group->tip_size & (words)((signed_words)effect >> 31));
}

INLINE void arrive(const struct loop *loop, struct group *group, enum flow_detail detail)
{
	group->node.all = read_tops(loop, group);
	if (detail == FLOW_CALLS)
		EACH_LANE(i)
			((struct step *)WIDE_OF(group->log, i))->arrived = *top_of(loop, group, i);
	if (detail != FLOW_TOTALS)
		advance(&group->log, (group->effect.all != 0) & (uint32_t)sizeof(struct step));
}

/* Some of the groups. Each stage of a step is one long chain, so it is taken for all of them before the next. */
struct squad {
	struct group *first;
	struct group *end;
	struct lane *lanes;
};

#define EACH_GROUP(group, squad) for (struct group * (group) = (squad).first; (group) < (squad).end; (group)++)

INLINE void start_step(const struct loop *loop, struct squad squad, unsigned round, bool logs)
{
	EACH_GROUP(group, squad) {
		/* There are more lanes than the processor's prefetcher can follow. */
		__builtin_prefetch((const char *)group->next.at[round % VECTOR_LANES] + 3 * CACHE_LINE);
		if (logs)
			__builtin_prefetch((const char *)group->log.at[round % VECTOR_LANES] + 2 * CACHE_LINE, 1);
		read_tnts(group);
	}
	EACH_GROUP(group, squad) {
		read_tip(group);
		find_tokens(loop, group);
	}
	EACH_GROUP(group, squad)
		EACH_LANE(i)
			__builtin_prefetch(entry_of(loop, group, i));
}

INLINE void finish_step(const struct loop *loop, const struct loop *shared, struct squad squad, enum flow_detail detail)
{
	EACH_GROUP(group, squad) {
		unsigned missed = look_up(loop, group, detail != FLOW_TOTALS);
		if (UNLIKELY(missed))
			resolve_misses(shared, group, squad.lanes + (group - squad.first) * VECTOR_LANES, missed,
				       detail != FLOW_TOTALS);
		apply_effects(group);
	}
	EACH_GROUP(group, squad)
		arrive(loop, group, detail);
}

/* With a large table, one half of the groups works while the other's entries are on their way. */
INLINE void run(const struct loop *shared, struct group *groups, struct lane *lanes, size_t count,
		enum flow_detail detail)
{
	const struct loop loop = *shared;
	size_t split = transitions_are_many(&lanes->walker->cache->transitions) ? count / 2 : count;
	struct squad squad = { groups, groups + split, lanes };
	struct squad other = { squad.end, groups + count, lanes + split * VECTOR_LANES };
	for (unsigned turn = 0; turn < 2 * BURST + 2; turn++) {
		if (turn >= 2)
			finish_step(&loop, shared, squad, detail);
		if (turn < 2 * BURST)
			start_step(&loop, squad, turn / 2, detail != FLOW_TOTALS);
		squad = TAKE_AND_SET(other, squad);
	}
}

AVX2 void lanes_run_avx2(struct fast_cache *cache, struct lane *lanes, size_t count)
{
	const struct loop loop = {
		.table = (const char *)cache->transitions.table,
		.walkers = (char *)cache->walkers,
		.shift = cache->transitions.shift,
	};
	struct step unused_step;
	struct group groups[MAX_LANES / VECTOR_LANES];
	size_t group_count = ALIGN_UP(count, VECTOR_LANES) / VECTOR_LANES;
	memset(groups, 0, group_count * sizeof(*groups));

	for (size_t i = 0; i < group_count * VECTOR_LANES; i++) {
		struct group *group = &groups[i / VECTOR_LANES];
		struct walker *walker = lanes[i].walker;
		struct lane idle = {
			.next = psb_pattern, .top = walker->stack + STACK_CEILING, .log = &unused_step, .walker = walker
		};
		load_lane(&loop, group, i % VECTOR_LANES, i < count ? &lanes[i] : &idle);
		group->busy.of[i % VECTOR_LANES] = i < count ? UINT32_MAX : 0;
	}

	if (cache->transitions.plan->detail == FLOW_TOTALS)
		run(&loop, groups, lanes, group_count, FLOW_TOTALS);
	else if (cache->transitions.plan->detail == FLOW_CALLS)
		run(&loop, groups, lanes, group_count, FLOW_CALLS);
	else
		run(&loop, groups, lanes, group_count, FLOW_COUNTS);

	for (size_t i = 0; i < count; i++)
		store_lane(&loop, &groups[i / VECTOR_LANES], i % VECTOR_LANES, &lanes[i]);
}
