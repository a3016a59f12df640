/* SPDX-License-Identifier: MIT */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "protocol/settings.h"
#include "ptctl/archive.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"
#include "ptctl/start.h"

static void print_result(const struct options *options, struct message *reply, const struct output *output)
{
	if (options->output)
		put_text(reply->json, "path", options->output);
	json_object_object_del(reply->json, "type");
	json_object_object_del(reply->json, "items");
	if (options->output && !output->is_regular) /* it may be standard output */
		return;
	if (options->json)
		puts(json_object_to_json_string_ext(reply->json, JSON_C_TO_STRING_NOSLASHESCAPE));
	else
		puts(get_text(reply->json, "path") ?: "");
}

static int snapshot_now(const struct options *options)
{
	struct ptbuf_error error;
	AUTO(output_close) struct output output = NO_OUTPUT;
	AUTO(message_clear) struct message request = request_new("snapshot", options->words[0]);
	AUTO(message_clear) struct message reply = {};
	int r = output_add_to(&output, options->output, &request, &error);
	if (r < 0)
		return exit_code(r, &error);
	r = call_daemon(&request, &reply, &error);
	if (r < 0)
		return session_exit_code(r, &error, options->words[0]);

	r = output_commit(&output, &error);
	if (r >= 0)
		r = archive_trace(output.path, false, names_compressed_file(options->output), &error);
	if (r >= 0)
		print_result(options, &reply, &output);
	return exit_code(r, &error);
}

/* "web" for web.service, "pid-123", "cpu-0_2". */
static void name_after_target(const struct json_object *settings, char *name, size_t size)
{
	const char *unit = get_text(settings, "unit");
	const char *cgroup = get_text(settings, "cgroup");
	const char *pid = get_text(settings, "pid");
	if (unit) {
		const char *suffix = strrchr(unit, '.');
		snprintf(name, size, "%.*s", (int)(suffix && strcmp(suffix, ".service") == 0 ? suffix - unit : INT_MAX),
			 unit);
	} else if (cgroup) {
		snprintf(name, size, "cgroup-%s", basename(cgroup));
	} else {
		snprintf(name, size, "%s-%s", pid ? "pid" : "cpu", pid ?: get_text(settings, "cpu"));
	}
	for (char *c = name; *c; c++)
		if (!isalnum((unsigned char)*c) && (c == name || !strchr("-.@", *c)))
			*c = '_';
}

/* Whether a session of ptd's status has the target that the settings name. */
static bool has_same_target(const struct json_object *session, const struct json_object *settings)
{
	const char *target = get_text(session, "target") ?: "";
	size_t key_length = strcspn(target, " ");
	AUTO(freep) char *key = strndup(target, key_length);
	const char *wanted = key && target[key_length] ? get_text(settings, key) : NULL;
	if (!wanted)
		return false;

	const char *present = target + key_length + 1;
	size_t common = MIN(strlen(wanted), strlen(present));
	const char *rest = wanted[common] ? wanted + common : present + common;
	return strncmp(wanted, present, common) == 0 &&
	       (!*rest || (strcmp(key, "unit") == 0 && strcmp(rest, ".service") == 0));
}

/* The session that has the target, under `given` if that is not NULL. -ENOENT when there is none. */
static int find_by_target(const struct options *options, const char *given, char *name, size_t size,
			  struct ptbuf_error *error)
{
	AUTO(message_clear) struct message request = request_new("status", given);
	AUTO(message_clear) struct message reply = {};
	int r = call_daemon(&request, &reply, error);
	const struct json_object *sessions = get_member(reply.json, "items", json_type_array);

	for (size_t i = 0; i < list_length(sessions); i++) {
		const struct json_object *session = json_object_array_get_idx(sessions, i);
		bool has_failed = strcmp(get_text(session, "state") ?: "", "failed") == 0;
		if (!has_failed && get_number(session, "uid") == geteuid() &&
		    has_same_target(session, options->settings)) {
			snprintf(name, size, "%s", get_text(session, "name") ?: "");
			return 0;
		}
	}
	return r < 0 ? r : -ENOENT;
}

static int add_triggers(const struct options *options, const char *name, struct message *ret_reply,
			struct ptbuf_error *error)
{
	AUTO(message_clear) struct message request = request_new("trigger", name);
	put_member(request.json, "on", json_object_get(json_object_object_get(options->settings, "on")));
	return call_daemon(&request, ret_reply, error);
}

/* Starts a session, unless one has that target already. `name` gets the session's. */
static int watch_target(const struct options *options, const char *given, char *name, size_t size,
			struct ptbuf_error *error)
{
	int r = find_by_target(options, given, name, size, error);
	if (r == 0 && (json_object_object_length(options->settings) > 2 || options->output))
		tell_user("session %s has that target already, and keeps its own settings", name);
	if (r != -ENOENT)
		return r < 0 ? r : add_triggers(options, name, NULL, error);
	if (given)
		snprintf(name, size, "%s", given);
	else
		name_after_target(options->settings, name, size);
	return start_session(given ?: name, options, error);
}

static int snapshot_on(const struct options *options, const char *name, const char *const *triggers)
{
	struct ptbuf_error error;
	const char *first = *triggers;
	for (; *triggers; triggers++) {
		if (options_set(options, "on", *triggers, &error) < 0) {
			tell_user("%s", error.message);
			return EXIT_USAGE;
		}
	}
	bool has_target = options_have_target(options);
	if (!has_target && (json_object_object_length(options->settings) > 1 || options->output)) {
		tell_user("those options are for a new session: give a target too, such as --unit UNIT");
		return EXIT_USAGE;
	}

	char found[SESSION_NAME_MAX + 1];
	AUTO(message_clear) struct message reply = {};
	int r = has_target ? watch_target(options, name, found, sizeof(found), &error)
			   : add_triggers(options, name, &reply, &error);
	if (r == -ENOENT && !has_target) {
		tell_user(
			"there is no %s to act on; start one with: ptctl snapshot %s%son %s --unit UNIT (or --pid PID)",
			name ? "such session" : "session", name ?: "", name ? " " : "", first);
		return EXIT_FAILURE;
	}
	if (r >= 0)
		tell_user("session %s will save a trace on %s; to see the last: ptctl show",
			  has_target ? found : get_text(reply.json, "name"), first);
	return exit_code(r, &error);
}

int run_snapshot(const struct options *options)
{
	for (size_t i = 0; i < 2 && i + 1 < options->word_count; i++)
		if (strcasecmp(options->words[i], "on") == 0)
			return snapshot_on(options, i ? options->words[0] : NULL, options->words + i + 1);

	if (options->word_count && strcasecmp(options->words[options->word_count - 1], "on") == 0)
		tell_user("'on' needs a trigger: crash, fail, exit, call:SYMBOL or slow:SYMBOL:DURATION");
	else if (options->word_count > 1 || json_object_object_length(options->settings))
		tell_user("write 'ptctl snapshot [NAME] [-o FILE]' or 'ptctl snapshot [NAME] on TRIGGER [TARGET]'");
	else
		return snapshot_now(options);
	return EXIT_USAGE;
}
