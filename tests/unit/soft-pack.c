/* SPDX-License-Identifier: MIT */
/* The packer's output, read by libipt, says what its input said. Bytes that are no packets do no harm. */
#include <intel-pt.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/soft_pack.h"
#include "tests/unit/unit.h"

enum {
	LOOSE_BYTES = 4096,
	MAX_OUTCOMES = LOOSE_BYTES * LOOSE_TNT_BITS,
};

/* Each is a branch's bit, or an address. */
struct outcomes {
	uint64_t items[MAX_OUTCOMES];
	size_t count;
};

static unsigned short seed[3] = { 4, 5, 6 };

static soft_pack_loop *loop_under_test(void **state)
{
	soft_pack_loop *loop = *(soft_pack_loop **)*state;
	if ((loop == soft_pack_with_bmi2 && !__builtin_cpu_supports("bmi2")) ||
	    (loop == soft_pack_with_avx512 && loop != soft_pack_fastest_loop())) {
		print_message("this CPU lacks that loop's instructions\n");
		skip();
	}
	return loop;
}

static void add_bits(struct outcomes *outcomes, uint64_t bits, unsigned count)
{
	while (count--)
		outcomes->items[outcomes->count++] = bits >> count & 1;
}

static size_t generate(uint8_t *loose, unsigned tip_share, bool is_timed, struct outcomes *outcomes)
{
	uint64_t ip = 0x555555554000, tsc = (1ULL << 48) - 100000;
	size_t size = 0;
	while (size + sizeof(ip) < LOOSE_BYTES) {
		uint64_t random = (uint64_t)nrand48(seed) << 31 | nrand48(seed);
		if (is_timed && (!size || nrand48(seed) % 3 == 0)) {
			tsc += random % (1U << (nrand48(seed) % 64 ? 8 : 21));
			memcpy(loose + size, &(uint64_t){ (size ? LOOSE_TIME : LOOSE_TSC) | tsc << 8 }, sizeof(tsc));
			size += size ? LOOSE_IP_PACKET_SIZE : sizeof(tsc);
		} else if (nrand48(seed) % 16 < tip_share) {
			ip = (ip ^ random >> (15 + nrand48(seed) % 47)) | 2;
			memcpy(loose + size, &(uint64_t){ LOOSE_TIP | ip << 8 }, sizeof(ip));
			size += LOOSE_IP_PACKET_SIZE;
			outcomes->items[outcomes->count++] = ip;
		} else {
			unsigned count = tip_share ? 1 + nrand48(seed) % LOOSE_TNT_BITS : LOOSE_TNT_BITS;
			loose[size++] = (random % (1U << count) | 1U << count) << 1;
			add_bits(outcomes, random, count);
		}
	}
	return size;
}

static struct pt_packet_decoder *new_decoder(uint8_t *begin, uint8_t *end)
{
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(
		&(struct pt_config){ .size = sizeof(struct pt_config), .begin = begin, .end = end });
	assert_int_equal(pt_pkt_sync_set(decoder, 0), 0);
	return decoder;
}

static void read_with_libipt(uint8_t *begin, uint8_t *end, struct outcomes *outcomes)
{
	struct pt_packet_decoder *decoder = new_decoder(begin, end);
	struct pt_packet packet;
	for (uint64_t ip = 0; pt_pkt_next(decoder, &packet, sizeof(packet)) > 0;) {
		if (packet.type == ppt_tnt_8) {
			add_bits(outcomes, packet.payload.tnt.payload, packet.payload.tnt.bit_size);
			continue;
		}
		assert_int_equal(packet.type, ppt_tip);
		ip = (ip & UINT64_MAX << 16 * packet.payload.ip.ipc) | packet.payload.ip.ip;
		outcomes->items[outcomes->count++] = ip;
	}
	pt_pkt_free_decoder(decoder);
}

/* In slices of any size, with exactly the room that the header promises. Returns the size. */
static size_t pack(const struct soft_settings *settings, soft_pack_loop *loop, const uint8_t *loose, size_t size,
		   uint8_t *packed)
{
	struct soft_packer packer = soft_packer_new(settings);
	packer.fast_loop = loop;
	uint8_t *out = packed;
	for (size_t done = 0, taken = 1; taken && done < size; done += taken) {
		size_t range = nrand48(seed) % 2 ? 500 : LOOSE_BYTES;
		size_t most = LOOSE_PSB_SIZE + nrand48(seed) % range, slice = MIN(size - done, most);
		uint8_t *before = out;
		taken = soft_pack(&packer, loose + done, slice, &out);
		assert_true(taken <= slice && (size_t)(out - before) <= SOFT_PACKED_LIMIT(slice));
	}
	soft_pack_flush(&packer, &out);
	return out - packed;
}

static void keeps_every_branch_and_address(void **state)
{
	soft_pack_loop *loop = loop_under_test(state);
	static uint8_t loose[LOOSE_BYTES], packed[SOFT_PACKED_LIMIT(LOOSE_BYTES)];
	static struct outcomes given, found;
	for (unsigned round = 0; round < 400; round++) {
		given.count = found.count = 0;
		size_t size = generate(loose, round % 17, false, &given);
		size_t packed_size = pack(&(struct soft_settings){}, loop, loose, size, packed);
		read_with_libipt(packed, packed + packed_size, &found);
		assert_true(packed_size <= size);
		assert_int_equal(found.count, given.count);
		assert_memory_equal(found.items, given.items, given.count * sizeof(*given.items));
	}
}

/* For each branch, what the timing packets before it add up to. Returns the number of branches. */
static size_t sum_cycles(uint8_t *begin, uint8_t *end, uint64_t *sums)
{
	struct pt_packet_decoder *decoder = new_decoder(begin, end);
	struct pt_packet packet;
	size_t count = 0;
	for (uint64_t sum = 0; pt_pkt_next(decoder, &packet, sizeof(packet)) > 0;) {
		if (packet.type == ppt_cyc)
			sum += packet.payload.cyc.value;
		else if (packet.type == ppt_mtc)
			sum += (uint64_t)packet.payload.mtc.ctc << 48;
		for (int i = packet.type == ppt_tnt_8 ? packet.payload.tnt.bit_size : packet.type == ppt_tip; i > 0;
		     i--)
			sums[count++] = sum;
	}
	pt_pkt_free_decoder(decoder);
	return count;
}

static void times_as_the_plain_loop_does(void **state)
{
	soft_pack_loop *loop = loop_under_test(state);
	static uint8_t loose[LOOSE_BYTES], packed[SOFT_PACKED_LIMIT(LOOSE_BYTES)];
	static struct outcomes given, sums[2];
	for (unsigned round = 0; round < 400; round++) {
		struct soft_settings settings = { .tsc = 1,
						  .mtc = round % 3 != 0,
						  .cyc = round % 3 != 1,
						  .mtc_period = round % 7,
						  .cyc_thresh = round % 2 ? round / 2 % 8 : 0 };
		given.count = 0;
		size_t size = generate(loose, round % 11, true, &given);
		for (int is_fast = 0; is_fast < 2; is_fast++) {
			struct soft_packer packer = soft_packer_new(&settings);
			uint8_t *end = packed;
			packer.fast_loop = is_fast ? loop : NULL;
			assert_int_equal(soft_pack(&packer, loose, size, &end), size);
			soft_pack_flush(&packer, &end);
			assert_int_equal(sum_cycles(packed, end, sums[is_fast].items), given.count);
		}
		assert_true(sums[0].items[given.count - 1] > 0);
		assert_memory_equal(sums[0].items, sums[1].items, given.count * sizeof(*given.items));
	}
}

static void stays_within_its_limit_on_any_bytes(void **state)
{
	soft_pack_loop *loop = loop_under_test(state);
	static const uint8_t likely[] = { LOOSE_TIME, LOOSE_TSC, LOOSE_TIP, LOOSE_FUP, 0x06, 0xfe, 0x80, 0x04 };
	static uint8_t loose[LOOSE_BYTES], packed[SOFT_PACKED_LIMIT(LOOSE_BYTES)];
	for (unsigned round = 0; round < 2000; round++) {
		for (size_t i = 0; i < sizeof(loose); i++)
			loose[i] = nrand48(seed) % 512 ? likely[nrand48(seed) % sizeof(likely)] : nrand48(seed);
		struct soft_settings settings = { .tsc = 1, .mtc = round % 2, .cyc = round / 2 % 2 };
		pack(&settings, loop, loose, sizeof(loose), packed);
	}
}

int main(void)
{
	static soft_pack_loop *plain, *bmi2 = soft_pack_with_bmi2, *avx512 = soft_pack_with_avx512;
#define WITH(loop, test)                                    \
	{                                                   \
#test ", " #loop, test, NULL, NULL, &(loop) \
	}
	const struct CMUnitTest tests[] = {
		WITH(plain, keeps_every_branch_and_address),     WITH(bmi2, keeps_every_branch_and_address),
		WITH(avx512, keeps_every_branch_and_address),    WITH(bmi2, times_as_the_plain_loop_does),
		WITH(avx512, times_as_the_plain_loop_does),      WITH(plain, stays_within_its_limit_on_any_bytes),
		WITH(bmi2, stays_within_its_limit_on_any_bytes), WITH(avx512, stays_within_its_limit_on_any_bytes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
