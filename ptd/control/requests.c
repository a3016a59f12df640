/* SPDX-License-Identifier: MIT */
#include "ptd/control/requests.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/process.h"
#include "ptd/session/resume.h"
#include "ptd/session/session.h"

/* Someone outside the group may still join a session that the config gives to them. */
static int check_admission(const struct exchange *exchange, struct ptbuf_error *error)
{
	const struct rights *rights = &exchange->connection->rights;
	struct session_manager *manager = exchange->connection->manager;
	const struct json_object *request = exchange->request->json;

	if (manager->is_closing)
		return FAIL(error, -ESHUTDOWN, "ptd is shutting down");
	if (rights->is_admin)
		return 0;
	if (geteuid() != 0)
		return FAIL(error, -EPERM, "this ptd serves only the user who started it");
	if (rights_in_group(rights, manager->config.group))
		return 0;

	const struct session *session = session_find(manager, get_text(request, "name") ?: "", rights);
	if (session && session->configuration && get_flag(request, "join") &&
	    strcmp(get_text(request, "request"), "start") == 0)
		return 0;
	return FAIL(error, -EPERM, "only root and members of the group '%s' may use ptd", manager->config.group);
}

static int output_fd(const struct exchange *exchange, struct ptbuf_error *error)
{
	struct stat status;
	int fd = message_fd(exchange->request, "output");
	int flags = fcntl(fd, F_GETFL);
	if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY || fstat(fd, &status) < 0)
		return FAIL(error, -EBADF, "the request needs a descriptor named output, open for writing");

	/* ptd writes with its own privileges: a driver may heed them, and a setuid bit would outlast the write. */
	bool is_plain = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) ||
			(S_ISREG(status.st_mode) && !(status.st_mode & (S_ISUID | S_ISGID)));
	if (!is_plain && !exchange->connection->rights.is_admin)
		return FAIL(error, -EPERM, "only root may have a trace written to a device or a setuid or setgid file");
	return fd;
}

static int take_output(const struct exchange *exchange, struct session *session, struct ptbuf_error *error)
{
	const struct message *request = exchange->request;
	if (message_fd(request, "output") < 0)
		return 0;
	int r = output_fd(exchange, error);
	if (r >= 0)
		r = session_set_output(session, r, get_flag(request->json, "replace"), message_fd(request, "folder"),
				       error);
	session->state.has_lost_output &= r < 0;
	return r;
}

static int attach_target(struct session *session, const struct message *request, struct ptbuf_error *error)
{
	struct attachment attachment = {
		.pidfd = message_fd(request, "pidfd"),
		.channel_fd = message_fd(request, "channel"),
		.command = get_member(request->json, "command", json_type_array),
		.program = get_text(request->json, "program"),
	};
	if (attachment.pidfd < 0 && (attachment.command || session->settings.pid))
		return FAIL(error, -EINVAL, "a process must be given as a descriptor named pidfd");
	if (attachment.pidfd < 0)
		return session_start(session, error);
	/* A unit that the config names may also start with ptctl exec, which then only waits until it is traced. */
	if (session_traces_in_unit(session, pidfd_pid(attachment.pidfd)))
		return 0;
	if (settings_have_target(&session->settings) && !session->settings.pid)
		return FAIL(error, -EINVAL, "session '%s' has a target of its own, so no process can join it",
			    session->name);
	return session_attach(session, &attachment, error);
}

static int create_session(struct exchange *exchange, const char *name, struct ptbuf_error *error)
{
	const struct message *request = exchange->request;
	struct connection *connection = exchange->connection;
	AUTO(session_freep) struct session *session = NULL;

	int r = session_new(connection->manager, name, &connection->rights,
			    get_member(request->json, "settings", json_type_object), &session, error);
	if (r < 0)
		return r;
	session->notice_client = &connection->client;
	session->is_owned = get_flag(request->json, "owned");
	session->is_quiet = get_flag(request->json, "quiet");

	r = take_output(exchange, session, error);
	if (r >= 0)
		r = session_set_filter(session, session->settings.filter, request, error);
	if (r >= 0)
		r = attach_target(session, request, error);
	if (r < 0)
		return r;
	if (!session->is_owned) {
		failed_session_forget(connection->manager, session->rights.uid, name);
		state_save(session);
		session->notice_client = NULL;
	}
	exchange->session = TAKE(session);
	return 0;
}

static void tell_of_ignored_settings(struct session *session, struct json_object *wanted)
{
	if (!wanted)
		return;
	json_object_object_foreach(wanted, key, value)
	{
		/* The session may have gained more triggers since it started, and that is no difference. */
		if (strcmp(key, "on") == 0
			    ? settings_have_triggers(&session->settings, value)
			    : json_object_equal(value, json_object_object_get(session->settings.json, key)))
			continue;
		sink_notice(&session->sink, "session '%s' keeps its own settings, so --%s is ignored", session->name,
			    key);
	}
}

static void tell_of_ignored_output(struct session *session, int fd)
{
	bool has_own = session->output.fd >= 0 || (session->output.is_set && session->settings.full_mode);
	if (fd >= 0 && !session_writes_to(session, fd))
		sink_notice(&session->sink, "session '%s' now saves to %s, so -o is ignored", session->name,
			    has_own ? "the file that it was started with" : "the spool");
}

/* A session that lost its output in a restart of ptd takes the next that is offered, unless its trace has begun. */
static int join_session(struct exchange *exchange, struct session *session, struct ptbuf_error *error)
{
	const struct message *request = exchange->request;
	bool wants_output = session->state.has_lost_output && !(session->settings.full_mode && session->source);

	tell_of_ignored_settings(session, get_member(request->json, "settings", json_type_object));
	int r = wants_output ? take_output(exchange, session, error) : 0;
	if (r < 0)
		return r;
	if (!wants_output)
		tell_of_ignored_output(session, message_fd(request, "output"));
	put_flag(exchange->ok.json, "joined", true);
	put_flag(exchange->ok.json, "took_output", wants_output && session->output.is_set);
	return attach_target(session, request, error);
}

static int serve_start(struct exchange *exchange, struct ptbuf_error *error)
{
	const struct json_object *request = exchange->request->json;
	const char *name = get_text(request, "name") ?: "";
	struct session *session = session_find(exchange->connection->manager, name, &exchange->connection->rights);
	int r;

	if (session && session->rights.uid == exchange->connection->rights.uid && get_flag(request, "join") &&
	    !session->is_owned) {
		exchange->session = session;
		session->notice_client = &exchange->connection->client;
		r = join_session(exchange, session, error);
		session->notice_client = NULL;
	} else {
		struct session_manager *manager = exchange->connection->manager;
		AUTO(json_object_putp)
		struct json_object *displaced = resumed_session_displace(manager, name, &exchange->connection->rights);
		r = create_session(exchange, name, error);
		if (r < 0 && displaced)
			resume_session(manager, displaced);
	}
	if (r < 0)
		return r;

	session = exchange->session;
	put_text(exchange->ok.json, "source", session->source ? session->source->type->name : NULL);
	put_member(exchange->ok.json, "settings", json_object_get(session->settings.json));
	return 0;
}

static int check_has_source(const struct session *session, struct ptbuf_error *error)
{
	if (!session->source)
		return FAIL(error, -ENODATA, "session '%s' has traced nothing yet: it waits for its first process",
			    session->name);
	return 0;
}

static int serve_snapshot(struct exchange *exchange, struct ptbuf_error *error)
{
	struct session *session = exchange->session;
	int fd = -1;

	if (session->settings.full_mode)
		return FAIL(error, -EINVAL,
			    "session '%s' records everything, so it has no snapshots; for its trace: ptctl stop %s",
			    session->name, session->name);
	if (message_fd(exchange->request, "output") >= 0 && (fd = output_fd(exchange, error)) < 0)
		return fd;
	int r = check_has_source(session, error);
	if (r == 0)
		r = session_snapshot_now(session, fd, &exchange->connection->client, error);
	return r < 0 ? r : ANSWER_COMES_LATER;
}

static int serve_trigger(struct exchange *exchange, struct ptbuf_error *error)
{
	return session_add_triggers(exchange->session, get_member(exchange->request->json, "on", json_type_array),
				    error);
}

static int set_paused(struct session *session, bool paused, struct ptbuf_error *error)
{
	int r = check_has_source(session, error);
	if (r == 0 && session->is_paused != paused)
		r = session->source->type->set_paused(session->source, paused, error);
	if (r == 0)
		session->is_paused = paused;
	return r;
}

static int serve_pause(struct exchange *exchange, struct ptbuf_error *error)
{
	return set_paused(exchange->session, true, error);
}

static int serve_resume(struct exchange *exchange, struct ptbuf_error *error)
{
	return set_paused(exchange->session, false, error);
}

static int serve_filter(struct exchange *exchange, struct ptbuf_error *error)
{
	return session_set_filter(exchange->session, get_text(exchange->request->json, "filter"), exchange->request,
				  error);
}

static int serve_stream(struct exchange *exchange, struct ptbuf_error *error)
{
	struct session *session = exchange->session;

	if (!session->settings.full_mode)
		return FAIL(error, -EINVAL,
			    "session '%s' keeps only its latest trace: start it with --mode full to stream it",
			    session->name);
	int r = check_has_source(session, error);
	if (r == 0)
		r = output_fd(exchange, error);
	if (r >= 0)
		r = session_start_stream(session, r, &exchange->connection->client, error);
	return r < 0 ? r : ANSWER_COMES_LATER;
}

static int serve_stop(struct exchange *exchange, UNUSED struct ptbuf_error *error)
{
	session_stop(exchange->session, &exchange->connection->client);
	return ANSWER_COMES_LATER;
}

static int serve_exited(struct exchange *exchange, UNUSED struct ptbuf_error *error)
{
	session_command_ended(exchange->session, (int)get_number(exchange->request->json, "status"));
	return 0;
}

static int serve_timeout(struct exchange *exchange, UNUSED struct ptbuf_error *error)
{
	session_time_out(exchange->session);
	return 0;
}

enum session_need {
	NEEDS_NO_SESSION,
	NEEDS_SESSION,
	NEEDS_OWNED_SESSION, /* by this very connection */
};

static const struct handler {
	const char *name;
	enum session_need need;
	int (*serve)(struct exchange *exchange, struct ptbuf_error *error);
} handlers[] = {
	{ "start", NEEDS_NO_SESSION, serve_start },
	{ "status", NEEDS_NO_SESSION, serve_status },
	{ "traces", NEEDS_NO_SESSION, serve_traces },
	{ "open", NEEDS_NO_SESSION, serve_open },
	{ "snapshot", NEEDS_SESSION, serve_snapshot },
	{ "trigger", NEEDS_SESSION, serve_trigger },
	{ "pause", NEEDS_SESSION, serve_pause },
	{ "resume", NEEDS_SESSION, serve_resume },
	{ "filter", NEEDS_SESSION, serve_filter },
	{ "stream", NEEDS_SESSION, serve_stream },
	{ "stop", NEEDS_SESSION, serve_stop },
	{ "exited", NEEDS_OWNED_SESSION, serve_exited },
	{ "timeout", NEEDS_OWNED_SESSION, serve_timeout },
};

static int find_session(struct exchange *exchange, struct ptbuf_error *error)
{
	const char *name = get_text(exchange->request->json, "name");
	struct connection *connection = exchange->connection;

	if (name) {
		exchange->session = session_find(connection->manager, name, &connection->rights);
		return exchange->session ? 0 : FAIL(error, -ENOENT, "there is no session '%s'", name);
	}
	for (struct session *session = TAILQ_FIRST(&connection->manager->sessions); session;
	     session = TAILQ_NEXT(session, link)) {
		if (!session_is_visible(session, &connection->rights))
			continue;
		if (exchange->session)
			return FAIL(error, -ENOTUNIQ, "there are several sessions, such as '%s' and '%s': name one",
				    exchange->session->name, session->name);
		exchange->session = session;
	}
	return exchange->session ? 0 : FAIL(error, -ENOENT, "there is no session");
}

/* A session that could not be started or resumed can only be stopped. `code` and `error` say that it was not found. */
static int serve_failed_session(struct exchange *exchange, bool stops, int code, struct ptbuf_error *error)
{
	struct connection *connection = exchange->connection;
	struct failed_session *failure = failed_session_find(
		connection->manager, get_text(exchange->request->json, "name") ?: "", &connection->rights);
	if (!failure)
		return code;
	if (!stops)
		return FAIL(error, code, "session '%s' has failed: %s", failure->name, failure->reason.message);
	put_text(exchange->ok.json, "name", failure->name);
	state_remove(connection->manager, failure->owner, failure->name);
	failed_session_free(failure);
	return 0;
}

static int dispatch(struct exchange *exchange, struct ptbuf_error *error)
{
	const char *name = get_text(exchange->request->json, "request") ?: "";
	const struct handler *handler = handlers;
	while (handler < handlers + ARRAY_LENGTH(handlers) && strcmp(handler->name, name) != 0)
		handler++;
	if (handler == handlers + ARRAY_LENGTH(handlers))
		return FAIL(error, -EOPNOTSUPP, "this ptd knows no request '%s'", name);

	int r = check_admission(exchange, error);
	if (r < 0)
		return r;
	if (handler->need == NEEDS_NO_SESSION)
		return handler->serve(exchange, error);
	r = find_session(exchange, error);
	if (r < 0)
		return serve_failed_session(exchange, handler->serve == serve_stop, r, error);

	const struct session *session = exchange->session;
	bool is_own = session->is_owned && session->notice_client == &exchange->connection->client;
	if (handler->need == NEEDS_OWNED_SESSION && !is_own)
		return FAIL(error, -EPERM, "only the client that owns session '%s' may send '%s'", session->name, name);
	if (handler->serve == serve_stop && session->is_owned && !is_own)
		return FAIL(error, -EBUSY, "session '%s' belongs to a ptctl record, and ends with process %d",
			    session->name, session->target.first_pid);
	return handler->serve(exchange, error);
}

void serve_request(struct connection *connection, const struct message *request)
{
	struct exchange exchange = { .connection = connection, .request = request, .ok = message_new("type", "ok") };
	struct ptbuf_error error;

	int r = dispatch(&exchange, &error);
	if (r < 0) {
		connection_refuse(connection, r, &error);
	} else if (r != ANSWER_COMES_LATER) {
		if (exchange.session)
			state_save(exchange.session);
		put_text(exchange.ok.json, "name", exchange.session ? exchange.session->name : NULL);
		connection_answer(connection, &exchange.ok);
	}
	message_clear(&exchange.ok);
}
