/* SPDX-License-Identifier: MIT */
/* Each sieve against streams whose branch packets were written down apart. */
#include "tests/unit/unit.h"

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/fast/sieve.h"
#include "tests/unit/flow/machine.h"

enum {
	SEEDS = 400,
	MOST_PACKETS = 4000,
};

struct stream {
	struct encoder all;
	struct encoder branches;
	VEC(struct fine_timing) timings;
	uint32_t branch;
	bool is_dense; /* nearly all full TNTs, so that a block has more branches than a byte can count */
	size_t stop;   /* where the first packet is that no sieve may pass */
};

static void put_kept(struct stream *stream, const uint8_t *bytes, size_t size, unsigned branches)
{
	put_bytes(&stream->all, bytes, size);
	put_bytes(&stream->branches, bytes, size);
	stream->branch += branches;
}

static void put_timing(struct stream *stream, uint8_t first, uint8_t second, size_t size)
{
	struct fine_timing timing = { stream->branch, { first, second } };
	assert_true(VEC_PUSH(&stream->timings, timing));
	put_bytes(&stream->all, timing.bytes, size);
}

/* Payloads are random, so that they look like packets of every kind. */
static void put_packet(struct stream *stream, uint32_t *random, unsigned passes)
{
	static const uint8_t tips[][2] = { { 0x20, 3 }, { 0x40, 5 }, { 0x60, 7 }, { 0x80, 7 } };
	const uint8_t *tip = tips[random_below(random, ARRAY_LENGTH(tips))];
	uint8_t bytes[8];
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)random_below(random, 256);

	unsigned kind = random_below(random, 8);
	if (stream->is_dense && bytes[7] % 16) {
		put_kept(stream, (uint8_t[]){ 0x80 | bytes[0] << 1 }, 1, SHORT_TNT_BITS);
		return;
	}
	if (kind == 0 || (kind == 1 && passes & SIEVE_EXITS)) {
		bytes[0] = tip[0] | (kind == 0 ? TIP : bytes[0] % 2 ? TIP_PGD : TIP_PGE);
		put_kept(stream, bytes, tip[1], 1);
	} else if (kind == 2) {
		put_bytes(&stream->all, (uint8_t[40]){ 0 }, 1 + (bytes[0] % 16 ? 0 : bytes[1] % 40));
	} else if (kind == 3 && passes & SIEVE_TIMING) {
		put_timing(stream, 0x59, bytes[0], 2);
	} else if (kind == 4 && passes & SIEVE_TIMING) {
		put_timing(stream, (uint8_t)(bytes[0] << 3 | 3), 0, 1);
	} else if (kind == 5 && passes & SIEVE_TIMING) {
		put_timing(stream, bytes[0] | 7, bytes[1] & 0xfe, 2);
	} else if (kind == 6 && passes & SIEVE_LONG_TNTS) {
		unsigned count = 1 + random_below(random, 47);
		uint64_t packet = (1ULL << count | load_64(bytes) % (1ULL << count)) << 16 | 0xa302;
		put_kept(stream, (const uint8_t *)&packet, sizeof(packet), count);
	} else {
		unsigned count = 1 + random_below(random, 6);
		put_kept(stream, (uint8_t[]){ (uint8_t)((1U << count | bytes[0] % (1U << count)) << 1) }, 1, count);
	}
}

/* Returns where the segment ends. */
static size_t write_stream(struct stream *stream, uint32_t seed, unsigned passes)
{
	/* An MTC, a CYC, a longer CYC, a FUP, a TIP with no address and one with all of it, and a long TNT. */
	static const uint8_t others[][2] = { { 0x59, 0 }, { 0x0b, 0 }, { 0x07, 1 },   { 0x3d, 0 },
					     { 0x0d, 0 }, { 0xcd, 0 }, { 0x02, 0xa3 } };
	uint32_t random = seed * 2654435761U | 1;
	for (unsigned left = random_below(&random, seed % 2 ? MOST_PACKETS : 40); left; left--)
		put_packet(stream, &random, passes);

	stream->stop = stream->all.bytes.count;
	if (seed % 3) {
		unsigned first = passes & SIEVE_TIMING ? 2 : 0;
		unsigned count = ARRAY_LENGTH(others) - first - (passes & SIEVE_LONG_TNTS ? 1 : 0);
		put_bytes(&stream->all, others[first + random_below(&random, count)], 2);
		put_bytes(&stream->all, (uint8_t[80]){ 0 }, random_below(&random, 80));
	}
	size_t end = stream->all.bytes.count;
	put_bytes(&stream->all, psb_pattern, PSB_SIZE);
	return end;
}

/* Returns how many of the stream's timing packets have been listed after these. */
static size_t check_timings(const struct sieve *sieve, const struct stream *stream, size_t listed)
{
	assert_in_range(sieve->timing_count, 0, MIN(SIEVE_TIMING_ROOM, stream->timings.count - listed));
	for (size_t i = 0; i < sieve->timing_count; i++) {
		const struct fine_timing *expected = &stream->timings.items[listed++];
		assert_int_equal(sieve->timings[i].branch, expected->branch);
		assert_memory_equal(sieve->timings[i].bytes, expected->bytes, (expected->bytes[0] & 7) == 3 ? 1 : 2);
	}
	return listed;
}

static void check_sieve(enum flow_vectors vectors)
{
	if (vectors < widest_vectors()) {
		print_message("this CPU lacks the instructions\n");
		skip();
	}
	for (uint32_t seed = 1; seed <= SEEDS; seed++) {
		struct stream stream = { .is_dense = seed % 7 == 0 };
		unsigned passes = seed / 6 % 8;
		bool lists = seed % 5 < 3 && !(passes & SIEVE_EXITS);
		size_t end = write_stream(&stream, seed, passes), kept = 0, listed = 0;
		uint32_t branch = 0;

		/* Exactly as long as a segment's memory has to be, for the sanitizer. */
		size_t size = stream.all.bytes.count;
		AUTO(freep) uint8_t *bytes = malloc(size);
		assert_non_null(bytes);
		memcpy(bytes, stream.all.bytes.items, size);

		for (const uint8_t *next = bytes, *before = NULL; next != before;) {
			uint8_t out[SIEVE_ROOM];
			struct fine_timing timings[SIEVE_TIMING_ROOM];
			struct sieve sieve = { .next = next,
					       .end = bytes + end,
					       .passes = passes,
					       .out = out,
					       .timings = lists ? timings : NULL,
					       .branch = branch };
			sieve_run(&sieve, vectors);
			listed = check_timings(&sieve, &stream, listed);
			branch = sieve.branch;
			assert_in_range(sieve.size, 0, MIN(SIEVE_ROOM - PSB_SIZE, stream.branches.bytes.count - kept));
			if (sieve.size)
				assert_memory_equal(out, stream.branches.bytes.items + kept, sieve.size);
			kept += sieve.size;
			before = TAKE_AND_SET(next, sieve.next);
			if (next == before)
				assert_int_equal(next - bytes, stream.stop);
		}
		assert_int_equal(kept, stream.branches.bytes.count);
		assert_int_equal(listed, lists ? stream.timings.count : 0);
		VEC_FREE(&stream.timings);
		VEC_FREE(&stream.all.bytes);
		VEC_FREE(&stream.branches.bytes);
	}
}

static void the_portable_sieve_keeps_the_branches_up_to_another_packet(void **state UNUSED)
{
	check_sieve(FLOW_VECTORS_NONE);
}

static void the_avx2_sieve_does_the_same(void **state UNUSED)
{
	check_sieve(FLOW_VECTORS_AVX2);
}

static void the_avx512_sieve_does_the_same(void **state UNUSED)
{
	check_sieve(FLOW_VECTORS_AVX512);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_portable_sieve_keeps_the_branches_up_to_another_packet),
		cmocka_unit_test(the_avx2_sieve_does_the_same),
		cmocka_unit_test(the_avx512_sieve_does_the_same),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
