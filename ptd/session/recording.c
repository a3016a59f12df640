/* SPDX-License-Identifier: MIT */
#include "ptd/session/recording.h"

#include <sys/utsname.h>

#include "base/error.h"
#include "base/units.h"
#include "ptd/control/server.h"
#include "ptd/log.h"
#include "ptd/session/outlet.h"
#include "ptd/spool/followup.h"
#include "ptd/spool/spool.h"
#include "ptd/topdown/topdown.h"

enum {
	BACKLOG_BYTES = 64 * MIB,        /* past this the rings are left to fill */
	STREAM_BACKLOG_BYTES = 4 * MIB,  /* past this a stream's trace is dropped */
	BACKLOG_LIMIT_BYTES = 256 * MIB, /* sideband is never dropped, so past this the recording ends */
	MAX_RECORDINGS = 16,             /* of one session, at one time */
	INFO_MAX_BYTES = 32 * KIB,
	STREAM_PERIOD_MS = 200,
};

/* What a stream's reader has missed of one ring. */
struct ring_debt {
	bool was_seen;
	struct trace_record_loss loss; /* with no bytes when nothing */
};

struct recording {
	LIST_ENTRY(recording) link;
	struct daemon *daemon;
	struct session *session; /* NULL once it has been outlived */
	struct connection *client;
	struct outlet *outlet;
	bool is_live, is_stream;
	bool is_for_client; /* it goes to a waiting client's descriptor, so its pace is not the session's concern */
	uint64_t trace_bytes;
	VEC(struct ring_debt) rings;
	struct trace_record_trigger trigger;
	struct spool_draft draft; /* its fd is -1 unless it goes to the spool */
};

static struct recording *next_live(struct session *session, struct recording *after)
{
	struct recording *next = after ? LIST_NEXT(after, link) : LIST_FIRST(&session->daemon->recordings);
	while (next && (next->session != session || !next->is_live))
		next = LIST_NEXT(next, link);
	return next;
}

void recording_free(struct recording *recording)
{
	LIST_REMOVE(recording, link);
	outlet_free(recording->outlet);
	if (recording->draft.fd >= 0)
		spool_end(recording->daemon->spool, &recording->draft);
	VEC_FREE(&recording->rings);
	free(recording);
}
DEFINE_CLEANUP(struct recording *, recording_free)

void session_note_failure(struct session *session, int code, const struct ptbuf_error *error)
{
	log_line(LOG_ERR, "%s: %s", session->name, error->message);
	session->failure = code;
	session->failure_reason = *error;
}

static int commit(void *context, struct ptbuf_error *error)
{
	const struct recording *recording = context;
	return recording->draft.fd < 0 ? 0 : spool_commit(recording->daemon->spool, &recording->draft, error);
}

static void resume_draining(struct session *session)
{
	if (session && session->source)
		session->source->type->drain(session->source, false);
}

static void on_caught_up(void *context)
{
	resume_draining(((struct recording *)context)->session);
}

static void announce(struct recording *recording, struct session *session, uint64_t bytes)
{
	const struct trace_record_trigger *trigger =
		session->settings.full_mode ? &session->first_trigger : &recording->trigger;
	struct saved_trace trace = {
		.path = recording->draft.path,
		.session = session->name,
		.trigger = trigger->kind ? trigger_kind_name(trigger->kind) : "full",
		.unit = session->unit[0] ? session->unit : NULL,
		.pid = trigger->pid,
		.signal = trigger->signal,
		.wants_report = trigger->kind != 0,
	};
	log_line(LOG_INFO, "%s: saved %s (%s)", session->name, trace.path, format_size(bytes).text);
	free(TAKE_AND_SET(session->last_trace, strdup(trace.path)));
	if (!session->has_output)
		session->failure = 0;
	followups_add(recording->daemon->followups, &trace);
}

static void tell_of_failure(const struct recording *recording, const struct outlet_result *result)
{
	struct ptbuf_error reason = result->error;

	if (recording->draft.fd >= 0 && (result->code == -ENOSPC || result->code == -EDQUOT))
		error_describe(&reason, 0, "%s; make room in %s, or lower spool-max-size", result->error.message,
			       spool_path(recording->daemon->spool));
	if (recording->client)
		connection_refuse(recording->client, result->code, &reason);
	else if (!recording->is_for_client)
		session_note_failure(recording->session, result->code, &reason);
}

static void tell_of_success(struct recording *recording, const struct outlet_result *result)
{
	struct session *session = recording->session;
	struct message ok = message_new("type", "ok");

	if (result->warning.message[0] && recording->client)
		connection_notify(recording->client, result->warning.message);
	else if (result->warning.message[0] && session)
		sink_notice(session, "%s", result->warning.message);
	/* Only a client's own copy can outlive its session. */
	if (session && !recording->is_for_client) {
		if (recording->draft.fd >= 0)
			announce(recording, session, result->bytes);
		else if (!session->is_owned)
			log_line(LOG_INFO, "%s: saved %s (%s)", session->name, session->output_path,
				 format_size(result->bytes).text);
		if (!recording->client)
			session->saved_bytes = result->bytes;
	}

	put_number(ok.json, "bytes", result->bytes);
	put_text(ok.json, "name", session ? session->name : NULL);
	put_text(ok.json, "path", recording->draft.fd >= 0 ? recording->draft.path : NULL);
	connection_answer(recording->client, &ok);
}

static void on_done(void *context, const struct outlet_result *result)
{
	struct recording *recording = context;
	struct daemon *daemon = recording->daemon;
	struct session *session = recording->session;

	if (result->code < 0)
		tell_of_failure(recording, result);
	else
		tell_of_success(recording, result);
	recording_free(recording);

	resume_draining(session);
	if (session)
		session_settle(session);
	daemon_settle(daemon);
}

/* Leaves out what does not fit, such as the end of a very long command. */
static void add_fact(char *facts, size_t *size, const char *key, const char *value)
{
	if (value && *size + strlen(key) + strlen(value) + 2 <= INFO_MAX_BYTES)
		*size += sprintf(facts + *size, "%s=%s", key, value) + 1;
}

static void add_info(const struct session *session, struct batch *batch)
{
	const struct source *source = session->source;
	struct trace_record_info info = {
		.major = TRACE_VERSION_MAJOR,
		.minor = TRACE_VERSION_MINOR,
		.flags = (session->settings.full_mode ? 0 : TRACE_INFO_SNAPSHOT) |
			 (source->type->slows_target ? TRACE_INFO_SLOWED : 0),
		.start_realtime = session->start_realtime,
		.start_time = session->start_time,
		.cpu_family = source->cpu_family,
		.cpu_model = source->cpu_model,
		.cpu_stepping = source->cpu_stepping,
		.pid = session->first_pid,
	};
	char facts[INFO_MAX_BYTES];
	size_t size = 0;
	struct utsname machine;

	uname(&machine);
	add_fact(facts, &size, "source", source->type->name);
	add_fact(facts, &size, "event", source->event);
	add_fact(facts, &size, "filter", session->filter_text);
	add_fact(facts, &size, "session", session->daemon->is_private ? NULL : session->name);
	add_fact(facts, &size, "unit", session->unit[0] ? session->unit : NULL);
	add_fact(facts, &size, "host", machine.nodename);
	add_fact(facts, &size, "kernel", machine.release);
	add_fact(facts, &size, "recorder", PACKAGE_STRING);
	for (size_t i = 0; i < list_length(session->command); i++)
		add_fact(facts, &size, "arg", list_text(session->command, i));
	batch_add_private(batch, TRACE_RECORD_INFO, &info, sizeof(info), facts, size);
}

struct recording_plan {
	int fd;                /* -1 for the spool */
	const char *label;     /* in the name that it gets there */
	struct batch *history; /* what it starts with, which is taken; NULL for that of all processes */
	bool is_stream;
};

static int recording_new(struct session *session, const struct recording_plan *plan, struct recording **ret,
			 struct ptbuf_error *error)
{
	struct daemon *daemon = session->daemon;
	size_t count = 0;
	for (const struct recording *other = LIST_FIRST(&daemon->recordings); other; other = LIST_NEXT(other, link))
		count += other->session == session;
	if (count >= MAX_RECORDINGS)
		return FAIL(error, -EBUSY, "%zu traces of this session are still being written", count);
	if (plan->fd < 0 && !daemon->spool)
		return FAIL(error, -EINVAL, "a private ptd has no spool, so it needs an output");

	AUTO(recording_freep) struct recording *recording = malloc(sizeof(*recording));
	if (!recording)
		return FAIL_NO_MEMORY(error);
	*recording = (struct recording){
		.daemon = daemon, .session = session, .is_stream = plan->is_stream, .draft.fd = -1
	};
	LIST_INSERT_HEAD(&daemon->recordings, recording, link);

	int r = plan->fd >= 0 ? 0
			      : spool_begin(daemon->spool, session->name, plan->label, session->rights.uid,
					    &recording->draft, error);
	if (r < 0)
		return r;
	int fd = plan->fd >= 0 ? plan->fd : recording->draft.fd;
	struct outlet_hooks hooks = {
		.context = recording, .commit = commit, .caught_up = on_caught_up, .done = on_done
	};
	r = outlet_new(daemon->loop, fd, plan->is_stream ? TRACE_LAYOUT_PIPE : trace_layout_for(fd),
		       &session->source->setup, &hooks, &recording->outlet, error);
	if (r < 0)
		return r;

	struct batch opening = { 0 };
	add_info(session, &opening);
	if (plan->history)
		batch_move(&opening, plan->history);
	else
		history_replay(&session->history, 0, &opening);
	outlet_send(recording->outlet, &opening);
	*ret = TAKE(recording);
	return 0;
}

int recording_start_full(struct session *session, struct ptbuf_error *error)
{
	AUTO(closep) int fd = session_take_output(session);
	struct recording *recording;

	int r = recording_new(session, &(struct recording_plan){ .fd = fd, .label = "full" }, &recording, error);
	if (r == 0)
		recording->is_live = true;
	return r;
}

/* A quiet program would take long to reach its rings' watermark. */
static int on_stream_timer(sd_event_source *timer, UNUSED uint64_t time, void *context)
{
	struct session *session = context;
	resume_draining(session);
	for (struct recording *recording = NULL; (recording = next_live(session, recording));) {
		if (recording->is_stream) {
			sd_event_source_set_time_relative(timer, STREAM_PERIOD_MS * NS_PER_MS / NS_PER_US);
			return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
		}
	}
	return 0;
}

int recording_start_stream(struct session *session, int fd, struct connection *client, struct ptbuf_error *error)
{
	struct recording *recording;
	int r = recording_new(session, &(struct recording_plan){ .fd = fd, .is_stream = true }, &recording, error);
	if (r < 0)
		return r;
	recording->is_live = recording->is_for_client = true;
	recording->client = client;
	if (session->source->type->request_psb)
		session->source->type->request_psb(session->source);
	session->stream_timer = sd_event_source_disable_unref(session->stream_timer);
	sd_event_add_time_relative(session->daemon->loop, &session->stream_timer, CLOCK_MONOTONIC, 0, 1,
				   on_stream_timer, session);
	return 0;
}

void recording_replay_history(const struct session *session, const struct batch *contents, pid_t pid, struct batch *ret)
{
	/* A CPU's ring holds other processes too, and without their mappings it would not decode. */
	for (size_t i = 0; i < contents->parcels.count; i++)
		if (contents->parcels.items[i].kind == PARCEL_PIECE && contents->parcels.items[i].piece.tid < 0)
			pid = 0;
	history_replay(&session->history, pid, ret);
}

int recording_start_snapshot(struct session *session, const struct snapshot_order *order, struct ptbuf_error *error)
{
	AUTO(batch_clear) struct batch history = { 0 };
	struct recording_plan plan = { .fd = order->fd,
				       .label = trigger_kind_name(order->trigger->kind),
				       .history = order->history ?: &history };
	struct recording *recording;

	if (!order->history)
		recording_replay_history(session, order->contents, order->pid, &history);
	VEC_FOREACH(parcel, &order->contents->parcels)
		session->counts.bytes += trace_piece_size(&parcel->piece);
	int r = recording_new(session, &plan, &recording, error);
	if (r < 0)
		return r;
	recording->trigger = *order->trigger;
	recording->client = order->client;
	recording->is_for_client = order->client && order->fd >= 0;
	topdown_add_records(session->request.topdown, order->contents);
	outlet_send(recording->outlet, order->contents);
	outlet_finish(recording->outlet);
	session->counts.snapshots++;
	return 0;
}

static void add_loss(struct batch *batch, const struct trace_record_loss *loss)
{
	batch_add_private(batch, TRACE_RECORD_LOSS, loss, sizeof(*loss), NULL, 0);
}

static void finish(struct recording *recording)
{
	struct batch debts = { 0 };
	VEC_FOREACH(ring, &recording->rings)
		if (ring->loss.bytes > 0)
			add_loss(&debts, &ring->loss);
	topdown_add_records(recording->session->request.topdown, &debts);
	outlet_send(recording->outlet, &debts);
	outlet_finish(recording->outlet);
	recording->is_live = false;
}

void recordings_add(struct session *session, const struct perf_event_header *record, struct mapped_file *file)
{
	for (struct recording *recording = NULL; (recording = next_live(session, recording));) {
		struct batch batch = { 0 };
		if (file)
			batch_add_image(&batch, file);
		batch_add_record(&batch, record);
		outlet_send(recording->outlet, &batch);
		if (outlet_is_behind(recording->outlet, BACKLOG_LIMIT_BYTES)) {
			sink_notice(session, "a trace ends early, since its reader or disk has stopped taking it");
			finish(recording);
		}
	}
}

/* Adds the loss that a stream's reader must hear of before this piece. False when it is to miss this one too. */
static bool settle_debt(struct recording *recording, const struct trace_piece *piece, struct batch *batch)
{
	while (recording->rings.count <= piece->ring)
		if (!VEC_PUSH(&recording->rings, (struct ring_debt){ 0 }))
			return true;
	struct ring_debt *ring = &recording->rings.items[piece->ring];
	struct trace_record_loss loss = { .ring = piece->ring,
					  .tid = piece->tid,
					  .cpu = piece->cpu,
					  .cause = TRACE_LOSS_SLOW_READER,
					  .position = piece->position,
					  .time = session_now(recording->session),
					  .bytes = ring->loss.bytes };

	if (outlet_is_behind(recording->outlet, STREAM_BACKLOG_BYTES)) {
		recording->session->counts.losses += loss.bytes == 0;
		loss.position += trace_piece_size(piece);
		loss.bytes += trace_piece_size(piece);
		ring->loss = loss;
		return false;
	}
	if (loss.bytes > 0)
		add_loss(batch, &loss);
	else if (!ring->was_seen && piece->position > 0)
		add_loss(batch, &(struct trace_record_loss){ piece->ring, piece->tid, piece->cpu,
							     TRACE_LOSS_OVERWRITTEN, .position = piece->position });
	*ring = (struct ring_debt){ .was_seen = true };
	return true;
}

static void send_piece(struct recording *recording, const struct trace_piece *piece)
{
	uint64_t spool_limit = recording->daemon->config.spool_max_size;
	struct batch batch = { 0 };

	if (recording->is_stream && !settle_debt(recording, piece, &batch))
		return;
	recording->trace_bytes += trace_piece_size(piece);
	if (recording->draft.fd >= 0 && spool_limit && recording->trace_bytes > spool_limit / 2) {
		sink_notice(recording->session,
			    "the trace ends here, at half of spool-max-size; one written with -o has no limit");
		finish(recording);
		return;
	}
	batch_add_piece(&batch, piece);
	outlet_send(recording->outlet, &batch);
}

bool sink_trace(struct session *session, const struct trace_piece *piece)
{
	if (session->snapshot) {
		batch_add_piece(session->snapshot, piece);
		return true;
	}
	for (struct recording *recording = NULL;
	     !session->is_last_drain && (recording = next_live(session, recording));)
		if (!recording->is_stream && outlet_is_behind(recording->outlet, BACKLOG_BYTES))
			return false;
	for (struct recording *recording = NULL; (recording = next_live(session, recording));)
		send_piece(recording, piece);
	session->counts.bytes += trace_piece_size(piece);
	return true;
}

void sink_loss(struct session *session, const struct trace_record_loss *loss)
{
	session->counts.losses += loss->cause != TRACE_LOSS_OVERWRITTEN;
	if (session->snapshot)
		add_loss(session->snapshot, loss);
	for (struct recording *recording = NULL; (recording = next_live(session, recording));) {
		struct batch batch = { 0 };
		bool is_missed_anyway =
			loss->ring < recording->rings.count && recording->rings.items[loss->ring].loss.bytes > 0;
		if (!is_missed_anyway || loss->cause == TRACE_LOSS_SIDEBAND)
			add_loss(&batch, loss);
		outlet_send(recording->outlet, &batch);
	}
}

void sink_round(struct session *session)
{
	for (struct recording *recording = NULL; (recording = next_live(session, recording));) {
		struct batch batch = { 0 };
		if (!recording->is_stream || outlet_is_behind(recording->outlet, STREAM_BACKLOG_BYTES))
			continue;
		batch_add_round(&batch);
		outlet_send(recording->outlet, &batch);
	}
}

void recordings_finish(struct session *session)
{
	for (struct recording *recording = NULL; (recording = next_live(session, recording));)
		finish(recording);
}

bool recordings_are_saving(const struct session *session)
{
	for (const struct recording *recording = LIST_FIRST(&session->daemon->recordings); recording;
	     recording = LIST_NEXT(recording, link))
		if (recording->session == session && !recording->is_for_client)
			return true;
	return false;
}

void recordings_forget_session(const struct session *session)
{
	for (struct recording *recording = LIST_FIRST(&session->daemon->recordings), *next; recording;
	     recording = next) {
		next = LIST_NEXT(recording, link);
		if (recording->session == session && recording->is_for_client)
			recording->session = NULL;
		else if (recording->session == session)
			recording_free(recording);
	}
}

/* A trace for the spool is still wanted; one for the client's own descriptor is not. */
void recordings_forget_client(struct daemon *daemon, const struct connection *client)
{
	for (struct recording *recording = LIST_FIRST(&daemon->recordings); recording;
	     recording = LIST_NEXT(recording, link)) {
		if (recording->client != client)
			continue;
		recording->client = NULL;
		if (recording->is_for_client) {
			recording->is_live = false;
			outlet_abandon(recording->outlet);
		}
	}
}
