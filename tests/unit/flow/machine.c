/* SPDX-License-Identifier: MIT */
#include "tests/unit/flow/machine.h"

#include <string.h>

#include "tests/unit/unit.h"

enum {
	PROGRAM_LENGTH = 600,
	SECOND_MAPPING_START = 450,
	RETURN_STACK = 64,
	OUTSIDE = 0x7000000, /* beyond the address filter */
};

enum kind {
	PLAIN,
	CONDITIONAL,
	JUMP,
	CALL,
	CALL_NEXT,
	RETURN,
	INDIRECT_JUMP,
	INDIRECT_CALL,
	SYSTEM_CALL,
	PTWRITE,
};

/* Each means the same in 32-bit and in 64-bit code. */
static const struct pattern {
	enum kind kind;
	unsigned weight;
	uint8_t size;
	uint8_t bytes[8];
} patterns[] = {
	{ PLAIN, 10, 1, { 0x90 } },
	{ PLAIN, 10, 3, { 0x8b, 0x04, 0x24 } },
	{ PLAIN, 10, 5, { 0xb8, 0x02, 0x82, 0x02, 0x82 } },
	{ PLAIN, 5, 3, { 0xc5, 0xf8, 0x77 } },
	{ PLAIN, 5, 6, { 0x66, 0x0f, 0x3a, 0x0f, 0xc1, 0x08 } },
	{ CONDITIONAL, 25, 6, { 0x0f, 0x84 } },
	{ JUMP, 5, 5, { 0xe9 } },
	{ CALL, 9, 5, { 0xe8 } },
	{ CALL_NEXT, 1, 5, { 0xe8 } },
	{ RETURN, 11, 1, { 0xc3 } },
	{ INDIRECT_CALL, 3, 2, { 0xff, 0xd0 } },
	{ SYSTEM_CALL, 1, 2, { 0xcd, 0x80 } },
	{ INDIRECT_JUMP, 5, 2, { 0xff, 0xe0 } },
};
static const struct pattern ptwrite_pattern = { PTWRITE, 0, 4, { 0xf3, 0x0f, 0xae, 0xe0 } };
#define LAST_PATTERN (&patterns[ARRAY_LENGTH(patterns) - 1])

struct machine {
	uint32_t random;
	unsigned features;
	struct machine_run *run;
	struct slot {
		const struct pattern *pattern;
		uint64_t ip;
		unsigned target;
	} program[PROGRAM_LENGTH];

	unsigned pc;
	unsigned address_bits;
	bool in_transaction;
	uint64_t tsc;
	uint8_t mtc;
	size_t overflow_end; /* in the packets, of the last FUP that ended one */
	struct open_call {
		unsigned pc;
		unsigned pushes;     /* the machine's, at the call */
		unsigned mismatches; /* likewise */
	} returns[RETURN_STACK];
	unsigned pushes; /* calls and uncompressed returns */
	unsigned mismatches;
	unsigned return_top;
	unsigned return_depth;

	uint64_t bits;
	unsigned bit_count;
	VEC(uint64_t) deferred;
};

uint32_t random_below(uint32_t *state, uint32_t limit)
{
	*state ^= *state << 13;
	*state ^= *state >> 17;
	*state ^= *state << 5;
	return *state % limit;
}

static uint32_t pick(struct machine *machine, uint32_t limit)
{
	return random_below(&machine->random, limit);
}

static bool now_and_then(struct machine *machine, unsigned feature, uint32_t one_in)
{
	return machine->features & feature && pick(machine, one_in) == 0;
}

static const struct pattern *pick_pattern(struct machine *machine, unsigned index)
{
	if (index == SECOND_MAPPING_START - 1 || index == PROGRAM_LENGTH - 1)
		return LAST_PATTERN;

	/* Straight code, longer than any block or transition. */
	if (index >= 100 && index < 400 && machine->features & WITH_LONG_TNT && machine->features & WITH_TIMING)
		return &patterns[index % 3];

	/* Stretches of calls alone and of returns alone make the stack swing past the CPU's. */
	if (machine->features & WITH_DEEP_CALLS && index < 90)
		return index % 3 == 0 ? &patterns[5] : index % 3 == 1 ? &patterns[7] : &patterns[9];

	const struct pattern *pattern = patterns;
	for (unsigned roll = pick(machine, 100); roll >= pattern->weight; pattern++)
		roll -= pattern->weight;
	return pattern == &patterns[3] && machine->features & WITH_PTWRITES ? &ptwrite_pattern : pattern;
}

/* Jumps and calls lead only forwards, so no address comes twice between two packets and each FUP is unambiguous. */
static void write_program(struct machine *machine)
{
	const uint64_t bases[2] = { 0x40fe00, machine->features & WITH_32_BIT_CODE ? 0x70000000 : 0x5000000 };
	uint64_t ip = bases[0];
	for (unsigned i = 0; i < PROGRAM_LENGTH; i++) {
		struct slot *slot = &machine->program[i];
		ip = i == SECOND_MAPPING_START ? bases[1] : ip;
		*slot = (struct slot){ pick_pattern(machine, i), ip, i + 1 };
		ip += slot->pattern->size;

		unsigned ahead = PROGRAM_LENGTH - 1 - i;
		unsigned reach = pick(machine, 8) ? 20 : 500;
		bool is_deep = machine->features & WITH_DEEP_CALLS && i < 90;
		if (slot->pattern->kind == CONDITIONAL)
			slot->target = is_deep ? 3 * pick(machine, 30) + 1 : pick(machine, PROGRAM_LENGTH);
		else if (is_deep && slot->pattern->kind == CALL)
			slot->target = i + 2;
		else if (slot->pattern->kind == JUMP || slot->pattern->kind == CALL)
			slot->target = ahead < 2 ? i + 1 : i + 2 + pick(machine, MIN(ahead - 1, reach));
	}

	struct encoder codes[2] = { 0 };
	for (const struct slot *slot = machine->program; slot < machine->program + PROGRAM_LENGTH; slot++) {
		struct pattern pattern = *slot->pattern;
		if (pattern.kind >= CONDITIONAL && pattern.kind <= CALL_NEXT) {
			int32_t displacement = (int32_t)(machine->program[slot->target].ip - slot->ip - pattern.size);
			memcpy(pattern.bytes + pattern.size - 4, &displacement, 4);
		}
		put_bytes(&codes[slot >= machine->program + SECOND_MAPPING_START], pattern.bytes, pattern.size);
	}
	for (int i = 0; i < 2; i++)
		machine->run->codes[i] = (struct code){ codes[i].bytes.items, codes[i].bytes.count, bases[i] };
}

/* A TSC and a TMA. The time is later than any that the MTCs and CYCs before can have given. */
static void put_clock(struct machine *machine)
{
	put_tsc(&machine->run->packets, machine->tsc += 1 << 24);
	PUT(&machine->run->packets, 0x02, 0x73, machine->mtc, 0, 0, 0, 0);
}

static struct encoder *before_packet(struct machine *machine)
{
	struct encoder *out = &machine->run->packets;
	if (now_and_then(machine, WITH_TIMING, 2))
		PUT(out, (uint8_t)(pick(machine, 32) << 3 | 3));
	else if (now_and_then(machine, WITH_TIMING, 4))
		PUT(out, 0x0f, (uint8_t)(pick(machine, 128) << 1));
	else if (now_and_then(machine, WITH_TIMING, 8))
		PUT(out, 0x59, machine->mtc += 1 + pick(machine, 3));
	else if (now_and_then(machine, WITH_TIMING, 16))
		PUT(out, 0x0f, 0x01, 0x02);
	else if (now_and_then(machine, WITH_TIMING, 8))
		put_bytes(out, (uint8_t[20]){ 0 }, 1 + pick(machine, 20));
	else if (now_and_then(machine, WITH_TIMING, 16))
		put_clock(machine);
	return out;
}

static void flush(struct machine *machine)
{
	if (machine->bit_count)
		put_tnt(before_packet(machine), machine->bits, machine->bit_count);
	VEC_FOREACH(ip, &machine->deferred)
		put_address(before_packet(machine), TIP, *ip);
	machine->bits = machine->bit_count = machine->deferred.count = 0;
}

static void emit(struct machine *machine, uint8_t opcode, uint64_t ip)
{
	flush(machine);
	if (ip)
		put_address(before_packet(machine), opcode, ip);
	else
		PUT(before_packet(machine), opcode);
}

static void emit_bit(struct machine *machine, bool taken)
{
	machine->bits = machine->bits << 1 | taken;
	if (++machine->bit_count == (machine->features & WITH_LONG_TNT ? 47 : 6))
		flush(machine);
}

static uint64_t go_anywhere(struct machine *machine)
{
	machine->pc = pick(machine, PROGRAM_LENGTH);
	return machine->program[machine->pc].ip;
}

static void emit_psb(struct machine *machine, bool tracing)
{
	flush(machine);
	put_psb(&machine->run->packets, machine->address_bits, tracing ? machine->program[machine->pc].ip : 0);
	if (machine->features & WITH_TIMING) {
		machine->run->packets.bytes.count -= 2;
		put_clock(machine);
		PUT(&machine->run->packets, 0x02, 0x03, (uint8_t)(20 + pick(machine, 20)), 0, 0x02, 0x23);
	}
	machine->return_depth = 0;
}

/* Tracing is off, and comes back at `pc`. */
static void resume(struct machine *machine)
{
	if (pick(machine, 10) == 0)
		emit_psb(machine, pick(machine, 2)); /* with a FUP, it is erratum BDM70 */
	if (now_and_then(machine, WITH_32_BIT_CODE, 2))
		put_mode(&machine->run->packets, machine->address_bits ^= 64 ^ 32);
	machine->run->packets.last_ip = ~0ULL;
	emit(machine, TIP_PGE, machine->program[machine->pc].ip);
}

static void push_return(struct machine *machine, unsigned pc)
{
	machine->returns[machine->return_top++ % RETURN_STACK] =
		(struct open_call){ pc, ++machine->pushes, machine->mismatches };
	machine->return_depth = MIN(machine->return_depth + 1, RETURN_STACK);
}

static void branch_indirectly(struct machine *machine, const struct slot *slot)
{
	uint64_t ip = go_anywhere(machine);
	machine->run->targets += slot->ip * ip;
	if (machine->features & WITH_DEFERRED_TIPS && machine->bit_count)
		assert_true(VEC_PUSH(&machine->deferred, ip));
	else
		emit(machine, TIP, ip);
}

/* Every return takes an address off the stack, even one that then goes elsewhere. */
static void take_return(struct machine *machine)
{
	bool is_compressed = machine->return_depth && pick(machine, machine->features & WITH_INTERRUPTS ? 5 : 40);
	const struct open_call *call = &machine->returns[--machine->return_top % RETURN_STACK];
	machine->return_depth -= machine->return_depth > 0;
	if (!is_compressed) {
		machine->pushes++;
		machine->mismatches++;
		emit(machine, TIP, go_anywhere(machine));
		return;
	}
	/* An uncompressed return takes room on the fast engine's stack, so that may have lost the call. */
	machine->run->needs_libipt |=
		machine->mismatches > call->mismatches && machine->pushes - call->pushes >= RETURN_STACK;
	machine->pc = call->pc;
	emit_bit(machine, true);
}

static void execute(struct machine *machine, const struct slot *slot)
{
	unsigned next = machine->pc + 1;
	bool taken = pick(machine, 2);
	switch (slot->pattern->kind) {
	case CONDITIONAL:
		emit_bit(machine, taken);
		machine->run->taken += taken;
		machine->pc = taken ? slot->target : next;
		break;
	case CALL:
		if (machine->program[slot->target].ip != slot->ip + slot->pattern->size)
			push_return(machine, next);
		machine->pc = slot->target;
		break;
	case RETURN:
		take_return(machine);
		break;
	case INDIRECT_CALL:
		push_return(machine, next);
		branch_indirectly(machine, slot);
		break;
	case INDIRECT_JUMP:
		branch_indirectly(machine, slot);
		break;
	case SYSTEM_CALL:
		machine->pc = next;
		emit(machine, TIP_PGD, 0);
		resume(machine);
		break;
	case PTWRITE:
		flush(machine);
		PUT(before_packet(machine), 0x02, taken ? 0x92 : 0x12, 1, 2, 3, 4);
		if (taken)
			emit(machine, FUP, slot->ip);
		machine->run->ptwrites++;
		machine->pc = next;
		break;
	default:
		machine->pc = slot->target;
	}
}

/* Leaves the filtered range by the branch in `slot`, if it can. */
static bool leave_filter(struct machine *machine, const struct slot *slot)
{
	enum kind kind = slot->pattern->kind;
	if (kind == PLAIN || kind == PTWRITE || kind == CALL_NEXT || !now_and_then(machine, WITH_FILTER_EXITS, 40))
		return false;
	machine->run->taken += kind == CONDITIONAL;
	machine->run->targets += kind == INDIRECT_JUMP || kind == INDIRECT_CALL ? slot->ip * OUTSIDE : 0;
	emit(machine, TIP_PGD, kind == JUMP || kind == CALL ? machine->program[slot->target].ip : OUTSIDE);
	go_anywhere(machine);
	resume(machine);
	return true;
}

static void transact(struct machine *machine, uint64_t ip)
{
	bool aborts = machine->in_transaction && pick(machine, 2);
	machine->in_transaction = !machine->in_transaction;
	flush(machine);
	PUT(&machine->run->packets, 0x99, (uint8_t)(0x20 | machine->in_transaction | aborts << 1));
	emit(machine, FUP, ip);
	if (aborts)
		emit(machine, TIP, go_anywhere(machine));
}

static void between_instructions(struct machine *machine, unsigned psb_one_in)
{
	uint64_t ip = machine->program[machine->pc].ip;
	if (pick(machine, psb_one_in) == 0) {
		emit_psb(machine, true);
	} else if (now_and_then(machine, WITH_INTERRUPTS, 100)) {
		emit(machine, FUP, ip);
		emit(machine, TIP_PGD, 0);
		resume(machine);
	} else if (now_and_then(machine, WITH_INTERRUPTS, 200)) {
		emit(machine, FUP, ip);
		emit(machine, TIP, go_anywhere(machine));
	} else if (now_and_then(machine, WITH_PEBS, 100)) {
		flush(machine);
		/* Right after a FUP, a record cannot be given an interrupt that makes an engine stop at it. */
		machine->run->needs_libipt |= machine->run->packets.bytes.count == machine->overflow_end;
		PUT(before_packet(machine), 0x02, 0x63, 0x84, 0x0c, 0x04, 0x0d, 0x02, 0x82);
		PUT(before_packet(machine), 0x02, 0xb3);
		emit(machine, FUP, ip);
		machine->run->records++;
	} else if (now_and_then(machine, WITH_TRANSACTIONS, 500)) {
		transact(machine, ip);
	}
}

static void overflow(struct machine *machine)
{
	flush(machine);
	PUT(&machine->run->packets, 0x02, 0xf3);
	machine->run->packets.last_ip = ~0ULL;
	machine->run->overflows++;
	machine->return_depth = 0;
	uint64_t ip = go_anywhere(machine);
	if (pick(machine, 3) == 0) {
		resume(machine);
		return;
	}
	if (pick(machine, 2))
		emit_psb(machine, false);
	emit(machine, FUP, ip);
	machine->overflow_end = machine->run->packets.bytes.count;
}

void machine_run(uint32_t seed, unsigned features, size_t instructions, struct machine_run *ret)
{
	*ret = (struct machine_run){ .has_time = features & WITH_TIMING,
				     .needs_libipt = features & ALL_FEATURES & ~FAST_FEATURES };
	struct machine machine = {
		.random = seed * 2654435761U | 1, .features = features, .run = ret, .address_bits = 64
	};
	write_program(&machine);
	unsigned psb_one_in = features & WITH_SHORT_SEGMENTS ? 60 : 20U << pick(&machine, 9);
	emit_psb(&machine, true);

	while (ret->ips.count < instructions) {
		between_instructions(&machine, psb_one_in);
		const struct slot *slot = &machine.program[machine.pc];
		assert_true(VEC_PUSH(&ret->ips, slot->ip));
		if (leave_filter(&machine, slot))
			continue;
		execute(&machine, slot);
		enum kind kind = slot->pattern->kind;
		if ((kind == CONDITIONAL || kind >= RETURN) && now_and_then(&machine, WITH_OVERFLOWS, 300))
			overflow(&machine);
	}
	emit(&machine, FUP, machine.program[machine.pc].ip);
	emit(&machine, TIP_PGD, 0);
	VEC_FREE(&machine.deferred);
}

void machine_run_free(struct machine_run *run)
{
	for (size_t i = 0; i < ARRAY_LENGTH(run->codes); i++)
		free((void *)run->codes[i].bytes);
	VEC_FREE(&run->packets.bytes);
	VEC_FREE(&run->ips);
}
