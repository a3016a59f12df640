/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/branches.h"

enum {
	LANDING_ADDRESS_AT = 7, /* where in a landing the program's return address stands */
	JRCXZ = 0xe3,
};

static uint64_t branch_target(const struct code_builder *builder)
{
	return next_ip(builder) + builder->insn->displacement;
}

/* lea rcx, [rcx+value] */
static void emit_add_to_rcx(struct emitter *out, int32_t value)
{
	EMIT(out, 0x48, 0x8d, 0x89);
	emit_32(out, value);
}

/*
 * Goes on if rcx is `value`, and to `otherwise` if not, with no use of the flags. It subtracts the low half, swaps the
 * high half down and subtracts that, which leaves 0 only for that value. Returns the offset of the JRCXZ's rel8.
 */
static uint32_t emit_expect(struct emitter *out, uint64_t value, uint32_t otherwise)
{
	int32_t low = (int32_t)-value;
	uint32_t high = __builtin_bswap32((value + low) >> 32);
	emit_add_to_rcx(out, low);
	if (high)
		EMIT(out, 0x48, 0x0f, 0xc9); /* bswap rcx */
	if (high > INT32_MAX) {
		emit_add_to_rcx(out, INT32_MIN);
		high -= 1U << 31;
	}
	if (high)
		emit_add_to_rcx(out, -(int32_t)high);
	EMIT(out, JRCXZ, JUMP_SIZE);
	emit_jump(out, otherwise);
	return emit_offset(out) - JUMP_SIZE - 1;
}

/* Comes before a call or a return, when the trace is to have timing packets. */
static void emit_time(struct code_builder *builder)
{
	struct emitter *out = &builder->out;
	if (!builder->is_traced || !(out->cache->settings.cyc | out->cache->settings.mtc))
		return;
	commit_tnt(builder);
	mark_boundary(builder);
	EMIT(out, 0x49, 0xc7, 0x03, LOOSE_TIME, 0, 0, 0); /* mov qword [r11], LOOSE_TIME: meets the guard first */
	emit_save(out, RAX, STATE_SAVED_RAX);
	emit_save(out, RDX, STATE_SAVED_RDX);
	EMIT(out, 0x0f, 0x31);                   /* rdtsc */
	EMIT(out, 0x41, 0x89, 0x43, 0x01);       /* mov [r11+1], eax */
	EMIT(out, 0x66, 0x41, 0x89, 0x53, 0x05); /* mov [r11+5], dx */
	emit_advance(out, LOOSE_IP_PACKET_SIZE);
	emit_restore(out, RAX, STATE_SAVED_RAX);
	emit_restore(out, RDX, STATE_SAVED_RDX);
}

void emit_conditional(struct code_builder *builder)
{
	const struct insn *insn = builder->insn;
	struct emitter *out = &builder->out;
	builder->follows_return = false;
	use_r11(builder, false);
	if (insn->kind == INSN_LOOP) {
		if (insn->short_address)
			emit_8(out, 0x67);
		emit_8(out, insn->opcode);
		EMIT(out, 2, 0xeb, 0); /* taken, it skips this jump over the next */
		uint8_t *skip = out->at;
		emit_align_rel32(out, 1);
		emit_8(out, JMP_REL32);
		skip[-1] = out->at + sizeof(uint32_t) - skip;
	} else {
		emit_align_rel32(out, 2);
		emit_8(out, 0x0f);
		emit_8(out, 0x80 | (insn->opcode & 0xf));
	}
	emit_link(builder, builder->is_traced ? EXIT_TAKEN : EXIT_JUMP, branch_target(builder));
	if (builder->is_traced)
		builder->tnt <<= 1;
}

void emit_direct_jump(struct code_builder *builder, enum exit_kind kind, uint64_t target)
{
	commit_tnt(builder);
	emit_align_rel32(&builder->out, 1);
	emit_8(&builder->out, JMP_REL32);
	emit_link(builder, kind, target);
}

/* One PUSH, as the original. A constant that is too large for that is jumped over. */
static void emit_push_return_address(struct code_builder *builder, enum mark_kind kind)
{
	struct emitter *out = &builder->out;
	uint64_t address = next_ip(builder);
	if (address > INT32_MAX) {
		EMIT(out, 0xeb, sizeof(address));
		emit_64(out, address);
	}
	if (kind == MARK_COPIED)
		mark_boundary(builder);
	if (address > INT32_MAX) {
		EMIT(out, 0xff, 0x35, 0xf2, 0xff, 0xff, 0xff); /* push [rip-14] */
	} else {
		emit_8(out, 0x68);
		emit_32(out, address);
	}
}

/*
 * The return has left its target in the thread's state, and its bit at the cursor. It has borrowed rcx, for the word of
 * the program's stack that the way here has overwritten.
 */
static void emit_landing(struct code_builder *builder)
{
	struct emitter *out = &builder->out;
	EMIT(out, 0x48, 0x89, 0x4c, 0x24, 0xf8); /* mov [rsp-8], rcx */
	/* This constant is here only for the call to read. */
	emit_constant(out, RCX, next_ip(builder));
	emit_restore(out, RCX, STATE_TARGET);
	uint32_t match = emit_expect(out, next_ip(builder), out->cache->return_miss);
	add_mark(builder, MARK_LANDING)->offset = match;
	emit_restore(out, RCX, STATE_SAVED);
	emit_advance(out, 1);
	builder->follows_return = true;
}

uint64_t landing_return_address(uint64_t landing)
{
	uint64_t address;
	__builtin_memcpy(&address, (const void *)(landing + LANDING_ADDRESS_AT), sizeof(address));
	return address;
}

/* With rcx borrowed. Signals go to a stack of the runtime's, so what lies below rsp is safe. */
static void emit_landing_push(struct emitter *out)
{
	EMIT_STATE(out, STATE_RETURN_TOP, 0x0f, 0xb6, 0x0c); /* movzx ecx, byte gs:[top] */
	EMIT(out, 0x8d, 0x49, RETURN_TOP_STEP);              /* lea ecx, [rcx+4] */
	EMIT(out, 0x0f, 0xb6, 0xc9);                         /* movzx ecx, cl */
	EMIT_STATE(out, STATE_RETURN_TOP, 0x88, 0x0c);       /* mov gs:[top], cl */
	EMIT(out, 0x65, 0x8f, 0x84, 0x09);                   /* pop gs:[rcx+rcx+returns] */
	emit_32(out, STATE_RETURNS);
	EMIT(out, 0x48, 0x8b, 0x4c, 0x24, 0xf8);   /* mov rcx, [rsp-8] */
	EMIT(out, 0xff, 0x71, LANDING_ADDRESS_AT); /* push [rcx+2] */
}

void emit_call_entry(struct emitter *out)
{
	emit_save(out, RCX, STATE_SAVED);
	emit_landing_push(out);
	emit_restore(out, RCX, STATE_SAVED);
}

void emit_direct_call(struct code_builder *builder)
{
	/* A call of the next instruction only fetches the IP, and the CPU leaves it off its return stack. */
	bool fetches_ip = !builder->insn->displacement;
	/* It has no packet, so a decoder gives it the time of the last one. That may be a return's, which has its time.
	 */
	if (!builder->follows_return)
		emit_time(builder);
	commit_tnt(builder);
	if (fetches_ip || !builder->compresses_returns) {
		emit_push_return_address(builder, MARK_COPIED);
		if (!fetches_ip)
			emit_direct_jump(builder, EXIT_JUMP, branch_target(builder));
		return;
	}
	mark_boundary(builder);
	emit_align_rel32(&builder->out, 1);
	emit_8(&builder->out, CALL_REL32);
	emit_link(builder, EXIT_CALL, branch_target(builder));
	emit_landing(builder);
}

/* With rcx borrowed. Only the mark tells the runtime which branch has missed. */
static void emit_site(struct code_builder *builder, enum mark_kind kind)
{
	struct mark *mark = add_mark(builder, kind);
	if (builder->insn->kind == INSN_RETURN)
		mark->popped = builder->insn->displacement;
	emit_set_state(&builder->out, STATE_SITE, mark - builder->out.cache->marks);
}

/* The target is in rcx. Its upper two bytes land past the packet, where the pads compare them too. */
static void emit_tip(struct code_builder *builder)
{
	EMIT(&builder->out, 0x49, 0x89, 0x4b, 0x01); /* mov [r11+1], rcx */
	if (builder->is_traced)
		EMIT(&builder->out, 0x41, 0xc6, 0x03, LOOSE_TIP); /* mov byte [r11], TIP */
}

static void emit_through_slot(struct code_builder *builder, enum slot_kind slot)
{
	struct emitter *out = &builder->out;
	EMIT(out, 0x0f, 0xb7, 0xc9); /* movzx ecx, cx */
	if (slot == SLOT_CALL)
		EMIT(out, 0xff, 0x14, 0xcd); /* call [rcx*8+slots] */
	else
		EMIT(out, 0xff, 0x24, 0xcd); /* jmp [rcx*8+slots] */
	emit_32(out, (uintptr_t)(out->cache->slots + slot));
}

void emit_pad(struct emitter *out, uint64_t address, enum slot_kind slot, uint32_t next_pad)
{
	EMIT(out, 0x49, 0x8b, 0x4b, 0x01); /* mov rcx, [r11+1] */
	emit_expect(out, address, next_pad);
	if (slot == SLOT_CALL || slot == SLOT_JUMP + TRACED)
		emit_advance(out, LOOSE_IP_PACKET_SIZE);
	if (slot == SLOT_CALL)
		emit_landing_push(out);
	emit_restore(out, RCX, STATE_SAVED);
}

void emit_indirect_branch(struct code_builder *builder)
{
	bool is_call = builder->insn->kind == INSN_INDIRECT_CALL;
	enum mark_kind kind = !is_call ? MARK_JUMP : builder->compresses_returns ? MARK_CALL : MARK_PLAIN_CALL;
	if (is_call)
		emit_time(builder);
	commit_tnt(builder);
	emit_operand_load(builder, true);
	emit_site(builder, kind);
	emit_tip(builder);
	if (kind == MARK_PLAIN_CALL)
		emit_push_return_address(builder, kind);
	emit_through_slot(builder, kind == MARK_CALL ? SLOT_CALL : SLOT_JUMP + builder->block->coverage);
	if (kind == MARK_CALL)
		emit_landing(builder);
}

/* lea rsp, [rsp+size] */
static void emit_pop_bytes(struct emitter *out, uint32_t size)
{
	if (!size)
		return;
	EMIT(out, 0x48, 0x8d, 0xa4, 0x24);
	emit_32(out, size);
}

static void emit_plain_return(struct code_builder *builder)
{
	struct emitter *out = &builder->out;
	commit_tnt(builder);
	emit_save(out, RCX, STATE_SAVED);
	emit_site(builder, MARK_PLAIN_RETURN);
	EMIT(out, 0x48, 0x8b, 0x0c, 0x24); /* mov rcx, [rsp] */
	emit_tip(builder);
	emit_pop_bytes(out, sizeof(uint64_t) + builder->insn->displacement);
	/* The runtime has to see the return from a call that it times. */
	if (out->cache->has_timed_probes)
		emit_jump(out, out->cache->indirect_miss);
	else
		emit_through_slot(builder, SLOT_JUMP + builder->block->coverage);
}

void emit_return(struct code_builder *builder)
{
	struct emitter *out = &builder->out;
	emit_time(builder);
	if (!builder->compresses_returns) {
		emit_plain_return(builder);
		return;
	}
	emit_tnt(builder, builder->tnt << 1 | 1);
	mark_boundary(builder);
	EMIT_STATE(out, STATE_TARGET, 0x8f, 0x04); /* pop gs:[target] */
	emit_pop_bytes(out, builder->insn->displacement);
	emit_save(out, RCX, STATE_SAVED);
	emit_site(builder, MARK_RETURN);
	uint32_t overwritten = builder->insn->displacement ? STATE_POPPED : STATE_TARGET;
	if (builder->insn->displacement) {
		EMIT(out, 0x48, 0x8b, 0x4c, 0x24, 0xf8); /* mov rcx, [rsp-8] */
		emit_save(out, RCX, STATE_POPPED);
	}
	EMIT_STATE(out, STATE_RETURN_TOP, 0x0f, 0xb6, 0x0c); /* movzx ecx, byte gs:[top] */
	EMIT(out, 0x65, 0xff, 0xb4, 0x09);                   /* push gs:[rcx+rcx+returns] */
	emit_32(out, STATE_RETURNS);
	/* Otherwise, after 64 returns in a row, the stack would come round to calls that a decoder has dropped. */
	EMIT(out, 0x65, 0x48, 0xc7, 0x84, 0x09); /* mov qword gs:[rcx+rcx+returns], no_return */
	emit_32(out, STATE_RETURNS);
	emit_32(out, out->cache->no_return);
	EMIT(out, 0x8d, 0x49, (uint8_t)-RETURN_TOP_STEP); /* lea ecx, [rcx-4] */
	EMIT_STATE(out, STATE_RETURN_TOP, 0x88, 0x0c);    /* mov gs:[top], cl */
	emit_restore(out, RCX, overwritten);
	emit_8(out, 0xc3); /* ret */
}

void emit_ptwrite(struct code_builder *builder)
{
	struct emitter *out = &builder->out;
	bool is_64_bit = builder->insn->rex & REX_W;
	commit_tnt(builder);
	emit_operand_load(builder, is_64_bit);
	if (builder->is_traced) {
		add_mark(builder, MARK_BORROWED);
		EMIT(out, 0x49, 0x89, 0x4b, 0x02);       /* mov [r11+2], rcx */
		EMIT(out, 0x66, 0x41, 0xc7, 0x03, 0x02); /* mov word [r11], PTW */
		emit_8(out, (is_64_bit ? LOOSE_PTW_64 : LOOSE_PTW_32) >> 8);
		emit_advance(out, is_64_bit ? 10 : 6);
	}
	emit_restore(out, RCX, STATE_SAVED);
}
