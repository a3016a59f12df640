/* SPDX-License-Identifier: MIT */
/*
 * Disassembly is a large part of a cold decode, so the legacy opcodes that make up nearly all 64-bit code are sized
 * from small tables. Zydis takes the rest.
 */
#include "ptdecode/flow/instruction.h"

#include <Zydis/Zydis.h>
#include <string.h>

/*
 * What follows an opcode:
 *   .  nothing        m  ModRM               b  imm8      w  imm16      z  imm16 or imm32
 *   B  ModRM, imm8    Z  ModRM, imm16/32     d  rel32     v  imm16, 32 or 64
 *   t  ModRM, and imm8 if it is TEST         T  ModRM, and imm16/32 if it is TEST
 *   p  it is a prefix                        ?  ask Zydis
 */
static const char one_byte_forms[256] = "mmmmbz??mmmmbz??"  /* 00 */
					"mmmmbz??mmmmbz??"  /* 10 */
					"mmmmbzp?mmmmbzp?"  /* 20 */
					"mmmmbzp?mmmmbzp?"  /* 30 */
					"pppppppppppppppp"  /* 40 */
					"................"  /* 50 */
					"???mppppzZbB...."  /* 60 */
					"bbbbbbbbbbbbbbbb"  /* 70 */
					"BZ?Bmmmmmmmmmmm?"  /* 80 */
					"..........?....."  /* 90 */
					"????....bz......"  /* a0 */
					"bbbbbbbbvvvvvvvv"  /* b0 */
					"BBw.??BZ?.w..b?."  /* c0 */
					"mmmm???.mmmmmmmm"  /* d0 */
					"bbbbbbbbdd?b...."  /* e0 */
					"p.pp..tT......mm"; /* f0 */

static const char two_byte_forms[256] = "?????.?????.?m??"  /* 0f 00 */
					"mmmmmmmmmmmmmmmm"  /* 0f 10 */
					"????????mmmmmmmm"  /* 0f 20 */
					"?.??????????????"  /* 0f 30 */
					"mmmmmmmmmmmmmmmm"  /* 0f 40 */
					"mmmmmmmmmmmmmmmm"  /* 0f 50 */
					"mmmmmmmmmmmmmmmm"  /* 0f 60 */
					"BBBBmmm.????mmmm"  /* 0f 70 */
					"dddddddddddddddd"  /* 0f 80 */
					"mmmmmmmmmmmmmmmm"  /* 0f 90 */
					"...mBm?????mBmmm"  /* 0f a0 */
					"mmmmmmmmm?Bmmmmm"  /* 0f b0 */
					"mmBmBBB?........"  /* 0f c0 */
					"mmmmmmmmmmmmmmmm"  /* 0f d0 */
					"mmmmmmmmmmmmmmmm"  /* 0f e0 */
					"mmmmmmmmmmmmmmm?"; /* 0f f0 */

enum {
	ESCAPE = 0x0f,
	OPERAND_SIZE_PREFIX = 0x66,
	REX_W = 0x48,
	NOT_FOR_FAST_ENGINE = 0xff,
	/* How far past an instruction's start the table path may look before it knows the size. */
	TABLE_READ_AHEAD = 16,
	TABLE_MAX_PREFIXES = 8,
};

static const uint8_t one_byte_branches[256] = {
	[0x70 ... 0x7f] = FLOW_CONDITIONAL,
	[0xe0 ... 0xe3] = FLOW_CONDITIONAL,
	[0xe8] = FLOW_CALL,
	[0xe9] = FLOW_JUMP,
	[0xeb] = FLOW_JUMP,
	[0xc2 ... 0xc3] = FLOW_RETURN,
	[0x9a] = FLOW_FAR,
	[0xca ... 0xcf] = FLOW_FAR,
	[0xea] = FLOW_FAR,
	[0xf1] = FLOW_FAR,
};

static inline uint8_t one_byte_branch(uint8_t opcode, uint8_t modrm)
{
	static const uint8_t group_5[8] = {
		[2] = FLOW_INDIRECT_CALL, [3] = FLOW_FAR, [4] = FLOW_INDIRECT_JUMP, [5] = FLOW_FAR
	};
	return opcode == 0xff ? group_5[modrm >> 3 & 7] : one_byte_branches[opcode];
}

static inline uint8_t two_byte_branch(uint8_t opcode, uint8_t modrm)
{
	switch (opcode) {
	case 0x80 ... 0x8f:
		return FLOW_CONDITIONAL;
	case 0x05: /* syscall, sysret, sysenter, sysexit */
	case 0x07:
	case 0x34:
	case 0x35:
		return FLOW_FAR;
	case 0x01: /* vmcall, vmlaunch, vmresume, eretu and erets, uiret */
		return (modrm >= 0xc1 && modrm <= 0xc3) || modrm == 0xca || modrm == 0xec ? NOT_FOR_FAST_ENGINE
											  : FLOW_NO_BRANCH;
	case 0x22: /* a write to a control register */
		return (modrm >> 3 & 7) == 3 || modrm < 0xc0 ? NOT_FOR_FAST_ENGINE : FLOW_NO_BRANCH;
	case 0xa6 ... 0xa7: /* libipt gives VIA's opcodes, UD1 and UD0 no operands */
	case 0xb9:
	case 0xff:
		return NOT_FOR_FAST_ENGINE;
	default:
		return FLOW_NO_BRANCH;
	}
}

/* What follows an opcode, looked up and not branched on: which comes next is hard to predict. */
static struct opcode_layout {
	uint8_t immediate[3]; /* for 32-, 16- and 64-bit operands */
	uint8_t modrm_mask;   /* all ones or none */
	uint8_t test_mask;    /* where ModRM has any of these bits, there is no immediate */
	uint8_t odd_mask;     /* where it has any of these, Zydis takes the instruction; 1 for always */
	uint8_t branch;
	uint8_t plain_regs; /* a bit for each value of ModRM's reg field with which it is neither odd nor a branch */
} layouts[2][256];

/* By ModRM: its size with the SIB byte and displacement, and whether a SIB byte may ask for four more. */
static uint8_t modrm_sizes[256];

enum {
	MAY_LACK_BASE = 0x80
};

static struct opcode_layout layout_of(bool escaped, uint8_t opcode)
{
	static const uint8_t immediates[128][3] = {
		['b'] = { 1, 1, 1 }, ['w'] = { 2, 2, 2 }, ['z'] = { 4, 2, 4 }, ['B'] = { 1, 1, 1 }, ['Z'] = { 4, 2, 4 },
		['d'] = { 4, 4, 4 }, ['v'] = { 4, 2, 8 }, ['t'] = { 1, 1, 1 }, ['T'] = { 4, 2, 4 },
	};
	char form = (escaped ? two_byte_forms : one_byte_forms)[opcode];
	struct opcode_layout layout = {
		.modrm_mask = strchr("mBZtT", form) ? UINT8_MAX : 0,
		.test_mask = strchr("tT", form) ? 0x30 : 0,
		.branch = escaped ? two_byte_branch(opcode, 0) : one_byte_branch(opcode, 0),
	};
	memcpy(layout.immediate, immediates[(int)form], sizeof(layout.immediate));
	if (strchr("?p", form) || layout.branch == NOT_FOR_FAST_ENGINE)
		layout.odd_mask = 1;
	else if (!escaped && (opcode | 1) == 0xc7)
		layout.odd_mask = 0x38; /* XBEGIN, XABORT or invalid */
	for (unsigned modrm = 1; modrm < 0x40; modrm += 8)
		if (!(modrm & layout.odd_mask) && !(escaped ? layout.branch : one_byte_branch(opcode, (uint8_t)modrm)))
			layout.plain_regs |= 1U << (modrm >> 3);
	return layout;
}

__attribute__((constructor)) static void fill_tables(void)
{
	static const uint8_t displacement_sizes[4] = { 0, 1, 4, 0 };
	for (unsigned byte = 0; byte < 256; byte++) {
		layouts[false][byte] = layout_of(false, (uint8_t)byte);
		layouts[true][byte] = layout_of(true, (uint8_t)byte);
		unsigned mod = byte >> 6, has_sib = mod != 3 && (byte & 7) == 4;
		modrm_sizes[byte] =
			(uint8_t)(1 + has_sib + displacement_sizes[mod] + (mod == 0 && (byte & 7) == 5 ? 4 : 0) +
				  (mod == 0 && has_sib ? MAY_LACK_BASE : 0));
	}
}

/* The size of all that follows an opcode, from the two bytes after it. `width` is an index of `immediate`. */
static inline unsigned operands_size(const struct opcode_layout *layout, unsigned width, uint8_t modrm, uint8_t sib)
{
	unsigned size = modrm_sizes[modrm] & layout->modrm_mask;
	return size % MAY_LACK_BASE + 4 * (size / MAY_LACK_BASE & ((sib & 7) == 5)) +
	       (layout->immediate[width] & -!(modrm & layout->test_mask));
}

size_t instructions_size_plain(const uint8_t *bytes, size_t available, size_t limit, uint8_t *ret_sizes, size_t *count)
{
	size_t sum = 0, done = 0, most = *count;
	limit = MIN(limit, available - MIN(available, (size_t)MAX_INSTRUCTION_SIZE));
	while (done < most && limit) {
		/* Shifts are quicker than loads that each wait for the one before. */
		uint64_t word;
		memcpy(&word, bytes + sum, sizeof(word));
		unsigned has_rex = (word & 0xf0) == (REX_W & 0xf0), width = 2 * ((word & 0xf8) == REX_W);
		word >>= 8 * has_rex;
		unsigned escaped = (uint8_t)word == ESCAPE;
		word >>= 8 * escaped;

		const struct opcode_layout *layout = &layouts[escaped][(uint8_t)word];
		uint8_t modrm = (uint8_t)(word >> 8);
		unsigned size = has_rex + escaped + 1 + operands_size(layout, width, modrm, (uint8_t)(word >> 16));
		if (!(layout->plain_regs >> (modrm >> 3 & 7) & 1) || sum + size >= limit)
			break;
		ret_sizes[done++] = (uint8_t)size;
		sum += size;
	}
	*count = done;
	return sum;
}

/* For legacy prefixes and then at most one REX. */
static inline bool decode_from_tables(const uint8_t *bytes, struct instruction *ret)
{
	const uint8_t *next = bytes;
	bool operand_16 = false;
	for (; UNLIKELY((one_byte_forms[*next] == 'p') & (*next >> 4 != REX_W >> 4)); next++) {
		if (next - bytes == TABLE_MAX_PREFIXES)
			return false;
		operand_16 |= *next == OPERAND_SIZE_PREFIX;
	}
	bool operand_64 = (*next & 0xf8) == REX_W;
	next += *next >> 4 == REX_W >> 4;

	bool escaped = *next == ESCAPE;
	next += escaped;
	const struct opcode_layout *layout = &layouts[escaped][*next++];
	if (UNLIKELY((*next | 1) & layout->odd_mask))
		return false;

	unsigned operands = operands_size(layout, 2 * operand_64 + (operand_16 & !operand_64), next[0], next[1]);
	ret->size = (uint8_t)(next - bytes + operands);
	ret->branch = UNLIKELY(layout == &layouts[false][0xff]) ? one_byte_branch(0xff, *next) : layout->branch;
	if (ret->size > MAX_INSTRUCTION_SIZE)
		return false;

	/* A direct branch has an immediate of one byte or four, and nothing after it. */
	ret->displacement = 0;
	if (branch_is_direct(ret->branch)) {
		int32_t wide;
		memcpy(&wide, next, sizeof(wide));
		unsigned unused_bits = 32 - 8 * operands;
		ret->displacement = (int32_t)((uint32_t)wide << unused_bits) >> unused_bits;
	}
	return true;
}

__attribute__((noinline)) static bool decode_with_zydis(const uint8_t *bytes, size_t available, unsigned address_bits,
							struct instruction *ret)
{
	ZydisDecoder decoder;
	if (address_bits == 64)
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	else if (address_bits == 32)
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_COMPAT_32, ZYDIS_STACK_WIDTH_32);
	else
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_COMPAT_16, ZYDIS_STACK_WIDTH_16);
	ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);

	ZydisDecodedInstruction decoded;
	if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, available, &decoded)))
		return false;

	ret->size = decoded.length;
	ret->displacement = 0;
	if (decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_VEX || decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX) {
		ret->branch = FLOW_NO_BRANCH;
		return true;
	}

	uint8_t modrm = bytes[decoded.raw.modrm.offset];
	if (decoded.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT)
		ret->branch = one_byte_branch(decoded.opcode, modrm);
	else if (decoded.opcode_map == ZYDIS_OPCODE_MAP_0F)
		ret->branch = two_byte_branch(decoded.opcode, modrm);
	else
		ret->branch = FLOW_NO_BRANCH;
	if (branch_is_direct(ret->branch))
		ret->displacement = instruction_displacement(bytes, ret->size, address_bits);
	return decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY;
}

size_t instruction_prefix_count(const uint8_t *bytes, size_t available, unsigned address_bits)
{
	size_t count = 0;
	while (count < available && one_byte_forms[bytes[count]] == 'p' &&
	       (address_bits == 64 || bytes[count] >> 4 != 4))
		count++;
	return count;
}

bool instruction_writes_cr3(const uint8_t *bytes, size_t size)
{
	enum {
		MODRM_CR3 = 0xd8,
		REX_B = 0x41,
	};
	size_t at = size && (*bytes | 1) == REX_B;
	return size >= at + 3 && bytes[at] == ESCAPE && bytes[at + 1] == 0x22 && (bytes[at + 2] & ~7) == MODRM_CR3;
}

bool instruction_is_ptwrite(const uint8_t *bytes, size_t size, unsigned address_bits)
{
	size_t at = instruction_prefix_count(bytes, size, address_bits);
	return size >= at + 3 && bytes[at] == ESCAPE && bytes[at + 1] == 0xae && (bytes[at + 2] >> 3 & 7) == 4 &&
	       memchr(bytes, 0xf3, at) && !memchr(bytes, OPERAND_SIZE_PREFIX, at);
}

int32_t instruction_displacement(const uint8_t *bytes, size_t size, unsigned address_bits)
{
	size_t at = instruction_prefix_count(bytes, size, address_bits);
	at += bytes[at] == ESCAPE ? 2 : 1;

	int32_t wide;
	int16_t narrow;
	switch (size - at) {
	case sizeof(wide):
		memcpy(&wide, bytes + at, sizeof(wide));
		return wide;
	case sizeof(narrow):
		memcpy(&narrow, bytes + at, sizeof(narrow));
		return narrow;
	default:
		return (int8_t)bytes[size - 1];
	}
}

bool instruction_decode(const uint8_t *bytes, size_t available, unsigned address_bits, struct instruction *ret)
{
	if (LIKELY(address_bits == 64 && available >= TABLE_READ_AHEAD && decode_from_tables(bytes, ret)))
		return true;
	return decode_with_zydis(bytes, available, address_bits, ret) && ret->branch != NOT_FOR_FAST_ENGINE;
}
