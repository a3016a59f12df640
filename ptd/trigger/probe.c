/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/probe.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "ptd/system/pid_list.h"
#include "ptd/trigger/bpf/events.h"
#include "ptd/trigger/breakpoint.h"
#include "ptd/trigger/loader.h"
#include "ptd/trigger/seize.h"

/* A probe's breakpoints in one process, and in those that it has forked since. */
struct breakpoint_set {
	struct pid_list family; /* pids[0] is the one that it was made for */
	struct breakpoint entry;
	struct breakpoint returns[BREAKPOINTS_PER_THREAD - 1];
	size_t next_return; /* they are reused in turn */
};

struct watched_function {
	struct probe_watcher *watcher;
	dev_t device;
	ino_t inode;
	char *file_name;
	uint64_t file_offset;
	size_t return_count;
	struct loaded_program program;
	struct probe_settings settings;
	VEC(struct breakpoint_set) sets;
};

struct probe_watcher {
	sd_event *loop;
	struct probe_callbacks callbacks;
	void *userdata;
	struct seized_list seized;
	size_t count;
	struct watched_function probes[BREAKPOINTS_PER_THREAD];
};

DEFINE_CLEANUP(struct probe_watcher *, probe_watcher_free)

static void breakpoint_set_close(struct breakpoint_set *set)
{
	breakpoint_close(&set->entry);
	for (size_t i = 0; i < ARRAY_LENGTH(set->returns); i++)
		breakpoint_close(&set->returns[i]);
	pid_list_free(&set->family);
}

static bool has_process(const struct breakpoint_set *set, pid_t pid)
{
	VEC_FOREACH(member, &set->family.pids)
		if (*member == pid)
			return true;
	return false;
}

/* Keeps the first pid, which names the set, and says whether any of the family lives. */
static bool prune_family(struct breakpoint_set *set)
{
	typeof(set->family.pids) *pids = &set->family.pids;
	for (size_t i = pids->count; i-- > 1;)
		if (pid_has_ended(pids->items[i]))
			pids->items[i] = pids->items[--pids->count];
	return pids->count > 1 || !pid_has_ended(pids->items[0]);
}

/* Closes the sets that nobody uses any longer, and any earlier one for `pid`. */
static void close_unused_sets(struct watched_function *probe, pid_t pid)
{
	for (size_t i = probe->sets.count; i-- > 0;) {
		struct breakpoint_set *set = &probe->sets.items[i];
		if (set->family.pids.items[0] != pid && prune_family(set))
			continue;
		breakpoint_set_close(set);
		*set = probe->sets.items[--probe->sets.count];
	}
}

static int hook_fd(const struct watched_function *probe, const char *name)
{
	return bpf_program__fd(bpf_object__find_program_by_name(probe->program.object, name));
}

/* Empties the map of known call sites, so that the BPF program asks again for a breakpoint at each return address. */
static void forget_sites(const struct watched_function *probe)
{
	int map = loader_map(&probe->program, "sites");
	struct call_site site;
	while (bpf_map_get_next_key(map, NULL, &site) == 0)
		bpf_map_delete_elem(map, &site);
}

static int set_breakpoints(struct watched_function *probe, pid_t pid, uint64_t address, struct ptbuf_error *error)
{
	AUTO(breakpoint_set_close) struct breakpoint_set set = { 0 };
	close_unused_sets(probe, pid);
	if (!VEC_RESERVE(&probe->sets, 1) || !VEC_PUSH(&set.family.pids, pid))
		return FAIL_NO_MEMORY(error);

	/* The return breakpoints are opened now, since a thread inherits only what exists when it starts. */
	int r = 0;
	for (size_t i = 0; i < probe->return_count && r >= 0; i++)
		r = breakpoint_open(&set.returns[i], pid, 0, hook_fd(probe, "on_return"), error);
	forget_sites(probe);
	if (r >= 0)
		r = breakpoint_open(&set.entry, pid, address, hook_fd(probe, "on_entry"), error);
	if (r >= 0)
		probe->sets.items[probe->sets.count++] = TAKE_AND_SET(set, (struct breakpoint_set){ 0 });
	return r;
}

static void watch_return(const struct watched_function *probe, struct breakpoint_set *set, uint64_t address)
{
	for (size_t i = 0; i < probe->return_count; i++)
		if (set->returns[i].address == address)
			return;
	struct breakpoint *reused = &set->returns[set->next_return++];
	if (set->next_return >= probe->return_count)
		set->next_return = 0;
	struct call_site dropped = { set->entry.address, reused->address };
	breakpoint_move(reused, address);
	bpf_map_delete_elem(loader_map(&probe->program, "sites"), &dropped);
}

static void on_event(void *userdata, const void *bytes)
{
	struct watched_function *probe = userdata;
	const struct probe_watcher *watcher = probe->watcher;
	const struct probe_event *event = bytes;

	if (!event->is_hit) {
		VEC_FOREACH(set, &probe->sets)
			if (set->entry.address == event->site.function)
				watch_return(probe, set, event->site.return_address);
		return;
	}
	struct probe_hit hit = { .probe = probe - watcher->probes,
				 .pid = event->pid,
				 .tid = event->tid,
				 .ip = event->site.function,
				 .duration = event->duration };
	watcher->callbacks.hit(watcher->userdata, &hit, loader_age(event->time));
	loader_configure(&probe->program, &probe->settings, NULL); /* clears `reporting` */
}

static int probe_open(struct watched_function *probe, const struct source_probe *request, struct ptbuf_error *error)
{
	struct stat file;
	if (fstat(request->fd, &file) < 0)
		return FAIL_ERRNO(error, "cannot read %s", request->path);
	probe->device = file.st_dev;
	probe->inode = file.st_ino;
	probe->file_offset = request->file_offset;
	probe->file_name = strdup(basename(request->path));
	if (!probe->file_name)
		return FAIL_NO_MEMORY(error);

	struct ptbuf_error cause;
	int r = loader_open(&probe->program, PROGRAM_PROBE, probe->watcher->loop, on_event, probe, &cause);
	if (r < 0)
		return FAIL(error, r, "call: and slow: cannot work on this source, as %s; --source soft needs nothing",
			    cause.message);
	probe->settings.pid_namespace = probe->program.pid_namespace;
	probe->settings.min_duration = request->min_duration;
	return loader_configure(&probe->program, &probe->settings, error);
}

int probe_watcher_new(sd_event *loop, const struct source_probe *probes, size_t count,
		      const struct probe_callbacks *callbacks, void *userdata, struct probe_watcher **ret,
		      struct ptbuf_error *error)
{
	size_t slow_count = 0;
	for (size_t i = 0; i < count; i++)
		slow_count += probes[i].min_duration != 0;
	if (count + slow_count > BREAKPOINTS_PER_THREAD)
		return FAIL(error, -ENOSPC,
			    "these triggers need %zu hardware breakpoints and a CPU has %d: call: takes one, slow: two",
			    count + slow_count, BREAKPOINTS_PER_THREAD);

	AUTO(probe_watcher_freep) struct probe_watcher *watcher = malloc(sizeof(*watcher));
	if (!watcher)
		return FAIL_NO_MEMORY(error);
	*watcher =
		(struct probe_watcher){ .loop = loop, .callbacks = *callbacks, .userdata = userdata, .count = count };
	for (size_t i = 0; i < count; i++) {
		watcher->probes[i].watcher = watcher;
		if (slow_count && probes[i].min_duration)
			watcher->probes[i].return_count = (BREAKPOINTS_PER_THREAD - count) / slow_count;
		int r = probe_open(&watcher->probes[i], &probes[i], error);
		if (r < 0)
			return r;
	}
	*ret = TAKE(watcher);
	return 0;
}

void probe_watcher_free(struct probe_watcher *watcher)
{
	if (!watcher)
		return;
	seize_end_all(&watcher->seized);
	for (struct watched_function *probe = watcher->probes; probe < watcher->probes + watcher->count; probe++) {
		VEC_FOREACH(set, &probe->sets)
			breakpoint_set_close(set);
		VEC_FREE(&probe->sets);
		loader_close(&probe->program);
		free(probe->file_name);
	}
	free(watcher);
}

/* On btrfs and overlayfs, stat() and the sideband name different devices. The file's name then stands in. */
static bool maps_probe(const struct perf_record_mmap2 *mapping, const struct watched_function *probe)
{
	return (mapping->prot & PROT_EXEC) && mapping->inode == probe->inode &&
	       probe->file_offset - mapping->file_offset < mapping->length &&
	       (makedev(mapping->major, mapping->minor) == probe->device ||
		strcmp(basename((const char *)(mapping + 1)), probe->file_name) == 0);
}

static void note_mapping(struct watched_function *probe, const struct perf_record_mmap2 *mapping)
{
	struct ptbuf_error error;
	if (maps_probe(mapping, probe) &&
	    set_breakpoints(probe, mapping->pid, mapping->start + probe->file_offset - mapping->file_offset, &error) <
		    0)
		probe->watcher->callbacks.notice(probe->watcher->userdata, error.message);
}

static void note_fork(struct watched_function *probe, const struct perf_record_task *task)
{
	VEC_FOREACH(set, &probe->sets) {
		typeof(set->family.pids) *pids = &set->family.pids;
		if (task->pid == task->ppid || !has_process(set, task->ppid))
			continue;
		if (pids->count == pids->capacity)
			prune_family(set);
		(void)VEC_PUSH(pids, task->pid); /* without it the breakpoints merely end with the parent */
	}
}

void probe_watcher_sideband(struct probe_watcher *watcher, const struct perf_event_header *record)
{
	for (size_t i = 0; i < watcher->count; i++)
		if (record->type == PERF_RECORD_MMAP2)
			note_mapping(&watcher->probes[i], (const struct perf_record_mmap2 *)record);
		else if (record->type == PERF_RECORD_FORK)
			note_fork(&watcher->probes[i], (const struct perf_record_task *)record);
}

static bool has_breakpoints(const struct watched_function *probe, pid_t pid)
{
	VEC_FOREACH(set, &probe->sets)
		if (set->family.pids.items[0] == pid)
			return true;
	return false;
}

static bool on_stopped(void *userdata, pid_t pid)
{
	const struct probe_watcher *watcher = userdata;
	watcher->callbacks.drain(watcher->userdata);
	for (size_t i = 0; i < watcher->count; i++)
		if (!has_breakpoints(&watcher->probes[i], pid))
			return false;
	return true;
}

void probe_watcher_expect_exec(struct probe_watcher *watcher, pid_t pid)
{
	seize_start(&watcher->seized, watcher->loop, pid, on_stopped, watcher);
}
