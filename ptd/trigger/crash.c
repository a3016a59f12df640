/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/crash.h"

#include "base/cleanup.h"
#include "base/error.h"
#include "base/signals.h"
#include "base/vec.h"
#include "ptd/system/pid_list.h"
#include "ptd/trigger/bpf/events.h"
#include "ptd/trigger/loader.h"

_Static_assert(REPORTED_SIGNALS == CORE_DUMPING_SIGNALS, "the BPF program reports the signals that dump core");

struct crash_monitor {
	struct loaded_program program;
	struct crash_settings settings;
	VEC(struct bpf_link *) links;
	struct crash_watcher *watchers[CRASH_WATCHERS_MAX];
};

struct crash_watcher {
	struct crash_monitor *monitor;
	uint32_t slot;
	uint64_t created; /* events from before are for the slot's last owner */
	struct crash_callbacks callbacks;
	void *userdata;
};

DEFINE_CLEANUP(struct crash_monitor *, crash_monitor_free)

static uint64_t bit_of(const struct crash_watcher *watcher)
{
	return 1ULL << watcher->slot;
}

static void tell_watcher(const struct crash_watcher *watcher, const struct crash_event *event)
{
	if (event->signal) {
		struct process_fault fault = { .pid = event->pid,
					       .tid = event->tid,
					       .signal = event->signal,
					       .code = event->code,
					       .handled = event->handled,
					       .ip = event->ip,
					       .address = event->address,
					       .blocked = event->blocked };
		/* In a siginfo, si_pid shares its place with si_addr. */
		fault.sender = signal_has_sender(event->code) ? (pid_t)event->address : 0;
		watcher->callbacks.fault(watcher->userdata, &fault, loader_age(event->time));
	} else {
		struct process_exit exit = { .pid = event->pid, .status = event->status, .blocked = event->blocked };
		watcher->callbacks.exit(watcher->userdata, &exit, loader_age(event->time));
	}
}

static void on_event(void *userdata, const void *bytes)
{
	const struct crash_monitor *monitor = userdata;
	const struct crash_event *event = bytes;
	for (size_t slot = 0; slot < CRASH_WATCHERS_MAX; slot++) {
		const struct crash_watcher *watcher = monitor->watchers[slot];
		if (watcher && (event->watchers & bit_of(watcher)) && event->time >= watcher->created)
			tell_watcher(watcher, event);
	}
}

int crash_monitor_new(sd_event *loop, struct crash_monitor **ret, struct ptbuf_error *error)
{
	AUTO(crash_monitor_freep) struct crash_monitor *monitor = calloc(1, sizeof(*monitor));
	if (!monitor)
		return FAIL_NO_MEMORY(error);
	int r = loader_open(&monitor->program, PROGRAM_CRASH, loop, on_event, monitor, error);
	if (r < 0)
		return r;
	monitor->settings.pid_namespace = monitor->program.pid_namespace;
	r = loader_configure(&monitor->program, &monitor->settings, error);
	if (r < 0)
		return r;

	struct bpf_program *hook = NULL;
	while ((hook = bpf_object__next_program(monitor->program.object, hook))) {
		if (!VEC_PUSH(&monitor->links, bpf_program__attach(hook)))
			return FAIL_NO_MEMORY(error);
		if (!*VEC_LAST(&monitor->links))
			return FAIL_ERRNO(error, "cannot attach to %s", bpf_program__section_name(hook));
	}
	*ret = TAKE(monitor);
	return 0;
}

void crash_monitor_free(struct crash_monitor *monitor)
{
	if (!monitor)
		return;
	VEC_FOREACH(link, &monitor->links)
		bpf_link__destroy(*link);
	VEC_FREE(&monitor->links);
	loader_close(&monitor->program);
	free(monitor);
}

void crash_monitor_flush(struct crash_monitor *monitor)
{
	loader_flush(&monitor->program);
}

/* Takes a watcher's bit from every process. */
static void unwatch_processes(const struct crash_watcher *watcher)
{
	int map = loader_map(&watcher->monitor->program, "watched");
	pid_t pid, next;
	for (int r = bpf_map_get_next_key(map, NULL, &next); r == 0;) {
		uint64_t watchers;
		pid = next;
		r = bpf_map_get_next_key(map, &pid, &next);
		if (bpf_map_lookup_elem(map, &pid, &watchers) < 0 || !(watchers & bit_of(watcher)))
			continue;
		watchers &= ~bit_of(watcher);
		if (watchers)
			bpf_map_update_elem(map, &pid, &watchers, BPF_EXIST);
		else
			bpf_map_delete_elem(map, &pid);
	}
}

int crash_watcher_new(struct crash_monitor *monitor, const struct crash_callbacks *callbacks, void *userdata,
		      struct crash_watcher **ret, struct ptbuf_error *error)
{
	uint32_t slot = 0;
	while (slot < CRASH_WATCHERS_MAX && monitor->watchers[slot])
		slot++;
	if (slot == CRASH_WATCHERS_MAX)
		return FAIL(error, -ENOSPC, "no more than %d sessions can watch for crashes", CRASH_WATCHERS_MAX);

	struct crash_watcher *watcher = malloc(sizeof(*watcher));
	if (!watcher)
		return FAIL_NO_MEMORY(error);
	*watcher = (struct crash_watcher){ monitor, slot, loader_age(0), *callbacks, userdata };
	/* A fork may have copied the last owner's bit just as that was being taken away. */
	unwatch_processes(watcher);
	*ret = monitor->watchers[slot] = watcher;
	return 0;
}

void crash_watcher_free(struct crash_watcher *watcher)
{
	if (!watcher)
		return;
	struct crash_monitor *monitor = watcher->monitor;
	monitor->settings.cgroup_watchers &= ~bit_of(watcher);
	monitor->settings.global_watchers &= ~bit_of(watcher);
	loader_configure(&monitor->program, &monitor->settings, NULL);
	bpf_map_delete_elem(loader_map(&monitor->program, "cgroups"), &watcher->slot);
	unwatch_processes(watcher);
	monitor->watchers[watcher->slot] = NULL;
	free(watcher);
}

static int watch_one(const struct crash_watcher *watcher, pid_t pid, struct ptbuf_error *error)
{
	int map = loader_map(&watcher->monitor->program, "watched");
	uint64_t watchers = 0;
	bpf_map_lookup_elem(map, &pid, &watchers);
	watchers |= bit_of(watcher);
	if (bpf_map_update_elem(map, &pid, &watchers, BPF_ANY) < 0)
		return FAIL_ERRNO(error, "cannot watch process %d for crashes", pid);
	/* If it has already exited, nothing else would remove its entry, and a later process could reuse the pid. */
	if (pid_has_ended(pid))
		bpf_map_delete_elem(map, &pid);
	return 0;
}

int crash_watch_process(struct crash_watcher *watcher, pid_t pid, struct ptbuf_error *error)
{
	AUTO(pid_list_free) struct pid_list family = { 0 };
	if (!VEC_PUSH(&family.pids, pid))
		return FAIL_NO_MEMORY(error);
	/* Each is watched before its children are listed, so one that is born meanwhile is not missed. */
	for (size_t i = 0; i < family.pids.count; i++) {
		int r = watch_one(watcher, family.pids.items[i], error);
		if (r < 0)
			return r;
		if (!pid_list_add_children(&family, family.pids.items[i]))
			return FAIL_NO_MEMORY(error);
	}
	return 0;
}

int crash_watch_cgroup(struct crash_watcher *watcher, int cgroup_fd, struct ptbuf_error *error)
{
	struct crash_monitor *monitor = watcher->monitor;
	if (bpf_map_update_elem(loader_map(&monitor->program, "cgroups"), &watcher->slot, &cgroup_fd, BPF_ANY) < 0)
		return FAIL_ERRNO(error, "cannot watch the cgroup for crashes");
	monitor->settings.cgroup_watchers |= bit_of(watcher);
	return loader_configure(&monitor->program, &monitor->settings, error);
}

int crash_watch_all(struct crash_watcher *watcher, struct ptbuf_error *error)
{
	watcher->monitor->settings.global_watchers |= bit_of(watcher);
	return loader_configure(&watcher->monitor->program, &watcher->monitor->settings, error);
}
