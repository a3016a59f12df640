/* SPDX-License-Identifier: MIT */
#include "ptd/session/target.h"

#include <fcntl.h>
#include <sys/pidfd.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "ptd/session/session.h"
#include "ptd/source/hw/hw.h"
#include "ptd/source/sample/sample.h"
#include "ptd/source/soft/soft.h"
#include "ptd/system/log.h"
#include "ptd/system/unit_name.h"
#include "ptd/system/unit_watch.h"
#include "ptd/trigger/crash.h"
#include "ptd/trigger/dying.h"
#include "ptd/trigger/probe.h"

const struct source_type *const source_types[SOURCE_KINDS] = {
	[SOURCE_HW] = &hw_source, [SOURCE_SOFT] = &soft_source, [SOURCE_SAMPLE] = &sample_source
};

static void on_fault(void *context, const struct process_fault *fault, uint64_t age)
{
	struct process_fault timed = *fault;
	timed.time = session_now(context) - age;
	session_on_fault(context, &timed);
}

static void on_exit_seen(void *context, const struct process_exit *exit, uint64_t age)
{
	struct process_exit timed = *exit;
	timed.time = session_now(context) - age;
	session_on_exit(context, &timed);
}

static void on_dying(void *context, const struct process_fault *fault)
{
	struct session *session = context;
	const struct traced_process *process = sideband_store_find(&session->sideband, fault->pid);
	if (process && !process->has_exit_status)
		session_on_fault(session, fault);
}

static void watch_dying(struct session *session, pid_t pid)
{
	const struct source_counters *counters = &session->source->counters;
	if (session->source->type != &hw_source || session->settings.full_mode ||
	    !VEC_RESERVE(&session->target.exit_watches, 1))
		return;
	sd_event_source *timer =
		dying_watch(session->manager->loop, pid, counters->ring_bytes / counters->rings, on_dying, session);
	if (timer)
		session->target.exit_watches.items[session->target.exit_watches.count++] = timer;
}

/* Without BPF, only the exit status of the processes that were attached to can be had. */
static void watch_crashes(struct session *session, pid_t pid)
{
	static const struct crash_callbacks callbacks = { .fault = on_fault, .exit = on_exit_seen };
	struct session_manager *manager = session->manager;
	struct ptbuf_error error;

	int r = manager->crash_monitor ? 0 : crash_monitor_new(manager->loop, &manager->crash_monitor, &error);
	if (r >= 0 && !session->target.crash_watcher)
		r = crash_watcher_new(manager->crash_monitor, &callbacks, session, &session->target.crash_watcher,
				      &error);
	if (r >= 0 && pid)
		r = crash_watch_process(session->target.crash_watcher, pid, &error);
	else if (r >= 0 && session->request.scope == SOURCE_SCOPE_CGROUP)
		r = crash_watch_cgroup(session->target.crash_watcher, session->request.cgroup_fd, &error);
	else if (r >= 0)
		r = crash_watch_all(session->target.crash_watcher, &error);
	if (r < 0 && pid)
		watch_dying(session, pid);
	if (r < 0 && settings_trigger(&session->settings, TRACE_TRIGGER_CRASH))
		sink_notice(&session->sink,
			    "only a crash of the first process will be noticed, and without its address: %s",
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
	if (session->manager->crash_monitor)
		crash_monitor_flush(session->manager->crash_monitor);
	const struct traced_process *process = sideband_store_find(&session->sideband, exit.pid);
	if (is_known)
		session_on_exit(session, &exit);
	else if (process && !process->has_exit_status)
		sink_notice(&session->sink, "process %d has ended, but its parent took its exit status first",
			    exit.pid);

	VEC_FOREACH(slot, &session->target.exit_watches)
		if (*slot == source)
			*slot = session->target.exit_watches.items[--session->target.exit_watches.count];
	sd_event_source_disable_unref(source);
	return 0;
}

static void watch_exit(struct session *session, const struct source_target *target)
{
	AUTO(closep) int pidfd = fcntl(target->pidfd, F_DUPFD_CLOEXEC, 0);
	AUTO(freep) struct exit_watch *watch = malloc(sizeof(*watch));
	sd_event_source *source;

	if (!watch || !VEC_RESERVE(&session->target.exit_watches, 1) ||
	    sd_event_add_io(session->manager->loop, &source, pidfd, EPOLLIN, on_pidfd, watch) < 0) {
		sink_notice(&session->sink, "cannot watch for the end of process %d", target->pid);
		return;
	}
	*TAKE(watch) = (struct exit_watch){ session, target->pid };
	sd_event_source_set_destroy_callback(source, free);
	sd_event_source_set_io_fd_own(source, TAKE_FD(pidfd) >= 0);
	session->target.exit_watches.items[session->target.exit_watches.count++] = source;
}

static void close_source(struct session *session)
{
	session_unwatch_probes(session);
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
	if (r == -EINVAL && (session->configuration || session->target.first_pid)) {
		sink_notice(&session->sink, "%s", error->message);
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
		return FAIL(error, -ENODEV, "--topdown would measure translated code: use the hw or the sample source");
	int r = type->open(&session->sink, session->manager->loop, &session->request, &session->source, error);
	const char *event = session->request.event;
	if (r == -EINVAL && type != &sample_source && event && !strstr(event, "intel_pt")) {
		struct ptbuf_error reason = *error;
		r = FAIL(error, r, "%s; or sample it with --source sample", reason.message);
	}
	if (r >= 0 && session->symbols.filters && session->symbols.filters->count > 0)
		r = type->set_filters(session->source, session->symbols.filters->items, session->symbols.filters->count,
				      error);
	if (r >= 0 && target)
		r = add_target(session, target, program, error);
	if (r < 0) {
		close_source(session);
		sideband_store_clear(&session->sideband);
	}
	return r;
}

/* A reason is "cause: cure". The cure is left to ptctl doctor, since nothing has failed. */
static void tell_of_fallback(struct session *session, const char *reason)
{
	const struct source_type *type = session->source->type;
	const char *cure = strstr(reason, ": ") ?: reason + strlen(reason);
	sink_notice(&session->sink, "using the %s%s source: %.*s", type->slows_target ? "slower " : "", type->name,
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
		is_auto ? 1U + session->is_owned : settings->source_count; /* only ptctl record falls back to soft */
	struct ptbuf_error first_reason;

	session->request.launches = target && target->at_exec;
	int r = -ENODEV;
	for (size_t i = 0; r == -ENODEV && i < count; i++) {
		r = try_source(session, source_types[kinds[i]], target, program, error);
		if (i == 0 && r < 0)
			first_reason = *error;
		if (i > 0 && r >= 0 && !session->is_quiet)
			tell_of_fallback(session, first_reason.message);
	}
	if (r == -ENODEV && is_auto && !session->is_owned)
		return FAIL(error, r,
			    "%s; --source sample keeps a profile instead, and the soft source works anywhere but slows "
			    "the program: ptctl exec %s --source soft -- COMMAND",
			    first_reason.message, session->name);
	if (r < 0)
		return r;

	session->target.start_realtime = clock_ns(CLOCK_REALTIME);
	session->target.start_time = session_now(session);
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
	for (const struct traced_process *process = session->sideband.processes; process; process = process->hh.next)
		if (!process->has_ended &&
		    (process->pid == pid || (process->is_first && descends_from(process->pid, pid))))
			return true;
	return false;
}

static int check_not_yet_traced(struct session *session, pid_t pid, struct ptbuf_error *error)
{
	for (struct session *other = TAILQ_FIRST(&session->manager->sessions); other; other = TAILQ_NEXT(other, link)) {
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

/* A trace's header needs the source's setup, which is complete only after the first attach(). */
static int begin_recording(struct session *session, bool is_first, struct ptbuf_error *error)
{
	session->target.is_idle = false;
	return is_first && session->settings.full_mode ? session_start_full(session, error) : 0;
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
		r = check_not_yet_traced(session, target.pid, error);
	if (r < 0)
		return r;

	sideband_store_forget(&session->sideband, target.pid);
	r = session->source ? add_target(session, &target, attachment->program, error)
			    : open_source(session, &target, attachment->program, error);
	if (r < 0)
		return r;
	struct traced_process *process = sideband_store_process(&session->sideband, target.pid);
	if (process)
		process->is_first = !attachment->is_descendant;
	if (!attachment->is_descendant)
		state_add_process(session, target.pid, attachment);
	if (attachment->command)
		json_object_put(TAKE_AND_SET(session->target.command, json_object_get(attachment->command)));
	bool is_first = TAKE_AND_SET(session->target.first_pid, target.pid) == 0;

	if (!session->source->type->watches_processes) {
		watch_crashes(session, target.pid);
		if (!session->is_owned)
			watch_exit(session, &target);
	}
	if (session->target.unit[0])
		session_arm_probes_soon(session);
	else if (!target.at_exec)
		r = session_arm_probes(session, 0, NULL, error);
	else if (session->symbols.probe_watcher)
		probe_watcher_expect_exec(session->symbols.probe_watcher, target.pid);
	return r < 0 ? r : begin_recording(session, is_first, error);
}

static void on_unit_process(void *context, const char *unit_id, pid_t pid)
{
	struct session *session = context;
	struct ptbuf_error error;

	snprintf(session->target.unit, sizeof(session->target.unit), "%s", unit_id);
	session->source->type->drain(session->source, false);
	const struct traced_process *known = sideband_store_find(&session->sideband, pid);
	if (known && (!known->has_ended || (!known->has_exit_status && known->is_first)))
		return;

	AUTO(closep) int pidfd = pidfd_open(pid, 0);
	int r = pidfd < 0 ? -ESRCH
			  : session_attach(session, &(struct attachment){ .pidfd = pidfd, .channel_fd = -1 }, &error);
	if (r >= 0)
		log_line(LOG_INFO, "%s: attached to process %d of %s", session->name, pid, session->target.unit);
	if (r >= 0 || r == -ESRCH)
		return;

	struct ptbuf_error *refusal = &session->target.refusal;
	error_describe(refusal, 0, "cannot trace process %d of %s: %s", pid, session->target.unit, error.message);
	if (!session->target.is_retrying) {
		session_on_notice(session, refusal->message);
		manager_review_later(session->manager);
	}
}

bool session_retry_unit(struct session *session)
{
	struct session_target *target = &session->target;
	if (!target->unit_watch || !target->refusal.message[0])
		return false;
	target->refusal.message[0] = '\0';
	target->is_retrying = true;
	unit_watch_catch_up(target->unit_watch);
	target->is_retrying = false;
	return target->refusal.message[0];
}

/* No error, since a unit's file may be written later, as systemd-run does. */
bool session_doubts_unit(const struct session *session, struct ptbuf_error *ret)
{
	if (!session->settings.unit || session->target.first_pid || session->target.refusal.message[0])
		return false;
	struct unit_name name = unit_name_resolve(session->settings.unit);
	if (name.file == UNIT_FILE_MASKED)
		error_describe(ret, 0, "%s is masked, so it cannot start", name.id);
	else if (name.file == UNIT_FILE_MISSING)
		error_describe(ret, 0,
			       "systemd has no unit %s, so nothing is traced; if that is misspelt: ptctl stop %s",
			       name.id, session->name);
	return name.file != UNIT_FILE_FOUND;
}

struct target_text describe_target(const struct json_object *settings, pid_t pid)
{
	static const char *const keys[] = { "unit", "cgroup", "cpu", "pid" };
	struct target_text target = { "exec" };

	if (pid)
		snprintf(target.text, sizeof(target.text), "pid %d", pid);
	for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
		if (get_text(settings, keys[i]))
			snprintf(target.text, sizeof(target.text), "%s %s", keys[i], get_text(settings, keys[i]));
	return target;
}

bool session_traces_in_unit(struct session *session, pid_t pid)
{
	if (!session->target.unit_watch)
		return false;
	unit_watch_catch_up(session->target.unit_watch);
	session->source->type->drain(session->source, false);
	const struct traced_process *process = sideband_store_find(&session->sideband, pid);
	return pid > 0 && process && !process->has_ended;
}

static int start_on_unit(struct session *session, struct ptbuf_error *error)
{
	snprintf(session->target.unit, sizeof(session->target.unit), "%s",
		 unit_name_resolve(session->settings.unit).id);

	for (const struct session *other = TAILQ_FIRST(&session->manager->sessions); other;
	     other = TAILQ_NEXT(other, link))
		if (other != session && !other->is_stopping && strcmp(other->target.unit, session->target.unit) == 0)
			return FAIL(error, -EBUSY, "%s is already traced by session '%s'", session->target.unit,
				    other->name);

	int r = open_source(session, NULL, NULL, error);
	if (r >= 0)
		r = unit_watch_new(session->manager->loop, session->settings.unit, on_unit_process, session,
				   &session->target.unit_watch, error);
	if (r < 0)
		return r;
	struct ptbuf_error doubt;
	bool is_doubted = session_doubts_unit(session, &doubt);
	if (is_doubted)
		session_on_notice(session, doubt.message);
	if (!session->target.first_pid && sd_booted() == 0)
		sink_notice(&session->sink,
			    "systemd is not running here, so %s may never start: use --pid, or ptctl exec",
			    session->target.unit);
	if (!is_doubted)
		sink_notice(
			&session->sink,
			"%s%s is traced from just after each start, so its first instructions are missed; ptctl exec "
			"misses none",
			session->target.unit, session->target.first_pid ? "" : " is not being traced yet; it");
	return 0;
}

/* Takes both /sys/fs/cgroup/a.slice and /a.slice, as /proc/PID/cgroup spells it. */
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
	if (session->target.unit_watch)
		unit_watch_free(TAKE(session->target.unit_watch));
	if (session->target.crash_watcher)
		crash_watcher_free(TAKE(session->target.crash_watcher));
	VEC_FOREACH(watch, &session->target.exit_watches)
		sd_event_source_disable_unref(*watch);
	VEC_FREE(&session->target.exit_watches);
	session_drop_faults(session);
	close_source(session);
}

void session_on_idle(void *context)
{
	struct session *session = context;
	session->target.is_idle = true;
}

bool session_on_may_trace(void *context, pid_t pid)
{
	struct session *session = context;
	return rights_check_process(&session->rights, pid, NULL) == 0;
}
