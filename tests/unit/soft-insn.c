/* SPDX-License-Identifier: MIT */
/* The translator's instruction decoder, beside Zydis, on random bytes behind every kind of prefix and escape. */
#include <Zydis/Zydis.h>
#include <stdlib.h>
#include <string.h>

#include "ptsoft/translate/insn.h"
#include "tests/unit/unit.h"

static bool is_r11(ZydisRegister name)
{
	return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) == ZYDIS_REGISTER_R11;
}

/* No other CPU has these. */
static bool is_for_knights_corner(const ZydisDecodedInstruction *known)
{
	return strncmp(ZydisISAExtGetString(known->meta.isa_ext), "KNC", 3) == 0;
}

static void compare(const uint8_t *bytes, const ZydisDecodedInstruction *known, const ZydisDecodedOperand *operands)
{
	struct insn insn;
	assert_true(insn_decode(bytes, known->length, &insn));
	assert_int_equal(insn.length, known->length);
	assert_false(insn_decode(bytes, known->length - 1, &(struct insn){}));

	bool is_relative = false, names_r11 = false, branches = false;
	for (const ZydisDecodedOperand *operand = operands; operand < operands + known->operand_count; operand++) {
		if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
			names_r11 |= is_r11(operand->reg.value);
			branches |= operand->reg.value == ZYDIS_REGISTER_RIP;
		} else if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
			names_r11 |= is_r11(operand->mem.base) || is_r11(operand->mem.index);
			is_relative |= ZydisRegisterGetClass(operand->mem.base) == ZYDIS_REGCLASS_IP;
		}
	}
	if (insn.kind > INSN_RETURN)
		return;
	assert_true(insn.may_name_r11 || !names_r11);
	assert_true(insn.is_rip_relative || !is_relative);
	if (is_relative)
		assert_int_equal(insn.displacement, known->raw.disp.value);
	if (known->raw.imm[0].is_relative)
		assert_int_equal(insn.displacement, known->raw.imm[0].value.s);
	if (known->meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
		assert_true(insn.kind >= INSN_CONDITIONAL);
	assert_true(branches || insn.kind < INSN_CONDITIONAL);
}

static void agrees_with_zydis(UNUSED void **state)
{
	static const char *const starts[] = {
		"",         "\x66",     "\x67",     "\xf3\x48", "\x49",         "\x4f\x66",     "\x0f",     "\x66\x0f",
		"\xf2\x0f", "\xf3\x0f", "\x4d\x0f", "\x0f\x38", "\x66\x0f\x38", "\x66\x0f\x3a", "\xc5",     "\xc4",
		"\xc4\x42", "\xc4\xe3", "\x8f",     "\x62",     "\x62\xf1",     "\x62\x52",     "\x62\xf3", "\x62\xf5",
	};
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	unsigned short seed[3] = { 1, 2, 3 };
	size_t compared = 0;
	for (size_t i = 0; i < 1000000; i++) {
		uint32_t words[4] = { jrand48(seed), jrand48(seed), jrand48(seed), jrand48(seed) };
		const char *start = starts[i % ARRAY_LENGTH(starts)];
		memcpy(words, start, strlen(start));
		ZydisDecodedInstruction known;
		ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
		if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, words, INSN_MAX_LENGTH, &known, operands)) ||
		    is_for_knights_corner(&known))
			continue;
		compare((const uint8_t *)words, &known, operands);
		compared++;
	}
	assert_true(compared > 300000);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(agrees_with_zydis) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
