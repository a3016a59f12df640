/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/insn.h"

#include "base/macro.h"

/*
 * What follows each opcode, from the opcode maps of the Intel SDM, volume 2, appendix A:
 *   .  nothing       b  imm8     w  imm16    z  imm16 or imm32    v  up to imm64    o  an address    j  rel32
 *   m  ModRM         B  ModRM and imm8       Z  ModRM and z       J  ModRM and imm32                 e  imm16 and imm8
 *   g  ModRM, and an immediate for TEST      c  a ModRM that always names a register
 *   p  a prefix      s  an escape to another map                  x  invalid
 */
static const char one_byte_map[] = "mmmmbzxxmmmmbzxs"
				   "mmmmbzxxmmmmbzxx"
				   "mmmmbzpxmmmmbzpx"
				   "mmmmbzpxmmmmbzpx"
				   "pppppppppppppppp"
				   "................"
				   "xxsmppppzZbB...."
				   "bbbbbbbbbbbbbbbb"
				   "BZxBmmmmmmmmmmmm"
				   "..........x....."
				   "oooo....bz......"
				   "bbbbbbbbvvvvvvvv"
				   "BBw.ssBZe.w..bx."
				   "mmmmxxx.mmmmmmmm"
				   "bbbbbbbbjjxb...."
				   "p.pp..gg......mm";

static const char two_byte_map[] = "mmmmx.....x.xm.B"
				   "mmmmmmmmmmmmmmmm"
				   "ccccxxxxmmmmmmmm"
				   "......x.sxsxxxxx"
				   "mmmmmmmmmmmmmmmm"
				   "mmmmmmmmmmmmmmmm"
				   "mmmmmmmmmmmmmmmm"
				   "BBBBmmm.mmxxmmmm"
				   "jjjjjjjjjjjjjjjj"
				   "mmmmmmmmmmmmmmmm"
				   "...mBmcc...mBmmm"
				   "mmmmmmmmmmBmmmmm"
				   "mmBmBBBm........"
				   "mmmmmmmmmmmmmmmm"
				   "mmmmmmmmmmmmmmmm"
				   "mmmmmmmmmmmmmmmm";

enum opcode_map {
	MAP_ONE_BYTE,
	MAP_0F,
	MAP_0F38,
	MAP_0F3A,
	MAP_APX,
	MAP_XOP_8 = 8,
	MAP_XOP_A = 10,
};

enum {
	R11_LOW_BITS = 3,
	R11 = 11,
	GS = 5,
	READ_AHEAD = 40, /* more than the bytes that are looked at, after 16 prefixes */
};

struct insn_reader {
	const uint8_t *bytes;
	size_t at;
	enum opcode_map map;
	uint8_t repeat; /* the last F2 or F3 */
	bool short_operand, locked, uses_gs;
};

/*
 * Most instructions are decoded once, so a branch on what they hold is often mispredicted. The commonest choices, such
 * as whether there is a REX prefix, are therefore made by arithmetic.
 */
static void read_prefixes(struct insn_reader *reader, struct insn *insn)
{
	for (;; reader->at++) {
		uint8_t prefix = reader->bytes[reader->at];
		/* A REX prefix counts only if it is the last. */
		size_t is_rex = prefix >> 4 == 4;
		if (LIKELY(one_byte_map[reader->bytes[reader->at + is_rex]] != 'p' || reader->at == INSN_MAX_LENGTH)) {
			reader->at += is_rex;
			insn->rex = prefix & 0xf & -is_rex;
			insn->rex_at = reader->at & -is_rex;
			return;
		}
		insn->uses_fs |= prefix == 0x64;
		reader->uses_gs |= prefix == 0x65;
		reader->short_operand |= prefix == 0x66;
		insn->short_address |= prefix == 0x67;
		reader->locked |= prefix == 0xf0;
		if (prefix == 0xf2 || prefix == 0xf3)
			reader->repeat = prefix;
	}
}

/* After the first byte of a VEX, XOP or EVEX prefix. Its register bits are stored inverted. */
static char read_vector_opcode(struct insn_reader *reader, struct insn *insn, uint8_t escape)
{
	const uint8_t *prefix = reader->bytes + reader->at;
	bool is_short = escape == 0xc5, is_evex = escape == 0x62;
	insn->encoding = is_short ? ENCODING_VEX_2 : ENCODING_VEX_3;
	insn->rex = (uint8_t)~prefix[0] >> 5 & (is_short ? REX_R : REX_R | REX_X | REX_B);
	insn->rex_at = reader->at + 1;
	insn->vvvv = (uint8_t)~prefix[!is_short] >> 3 & 0xf;
	reader->map = is_short ? MAP_0F : prefix[0] & (is_evex ? 0x07 : 0x1f);
	reader->at += is_short ? 1 : 2 + is_evex;
	insn->opcode = reader->bytes[reader->at++];

	if (escape == 0x8f)
		return "BmJx"[MIN(reader->map - MAP_XOP_8, 3)];
	if (reader->map == MAP_0F && insn->opcode == 0x77)
		return '.';
	if (reader->map == MAP_0F)
		return two_byte_map[insn->opcode] == 'B' ? 'B' : 'm';
	return "xxmBxmmx"[MIN(reader->map, 7)];
}

static char read_opcode(struct insn_reader *reader, struct insn *insn)
{
	uint8_t first = insn->opcode = reader->bytes[reader->at++];
	if (first == 0x8f ? (reader->bytes[reader->at] & 0x1f) >= MAP_XOP_8
			  : first != 0x0f && one_byte_map[first] == 's')
		return read_vector_opcode(reader, insn, first);
	if (first != 0x0f)
		return one_byte_map[first];

	reader->map = MAP_0F;
	insn->opcode = reader->bytes[reader->at++];
	/* AMD's EXTRQ and INSERTQ have two immediate bytes. */
	if (insn->opcode == 0x78 && (reader->short_operand || reader->repeat))
		return 'W';
	if (two_byte_map[insn->opcode] != 's')
		return two_byte_map[insn->opcode];
	reader->map = insn->opcode == 0x38 ? MAP_0F38 : MAP_0F3A;
	insn->opcode = reader->bytes[reader->at++];
	return reader->map == MAP_0F38 ? 'm' : 'B';
}

static int32_t read_signed(const uint8_t *bytes, size_t size)
{
	int32_t value;
	__builtin_memcpy(&value, bytes, sizeof(value));
	return size == 1 ? (int8_t)value : size == 2 ? (uint16_t)value : value;
}

static void read_modrm(struct insn_reader *reader, struct insn *insn, bool names_register)
{
	static const uint8_t displacement_sizes[] = { 0, 1, 4, 0 };
	uint8_t modrm = reader->bytes[reader->at], sib = reader->bytes[reader->at + 1];
	unsigned mod = names_register ? 3 : modrm >> 6, has_sib = (mod != 3) & ((modrm & 7) == 4);
	unsigned base = reader->bytes[reader->at + has_sib] & 7, index = sib >> 3 & 7 & -has_sib;
	bool has_no_base = (mod == 0) & (base == 5);
	insn->modrm_at = reader->at;
	insn->is_rip_relative = has_no_base & !has_sib;
	insn->displacement = read_signed(reader->bytes + reader->at + 1, 4) & -insn->is_rip_relative;
	reader->at += 1 + has_sib + displacement_sizes[mod] + 4 * has_no_base;
	unsigned threes = ((modrm >> 3 & 7) == R11_LOW_BITS) * REX_R | (base == R11_LOW_BITS) * REX_B |
			  (index == R11_LOW_BITS) * REX_X;
	insn->may_name_r11 = (insn->rex & threes) | (insn->vvvv == R11);
}

static size_t immediate_size(const struct insn_reader *reader, const struct insn *insn, char form)
{
	static const uint8_t usual_sizes[128] = { ['b'] = 1, ['B'] = 1, ['w'] = 2, ['W'] = 2, ['e'] = 3,
						  ['j'] = 4, ['J'] = 4, ['z'] = 4, ['Z'] = 4, ['v'] = 4 };
	bool has_short_word = reader->short_operand && !(insn->rex & REX_W);
	if (has_short_word && (form == 'z' || form == 'Z' || form == 'v'))
		return 2;
	if (form == 'o')
		return insn->short_address ? 4 : 8;
	if (form == 'g')
		return (reader->bytes[insn->modrm_at] >> 3 & 7) > 1 ? 0
		       : !(insn->opcode & 1)                        ? 1
		       : has_short_word                             ? 2
								    : 4;
	return usual_sizes[(size_t)form] << ((form == 'v') & ((insn->rex & REX_W) != 0));
}

static enum insn_kind one_byte_kind(uint8_t opcode, uint8_t next)
{
	static const uint8_t group_5[8] = { [2] = INSN_INDIRECT_CALL, INSN_FAR, INSN_INDIRECT_JUMP, INSN_FAR };
	static const uint8_t kinds[256] = {
		[0x70 ... 0x7f] = INSN_CONDITIONAL,
		[0xc2 ... 0xc3] = INSN_RETURN,
		[0xca ... 0xcb] = INSN_FAR,
		[0xcc] = INSN_BREAKPOINT,
		[0xcf] = INSN_FAR,
		[0xe0 ... 0xe3] = INSN_LOOP,
		[0xe8] = INSN_CALL,
		[0xe9] = INSN_JUMP,
		[0xeb] = INSN_JUMP,
		[0xf1] = INSN_BREAKPOINT,
		[0xf4] = INSN_FAULTING,
	};
	if (opcode == 0xff)
		return group_5[next >> 3 & 7];
	if (UNLIKELY(opcode == 0xcd))
		return next == 0x80 ? INSN_FAR : next == 3 ? INSN_BREAKPOINT : INSN_FAULTING;
	if (UNLIKELY(next == 0xf8 && opcode == 0xc7))
		return INSN_XBEGIN;
	return UNLIKELY(opcode == 0x8e && (next >> 3 & 7) == GS) ? INSN_USES_GS : kinds[opcode];
}

static enum insn_kind two_byte_kind(const struct insn_reader *reader, uint8_t opcode, uint8_t modrm)
{
	unsigned extension = modrm >> 3 & 7;
	switch (opcode) {
	case 0x80 ... 0x8f:
		return INSN_CONDITIONAL;
	case 0x05:
		return INSN_SYSCALL;
	case 0x34:
		return INSN_FAR;
	case 0x07: /* SYSRET and SYSEXIT */
	case 0x35:
	case 0x0b:
	case 0xb9:
	case 0xff:
		return INSN_FAULTING;
	case 0xa9:
	case 0xb5:
		return INSN_USES_GS;
	case 0xae:
		if (reader->repeat == 0xf3 && extension == 4 && !reader->short_operand)
			return INSN_PTWRITE;
		/* RDGSBASE and WRGSBASE */
		return reader->repeat == 0xf3 && modrm >> 6 == 3 && (extension | 2) == 3 ? INSN_USES_GS : INSN_ORDINARY;
	default:
		return INSN_ORDINARY;
	}
}

static enum insn_kind kind_of(const struct insn_reader *reader, const struct insn *insn, char form, uint8_t next)
{
	if (reader->map == MAP_APX || (reader->map == MAP_ONE_BYTE && insn->opcode == 0xd5))
		return INSN_APX;
	if (form == 'x' || form == 'p')
		return INSN_INVALID;
	if (reader->uses_gs)
		return INSN_USES_GS;
	if (insn->encoding != ENCODING_LEGACY || reader->map > MAP_0F)
		return INSN_ORDINARY;
	enum insn_kind kind =
		reader->map == MAP_0F ? two_byte_kind(reader, insn->opcode, next) : one_byte_kind(insn->opcode, next);
	return reader->locked && kind != INSN_ORDINARY ? INSN_INVALID : kind;
}

bool insn_decode(const uint8_t *bytes, size_t size, struct insn *ret)
{
	uint8_t padded[READ_AHEAD];
	if (size < READ_AHEAD) {
		for (size_t i = 0; i < READ_AHEAD; i++)
			padded[i] = i < size ? bytes[i] : 0;
		bytes = padded;
	}

	struct insn_reader reader = { .bytes = bytes };
	*ret = (struct insn){};
	read_prefixes(&reader, ret);
	char form = read_opcode(&reader, ret);
	ret->kind = kind_of(&reader, ret, form, bytes[reader.at]);
	if (form == 'm' || form == 'g' || form == 'c' || (form >= 'A' && form <= 'Z'))
		read_modrm(&reader, ret, form == 'c');
	else
		ret->may_name_r11 = ret->rex & REX_B && (ret->opcode & 7) == R11_LOW_BITS;

	size_t immediate = immediate_size(&reader, ret, form);
	if (immediate && ret->kind != INSN_ORDINARY)
		ret->displacement = read_signed(bytes + reader.at, immediate);
	reader.at += immediate;
	ret->length = MIN(reader.at, INSN_MAX_LENGTH);
	if (reader.at > INSN_MAX_LENGTH)
		ret->kind = INSN_FAULTING;
	return ret->length <= size;
}
