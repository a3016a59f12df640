/* SPDX-License-Identifier: MIT */
/*
 * systemd makes a unit's cgroup anew at each start, inside some slice. So the slices are watched for new folders, and
 * the unit's folder for the writes and the change of cgroup.events that come with a process.
 */
#include "ptd/system/unit_watch.h"

#include <fnmatch.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <sys/inotify.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/process.h"
#include "ptd/system/log.h"
#include "ptd/system/pid_list.h"
#include "ptd/system/unit_name.h"

struct watch_list {
	VEC(int) descriptors;
};

struct unit_watch {
	struct unit_name name;
	const char *root;
	int inotify;
	struct watch_list watches;
	sd_event_source *wakeup;
	unit_process_callback callback;
	void *context;
};

DEFINE_CLEANUP(struct unit_watch *, unit_watch_free)
DEFINE_CLEANUP(FTS *, fts_close)

static bool is_slice(const char *folder)
{
	return fnmatch("*.slice", folder, 0) == 0;
}

/* systemd puts an underscore before a name that could be taken for one of the kernel's files. */
static bool is_unit(const struct unit_watch *watch, const char *folder)
{
	folder += folder[0] == '_';
	return strcmp(folder, watch->name.id) == 0 || strcmp(folder, watch->name.given) == 0;
}

static bool holds(const int *items, size_t count, int wanted)
{
	for (size_t i = 0; i < count; i++)
		if (items[i] == wanted)
			return true;
	return false;
}

static int add_watch(const struct unit_watch *watch, const char *path, uint32_t events, struct watch_list *list,
		     struct ptbuf_error *error)
{
	int descriptor = inotify_add_watch(watch->inotify, path, events | IN_ONLYDIR);
	if (descriptor < 0)
		return errno == ENOENT ? 0 : FAIL_ERRNO(error, "cannot watch %s", path);
	return VEC_PUSH(&list->descriptors, descriptor) ? 0 : FAIL_NO_MEMORY(error);
}

/* A watch outlives its cgroup, so those that the last walk did not come by are removed. */
static void replace_watches(struct unit_watch *watch, struct watch_list current)
{
	VEC_FOREACH(old, &watch->watches.descriptors)
		if (!holds(current.descriptors.items, current.descriptors.count, *old))
			inotify_rm_watch(watch->inotify, *old);
	VEC_FREE(&watch->watches.descriptors);
	watch->watches = current;
}

/* Each folder is watched before it is read, so nothing that appears meanwhile is missed. */
static int walk(struct unit_watch *watch, struct pid_list *members, struct ptbuf_error *error)
{
	AUTO(fts_closep)
	FTS *tree = fts_open((char *[]){ (char *)watch->root, NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
	if (!tree)
		return FAIL_ERRNO(error, "cannot read %s", watch->root);

	struct watch_list current = { 0 };
	int r = 0;
	for (FTSENT *entry; r >= 0 && (entry = fts_read(tree));) {
		bool in_unit = entry->fts_parent->fts_number;
		if (entry->fts_info != FTS_D) {
			if (in_unit && strcmp(entry->fts_name, "cgroup.procs") == 0 &&
			    !pid_list_add_file(members, entry->fts_path))
				r = FAIL_NO_MEMORY(error);
		} else if (in_unit || is_unit(watch, entry->fts_name)) {
			entry->fts_number = true;
			r = add_watch(watch, entry->fts_path, IN_MODIFY, &current, error);
		} else if (entry->fts_level == FTS_ROOTLEVEL || is_slice(entry->fts_name)) {
			r = add_watch(watch, entry->fts_path, IN_CREATE, &current, error);
		} else {
			fts_set(tree, entry, FTS_SKIP);
		}
	}
	replace_watches(watch, current);
	return r;
}

static int tell_of_processes(struct unit_watch *watch, struct ptbuf_error *error)
{
	AUTO(pid_list_free) struct pid_list members = { 0 };
	int r = walk(watch, &members, error);
	VEC_FOREACH(pid, &members.pids)
		if (!holds(members.pids.items, members.pids.count, process_parent(*pid)))
			watch->callback(watch->context, watch->name.id, *pid);
	return r;
}

void unit_watch_catch_up(struct unit_watch *watch)
{
	struct ptbuf_error error;
	if (tell_of_processes(watch, &error) < 0)
		log_line(LOG_WARNING, "%s may be missed when it next starts: %s", watch->name.id, error.message);
}

/* False for the start of another unit, and for the removal of a watch. */
static bool concerns_unit(const struct unit_watch *watch, const struct inotify_event *event)
{
	if (event->mask & IN_CREATE)
		return is_slice(event->name) || is_unit(watch, event->name);
	return !(event->mask & IN_IGNORED);
}

static int on_change(sd_event_source *source UNUSED, int fd, uint32_t events UNUSED, void *userdata)
{
	struct unit_watch *watch = userdata;
	_Alignas(struct inotify_event) char buffer[16 * (sizeof(struct inotify_event) + NAME_MAX + 1)];
	bool changed = false;

	ssize_t size = read(fd, buffer, sizeof(buffer));
	watch->name = unit_name_resolve(watch->name.given); /* systemctl enable makes aliases */
	for (ssize_t offset = 0; offset < size;) {
		const struct inotify_event *event = (const struct inotify_event *)(buffer + offset);
		changed |= concerns_unit(watch, event);
		offset += sizeof(*event) + event->len;
	}
	if (changed)
		unit_watch_catch_up(watch);
	return 0;
}

/* Where the old hierarchies are mounted too, the unified one is a folder among them. */
static const char *find_root(void)
{
	if (access(CGROUP_ROOT "/cgroup.procs", F_OK) == 0)
		return CGROUP_ROOT;
	return access(CGROUP_ROOT "/unified/cgroup.procs", F_OK) == 0 ? CGROUP_ROOT "/unified" : NULL;
}

int unit_watch_new(sd_event *loop, const char *unit, unit_process_callback callback, void *context,
		   struct unit_watch **ret, struct ptbuf_error *error)
{
	AUTO(unit_watch_freep) struct unit_watch *watch = malloc(sizeof(*watch));
	if (!watch)
		return FAIL_NO_MEMORY(error);
	*watch = (struct unit_watch){
		.name = unit_name_resolve(unit), .root = find_root(), .callback = callback, .context = context
	};
	watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (watch->inotify < 0)
		return FAIL_ERRNO(error, "cannot watch for %s", unit);

	if (!watch->root)
		return FAIL(error, -ENOTSUP, "following a unit needs the unified cgroup hierarchy under " CGROUP_ROOT);

	int r = sd_event_add_io(loop, &watch->wakeup, watch->inotify, EPOLLIN, on_change, watch);
	if (r < 0)
		return FAIL(error, r, "cannot watch for %s", unit);
	r = tell_of_processes(watch, error);
	if (r >= 0)
		*ret = TAKE(watch);
	return r;
}

void unit_watch_free(struct unit_watch *watch)
{
	if (!watch)
		return;
	sd_event_source_disable_unref(watch->wakeup);
	closep(&watch->inotify);
	VEC_FREE(&watch->watches.descriptors);
	free(watch);
}
