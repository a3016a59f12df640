/* SPDX-License-Identifier: MIT */
/* Putting taps on what is to be traced, while it may be starting threads and children. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "ptd/source/hw/state.h"

enum {
	MAX_PASSES = 16 /* each looks for threads that untapped ones started during the one before */
};

DEFINE_CLEANUP(DIR *, closedir)

struct thread {
	pid_t pid, tid;
	bool is_known; /* it was traced before this attach began */
};

struct threads {
	VEC(struct thread) list;
};

static void threads_free(struct threads *threads)
{
	VEC_FREE(&threads->list);
}

static void drop_taps(struct hw *hw, const bool *added)
{
	for (size_t i = 0; i < hw->lanes.count; i++)
		if (added[i])
			lane_drop_tap(&hw->lanes.items[i]);
}

static bool has_rings(struct hw *hw)
{
	return hw->lanes.items[0].taps.count;
}

/* With `may_have_inherited`, a lane that is busy already has the tap of the thread's creator. */
static int add_taps(struct hw *hw, int target, bool at_exec, bool may_have_inherited, bool *added,
		    struct ptbuf_error *error)
{
	memset(added, 0, hw->lanes.count * sizeof(*added));
	for (size_t i = 0; i < hw->lanes.count; i++) {
		int r = lane_add_tap(&hw->lanes.items[i], target, at_exec, error);
		added[i] = r >= 0;
		if (r < 0 && !(r == -EBUSY && may_have_inherited)) {
			drop_taps(hw, added);
			return r;
		}
	}
	return 0;
}

/* The budget is the user's, and other processes may hold some of it: only mapping the rings shows what is left. */
static int add_first_taps(struct hw *hw, int target, bool at_exec, bool *added, struct ptbuf_error *error)
{
	int r;
	while ((r = add_taps(hw, target, at_exec, false, added, error)) == -EPERM || r == -ENOMEM)
		if (!sizes_shrink(hw))
			break;
	if (r < 0)
		return r;
	r = filters_apply(hw, error);
	if (r < 0) {
		drop_taps(hw, added);
		return r;
	}
	sizes_announce(hw);
	return 0;
}

static void enable_taps(struct hw *hw, const bool *added, bool at_exec)
{
	for (size_t i = 0; i < hw->lanes.count; i++)
		if (added[i])
			lane_enable_tap(&hw->lanes.items[i], at_exec);
}

static int watch_lanes(struct hw *hw, struct ptbuf_error *error)
{
	int r = 0;
	VEC_FOREACH(lane, &hw->lanes)
		if (r >= 0)
			r = lane_watch(lane, error);
	sideband_drain(hw);
	if (hw->mode == PTBUF_MODE_FULL)
		hw->cargo->drain(hw);
	return r;
}

static bool has_exited(int pidfd)
{
	return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) > 0;
}

static int tap_thread(struct hw *hw, const struct source_target *target, const struct thread *thread, bool is_late,
		      struct ptbuf_error *error)
{
	bool added[CPU_SETSIZE];
	int r = has_rings(hw) ? add_taps(hw, thread->tid, target->at_exec, is_late, added, error)
			      : add_first_taps(hw, thread->tid, target->at_exec, added, error);
	if (r < 0)
		return r;

	/* Checked between opening and enabling, so that neither a reused pid nor a setuid exec can slip in. */
	if (has_exited(target->pidfd))
		r = FAIL(error, -ESRCH, "the target has ended");
	else if (!sink_may_trace(hw->session, thread->tid))
		r = FAIL(error, -EACCES, "it belongs to another user, or is not dumpable");
	if (r < 0) {
		drop_taps(hw, added);
		return r;
	}
	enable_taps(hw, added, target->at_exec);
	return 0;
}

static bool add_threads_of(struct threads *threads, pid_t pid)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	AUTO(closedirp) DIR *directory = opendir(path);
	for (const struct dirent *entry; directory && (entry = readdir(directory));) {
		struct thread thread = { .pid = pid, .tid = strtol(entry->d_name, NULL, 10) };
		if (thread.tid > 0 && !VEC_PUSH(&threads->list, thread))
			return false;
	}
	return true;
}

/* Reads the next of a list of pids that each end in `separator`; 0 at the end. */
static pid_t next_pid(FILE *file, char separator)
{
	AUTO(freep) char *word = NULL;
	size_t capacity = 0;
	return file && getdelim(&word, &capacity, separator, file) > 0 ? strtol(word, NULL, 10) : 0;
}

/* The threads of a process and of its descendants, process by process. The daemon never traces itself. */
static bool list_family(struct threads *threads, pid_t pid)
{
	if (!add_threads_of(threads, pid))
		return false;
	for (size_t i = 0; i < threads->list.count; i++) {
		char path[64];
		snprintf(path, sizeof(path), "/proc/%d/task/%d/children", threads->list.items[i].pid,
			 threads->list.items[i].tid);
		AUTO(fclosep) FILE *children = fopen(path, "re");
		for (pid_t child; (child = next_pid(children, ' '));)
			if (child != getpid() && !add_threads_of(threads, child))
				return false;
	}
	return true;
}

static bool is_listed(struct threads *threads, pid_t tid)
{
	VEC_FOREACH(thread, &threads->list)
		if (thread->tid == tid)
			return true;
	return false;
}

static void report_untraced(struct hw *hw, pid_t pid, const char *reason)
{
	char path[64], comm[32] = "?";
	snprintf(path, sizeof(path), "proc/%d/comm", pid);
	(void)host_read_line(NULL, path, comm, sizeof(comm));
	sink_untraced(hw->session, pid, comm, reason);
}

/* Taps every thread that is not yet in `seen`, and adds it. Returns how many there were. */
static int attach_pass(struct hw *hw, const struct source_target *target, struct threads *seen,
		       struct ptbuf_error *error)
{
	AUTO(threads_free) struct threads threads = { 0 };
	if (!list_family(&threads, target->pid))
		return FAIL_NO_MEMORY(error);
	bool is_late = seen->list.count;
	/* Where the kernel would let a thread be tapped twice, only its FORK record says that it need not be. */
	bool trusts_sideband = !is_late || !hw->cargo->is_exclusive;
	if (trusts_sideband)
		sideband_drain(hw); /* to know of every thread that earlier taps have followed */

	int found = 0;
	VEC_FOREACH(thread, &threads.list) {
		if (is_late && is_listed(seen, thread->tid))
			continue;
		thread->is_known = trusts_sideband && tasks_find(hw, thread->tid);
		if (!VEC_PUSH(&seen->list, *thread))
			return FAIL_NO_MEMORY(error);
		if (thread->is_known)
			continue;

		found++;
		int r = tap_thread(hw, target, thread, is_late, error);
		if (r >= 0 && !tasks_add(hw, thread->pid, thread->tid))
			return FAIL_NO_MEMORY(error);
		if (r >= 0 || r == -ESRCH)
			continue;
		if (thread->pid == target->pid || (r != -EBUSY && r != -EACCES))
			return r;
		if (thread->tid == thread->pid)
			report_untraced(hw, thread->pid, error->message);
	}
	return found;
}

static int attach_running(struct hw *hw, const struct source_target *target, struct ptbuf_error *error)
{
	AUTO(threads_free) struct threads seen = { 0 };
	int r = 1;
	for (int pass = 0; pass < MAX_PASSES && r > 0; pass++)
		r = attach_pass(hw, target, &seen, error);

	/* The events are open, so whatever is mapped after this reading gets a record. */
	bool is_target_traced = false;
	pid_t reported = 0;
	VEC_FOREACH(thread, &seen.list) {
		if (!tasks_find(hw, thread->tid))
			continue;
		is_target_traced |= thread->pid == target->pid;
		if (!thread->is_known && thread->pid != reported)
			sink_running_process(hw->session, reported = thread->pid);
	}
	if (r >= 0 && !is_target_traced)
		return FAIL(error, -ESRCH, "process %d has ended", target->pid);
	if (r >= 0 && hw->filter_count)
		r = filters_apply(hw, error);
	filters_report_all(hw);
	return MIN(r, 0);
}

static int attach_at_exec(struct hw *hw, const struct source_target *target, struct ptbuf_error *error)
{
	sideband_drain(hw);
	if (tasks_find(hw, target->pid))
		return 0;
	int r = tap_thread(hw, target, &(struct thread){ .pid = target->pid, .tid = target->pid }, false, error);
	if (r < 0)
		return r;
	struct task *task = tasks_add(hw, target->pid, target->pid);
	if (!task)
		return FAIL_NO_MEMORY(error);
	task->before_exec = true;
	return 0;
}

int attach_process(struct hw *hw, const struct source_target *target, struct ptbuf_error *error)
{
	struct ptbuf_error failure;
	int r = target->at_exec ? attach_at_exec(hw, target, &failure) : attach_running(hw, target, &failure);
	int watched = watch_lanes(hw, error);
	return r < 0 ? FAIL(error, r, "cannot trace process %d: %s", target->pid, failure.message) : watched;
}

static void report_process(struct hw *hw, pid_t pid)
{
	if (pid > 0 && !tasks_find(hw, pid) && tasks_add(hw, pid, pid))
		sink_running_process(hw->session, pid);
}

/* Takes the descriptor. */
static void report_cgroup(struct hw *hw, int fd)
{
	AUTO(closedirp) DIR *directory = fdopendir(fd);
	if (!directory) {
		closep(&fd);
		return;
	}
	AUTO(fclosep) FILE *members = fdopen(openat(fd, "cgroup.procs", O_RDONLY | O_CLOEXEC), "r");
	for (pid_t pid; (pid = next_pid(members, '\n'));)
		report_process(hw, pid);
	for (const struct dirent *entry; (entry = readdir(directory));)
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			report_cgroup(hw, openat(fd, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static void report_all_processes(struct hw *hw)
{
	AUTO(closedirp) DIR *proc = opendir("/proc");
	for (const struct dirent *entry; proc && (entry = readdir(proc));)
		report_process(hw, strtol(entry->d_name, NULL, 10));
}

int attach_cpu_wide(struct hw *hw, struct ptbuf_error *error)
{
	bool added[CPU_SETSIZE];
	int r = add_first_taps(hw, hw->request->cgroup_fd, false, added, error);
	if (r == -ENOENT && hw->scope == PTBUF_SCOPE_CGROUP)
		return FAIL(error, r,
			    "that cgroup has no perf_event controller: if cgroup v1 holds it, name a cgroup there; "
			    "otherwise enable any controller in the root's cgroup.subtree_control");
	if (r < 0)
		return r;
	enable_taps(hw, added, false);
	if (hw->scope == PTBUF_SCOPE_CGROUP)
		report_cgroup(hw, openat(hw->request->cgroup_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	else
		report_all_processes(hw);
	return watch_lanes(hw, error);
}
