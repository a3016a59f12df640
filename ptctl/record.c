/* SPDX-License-Identifier: MIT */
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/settings.h"
#include "ptctl/archive.h"
#include "ptctl/child.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"
#include "ptctl/session.h"
#include "ptctl/soft_client.h"

#define STOP_GRACE_NS (500 * NS_PER_MS) /* for ptd to stop tracing before a command that timed out is ended */
#define STALLED_NS (3 * NS_PER_S)       /* a reader that takes nothing for this long has stopped */

struct record_run {
	const struct options *options;
	char name[SESSION_NAME_MAX + 1];
	char *path; /* as the user would spell it */
	struct child_process child;
	struct client client;
	struct output output;
	uint64_t deadline; /* of --timeout, or 0 */
	bool timed_out;
	bool was_terminated;
	bool has_failed; /* ptctl or ptd has failed, as opposed to the command */
};

static void record_run_close(struct record_run *run)
{
	child_close(&run->child);
	client_close(&run->client);
	output_close(&run->output);
	free(run->path);
}

static bool succeeded(struct record_run *run, int result, const struct ptbuf_error *error)
{
	if (result < 0 && !TAKE_AND_SET(run->has_failed, true))
		tell_user("%s", error->message);
	return result >= 0;
}

static int expand_template(struct record_run *run, struct ptbuf_error *error)
{
	size_t size;
	AUTO(fclosep) FILE *path = open_memstream(&run->path, &size);
	if (!path)
		return FAIL_NO_MEMORY(error);
	for (const char *c = run->options->output ?: "trace.bin"; *c; c++) {
		if (*c != '%' || *++c == '%')
			fputc(*c, path);
		else if (*c == 'n')
			fputs(basename(run->options->command[0]), path);
		else if (*c == 'p')
			fprintf(path, "%d", run->child.pid);
		else
			return FAIL(error, -EINVAL, "-o knows %%n, %%p and %%%%, but not '%%%.1s'", c);
	}
	return 0;
}

static bool is_set_to(const struct options *options, const char *key, const char *value)
{
	return strcmp(get_text(options->settings, key) ?: "", value) == 0;
}

/*
 * Prefers the system's ptd, which may have rights that we lack, and falls back to a private one. The soft source needs
 * no rights, so it goes straight to a private ptd, where a restart of the system's cannot end the trace.
 */
static int send_start(struct record_run *run, const struct message *request, struct message *ret_reply,
		      struct ptbuf_error *error)
{
	const struct options *options = run->options;
	int r = -EPTD_DOWN;
	if (options->name || !is_set_to(options, "source", "soft"))
		r = client_connect(&run->client, error);
	if (r >= 0)
		r = client_call(&run->client, request, ret_reply, error);
	if (r >= 0 || r == -EINVAL || (r == -EEXIST && options->name))
		return r;
	if (options->name)
		tell_user("other commands will not find session %s: %s", options->name, error->message);

	client_close(&run->client);
	r = client_start_private(&run->client, error);
	run->child.unrelated = run->client.private_daemon;
	run->child.unrelated_status = &run->client.private_status;
	return r < 0 ? r : client_call(&run->client, request, ret_reply, error);
}

static int open_output(struct record_run *run, const char *program, struct message *request, struct ptbuf_error *error)
{
	int r = expand_template(run, error);
	if (r >= 0)
		r = output_refuse_command(run->path, run->options->command, program, error);
	if (r >= 0)
		r = output_add_to(&run->output, run->path, request, error);
	if (r >= 0 && !run->output.is_regular && (run->options->share_images || names_compressed_file(run->path)))
		return FAIL(error, -EINVAL, "%s is not a regular file, so it cannot be compressed or share images",
			    run->path);
	return r;
}

/* Returns with tracing armed and the child still waiting. No copy of the channel outlives it. */
static int start(struct record_run *run, const char *program, struct message *ret_reply, struct ptbuf_error *error)
{
	const struct options *options = run->options;
	if (!get_text(options->settings, "mode"))
		put_text(options->settings, "mode", "full");
	if (is_set_to(options, "mode", "snapshot") && !get_member(options->settings, "on", json_type_array))
		put_item(options->settings, "on", json_object_new_string("exit"));
	int r = options->name ? check_session_name(options->name, error) : 0;
	if (r < 0)
		return r;
	if (options->name)
		snprintf(run->name, sizeof(run->name), "%s", options->name);
	else
		snprintf(run->name, sizeof(run->name), "record-%d", getpid());

	AUTO(message_clear) struct message request = request_new("start", run->name);
	AUTO(freep) char *selection = NULL;
	AUTO(closep) int channel = soft_listen(error);
	put_flag(request.json, "owned", true);
	put_flag(request.json, "quiet", options->quiet);
	r = channel < 0 ? channel : make_selection(channel, options->settings, &selection, error);
	if (r >= 0)
		r = request_add_settings(&request, options, error);
	if (r >= 0)
		r = child_prepare(&run->child, options->command, selection, options->timeout || options->wait_all,
				  names_standard_output(options->output) ? STDERR_FILENO : STDOUT_FILENO, error);
	if (r >= 0)
		r = request_add_command(&request, run->child.pid, options->command, program, channel, error);
	if (r >= 0)
		r = open_output(run, program, &request, error);
	if (r >= 0)
		r = send_start(run, &request, ret_reply, error);
	/* A full-mode trace gets its name now, so that it is there even if ptctl or ptd is killed. */
	return r >= 0 && is_set_to(options, "mode", "full") ? output_commit(&run->output, error) : r;
}

static bool ask(struct record_run *run, const char *kind, struct message *ret_reply)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message request = request_new(kind, run->name);
	if (strcmp(kind, "exited") == 0)
		put_number(request.json, "status", run->child.status);
	return succeeded(run, client_call(&run->client, &request, ret_reply, &error), &error);
}

static bool command_runs(const struct child_process *child)
{
	return !child->has_ended;
}

static bool descendants_run(const struct child_process *child)
{
	return !child->was_interrupted && child_has_descendants(child);
}

static void wait_while(struct record_run *run, bool (*condition)(const struct child_process *), uint64_t deadline)
{
	struct pollfd watched[] = { { run->child.signals, POLLIN, 0 }, { run->client.socket, POLLIN, 0 } };
	while (!run->timed_out && condition(&run->child)) {
		struct ptbuf_error error;
		run->timed_out = poll(watched, ARRAY_LENGTH(watched), milliseconds_until(deadline)) == 0 &&
				 clock_ns(CLOCK_MONOTONIC) >= deadline;
		if (watched[0].revents)
			child_handle_signal(&run->child);
		if (watched[1].revents && !succeeded(run, client_print_notice(&run->client, &error), &error))
			watched[1].fd = -1;
	}
}

static void wait_for_end(struct record_run *run)
{
	const struct options *options = run->options;
	run->deadline = options->timeout ? clock_ns(CLOCK_MONOTONIC) + MIN(options->timeout, INT64_MAX) : 0;
	wait_while(run, command_runs, run->deadline);
	if (run->child.has_ended)
		ask(run, "exited", NULL);
	if (options->wait_all)
		wait_while(run, descendants_run, run->deadline);
	if (run->timed_out) {
		tell_user("%s timed out after %s", options->command[0], format_duration(options->timeout).text);
		ask(run, "timeout", NULL);
	}
}

static void end_command(struct record_run *run)
{
	if (run->timed_out && !TAKE_AND_SET(run->was_terminated, true))
		child_terminate(&run->child);
}

/* When to give up on a reader that last took something at `last_read`; 0 for never. */
static uint64_t stall_deadline(const struct record_run *run, uint64_t last_read)
{
	if (run->output.is_regular || (!run->deadline && !run->child.was_interrupted))
		return 0;
	return MAX(last_read + STALLED_NS, run->child.was_interrupted ? 0 : run->deadline);
}

/*
 * ptd answers "stop" only when the whole trace is written, which a pipe's reader can put off for ever. That must not
 * keep the command alive past its timeout, nor ptctl past that or a signal to stop. A slow reader is waited for.
 */
static bool await_stop(void *context)
{
	struct record_run *run = context;
	AUTO(closep) int reads = run->output.is_regular ? -1 : inotify_init1(IN_CLOEXEC);
	struct pollfd watched[] = { { run->client.socket, POLLIN, 0 },
				    { run->child.signals, POLLIN, 0 },
				    { reads, POLLIN, 0 } };

	if (run->timed_out && poll(watched, 1, STOP_GRACE_NS / NS_PER_MS) == 0)
		end_command(run);
	inotify_add_watch(reads, own_fd_path(run->output.fd).text, IN_ACCESS | IN_MODIFY);
	for (uint64_t last_read = clock_ns(CLOCK_MONOTONIC); !watched[0].revents;) {
		struct inotify_event events[16];
		uint64_t deadline = stall_deadline(run, last_read);
		if (poll(watched, ARRAY_LENGTH(watched), milliseconds_until(deadline)) == 0 &&
		    clock_ns(CLOCK_MONOTONIC) >= deadline)
			return false;
		if (watched[1].revents)
			child_handle_signal(&run->child);
		if (watched[2].revents && read(reads, events, sizeof(events)) > 0)
			last_read = clock_ns(CLOCK_MONOTONIC);
	}
	return true;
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

static bool deserves_report(const struct record_run *run, const struct message *result)
{
	int status = run->child.status;
	if (run->options->no_report || !run->output.is_regular)
		return false;
	if (run->timed_out || strcmp(get_text(result->json, "trigger") ?: "", "crash") == 0)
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

static void deliver_trace(struct record_run *run, const struct message *result)
{
	const struct options *options = run->options;
	struct ptbuf_error error;
	if (!succeeded(run, output_commit(&run->output, &error), &error))
		return;
	if (deserves_report(run, result))
		print_report(run->path);
	succeeded(run, archive_trace(run->path, options->share_images, names_compressed_file(run->path), &error),
		  &error);

	struct stat status;
	uint64_t losses = get_number(result->json, "losses");
	if (losses)
		tell_user("the trace has %s gap%s", format_count(losses).text, losses == 1 ? "" : "s");
	if (!options->quiet && run->output.is_regular && stat(run->path, &status) == 0)
		tell_user("wrote %s (%s); ptdecode reads it", run->path, format_size(status.st_size).text);
}

/* Returns a wait status. */
static int record(const struct options *options, const char *program)
{
	AUTO(record_run_close)
	struct record_run run = { .options = options, .child = NO_CHILD, .client = NO_CLIENT, .output = NO_OUTPUT };
	AUTO(message_clear) struct message started = {};
	AUTO(message_clear) struct message result = {};
	struct ptbuf_error error;
	int r = start(&run, program, &started, &error);
	if (!succeeded(&run, r, &error))
		return W_EXITCODE(r == -ENODEV && options->skip_unavailable ? EXIT_SKIPPED : EXIT_OWN_FAILURE, 0);

	child_release(&run.child, uses_soft_source(&started));
	wait_for_end(&run);
	run.client.wait = await_stop;
	run.client.context = &run;
	bool stopped = ask(&run, "stop", &result);
	end_command(&run);
	if (stopped && !run.timed_out)
		name_survivors(get_member(result.json, "survivors", json_type_array));

	/* Even after a failure, what a trigger has saved is worth having. */
	if (stopped && get_flag(result.json, "saved"))
		deliver_trace(&run, &result);
	else if (!stopped && lseek(run.output.fd, 0, SEEK_END) > 0)
		output_commit(&run.output, NULL);

	if (run.timed_out)
		return W_EXITCODE(EXIT_TIMED_OUT, 0);
	return run.has_failed && !run.child.status ? W_EXITCODE(EXIT_OWN_FAILURE, 0) : run.child.status;
}

int run_record(const struct options *options)
{
	char program[PATH_MAX];
	return find_command(options->command, program) ?: exit_like(record(options, program));
}
