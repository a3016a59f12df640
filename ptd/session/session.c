/* SPDX-License-Identifier: MIT */
#include "ptd/session/session.h"

#include <stdarg.h>
#include <time.h>

#include "base/error.h"
#include "base/units.h"
#include "ptd/control/server.h"
#include "ptd/log.h"
#include "ptd/process.h"
#include "ptd/session/recording.h"
#include "ptd/topdown/topdown.h"

enum {
	DEFAULT_USER_SESSION_MEMORY = 64 * MIB,
	NOTICES_PER_MINUTE = 20,
	MAX_SURVIVORS = 64,
};

bool session_is_visible(const struct session *session, const struct rights *rights)
{
	return !session->is_stopping && rights_cover(rights, session->rights.uid);
}

struct session *session_find(struct daemon *daemon, const char *name, const struct rights *rights)
{
	struct session *found = NULL;
	for (struct session *session = TAILQ_FIRST(&daemon->sessions); session; session = TAILQ_NEXT(session, link))
		if (session_is_visible(session, rights) && strcmp(session->name, name) == 0 &&
		    (!found || session->rights.uid == rights->uid))
			found = session;
	return found;
}

/* An ordinary user's session is charged for all the ring memory that it may come to use. */
static int apply_user_limits(struct session *session, struct ptbuf_error *error)
{
	const struct config *config = &session->daemon->config;
	const struct settings *settings = &session->settings;
	uint64_t count = 0, used = 0;

	if (settings_have_target(settings) && !settings->pid)
		return FAIL(error, -EPERM, "only root may trace a unit, a cgroup or CPUs: use --pid, or ptctl exec");
	for (const struct session *other = TAILQ_FIRST(&session->daemon->sessions); other;
	     other = TAILQ_NEXT(other, link)) {
		if (other != session && other->rights.uid == session->rights.uid) {
			count++;
			used += other->request.memory_bytes;
		}
	}
	if (count >= config->user_sessions)
		return FAIL(error, -EDQUOT, "you have %s sessions, which is ptd's user-sessions limit: stop one",
			    format_count(count).text);

	uint64_t left = config->user_memory - MIN(used, config->user_memory);
	uint64_t wanted =
		settings->memory_bytes ?: MAX(MIN(DEFAULT_USER_SESSION_MEMORY, left), MAX(settings->ring_bytes, MIB));
	if (wanted > left)
		return FAIL(error, -EDQUOT,
			    "the rings need %s, but %s is left of ptd's user-memory limit: lower --size or --memory, "
			    "or stop a session",
			    format_size(wanted).text, format_size(left).text);
	session->request.memory_bytes = wanted;
	return 0;
}

static void fill_request(struct session *session)
{
	struct settings *settings = &session->settings;
	session->request = (struct source_request){
		.scope = settings->cgroup             ? SOURCE_SCOPE_CGROUP
			 : CPU_COUNT(&settings->cpus) ? SOURCE_SCOPE_CPUS
						      : SOURCE_SCOPE_PROCESSES,
		.cgroup_fd = -1,
		.cpus = settings->cpus,
		.snapshot_mode = !settings->full_mode,
		.wants_crashes = true, /* a trigger for them can be added at any time */
		.user_only = !session->rights.is_admin,
		.uid = session->rights.uid,
		.ring_bytes = settings->ring_bytes,
		.memory_bytes = settings->memory_bytes,
		.aux_sample_bytes = settings->aux_sample_bytes,
		.event = settings->event,
		.only = settings->only[0] ? settings->only : NULL,
		.skip = settings->skip[0] ? settings->skip : NULL,
	};
}

int session_new(struct daemon *daemon, const char *name, const struct rights *owner, const struct json_object *settings,
		struct session **ret, struct ptbuf_error *error)
{
	int r = check_session_name(name, error);
	if (r < 0)
		return r;
	const struct session *namesake = session_find(daemon, name, owner);
	if (namesake && namesake->rights.uid == owner->uid)
		return FAIL(error, -EEXIST,
			    "there is a session '%s' already: choose another name, or first: ptctl stop %s", name,
			    name);

	AUTO(session_freep) struct session *session = calloc(1, sizeof(*session));
	if (!session)
		return FAIL_NO_MEMORY(error);
	TAILQ_INSERT_TAIL(&daemon->sessions, session, link);
	session->daemon = daemon;
	session->rights = *owner;
	session->output_fd = session->request.cgroup_fd = -1;
	session->is_idle = true;
	snprintf(session->name, sizeof(session->name), "%s", name);

	r = settings_read(&session->settings, settings, error);
	if (r == 0 && !session->settings.full_mode && session->settings.triggers.count == 0)
		r = settings_add_trigger(&session->settings, "crash", error);
	if (r < 0)
		return r;
	fill_request(session);
	if (session->settings.topdown && (r = topdown_new(NULL, &session->request.topdown, error)) < 0)
		return r;
	if (!owner->is_admin && (r = apply_user_limits(session, error)) < 0)
		return r;
	*ret = TAKE(session);
	return 0;
}

void session_free(struct session *session)
{
	session_detach(session);
	recordings_forget_session(session);
	TAILQ_REMOVE(&session->daemon->sessions, session, link);
	history_clear(&session->history);
	topdown_free(session->request.topdown);
	filters_free(session->filters);
	probes_free(session->probes);
	settings_clear(&session->settings);
	json_object_put(session->configuration);
	json_object_put(session->command);
	closep(&session->output_fd);
	closep(&session->request.cgroup_fd);
	free(session->filter_text);
	free(session->last_trace);
	free(session);
}

static void list_survivors(const struct session *session, struct json_object *reply)
{
	size_t count = 0;

	put_member(reply, "survivors", json_object_new_array());
	for (const struct traced_process *process = session->history.processes; process; process = process->hh.next) {
		if (process->has_ended || count == MAX_SURVIVORS || !process_is_alive(process->pid))
			continue;
		struct json_object *item = json_object_new_object();
		put_number(item, "pid", process->pid);
		put_untrusted(item, "comm", process->comm);
		count += put_item(reply, "survivors", item);
	}
}

void session_stop(struct session *session, struct connection *client)
{
	if (session->is_stopping)
		return;
	if (session->source) {
		session->is_last_drain = true;
		session->source->type->drain(session->source, true);
	}
	session_save_kill(session);
	session->is_stopping = true;
	session->stopper = client;
	session_detach(session);
	recordings_finish(session);
	session_settle(session);
}

static void answer_stop(struct session *session)
{
	if (session->failure && (session->has_output || session->settings.full_mode)) {
		connection_refuse(session->stopper, session->failure, &session->failure_reason);
		return;
	}
	struct message ok = message_new("type", "ok");
	put_text(ok.json, "name", session->name);
	put_flag(ok.json, "saved", session->has_output && session->saved_bytes > 0);
	put_number(ok.json, "bytes", session->saved_bytes);
	put_number(ok.json, "losses", session->counts.losses);
	if (session->first_trigger.kind)
		put_text(ok.json, "trigger", trigger_kind_name(session->first_trigger.kind));
	if (session->settings.full_mode)
		put_text(ok.json, "path", session->last_trace);
	list_survivors(session, ok.json);
	connection_answer(session->stopper, &ok);
}

void session_settle(struct session *session)
{
	if (!session->is_stopping || recordings_are_saving(session))
		return;
	answer_stop(session);
	session_free(session);
}

void sessions_forget_client(struct daemon *daemon, const struct connection *client)
{
	for (struct session *session = TAILQ_FIRST(&daemon->sessions), *next; session; session = next) {
		next = TAILQ_NEXT(session, link);
		if (session->stopper == client)
			session->stopper = NULL;
		if (session->listener == client) {
			session->listener = NULL;
			session_stop(session, NULL);
		}
	}
}

uint64_t session_now(struct session *session)
{
	return session->source ? session->source->type->now(session->source) : 0;
}

bool rate_allows(struct rate *rate, uint64_t burst, uint64_t interval)
{
	struct timespec clock;
	clock_gettime(CLOCK_MONOTONIC, &clock);
	uint64_t now = clock.tv_sec * NS_PER_S + clock.tv_nsec;

	if (rate->count == 0 || now - rate->start >= interval)
		*rate = (struct rate){ .start = now };
	return burst == 0 || ++rate->count <= burst;
}

void sink_notice(struct session *session, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	if (!rate_allows(&session->notice_rate, NOTICES_PER_MINUTE, 60 * NS_PER_S))
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_line(LOG_NOTICE, "%s: %s", session->name, text);
	connection_notify(session->listener, text);
}

void sink_short_of_memory(struct session *session)
{
	char commands[512] = "";
	size_t length = 0;

	for (const struct session *other = TAILQ_FIRST(&session->daemon->sessions); other;
	     other = TAILQ_NEXT(other, link)) {
		bool has_ended = other->is_idle && other->first_pid && !other->is_owned && !other->unit[0];
		if (other != session && has_ended && session_is_visible(other, &session->rights) &&
		    !other->source->type->slows_target && length + SESSION_NAME_MAX + 16 < sizeof(commands))
			length += sprintf(commands + length, "%sptctl stop %s", length ? "; " : "", other->name);
	}
	if (length)
		sink_notice(session, "sessions whose processes have ended still hold locked memory; to free it: %s",
			    commands);
}

void sink_idle(struct session *session)
{
	session->is_idle = true;
}

bool sink_may_trace(struct session *session, pid_t pid)
{
	return rights_check_process(&session->rights, pid, NULL) == 0;
}
