/* SPDX-License-Identifier: MIT */
#include "ptd/session/traces.h"

#include <sys/utsname.h>

#include "base/error.h"
#include "base/units.h"
#include "ptd/recording/recording.h"
#include "ptd/recording/synthesis.h"
#include "ptd/session/session.h"
#include "ptd/system/log.h"
#include "ptd/system/replacement.h"
#include "ptd/topdown/topdown.h"

enum {
	MAX_TRACES = 16, /* that one session writes at one time */
	INFO_MAX_BYTES = 32 * KIB,
	STREAM_PERIOD_MS = 200,
};

/* A recording, and whom it is for. */
struct open_trace {
	LIST_ENTRY(open_trace) link;
	struct session_manager *manager;
	struct session *session;       /* NULL once that is freed, which only a trace that `is_for_client` survives */
	struct session_client *client; /* waits for it to be whole; or NULL */
	struct recording *recording;
	struct replacement *replacement; /* when it is to take the place of an older file */
	bool is_live; /* it takes what the source hands over: a full-mode trace or a stream that is not finished */
	bool is_stream;
	bool is_for_client; /* it goes to that client's descriptor, so stopping the session does not wait for it */
	struct trace_record_trigger trigger;
};

static struct open_trace *next_live(struct session *session, struct open_trace *after)
{
	struct open_trace *next = after ? LIST_NEXT(after, link) : LIST_FIRST(&session->manager->open_traces);
	while (next && (next->session != session || !next->is_live))
		next = LIST_NEXT(next, link);
	return next;
}

void open_trace_free(struct open_trace *trace)
{
	LIST_REMOVE(trace, link);
	recording_free(trace->recording);
	replacement_free(trace->replacement);
	free(trace);
}
DEFINE_CLEANUP(struct open_trace *, open_trace_free)

void session_note_failure(struct session *session, int code, const struct ptbuf_error *error)
{
	log_line(LOG_ERR, "%s: %s", session->name, error->message);
	session->traces.failure = code;
	session->traces.failure_reason = *error;
}

static void resume_draining(struct session *session)
{
	if (session && session->source)
		session->source->type->drain(session->source, false);
}

static void on_caught_up(void *context)
{
	resume_draining(((struct open_trace *)context)->session);
}

struct saved_trace session_describe_trace(const struct session *session, const struct trace_record_trigger *trigger,
					  const char *path)
{
	return (struct saved_trace){
		.path = path,
		.session = session->name,
		.trigger = trigger->kind ? trigger_kind_name(trigger->kind) : "full",
		.unit = session->target.unit[0] ? session->target.unit : NULL,
		.pid = trigger->pid,
		.signal = trigger->signal,
		.wants_report = trigger->kind != 0,
	};
}

void session_announce_trace(struct session *session, const struct saved_trace *trace, uint64_t bytes)
{
	log_line(LOG_INFO, "%s: saved %s (%s)", session->name, trace->path, format_size(bytes).text);
	free(TAKE_AND_SET(session->traces.last_path, strdup(trace->path)));
	if (!session->output.is_set)
		session->traces.failure = 0;
	save_hooks_add(session->manager->save_hooks, trace);
}

static void announce_in_spool(const struct open_trace *trace, const char *path, uint64_t bytes)
{
	struct session *session = trace->session;
	struct saved_trace saved = session_describe_trace(
		session, session->settings.full_mode ? &session->triggers.first : &trace->trigger, path);
	session_announce_trace(session, &saved, bytes);
}

static void tell_of_success(const struct open_trace *trace, const struct writer_thread_result *result)
{
	struct session *session = trace->session;
	struct session_client *client = trace->client;
	const char *path = recording_spool_path(trace->recording);

	if (result->warning.message[0] && client)
		client->ops->notice(client, result->warning.message);
	else if (result->warning.message[0] && session)
		session_on_notice(session, result->warning.message);
	if (session && !trace->is_for_client) {
		if (path)
			announce_in_spool(trace, path, result->bytes);
		else if (!session->is_owned)
			log_line(LOG_INFO, "%s: saved %s (%s)", session->name, session->output.path,
				 format_size(result->bytes).text);
		if (!client)
			session->traces.saved_bytes = result->bytes;
	}
	if (client)
		client->ops->saved(client, session ? session->name : NULL, path, result->bytes);
}

static void on_done(void *context, const struct writer_thread_result *written)
{
	struct writer_thread_result outcome = *written, *result = &outcome;
	struct open_trace *trace = context;
	struct session_manager *manager = trace->manager;
	struct session *session = trace->session;

	if (result->code >= 0 && trace->replacement)
		result->code = replacement_commit(trace->replacement, &result->error);
	if (result->code >= 0)
		tell_of_success(trace, result);
	else if (trace->client)
		trace->client->ops->failed(trace->client, result->code, &result->error);
	else if (!trace->is_for_client)
		session_note_failure(session, result->code, &result->error);
	open_trace_free(trace);

	resume_draining(session);
	if (session) {
		limit_on_trace_done(session);
		session_free_if_done(session);
	}
	manager_exit_if_done(manager);
}

/* Leaves out what does not fit, such as the end of a very long command. */
static void add_fact(char *facts, size_t *size, const char *key, const char *value)
{
	if (value && *size + strlen(key) + strlen(value) + 2 <= INFO_MAX_BYTES)
		*size += sprintf(facts + *size, "%s=%s", key, value) + 1;
}

static void add_info(const struct session *session, struct record_queue *queue)
{
	const struct source *source = session->source;
	struct trace_record_info info = {
		.major = TRACE_VERSION_MAJOR,
		.minor = TRACE_VERSION_MINOR,
		.flags = (session->settings.full_mode ? 0 : TRACE_INFO_SNAPSHOT) |
			 (source->type->slows_target ? TRACE_INFO_SLOWED : 0),
		.start_realtime = session->target.start_realtime,
		.start_time = session->target.start_time,
		.cpu_family = source->cpu_family,
		.cpu_model = source->cpu_model,
		.cpu_stepping = source->cpu_stepping,
		.pid = session->target.first_pid,
	};
	char facts[INFO_MAX_BYTES];
	size_t size = 0;
	struct utsname machine;

	uname(&machine);
	add_fact(facts, &size, "source", source->type->name);
	add_fact(facts, &size, "event", source->event);
	add_fact(facts, &size, "filter", session->symbols.filter_text);
	add_fact(facts, &size, "session", session->manager->is_private ? NULL : session->name);
	add_fact(facts, &size, "unit", session->target.unit[0] ? session->target.unit : NULL);
	add_fact(facts, &size, "host", machine.nodename);
	add_fact(facts, &size, "kernel", machine.release);
	add_fact(facts, &size, "recorder", PACKAGE_STRING);
	for (size_t i = 0; i < list_length(session->target.command); i++)
		add_fact(facts, &size, "arg", list_text(session->target.command, i));
	record_queue_add_private(queue, TRACE_RECORD_INFO, &info, sizeof(info), facts, size);
}

static void add_topdown(const struct topdown *topdown, struct record_queue *queue)
{
	for (size_t i = 0; i < topdown_pmu_count(topdown); i++) {
		struct trace_record_topdown totals;
		const char *pmu = topdown_read(topdown, i, &totals);
		record_queue_add_private(queue, TRACE_RECORD_TOPDOWN, &totals, sizeof(totals), pmu, strlen(pmu) + 1);
	}
}

struct trace_plan {
	int fd;              /* -1 for the spool */
	const char *trigger; /* for its name in the spool */
	struct record_queue
		*sideband; /* the records that it starts with, which are taken; NULL for those of all processes */
	bool is_stream;
};

static int start_trace(struct session *session, const struct trace_plan *plan, struct open_trace **ret,
		       struct ptbuf_error *error)
{
	struct session_manager *manager = session->manager;
	AUTO(replacement_freep) struct replacement *replacement = TAKE(session->output.replacement);
	size_t count = 0;
	for (const struct open_trace *other = LIST_FIRST(&manager->open_traces); other; other = LIST_NEXT(other, link))
		count += other->session == session;
	if (count >= MAX_TRACES)
		return FAIL(error, -EBUSY, "%zu traces of this session are still being written", count);
	if (plan->fd < 0 && !manager->spool)
		return FAIL(error, -EINVAL, "a private ptd has no spool, so it needs an output");

	AUTO(open_trace_freep) struct open_trace *trace = malloc(sizeof(*trace));
	if (!trace)
		return FAIL_NO_MEMORY(error);
	*trace = (struct open_trace){ .manager = manager, .session = session, .is_stream = plan->is_stream };
	LIST_INSERT_HEAD(&manager->open_traces, trace, link);
	trace->replacement = TAKE(replacement);

	struct recording_options options = {
		.fd = plan->fd,
		.spool = manager->spool,
		.session = session->name,
		.trigger = plan->trigger,
		.owner = session->rights.uid,
		.is_stream = plan->is_stream,
		.setup = &session->source->setup,
		.context = trace,
		.caught_up = on_caught_up,
		.done = on_done,
	};
	int r = recording_new(manager->loop, &options, &trace->recording, error);
	if (r < 0)
		return r;

	struct record_queue opening = { 0 };
	add_info(session, &opening);
	if (plan->sideband)
		record_queue_move(&opening, plan->sideband);
	else
		synthesize_sideband(&session->sideband, NULL, 0, &opening);
	recording_add(trace->recording, &opening);
	*ret = TAKE(trace);
	return 0;
}

static void finish(struct open_trace *trace)
{
	struct record_queue last = { 0 };
	add_topdown(trace->session->request.topdown, &last);
	recording_finish(trace->recording, &last);
	trace->is_live = false;
}

int session_start_full(struct session *session, struct ptbuf_error *error)
{
	AUTO(closep) int fd = session_take_output(session);
	struct open_trace *trace;

	int r = start_trace(session, &(struct trace_plan){ .fd = fd, .trigger = "full" }, &trace, error);
	if (r < 0)
		return r;
	trace->is_live = true;

	/* A full-mode trace gets its name now, so that it is there even if ptd is killed. */
	AUTO(replacement_freep) struct replacement *replacement = TAKE(trace->replacement);
	return replacement ? replacement_commit(replacement, error) : 0;
}

/* A quiet program would take long to reach its rings' watermark. */
static int on_stream_timer(sd_event_source *timer, UNUSED uint64_t time, void *context)
{
	struct session *session = context;
	resume_draining(session);
	for (struct open_trace *trace = NULL; (trace = next_live(session, trace));) {
		if (trace->is_stream) {
			sd_event_source_set_time_relative(timer, STREAM_PERIOD_MS * NS_PER_MS / NS_PER_US);
			return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
		}
	}
	return 0;
}

int session_start_stream(struct session *session, int fd, struct session_client *client, struct ptbuf_error *error)
{
	struct open_trace *trace;
	int r = start_trace(session, &(struct trace_plan){ .fd = fd, .is_stream = true }, &trace, error);
	if (r < 0)
		return r;
	trace->is_live = trace->is_for_client = true;
	trace->client = client;
	if (session->source->type->request_psb)
		session->source->type->request_psb(session->source);
	session->traces.stream_timer = sd_event_source_disable_unref(session->traces.stream_timer);
	sd_event_add_time_relative(session->manager->loop, &session->traces.stream_timer, CLOCK_MONOTONIC, 0, 1,
				   on_stream_timer, session);
	return 0;
}

int session_copy_rings(struct session *session, const struct source_snapshot *which, struct record_queue *ret,
		       struct ptbuf_error *error)
{
	session->traces.snapshot = ret;
	int r = session->source->type->snapshot(session->source, which, error);
	session->traces.snapshot = NULL;
	return r;
}

void session_synthesize_sideband(const struct session *session, struct record_queue *contents, pid_t pid,
				 struct record_queue *ret)
{
	synthesize_sideband(&session->sideband, contents, pid, ret);
}

int session_start_snapshot(struct session *session, const struct snapshot_order *order, const char **ret_path,
			   struct ptbuf_error *error)
{
	AUTO(record_queue_clear) struct record_queue sideband = { 0 };
	struct trace_plan plan = { .fd = order->fd,
				   .trigger = trigger_kind_name(order->trigger->kind),
				   .sideband = order->sideband ?: &sideband };
	struct open_trace *trace;

	if (!order->sideband)
		session_synthesize_sideband(session, order->contents, order->pid, &sideband);
	VEC_FOREACH(entry, &order->contents->entries)
		session->traces.counts.bytes += trace_piece_size(&entry->piece);
	int r = start_trace(session, &plan, &trace, error);
	if (r < 0)
		return r;
	trace->trigger = *order->trigger;
	trace->client = order->client;
	trace->is_for_client = order->client && order->fd >= 0;
	add_topdown(session->request.topdown, order->contents);
	recording_finish(trace->recording, order->contents);
	session->traces.counts.snapshots++;
	if (ret_path)
		*ret_path = recording_spool_path(trace->recording);
	return 0;
}

void session_add_to_traces(struct session *session, const struct perf_event_header *record, struct mapped_file *file)
{
	for (struct open_trace *trace = NULL; (trace = next_live(session, trace));) {
		if (!recording_add_sideband(trace->recording, record, file)) {
			session_on_notice(session,
					  "a trace ends early, since its reader or disk has stopped taking it");
			finish(trace);
		}
	}
}

static void add_piece(struct open_trace *trace, const struct trace_piece *piece)
{
	struct session *session = trace->session;
	uint64_t now = trace->is_stream ? session_now(session) : 0;

	enum piece_outcome outcome =
		recording_add_piece(trace->recording, piece, now, trace->manager->config.spool_max_size);
	session->traces.counts.losses += outcome == PIECE_STARTS_LOSS;
	if (outcome == PIECE_OVER_LIMIT) {
		session_on_notice(session,
				  "the trace ends here, at half of spool-max-size; one written with -o has no limit");
		finish(trace);
	}
}

bool session_on_trace(void *context, const struct trace_piece *piece)
{
	struct session *session = context;
	if (session->traces.snapshot) {
		record_queue_add_piece(session->traces.snapshot, piece);
		return true;
	}
	for (struct open_trace *trace = NULL; !session->traces.is_last_drain && (trace = next_live(session, trace));)
		if (recording_is_behind(trace->recording))
			return false;
	for (struct open_trace *trace = NULL; (trace = next_live(session, trace));)
		add_piece(trace, piece);
	session->traces.counts.bytes += trace_piece_size(piece);
	return true;
}

void session_on_loss(void *context, const struct trace_record_loss *loss)
{
	struct session *session = context;
	session->traces.counts.losses += loss->cause != TRACE_LOSS_OVERWRITTEN;
	if (loss->cause == TRACE_LOSS_NO_RING) {
		session_keep(session, TRACE_RECORD_LOSS, loss, sizeof(*loss), NULL, 0);
		return;
	}
	if (session->traces.snapshot)
		record_queue_add_loss(session->traces.snapshot, loss);
	for (struct open_trace *trace = NULL; (trace = next_live(session, trace));)
		recording_add_loss(trace->recording, loss);
}

void session_on_round(void *context)
{
	for (struct open_trace *trace = NULL; (trace = next_live(context, trace));)
		recording_end_round(trace->recording);
}

void session_drain_last(struct session *session)
{
	session->traces.is_last_drain = true;
	session->source->type->drain(session->source, true);
}

void session_finish_traces(struct session *session)
{
	session->traces.stream_timer = sd_event_source_disable_unref(session->traces.stream_timer);
	for (struct open_trace *trace = NULL; (trace = next_live(session, trace));)
		finish(trace);
}

bool session_is_saving(const struct session *session)
{
	for (const struct open_trace *trace = LIST_FIRST(&session->manager->open_traces); trace;
	     trace = LIST_NEXT(trace, link))
		if (trace->session == session && !trace->is_for_client)
			return true;
	return !LIST_EMPTY(&session->limit.candidates);
}

bool session_is_saving_up_to(const struct session *session, uint64_t time)
{
	for (const struct open_trace *trace = LIST_FIRST(&session->manager->open_traces); trace;
	     trace = LIST_NEXT(trace, link))
		if (trace->session == session && !trace->is_for_client && trace->trigger.kind &&
		    trace->trigger.time <= time)
			return true;
	return false;
}

void session_traces_clear(struct session *session)
{
	for (struct open_trace *trace = LIST_FIRST(&session->manager->open_traces), *next; trace; trace = next) {
		next = LIST_NEXT(trace, link);
		if (trace->session == session && trace->is_for_client)
			trace->session = NULL;
		else if (trace->session == session)
			open_trace_free(trace);
	}
	sd_event_source_disable_unref(session->traces.stream_timer);
	free(session->traces.last_path);
}

void open_traces_forget_client(struct session_manager *manager, const struct session_client *client)
{
	for (struct open_trace *trace = LIST_FIRST(&manager->open_traces); trace; trace = LIST_NEXT(trace, link)) {
		if (trace->client != client)
			continue;
		trace->client = NULL;
		if (trace->is_for_client) {
			trace->is_live = false;
			recording_abandon(trace->recording);
		}
	}
}
