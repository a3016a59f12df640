/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/builder.h"

enum {
	MODRM_REG = 0x38,
	MODRM_SIB = 0x04,
	MODRM_DISP32 = 0x80,
	SIB_ABSOLUTE = 0x25,
};

struct mark *add_mark(struct code_builder *builder, enum mark_kind kind)
{
	*++builder->mark = (struct mark){
		.ip = builder->ip,
		.offset = emit_offset(&builder->out),
		.tnt = builder->tnt,
		.kind = kind,
		.has_own_r11 = builder->has_own_r11,
	};
	return builder->mark;
}

void mark_boundary(struct code_builder *builder)
{
	const struct mark *last = builder->mark;
	if (last->kind != MARK_COPIED || last->offset + last->lead + last->span != emit_offset(&builder->out) ||
	    last->ip + last->span != builder->ip || last->tnt != builder->tnt ||
	    last->span > UINT8_MAX - INSN_MAX_LENGTH)
		add_mark(builder, MARK_COPIED);
}

void use_r11(struct code_builder *builder, bool programs_own)
{
	if (builder->has_own_r11 == programs_own)
		return;
	emit_save(&builder->out, R11, programs_own ? STATE_CURSOR : STATE_R11);
	emit_restore(&builder->out, R11, programs_own ? STATE_R11 : STATE_CURSOR);
	builder->has_own_r11 = programs_own;
}

void emit_tnt(struct code_builder *builder, uint8_t tnt)
{
	use_r11(builder, false);
	mark_boundary(builder);
	bool starts_mark = builder->mark->offset == emit_offset(&builder->out);
	EMIT(&builder->out, 0x41, 0xc6, 0x03); /* mov byte [r11], imm8 */
	emit_8(&builder->out, tnt << 1);
	if (starts_mark)
		builder->mark->lead = emit_offset(&builder->out) - builder->mark->offset;
}

void commit_tnt(struct code_builder *builder)
{
	use_r11(builder, false);
	if (builder->tnt == NO_BRANCHES)
		return;
	emit_tnt(builder, builder->tnt);
	emit_advance(&builder->out, 1);
	builder->tnt = NO_BRANCHES;
}

static uint64_t operand_address(const struct code_builder *builder)
{
	uint64_t address = next_ip(builder) + builder->insn->displacement;
	return builder->insn->short_address ? (uint32_t)address : address;
}

static bool fits_32_bits(int64_t value)
{
	return value == (int32_t)value;
}

/* For part of an instruction. What it copies past that is overwritten by the next, or never runs. */
static void emit_bytes(struct emitter *out, const uint8_t *bytes, size_t size)
{
	__builtin_memcpy(out->at, bytes, INSN_COPY_BYTES);
	out->at += size;
}

/* Copies the instruction with another ModRM form. The bits X and B, which its own form ignored, are cleared. */
static void emit_with_operand(struct code_builder *builder, uint8_t form, uint32_t displacement)
{
	const struct insn *insn = builder->insn;
	struct emitter *out = &builder->out;
	uint8_t *start = out->at;
	size_t rest = insn->modrm_at + 1 + sizeof(displacement);
	emit_bytes(out, builder->bytes, insn->modrm_at);
	if (insn->encoding == ENCODING_VEX_3)
		start[insn->rex_at - 1] |= (REX_X | REX_B) << 5;
	else if (insn->encoding == ENCODING_LEGACY && insn->rex_at)
		start[insn->rex_at - 1] &= ~(REX_X | REX_B);
	emit_8(out, (builder->bytes[insn->modrm_at] & MODRM_REG) | form);
	if (form == MODRM_SIB)
		emit_8(out, SIB_ABSOLUTE);
	emit_32(out, displacement);
	emit_bytes(out, builder->bytes + rest, insn->length - rest);
}

/* An instruction with a memory operand names at most two other registers, and uses none of these three unnamed. */
static void emit_with_borrowed_base(struct code_builder *builder)
{
	enum register_number base = RBP;
	while (base == (builder->bytes[builder->insn->modrm_at] & MODRM_REG) >> 3 || base == (builder->insn->vvvv & 7))
		base++;
	emit_save(&builder->out, base, STATE_SAVED);
	emit_constant(&builder->out, base, operand_address(builder));
	add_mark(builder, MARK_BORROWED)->saved = SAVED_RBP + (base - RBP);
	emit_with_operand(builder, MODRM_DISP32 | base, 0);
	emit_restore(&builder->out, base, STATE_SAVED);
}

void emit_copy(struct code_builder *builder)
{
	const struct insn *insn = builder->insn;
	uint8_t *start;
	if (insn->may_name_r11)
		use_r11(builder, true);
	mark_boundary(builder);
	int64_t distance = operand_address(builder) - (uint64_t)(builder->out.at + insn->length);

	if (!insn->is_rip_relative || fits_32_bits(distance)) {
		start = builder->out.at;
		emit_bytes(&builder->out, builder->bytes, insn->length);
		if (insn->is_rip_relative)
			__builtin_memcpy(start + insn->modrm_at + 1, &distance, sizeof(int32_t));
		builder->mark->span += insn->length;
	} else if (fits_32_bits(operand_address(builder)) && insn->length < INSN_MAX_LENGTH) {
		emit_with_operand(builder, MODRM_SIB, operand_address(builder));
	} else {
		emit_with_borrowed_base(builder);
	}
}

void emit_operand_load(struct code_builder *builder, bool is_64_bit)
{
	const struct insn *insn = builder->insn;
	struct emitter *out = &builder->out;
	use_r11(builder, insn->may_name_r11);
	emit_save(out, RCX, STATE_SAVED);
	add_mark(builder, MARK_BORROWED);
	if (insn->is_rip_relative)
		emit_constant(out, RCX, operand_address(builder));
	if (insn->uses_fs)
		emit_8(out, 0x64);
	if (insn->short_address)
		emit_8(out, 0x67);
	emit_8(out, 0x40 | (is_64_bit ? REX_W : 0) | (insn->is_rip_relative ? 0 : insn->rex & (REX_X | REX_B)));
	if (insn->is_rip_relative) {
		EMIT(out, 0x8b, 0x09); /* mov rcx, [rcx] */
	} else {
		emit_8(out, 0x8b); /* mov rcx, operand */
		emit_8(out, (builder->bytes[insn->modrm_at] & ~MODRM_REG) | RCX << 3);
		emit_bytes(out, builder->bytes + insn->modrm_at + 1, insn->length - insn->modrm_at - 1);
	}
	use_r11(builder, false);
}

void emit_link(struct code_builder *builder, enum exit_kind kind, uint64_t target)
{
	struct cache *cache = builder->out.cache;
	const struct cache_entry *entry = cache_find(cache, target);
	uint32_t destination = 0;
	if (entry && entry->code && kind <= EXIT_CALL && entry_is_linkable(entry, builder->block->coverage))
		destination =
			kind == EXIT_CALL ? entry->call_entry : entry->code - (kind == EXIT_TAKEN) * TAKEN_ENTRY_SIZE;
	if (!destination)
		destination = cache_add_exit(
			cache,
			(struct cache_exit){ .target = target, .site = emit_offset(&builder->out), .kind = kind });
	emit_rel32(&builder->out, destination);
}
