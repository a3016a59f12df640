/* SPDX-License-Identifier: MIT */
#include "ptd/session/resume.h"

#include <stdarg.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/process.h"
#include "ptd/session/configured.h"
#include "ptd/session/session.h"
#include "ptd/session/traces.h"
#include "ptd/system/log.h"

struct failed_session *failed_session_find(const struct session_manager *manager, const char *name,
					   const struct rights *rights)
{
	struct failed_session *found = NULL;
	for (struct failed_session *next = LIST_FIRST(&manager->failed); next; next = LIST_NEXT(next, link))
		if (rights_cover(rights, next->owner) && strcmp(next->name, name) == 0 &&
		    (!found || next->owner == rights->uid))
			found = next;
	return found;
}

void failed_session_free(struct failed_session *failure)
{
	LIST_REMOVE(failure, link);
	json_object_put(failure->description);
	free(failure);
}

void failed_session_forget(struct session_manager *manager, uid_t owner, const char *name)
{
	struct failed_session *failure = failed_session_find(manager, name, &(struct rights){ .uid = owner });
	if (failure)
		failed_session_free(failure);
}

void failed_session_add(struct session_manager *manager, const struct failed_session *failure)
{
	struct failed_session *known =
		failed_session_find(manager, failure->name, &(struct rights){ .uid = failure->owner });
	if (!known || strcmp(known->reason.message, failure->reason.message) != 0)
		log_line(LOG_ERR, "%s: cannot %s: %s", failure->name, failure->description ? "resume" : "start",
			 failure->reason.message);
	if (failure->code == -EBUSY)
		manager_review_later(manager);

	struct failed_session *copy = malloc(sizeof(*copy));
	if (!copy)
		return;
	*copy = *failure;
	json_object_get(copy->description);
	if (known)
		failed_session_free(known);
	LIST_INSERT_HEAD(&manager->failed, copy, link);
}

/* Tells of a part of the session that is lost, in the log and from then on in its status. */
PRINTF_LIKE(2, 3) static void tell_of_loss(struct session *session, const char *format, ...)
{
	struct ptbuf_error loss, earlier = session->state.not_resumed;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(loss.message, sizeof(loss.message), format, arguments);
	va_end(arguments);

	log_line(LOG_WARNING, "%s: %s", session->name, loss.message);
	error_describe(&session->state.not_resumed, 0, "%s%s%s", earlier.message, earlier.message[0] ? "; " : "",
		       loss.message);
}

static void read_owner(const struct json_object *description, struct rights *ret)
{
	const struct json_object *groups = get_member(description, "groups", json_type_array);
	rights_of_ids(get_number(description, "uid"), get_number(description, "gid"), ret);
	ret->group_count = MIN(list_length(groups), RIGHTS_MAX_GROUPS);
	for (size_t i = 0; i < ret->group_count; i++)
		ret->groups[i] = json_object_get_int64(json_object_array_get_idx(groups, i));
}

/* Makes the message that a client would have sent. It fails when a file is no longer the one that the ranges are of. */
static int reopen_ranges(const struct session *session, const struct json_object *description, struct message *ret,
			 struct ptbuf_error *error)
{
	struct json_object *ranges = get_member(description, "ranges", json_type_array);
	put_member(ret->json, "ranges", json_object_get(ranges));

	for (size_t i = 0; i < list_length(ranges); i++) {
		const struct json_object *range = json_object_array_get_idx(ranges, i);
		const char *path = get_text(range, "file");
		struct stat status;
		if (!path)
			continue;
		AUTO(closep) int fd = rights_open(&session->rights, path);
		if (fd < 0 || fstat(fd, &status) < 0 ||
		    status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec != get_number(range, "modified"))
			return FAIL(error, -ESTALE, "%s has changed", path);
		int r = message_add_fd(ret, path, fd, error);
		if (r < 0)
			return r;
	}
	return 0;
}

static void restore_filter(struct session *session, const struct json_object *description)
{
	const char *text = get_text(description, "filter");
	AUTO(message_clear) struct message resolved = message_new("type", "ok");
	struct ptbuf_error error;

	if (strcmp(text ?: "", session->symbols.filter_text ?: "") == 0)
		return;
	int r = reopen_ranges(session, description, &resolved, &error);
	if (r >= 0)
		r = session_set_filter(session, text, &resolved, &error);
	else if (text && session->rights.is_admin && session_resolve_filter(session, text, NULL) >= 0)
		r = 0;
	if (r < 0)
		tell_of_loss(session, "the filter '%s' was not set again: %s", text ?: "", error.message);
}

/* Binds the name at which the processes of a soft session look for ptd. */
static int open_channel(const char *name, pid_t pid, struct ptbuf_error *error)
{
	struct stat own, theirs;
	if (stat("/proc/self/ns/net", &own) == 0 && stat(proc_path(pid, "ns/net").text, &theirs) == 0 &&
	    own.st_ino != theirs.st_ino)
		return FAIL(error, -ENETUNREACH, "the soft source cannot find it again in another network namespace");

	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strnlen(name, sizeof(address.sun_path) - 1);
	memcpy(address.sun_path + 1, name, length);
	AUTO(closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) < 0)
		return FAIL_ERRNO(error, "cannot make the soft source's socket again");
	return TAKE_FD(fd);
}

/* `channels` has a member for each that is open already. Returns -ESRCH for a process that has ended. */
static int reattach(struct session *session, const struct json_object *description, const struct json_object *process,
		    struct json_object *channels, struct ptbuf_error *error)
{
	pid_t pid = (pid_t)get_number(process, "pid");
	AUTO(closep) int pidfd = pidfd_open(pid, 0);
	if (pidfd < 0 || !state_process_runs(process))
		return FAIL(error, -ESRCH, "it had ended when ptd came back");

	struct attachment attachment = { .pidfd = pidfd,
					 .channel_fd = -1,
					 .is_descendant = !get_flag(process, "first") };
	if (session->settings.sources[0] != SOURCE_SOFT)
		return session_attach(session, &attachment, error);

	const char *name = get_text(process, "channel") ?: "";
	if (get_flag(channels, name))
		return 0;
	AUTO(closep) int channel = open_channel(name, pid, error);
	if (channel < 0)
		return channel;
	put_flag(channels, name, true);
	attachment.channel_fd = channel;
	attachment.command = get_member(description, "command", json_type_array);
	attachment.program = get_text(process, "program");
	return session_attach(session, &attachment, error);
}

/* A process that runs under the soft source can have no other, and no other process can have that. */
static void keep_source(struct session *session, const char *name)
{
	for (enum source_kind kind = 0; name && kind < SOURCE_KINDS; kind++) {
		if (strcmp(source_types[kind]->name, name) == 0) {
			session->settings.sources[0] = kind;
			session->settings.source_count = 1;
		}
	}
}

/* Fails only for a session that was started on a pid, if it is left with no process. Any other waits for commands. */
static int restore_processes(struct session *session, const struct json_object *description, struct ptbuf_error *error)
{
	const struct json_object *processes = get_member(description, "processes", json_type_array);
	struct json_object *command = get_member(description, "command", json_type_array);
	AUTO(json_object_putp) struct json_object *channels = json_object_new_object();
	bool is_on_pid = get_number(description, "pid") && !session->configuration;
	int r = FAIL(error, -ESRCH, "its processes have ended, and their rings went with the last ptd");

	if (list_length(processes))
		keep_source(session, get_text(description, "source"));
	for (size_t i = 0; i < list_length(processes); i++) {
		const struct json_object *process = json_object_array_get_idx(processes, i);
		pid_t pid = (pid_t)get_number(process, "pid");
		struct ptbuf_error reason;
		int outcome = reattach(session, description, process, channels, &reason);
		if (outcome >= 0)
			continue;
		r = FAIL(error, outcome, "process %d %s: %s", pid,
			 session->target.first_pid == pid ? "lacks its triggers" : "is not traced", reason.message);
		if (!is_on_pid || list_length(processes) > 1 || session->target.first_pid)
			tell_of_loss(session, "%s", error->message);
	}
	if (command && !session->target.command)
		session->target.command = json_object_get(command);
	session->state.is_on_pid = is_on_pid;
	return is_on_pid && !session->target.first_pid ? r : 0;
}

/* What ptctl has done to a session since it started. */
static void restore_changes(struct session *session, const struct json_object *description)
{
	const struct json_object *settings = get_member(description, "settings", json_type_object);
	struct ptbuf_error error;

	if (session_add_triggers(session, get_member(settings, "on", json_type_array), &error) < 0)
		tell_of_loss(session, "its added triggers were not set again: %s", error.message);
	restore_filter(session, description);
	session->state.has_lost_output = get_flag(description, "output");
	if (session->state.has_lost_output)
		log_line(LOG_WARNING, "%s: " LOST_OUTPUT_WARNING, session->name);
}

static void restore_pause(struct session *session, const struct json_object *description)
{
	struct ptbuf_error error;
	if (!get_flag(description, "paused") || !session->source)
		return;
	session->is_paused = session->source->type->set_paused(session->source, true, &error) >= 0;
	if (!session->is_paused)
		tell_of_loss(session, "it is no longer paused: %s", error.message);
}

/* The config's settings prevail, but the commands that had joined are still the session's. */
static void rejoin_configured(struct session *session, const struct json_object *description)
{
	bool is_same =
		json_object_equal(session->configuration, get_member(description, "configuration", json_type_object));
	struct ptbuf_error error;

	if (is_same)
		restore_changes(session, description);
	if (!settings_have_target(&session->settings) && state_is_of_this_boot(description))
		restore_processes(session, description, &error);
	if (is_same)
		restore_pause(session, description);
	state_save(session);
}

static int restart(struct session_manager *manager, const struct json_object *description, const struct rights *owner,
		   struct ptbuf_error *error)
{
	const struct json_object *settings = get_member(description, "settings", json_type_object);
	if (!state_is_of_this_boot(description) && !get_text(settings, "unit"))
		return FAIL(error, -ESRCH, "the machine has restarted, which only a session on a unit outlasts");
	if (!owner->is_admin && !rights_in_group(owner, manager->config.group))
		return FAIL(error, -EPERM, "its owner is not in the group '%s'", manager->config.group);

	AUTO(session_freep) struct session *session = NULL;
	int r = session_new(manager, get_text(description, "name"), owner, settings, &session, error);
	if (r < 0)
		return r;
	restore_changes(session, description);
	r = settings_have_target(&session->settings) ? session_start(session, error)
						     : restore_processes(session, description, error);
	if (r < 0)
		return r;
	restore_pause(session, description);
	session->state.is_resumed = true;
	failed_session_forget(manager, owner->uid, session->name);
	log_line(LOG_INFO, "%s: resumed (%s)", session->name,
		 describe_target(session->settings.json, session->target.first_pid).text);
	state_save(TAKE(session));
	return 0;
}

void resume_session(struct session_manager *manager, struct json_object *description)
{
	struct failed_session failure = { .description = description };
	struct rights owner;

	read_owner(description, &owner);
	failure.owner = owner.uid;
	failure.target = describe_target(get_member(description, "settings", json_type_object),
					 (pid_t)get_number(description, "pid"));
	snprintf(failure.name, sizeof(failure.name), "%s", get_text(description, "name"));

	struct session *configured = session_find(manager, failure.name, &owner);
	if (configured && configured->configuration && configured->rights.uid == owner.uid) {
		rejoin_configured(configured, description);
		return;
	}
	/* The first is no longer in the config, and ptctl exec will start the second again with its present options. */
	if (get_member(description, "configuration", json_type_object) ||
	    (!state_is_of_this_boot(description) && strcmp(failure.target.text, "exec") == 0)) {
		log_line(LOG_INFO, "%s: not resumed, since %s", failure.name,
			 state_is_of_this_boot(description) ? "the config has not started it"
							    : "the machine has restarted");
		state_remove(manager, owner.uid, failure.name);
		return;
	}
	failure.code = restart(manager, description, &owner, &failure.reason);
	if (failure.code < 0)
		failed_session_add(manager, &failure);
	if (failure.code == -ESRCH) /* no later ptd can do better */
		state_remove(manager, owner.uid, failure.name);
}

struct json_object *resumed_session_displace(struct session_manager *manager, const char *name,
					     const struct rights *owner)
{
	struct session *session = session_find(manager, name, owner);
	if (!session || !session->state.is_resumed || !session->state.written || session->rights.uid != owner->uid ||
	    session->target.command || session->is_stopping || session_is_saving(session))
		return NULL;
	struct json_object *description = json_object_get(session->state.written);
	session_free(session);
	return description;
}

static void resume_file(void *context, const char *file)
{
	struct session_manager *manager = context;
	AUTO(json_object_putp) struct json_object *description = store_read(state_store(manager), file);

	if (get_number(description, "version") == STATE_VERSION && get_member(description, "uid", json_type_int) &&
	    check_session_name(get_text(description, "name") ?: "", NULL) == 0)
		resume_session(manager, description);
	else
		log_line(LOG_ERR, "cannot resume %s/%s in the spool: it is damaged, or from a later ptd",
			 state_store(manager).name, file);
}

void resume_sessions(struct session_manager *manager)
{
	store_visit(state_store(manager), resume_file, manager);
}

void failed_sessions_retry(struct session_manager *manager)
{
	/* Each try frees its entry, and may put another at the head. */
	for (struct failed_session *failure = LIST_FIRST(&manager->failed), *next; failure; failure = next) {
		next = LIST_NEXT(failure, link);
		if (failure->code != -EBUSY)
			continue;
		AUTO(json_object_putp) struct json_object *description = json_object_get(failure->description);
		if (description)
			resume_session(manager, description);
		else
			configured_session_retry(manager, failure->name);
	}
}
