/* SPDX-License-Identifier: MIT */
/* Plays the sideband in time order, to learn which threads and processes there were, and which ran where. */
#include "base/error.h"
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

static struct timeline *get_timeline(struct trace *trace, struct timeline **table, int32_t key)
{
	struct timeline *timeline;
	HASH_FIND(hh, *table, &key, sizeof(key), timeline);
	if (timeline)
		return timeline;
	timeline = trace_own(trace, malloc(sizeof(*timeline)));
	if (!timeline)
		return NULL;
	*timeline = (struct timeline){ .key = key };
	HASH_ADD(hh, *table, key, sizeof(key), timeline);
	return timeline->hh.tbl ? timeline : NULL;
}

static struct thread *latest(const struct timeline *timeline)
{
	return timeline && timeline->turns.count ? (struct thread *)VEC_LAST(&timeline->turns)->thread : NULL;
}

static bool start_turn(struct timeline *timeline, uint64_t since, const struct thread *thread)
{
	since = timeline->turns.count ? MAX(since, VEC_LAST(&timeline->turns)->since) : 0;
	return VEC_PUSH(&timeline->turns, (struct turn){ since, &thread->public });
}

static struct thread *find_thread(const struct trace *trace, int32_t tid)
{
	struct timeline *lives;
	HASH_FIND(hh, trace->tids, &tid, sizeof(tid), lives);
	return latest(lives);
}

static struct thread *new_thread(struct trace *trace, struct trace_thread facts, uint64_t time)
{
	struct timeline *lives = get_timeline(trace, &trace->tids, facts.tid);
	struct thread *thread = trace_own(trace, malloc(sizeof(*thread)));
	if (!lives || !thread)
		return NULL;
	facts.index = trace->threads.count;
	*thread = (struct thread){ .public = facts };
	return VEC_PUSH(&trace->threads, thread) && start_turn(lives, time, thread) ? thread : NULL;
}

/* The thread that goes by these ids now, made up if nothing has told of it. */
static struct thread *get_thread(struct trace *trace, int32_t pid, int32_t tid, uint64_t time)
{
	struct trace_thread facts = { .pid = -1, .tid = -1, .comm = "", .process = TRACE_KERNEL_PROCESS };
	struct thread *thread = find_thread(trace, MAX(tid, -1));
	if (thread && (pid < 0 || tid < 0 || thread->public.pid == pid))
		return thread;

	if (tid >= 0 && pid >= 0 && pid != tid) {
		thread = get_thread(trace, pid, pid, time);
		if (!thread)
			return NULL;
		facts = thread->public;
		facts.tid = tid;
		facts.exit_time = 0;
	} else if (tid >= 0) {
		facts.pid = facts.tid = tid;
		facts.process = ++trace->last_process;
	}
	return new_thread(trace, facts, time);
}

static int add_change(struct trace *trace, const struct thread *thread, struct code_change change)
{
	change.process = thread ? thread->public.process : TRACE_KERNEL_PROCESS;
	return VEC_PUSH(&trace->changes, change) ? 0 : -ENOMEM;
}

static int play_fork(struct trace *trace, const struct pending_event *event)
{
	const struct thread *parent = find_thread(trace, event->parent.tid) ?: find_thread(trace, event->parent.pid);
	struct thread *child = find_thread(trace, event->tid);
	if (child && (child->forked || child->exited)) {
		const struct thread *leader =
			event->pid != event->tid ? get_thread(trace, event->pid, event->pid, 0) : NULL;
		struct trace_thread facts = { .pid = event->pid,
					      .tid = event->tid,
					      .comm = "",
					      .process = leader ? leader->public.process : ++trace->last_process };
		child = new_thread(trace, facts, event->time);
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
	return add_change(trace, child, fork);
}

static int play_switch(struct trace *trace, const struct pending_event *event, const struct thread *thread)
{
	struct timeline *cpu = get_timeline(trace, &trace->cpus, event->cpu);
	if (!cpu)
		return -ENOMEM;

	/*
	 * The kernel turns tracing on between the switch-out and the switch-in, so a turn starts when the last one
	 * ended. A thread that leaves without having come must also have come after the last thing known.
	 */
	bool leaves = event->kind != PENDING_SWITCH_IN;
	uint64_t since = leaves || cpu->idle ? cpu->last_switch + 1 : event->time;
	if (thread != latest(cpu) && !start_turn(cpu, MIN(since, event->time), thread))
		return -ENOMEM;
	cpu->idle = leaves;
	cpu->last_switch = event->time;
	return 0;
}

static int play(struct trace *trace, const struct pending_event *event)
{
	bool is_switch = event->kind == PENDING_SWITCH_IN || event->kind == PENDING_SWITCH_OUT;
	if (event->kind == PENDING_CODE && event->pid < 0)
		return add_change(trace, NULL, trace->pending_changes.items[event->change]);
	if (event->kind == PENDING_SAMPLE) {
		struct thread *sampled = get_thread(trace, event->pid, event->tid, event->time);
		trace->samples.items[event->sample].thread = sampled ? &sampled->public : NULL;
		return sampled ? 0 : -ENOMEM;
	}
	/* A thread that is exiting has no tid any more, and the idle task runs no user code. */
	if (event->tid < 0 || (is_switch && (event->cpu < 0 || (!event->tid && !trace->setup.traces_kernel))))
		return 0;
	if (event->kind == PENDING_FORK)
		return play_fork(trace, event);

	struct thread *thread = get_thread(trace, event->pid, event->tid, event->time);
	if (!thread)
		return -ENOMEM;
	switch (event->kind) {
	case PENDING_CODE:
		return add_change(trace, thread, trace->pending_changes.items[event->change]);
	case PENDING_EXEC:
		thread->public.comm = event->comm;
		thread->exited = false;
		thread->public.exit_time = 0;
		return add_change(trace, thread, (struct code_change){ .kind = CODE_EXECUTED, .time = event->time });
	case PENDING_RENAME:
		thread->public.comm = event->comm;
		return 0;
	case PENDING_EXIT: {
		struct timeline *cpu;
		HASH_FIND(hh, trace->cpus, &event->cpu, sizeof(event->cpu), cpu);
		thread->exited = true;
		thread->public.exit_time = event->time;
		return latest(cpu) == thread ? play_switch(trace, event, thread) : 0;
	}
	default:
		return play_switch(trace, event, thread);
	}
}

static int compare_events(const void *left, const void *right)
{
	const struct pending_event *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

static int find_timeline(struct trace *trace, struct stream *stream)
{
	int32_t cpu = stream->public.cpu, tid = stream->public.tid;
	struct timeline *timeline = NULL;
	if (cpu >= 0 && trace->setup.has_time)
		HASH_FIND(hh, trace->cpus, &cpu, sizeof(cpu), timeline);
	if (!timeline) {
		if (!get_thread(trace, -1, tid, 0))
			return -ENOMEM;
		timeline = get_timeline(trace, &trace->tids, tid);
	}
	stream->timeline = timeline;
	return 0;
}

static bool is_in_order(const struct trace *trace)
{
	for (size_t i = 1; i < trace->pending.count; i++)
		if (trace->pending.items[i].time < trace->pending.items[i - 1].time)
			return false;
	return true;
}

int threads_settle(struct trace *trace, struct ptbuf_error *error)
{
	if (!is_in_order(trace))
		VEC_SORT(&trace->pending, compare_events);
	VEC_FOREACH(event, &trace->pending) {
		int r = play(trace, event) < 0 ? FAIL_NO_MEMORY(error) : trace_check_limits(trace, error);
		if (r < 0)
			return r;
	}
	samples_settle(trace);
	VEC_FREE(&trace->pending);
	VEC_FREE(&trace->pending_changes);

	VEC_FOREACH(stream, &trace->streams)
		if (find_timeline(trace, *stream) < 0)
			return FAIL_NO_MEMORY(error);
	return 0;
}

void threads_free(struct trace *trace)
{
	struct timeline *tables[] = { trace->cpus, trace->tids };
	for (size_t i = 0; i < ARRAY_LENGTH(tables); i++) {
		for (struct timeline *timeline = tables[i]; timeline; timeline = timeline->hh.next)
			VEC_FREE(&timeline->turns);
		HASH_CLEAR(hh, tables[i]);
	}
	VEC_FREE(&trace->pending);
	VEC_FREE(&trace->pending_changes);
	VEC_FREE(&trace->changes);
	VEC_FREE(&trace->threads);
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
	const struct timeline *timeline = ((const struct stream *)stream)->timeline;
	const struct turn *turns = timeline->turns.items;
	size_t next = COUNT_UP_TO(turns, timeline->turns.count, since, time);
	*ret_until = next < timeline->turns.count ? turns[next].since : UINT64_MAX;
	return turns[next - 1].thread;
}

size_t trace_code_change_count(const struct trace *trace)
{
	return trace->changes.count;
}

const struct code_change *trace_code_change(const struct trace *trace, size_t index)
{
	return &trace->changes.items[index];
}
