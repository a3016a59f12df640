/* SPDX-License-Identifier: MIT */
#include "ptd/session/state.h"

#include <sys/socket.h>

#include "base/error.h"
#include "base/process.h"
#include "ptd/session/session.h"
#include "ptd/spool/spool.h"

enum {
	SOON_MS = 250,
	START_TIME_FIELD = 22, /* in /proc/PID/stat, where the name is the second */
};

struct store state_store(const struct session_manager *manager)
{
	return (struct store){ spool_folder_fd(manager->spool), ".sessions" };
}

struct file_name {
	char text[SESSION_NAME_MAX + 32];
};

static struct file_name file_name_of(uid_t owner, const char *name)
{
	struct file_name file;
	snprintf(file.text, sizeof(file.text), "%u.%s.json", owner, name);
	return file;
}

struct boot_id {
	char text[sizeof("01234567-0123-0123-0123-0123456789ab")];
};

static struct boot_id boot_id(void)
{
	struct boot_id id;
	read_text("/proc/sys/kernel/random/boot_id", id.text, sizeof(id.text));
	return id;
}

bool state_is_of_this_boot(const struct json_object *description)
{
	return strcmp(get_text(description, "boot") ?: "", boot_id().text) == 0;
}

/* In clock ticks since boot. */
static uint64_t start_time_of(pid_t pid)
{
	char text[2048];
	const char *field = read_text(proc_path(pid, "stat").text, text, sizeof(text)) ? strrchr(text, ')') : NULL;
	for (int i = 2; field && i < START_TIME_FIELD; i++)
		field = strchr(field + 1, ' ');
	return field ? strtoull(field, NULL, 10) : 0;
}

bool state_process_runs(const struct json_object *process)
{
	pid_t pid = (pid_t)get_number(process, "pid");
	return process_is_alive(pid) && start_time_of(pid) == get_number(process, "started");
}

static struct json_object *describe_process(pid_t pid)
{
	struct json_object *process = json_object_new_object();
	put_number(process, "pid", pid);
	put_number(process, "started", start_time_of(pid));
	return process;
}

static void put_channel(struct json_object *process, int channel)
{
	struct sockaddr_un address = { 0 };
	if (getsockname(channel, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) - 1 }) == 0 &&
	    address.sun_family == AF_UNIX && !address.sun_path[0])
		put_text(process, "channel", address.sun_path + 1);
}

static bool has_file(const struct session *session)
{
	return session->manager->spool && !session->is_owned && !session->is_stopping;
}

void state_add_process(struct session *session, pid_t pid, const struct attachment *attachment)
{
	struct session_state *state = &session->state;
	if (!has_file(session) || settings_have_target(&session->settings))
		return;
	if (!state->first_processes) {
		state->first_processes = json_object_new_array();
		state->is_on_pid = !attachment->command;
	}
	for (size_t i = list_length(state->first_processes); i-- > 0;)
		if (!state_process_runs(json_object_array_get_idx(state->first_processes, i)))
			json_object_array_del_idx(state->first_processes, i, 1);

	struct json_object *process = describe_process(pid);
	put_flag(process, "first", true);
	put_text(process, "program", attachment->program);
	put_channel(process, attachment->channel_fd);
	list_append(state->first_processes, process);
}

/*
 * Lists the processes from which all the others descend: the first ones, and those whose parents have ended, as a
 * daemon's do. Under the soft source the latter have the latest command's channel, the only one that is still open.
 */
static void put_processes(const struct session *session, struct json_object *description)
{
	const struct json_object *firsts = session->state.first_processes;
	struct json_object *list = put_list(description, "processes");
	const char *channel = NULL;

	for (size_t i = 0; i < list_length(firsts); i++) {
		struct json_object *process = json_object_array_get_idx(firsts, i);
		channel = get_text(process, "channel");
		if (state_process_runs(process))
			list_append(list, json_object_get(process));
	}
	for (const struct traced_process *next = session->sideband.processes; next; next = next->hh.next) {
		if (!next->pid || next->has_ended || next->is_first || !process_is_alive(next->pid))
			continue;
		const struct traced_process *parent =
			sideband_store_find(&session->sideband, process_parent(next->pid));
		if (parent && parent->pid && !parent->has_ended)
			continue;
		struct json_object *process = describe_process(next->pid);
		put_text(process, "channel", channel);
		list_append(list, process);
	}
}

/* The ranges are kept too, since the text may name files by paths that meant something only to the client. */
static void put_filter(const struct session_symbols *symbols, struct json_object *description)
{
	put_text(description, "filter", symbols->filter_text);
	struct json_object *list = put_list(description, "ranges");
	for (size_t i = 0; symbols->filters && i < symbols->filters->count; i++) {
		const struct source_filter *filter = &symbols->filters->items[i];
		struct json_object *range = list_append_object(list);
		struct stat status;
		put_text(range, "action", filter->kind == TRACE_FILTER_STOP ? "stop" : "filter");
		put_number(range, "start", filter->start);
		put_number(range, "size", filter->size);
		if (filter->fd >= 0 && fstat(filter->fd, &status) == 0) {
			put_text(range, "file", filter->path);
			put_number(range, "modified", status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec);
		}
	}
}

static void put_copy(struct json_object *object, const char *key, struct json_object *value)
{
	struct json_object *copy = NULL;
	if (!value)
		return;
	json_object_deep_copy(value, &copy, NULL);
	put_member(object, key, copy);
}

static struct json_object *describe(const struct session *session)
{
	struct json_object *description = json_object_new_object();
	bool awaits_output = session->output.fd >= 0 || (session->output.is_set && session->settings.full_mode);

	put_number(description, "version", STATE_VERSION);
	put_text(description, "name", session->name);
	put_text(description, "boot", boot_id().text);
	put_number(description, "uid", session->rights.uid);
	put_number(description, "gid", session->rights.gid);
	for (size_t i = 0; i < session->rights.group_count; i++)
		put_item(description, "groups", json_object_new_int64(session->rights.groups[i]));
	put_copy(description, "settings", session->settings.json);
	put_copy(description, "configuration", session->configuration);
	put_filter(&session->symbols, description);
	put_flag(description, "paused", session->is_paused);
	put_flag(description, "output", awaits_output || session->state.has_lost_output);
	if (settings_have_target(&session->settings))
		return description;

	put_text(description, "source", session->source ? session->source->type->name : NULL);
	put_number(description, "pid", session->state.is_on_pid ? session->target.first_pid : 0);
	put_copy(description, "command", session->target.command);
	put_processes(session, description);
	return description;
}

void state_save(struct session *session)
{
	struct session_state *state = &session->state;
	struct ptbuf_error error;

	state->timer = sd_event_source_disable_unref(state->timer);
	if (!has_file(session))
		return;
	if (session->source)
		session->source->type->drain(session->source, false);
	AUTO(json_object_putp) struct json_object *description = describe(session);
	if (state->written && json_object_equal(description, state->written))
		return;

	/* Only a unit's session outlasts a boot, so only that is worth a wait for the disk. */
	if (store_write(state_store(session->manager), file_name_of(session->rights.uid, session->name).text,
			description, session->settings.unit, &error) == 0) {
		json_object_put(state->written);
		state->written = TAKE(description);
		state->write_failure.message[0] = '\0';
	} else if (!state->write_failure.message[0]) {
		error_describe(&state->write_failure, 0, "the session may not outlast this ptd: %s", error.message);
		session_on_notice(session, state->write_failure.message);
	}
}

static int on_timer(UNUSED sd_event_source *timer, UNUSED uint64_t time, void *context)
{
	state_save(context);
	return 0;
}

void state_save_soon(struct session *session)
{
	if (has_file(session) && !session->state.timer &&
	    (session->output.is_set || !settings_have_target(&session->settings)))
		sd_event_add_time_relative(session->manager->loop, &session->state.timer, CLOCK_MONOTONIC,
					   SOON_MS * NS_PER_MS / NS_PER_US, 1, on_timer, session);
}

void state_remove(const struct session_manager *manager, uid_t owner, const char *name)
{
	if (manager->spool)
		store_remove(state_store(manager), file_name_of(owner, name).text);
}

void state_clear(struct session_state *state)
{
	json_object_put(state->first_processes);
	json_object_put(state->written);
	sd_event_source_disable_unref(state->timer);
}
