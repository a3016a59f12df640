/* SPDX-License-Identifier: MIT */
/* Applies the sideband in time order, to learn which threads and processes there were, and which ran on which CPU. */
#include "base/error.h"
#include "base/units.h"
#include "ptdecode/input/reader.h"
#include "ptdecode/input/search.h"

int threads_queue(struct trace *trace, struct pending_event event)
{
	event.order = trace->kept_records++;
	return VEC_PUSH(&trace->pending, event) ? 0 : -ENOMEM;
}

int threads_queue_code(struct trace *trace, int32_t tid, const struct code_change *change)
{
	struct pending_event event = { .kind = PENDING_CODE,
				       .pid = change->pid,
				       .tid = tid,
				       .time = change->time,
				       .change = trace->pending_changes.count };
	return VEC_PUSH(&trace->pending_changes, *change) ? threads_queue(trace, event) : -ENOMEM;
}

static struct schedule *get_schedule(struct trace *trace, struct schedule **table, int32_t key)
{
	struct schedule *schedule;
	HASH_FIND(hh, *table, &key, sizeof(key), schedule);
	if (schedule)
		return schedule;
	schedule = trace_own(trace, malloc(sizeof(*schedule)));
	if (!schedule)
		return NULL;
	*schedule = (struct schedule){ .key = key };
	HASH_ADD(hh, *table, key, sizeof(key), schedule);
	return schedule->hh.tbl ? schedule : NULL;
}

static struct input_thread *latest_thread(const struct schedule *schedule)
{
	return schedule && schedule->entries.count ? (struct input_thread *)VEC_LAST(&schedule->entries)->thread : NULL;
}

static bool add_entry(struct schedule *schedule, uint64_t since, uint64_t arrival, const struct input_thread *thread)
{
	since = schedule->entries.count ? MAX(since, VEC_LAST(&schedule->entries)->since) : 0;
	return VEC_PUSH(&schedule->entries, (struct schedule_entry){ since, arrival, &thread->public });
}

static struct input_thread *find_thread(const struct trace *trace, int32_t tid)
{
	struct schedule *tid_schedule;
	HASH_FIND(hh, trace->tids, &tid, sizeof(tid), tid_schedule);
	return latest_thread(tid_schedule);
}

static struct input_thread *new_thread(struct trace *trace, struct trace_thread fields, uint64_t time)
{
	struct schedule *tid_schedule = get_schedule(trace, &trace->tids, fields.tid);
	struct input_thread *thread = trace_own(trace, malloc(sizeof(*thread)));
	if (!tid_schedule || !thread)
		return NULL;
	fields.index = trace->threads.count;
	*thread = (struct input_thread){ .public = fields };
	return VEC_PUSH(&trace->threads, thread) && add_entry(tid_schedule, time, 0, thread) ? thread : NULL;
}

/* The thread that has these ids now. It is created if no record has named it yet. */
static struct input_thread *get_thread(struct trace *trace, int32_t pid, int32_t tid, uint64_t time)
{
	struct trace_thread fields = { .pid = -1, .tid = -1, .comm = "", .process = TRACE_KERNEL_PROCESS };
	struct input_thread *thread = find_thread(trace, MAX(tid, -1));
	if (thread && (pid < 0 || tid < 0 || thread->public.pid == pid))
		return thread;

	if (tid >= 0 && pid >= 0 && pid != tid) {
		thread = get_thread(trace, pid, pid, time);
		if (!thread)
			return NULL;
		fields = thread->public;
		fields.tid = tid;
		fields.exit_time = 0;
	} else if (tid >= 0) {
		fields.pid = fields.tid = tid;
		fields.process = ++trace->last_process;
	}
	return new_thread(trace, fields, time);
}

static int add_change(struct trace *trace, const struct input_thread *thread, struct code_change change)
{
	change.process = thread ? thread->public.process : TRACE_KERNEL_PROCESS;
	return VEC_PUSH(&trace->changes, change) ? filters_follow_mapping(trace, change.process, &change) : -ENOMEM;
}

static int apply_fork(struct trace *trace, const struct pending_event *event)
{
	const struct input_thread *parent =
		find_thread(trace, event->parent.tid) ?: find_thread(trace, event->parent.pid);
	struct input_thread *child = find_thread(trace, event->tid);
	if (child && (child->forked || child->exited)) {
		const struct input_thread *leader =
			event->pid != event->tid ? get_thread(trace, event->pid, event->pid, 0) : NULL;
		struct trace_thread fields = { .pid = event->pid,
					       .tid = event->tid,
					       .comm = "",
					       .process = leader ? leader->public.process : ++trace->last_process };
		child = new_thread(trace, fields, event->time);
	} else {
		child = get_thread(trace, event->pid, event->tid, event->time);
	}
	if (!child)
		return -ENOMEM;

	child->forked = true;
	if (!parent || !event->parent.shares_code)
		return 0;
	child->public.comm = parent->public.comm;
	if (event->pid != event->tid || parent->public.process == child->public.process)
		return 0;
	struct code_change fork = { .kind = CODE_FORKED, .parent = parent->public.process, .time = event->time };
	return add_change(trace, child, fork) ?: filters_inherit(trace, child->public.process, fork.parent, fork.time);
}

/*
 * Between related threads the kernel switches without stopping the trace, so no TSC packet comes. The next thread is
 * then found only if an MTC falls due before it runs.
 */
static bool is_switch_timed(const struct trace_pt_setup *setup, uint64_t duration)
{
	enum {
		LEAST_RETURN_NS = 1000 /* from a switch-in to user mode */
	};
	if (setup->has_cyc || !setup->has_mtc || !setup->tsc_ctc_denominator)
		return setup->has_cyc;
	uint64_t period = ((uint64_t)setup->tsc_ctc_numerator << setup->mtc_period) / setup->tsc_ctc_denominator;
	return (unsigned __int128)period * setup->time_mult >> setup->time_shift <= duration + LEAST_RETURN_NS;
}

static int apply_switch(struct trace *trace, const struct pending_event *event, const struct input_thread *thread)
{
	struct schedule *cpu = get_schedule(trace, &trace->cpus, event->cpu);
	if (!cpu)
		return -ENOMEM;

	/*
	 * The kernel turns tracing on between one thread's switch-out and the next one's switch-in, so an entry starts
	 * just after the previous switch. The same goes for a thread that switches out with no switch-in on record.
	 */
	bool leaves = event->kind != PENDING_SWITCH_IN;
	uint64_t since = leaves || cpu->idle ? cpu->last_switch + 1 : event->time;
	trace->untimed_switches += !leaves && cpu->idle && thread != latest_thread(cpu) &&
				   !is_switch_timed(&trace->setup, event->time - cpu->last_switch);
	if (thread != latest_thread(cpu) && !add_entry(cpu, MIN(since, event->time), leaves ? 0 : event->time, thread))
		return -ENOMEM;
	cpu->idle = leaves;
	cpu->last_switch = event->time;

	bool is_snapshot = trace->facts.mode && strcmp(trace->facts.mode, "snapshot") == 0;
	struct trace_switch kept = { event->time, &thread->public, event->cpu, leaves };
	return !is_snapshot || VEC_PUSH(&trace->switches, kept) ? 0 : -ENOMEM;
}

static int apply_event(struct trace *trace, const struct pending_event *event)
{
	bool is_switch = event->kind == PENDING_SWITCH_IN || event->kind == PENDING_SWITCH_OUT;
	if (event->kind == PENDING_CODE && event->pid < 0)
		return add_change(trace, NULL, trace->pending_changes.items[event->change]);
	if (event->kind == PENDING_FILTER && !event->pid)
		return filters_set(trace, TRACE_KERNEL_PROCESS, event->filter);
	if (event->kind == PENDING_SAMPLE) {
		struct input_thread *sampled = get_thread(trace, event->pid, event->tid, event->time);
		trace->samples.items[event->sample].thread = sampled ? &sampled->public : NULL;
		return sampled ? 0 : -ENOMEM;
	}
	/* A thread that is exiting has no tid any more, and the idle task runs no user code. */
	if (event->tid < 0 || (is_switch && (event->cpu < 0 || (!event->tid && !trace->setup.traces_kernel))))
		return 0;
	if (event->kind == PENDING_FORK)
		return apply_fork(trace, event);

	struct input_thread *thread = get_thread(trace, event->pid, event->tid, event->time);
	if (!thread)
		return -ENOMEM;
	switch (event->kind) {
	case PENDING_CODE:
		return add_change(trace, thread, trace->pending_changes.items[event->change]);
	case PENDING_FILTER:
		return filters_set(trace, thread->public.process, event->filter);
	case PENDING_EXEC:
		thread->public.comm = event->comm;
		thread->exited = false;
		thread->public.exit_time = 0;
		return add_change(trace, thread, (struct code_change){ .kind = CODE_EXECUTED, .time = event->time });
	case PENDING_RENAME:
		thread->public.comm = event->comm;
		return 0;
	case PENDING_EXIT: {
		struct schedule *cpu;
		HASH_FIND(hh, trace->cpus, &event->cpu, sizeof(event->cpu), cpu);
		thread->exited = true;
		thread->public.exit_time = event->time;
		return latest_thread(cpu) == thread ? apply_switch(trace, event, thread) : 0;
	}
	default:
		return apply_switch(trace, event, thread);
	}
}

static int compare_events(const void *left, const void *right)
{
	const struct pending_event *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

static int find_schedule(struct trace *trace, struct ring_stream *stream)
{
	int32_t cpu = stream->public.cpu, tid = stream->public.tid;
	struct schedule *schedule = NULL;
	if (cpu >= 0 && trace->setup.has_time)
		HASH_FIND(hh, trace->cpus, &cpu, sizeof(cpu), schedule);
	if (!schedule) {
		if (!get_thread(trace, -1, tid, 0))
			return -ENOMEM;
		schedule = get_schedule(trace, &trace->tids, tid);
	}
	stream->schedule = schedule;
	return 0;
}

static bool is_in_order(const struct trace *trace)
{
	for (size_t i = 1; i < trace->pending.count; i++)
		if (trace->pending.items[i].time < trace->pending.items[i - 1].time)
			return false;
	return true;
}

static int warn_of_untimed_switches(struct trace *trace)
{
	if (!trace->untimed_switches || !trace->has_cpu_rings || !trace->setup.has_time)
		return 0;
	return trace_warn(
		trace,
		"%s is timed too coarsely for %s of its context switches, so threads that shared a CPU may be "
		"mixed up: record with mtc_period=3 or less, or with cyc",
		trace->facts.path, format_count(trace->untimed_switches).text);
}

int threads_apply_pending(struct trace *trace, struct ptbuf_error *error)
{
	if (!is_in_order(trace))
		VEC_SORT(&trace->pending, compare_events);
	VEC_FOREACH(event, &trace->pending) {
		int r = apply_event(trace, event) < 0 ? FAIL_NO_MEMORY(error) : trace_check_limits(trace, error);
		if (r < 0)
			return r;
	}
	samples_sort_batch(trace);
	VEC_FREE(&trace->pending);
	VEC_FREE(&trace->pending_changes);

	VEC_FOREACH(stream, &trace->streams)
		if (find_schedule(trace, *stream) < 0)
			return FAIL_NO_MEMORY(error);
	if (trace->complete && (warn_of_untimed_switches(trace) < 0 || filters_warn_of_unmapped(trace) < 0))
		return FAIL_NO_MEMORY(error);
	return 0;
}

void threads_free(struct trace *trace)
{
	struct schedule *tables[] = { trace->cpus, trace->tids };
	for (size_t i = 0; i < ARRAY_LENGTH(tables); i++) {
		for (struct schedule *schedule = tables[i]; schedule; schedule = schedule->hh.next)
			VEC_FREE(&schedule->entries);
		HASH_CLEAR(hh, tables[i]);
	}
	VEC_FREE(&trace->pending);
	VEC_FREE(&trace->pending_changes);
	VEC_FREE(&trace->changes);
	VEC_FREE(&trace->threads);
	VEC_FREE(&trace->switches);
}

size_t trace_switch_count(const struct trace *trace)
{
	return trace->switches.count;
}

const struct trace_switch *trace_switch(const struct trace *trace, size_t index)
{
	return &trace->switches.items[index];
}

size_t trace_thread_count(const struct trace *trace)
{
	return trace->threads.count;
}

const struct trace_thread *trace_thread(const struct trace *trace, size_t index)
{
	return &trace->threads.items[index]->public;
}

const struct trace_thread *trace_thread_at(const struct trace *trace UNUSED, const struct trace_stream *stream,
					   uint64_t time, uint64_t *ret_until)
{
	const struct schedule *schedule = ((const struct ring_stream *)stream)->schedule;
	const struct schedule_entry *entries = schedule->entries.items;
	size_t next = COUNT_UP_TO(entries, schedule->entries.count, since, time);
	*ret_until = next < schedule->entries.count ? entries[next].since : UINT64_MAX;
	return entries[next - 1].thread;
}

uint64_t trace_switch_time(const struct trace_stream *stream, uint64_t time, const struct trace_thread *thread,
			   uint64_t running_since)
{
	const struct schedule *schedule = ((const struct ring_stream *)stream)->schedule;
	size_t next = COUNT_UP_TO(schedule->entries.items, schedule->entries.count, since, time);
	const struct schedule_entry *entry = &schedule->entries.items[next - 1];
	bool is_under_way = entry->since > running_since && (entry->thread != thread || time < entry->arrival);
	return is_under_way || next == schedule->entries.count ? time : entry[1].since;
}

size_t trace_code_change_count(const struct trace *trace)
{
	return trace->changes.count;
}

const struct code_change *trace_code_change(const struct trace *trace, size_t index)
{
	return &trace->changes.items[index];
}
