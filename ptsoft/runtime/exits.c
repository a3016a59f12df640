/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/exits.h"

#include "libptbuf/ptmark.h"
#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/probe.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"
#include "ptsoft/runtime/system_call.h"
#include "ptsoft/translate/branches.h"
#include "ptsoft/translate/filter.h"

enum {
	DEBUG_TRAP = 1,
	BREAKPOINT_TRAP = 3,
	PROTECTION_TRAP = 13,
	INT1 = 0xf1,
};

void raise_protection_fault(struct thread *thread)
{
	signal_raise_fault(thread, (struct kept_signal){ .info = { .si_signo = SIGSEGV, .si_code = SI_KERNEL },
							 .trap_number = PROTECTION_TRAP });
}

/* A branch out of the traced ranges has a TIP.PGD in place of its own packet. */
static bool leaves_range(struct thread *thread, uint64_t target)
{
	const struct cache *cache = thread->cache;
	if (!cache->settings.range_count || thread->coverage != TRACED)
		return false;
	const struct cache_entry *entry = cache_find(cache, target);
	if (entry && entry->code)
		return entry->coverage == FILTERED_OUT;
	runtime_lock(thread);
	enum coverage coverage = filter_coverage(&cache->settings, target);
	runtime_unlock(thread);
	return coverage == FILTERED_OUT;
}

static void leave_range(struct thread *thread)
{
	encoder_branch_out_of_range(&thread->state.encoder, thread->state.registers.rip);
	encoder_forget_returns(&thread->state.encoder);
}

/* What a call entry does. */
static void finish_call(struct thread *thread)
{
	uint64_t *slot = (uint64_t *)thread->state.registers.rsp;
	encoder_push_return(&thread->state.encoder, *slot);
	*slot = landing_return_address(*slot);
}

static struct arrival finish_indirect_branch(struct thread *thread, uint64_t target)
{
	struct registers *registers = &thread->state.registers;
	struct encoder *encoder = &thread->state.encoder;
	const struct mark *site = &thread->cache->marks[thread->state.site];
	bool is_return = site->kind == MARK_RETURN || site->kind == MARK_PLAIN_RETURN;
	uint64_t return_slot = registers->rsp - sizeof(target) - site->popped;
	registers->rcx = thread->state.saved;
	encoder_settle(encoder, site->tnt);
	if (site->kind == MARK_RETURN) {
		user_write(registers->rsp - sizeof(target), site->popped ? &thread->state.popped : &target,
			   sizeof(target));
		encoder_forget_returns(encoder);
	}
	/* The branch itself faults, before it has changed anything. */
	if (!is_canonical(target)) {
		registers->rsp = is_return ? return_slot : registers->rsp + (site->kind != MARK_JUMP) * sizeof(target);
		registers->rip = site->ip;
		raise_protection_fault(thread);
		return (struct arrival){};
	}

	registers->rip = target;
	if (site->kind == MARK_CALL)
		finish_call(thread);
	if (leaves_range(thread, target))
		leave_range(thread);
	else
		encoder_indirect_branch(encoder, target);
	if (is_return)
		probe_return(thread, return_slot);
	if (is_return && (site->kind == MARK_RETURN || thread->cache->has_timed_probes))
		return (struct arrival){};
	return (struct arrival){ .how = ARRIVAL_INDIRECT,
				 .slot = site->kind == MARK_CALL ? SLOT_CALL : SLOT_JUMP + thread->coverage,
				 .from = thread->coverage };
}

static struct arrival finish_direct_branch(struct thread *thread, const struct cache_exit *exit)
{
	struct encoder *encoder = &thread->state.encoder;
	bool leaves = exit->kind != EXIT_FALL_THROUGH && leaves_range(thread, exit->target);
	encoder_settle(encoder, exit->kind == EXIT_TAKEN ? *encoder->cursor >> (1 + leaves) : NO_BRANCHES);
	if (exit->kind == EXIT_CALL)
		finish_call(thread);
	if (leaves)
		leave_range(thread);
	return (struct arrival){ ARRIVAL_DIRECT, exit->kind, exit->site, .from = thread->coverage };
}

/* It writes no packets, and would keep the last few before it from ptd for good. */
static void go_round_endless_loop(struct thread *thread)
{
	struct encoder *encoder = &thread->state.encoder;
	if (!encoder->enabled || encoder_position(encoder) == thread->loop_position)
		return;
	encoder_interrupt(encoder, thread->state.registers.rip);
	encoder_enable(encoder, thread->state.registers.rip);
	encoder_publish(encoder);
	thread->loop_position = encoder_position(encoder);
}

static void raise_breakpoint(struct thread *thread, bool is_int1)
{
	struct kept_signal trap = { .info = { .si_signo = SIGTRAP, .si_code = is_int1 ? TRAP_BRKPT : SI_KERNEL },
				    .trap_number = is_int1 ? DEBUG_TRAP : BREAKPOINT_TRAP };
	trap.info.si_addr = is_int1 ? (void *)thread->state.registers.rip : NULL;
	signal_raise_fault(thread, trap);
}

static void run_instruction(struct thread *thread, const struct cache_exit *exit)
{
	struct registers *registers = &thread->state.registers;
	uint64_t next_ip = exit->target + exit->length;
	switch (exit->insn_kind) {
	case INSN_SYSCALL:
		run_system_call(thread, next_ip);
		break;
	case INSN_BREAKPOINT:
		encoder_interrupt(&thread->state.encoder, registers->rip);
		registers->rip = next_ip;
		raise_breakpoint(thread, exit->opcode == INT1);
		break;
	case INSN_XBEGIN:
		/* A transaction may always abort, and the trace could not be taken back with it. */
		encoder_interrupt(&thread->state.encoder, registers->rip);
		registers->rax = 0;
		registers->rip = next_ip + exit->displacement;
		break;
	default:
		thread->obstacle = exit->insn_kind == INSN_USES_GS ? SOFT_USES_GS : SOFT_UNSUPPORTED_CODE;
	}
}

static void answer_ptmark_request(struct registers *registers)
{
	uint64_t request;
	if (user_read(&request, registers->rax, sizeof(request)) && request == PTMARK_SOFT_REQUEST)
		registers->rdx = 1;
}

static struct arrival finish_cache_exit(struct thread *thread, struct cache_exit exit)
{
	thread->state.registers.rip = exit.target;
	if (exit.kind <= EXIT_CALL)
		return finish_direct_branch(thread, &exit);
	encoder_settle(&thread->state.encoder, NO_BRANCHES);
	if (exit.kind == EXIT_INSTRUCTION)
		run_instruction(thread, &exit);
	else if (exit.kind == EXIT_ENDLESS_LOOP)
		go_round_endless_loop(thread);
	else if (exit.kind == EXIT_PTMARK_REQUEST)
		answer_ptmark_request(&thread->state.registers);
	else
		probe_note_interruption(thread);
	return (struct arrival){ .how = exit.kind == EXIT_CHECK_FAILED ? ARRIVAL_AFTER_CHECK : ARRIVAL_UNLINKED };
}

struct arrival finish_exit(struct thread *thread)
{
	struct thread_state *state = &thread->state;
	uint32_t exit = state->exit;
	uint64_t target;
	state->exit = EXIT_NONE;
	switch (exit) {
	case EXIT_NONE:
	case EXIT_GUARD:
		encoder_settle(&state->encoder, thread->tnt);
		thread->tnt = NO_BRANCHES;
		probe_note_interruption(thread);
		if (exit == EXIT_GUARD) {
			encoder_checkpoint(&state->encoder, state->registers.rip);
			session_check_link(thread, false);
		}
		return (struct arrival){};
	case EXIT_INDIRECT_MISS:
		__builtin_memcpy(&target, state->encoder.cursor + 1, sizeof(target));
		return finish_indirect_branch(thread, target);
	case EXIT_RETURN_MISS:
		return finish_indirect_branch(thread, state->target);
	default:
		return finish_cache_exit(thread, *(const struct cache_exit *)(thread->cache->code + exit));
	}
}
