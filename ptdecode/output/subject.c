/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/subject.h"

#include <signal.h>
#include <string.h>

#include "base/macro.h"

enum {
	KILLED_IN_SHELL = 128 + SIGKILL /* what a script exits with when its command was killed */
};

enum interest {
	NO_INTEREST,
	KILLED_HELPER, /* tests kill their helpers all the time */
	OWN_END,
	KILLED,
	CRASHED,
	TRIGGERED,
};

static bool is_snapshot(const struct trace_facts *facts)
{
	return facts->mode && strcmp(facts->mode, "snapshot") == 0;
}

static bool was_running_at(const struct trace_thread *thread, uint64_t time)
{
	return !thread->exit_time || thread->exit_time > time;
}

/* A session with no first process, such as a unit's, is asked for a snapshot either while it runs or after it died. */
static bool is_all_over(const struct trace *trace)
{
	for (size_t i = 0; i < trace_thread_count(trace); i++) {
		const struct trace_thread *thread = trace_thread(trace, i);
		bool has_ended = thread->pid <= 0 || thread->exit_time;
		VEC_FOREACH(end, &trace_facts(trace)->ends)
			has_ended |= end->pid == thread->pid;
		if (!has_ended)
			return false;
	}
	return true;
}

/* A snapshot also holds crashes that it is not about, such as that of a service's last life. */
static bool minds_any_crash(const struct trace *trace)
{
	const struct trace_facts *facts = trace_facts(trace);
	if (facts->trigger_kind == TRACE_TRIGGER_TIMEOUT)
		return false;
	if (!is_snapshot(facts) || facts->trigger_kind == TRACE_TRIGGER_CRASH)
		return true;
	return facts->trigger_kind == TRACE_TRIGGER_REQUEST && !facts->first_pid && is_all_over(trace);
}

static enum interest interest_of(const struct trace_facts *facts, const struct trace_end *end,
				 const struct trace_end *own_end, bool minds_crashes)
{
	if (!end->crashed || !minds_crashes)
		return end == own_end ? OWN_END : NO_INTEREST;
	if (end->signal != SIGKILL)
		return end->pid == facts->trigger_pid ? TRIGGERED : CRASHED;
	if (own_end && own_end != end && own_end->exit_code != KILLED_IN_SHELL)
		return KILLED_HELPER;
	return end->pid == facts->trigger_pid && is_snapshot(facts) ? TRIGGERED : KILLED;
}

const struct trace_end *subject_end(const struct trace *trace, const struct flow_options *options)
{
	const struct trace_facts *facts = trace_facts(trace);
	uint64_t until = options->to_time ?: UINT64_MAX;
	if (facts->trigger_kind == TRACE_TRIGGER_TIMEOUT)
		until = MIN(until, facts->trigger_time);

	/* What a first process did before the crash that caused the trace is no answer to it. */
	uint64_t since = facts->trigger_kind == TRACE_TRIGGER_CRASH ? facts->trigger_time : 0;
	const struct trace_end *own_end = NULL, *best = NULL;
	VEC_FOREACH(end, &facts->ends)
		if (end->pid == facts->first_pid && end->time >= since)
			own_end = end;

	bool minds_crashes = options->tid || minds_any_crash(trace);
	enum interest most = NO_INTEREST;
	VEC_FOREACH(end, &facts->ends) {
		enum interest interest = interest_of(facts, end, own_end, minds_crashes);
		if ((!options->tid || options->tid == end->tid) && end->time <= until && interest > most) {
			most = interest;
			best = end;
		}
	}
	return best;
}

static bool has_run(const struct stacks *stacks, const struct trace_thread *thread)
{
	const struct call_stack *stack = stacks_of_thread(stacks, thread);
	return stack && stack->instructions;
}

const struct trace_thread *subject_thread(const struct trace *trace, const struct flow_options *options,
					  const struct stacks *stacks, const struct trace_end *end)
{
	const struct trace_facts *facts = trace_facts(trace);
	int32_t tid = options->tid ?: end && end->crashed ? end->tid : facts->trigger_tid ?: facts->first_pid;

	/* A hung script only waits for the newest of its processes. */
	bool wants_newest = !options->tid && facts->trigger_kind == TRACE_TRIGGER_TIMEOUT;
	for (size_t i = trace_thread_count(trace); i-- > 0;) {
		const struct trace_thread *thread = trace_thread(trace, i);
		bool is_newest = thread->tid == thread->pid && was_running_at(thread, facts->trigger_time);
		if ((wants_newest ? is_newest : thread->tid == tid) && has_run(stacks, thread))
			return thread;
	}
	return NULL;
}
