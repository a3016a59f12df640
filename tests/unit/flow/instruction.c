/* SPDX-License-Identifier: MIT */
/* The fast engine's instruction sizes and branch kinds, against libipt's, over every opcode. */
#include "tests/unit/unit.h"

#include <string.h>

#include "ptdecode/flow/instruction.h"
#include "ptdecode/flow/libipt/code.h"
#include "tests/unit/flow/machine.h"

enum {
	ADDRESS = 0x10000,
	CODE_SIZE = 32,
	TRIES_PER_OPCODE = 6
};

static int read_code(uint8_t *buffer, size_t size, const struct pt_asid *asid UNUSED, uint64_t ip UNUSED, void *code)
{
	memcpy(buffer, code, MIN(size, CODE_SIZE));
	return (int)MIN(size, CODE_SIZE);
}

static void compare_with_libipt(struct pt_insn_decoder *decoder, const uint8_t *code, const struct instruction *ours,
				uint8_t address_bits)
{
	int status = pt_insn_sync_set(decoder, 0);
	for (struct pt_event event; status >= 0 && status & pts_event_pending;)
		status = pt_insn_event(decoder, &event, sizeof(event));

	struct pt_insn insn = { 0 };
	pt_insn_next(decoder, &insn, sizeof(insn));
	union block_draft draft = { .block = { .ip = ADDRESS, .end = ADDRESS, .address_bits = address_bits } };
	if (insn.iclass != ptic_error)
		libipt_append_instruction(&draft.block, &insn);
	if (draft.block.end != ADDRESS + (uint64_t)ours->size || draft.block.branch != ours->branch ||
	    (branch_is_direct(ours->branch) && draft.block.target != draft.block.end + (uint64_t)ours->displacement))
		fail_msg("%02x %02x %02x %02x %02x %02x in %u-bit code: size %u and kind %u, but libipt says %u and %u",
			 code[0], code[1], code[2], code[3], code[4], code[5], address_bits, ours->size, ours->branch,
			 insn.size, draft.block.branch);
}

static void compare_all(uint8_t address_bits)
{
	static const char *const prefixes[] = { "",         "\x66",     "\x67",     "\xf2",     "\xf3",    "\x48",
						"\x66\x48", "\x48\x66", "\x2e\x41", "\x66\xf3", "\x41\x48" };
	static const char *const escapes[] = { "",         "\x0f",         "\x0f\x38",     "\x0f\x3a",
					       "\xc5\xf9", "\xc4\xe2\x79", "\xc4\xe3\x79", "\x62\xf1\x7d\x48" };

	struct encoder trace = { 0 };
	put_psb(&trace, address_bits, ADDRESS);
	put_tnt(&trace, 1, 1);
	struct pt_config config;
	pt_config_init(&config);
	config.begin = trace.bytes.items;
	config.end = trace.bytes.items + trace.bytes.count;
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	uint8_t code[CODE_SIZE];
	pt_image_set_callback(pt_insn_get_image(decoder), read_code, code);

	uint32_t random = 1;
	size_t compared = 0, plain = 0;
	for (size_t i = 0; i < ARRAY_LENGTH(prefixes) * ARRAY_LENGTH(escapes) * 256 * TRIES_PER_OPCODE; i++) {
		for (size_t at = 0; at < sizeof(code); at++)
			code[at] = (uint8_t)random_below(&random, 256);
		char *next = stpcpy((char *)code, prefixes[i / 256 % ARRAY_LENGTH(prefixes)]);
		*stpcpy(next, escapes[i / 256 / ARRAY_LENGTH(prefixes) % ARRAY_LENGTH(escapes)]) = (char)i;

		struct instruction ours;
		if (instruction_decode(code, sizeof(code), address_bits, &ours)) {
			compare_with_libipt(decoder, code, &ours, address_bits);
			compared++;
		}

		size_t count = 1;
		ours = (struct instruction){ .branch = FLOW_NO_BRANCH };
		if (address_bits == 64 && instructions_size_plain(code, sizeof(code), SIZE_MAX, &ours.size, &count)) {
			compare_with_libipt(decoder, code, &ours, address_bits);
			plain++;
		}
	}
	assert_true(address_bits != 64 || plain > 2000);
	assert_true(compared > 20000);
	pt_insn_free_decoder(decoder);
	VEC_FREE(&trace.bytes);
}

static void sizes_match_in_64_bit_code(void **state UNUSED)
{
	compare_all(64);
}

static void sizes_match_in_32_bit_code(void **state UNUSED)
{
	compare_all(32);
}

static void plain_instructions_stop_at_each_bound(void **state UNUSED)
{
	uint8_t code[CODE_SIZE], sizes[CODE_SIZE];
	memset(code, 0x90, sizeof(code));
	size_t count = 3;
	assert_int_equal(instructions_size_plain(code, sizeof(code), SIZE_MAX, sizes, &count), 3);
	count = sizeof(sizes);
	assert_int_equal(instructions_size_plain(code, sizeof(code), 5, sizes, &count), 4);
	count = sizeof(sizes);
	assert_int_equal(instructions_size_plain(code, MAX_INSTRUCTION_SIZE + 3, SIZE_MAX, sizes, &count), 2);
	assert_int_equal(count, 2);
	assert_int_equal(instructions_size_plain(code + sizeof(code) - 1, 1, SIZE_MAX, sizes, &count), 0);
	assert_int_equal(count, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_match_in_64_bit_code),
		cmocka_unit_test(sizes_match_in_32_bit_code),
		cmocka_unit_test(plain_instructions_stop_at_each_bound),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
