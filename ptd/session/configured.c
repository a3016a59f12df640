/* SPDX-License-Identifier: MIT */
#include "ptd/session/configured.h"

#include <sys/pidfd.h>

#include "base/error.h"
#include "ptd/session/check.h"
#include "ptd/session/resume.h"
#include "ptd/session/session.h"

static int owner_of(const struct session_config *wanted, struct rights *ret, struct ptbuf_error *error)
{
	if (wanted->user)
		return rights_of_user(wanted->user, ret, error);
	rights_of_self(ret);
	return 0;
}

static int check_session(const struct session_config *wanted, bool checks_user, const char **ret_key,
			 struct ptbuf_error *error)
{
	AUTO(settings_clear) struct settings settings = { 0 };
	struct rights owner;

	int r = settings_read(&settings, wanted->settings, error);
	if (r >= 0)
		r = settings_check(&settings, ret_key, error);
	if (r < 0 || !checks_user || !wanted->user)
		return r;
	*ret_key = "user";
	r = owner_of(wanted, &owner, error);
	if (r >= 0 && !owner.is_admin && settings_have_target(&settings) && !settings.pid)
		return FAIL(error, -EPERM, "only root may trace a unit, a cgroup or CPUs");
	return r;
}

int configured_sessions_check(const struct config *config, bool checks_users, struct ptbuf_error *error)
{
	for (size_t i = 0; i < config->sessions.count; i++) {
		const struct session_config *wanted = &config->sessions.items[i];
		struct ptbuf_error reason;
		const char *key = "";
		if (check_session(wanted, checks_users, &key, &reason) < 0)
			return FAIL(error, -EINVAL, "%s: [session %s]: %s",
				    get_text(wanted->places, key) ?: "the config", wanted->name, reason.message);
	}
	return 0;
}

static bool is_still_configured(const struct session *session, struct config *config)
{
	struct rights owner;
	VEC_FOREACH(wanted, &config->sessions)
		if (strcmp(wanted->name, session->name) == 0 && owner_of(wanted, &owner, NULL) == 0 &&
		    owner.uid == session->rights.uid)
			return json_object_equal(wanted->settings, session->configuration);
	return false;
}

static int start_configured(struct session_manager *manager, const struct session_config *wanted,
			    struct ptbuf_error *error)
{
	struct rights owner;
	int r = owner_of(wanted, &owner, error);
	if (r < 0)
		return r;
	const struct session *present = session_find(manager, wanted->name, &owner);
	if (present && present->configuration && present->rights.uid == owner.uid)
		return 0;

	AUTO(session_freep) struct session *session = NULL;
	r = session_new(manager, wanted->name, &owner, wanted->settings, &session, error);
	if (r == 0 && session->settings.filter)
		r = session_resolve_filter(session, session->settings.filter, error);
	if (r < 0)
		return r;
	session->configuration = json_object_get(wanted->settings);

	pid_t pid = session->settings.pid;
	AUTO(closep) int pidfd = pid ? pidfd_open(pid, 0) : -1;
	if (pid && pidfd < 0)
		return FAIL_ERRNO(error, "cannot trace process %d", pid);
	r = pid ? session_attach(session, &(struct attachment){ .pidfd = pidfd, .channel_fd = -1 }, error)
		: session_start(session, error);
	if (r == 0)
		session = NULL;
	return r;
}

static void start_or_note_failure(struct session_manager *manager, const struct session_config *wanted)
{
	struct failed_session failure = { .target = describe_target(wanted->settings, 0) };
	struct rights owner;

	snprintf(failure.name, sizeof(failure.name), "%s", wanted->name);
	failure.owner = owner_of(wanted, &owner, NULL) == 0 ? owner.uid : geteuid();
	failure.code = start_configured(manager, wanted, &failure.reason);
	if (failure.code < 0)
		failed_session_add(manager, &failure);
	else
		failed_session_forget(manager, failure.owner, failure.name);
}

void configured_sessions_apply(struct session_manager *manager)
{
	for (struct session *session = TAILQ_FIRST(&manager->sessions), *next; session; session = next) {
		next = TAILQ_NEXT(session, link);
		if (session->configuration && !is_still_configured(session, &manager->config))
			session_stop(session, NULL);
	}
	for (struct failed_session *failure = LIST_FIRST(&manager->failed), *next; failure; failure = next) {
		next = LIST_NEXT(failure, link);
		if (!failure->description)
			failed_session_free(failure);
	}
	VEC_FOREACH(wanted, &manager->config.sessions)
		start_or_note_failure(manager, wanted);
}

void configured_session_retry(struct session_manager *manager, const char *name)
{
	VEC_FOREACH(wanted, &manager->config.sessions) {
		if (strcmp(wanted->name, name) == 0) {
			start_or_note_failure(manager, wanted);
			return;
		}
	}
}
