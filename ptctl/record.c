/* SPDX-License-Identifier: MIT */
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ptctl/archive.h"
#include "ptctl/child.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"
#include "ptctl/session.h"
#include "ptd/session/settings.h"
#include "ptd/source/soft/client.h"

struct recording {
	const struct options *options;
	char name[SESSION_NAME_MAX + 1];
	char *path; /* as the user would spell it */
	struct child child;
	struct client client;
	struct output output;
	bool timed_out;
	bool has_failed; /* we have, not the command */
};

static void recording_close(struct recording *recording)
{
	child_close(&recording->child);
	client_close(&recording->client);
	output_close(&recording->output);
	free(recording->path);
}

static bool succeeded(struct recording *recording, int result, const struct ptbuf_error *error)
{
	if (result < 0 && !TAKE_AND_SET(recording->has_failed, true))
		tell_user("%s", error->message);
	return result >= 0;
}

static int expand_template(struct recording *recording, struct ptbuf_error *error)
{
	size_t size;
	AUTO(fclosep) FILE *path = open_memstream(&recording->path, &size);
	if (!path)
		return FAIL_NO_MEMORY(error);
	for (const char *c = recording->options->output ?: "trace.bin"; *c; c++) {
		if (*c != '%' || *++c == '%')
			fputc(*c, path);
		else if (*c == 'n')
			fputs(basename(recording->options->command[0]), path);
		else if (*c == 'p')
			fprintf(path, "%d", recording->child.pid);
		else
			return FAIL(error, -EINVAL, "-o knows %%n, %%p and %%%%, but not '%%%.1s'", c);
	}
	return 0;
}

static bool is_set_to(const struct options *options, const char *key, const char *value)
{
	return strcmp(get_text(options->settings, key) ?: "", value) == 0;
}

/* The running ptd may have rights that we lack. The soft source needs none, and is safer from a restart without it. */
static int send_start(struct recording *recording, const struct message *request, struct message *ret_reply,
		      struct ptbuf_error *error)
{
	const struct options *options = recording->options;
	int r = -EPTD_DOWN;
	if (options->name || !is_set_to(options, "source", "soft"))
		r = client_connect(&recording->client, error);
	if (r >= 0)
		r = client_call(&recording->client, request, ret_reply, error);
	if (r >= 0 || r == -EINVAL || (r == -EEXIST && options->name))
		return r;
	if (options->name)
		tell_user("other commands will not find session %s: %s", options->name, error->message);

	client_close(&recording->client);
	r = client_start_private(&recording->client, error);
	recording->child.unrelated = recording->client.private_daemon;
	return r < 0 ? r : client_call(&recording->client, request, ret_reply, error);
}

static int open_output(struct recording *recording, struct message *request, struct ptbuf_error *error)
{
	int r = expand_template(recording, error);
	if (r >= 0)
		r = output_add_to(&recording->output, recording->path, request, error);
	if (r >= 0 && !recording->output.is_regular &&
	    (recording->options->share_images || names_compressed_file(recording->path)))
		return FAIL(error, -EINVAL, "%s is not a regular file, so it cannot be compressed or share images",
			    recording->path);
	return r;
}

/* Returns with tracing armed and the child still waiting. No copy of the channel outlives it. */
static int start(struct recording *recording, const char *program, struct message *ret_reply, struct ptbuf_error *error)
{
	const struct options *options = recording->options;
	if (!get_text(options->settings, "mode"))
		put_text(options->settings, "mode", "full");
	if (is_set_to(options, "mode", "snapshot") && !get_member(options->settings, "on", json_type_array))
		put_item(options->settings, "on", json_object_new_string("exit"));
	int r = options->name ? check_session_name(options->name, error) : 0;
	if (r < 0)
		return r;
	if (options->name)
		snprintf(recording->name, sizeof(recording->name), "%s", options->name);
	else
		snprintf(recording->name, sizeof(recording->name), "record-%d", getpid());

	AUTO(message_clear) struct message request = request_new("start", recording->name);
	AUTO(freep) char *selection = NULL;
	AUTO(closep) int channel = soft_listen(error);
	put_flag(request.json, "owned", true);
	r = channel < 0 ? channel : make_selection(channel, options->settings, &selection, error);
	if (r >= 0)
		r = request_add_settings(&request, options, error);
	if (r >= 0)
		r = child_prepare(&recording->child, options->command, selection, options->timeout || options->wait_all,
				  names_standard_output(options->output) ? STDERR_FILENO : STDOUT_FILENO, error);
	if (r >= 0)
		r = request_add_command(&request, recording->child.pid, options->command, program, channel, error);
	if (r >= 0)
		r = open_output(recording, &request, error);
	if (r >= 0)
		r = send_start(recording, &request, ret_reply, error);
	/* In place from the start, so that whatever is killed, the trace so far is there. */
	return r >= 0 && is_set_to(options, "mode", "full") ? output_commit(&recording->output, error) : r;
}

static bool ask(struct recording *recording, const char *kind, struct message *ret_reply)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message request = request_new(kind, recording->name);
	if (strcmp(kind, "exited") == 0)
		put_number(request.json, "status", recording->child.status);
	return succeeded(recording, client_call(&recording->client, &request, ret_reply, &error), &error);
}

static bool command_runs(const struct child *child)
{
	return !child->has_ended;
}

static bool descendants_run(const struct child *child)
{
	return !child->was_interrupted && child_has_descendants(child);
}

static void wait_while(struct recording *recording, bool (*condition)(const struct child *), uint64_t deadline)
{
	struct pollfd watched[] = { { recording->child.signals, POLLIN, 0 }, { recording->client.socket, POLLIN, 0 } };
	while (!recording->timed_out && condition(&recording->child)) {
		struct ptbuf_error error;
		recording->timed_out = poll(watched, ARRAY_LENGTH(watched), milliseconds_until(deadline)) == 0 &&
				       monotonic_ns() >= deadline;
		if (watched[0].revents)
			child_handle_signal(&recording->child);
		if (watched[1].revents &&
		    !succeeded(recording, client_print_notice(&recording->client, &error), &error))
			watched[1].fd = -1;
	}
}

static void wait_for_end(struct recording *recording)
{
	const struct options *options = recording->options;
	uint64_t deadline = options->timeout ? monotonic_ns() + MIN(options->timeout, INT64_MAX) : 0;
	wait_while(recording, command_runs, deadline);
	if (recording->child.has_ended)
		ask(recording, "exited", NULL);
	if (options->wait_all)
		wait_while(recording, descendants_run, deadline);
	if (recording->timed_out) {
		tell_user("%s timed out after %s", options->command[0], format_duration(options->timeout).text);
		ask(recording, "timeout", NULL);
	}
}

static void name_survivors(const struct json_object *survivors)
{
	char names[256] = "";
	for (size_t i = 0, length = 0; i < list_length(survivors) && length < sizeof(names); i++) {
		const struct json_object *process = json_object_array_get_idx(survivors, i);
		length += snprintf(names + length, sizeof(names) - length, "%s%s (%d)", i ? ", " : "",
				   get_text(process, "comm") ?: "?", (int)get_number(process, "pid"));
	}
	if (*names)
		tell_user("still running, and no longer traced: %s; --wait-all waits for them", names);
}

static bool deserves_report(const struct recording *recording, const struct message *result)
{
	int status = recording->child.status;
	if (recording->options->no_report || !recording->output.is_regular)
		return false;
	if (recording->timed_out || strcmp(get_text(result->json, "trigger") ?: "", "crash") == 0)
		return true;
	if (WIFEXITED(status))
		return WEXITSTATUS(status) != 0 && WEXITSTATUS(status) != EXIT_SKIPPED;
	return WTERMSIG(status) != SIGINT && WTERMSIG(status) != SIGPIPE;
}

/* On stderr, since stdout is the command's. */
static void print_report(const char *path)
{
	posix_spawnattr_t attributes;
	posix_spawn_file_actions_t actions;
	sigset_t no_signals;
	sigemptyset(&no_signals);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigmask(&attributes, &no_signals);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);

	pid_t pid;
	int failure = posix_spawn(&pid, DECODER, &actions, &attributes,
				  (char **)(const char *[]){ "ptdecode", "--", path, NULL }, environ);
	if (failure)
		tell_user("cannot run %s: %s", DECODER, strerror(failure));
	else
		waitpid(pid, NULL, 0);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
}

static void deliver_trace(struct recording *recording, const struct message *result)
{
	const struct options *options = recording->options;
	struct ptbuf_error error;
	if (!succeeded(recording, output_commit(&recording->output, &error), &error))
		return;
	if (deserves_report(recording, result))
		print_report(recording->path);
	succeeded(recording,
		  archive_trace(recording->path, options->share_images, names_compressed_file(recording->path), &error),
		  &error);

	struct stat status;
	uint64_t losses = get_number(result->json, "losses");
	if (losses)
		tell_user("the trace has %s gap%s", format_count(losses).text, losses == 1 ? "" : "s");
	if (!options->quiet && recording->output.is_regular && stat(recording->path, &status) == 0)
		tell_user("wrote %s (%s); ptdecode reads it", recording->path, format_size(status.st_size).text);
}

/* Returns a wait status. */
static int record(const struct options *options, const char *program)
{
	AUTO(recording_close)
	struct recording recording = {
		.options = options, .child = NO_CHILD, .client = NO_CLIENT, .output = NO_OUTPUT
	};
	AUTO(message_clear) struct message started = {};
	AUTO(message_clear) struct message result = {};
	struct ptbuf_error error;
	int r = start(&recording, program, &started, &error);
	if (!succeeded(&recording, r, &error))
		return W_EXITCODE(r == -ENODEV && options->skip_unavailable ? EXIT_SKIPPED : EXIT_OWN_FAILURE, 0);

	child_release(&recording.child, uses_soft_source(&started));
	wait_for_end(&recording);
	bool stopped = ask(&recording, "stop", &result);
	if (recording.timed_out)
		child_terminate(&recording.child);
	else if (stopped)
		name_survivors(get_member(result.json, "survivors", json_type_array));

	/* Even after a failure, what a trigger has saved is worth having. */
	if (stopped && get_flag(result.json, "saved"))
		deliver_trace(&recording, &result);
	else if (!stopped && lseek(recording.output.fd, 0, SEEK_END) > 0)
		output_commit(&recording.output, NULL);

	if (recording.timed_out)
		return W_EXITCODE(EXIT_TIMED_OUT, 0);
	return recording.has_failed && !recording.child.status ? W_EXITCODE(EXIT_OWN_FAILURE, 0)
							       : recording.child.status;
}

int run_record(const struct options *options)
{
	char program[PATH_MAX];
	return find_command(options->command, program) ?: exit_like(record(options, program));
}
