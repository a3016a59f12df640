/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/instrument.h"

#include "ptsoft/encoder.h"
#include "ptsoft/filter.h"
#include "ptsoft/link.h"
#include "ptsoft/probe.h"
#include "ptsoft/prune.h"
#include "ptsoft/ptwrite.h"
#include "pub_tool_options.h"

struct block {
	IRSB *out;
	const VexGuestLayout *layout;
	struct branch branch; /* the instruction being copied */
	Bool traced;          /* it is in range, and its packet is still to be made */
	Bool has_tnt_room;    /* for one bit, since the start of the block */
	Bool tracing_enabled; /* known to be, when that instruction runs */
};

#define ADD_CALL(block, function, arguments) \
	addStmtToIRSB((block)->out, IRStmt_Dirty(unsafeIRDirty_0_N(0, #function, function, arguments)))

static IRExpr *word(ULong value)
{
	return IRExpr_Const(IRConst_U64(value));
}

static IRExpr *assign(struct block *block, IRType type, IRExpr *value)
{
	IRTemp temporary = newIRTemp(block->out->tyenv, type);
	addStmtToIRSB(block->out, IRStmt_WrTmp(temporary, value));
	return IRExpr_RdTmp(temporary);
}

static IRExpr *stack_pointer(struct block *block)
{
	return assign(block, Ity_I64, IRExpr_Get(block->layout->offset_SP, Ity_I64));
}

static Bool may_leave_range(const struct branch *branch)
{
	if (!settings.range_count)
		return False;
	if (!branch->target)
		return True;
	return filter_coverage(branch->target) == FILTERED_OUT ||
	       (branch->kind == CONDITIONAL && filter_coverage(branch->next) == FILTERED_OUT);
}

static void add_branch(struct block *block, IRExpr *taken, IRExpr *target)
{
	enum branch_kind kind = block->branch.kind;
	IRExpr *next = word(block->branch.next);
	block->has_tnt_room = block->traced = False;
	if (may_leave_range(&block->branch)) {
		ADD_CALL(block, filter_branch, mkIRExprVec_4(word(kind), taken, target, next));
		block->tracing_enabled = False;
	} else if (kind == CONDITIONAL) {
		ADD_CALL(block, encoder_conditional, mkIRExprVec_3(taken, target, next));
	} else if (kind == DIRECT_CALL) {
		ADD_CALL(block, encoder_direct_call, mkIRExprVec_1(next));
	} else if (kind == INDIRECT_CALL) {
		ADD_CALL(block, encoder_indirect_call, mkIRExprVec_2(target, next));
	} else if (kind == INDIRECT_JUMP) {
		ADD_CALL(block, encoder_indirect_jump, mkIRExprVec_1(target));
	} else if (kind == RETURN) {
		ADD_CALL(block, encoder_return, mkIRExprVec_1(target));
	}
}

static void add_conditional(struct block *block, IRExpr *condition, Bool inverted)
{
	IRExpr *taken = assign(block, Ity_I64, IRExpr_Unop(Iop_1Uto64, condition));
	if (inverted)
		taken = assign(block, Ity_I64, IRExpr_Binop(Iop_Xor64, taken, word(1)));
	add_branch(block, taken, word(block->branch.target));
}

static IRExpr *load_tnt(struct block *block)
{
	return assign(block, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, word((Addr)&encoder_tnt)));
}

static void store_tnt(struct block *block, IRExpr *shifted, Bool taken)
{
	IRExpr *value = taken ? assign(block, Ity_I64, IRExpr_Binop(Iop_Add64, shifted, word(1))) : shifted;
	addStmtToIRSB(block->out, IRStmt_Store(Iend_LE, word((Addr)&encoder_tnt), value));
}

/* At the start of the block, where a call has no registers to save. */
static void reserve_tnt_bit(struct block *block, Addr address)
{
	IRDirty *call =
		unsafeIRDirty_0_N(0, "encoder_make_tnt_room", encoder_make_tnt_room, mkIRExprVec_1(word(address)));
	call->guard = assign(block, Ity_I1, IRExpr_Binop(Iop_CmpLE64U, word(encoder_tnt_limit()), load_tnt(block)));
	addStmtToIRSB(block->out, IRStmt_Dirty(call));
	block->has_tnt_room = True;
}

static void copy_conditional_exit(struct block *block, IRStmt *exit)
{
	Bool exit_is_taken = exit->Ist.Exit.dst->Ico.U64 == block->branch.target;
	if (!block->has_tnt_room) {
		add_conditional(block, exit->Ist.Exit.guard, !exit_is_taken);
		addStmtToIRSB(block->out, exit);
		return;
	}
	/* Storing one outcome before the exit and the other after it is cheaper than computing the bit. */
	IRExpr *shifted = assign(block, Ity_I64, IRExpr_Binop(Iop_Shl64, load_tnt(block), IRExpr_Const(IRConst_U8(1))));
	store_tnt(block, shifted, exit_is_taken);
	addStmtToIRSB(block->out, exit);
	store_tnt(block, shifted, !exit_is_taken);
	block->has_tnt_room = block->traced = False;
}

static Bool has_side_exit(const IRSB *in)
{
	for (Int i = 0; i < in->stmts_used; i++)
		if (in->stmts[i]->tag == Ist_Exit && in->stmts[i]->Ist.Exit.jk == Ijk_Boring)
			return True;
	return False;
}

static Bool has_timed_probe(void)
{
	for (UInt i = 0; i < settings.probe_count; i++)
		if (settings.probes[i].min_ticks)
			return True;
	return False;
}

/* Comes after all of the instruction's effects, so that one that faults leaves no packet. */
static void end_instruction(struct block *block, IRExpr *destination)
{
	switch (block->traced ? block->branch.kind : NO_BRANCH) {
	case NO_BRANCH:
	case DIVISION:
		break;
	case KERNEL_ENTRY:
		ADD_CALL(block, encoder_enter_kernel, mkIRExprVec_0());
		break;
	case CONDITIONAL: /* the optimiser has removed its side exit */
		add_conditional(
			block,
			assign(block, Ity_I1, IRExpr_Binop(Iop_CmpEQ64, destination, word(block->branch.target))),
			False);
		break;
	default:
		add_branch(block, word(True), destination);
	}
	if (block->branch.kind == RETURN && has_timed_probe())
		ADD_CALL(block, probe_return, mkIRExprVec_2(destination, stack_pointer(block)));
}

static void add_range_edge(struct block *block, Addr address, enum coverage coverage)
{
	if (coverage == STOPS_TRACING)
		ADD_CALL(block, encoder_stop, mkIRExprVec_1(word(address)));
	else if (coverage == FILTERED_OUT && (block->tracing_enabled || filter_coverage(address - 1) == TRACED))
		ADD_CALL(block, encoder_fall_out_of_range, mkIRExprVec_1(word(address)));
	else if (coverage == TRACED && !block->tracing_enabled)
		ADD_CALL(block, encoder_enable, mkIRExprVec_1(word(address)));
	block->tracing_enabled = coverage == TRACED;
}

static void begin_instruction(struct block *block, Addr address, UInt size)
{
	enum coverage coverage = filter_coverage(address);
	block->branch = branch_at(address, size);
	block->traced = coverage == TRACED;
	if (settings.range_count)
		add_range_edge(block, address, coverage);
	for (UInt i = 0; i < settings.probe_count; i++)
		if (place_holds(&settings.probes[i].entry, 1, address))
			ADD_CALL(block, probe_enter, mkIRExprVec_3(word(i), word(address), stack_pointer(block)));
	if (block->branch.kind == DIVISION)
		addStmtToIRSB(block->out, IRStmt_Put(block->layout->offset_IP, word(address)));
}

/* VEX takes a division for pure, and would move it to where its result is used. A store pins it. */
static void pin_division(struct block *block, const IRStmt *statement)
{
	static ULong quotient;
	if (statement->tag != Ist_WrTmp || statement->Ist.WrTmp.data->tag != Iex_Binop)
		return;
	IROp operation = statement->Ist.WrTmp.data->Iex.Binop.op;
	IRExpr *result = IRExpr_RdTmp(statement->Ist.WrTmp.tmp);
	if (operation == Iop_DivModU128to64 || operation == Iop_DivModS128to64)
		result = assign(block, Ity_I64, IRExpr_Unop(Iop_128to64, result));
	else if (operation != Iop_DivModU64to32 && operation != Iop_DivModS64to32)
		return;
	addStmtToIRSB(block->out, IRStmt_Store(Iend_LE, word((Addr)&quotient), result));
}

/* Valgrind runs code of its own in place of the vsyscall page. */
static void follow_redirect(Addr from, Addr to)
{
	encoder_interrupt(from);
	if (!settings.range_count)
		encoder_enable(to);
}

/* A block ends at an instruction that Valgrind does not know, with every register up to date. */
static void emulate_ptwrite(struct block *block, Addr address)
{
	struct ptwrite ptwrite = ptwrite_at(address);
	if (!ptwrite.size)
		return;
	IRExpr *next = word(address + ptwrite.size);
	IRExpr *value = assign(block, Ity_I64, IRExpr_Get(ptwrite.register_offset, Ity_I64));
	if (block->traced)
		ADD_CALL(block, encoder_ptwrite, mkIRExprVec_3(value, word(ptwrite.value_bytes), next));
	block->out->next = next;
	block->out->jumpkind = Ijk_Boring;
}

IRSB *instrument_block(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
		       const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word)
{
	(void)extents, (void)host, (void)guest_word, (void)host_word;
	struct block block = { .out = deepCopyIRSBExceptStmts(in), .layout = layout };
	/* Probes read the stack pointer between instructions. */
	if (!settings.probe_count)
		prune_register_writes(in);

	for (Int i = 0; i < in->stmts_used; i++) {
		IRStmt *statement = in->stmts[i];
		if (statement->tag == Ist_IMark) {
			Addr address = statement->Ist.IMark.addr;
			end_instruction(&block, word(address));
			addStmtToIRSB(block.out, statement);
			if (address == closure->readdr && address != closure->nraddr)
				ADD_CALL(&block, follow_redirect, mkIRExprVec_2(word(closure->nraddr), word(address)));
			if (address == closure->nraddr && !settings.range_count && has_side_exit(in))
				reserve_tnt_bit(&block, address);
			begin_instruction(&block, address, statement->Ist.IMark.len);
			continue;
		}
		if (statement->tag == Ist_Exit && block.traced && block.branch.kind == CONDITIONAL)
			copy_conditional_exit(&block, statement);
		else
			addStmtToIRSB(block.out, statement);
		if (block.branch.kind == DIVISION)
			pin_division(&block, statement);
	}
	end_instruction(&block, in->next);
	if (in->jumpkind == Ijk_NoDecode)
		emulate_ptwrite(&block, block.branch.next);
	return block.out;
}

void instrument_init(void)
{
	/* Chasing merges pairs of conditional branches, into a trace that decodes cleanly and is wrong. */
	VG_(clo_vex_control).guest_chase = False;
	VG_(clo_vex_control).iropt_unroll_thresh = 0;
	/* With anything less, a load whose result is unused is dropped, and its fault with it. */
	VG_(clo_vex_control).iropt_register_updates_default = VexRegUpdAllregsAtEachInsn;
	VG_(clo_px_file_backed) = VexRegUpdAllregsAtEachInsn;
}
