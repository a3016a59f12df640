/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/probe.h"

#include "ptsoft/filter.h"
#include "ptsoft/link.h"
#include "ptsoft/thread.h"

/* The program waits while ptd copies the rings, so that the snapshot ends exactly here. */
static void report_hit(UInt id, ULong ticks, Addr ip)
{
	encoder_interrupt(ip);
	link_request(&(struct request){ .message = { .kind = SOFT_PROBE_HIT, .probe = { id, ip, ticks } } });
	if (filter_coverage(ip) == TRACED)
		encoder_enable(ip);
}

void probe_enter(UWord index, Addr ip, Addr stack_pointer)
{
	const struct soft_probe *probe = &settings.probes[index];
	if (!probe->min_ticks) {
		report_hit(probe->id, 0, ip);
		return;
	}

	struct thread *thread = thread_current();
	/* A loop that starts at the first instruction is still the same call. */
	for (UInt i = thread->timed_call_count; i-- && thread->timed_calls[i].stack_pointer == stack_pointer;)
		if (thread->timed_calls[i].probe_id == probe->id)
			return;
	/* Deeper calls go untimed: the outer ones take at least as long. */
	if (thread->timed_call_count < MAX_TIMED_CALLS)
		thread->timed_calls[thread->timed_call_count++] =
			(struct timed_call){ stack_pointer, read_tsc(), probe->min_ticks, probe->id };
}

void probe_return(Addr ip, Addr stack_pointer)
{
	struct thread *thread = thread_current();
	while (thread->timed_call_count) {
		const struct timed_call *call = &thread->timed_calls[thread->timed_call_count - 1];
		if (stack_pointer <= call->stack_pointer)
			return;
		thread->timed_call_count--;
		/* Otherwise longjmp or an exception left it some time ago. */
		Bool returned = stack_pointer == call->stack_pointer + sizeof(Addr);
		ULong ticks = read_tsc() - call->start_tsc;
		if (returned && ticks >= call->min_ticks)
			report_hit(call->probe_id, ticks, ip);
	}
}
