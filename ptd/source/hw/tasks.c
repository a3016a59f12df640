/* SPDX-License-Identifier: MIT */
/* Which threads are being traced, as far as the sideband tells. */
#include <signal.h>

#include "ptd/process.h"
#include "ptd/source/hw/state.h"

struct task *tasks_find(struct hw *hw, pid_t tid)
{
	struct task *task;
	HASH_FIND_INT(hw->tasks, &tid, task);
	return task;
}

struct task *tasks_add(struct hw *hw, pid_t pid, pid_t tid)
{
	struct task *task = tasks_find(hw, tid);
	if (task) {
		task->pid = pid;
		return task;
	}
	task = calloc(1, sizeof(*task));
	if (!task)
		return NULL;
	task->pid = pid;
	task->tid = tid;
	HASH_ADD_INT(hw->tasks, tid, task);
	if (!task->hh.tbl)
		free(TAKE(task));
	return task;
}

static void tasks_remove(struct hw *hw, struct task *task)
{
	HASH_DEL(hw->tasks, task);
	free(task);
}

static void observe_exec(struct hw *hw, const struct perf_record_comm *record)
{
	/* A thread that execs takes the leader's tid, and its own gets no EXIT. */
	if (!tasks_find(hw, record->tid)) {
		struct task *other, *next;
		HASH_ITER(hh, hw->tasks, other, next)
			if (other->pid == (pid_t)record->pid)
				tasks_remove(hw, other);
	}
	struct task *task = tasks_add(hw, record->pid, record->tid);
	if (!task)
		return;
	task->before_exec = false;
	task->in_exec = true;
	snprintf(task->comm, sizeof(task->comm), "%s", (const char *)(record + 1));
}

static void observe_mapping(struct hw *hw, const struct perf_record_mmap2 *record)
{
	struct task *task = tasks_find(hw, record->tid);
	if (task)
		task->in_exec = false;
	filters_report_mapping(hw, record);
}

/* The kernel closes a task's events at an exec that leaves it undumpable. It looks like an exit with nothing mapped. */
static void report_ended_at_exec(struct hw *hw, const struct task *task)
{
	sink_untraced(
		hw->session, task->pid, task->comm,
		"the kernel ended tracing at its exec, as it does for a setuid, setgid or unreadable program, and "
		"after seteuid");
}

static void observe_exit(struct hw *hw, const struct perf_record_task *record)
{
	struct task *task = tasks_find(hw, record->tid);
	if (!task)
		return;
	if (task->in_exec && hw->scope == PTBUF_SCOPE_FAMILY)
		report_ended_at_exec(hw, task);
	tasks_remove(hw, task);
}

void tasks_observe_running(struct hw *hw, const struct trace_sample_id *id)
{
	pid_t pid = id->pid;
	if (hw->scope != PTBUF_SCOPE_CGROUP || pid <= 0 || tasks_find(hw, pid) || tasks_find(hw, id->tid))
		return;
	/* Switches can come after their process's EXIT. Taken for a newcomer, it would lose the mappings that it had.
	 */
	if (process_has_memory(pid) && tasks_add(hw, pid, pid))
		sink_running_process(hw->session, pid);
}

void tasks_observe(struct hw *hw, const struct perf_event_header *record)
{
	const struct perf_record_task *task = (const struct perf_record_task *)record;
	switch (record->type) {
	case PERF_RECORD_FORK:
		(void)tasks_add(hw, task->pid, task->tid);
		break;
	case PERF_RECORD_EXIT:
		observe_exit(hw, task);
		break;
	case PERF_RECORD_COMM:
		if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
			observe_exec(hw, (const struct perf_record_comm *)record);
		break;
	case PERF_RECORD_MMAP2:
		observe_mapping(hw, (const struct perf_record_mmap2 *)record);
		break;
	case PERF_RECORD_SWITCH_CPU_WIDE:
		if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT))
			tasks_observe_running(hw, sideband_id(record));
		break;
	default:
		break;
	}
}

void tasks_resynchronize(struct hw *hw)
{
	struct task *task, *next;
	HASH_ITER(hh, hw->tasks, task, next) {
		task->in_exec = false;
		if (tgkill(task->pid, task->tid, 0) < 0 && errno == ESRCH)
			tasks_remove(hw, task);
		else if (task->pid == task->tid && !task->before_exec)
			sink_running_process(hw->session, task->pid);
	}
	hw->filters_are_stale = true;
}

void tasks_free(struct hw *hw)
{
	struct task *task, *next;
	HASH_ITER(hh, hw->tasks, task, next)
		tasks_remove(hw, task);
}
