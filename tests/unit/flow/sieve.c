/* SPDX-License-Identifier: MIT */
/* Both sieves against streams whose branch packets were written down apart. */
#include "tests/unit/unit.h"

#include "ptdecode/flow/sieve.h"
#include "tests/unit/flow/machine.h"

enum {
	SEEDS = 400,
	MOST_PACKETS = 4000,
};

struct stream {
	struct encoder all;
	struct encoder branches;
	size_t stop; /* where the first packet is that no sieve may pass */
};

/* Payloads are random, so that they look like packets of every kind. */
static void put_packet(struct stream *stream, uint32_t *random, bool with_timing)
{
	static const uint8_t tips[][2] = { { 0x2d, 3 }, { 0x4d, 5 }, { 0x6d, 7 }, { 0x8d, 7 } };
	uint8_t bytes[7];
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)random_below(random, 256);

	unsigned kind = random_below(random, with_timing ? 6 : 3);
	if (kind <= 1) {
		const uint8_t *tip = tips[random_below(random, ARRAY_LENGTH(tips))];
		bytes[0] = kind ? tip[0] : (uint8_t)(4 + 2 * random_below(random, 126));
		put_bytes(&stream->all, bytes, kind ? tip[1] : 1);
		put_bytes(&stream->branches, bytes, kind ? tip[1] : 1);
	} else if (kind == 2) {
		put_bytes(&stream->all, (uint8_t[40]){ 0 }, 1 + (bytes[0] % 16 ? 0 : bytes[1] % 40));
	} else if (kind == 3) {
		PUT(&stream->all, 0x59, bytes[0]);
	} else if (kind == 4) {
		PUT(&stream->all, (uint8_t)(bytes[0] << 3 | 3));
	} else {
		PUT(&stream->all, bytes[0] | 7, bytes[1] & 0xfe);
	}
}

/* Returns where the segment ends. */
static size_t write_stream(struct stream *stream, uint32_t seed, bool with_timing)
{
	/* An MTC, a CYC, a longer CYC, a FUP, a TIP with no address and one with all of it, and a long TNT. */
	static const uint8_t others[][2] = { { 0x59, 0 }, { 0x0b, 0 }, { 0x07, 1 },   { 0x3d, 0 },
					     { 0x0d, 0 }, { 0xcd, 0 }, { 0x02, 0xa3 } };
	uint32_t random = seed * 2654435761U | 1;
	for (unsigned left = random_below(&random, seed % 2 ? MOST_PACKETS : 40); left; left--)
		put_packet(stream, &random, with_timing);

	stream->stop = stream->all.bytes.count;
	if (seed % 3) {
		unsigned first = with_timing ? 2 : 0;
		put_bytes(&stream->all, others[first + random_below(&random, ARRAY_LENGTH(others) - first)], 2);
		put_bytes(&stream->all, (uint8_t[80]){ 0 }, random_below(&random, 80));
	}
	size_t end = stream->all.bytes.count;
	put_bytes(&stream->all, psb_pattern, PSB_SIZE);
	return end;
}

static void check_sieve(bool has_avx2)
{
	for (uint32_t seed = 1; seed <= SEEDS; seed++) {
		struct stream stream = { 0 };
		bool drops_timing = seed % 5;
		size_t end = write_stream(&stream, seed, drops_timing), kept = 0;

		/* Exactly as long as a segment's memory has to be, for the sanitizer. */
		size_t size = stream.all.bytes.count;
		AUTO(freep) uint8_t *bytes = malloc(size);
		assert_non_null(bytes);
		memcpy(bytes, stream.all.bytes.items, size);

		for (const uint8_t *next = bytes, *before = NULL; next != before;) {
			uint8_t out[SIEVE_ROOM];
			struct sieve sieve = {
				.next = next, .end = bytes + end, .drops_timing = drops_timing, .out = out
			};
			sieve_run(&sieve, has_avx2);
			assert_in_range(sieve.size, 0, MIN(SIEVE_ROOM - PSB_SIZE, stream.branches.bytes.count - kept));
			if (sieve.size)
				assert_memory_equal(out, stream.branches.bytes.items + kept, sieve.size);
			kept += sieve.size;
			before = TAKE_AND_SET(next, sieve.next);
			if (next == before)
				assert_int_equal(next - bytes, stream.stop);
		}
		assert_int_equal(kept, stream.branches.bytes.count);
		VEC_FREE(&stream.all.bytes);
		VEC_FREE(&stream.branches.bytes);
	}
}

static void the_portable_sieve_keeps_the_branches_up_to_another_packet(void **state UNUSED)
{
	check_sieve(false);
}

static void the_vector_sieve_does_the_same(void **state UNUSED)
{
	if (!__builtin_cpu_supports("avx2")) {
		print_message("this CPU has no AVX2\n");
		skip();
	}
	check_sieve(true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_portable_sieve_keeps_the_branches_up_to_another_packet),
		cmocka_unit_test(the_vector_sieve_does_the_same),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
