/* SPDX-License-Identifier: MIT */
/* Decides when a trace is saved. A fault is only a suspicion: the rings are copied then, and the exit gives the
 * verdict. */
#include <signal.h>
#include <sys/wait.h>

#include "base/error.h"
#include "ptd/session/recording.h"
#include "ptd/session/session.h"
#include "ptd/trigger/crash.h"

enum {
	MAX_HELD_FAULTS = 128,
	MAX_HELD_COPIES = 8,
	HANDLED_COPIES_PER_SECOND = 20, /* some runtimes fault all the time */
	CLOCK_SLACK_NS = NS_PER_MS,
	SAME_KILL_NS = 250 * NS_PER_MS,
};

static uint64_t signal_bit(int signal)
{
	return signal >= 1 && signal <= 64 ? 1ULL << (signal - 1) : 0;
}

static bool is_crash_status(int status)
{
	static const int signals[] = { SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS, SIGFPE,
				       SIGKILL, SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS };
	for (size_t i = 0; WIFSIGNALED(status) && i < ARRAY_LENGTH(signals); i++)
		if (WTERMSIG(status) == signals[i])
			return true;
	return false;
}

static int copy_rings(struct session *session, const struct source_snapshot *which, struct batch *ret,
		      struct ptbuf_error *error)
{
	session->snapshot = ret;
	int r = session->source->type->snapshot(session->source, which, error);
	session->snapshot = NULL;
	return r;
}

/* ptctl record has a place for one snapshot. Other sessions go on to the spool. */
static bool is_spent(const struct session *session)
{
	return session->is_owned && session->has_output && session->output_fd < 0;
}

/* An output takes one snapshot, and the spool as many as the rate limit allows. */
static bool may_save(struct session *session)
{
	const struct config *config = &session->daemon->config;

	if (session->output_fd >= 0)
		return true;
	if (rate_allows(&session->save_rate, config->rate_burst, config->rate_interval))
		return true;
	session->counts.suppressed++;
	if (session->save_rate.count == config->rate_burst + 1)
		sink_notice(session,
			    "triggers fire faster than rate-burst and rate-interval allow: some traces are not saved");
	return false;
}

static void add_trigger(struct batch *batch, const struct trace_record_trigger *trigger, const char *text)
{
	batch_add_private(batch, TRACE_RECORD_TRIGGER, trigger, sizeof(*trigger), text, strnlen(text, PATH_MAX) + 1);
}

static void tell_of_dropped(struct session *session, const struct trace_record_trigger *trigger, const char *text)
{
	unsigned kind = 1U << trigger->kind;
	if (trigger->kind == TRACE_TRIGGER_CRASH || !(session->dropped_kinds & kind))
		sink_notice(session, "'%s' also fired, in process %d, but record keeps only one snapshot", text,
			    trigger->pid);
	session->dropped_kinds |= kind;
}

static void held_kill_clear(struct held_kill *kill)
{
	batch_clear(&kill->contents);
	batch_clear(&kill->history);
	kill->trigger.kind = 0;
}

static void pass_over_kill(struct session *session)
{
	if (session->kill.trigger.kind)
		sink_notice(session, "process %d died of SIGKILL, but the snapshot is of a later trigger",
			    session->kill.trigger.pid);
	held_kill_clear(&session->kill);
}

/* A group dies together and in any order, and timeout(1) kills itself along with its child: the youngest was meant. */
static bool adds_nothing_to_kill(const struct session *session, const struct trace_record_trigger *crash)
{
	const struct trace_record_trigger *held = &session->kill.trigger;
	if (!held->kind || crash->time >= held->time + SAME_KILL_NS)
		return false;
	const struct traced_process *process = history_find(&session->history, crash->pid);
	while (process && process->pid != held->pid)
		process = process->hh.next;
	return process;
}

static void hold_kill(struct session *session, const struct trace_record_trigger *crash)
{
	struct held_kill *kill = &session->kill;
	struct ptbuf_error error;

	if (adds_nothing_to_kill(session, crash)) {
		tell_of_dropped(session, crash, "crash");
		return;
	}
	pass_over_kill(session);
	add_trigger(&kill->contents, crash, "crash");
	int r = copy_rings(session, &(struct source_snapshot){ .pid = crash->pid }, &kill->contents, &error);
	if (r < 0) {
		session_note_failure(session, r, &error);
		held_kill_clear(kill);
		return;
	}
	recording_replay_history(session, &kill->contents, crash->pid, &kill->history);
	kill->trigger = *crash;
}

void session_save_kill(struct session *session)
{
	struct held_kill *kill = &session->kill;
	struct ptbuf_error error;

	if (!kill->trigger.kind)
		return;
	session->first_trigger = kill->trigger;
	AUTO(closep) int fd = session_take_output(session);
	struct snapshot_order order = {
		.contents = &kill->contents, .trigger = &kill->trigger, .fd = fd, .history = &kill->history
	};
	int r = recording_start_snapshot(session, &order, &error);
	if (r < 0)
		session_note_failure(session, r, &error);
	held_kill_clear(kill);
}

/* `held` has the rings from an earlier moment, or is NULL. `pid` is the process to save, or 0 for all. */
static void fire(struct session *session, const struct trace_record_trigger *trigger, const char *text, pid_t pid,
		 struct batch *held)
{
	AUTO(batch_clear) struct batch contents = { 0 };
	struct ptbuf_error error;

	if (!session->first_trigger.kind)
		session->first_trigger = *trigger;
	if (session->settings.full_mode) {
		add_trigger(&contents, trigger, text);
		VEC_FOREACH(parcel, &contents.parcels)
			recordings_add(session, (const void *)parcel->records.bytes.items, NULL);
		return;
	}
	if (is_spent(session)) {
		tell_of_dropped(session, trigger, text);
		return;
	}
	if (!may_save(session))
		return;
	pass_over_kill(session);

	/* A script fails because its child crashed, and that is what its trace should tell. */
	if (session->unsaved_crash.kind && !pid)
		add_trigger(&contents, &session->unsaved_crash, "crash");
	session->unsaved_crash.kind = 0;
	add_trigger(&contents, trigger, text);

	int r = 0;
	if (held)
		batch_move(&contents, held);
	else
		r = copy_rings(session, &(struct source_snapshot){ .pid = pid }, &contents, &error);
	AUTO(closep) int fd = r < 0 ? -1 : session_take_output(session);
	if (r >= 0)
		r = recording_start_snapshot(
			session, &(struct snapshot_order){ &contents, pid, trigger, fd, NULL, NULL }, &error);
	if (r < 0)
		session_note_failure(session, r, &error);
}

int session_snapshot_now(struct session *session, int fd, struct connection *client, struct ptbuf_error *error)
{
	AUTO(batch_clear) struct batch contents = { 0 };
	struct trace_record_trigger trigger = { .time = session_now(session), .kind = TRACE_TRIGGER_REQUEST };

	add_trigger(&contents, &trigger, "");
	int r = copy_rings(session, &(struct source_snapshot){ 0 }, &contents, error);
	return r < 0 ? r
		     : recording_start_snapshot(
			       session, &(struct snapshot_order){ &contents, 0, &trigger, fd, client, NULL }, error);
}

static struct held_fault *find_fault(struct session *session, pid_t pid)
{
	VEC_FOREACH(held, &session->faults)
		if (held->fault.pid == pid)
			return held;
	return NULL;
}

static void drop_fault(struct session *session, struct held_fault *held)
{
	batch_clear(&held->rings);
	memmove(held, held + 1, (VEC_LAST(&session->faults) - held) * sizeof(*held));
	session->faults.count--;
}

void session_drop_faults(struct session *session)
{
	VEC_FOREACH(held, &session->faults)
		batch_clear(&held->rings);
	VEC_FREE(&session->faults);
	held_kill_clear(&session->kill);
}

/* Whether `next` is what became of `first`: its handler aborted, faulted, raised it again, or returned to it. */
static bool follows_from(const struct process_fault *next, const struct held_fault *held)
{
	const struct process_fault *first = &held->fault;
	if (held->is_fatal)
		return true;
	if (next->tid != first->tid)
		return false;
	return next->blocked & signal_bit(first->signal) ||
	       (!next->handled && next->signal == first->signal && (next->code <= 0 || next->ip == first->ip));
}

static bool wants_rings_at_fault(struct session *session, const struct traced_process *process)
{
	const struct settings *settings = &session->settings;
	if (settings->full_mode || is_spent(session))
		return false;
	return settings_trigger(settings, TRACE_TRIGGER_CRASH) ||
	       (process && process->is_first &&
		(settings_trigger(settings, TRACE_TRIGGER_FAIL) || settings_trigger(settings, TRACE_TRIGGER_EXIT)));
}

/* Frees the oldest copies until there is room for one more. */
static void make_room_for_copy(struct session *session)
{
	size_t newer = 0;
	for (size_t i = session->faults.count; i-- > 0;) {
		struct held_fault *held = &session->faults.items[i];
		if (held->has_rings && ++newer >= MAX_HELD_COPIES) {
			batch_clear(&held->rings);
			held->has_rings = false;
		}
	}
}

/* The crash watcher follows a process into a setuid program, where the kernel has ended its tracing. */
static bool is_out_of_bounds(const struct session *session, const struct traced_process *process, uint64_t time)
{
	return !session->rights.is_admin &&
	       (!process || (process->end_time && process->end_time + CLOCK_SLACK_NS < time));
}

void sink_fault(struct session *session, const struct process_fault *fault)
{
	struct held_fault *earlier = find_fault(session, fault->pid);
	if (earlier && follows_from(fault, earlier)) {
		earlier->is_fatal |= !fault->handled;
		return;
	}
	if (!earlier && session->faults.count == MAX_HELD_FAULTS)
		earlier = session->faults.items;
	if (earlier)
		drop_fault(session, earlier);

	struct held_fault held = { .fault = *fault, .is_fatal = !fault->handled };
	held.fault.time = fault->time ?: session_now(session);
	if (wants_rings_at_fault(session, history_find(&session->history, fault->pid)) &&
	    (!fault->handled || rate_allows(&session->copy_rate, HANDLED_COPIES_PER_SECOND, NS_PER_S))) {
		struct source_snapshot which = {
			.pid = fault->pid, .at_fault = true, .tid = fault->tid, .ip = fault->ip, .time = held.fault.time
		};
		make_room_for_copy(session);
		held.has_rings = copy_rings(session, &which, &held.rings, NULL) >= 0;
	} else {
		session->source->type->drain(session->source, false);
	}
	if (is_out_of_bounds(session, history_find(&session->history, fault->pid), held.fault.time) ||
	    !VEC_PUSH(&session->faults, held))
		batch_clear(&held.rings);
}

static bool died_of(const struct held_fault *held, const struct process_exit *exit)
{
	bool was_in_handler = exit->blocked & signal_bit(held->fault.signal) && exit->status != 0;
	return was_in_handler ||
	       (is_crash_status(exit->status) && (held->is_fatal || WTERMSIG(exit->status) == held->fault.signal));
}

static struct trace_record_trigger describe_crash(const struct process_fault *fault, const struct process_exit *exit,
						  uint64_t time)
{
	if (!fault)
		return (struct trace_record_trigger){
			.time = time, .kind = TRACE_TRIGGER_CRASH, .pid = exit->pid, .signal = WTERMSIG(exit->status)
		};

	bool has_address = fault->code > 0 && fault->code != SI_KERNEL;
	return (struct trace_record_trigger){
		.time = fault->time,
		.kind = TRACE_TRIGGER_CRASH,
		.flags = TRACE_TRIGGER_HAS_IP | TRACE_TRIGGER_HAS_CODE | (has_address ? TRACE_TRIGGER_HAS_ADDRESS : 0),
		.pid = fault->pid,
		.tid = fault->tid,
		.signal = fault->signal,
		.code = fault->code,
		.ip = fault->ip,
		.address = has_address ? fault->address : 0,
	};
}

/* The fail or exit trigger that the end of a first process fires, if any. */
static const struct trigger *ending_trigger(const struct session *session, int status)
{
	const struct trigger *fail = status != 0 ? settings_trigger(&session->settings, TRACE_TRIGGER_FAIL) : NULL;
	return fail ?: settings_trigger(&session->settings, TRACE_TRIGGER_EXIT);
}

static void judge_exit(struct session *session, const struct process_exit *exit, bool is_first,
		       struct held_fault *cause)
{
	const struct trigger *ending = is_first ? ending_trigger(session, exit->status) : NULL;

	if (cause || is_crash_status(exit->status)) {
		struct trace_record_trigger crash = describe_crash(cause ? &cause->fault : NULL, exit, exit->time);
		bool fires = ending || session->settings.full_mode ||
			     settings_trigger(&session->settings, TRACE_TRIGGER_CRASH);
		bool is_helper_kill = crash.signal == SIGKILL && !is_first;
		if (fires && is_helper_kill && session->is_owned && session->output_fd >= 0)
			hold_kill(session, &crash);
		else if (fires)
			fire(session, &crash, "crash", exit->pid, cause && cause->has_rings ? &cause->rings : NULL);
		else if (!is_helper_kill || !session->unsaved_crash.kind || session->unsaved_crash.signal == SIGKILL)
			session->unsaved_crash = crash;
	} else if (ending) {
		struct trace_record_trigger trigger = { .time = exit->time, .kind = ending->kind, .pid = exit->pid };
		/* A shell that fails because its child was killed says so. */
		if (exit->status == W_EXITCODE(128 + SIGKILL, 0))
			session_save_kill(session);
		else if (session->unsaved_crash.signal == SIGKILL)
			session->unsaved_crash.kind = 0;
		fire(session, &trigger, ending->text, 0, NULL);
	}
	/* It must not be told of the next command that joins. */
	if (is_first && !session->is_owned)
		session->unsaved_crash.kind = 0;
}

void sink_exit(struct session *session, const struct process_exit *exit)
{
	session->source->type->drain(session->source, false);
	struct traced_process *process = history_process(&session->history, exit->pid);
	if (!process || TAKE_AND_SET(process->exit_was_told, true))
		return;

	struct process_exit timed = *exit;
	timed.time = exit->time ?: session_now(session);
	bool is_first = process->is_first;
	history_end(&session->history, process);
	struct trace_record_exit record = { .time = timed.time, .pid = exit->pid, .status = exit->status };
	session_keep(session, TRACE_RECORD_EXIT, &record, sizeof(record), NULL, 0);

	struct held_fault *held = find_fault(session, exit->pid);
	if (!session->has_timed_out)
		judge_exit(session, &timed, is_first, held && died_of(held, exit) ? held : NULL);
	if (held)
		drop_fault(session, held);
}

void sink_probe(struct session *session, const struct probe_hit *hit)
{
	if (!session->probes || hit->probe >= session->probes->count)
		return;
	const struct trigger *cause = &session->settings.triggers.items[session->probes->triggers[hit->probe]];
	struct trace_record_trigger trigger = {
		.time = hit->time ?: session_now(session),
		.kind = cause->kind,
		.flags = hit->ip ? TRACE_TRIGGER_HAS_IP : 0,
		.pid = hit->pid,
		.tid = hit->tid,
		.ip = hit->ip,
		.duration = hit->duration,
	};
	fire(session, &trigger, cause->text, hit->pid, NULL);
}

void session_command_ended(struct session *session, int status)
{
	if (session->daemon->crash_monitor)
		crash_monitor_flush(session->daemon->crash_monitor);
	if (session->first_pid)
		sink_exit(session, &(struct process_exit){ .pid = session->first_pid, .status = status });
}

void session_time_out(struct session *session)
{
	struct trace_record_trigger trigger = { .time = session_now(session),
						.kind = TRACE_TRIGGER_TIMEOUT,
						.pid = session->first_pid };
	if (session->first_pid && !TAKE_AND_SET(session->has_timed_out, true))
		fire(session, &trigger, "timeout", 0, NULL);
}

int session_add_triggers(struct session *session, const struct json_object *texts, struct ptbuf_error *error)
{
	size_t old_count = session->settings.triggers.count;
	bool adds_function = false;
	int r = 0;

	for (size_t i = 0; r == 0 && i < list_length(texts); i++)
		r = settings_add_trigger(&session->settings, list_text(texts, i), error);
	for (size_t i = old_count; i < session->settings.triggers.count; i++)
		adds_function |= session->settings.triggers.items[i].symbol != NULL;
	if (r == 0 && adds_function && !session->is_idle) {
		session->source->type->drain(session->source, false);
		r = session_arm_probes(session, 0, NULL, error);
	}
	if (r < 0)
		settings_keep_triggers(&session->settings, old_count);
	return r;
}
