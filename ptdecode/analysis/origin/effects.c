/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/origin/effects.h"

#include <Zydis/Zydis.h>

#include "base/macro.h"

#define ALL_VECTORS (REGISTER_BIT(X86_REGISTERS) - REGISTER_BIT(X86_XMM0))
#define M(name) ZYDIS_MNEMONIC_##name

enum {
	XMM_BYTES = 16
};

struct decoded {
	ZydisDecodedInstruction instruction;
	ZydisDecodedOperand all[ZYDIS_MAX_OPERAND_COUNT];
	const ZydisDecodedOperand *operands[ZYDIS_MAX_OPERAND_COUNT]; /* those that are written out, less any mask */
	size_t count;
	uint64_t end;
};

const char *x86_register_name(uint8_t number)
{
	return ZydisRegisterGetString(ZYDIS_REGISTER_RAX + number);
}

uint8_t x86_dwarf_number(uint8_t number)
{
	static const uint8_t first_eight[] = { 0, 2, 1, 3, 7, 6, 4, 5 };
	return number < ARRAY_LENGTH(first_eight) ? first_eight[number] : number;
}

static uint8_t register_number(ZydisRegister name)
{
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
	if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15)
		return (uint8_t)(whole - ZYDIS_REGISTER_RAX);
	if (whole >= ZYDIS_REGISTER_ZMM0 && whole <= ZYDIS_REGISTER_ZMM31)
		return (uint8_t)(X86_XMM0 + whole - ZYDIS_REGISTER_ZMM0);
	return X86_NONE;
}

static uint8_t place_of(const ZydisDecodedOperand *operand)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
		return register_number(operand->reg.value);
	return operand->type == ZYDIS_OPERAND_TYPE_MEMORY ? X86_MEMORY : X86_CONSTANT;
}

/* 1 for ah, ch, dh and bh. */
static uint8_t offset_of(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value >= ZYDIS_REGISTER_AH &&
	       operand->reg.value <= ZYDIS_REGISTER_BH;
}

static uint8_t size_of(const ZydisDecodedOperand *operand)
{
	return (uint8_t)MIN(operand->size / 8, VECTOR_BYTES);
}

static struct address_form form_of(const struct decoded *decoded, const ZydisDecodedOperand *operand)
{
	const ZydisDecodedOperandMem *memory = &operand->mem;
	bool is_access = memory->type != ZYDIS_MEMOP_TYPE_AGEN;
	struct address_form form = {
		.base = register_number(memory->base),
		.index = register_number(memory->index),
		.scale = MAX(memory->scale, 1),
		.is_thread_local = is_access && memory->segment == ZYDIS_REGISTER_FS,
		.is_opaque = memory->type == ZYDIS_MEMOP_TYPE_VSIB || memory->segment == ZYDIS_REGISTER_GS ||
			     decoded->instruction.address_width != 64,
		.size = operand->size / 8 ?: UNKNOWN_EXTENT,
		.displacement = memory->disp.value + (memory->base == ZYDIS_REGISTER_RIP ? (int64_t)decoded->end : 0),
	};
	if (memory->type == ZYDIS_MEMOP_TYPE_VSIB)
		form.index = X86_NONE;
	return form;
}

static void note_written_register(const struct decoded *decoded, const ZydisDecodedOperand *operand, struct effects *e)
{
	uint8_t number = place_of(operand), first = offset_of(operand), end = first + size_of(operand);
	if (number < X86_GENERAL_REGISTERS && end >= 4)
		end = WORD_BYTES;
	else if (number >= X86_XMM0 && decoded->instruction.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
		end = VECTOR_BYTES;

	/* One range serves for all, so it is only a bound where they differ. */
	e->may_not_write |= e->writes && (e->first_written != first || e->end_written != end);
	e->first_written = e->writes ? MIN(e->first_written, first) : first;
	e->end_written = MAX(e->end_written, end);
	e->writes |= REGISTER_BIT(number);
}

/* What holds for any instruction: which registers and memory it reads and writes. */
static void note_operands(struct decoded *decoded, struct effects *e)
{
	const ZydisDecodedInstruction *instruction = &decoded->instruction;
	for (size_t i = 0; i < instruction->operand_count; i++) {
		const ZydisDecodedOperand *operand = &decoded->all[i];
		uint8_t place = place_of(operand);
		bool is_read = operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ;
		bool is_written = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
		if (i < instruction->operand_count_visible && operand->encoding != ZYDIS_OPERAND_ENCODING_MASK)
			decoded->operands[decoded->count++] = operand;
		if (place == X86_NONE || place == X86_CONSTANT ||
		    (place == X86_RSP && e->stack_change && operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN))
			continue;

		e->may_not_write |= operand->actions & ZYDIS_OPERAND_ACTION_CONDWRITE && !e->is_repeated;
		if (place == X86_MEMORY && is_read)
			e->load = form_of(decoded, operand);
		if (place == X86_MEMORY && is_written)
			e->store = form_of(decoded, operand);
		if (place != X86_MEMORY && is_read)
			e->reads |= REGISTER_BIT(place);
		if (place != X86_MEMORY && is_written)
			note_written_register(decoded, operand, e);
	}
	if (e->stack_change < 0)
		e->store.displacement = (int64_t)e->stack_change;
	if (e->stack_change > 0 && e->store.size)
		e->store.is_opaque = true;
	if (instruction->meta.category == ZYDIS_CATEGORY_STRINGOP)
		e->writes |=
			(e->store.size ? REGISTER_BIT(X86_RDI) : 0) | (e->load.size ? REGISTER_BIT(e->load.base) : 0);
}

static void add_copy(struct effects *e, struct byte_copy copy)
{
	if (copy.to == X86_NONE || copy.from == X86_NONE)
		return;
	e->operation = OPERATION_COPY;
	e->copies[e->copy_count++] = copy;
}

static void copy_operand(struct effects *e, const ZydisDecodedOperand *to, const ZydisDecodedOperand *from)
{
	uint8_t size = place_of(from) == X86_CONSTANT ? size_of(to) : MIN(size_of(to), size_of(from));
	add_copy(e, (struct byte_copy){ place_of(to), offset_of(to), place_of(from), offset_of(from), size });
}

/* The result's halves come from the last two operands. */
static void copy_halves(const struct decoded *decoded, struct effects *e, uint8_t low_offset, uint8_t high_offset)
{
	uint8_t to = place_of(decoded->operands[0]);
	size_t last = decoded->count - 1 - (place_of(decoded->operands[decoded->count - 1]) == X86_CONSTANT);
	add_copy(e, (struct byte_copy){ to, 0, place_of(decoded->operands[last - 1]), low_offset, WORD_BYTES });
	add_copy(e, (struct byte_copy){ to, WORD_BYTES, place_of(decoded->operands[last]), high_offset, WORD_BYTES });
	e->end_written = MAX(e->end_written, XMM_BYTES);
}

static void set_constant(struct effects *e, uint8_t to, int64_t constant, uint8_t size)
{
	e->constant = constant;
	add_copy(e, (struct byte_copy){ to, 0, X86_CONSTANT, 0, size });
}

static bool describe_vector(const struct decoded *decoded, struct effects *e)
{
	const ZydisDecodedOperand *to = decoded->operands[0], *from = decoded->operands[decoded->count - 1];
	switch (decoded->instruction.mnemonic) {
	// clang-format off
	case M(MOVQ): case M(VMOVQ): case M(MOVD): case M(VMOVD):
		e->end_written = place_of(to) >= X86_XMM0 ? MAX(e->end_written, XMM_BYTES) : e->end_written;
		__attribute__((fallthrough));
	case M(MOVUPS): case M(MOVAPS): case M(MOVUPD): case M(MOVAPD): case M(MOVDQU): case M(MOVDQA):
	case M(VMOVUPS): case M(VMOVAPS): case M(VMOVUPD): case M(VMOVAPD): case M(VMOVDQU): case M(VMOVDQA):
	case M(VMOVDQU8): case M(VMOVDQU32): case M(VMOVDQU64): case M(VMOVDQA32): case M(VMOVDQA64):
	case M(MOVNTDQ): case M(VMOVNTDQ): case M(MOVNTPS): case M(LDDQU):
		copy_operand(e, to, from);
		return true;
	case M(PUNPCKLQDQ): case M(VPUNPCKLQDQ): case M(MOVLHPS): case M(VMOVLHPS):
		copy_halves(decoded, e, 0, 0);
		return true;
	case M(MOVHPS): case M(VMOVHPS):
		if (place_of(to) == X86_MEMORY)
			add_copy(e, (struct byte_copy){ X86_MEMORY, 0, place_of(from), WORD_BYTES, WORD_BYTES });
		else
			copy_halves(decoded, e, 0, 0);
		return true;
	case M(MOVHLPS):
		add_copy(e, (struct byte_copy){ place_of(to), 0, place_of(from), WORD_BYTES, WORD_BYTES });
		return true;
	case M(PINSRQ): case M(VPINSRQ):
		if (e->constant & 1)
			copy_halves(decoded, e, 0, 0);
		return true;
	case M(PEXTRQ): case M(VPEXTRQ):
		add_copy(e, (struct byte_copy){ place_of(to), 0, place_of(decoded->operands[1]),
						e->constant & 1 ? WORD_BYTES : 0, WORD_BYTES });
		return true;
	case M(PXOR): case M(VPXOR): case M(XORPS): case M(VXORPS): case M(VPXORD): case M(VPXORQ):
		if (place_of(from) == place_of(decoded->operands[decoded->count - 2]))
			set_constant(e, place_of(to), 0, size_of(to));
		return true;
	// clang-format on
	default:
		return false;
	}
}

static void describe_arithmetic(const struct decoded *decoded, struct effects *e)
{
	const ZydisDecodedOperand *to = decoded->operands[0], *from = decoded->operands[decoded->count - 1];
	ZydisMnemonic mnemonic = decoded->instruction.mnemonic;
	bool is_constant = place_of(from) == X86_CONSTANT;
	if (size_of(to) < 4)
		return;
	e->result = place_of(to);
	e->result_size = size_of(to);
	e->sum = (struct address_form){ .base = e->result, .index = X86_NONE, .scale = 1 };

	if ((mnemonic == M(XOR) || mnemonic == M(SUB)) && e->result == place_of(from)) {
		set_constant(e, e->result, 0, e->result_size);
	} else if (mnemonic == M(LEA)) {
		e->sum = form_of(decoded, from);
		e->operation = e->sum.is_opaque ? OPERATION_OTHER : OPERATION_SUM;
	} else if (mnemonic == M(INC) || mnemonic == M(DEC)) {
		e->operation = OPERATION_SUM;
		e->sum.displacement = mnemonic == M(INC) ? 1 : -1;
	} else if (mnemonic == M(ADD) || mnemonic == M(SUB)) {
		e->operation = OPERATION_SUM;
		e->sum.displacement = !is_constant ? 0 : mnemonic == M(ADD) ? e->constant : -e->constant;
		e->sum.index = is_constant ? X86_NONE : place_of(from);
		e->sum.scale = mnemonic == M(ADD);
	} else if (is_constant && (mnemonic == M(SHL) || mnemonic == M(IMUL))) {
		e->operation = OPERATION_SCALE;
		e->sum.index = place_of(decoded->operands[decoded->count - 2]);
		if (mnemonic == M(SHL))
			e->constant = (int64_t)(1ULL << (e->constant & (8 * e->result_size - 1)));
	} else if (is_constant && mnemonic == M(AND)) {
		e->operation = OPERATION_MASK;
	}
}

static void describe_with_operands(const struct decoded *decoded, struct effects *e)
{
	const ZydisDecodedOperand *to = decoded->operands[0], *from = decoded->operands[decoded->count - 1];
	if (place_of(from) == X86_CONSTANT)
		e->constant = from->imm.value.s;
	if (describe_vector(decoded, e))
		return;

	switch (decoded->instruction.mnemonic) {
	// clang-format off
	case M(MOV): case M(MOVZX): case M(MOVNTI):
		copy_operand(e, to, from);
		break;
	case M(MOVSX): case M(MOVSXD):
		copy_operand(e, to, from);
		e->operation = OPERATION_EXTEND;
		e->result_size = size_of(to);
		break;
	case M(XCHG):
		copy_operand(e, to, from);
		copy_operand(e, from, to);
		break;
	case M(PUSH):
		add_copy(e, (struct byte_copy){ X86_MEMORY, 0, place_of(from), 0, (uint8_t)-e->stack_change });
		break;
	case M(POP):
		add_copy(e, (struct byte_copy){ place_of(to), 0, X86_MEMORY, 0, (uint8_t)e->stack_change });
		break;
	case M(CALL): case M(JMP):
		e->target = place_of(to) == X86_CONSTANT ? X86_NONE : place_of(to);
		break;
	case M(DIV): case M(IDIV):
		e->operation = OPERATION_DIVIDE;
		e->copies[0] = (struct byte_copy){ X86_NONE, 0, place_of(from), offset_of(from), size_of(from) };
		break;
	case M(ADD): case M(SUB): case M(INC): case M(DEC): case M(LEA): case M(XOR): case M(SHL): case M(IMUL): case M(AND):
		describe_arithmetic(decoded, e);
		break;
	case M(BT): case M(BTS): case M(BTR): case M(BTC):
		e->store.is_opaque |= place_of(from) != X86_CONSTANT;
		break;
	case M(XRSTOR): case M(XRSTOR64): case M(FXRSTOR): case M(FXRSTOR64):
		e->writes |= ALL_VECTORS;
		e->end_written = VECTOR_BYTES;
		break;
	case M(XSAVE): case M(XSAVE64): case M(XSAVEC): case M(XSAVEC64): case M(XSAVEOPT): case M(XSAVEOPT64):
		e->store.size = UNKNOWN_EXTENT;
		break;
	case M(NOP):
		e->load.size = 0;
		break;
	// clang-format on
	default:
		if (decoded->instruction.meta.category == ZYDIS_CATEGORY_CMOV) {
			e->operation = OPERATION_SELECT;
			e->may_not_write = false;
		}
		break;
	}
	/* Many vector instructions keep part of their destination, and which part is not known here. */
	if (e->writes & ALL_VECTORS) {
		e->may_not_write = true;
		e->end_written = MAX(e->end_written, XMM_BYTES);
	}
}

static void describe_without_operands(const struct decoded *decoded, struct effects *e)
{
	switch (decoded->instruction.mnemonic) {
	// clang-format off
	case M(CDQE):
		add_copy(e, (struct byte_copy){ X86_RAX, 0, X86_RAX, 0, 4 });
		e->operation = OPERATION_EXTEND;
		e->result_size = WORD_BYTES;
		break;
	case M(LEAVE):
		e->is_leave = true;
		add_copy(e, (struct byte_copy){ X86_RBP, 0, X86_MEMORY, 0, WORD_BYTES });
		break;
	case M(MOVSB): case M(MOVSW): case M(MOVSD): case M(MOVSQ):
		add_copy(e, (struct byte_copy){ X86_MEMORY, 0, X86_MEMORY, 0, (uint8_t)e->store.size });
		break;
	case M(STOSB): case M(STOSW): case M(STOSD): case M(STOSQ):
		add_copy(e, (struct byte_copy){ X86_MEMORY, 0, X86_RAX, 0, (uint8_t)e->store.size });
		break;
	case M(STD): case M(CLD):
		e->sets_direction = decoded->instruction.mnemonic == M(STD) ? 1 : -1;
		break;
	case M(VZEROUPPER): case M(VZEROALL):
		e->writes = REGISTER_BIT(X86_XMM0 + X86_GENERAL_REGISTERS) - REGISTER_BIT(X86_XMM0);
		e->first_written = decoded->instruction.mnemonic == M(VZEROUPPER) ? XMM_BYTES : 0;
		e->end_written = VECTOR_BYTES;
		break;
	// clang-format on
	default:
		break;
	}
}

static void describe_system_call(struct effects *e)
{
	e->operation = OPERATION_SYSTEM_CALL;
	e->writes = REGISTER_BIT(X86_RAX) | REGISTER_BIT(X86_RCX) | REGISTER_BIT(X86_R11);
	e->first_written = 0;
	e->end_written = WORD_BYTES;
	e->may_not_write = false;
	e->store =
		(struct address_form){ .base = X86_NONE, .index = X86_NONE, .is_opaque = true, .size = UNKNOWN_EXTENT };
}

bool effects_decode(const uint8_t *bytes, size_t size, uint64_t ip, struct effects *ret)
{
	ZydisDecoder decoder;
	struct decoded decoded = { .count = 0 };
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded.instruction, decoded.all)))
		return false;
	const ZydisDecodedInstruction *instruction = &decoded.instruction;
	decoded.end = ip + instruction->length;

	ZydisInstructionCategory category = instruction->meta.category;
	*ret = (struct effects){
		.is_call = category == ZYDIS_CATEGORY_CALL,
		.is_return = instruction->mnemonic == M(RET),
		.is_repeated = instruction->attributes &
			       (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE),
		.target = instruction->mnemonic == M(RET) ? X86_MEMORY : X86_NONE,
	};
	int width = instruction->operand_width / 8;
	if (ret->is_call || category == ZYDIS_CATEGORY_PUSH)
		ret->stack_change = (int8_t)-width;
	else if ((ret->is_return && !instruction->operand_count_visible) || category == ZYDIS_CATEGORY_POP)
		ret->stack_change = (int8_t)width;

	note_operands(&decoded, ret);
	if (category == ZYDIS_CATEGORY_SYSCALL || category == ZYDIS_CATEGORY_INTERRUPT)
		describe_system_call(ret);
	else if (decoded.count)
		describe_with_operands(&decoded, ret);
	else
		describe_without_operands(&decoded, ret);
	ret->may_not_write |= instruction->avx.mask.mode == ZYDIS_MASK_MODE_MERGING ||
			      instruction->avx.mask.mode == ZYDIS_MASK_MODE_ZEROING;
	return true;
}
