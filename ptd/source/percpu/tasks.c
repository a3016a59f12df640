/* SPDX-License-Identifier: MIT */
#include "ptd/source/percpu/tasks.h"

#include <signal.h>

#include "base/process.h"
#include "ptd/source/percpu/sideband.h"

struct traced_task *tasks_find(struct percpu *percpu, pid_t tid)
{
	struct traced_task *task;
	HASH_FIND_INT(percpu->tasks, &tid, task);
	return task;
}

struct traced_task *tasks_add(struct percpu *percpu, pid_t pid, pid_t tid)
{
	struct traced_task *task = tasks_find(percpu, tid);
	if (task) {
		task->pid = pid;
		return task;
	}
	task = calloc(1, sizeof(*task));
	if (!task)
		return NULL;
	task->pid = pid;
	task->tid = tid;
	HASH_ADD_INT(percpu->tasks, tid, task);
	if (!task->hh.tbl)
		free(TAKE(task));
	return task;
}

static void tasks_remove(struct percpu *percpu, struct traced_task *task)
{
	HASH_DEL(percpu->tasks, task);
	free(task);
}

static void observe_exec(struct percpu *percpu, const struct perf_record_comm *record)
{
	/* A thread that execs takes the leader's tid, and its own gets no EXIT. */
	if (!tasks_find(percpu, record->tid)) {
		struct traced_task *other, *next;
		HASH_ITER(hh, percpu->tasks, other, next)
			if (other->pid == (pid_t)record->pid)
				tasks_remove(percpu, other);
	}
	struct traced_task *task = tasks_add(percpu, record->pid, record->tid);
	if (!task)
		return;
	task->before_exec = false;
	task->in_exec = true;
	snprintf(task->comm, sizeof(task->comm), "%s", (const char *)(record + 1));
}

static void observe_mapping(struct percpu *percpu, const struct perf_record_mmap2 *record)
{
	struct traced_task *task = tasks_find(percpu, record->tid);
	if (task)
		task->in_exec = false;
}

/* The kernel closes a task's events at an exec that leaves it undumpable. It looks like an exit with nothing mapped. */
static void report_ended_at_exec(struct percpu *percpu, const struct traced_task *task)
{
	sink_untraced(
		percpu->sink, task->pid, task->comm,
		"the kernel ended tracing at its exec, as it does for a setuid, setgid or unreadable program, and "
		"after seteuid");
}

static void observe_exit(struct percpu *percpu, const struct perf_record_task *record)
{
	struct traced_task *task = tasks_find(percpu, record->tid);
	if (!task)
		return;
	if (task->in_exec && percpu->scope == PTBUF_SCOPE_FAMILY)
		report_ended_at_exec(percpu, task);
	tasks_remove(percpu, task);
}

void tasks_observe_running(struct percpu *percpu, const struct trace_sample_id *id)
{
	pid_t pid = id->pid;
	if (percpu->scope != PTBUF_SCOPE_CGROUP || pid <= 0 || tasks_find(percpu, pid) || tasks_find(percpu, id->tid))
		return;
	/* A switch can come after its process's EXIT. Reading that process again would wipe out its mappings. */
	if (process_has_memory(pid) && tasks_add(percpu, pid, pid))
		sink_running_process(percpu->sink, pid);
}

void tasks_observe(struct percpu *percpu, const struct perf_event_header *record)
{
	const struct perf_record_task *task = (const struct perf_record_task *)record;
	switch (record->type) {
	case PERF_RECORD_FORK:
		(void)tasks_add(percpu, task->pid, task->tid);
		break;
	case PERF_RECORD_EXIT:
		observe_exit(percpu, task);
		break;
	case PERF_RECORD_COMM:
		if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
			observe_exec(percpu, (const struct perf_record_comm *)record);
		break;
	case PERF_RECORD_MMAP2:
		observe_mapping(percpu, (const struct perf_record_mmap2 *)record);
		break;
	case PERF_RECORD_SWITCH_CPU_WIDE:
		if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT))
			tasks_observe_running(percpu, sideband_id(record));
		break;
	default:
		break;
	}
}

void tasks_resynchronize(struct percpu *percpu)
{
	struct traced_task *task, *next;
	HASH_ITER(hh, percpu->tasks, task, next) {
		task->in_exec = false;
		if (tgkill(task->pid, task->tid, 0) < 0 && errno == ESRCH)
			tasks_remove(percpu, task);
		else if (task->pid == task->tid && !task->before_exec)
			sink_running_process(percpu->sink, task->pid);
	}
}

void tasks_free(struct percpu *percpu)
{
	struct traced_task *task, *next;
	HASH_ITER(hh, percpu->tasks, task, next)
		tasks_remove(percpu, task);
}
