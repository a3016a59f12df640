/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/prune.h"

#include "libvex_guest_amd64.h"
#include "ptsoft/branch.h"

#define IP_OFFSET offsetof(VexGuestAMD64State, guest_RIP)

/* The integer registers, the flags and the IP lie below this, so that a bit for each fits in a word. */
#define TRACKED_BYTES (64 * sizeof(ULong))

static Bool only_computes(const IRStmt *statement)
{
	if (statement->tag == Ist_WrTmp)
		return statement->Ist.WrTmp.data->tag != Iex_Load;
	return statement->tag == Ist_Put || statement->tag == Ist_NoOp || statement->tag == Ist_AbiHint;
}

static Bool cannot_fault_or_leave(const IRSB *block, Int mark, Int end)
{
	const IRStmt *first = block->stmts[mark];
	for (Int i = mark + 1; i < end; i++)
		if (!only_computes(block->stmts[i]))
			return False;
	return branch_at(first->Ist.IMark.addr, first->Ist.IMark.len).kind != DIVISION;
}

static ULong register_bit(UInt offset)
{
	return offset < TRACKED_BYTES ? 1ULL << offset / sizeof(ULong) : 0;
}

/* Goes backwards through one instruction. `overwritten` has the registers whose present values will never be seen. */
static ULong prune_instruction(IRSB *block, Int mark, Int end, ULong overwritten)
{
	for (Int i = end - 1; i > mark; i--) {
		const IRStmt *statement = block->stmts[i];
		if (statement->tag == Ist_WrTmp && statement->Ist.WrTmp.data->tag == Iex_Get)
			overwritten &= ~register_bit(statement->Ist.WrTmp.data->Iex.Get.offset);
		if (statement->tag != Ist_Put || (UInt)statement->Ist.Put.offset > IP_OFFSET ||
		    typeOfIRExpr(block->tyenv, statement->Ist.Put.data) != Ity_I64)
			continue;
		ULong bit = register_bit(statement->Ist.Put.offset);
		if (overwritten & bit)
			block->stmts[i] = IRStmt_NoOp();
		overwritten |= bit;
	}
	return overwritten;
}

void prune_register_writes(IRSB *block)
{
	ULong overwritten = register_bit(IP_OFFSET);
	Int end = block->stmts_used;
	for (Int mark = end - 1; mark >= 0; mark--) {
		if (block->stmts[mark]->tag != Ist_IMark)
			continue;
		if (cannot_fault_or_leave(block, mark, end))
			overwritten = prune_instruction(block, mark, end, overwritten);
		else
			overwritten = 0;
		end = mark;
	}
}
