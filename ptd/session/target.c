/* SPDX-License-Identifier: MIT */
/* Chooses a session's source, and points it and the watchers at processes, a unit, a cgroup or CPUs. */
#include <fcntl.h>
#include <sys/pidfd.h>
#include <systemd/sd-daemon.h>
#include <time.h>

#include "base/error.h"
#include "ptd/log.h"
#include "ptd/process.h"
#include "ptd/session/recording.h"
#include "ptd/session/session.h"
#include "ptd/session/unit.h"
#include "ptd/source/hw/hw.h"
#include "ptd/source/sample/sample.h"
#include "ptd/source/soft/soft.h"
#include "ptd/trigger/crash.h"
#include "ptd/trigger/probe.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

static const struct source_type *const source_types[SOURCE_KINDS] = {
	[SOURCE_HW] = &hw_source, [SOURCE_SOFT] = &soft_source, [SOURCE_SAMPLE] = &sample_source
};

static void on_fault(void *context, const struct process_fault *fault, uint64_t age)
{
	struct process_fault timed = *fault;
	timed.time = session_now(context) - age;
	sink_fault(context, &timed);
}

static void on_exit_seen(void *context, const struct process_exit *exit, uint64_t age)
{
	struct process_exit timed = *exit;
	timed.time = session_now(context) - age;
	sink_exit(context, &timed);
}

/* Without BPF, only the exit status of the processes that were attached to can be had. */
static void watch_crashes(struct session *session, pid_t pid)
{
	static const struct crash_callbacks callbacks = { .fault = on_fault, .exit = on_exit_seen };
	struct daemon *daemon = session->daemon;
	struct ptbuf_error error;

	int r = daemon->crash_monitor ? 0 : crash_monitor_new(daemon->loop, &daemon->crash_monitor, &error);
	if (r >= 0 && !session->crash_watcher)
		r = crash_watcher_new(daemon->crash_monitor, &callbacks, session, &session->crash_watcher, &error);
	if (r >= 0 && pid)
		r = crash_watch_process(session->crash_watcher, pid, &error);
	else if (r >= 0 && session->request.scope == SOURCE_SCOPE_CGROUP)
		r = crash_watch_cgroup(session->crash_watcher, session->request.cgroup_fd, &error);
	else if (r >= 0)
		r = crash_watch_all(session->crash_watcher, &error);
	if (r < 0 && settings_trigger(&session->settings, TRACE_TRIGGER_CRASH))
		sink_notice(session, "only a crash of the first process will be noticed, and without its address: %s",
			    error.message);
}

struct exit_watch {
	struct session *session;
	pid_t pid;
};

static int on_pidfd(sd_event_source *source, int pidfd, UNUSED uint32_t events, void *context)
{
	const struct exit_watch *watch = context;
	struct session *session = watch->session;
	struct process_exit exit = { .pid = watch->pid };

	bool is_known = pidfd_exit_status(pidfd, exit.pid, &exit.status);
	if (session->daemon->crash_monitor)
		crash_monitor_flush(session->daemon->crash_monitor);
	const struct traced_process *process = history_find(&session->history, exit.pid);
	if (is_known)
		sink_exit(session, &exit);
	else if (process && !process->exit_was_told)
		sink_notice(session, "process %d has ended, but its parent took its exit status first", exit.pid);

	VEC_FOREACH(slot, &session->exit_watches)
		if (*slot == source)
			*slot = session->exit_watches.items[--session->exit_watches.count];
	sd_event_source_disable_unref(source);
	return 0;
}

static void watch_exit(struct session *session, const struct source_target *target)
{
	AUTO(closep) int pidfd = fcntl(target->pidfd, F_DUPFD_CLOEXEC, 0);
	AUTO(freep) struct exit_watch *watch = malloc(sizeof(*watch));
	sd_event_source *source;

	if (!watch || !VEC_RESERVE(&session->exit_watches, 1) ||
	    sd_event_add_io(session->daemon->loop, &source, pidfd, EPOLLIN, on_pidfd, watch) < 0) {
		sink_notice(session, "cannot watch for the end of process %d", target->pid);
		return;
	}
	*TAKE(watch) = (struct exit_watch){ session, target->pid };
	sd_event_source_set_destroy_callback(source, free);
	sd_event_source_set_io_fd_own(source, TAKE_FD(pidfd) >= 0);
	session->exit_watches.items[session->exit_watches.count++] = source;
}

static void close_source(struct session *session)
{
	if (session->probe_watcher)
		probe_watcher_free(TAKE(session->probe_watcher));
	if (session->source)
		session->source->type->free(session->source);
	session->source = NULL;
}

/* A command's functions are found before it runs, and a running process's once its mappings have been read. */
static int add_target(struct session *session, const struct source_target *target, const char *program,
		      struct ptbuf_error *error)
{
	int r = target->at_exec ? session_arm_probes(session, target->pid, program, error) : 0;

	/* A trigger that somebody else gave the session must not keep a service from starting. */
	if (r == -EINVAL && (session->configuration || session->first_pid)) {
		sink_notice(session, "%s", error->message);
		r = 0;
	}
	return r < 0 ? r : session->source->type->attach(session->source, target, error);
}

static int try_source(struct session *session, const struct source_type *type, const struct source_target *target,
		      const char *program, struct ptbuf_error *error)
{
	if (session->request.aux_sample_bytes && type != &hw_source)
		return FAIL(error, -ENODEV, "--aux-sample needs Intel PT: a Broadwell or later CPU, and Linux 5.5");
	if (session->request.topdown && type->slows_target)
		return FAIL(error, -ENODEV, "--topdown would measure Valgrind: use the hw or the sample source");
	int r = type->open(session, session->daemon->loop, &session->request, &session->source, error);
	const char *event = session->request.event;
	if (r == -EINVAL && type != &sample_source && event && !strstr(event, "intel_pt")) {
		struct ptbuf_error reason = *error;
		r = FAIL(error, r, "%s; or sample it with --source sample", reason.message);
	}
	if (r >= 0 && session->filters && session->filters->count > 0)
		r = type->set_filters(session->source, session->filters->items, session->filters->count, error);
	if (r >= 0 && target)
		r = add_target(session, target, program, error);
	if (r < 0) {
		close_source(session);
		history_clear(&session->history);
	}
	return r;
}

/* A reason is "cause: cure". The cure is left to ptctl doctor, since nothing has failed. */
static void tell_of_fallback(struct session *session, const char *reason)
{
	const struct source_type *type = session->source->type;
	const char *cure = strstr(reason, ": ") ?: reason + strlen(reason);
	sink_notice(session, "using the %s%s source: %.*s", type->slows_target ? "slower " : "", type->name,
		    (int)(cure - reason), reason);
}

/* `target` is NULL for a cgroup or CPUs, and for a unit that is not running. */
static int open_source(struct session *session, const struct source_target *target, const char *program,
		       struct ptbuf_error *error)
{
	const struct settings *settings = &session->settings;
	bool is_auto = settings->source_count == 0;
	const enum source_kind automatic[] = { SOURCE_HW, SOURCE_SOFT };
	const enum source_kind *kinds = is_auto ? automatic : settings->sources;
	size_t count =
		is_auto ? 1U + session->is_owned : settings->source_count; /* a service is never slowed unasked */
	struct ptbuf_error first_reason;

	session->request.launches = target && target->at_exec;
	int r = -ENODEV;
	for (size_t i = 0; r == -ENODEV && i < count; i++) {
		r = try_source(session, source_types[kinds[i]], target, program, error);
		if (i == 0 && r < 0)
			first_reason = *error;
		if (i > 0 && r >= 0)
			tell_of_fallback(session, first_reason.message);
	}
	if (r == -ENODEV && is_auto && !session->is_owned)
		return FAIL(error, r,
			    "%s; --source sample keeps a profile instead, and the soft source works anywhere but slows "
			    "the program: ptctl exec %s --source soft -- COMMAND",
			    first_reason.message, session->name);
	if (r < 0)
		return r;

	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	session->start_realtime = now.tv_sec * NS_PER_S + now.tv_nsec;
	session->start_time = session_now(session);
	return 0;
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
	while (pid > 1 && pid != ancestor)
		pid = process_parent(pid);
	return pid == ancestor;
}

static bool traces_family_of(struct session *session, pid_t pid)
{
	if (!session->source || session->request.scope != SOURCE_SCOPE_PROCESSES)
		return false;
	session->source->type->drain(session->source, false);
	for (const struct traced_process *process = session->history.processes; process; process = process->hh.next)
		if (!process->has_ended &&
		    (process->pid == pid || (process->is_first && descends_from(process->pid, pid))))
			return true;
	return false;
}

static int check_untraced(struct session *session, pid_t pid, struct ptbuf_error *error)
{
	for (struct session *other = TAILQ_FIRST(&session->daemon->sessions); other; other = TAILQ_NEXT(other, link)) {
		if (!traces_family_of(other, pid))
			continue;
		if (!rights_cover(&session->rights, other->rights.uid))
			return FAIL(error, -EBUSY,
				    "process %d, or a child of it, is already traced by a session of user %u", pid,
				    other->rights.uid);
		return FAIL(error, -EBUSY, "process %d, or a child of it, is already traced by session '%s'", pid,
			    other->name);
	}
	return 0;
}

/* What is left to do once there is a source and its setup is complete. */
static int begin_recording(struct session *session, bool is_first, struct ptbuf_error *error)
{
	session->is_idle = false;
	return is_first && session->settings.full_mode ? recording_start_full(session, error) : 0;
}

int session_attach(struct session *session, const struct attachment *attachment, struct ptbuf_error *error)
{
	struct source_target target = { .pid = pidfd_pid(attachment->pidfd),
					.pidfd = attachment->pidfd,
					.at_exec = attachment->command,
					.channel_fd = attachment->channel_fd };
	if (target.pid <= 0 || !process_is_alive(target.pid))
		return FAIL(error, -ESRCH, "the process has ended, or is outside ptd's pid namespace");
	if (target.pid == getpid())
		return FAIL(error, -EINVAL, "ptd cannot trace itself");
	int r = rights_check_process(&session->rights, target.pid, error);
	if (r == 0)
		r = check_untraced(session, target.pid, error);
	if (r < 0)
		return r;

	history_forget(&session->history, target.pid);
	r = session->source ? add_target(session, &target, attachment->program, error)
			    : open_source(session, &target, attachment->program, error);
	if (r < 0)
		return r;
	struct traced_process *process = history_process(&session->history, target.pid);
	if (process)
		process->is_first = true;
	if (attachment->command)
		json_object_put(TAKE_AND_SET(session->command, json_object_get(attachment->command)));
	bool is_first = TAKE_AND_SET(session->first_pid, target.pid) == 0;

	if (!session->source->type->watches_processes) {
		watch_crashes(session, target.pid);
		if (!session->is_owned)
			watch_exit(session, &target);
	}
	if (session->unit[0])
		session_arm_probes_soon(session);
	else if (!target.at_exec)
		r = session_arm_probes(session, 0, NULL, error);
	else if (session->probe_watcher)
		probe_watcher_expect_exec(session->probe_watcher, target.pid);
	return r < 0 ? r : begin_recording(session, is_first, error);
}

static void on_unit_process(void *context, pid_t pid)
{
	struct session *session = context;
	struct ptbuf_error error;

	session->source->type->drain(session->source, false);
	const struct traced_process *known = history_find(&session->history, pid);
	if (known && (!known->has_ended || (!known->exit_was_told && known->is_first)))
		return;

	AUTO(closep) int pidfd = pidfd_open(pid, 0);
	int r = pidfd < 0 ? -ESRCH
			  : session_attach(session, &(struct attachment){ .pidfd = pidfd, .channel_fd = -1 }, &error);
	if (r >= 0)
		log_line(LOG_INFO, "%s: attached to process %d of %s", session->name, pid, session->unit);
	else if (r != -ESRCH)
		sink_notice(session, "cannot trace process %d of %s: %s", pid, session->unit, error.message);
}

bool session_traces_in_unit(struct session *session, pid_t pid)
{
	if (!session->unit_watch)
		return false;
	unit_watch_catch_up(session->unit_watch);
	session->source->type->drain(session->source, false);
	const struct traced_process *process = history_find(&session->history, pid);
	return pid > 0 && process && !process->has_ended;
}

static int start_on_unit(struct session *session, struct ptbuf_error *error)
{
	const char *unit = session->settings.unit, *suffix = strrchr(unit, '.') ?: "";
	bool is_full_name =
		strcmp(suffix, ".service") == 0 || strcmp(suffix, ".scope") == 0 || strcmp(suffix, ".slice") == 0;
	snprintf(session->unit, sizeof(session->unit), "%s%s", unit, is_full_name ? "" : ".service");

	for (const struct session *other = TAILQ_FIRST(&session->daemon->sessions); other;
	     other = TAILQ_NEXT(other, link))
		if (other != session && !other->is_stopping && strcmp(other->unit, session->unit) == 0)
			return FAIL(error, -EBUSY, "%s is already traced by session '%s'", session->unit, other->name);

	int r = open_source(session, NULL, NULL, error);
	if (r >= 0)
		r = unit_watch_new(session->daemon->loop, session->unit, on_unit_process, session, &session->unit_watch,
				   error);
	if (r < 0)
		return r;
	if (!session->first_pid && sd_booted() == 0)
		sink_notice(session, "systemd is not running here, so %s may never start: use --pid, or ptctl exec",
			    session->unit);
	sink_notice(session,
		    "%s%s is traced from just after each start, so its first instructions are missed; ptctl exec "
		    "misses none",
		    session->unit, session->first_pid ? "" : " is not being traced yet; it");
	return 0;
}

/* Both /sys/fs/cgroup/a.slice and /a.slice, as /proc/PID/cgroup spells it. */
static int open_cgroup(const char *name, struct ptbuf_error *error)
{
	char path[PATH_MAX];
	bool is_whole = strncmp(name, CGROUP_ROOT, strlen(CGROUP_ROOT)) == 0;
	snprintf(path, sizeof(path), "%s%s", is_whole ? "" : CGROUP_ROOT "/",
		 is_whole ? name : name + strspn(name, "/"));

	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? FAIL_ERRNO(error, "cannot open the cgroup %s", path) : fd;
}

int session_start(struct session *session, struct ptbuf_error *error)
{
	if (session->settings.unit)
		return start_on_unit(session, error);
	if (session->request.scope == SOURCE_SCOPE_PROCESSES)
		return 0;
	if (session->settings.cgroup && (session->request.cgroup_fd = open_cgroup(session->settings.cgroup, error)) < 0)
		return session->request.cgroup_fd;

	int r = open_source(session, NULL, NULL, error);
	if (r < 0)
		return r;
	watch_crashes(session, 0);
	r = session_arm_probes(session, 0, NULL, error);
	return r < 0 ? r : begin_recording(session, true, error);
}

void session_detach(struct session *session)
{
	if (session->unit_watch)
		unit_watch_free(TAKE(session->unit_watch));
	if (session->crash_watcher)
		crash_watcher_free(TAKE(session->crash_watcher));
	VEC_FOREACH(watch, &session->exit_watches)
		sd_event_source_disable_unref(*watch);
	VEC_FREE(&session->exit_watches);
	session->probe_timer = sd_event_source_disable_unref(session->probe_timer);
	session->stream_timer = sd_event_source_disable_unref(session->stream_timer);
	session_drop_faults(session);
	close_source(session);
}
