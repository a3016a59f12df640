/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/translate.h"

#include "ptsoft/freestanding/cpu.h"
#include "ptsoft/translate/branches.h"
#include "ptsoft/translate/filter.h"

static void emit_restore_after_check(struct emitter *out)
{
	EMIT(out, 0x04, 0x7f, 0x9e); /* add al, 127; sahf */
	emit_restore(out, RAX, STATE_SAVED_RAX);
	emit_restore(out, RDX, STATE_SAVED_RDX);
	emit_restore(out, RCX, STATE_SAVED);
}

static void emit_branch_if(struct emitter *out, uint8_t condition, uint32_t destination)
{
	emit_8(out, 0x0f);
	emit_8(out, 0x80 | condition);
	emit_rel32(out, destination);
}

static void emit_comparison(struct emitter *out, const struct superblock *block, uint32_t failure)
{
	enum {
		NOT_EQUAL = 5
	};
	emit_constant(out, RCX, block->address);
	size_t step = block->size >= sizeof(uint64_t) ? sizeof(uint64_t) : 1;
	for (size_t done = 0; done < block->size; done += step) {
		uint8_t at = MIN(done, block->size - step);
		if (step == 1) {
			EMIT(out, 0x80, 0x79); /* cmp byte [rcx+at], imm8 */
			emit_8(out, at);
			emit_8(out, block->bytes[at]);
		} else {
			uint64_t expected;
			__builtin_memcpy(&expected, block->bytes + at, sizeof(expected));
			emit_constant(out, RDX, expected);
			EMIT(out, 0x48, 0x39, 0x51); /* cmp [rcx+at], rdx */
			emit_8(out, at);
		}
		emit_branch_if(out, NOT_EQUAL, failure);
	}
}

/* Leaves for the runtime if the program's code has changed, or if the thread's trace would show it older code. */
static void emit_check(struct code_builder *builder, uint64_t least_clock)
{
	enum {
		BELOW = 2
	};
	struct emitter *out = &builder->out;
	struct cache *cache = out->cache;
	uint32_t exit = cache_add_exit(cache, (struct cache_exit){ .target = builder->ip, .kind = EXIT_CHECK_FAILED });
	uint32_t failure = cache->stubs_used;
	struct emitter stubs = { cache, cache->code + failure };
	emit_restore_after_check(&stubs);
	emit_jump(&stubs, exit);
	cache->stubs_used = ALIGN_UP(emit_offset(&stubs), 16);

	emit_save(out, RAX, STATE_SAVED_RAX);
	emit_save(out, RDX, STATE_SAVED_RDX);
	emit_save(out, RCX, STATE_SAVED);
	EMIT(out, 0x9f, 0x0f, 0x90, 0xc0); /* lahf; seto al */
	add_mark(builder, MARK_CHECK)->failure = failure;
	if (least_clock) {
		emit_constant(out, RCX, least_clock);
		EMIT_STATE(out, STATE_CLOCK, 0x48, 0x39, 0x0c); /* cmp gs:[clock], rcx */
		emit_branch_if(out, BELOW, failure);
	}
	if (builder->block->is_volatile)
		emit_comparison(out, builder->block, failure);
	emit_restore_after_check(out);
}

/* Whether the next instruction that writes a packet, from `insn` on, is a conditional branch. */
static bool conditional_is_next(const struct superblock *block, const struct insn *insn)
{
	while (insn < block->insns + block->insn_count - 1 && insn->kind == INSN_ORDINARY)
		insn++;
	return insn->kind == INSN_CONDITIONAL || insn->kind == INSN_LOOP;
}

static void emit_exit_for_instruction(struct code_builder *builder)
{
	const struct insn *insn = builder->insn;
	struct cache_exit exit = { .target = builder->ip,
				   .displacement = insn->displacement,
				   .kind = EXIT_INSTRUCTION,
				   .insn_kind = insn->kind,
				   .length = insn->length,
				   .opcode = insn->opcode };
	commit_tnt(builder);
	emit_jump(&builder->out, cache_add_exit(builder->out.cache, exit));
}

/* `straight_from` is where the last branch was. Returns whether control can go on to the next instruction. */
static bool emit_instruction(struct code_builder *builder, uint64_t straight_from)
{
	const struct insn *insn = builder->insn;
	uint64_t target = next_ip(builder) + insn->displacement;
	switch (insn->kind) {
	case INSN_ORDINARY:
	case INSN_FAULTING:
		emit_copy(builder);
		return true;
	case INSN_PTWRITE:
		emit_ptwrite(builder);
		return true;
	case INSN_CONDITIONAL:
	case INSN_LOOP:
		emit_conditional(builder);
		return true;
	case INSN_CALL:
		emit_direct_call(builder);
		return builder->compresses_returns || !insn->displacement;
	case INSN_INDIRECT_CALL:
	case INSN_INDIRECT_JUMP:
		emit_indirect_branch(builder);
		return insn->kind == INSN_INDIRECT_CALL && builder->compresses_returns;
	case INSN_JUMP:
		emit_direct_jump(builder,
				 target >= straight_from && target <= builder->ip ? EXIT_ENDLESS_LOOP : EXIT_JUMP,
				 target);
		return false;
	case INSN_RETURN:
		emit_return(builder);
		return false;
	default:
		if (insn->kind != INSN_INVALID && (insn->kind != INSN_APX || cpu_has_apx()) &&
		    (insn->kind != INSN_XBEGIN || cpu_has_rtm())) {
			emit_exit_for_instruction(builder);
			return false;
		}
		mark_boundary(builder);
		EMIT(&builder->out, 0x0f, 0x0b); /* ud2 */
		return false;
	}
}

static void emit_body(struct code_builder *builder)
{
	const struct superblock *block = builder->block;
	uint64_t straight_from = builder->ip;
	for (const struct insn *insn = block->insns; insn < block->insns + block->insn_count; insn++) {
		builder->insn = insn;
		builder->bytes = block->bytes + (builder->ip - block->address);
		if (builder->tnt >> LOOSE_TNT_BITS)
			commit_tnt(builder);
		if (builder->is_traced && builder->ip == straight_from && conditional_is_next(block, insn))
			emit_tnt(builder, builder->tnt << 1 | 1);
		if (!emit_instruction(builder, straight_from))
			return;
		builder->ip += insn->length;
		if (insn->kind != INSN_ORDINARY)
			straight_from = builder->ip;
	}
	/* INT 4 traps with the next instruction's address. */
	mark_boundary(builder);
	emit_direct_jump(builder, block->asks_for_ptmark ? EXIT_PTMARK_REQUEST : EXIT_FALL_THROUGH, builder->ip);
}

/* Two long NOPs, through which a call entry or a pad falls. Their operands are the two other ways in. */
static void emit_header(struct emitter *out)
{
	/* cache_invalidate() patches a rel32 in the first, and the two bytes after the second. */
	while (((uintptr_t)out->at + HEADER_JUMP_AT + 1) % 16 > 16 - sizeof(uint32_t) ||
	       ((uintptr_t)out->at + HEADER_SIZE) % 16 == 15)
		emit_8(out, 0x2e);
	EMIT(out, 0x0f, 0x1f, 0x84, JMP_REL32, 0, 0, 0, 0);
	EMIT(out, 0x0f, 0x1f, 0x80);
	emit_advance(out, 1);
}

static uint64_t *slot_of(const struct cache *cache, const struct cache_entry *entry, enum slot_kind slot)
{
	return &cache->slots[(uint16_t)entry->address + slot];
}

/* Writes the call entry or pad that this arrival needs, if it has none. Returns its offset, or 0. */
static uint32_t emit_way_in(struct emitter *out, const struct cache_entry *entry, const struct arrival *arrival)
{
	uint32_t start = emit_offset(out);
	if (!entry_is_linkable(entry, arrival->from))
		return 0;
	if (arrival->how == ARRIVAL_INDIRECT && !(entry->pads >> arrival->slot & 1))
		emit_pad(out, entry->address, arrival->slot,
			 *slot_of(out->cache, entry, arrival->slot) - (uint64_t)out->cache->code);
	else if (arrival->how == ARRIVAL_DIRECT && arrival->kind == EXIT_CALL && !entry->call_entry)
		emit_call_entry(out);
	return emit_offset(out) == start ? 0 : start;
}

/* Only once the code is complete, since other threads follow the link at once. */
static void link_arrival(struct cache *cache, struct cache_entry *entry, const struct arrival *arrival, uint32_t way_in)
{
	if (arrival->how == ARRIVAL_INDIRECT && way_in) {
		entry->pads |= 1 << arrival->slot;
		__atomic_store_n(slot_of(cache, entry, arrival->slot), (uint64_t)cache->code + way_in,
				 __ATOMIC_RELEASE);
	}
	if (arrival->how != ARRIVAL_DIRECT || !entry_is_linkable(entry, arrival->from))
		return;
	if (way_in)
		entry->call_entry = way_in;
	cache_link(cache, arrival->site,
		   arrival->kind == EXIT_CALL ? entry->call_entry
					      : entry->code - (arrival->kind == EXIT_TAKEN) * TAKEN_ENTRY_SIZE);
}

void translate_link(struct cache *cache, struct cache_entry *entry, const struct arrival *arrival)
{
	struct emitter out = { cache, cache->code + cache->code_used };
	uint32_t way_in = emit_way_in(&out, entry, arrival);
	if (way_in)
		emit_jump(&out, entry->code);
	cache->code_used = emit_offset(&out);
	link_arrival(cache, entry, arrival, way_in);
}

/* emit_link() looks each of them up, and the table is seldom in the processor's cache. */
static void prefetch_targets(const struct cache *cache, const struct superblock *block)
{
	uint64_t ip = block->address;
	for (const struct insn *insn = block->insns; insn < block->insns + block->insn_count; insn++) {
		ip += insn->length;
		cache_prefetch(cache, ip + (insn->kind == INSN_ORDINARY ? 0 : insn->displacement));
	}
}

struct cache_entry *translate(struct cache *cache, const struct superblock *block, const struct arrival *arrival,
			      uint64_t least_clock)
{
	prefetch_targets(cache, block);
	struct cache_entry *entry = cache_find(cache, block->address) ?: cache_add(cache, block->address);
	bool needs_check = least_clock || block->is_volatile;
	entry->size = block->size;
	entry->first_mark = cache->mark_count;
	entry->coverage = block->coverage;
	entry->has_probe = probes_at(&cache->settings, block->address);
	entry->is_unchecked = needs_check && !cpu_has_lahf();

	struct code_builder builder = {
		.out = { cache, cache->code + cache->code_used },
		.block = block,
		.mark = cache->marks + cache->mark_count - 1,
		.is_traced = block->coverage == TRACED,
		.compresses_returns = block->coverage == TRACED && !cache->settings.noretcomp,
		.ip = block->address,
		.tnt = NO_BRANCHES,
	};
	uint32_t way_in = emit_way_in(&builder.out, entry, arrival);
	emit_header(&builder.out);
	uint32_t code = emit_offset(&builder.out);
	add_mark(&builder, MARK_COPIED);
	if (needs_check && !entry->is_unchecked) {
		emit_check(&builder, least_clock);
	} else if (block->insns[0].length == 1 && block->insns[0].kind != INSN_RETURN &&
		   !(builder.is_traced && conditional_is_next(block, block->insns))) {
		EMIT(&builder.out, 0x66, 0x90); /* a NOP that cache_invalidate() can replace */
		builder.mark->lead = emit_offset(&builder.out) - code;
	}
	emit_body(&builder);

	cache->code_used = emit_offset(&builder.out);
	entry->mark_count = builder.mark + 1 - (cache->marks + entry->first_mark);
	__atomic_store_n(&cache->mark_count, entry->first_mark + entry->mark_count, __ATOMIC_RELEASE);
	__atomic_store_n(&entry->code, code, __ATOMIC_RELEASE);
	link_arrival(cache, entry, arrival, way_in);
	return entry;
}
