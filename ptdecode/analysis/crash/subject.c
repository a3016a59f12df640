/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/crash/subject.h"

#include <signal.h>
#include <string.h>

#include "base/macro.h"
#include "base/signals.h"

/* Why the end of a process may be the subject. The later ones win. */
enum relevance {
	IRRELEVANT,
	KILLED_HELPER,     /* died of SIGKILL, but the first process did not fail for it */
	FIRST_PROCESS_END, /* the end of the process that the recording started with */
	KILLED,            /* died of SIGKILL */
	CRASHED,
	TRIGGERED, /* the crash that caused the trace to be saved */
};

static bool is_snapshot(const struct trace_facts *facts)
{
	return facts->mode && strcmp(facts->mode, "snapshot") == 0;
}

static bool was_running_at(const struct trace_thread *thread, uint64_t time)
{
	return !thread->exit_time || thread->exit_time > time;
}

static bool have_all_ended(const struct trace *trace)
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

/*
 * Whether any crash in the trace may be its subject. A snapshot can hold crashes that it is not about, such as the one
 * before a service was restarted. One that was asked for is about a crash only if it has no first process, as when a
 * unit is traced, and everything in it has ended.
 */
static bool may_be_about_any_crash(const struct trace *trace)
{
	const struct trace_facts *facts = trace_facts(trace);
	if (facts->trigger_kind == TRACE_TRIGGER_TIMEOUT)
		return false;
	if (!is_snapshot(facts) || facts->trigger_kind == TRACE_TRIGGER_CRASH)
		return true;
	return facts->trigger_kind == TRACE_TRIGGER_REQUEST && !facts->first_pid && have_all_ended(trace);
}

static enum relevance relevance_of(const struct trace_facts *facts, const struct trace_end *end,
				   const struct trace_end *first_end, bool counts_as_crash)
{
	if (!counts_as_crash)
		return end == first_end ? FIRST_PROCESS_END : IRRELEVANT;
	if (end->signal != SIGKILL)
		return end->pid == facts->trigger_pid ? TRIGGERED : CRASHED;
	if (first_end && first_end != end && !exit_code_reports_kill(first_end->exit_code))
		return KILLED_HELPER;
	return end->pid == facts->trigger_pid && is_snapshot(facts) ? TRIGGERED : KILLED;
}

const struct trace_end *subject_end(const struct trace *trace, const struct flow_options *options,
				    const struct first_pass *pass)
{
	const struct trace_facts *facts = trace_facts(trace);
	uint64_t until = options->to_time ?: UINT64_MAX;
	if (facts->trigger_kind == TRACE_TRIGGER_TIMEOUT)
		until = MIN(until, facts->trigger_time);

	/* If a crash caused the trace, a first process that ended before that crash is not the subject. */
	uint64_t since = facts->trigger_kind == TRACE_TRIGGER_CRASH ? facts->trigger_time : 0;
	const struct trace_end *first_end = NULL, *best = NULL;
	VEC_FOREACH(end, &facts->ends)
		if (end->pid == facts->first_pid && end->time >= since)
			first_end = end;

	bool crashes_count = options->tid || may_be_about_any_crash(trace);
	enum relevance most = IRRELEVANT;
	VEC_FOREACH(end, &facts->ends) {
		const struct call_stack *failure = pass ? first_pass_failure(pass, end) : NULL;
		bool is_why_saved = end->suspect && is_snapshot(facts) && end->pid == facts->trigger_pid;
		enum relevance relevance =
			relevance_of(facts, end, first_end, crashes_count && (end->crashed || failure || is_why_saved));
		if ((!options->tid || options->tid == end->tid || failure) && end->time <= until && relevance > most) {
			most = relevance;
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

const struct trace_thread *subject_thread_with_id(const struct trace *trace, const struct first_pass *pass, int32_t tid)
{
	for (size_t i = trace_thread_count(trace); i-- > 0;)
		if (trace_thread(trace, i)->tid == tid && has_run(pass->stacks, trace_thread(trace, i)))
			return trace_thread(trace, i);
	return NULL;
}

const struct trace_thread *subject_thread(const struct trace *trace, const struct flow_options *options,
					  const struct first_pass *pass, const struct trace_end *end)
{
	const struct trace_facts *facts = trace_facts(trace);
	int32_t tid = options->tid ?: end && end->crashed ? end->tid : facts->trigger_tid ?: facts->first_pid;
	if (options->tid || facts->trigger_kind != TRACE_TRIGGER_TIMEOUT)
		return subject_thread_with_id(trace, pass, tid);

	/* After a timeout, a script is only waiting for its children, so the newest running process is the hung one. */
	for (size_t i = trace_thread_count(trace); i-- > 0;) {
		const struct trace_thread *thread = trace_thread(trace, i);
		bool is_newest = thread->tid == thread->pid && was_running_at(thread, facts->trigger_time);
		if (is_newest && has_run(pass->stacks, thread))
			return thread;
	}
	return NULL;
}
