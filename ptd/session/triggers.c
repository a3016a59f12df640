/* SPDX-License-Identifier: MIT */
#include "ptd/session/triggers.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/signals.h"
#include "ptd/session/session.h"
#include "ptd/trigger/crash.h"

enum {
	MAX_HELD_FAULTS = 128,
	MAX_HELD_COPIES = 8,
	HANDLED_COPIES_PER_SECOND = 20, /* some runtimes fault all the time */
	CLOCK_SLACK_NS = NS_PER_MS,
	SAME_KILL_NS = 250 * NS_PER_MS,
	MOST_SIGNALS = 32,
};

static uint64_t signal_bit(int signal)
{
	return signal >= 1 && signal <= 64 ? SIGNAL_BIT(signal) : 0;
}

static bool is_crash_status(int status)
{
	return WIFSIGNALED(status) && is_crash_signal(WTERMSIG(status));
}

/* Whether ptctl record has had its one snapshot. Other sessions save their later ones to the spool. */
static bool has_had_its_snapshot(const struct session *session)
{
	return session->is_owned && session->output.is_set && session->output.fd < 0;
}

static void add_trigger(struct record_queue *queue, const struct trace_record_trigger *trigger, const char *text)
{
	record_queue_add_private(queue, TRACE_RECORD_TRIGGER, trigger, sizeof(*trigger), text,
				 strnlen(text, PATH_MAX) + 1);
}

static void tell_of_dropped(struct session *session, const struct trace_record_trigger *trigger, const char *text)
{
	unsigned kind = 1U << trigger->kind;
	if (trigger->kind == TRACE_TRIGGER_CRASH || !(session->triggers.dropped_kinds & kind))
		sink_notice(&session->sink, "'%s' also fired, in process %d, but record keeps only one snapshot", text,
			    trigger->pid);
	session->triggers.dropped_kinds |= kind;
}

static void held_kill_clear(struct held_kill *kill)
{
	record_queue_clear(&kill->contents);
	record_queue_clear(&kill->sideband);
	kill->trigger.kind = 0;
}

static void discard_held_kill(struct session *session)
{
	if (session->triggers.kill.trigger.kind)
		sink_notice(&session->sink, "process %d died of SIGKILL, but the snapshot is of a later trigger",
			    session->triggers.kill.trigger.pid);
	held_kill_clear(&session->triggers.kill);
}

/*
 * Whether this kill came along with the held one, and is of an older process. A process group dies in any order, and
 * timeout(1) kills itself along with its child, so of kills at one moment the youngest process is the one to save.
 */
static bool adds_nothing_to_kill(const struct session *session, const struct trace_record_trigger *crash)
{
	const struct trace_record_trigger *held = &session->triggers.kill.trigger;
	if (!held->kind || crash->time >= held->time + SAME_KILL_NS)
		return false;
	const struct traced_process *process = sideband_store_find(&session->sideband, crash->pid);
	while (process && process->pid != held->pid)
		process = process->hh.next;
	return process;
}

static void hold_kill(struct session *session, const struct trace_record_trigger *crash)
{
	struct held_kill *kill = &session->triggers.kill;
	struct ptbuf_error error;

	if (adds_nothing_to_kill(session, crash)) {
		tell_of_dropped(session, crash, "crash");
		return;
	}
	discard_held_kill(session);
	add_trigger(&kill->contents, crash, "crash");
	int r = session_copy_rings(session, &(struct source_snapshot){ .pid = crash->pid }, &kill->contents, &error);
	if (r < 0) {
		session_note_failure(session, r, &error);
		held_kill_clear(kill);
		return;
	}
	session_synthesize_sideband(session, &kill->contents, crash->pid, &kill->sideband);
	kill->trigger = *crash;
}

void session_save_kill(struct session *session)
{
	struct held_kill *kill = &session->triggers.kill;
	struct ptbuf_error error;

	if (!kill->trigger.kind)
		return;
	session->triggers.first = kill->trigger;
	AUTO(closep) int fd = session_take_output(session);
	struct snapshot_order order = {
		.contents = &kill->contents, .trigger = &kill->trigger, .fd = fd, .sideband = &kill->sideband
	};
	int r = session_start_snapshot(session, &order, NULL, &error);
	if (r < 0)
		session_note_failure(session, r, &error);
	held_kill_clear(kill);
}

/* `held` has the rings from an earlier moment, or is NULL. `pid` is the process to save, or 0 for all. */
static void fire(struct session *session, const struct trace_record_trigger *trigger, const char *text, pid_t pid,
		 struct record_queue *held)
{
	AUTO(record_queue_clear) struct record_queue contents = { 0 };
	struct ptbuf_error error;

	if (!session->triggers.first.kind)
		session->triggers.first = *trigger;
	if (session->settings.full_mode) {
		add_trigger(&contents, trigger, text);
		VEC_FOREACH(entry, &contents.entries)
			session_add_to_traces(session, (const void *)entry->records.bytes.items, NULL);
		return;
	}
	if (has_had_its_snapshot(session)) {
		tell_of_dropped(session, trigger, text);
		return;
	}
	enum limit_verdict verdict = limit_judge(session, trigger, text);
	if (verdict == LIMIT_HOLD_BACK)
		return;
	discard_held_kill(session);

	/* A script fails because its child crashed, and that is what its trace should tell. */
	if (session->triggers.unsaved_crash.kind && !pid)
		add_trigger(&contents, &session->triggers.unsaved_crash, "crash");
	session->triggers.unsaved_crash.kind = 0;
	add_trigger(&contents, trigger, text);

	AUTO(record_queue_clear) struct record_queue present = { 0 };
	struct record_queue *rings = held ?: &present;
	struct source_snapshot which = { .pid = pid, .tid = trigger->tid, .time = trigger->time };
	int r = held ? 0 : session_copy_rings(session, &which, rings, &error);
	panics_add_excerpts(session, rings);
	record_queue_move(&contents, rings);
	AUTO(closep) int fd = r < 0 ? -1 : session_take_output(session);
	if (r >= 0)
		r = limit_start_snapshot(session, verdict,
					 &(struct snapshot_order){ &contents, pid, trigger, fd, NULL, NULL }, text,
					 &error);
	if (r < 0)
		session_note_failure(session, r, &error);
}

int session_snapshot_now(struct session *session, int fd, struct session_client *client, struct ptbuf_error *error)
{
	AUTO(record_queue_clear) struct record_queue contents = { 0 };
	struct trace_record_trigger trigger = { .time = session_now(session), .kind = TRACE_TRIGGER_REQUEST };

	add_trigger(&contents, &trigger, "");
	int r = session_copy_rings(session, &(struct source_snapshot){ 0 }, &contents, error);
	return r < 0 ? r
		     : session_start_snapshot(session,
					      &(struct snapshot_order){ &contents, 0, &trigger, fd, client, NULL },
					      NULL, error);
}

/* The process's fatal fault; failing that, the latest of the thread, or of any of its threads for 0. */
static struct held_fault *find_fault(struct session *session, pid_t pid, pid_t tid)
{
	struct held_fault *found = NULL;
	VEC_FOREACH(held, &session->triggers.faults) {
		if (held->fault.pid == pid && held->is_fatal)
			return held;
		if (held->fault.pid == pid && (!tid || held->fault.tid == tid))
			found = held;
	}
	return found;
}

static void drop_fault(struct session *session, struct held_fault *held)
{
	record_queue_clear(&held->rings);
	memmove(held, held + 1, (VEC_LAST(&session->triggers.faults) - held) * sizeof(*held));
	session->triggers.faults.count--;
}

void session_drop_faults(struct session *session)
{
	VEC_FOREACH(held, &session->triggers.faults)
		record_queue_clear(&held->rings);
	VEC_FREE(&session->triggers.faults);
	panic_excerpts_free(&session->triggers.panics);
	held_kill_clear(&session->triggers.kill);
}

/* A JVM's handler unblocks the faults, so that it may take more of them, but it leaves all other signals blocked. */
static bool is_in_handler_of(const struct process_fault *fault, uint64_t blocked)
{
	return blocked & signal_bit(fault->signal) || __builtin_popcountll(blocked & ~fault->blocked) >= MOST_SIGNALS;
}

/* Whether `next` is what became of `first`: its handler aborted, faulted, raised it again, or returned to it. */
static bool follows_from(const struct process_fault *next, const struct held_fault *held)
{
	const struct process_fault *first = &held->fault;
	return held->is_fatal || is_in_handler_of(first, next->blocked) ||
	       (!next->handled && next->signal == first->signal &&
		(next->code <= 0 ? !next->sender || next->sender == next->pid : next->ip == first->ip));
}

static struct trace_handled_fault describe_handled(const struct held_fault *held)
{
	if (!held || !held->fault.tid)
		return (struct trace_handled_fault){ 0 };
	const struct process_fault *fault = &held->fault;
	return (struct trace_handled_fault){ .ip = fault->ip,
					     .address = fault->code > 0 ? fault->address : 0,
					     .tid = fault->tid,
					     .signal = fault->signal,
					     .code = fault->code,
					     .sender = fault->sender };
}

static bool wants_rings_at_fault(struct session *session, const struct traced_process *process)
{
	const struct settings *settings = &session->settings;
	if (settings->full_mode || has_had_its_snapshot(session))
		return false;
	return settings_trigger(settings, TRACE_TRIGGER_CRASH) ||
	       (process && process->is_first &&
		(settings_trigger(settings, TRACE_TRIGGER_FAIL) || settings_trigger(settings, TRACE_TRIGGER_EXIT)));
}

/* Frees the oldest copies until there is room for one more. */
static void make_room_for_copy(struct session *session)
{
	size_t newer = 0;
	for (size_t i = session->triggers.faults.count; i-- > 0;) {
		struct held_fault *held = &session->triggers.faults.items[i];
		if (held->has_rings && ++newer >= MAX_HELD_COPIES) {
			record_queue_clear(&held->rings);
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

void session_on_fault(void *context, const struct process_fault *fault)
{
	struct session *session = context;
	struct held_fault *earlier = find_fault(session, fault->pid, fault->tid);
	if (earlier && follows_from(fault, earlier)) {
		earlier->is_fatal |= !fault->handled;
		return;
	}
	struct held_fault held = { .fault = *fault, .handled = describe_handled(earlier), .is_fatal = !fault->handled };
	if (!earlier && session->triggers.faults.count == MAX_HELD_FAULTS)
		earlier = session->triggers.faults.items;
	if (earlier)
		drop_fault(session, earlier);

	held.fault.time = fault->time ?: session_now(session);
	if (wants_rings_at_fault(session, sideband_store_find(&session->sideband, fault->pid)) &&
	    (!fault->handled || rate_allows(&session->triggers.copy_rate, HANDLED_COPIES_PER_SECOND, NS_PER_S))) {
		struct source_snapshot which = {
			.pid = fault->pid, .at_fault = true, .tid = fault->tid, .ip = fault->ip, .time = held.fault.time
		};
		make_room_for_copy(session);
		held.has_rings = session_copy_rings(session, &which, &held.rings, NULL) >= 0;
	} else {
		session->source->type->drain(session->source, false);
	}
	if (is_out_of_bounds(session, sideband_store_find(&session->sideband, fault->pid), held.fault.time) ||
	    !VEC_PUSH(&session->triggers.faults, held))
		record_queue_clear(&held.rings);
}

static bool died_of(const struct held_fault *held, const struct process_exit *exit)
{
	bool was_in_handler = is_in_handler_of(&held->fault, exit->blocked) && exit->status != 0;
	return was_in_handler ||
	       (is_crash_status(exit->status) && (held->is_fatal || WTERMSIG(exit->status) == held->fault.signal));
}

/* `held` is the process's last fault, or NULL. */
static struct trace_record_trigger describe_crash(const struct held_fault *held, const struct process_exit *exit)
{
	if (!held || !held->fault.tid || !died_of(held, exit))
		return (struct trace_record_trigger){ .time = exit->time,
						      .kind = TRACE_TRIGGER_CRASH,
						      .pid = exit->pid,
						      .signal = WTERMSIG(exit->status),
						      .handled = describe_handled(held) };

	const struct process_fault *fault = &held->fault;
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
		.sender = fault->sender,
		.handled = held->handled,
	};
}

/* The fail or exit trigger that the end of a first process fires, if any. */
static const struct trigger *ending_trigger(const struct session *session, int status)
{
	const struct trigger *fail = status != 0 ? settings_trigger(&session->settings, TRACE_TRIGGER_FAIL) : NULL;
	return fail ?: settings_trigger(&session->settings, TRACE_TRIGGER_EXIT);
}

static void fire_on_exit(struct session *session, const struct process_exit *exit, bool is_first,
			 struct held_fault *held)
{
	struct held_fault *cause = held && died_of(held, exit) ? held : NULL;
	const struct trigger *ending = is_first ? ending_trigger(session, exit->status) : NULL;

	if (cause || is_crash_status(exit->status) || panics_ended_go_program(session, exit)) {
		struct trace_record_trigger crash = describe_crash(held, exit);
		bool fires = ending || session->settings.full_mode ||
			     settings_trigger(&session->settings, TRACE_TRIGGER_CRASH);
		bool is_child_kill = crash.signal == SIGKILL && !is_first;
		if (fires && is_child_kill && session->is_owned && session->output.fd >= 0)
			hold_kill(session, &crash);
		else if (fires)
			fire(session, &crash, "crash", exit->pid, cause && cause->has_rings ? &cause->rings : NULL);
		else if (!is_child_kill || !session->triggers.unsaved_crash.kind ||
			 session->triggers.unsaved_crash.signal == SIGKILL)
			session->triggers.unsaved_crash = crash;
	} else if (ending) {
		struct trace_record_trigger trigger = { .time = exit->time, .kind = ending->kind, .pid = exit->pid };
		if (WIFEXITED(exit->status) && exit_code_reports_kill(WEXITSTATUS(exit->status)))
			session_save_kill(session);
		else if (session->triggers.unsaved_crash.signal == SIGKILL)
			session->triggers.unsaved_crash.kind = 0;
		fire(session, &trigger, ending->text, 0, NULL);
	}
	/* This crash must not appear in the trace of the next command that joins the session. */
	if (is_first && !session->is_owned)
		session->triggers.unsaved_crash.kind = 0;
}

void session_on_exit(void *context, const struct process_exit *exit)
{
	struct session *session = context;
	session->source->type->drain(session->source, false);
	struct traced_process *process = sideband_store_process(&session->sideband, exit->pid);
	if (!process || TAKE_AND_SET(process->has_exit_status, true))
		return;

	struct process_exit timed = *exit;
	timed.time = exit->time ?: session_now(session);
	bool is_first = process->is_first;
	sideband_store_end(&session->sideband, process);
	state_save_soon(session); /* its children may live on */
	struct trace_record_exit record = { .time = timed.time, .pid = exit->pid, .status = exit->status };
	session_keep(session, TRACE_RECORD_EXIT, &record, sizeof(record), NULL, 0);

	struct held_fault *held = find_fault(session, exit->pid, 0);
	if (!session->triggers.has_timed_out)
		fire_on_exit(session, &timed, is_first, held);
	while ((held = find_fault(session, exit->pid, 0)))
		drop_fault(session, held);
}

void session_on_probe(void *context, const struct probe_hit *hit)
{
	struct session *session = context;
	if (!session->symbols.probes || hit->probe >= session->symbols.probes->count)
		return;
	if (session->symbols.probes->triggers[hit->probe] == PANIC_PROBE) {
		panics_on_hit(session, hit);
		return;
	}
	const struct trigger *cause = &session->settings.triggers.items[session->symbols.probes->triggers[hit->probe]];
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
	if (session->manager->crash_monitor)
		crash_monitor_flush(session->manager->crash_monitor);
	if (session->target.first_pid)
		session_on_exit(session, &(struct process_exit){ .pid = session->target.first_pid, .status = status });
}

void session_time_out(struct session *session)
{
	struct trace_record_trigger trigger = { .time = session_now(session),
						.kind = TRACE_TRIGGER_TIMEOUT,
						.pid = session->target.first_pid };
	if (session->target.first_pid && !TAKE_AND_SET(session->triggers.has_timed_out, true))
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
	if (r == 0 && adds_function && !session->target.is_idle) {
		session->source->type->drain(session->source, false);
		r = session_arm_probes(session, 0, NULL, error);
	}
	if (r < 0)
		settings_keep_triggers(&session->settings, old_count);
	return r;
}
