/* SPDX-License-Identifier: MIT */
#include "ptd/session/session.h"

#include <sys/sysinfo.h>

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/event.h"
#include "ptd/system/log.h"
#include "ptd/topdown/topdown.h"

enum {
	DEFAULT_USER_SESSION_MEMORY = 64 * MIB,
	NOTICES_PER_MINUTE = 20,
};

static const struct sink_ops sink_ops = {
	.sideband = session_on_sideband,
	.mapping = session_on_mapping,
	.may_trace = session_on_may_trace,
	.running_process = session_on_running_process,
	.trace = session_on_trace,
	.loss = session_on_loss,
	.round = session_on_round,
	.jit = session_on_jit,
	.filter = session_on_filter,
	.untraced = session_on_untraced,
	.notice = session_on_notice,
	.short_of_memory = session_on_short_of_memory,
	.idle = session_on_idle,
	.fault = session_on_fault,
	.exit = session_on_exit,
	.probe = session_on_probe,
};

bool session_is_visible(const struct session *session, const struct rights *rights)
{
	return !session->is_stopping && rights_cover(rights, session->rights.uid);
}

struct session *session_find(struct session_manager *manager, const char *name, const struct rights *rights)
{
	struct session *found = NULL;
	for (struct session *session = TAILQ_FIRST(&manager->sessions); session; session = TAILQ_NEXT(session, link))
		if (session_is_visible(session, rights) && strcmp(session->name, name) == 0 &&
		    (!found || session->rights.uid == rights->uid))
			found = session;
	return found;
}

/* An ordinary user's session is charged for all the ring memory that it may come to use. */
static int apply_user_limits(struct session *session, struct ptbuf_error *error)
{
	const struct config *config = &session->manager->config;
	const struct settings *settings = &session->settings;
	uint64_t count = 0, used = 0;

	if (settings_have_target(settings) && !settings->pid)
		return FAIL(error, -EPERM, "only root may trace a unit, a cgroup or CPUs: use --pid, or ptctl exec");
	for (const struct session *other = TAILQ_FIRST(&session->manager->sessions); other;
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
	/* On a large machine it is whole rings for every CPU, as far as half of what is left goes. */
	uint64_t ample = MIN((uint64_t)get_nprocs() * EVENT_DEFAULT_AUX_BYTES, left / 2);
	uint64_t wanted =
		settings->memory_bytes
			?: MAX(MIN(MAX(DEFAULT_USER_SESSION_MEMORY, ample), left), MAX(settings->ring_bytes, MIB));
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

int session_new(struct session_manager *manager, const char *name, const struct rights *owner,
		const struct json_object *settings, struct session **ret, struct ptbuf_error *error)
{
	int r = check_session_name(name, error);
	if (r < 0)
		return r;
	const struct session *namesake = session_find(manager, name, owner);
	if (namesake && namesake->rights.uid == owner->uid)
		return FAIL(error, -EEXIST,
			    "there is a session '%s' already: choose another name, or first: ptctl stop %s", name,
			    name);

	AUTO(session_freep) struct session *session = calloc(1, sizeof(*session));
	if (!session)
		return FAIL_NO_MEMORY(error);
	TAILQ_INSERT_TAIL(&manager->sessions, session, link);
	session->manager = manager;
	session->sink = (struct sink){ &sink_ops, session };
	session->rights = *owner;
	session->output.fd = session->output.folder_fd = session->request.cgroup_fd = -1;
	session->target.is_idle = true;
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
	limit_clear(session);
	session_traces_clear(session);
	TAILQ_REMOVE(&session->manager->sessions, session, link);
	sideband_store_clear(&session->sideband);
	topdown_free(session->request.topdown);
	session_symbols_clear(&session->symbols);
	state_clear(&session->state);
	settings_clear(&session->settings);
	json_object_put(session->configuration);
	json_object_put(session->target.command);
	session_output_clear(&session->output);
	closep(&session->request.cgroup_fd);
	free(session);
}

void session_stop(struct session *session, struct session_client *client)
{
	if (session->is_stopping)
		return;
	if (session->manager->is_closing)
		state_save(session);
	else if (!session->is_owned)
		state_remove(session->manager, session->rights.uid, session->name);
	manager_review_soon(session->manager); /* another may be waiting for its target */
	if (session->source)
		session_drain_last(session);
	session_save_kill(session);
	session->is_stopping = true;
	session->stop_client = client;
	session_detach(session);
	session_finish_traces(session);
	session_free_if_done(session);
}

void session_free_if_done(struct session *session)
{
	if (!session->is_stopping || session_is_saving(session))
		return;

	struct session_client *client = session->stop_client;
	if (client && session->traces.failure && (session->output.is_set || session->settings.full_mode))
		client->ops->failed(client, session->traces.failure, &session->traces.failure_reason);
	else if (client)
		client->ops->stopped(client, session);
	session_free(session);
}

uint64_t session_now(struct session *session)
{
	return session->source ? session->source->type->now(session->source) : 0;
}

void session_on_notice(void *context, const char *text)
{
	struct session *session = context;

	if (!rate_allows(&session->notice_rate, NOTICES_PER_MINUTE, 60 * NS_PER_S))
		return;
	log_line(LOG_NOTICE, "%s: %s", session->name, text);
	if (session->notice_client)
		session->notice_client->ops->notice(session->notice_client, text);
}

void session_on_short_of_memory(void *context)
{
	struct session *session = context;
	char commands[512] = "";
	size_t length = 0;

	for (const struct session *other = TAILQ_FIRST(&session->manager->sessions); other;
	     other = TAILQ_NEXT(other, link)) {
		bool has_ended =
			other->target.is_idle && other->target.first_pid && !other->is_owned && !other->target.unit[0];
		if (other != session && has_ended && session_is_visible(other, &session->rights) &&
		    !other->source->type->slows_target && length + SESSION_NAME_MAX + 16 < sizeof(commands))
			length += sprintf(commands + length, "%sptctl stop %s", length ? "; " : "", other->name);
	}
	if (length)
		sink_notice(&session->sink,
			    "sessions whose processes have ended still hold locked memory; to free it: %s", commands);
}
