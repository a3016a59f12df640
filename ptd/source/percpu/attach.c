/* SPDX-License-Identifier: MIT */
#include "ptd/source/percpu/attach.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/process.h"
#include "ptd/source/percpu/sideband.h"
#include "ptd/source/percpu/sizes.h"
#include "ptd/source/percpu/tasks.h"
#include "ptd/system/pid_list.h"

enum {
	MAX_PASSES = 16 /* a thread with no events yet may start another during a pass, which the next one finds */
};

DEFINE_CLEANUP(DIR *, closedir)

struct listed_thread {
	pid_t pid, tid;
	bool is_known; /* it was traced before this attach began */
};

struct thread_list {
	VEC(struct listed_thread) list;
};

static void thread_list_free(struct thread_list *threads)
{
	VEC_FREE(&threads->list);
}

static void drop_sets(struct percpu *percpu, const bool *added)
{
	for (size_t i = 0; i < percpu->cpus.count; i++)
		if (added[i])
			cpu_rings_drop_set(&percpu->cpus.items[i]);
}

static bool has_rings(struct percpu *percpu)
{
	return percpu->cpus.items[0].sets.count;
}

/* With `may_have_inherited`, -EBUSY is no failure: on that CPU the thread has inherited its creator's events. */
static int add_sets(struct percpu *percpu, int target, bool at_exec, bool may_have_inherited, bool *added,
		    struct ptbuf_error *error)
{
	memset(added, 0, percpu->cpus.count * sizeof(*added));
	for (size_t i = 0; i < percpu->cpus.count; i++) {
		int r = cpu_rings_add_set(&percpu->cpus.items[i], target, at_exec, error);
		added[i] = r >= 0;
		if (r < 0 && !(r == -EBUSY && may_have_inherited)) {
			drop_sets(percpu, added);
			return r;
		}
	}
	return 0;
}

/* The budget is the user's, and other processes may hold some of it: only mapping the rings shows what is left. */
static int add_first_sets(struct percpu *percpu, int target, bool at_exec, bool *added, struct ptbuf_error *error)
{
	int r;
	while ((r = add_sets(percpu, target, at_exec, false, added, error)) == -EPERM || r == -ENOMEM)
		if (!sizes_shrink(percpu))
			break;
	if (r < 0)
		return r;
	r = percpu->ops->rings_mapped ? percpu->ops->rings_mapped(percpu, error) : 0;
	if (r < 0) {
		drop_sets(percpu, added);
		return r;
	}
	sizes_announce(percpu);
	return 0;
}

static void enable_sets(struct percpu *percpu, const bool *added, bool at_exec)
{
	for (size_t i = 0; i < percpu->cpus.count; i++)
		if (added[i])
			cpu_rings_enable_set(&percpu->cpus.items[i], at_exec);
}

static int watch_rings(struct percpu *percpu, struct ptbuf_error *error)
{
	int r = 0;
	VEC_FOREACH(rings, &percpu->cpus)
		if (r >= 0)
			r = cpu_rings_watch(rings, error);
	sideband_drain(percpu);
	if (percpu->mode == PTBUF_MODE_FULL)
		percpu->ops->drain(percpu);
	return r;
}

static bool has_exited(int pidfd)
{
	return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) > 0;
}

static int attach_thread(struct percpu *percpu, const struct source_target *target, const struct listed_thread *thread,
			 bool is_late, struct ptbuf_error *error)
{
	bool added[CPU_SETSIZE];
	int r = has_rings(percpu) ? add_sets(percpu, thread->tid, target->at_exec, is_late, added, error)
				  : add_first_sets(percpu, thread->tid, target->at_exec, added, error);
	if (r < 0)
		return r;

	/* Checked between opening and enabling, so that neither a reused pid nor a setuid exec can slip in. */
	if (has_exited(target->pidfd))
		r = FAIL(error, -ESRCH, "the target has ended");
	else if (!sink_may_trace(percpu->sink, thread->tid))
		r = FAIL(error, -EACCES, "it belongs to another user, or is not dumpable");
	if (r < 0) {
		drop_sets(percpu, added);
		return r;
	}
	enable_sets(percpu, added, target->at_exec);
	return 0;
}

static bool add_threads_of(struct thread_list *threads, pid_t pid)
{
	AUTO(pid_list_free) struct pid_list tids = { 0 };
	if (!pid_list_add_threads(&tids, pid))
		return false;
	VEC_FOREACH(tid, &tids.pids)
		if (!VEC_PUSH(&threads->list, (struct listed_thread){ .pid = pid, .tid = *tid }))
			return false;
	return true;
}

/* The threads of a process and of its descendants, process by process. The daemon never traces itself. */
static bool list_family(struct thread_list *threads, pid_t pid)
{
	if (!add_threads_of(threads, pid))
		return false;
	for (size_t i = 0; i < threads->list.count; i++) {
		struct listed_thread parent = threads->list.items[i];
		AUTO(pid_list_free) struct pid_list children = { 0 };
		if (!pid_list_add_file(&children, proc_path(parent.pid, "task/%d/children", parent.tid).text))
			return false;
		VEC_FOREACH(child, &children.pids)
			if (*child != getpid() && !add_threads_of(threads, *child))
				return false;
	}
	return true;
}

static bool is_listed(struct thread_list *threads, pid_t tid)
{
	VEC_FOREACH(thread, &threads->list)
		if (thread->tid == tid)
			return true;
	return false;
}

static void report_untraced(struct percpu *percpu, pid_t pid, const char *reason)
{
	char path[64], comm[32] = "?";
	snprintf(path, sizeof(path), "proc/%d/comm", pid);
	(void)host_read_line(NULL, path, comm, sizeof(comm));
	sink_untraced(percpu->sink, pid, comm, reason);
}

/* Attaches to every thread that is not yet in `seen`, and adds it. Returns how many there were. */
static int attach_pass(struct percpu *percpu, const struct source_target *target, struct thread_list *seen,
		       struct ptbuf_error *error)
{
	AUTO(thread_list_free) struct thread_list threads = { 0 };
	if (!list_family(&threads, target->pid))
		return FAIL_NO_MEMORY(error);
	bool is_late = seen->list.count;
	/* Where the kernel would open a second event on a thread, only its FORK record says that it has one. */
	bool trusts_sideband = !is_late || !percpu->ops->is_exclusive;
	if (trusts_sideband)
		sideband_drain(percpu); /* to know of every thread that has inherited earlier events */

	int found = 0;
	VEC_FOREACH(thread, &threads.list) {
		if (is_late && is_listed(seen, thread->tid))
			continue;
		thread->is_known = trusts_sideband && tasks_find(percpu, thread->tid);
		if (!VEC_PUSH(&seen->list, *thread))
			return FAIL_NO_MEMORY(error);
		if (thread->is_known)
			continue;

		found++;
		int r = attach_thread(percpu, target, thread, is_late, error);
		if (r >= 0 && !tasks_add(percpu, thread->pid, thread->tid))
			return FAIL_NO_MEMORY(error);
		if (r >= 0 || r == -ESRCH)
			continue;
		if (thread->pid == target->pid || (r != -EBUSY && r != -EACCES))
			return r;
		if (thread->tid == thread->pid)
			report_untraced(percpu, thread->pid, error->message);
	}
	return found;
}

static int attach_running(struct percpu *percpu, const struct source_target *target, struct ptbuf_error *error)
{
	AUTO(thread_list_free) struct thread_list seen = { 0 };
	int r = 1;
	for (int pass = 0; pass < MAX_PASSES && r > 0; pass++)
		r = attach_pass(percpu, target, &seen, error);

	/* The events are open, so whatever is mapped after this reading gets a record. */
	bool is_target_traced = false;
	pid_t reported = 0;
	VEC_FOREACH(thread, &seen.list) {
		if (!tasks_find(percpu, thread->tid))
			continue;
		is_target_traced |= thread->pid == target->pid;
		if (!thread->is_known && thread->pid != reported)
			sink_running_process(percpu->sink, reported = thread->pid);
	}
	if (r >= 0 && !is_target_traced)
		return FAIL(error, -ESRCH, "process %d has ended", target->pid);
	r = MIN(r, 0);
	return percpu->ops->attached_running ? percpu->ops->attached_running(percpu, r, error) : r;
}

static int attach_at_exec(struct percpu *percpu, const struct source_target *target, struct ptbuf_error *error)
{
	sideband_drain(percpu);
	if (tasks_find(percpu, target->pid))
		return 0;
	int r = attach_thread(percpu, target, &(struct listed_thread){ .pid = target->pid, .tid = target->pid }, false,
			      error);
	if (r < 0)
		return r;
	struct traced_task *task = tasks_add(percpu, target->pid, target->pid);
	if (!task)
		return FAIL_NO_MEMORY(error);
	task->before_exec = true;
	return 0;
}

int attach_process(struct source *source, const struct source_target *target, struct ptbuf_error *error)
{
	struct percpu *percpu = (struct percpu *)source;
	if (percpu->scope != PTBUF_SCOPE_FAMILY)
		return FAIL(error, -EINVAL, "a session that traces a cgroup or CPUs cannot take on a process");

	struct ptbuf_error failure;
	int r = target->at_exec ? attach_at_exec(percpu, target, &failure) : attach_running(percpu, target, &failure);
	int watched = watch_rings(percpu, error);
	return r < 0 ? FAIL(error, r, "cannot trace process %d: %s", target->pid, failure.message) : watched;
}

static void report_process(struct percpu *percpu, pid_t pid)
{
	if (pid > 0 && !tasks_find(percpu, pid) && tasks_add(percpu, pid, pid))
		sink_running_process(percpu->sink, pid);
}

/* Covers the cgroups below it too, and closes `fd`. */
static void report_cgroup(struct percpu *percpu, int fd)
{
	AUTO(closedirp) DIR *directory = fdopendir(fd);
	if (!directory) {
		closep(&fd);
		return;
	}
	AUTO(pid_list_free) struct pid_list processes = { 0 };
	char path[64];
	snprintf(path, sizeof(path), "/proc/self/fd/%d/cgroup.procs", fd);
	(void)pid_list_add_file(&processes, path);
	VEC_FOREACH(pid, &processes.pids)
		report_process(percpu, *pid);
	for (const struct dirent *entry; (entry = readdir(directory));)
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			report_cgroup(percpu, openat(fd, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static void report_all_processes(struct percpu *percpu)
{
	AUTO(closedirp) DIR *proc = opendir("/proc");
	for (const struct dirent *entry; proc && (entry = readdir(proc));)
		report_process(percpu, strtol(entry->d_name, NULL, 10));
}

int attach_cpu_wide(struct percpu *percpu, struct ptbuf_error *error)
{
	bool added[CPU_SETSIZE];
	int r = add_first_sets(percpu, percpu->request->cgroup_fd, false, added, error);
	if (r == -ENOENT && percpu->scope == PTBUF_SCOPE_CGROUP)
		return FAIL(error, r,
			    "that cgroup has no perf_event controller: if cgroup v1 holds it, name a cgroup there; "
			    "otherwise enable any controller in the root's cgroup.subtree_control");
	if (r < 0)
		return r;
	enable_sets(percpu, added, false);
	if (percpu->scope == PTBUF_SCOPE_CGROUP)
		report_cgroup(percpu, openat(percpu->request->cgroup_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	else
		report_all_processes(percpu);
	return watch_rings(percpu, error);
}
