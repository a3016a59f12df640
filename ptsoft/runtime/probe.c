/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/probe.h"

#include "ptsoft/translate/filter.h"

/* The thread waits while ptd copies the rings, so that its trace ends exactly here. */
static void report_hit(struct thread *thread, uint32_t id, uint64_t ticks)
{
	uint64_t ip = thread->state.registers.rip;
	encoder_interrupt(&thread->state.encoder, ip);
	link_request(&thread->process->link,
		     &(struct link_request){ .message = { .kind = SOFT_PROBE_HIT, .probe = { id, ip, ticks } } });
}

static void start_timing(struct thread *thread, const struct soft_probe *probe)
{
	uint64_t stack_pointer = thread->state.registers.rsp;
	/* A loop that starts at the first instruction is still the same call. */
	for (uint32_t i = thread->timed_call_count; i-- && thread->timed_calls[i].stack_pointer == stack_pointer;)
		if (thread->timed_calls[i].probe_id == probe->id)
			return;
	/* Deeper calls go untimed: the outer ones take at least as long. */
	if (thread->timed_call_count == MAX_TIMED_CALLS)
		return;
	thread->timed_calls[thread->timed_call_count++] =
		(struct timed_call){ stack_pointer, read_tsc(), probe->min_ticks, probe->id };
	/* A return that is not compressed comes to the dispatcher. */
	encoder_forget_returns(&thread->state.encoder);
}

void probe_enter(struct thread *thread)
{
	const struct registers *registers = &thread->state.registers;
	const struct soft_settings *settings = &thread->cache->settings;
	if (thread->probed_call.ip == registers->rip && thread->probed_call.stack_pointer == registers->rsp) {
		thread->probed_call.ip = 0;
		return;
	}
	runtime_lock(thread);
	uint32_t found = probes_at(settings, registers->rip);
	runtime_unlock(thread);
	for (; found; found &= found - 1) {
		const struct soft_probe *probe = &settings->probes[__builtin_ctz(found)];
		if (probe->min_ticks)
			start_timing(thread, probe);
		else
			report_hit(thread, probe->id, 0);
	}
}

void probe_note_interruption(struct thread *thread)
{
	const struct registers *registers = &thread->state.registers;
	const struct cache_entry *entry = thread->cache ? cache_find(thread->cache, registers->rip) : NULL;
	if (entry && entry->has_probe)
		thread->probed_call = (struct call_frame){ registers->rip, registers->rsp };
}

void probe_return(struct thread *thread, uint64_t slot)
{
	while (thread->timed_call_count) {
		const struct timed_call *call = &thread->timed_calls[thread->timed_call_count - 1];
		if (slot < call->stack_pointer)
			return;
		thread->timed_call_count--;
		/* Otherwise longjmp or an exception left it some time ago. */
		uint64_t ticks = read_tsc() - call->start_tsc;
		if (slot == call->stack_pointer && ticks >= call->min_ticks)
			report_hit(thread, call->probe_id, ticks);
	}
}
