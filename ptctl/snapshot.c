/* SPDX-License-Identifier: MIT */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "ptctl/archive.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"
#include "ptctl/start.h"
#include "ptd/session/settings.h"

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
		return conclude(r, &error);
	r = call_daemon(&request, &reply, &error);
	if (r < 0)
		return conclude_session(r, &error, options->words[0]);

	r = output_commit(&output, &error);
	if (r >= 0)
		r = archive_trace(output.path, false, names_compressed_file(options->output), &error);
	if (r >= 0)
		print_result(options, &reply, &output);
	return conclude(r, &error);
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
	char made_up[SESSION_NAME_MAX + 1];
	if (has_target && !name) {
		name_after_target(options->settings, made_up, sizeof(made_up));
		name = made_up;
	}

	AUTO(message_clear) struct message request = request_new("trigger", name);
	AUTO(message_clear) struct message reply = {};
	json_object_object_add(request.json, "on", json_object_get(json_object_object_get(options->settings, "on")));
	int r = call_daemon(&request, &reply, &error);
	if (r == -ENOENT && has_target) {
		r = start_session(name, options, &error);
	} else if (r == -ENOENT && strstr(error.message, "session")) {
		tell_user(
			"there is no %s to act on; start one with: ptctl snapshot %s%son %s --unit UNIT (or --pid PID)",
			name ? "such session" : "session", name ?: "", name ? " " : "", first);
		return EXIT_FAILURE;
	}
	if (r >= 0)
		tell_user("session %s will save a trace on %s; to see the last: ptctl show",
			  name ?: get_text(reply.json, "name"), first);
	return conclude(r, &error);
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
