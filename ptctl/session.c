/* SPDX-License-Identifier: MIT */
#include "ptctl/session.h"

#include <string.h>
#include <sys/pidfd.h>

#include "base/error.h"
#include "base/text.h"
#include "protocol/ranges.h"
#include "protocol/settings.h"
#include "ptctl/commands.h"
#include "ptctl/soft_client.h"
#include "ptsoft/launch/program.h"

enum {
	MAX_COMMAND_BYTES = 6 * KIB /* of the command line go in the trace; JSON may take six for each */
};

static int add_process(struct message *request, pid_t pid, struct ptbuf_error *error)
{
	AUTO(closep) int pidfd = pidfd_open(pid, 0);
	if (pidfd >= 0)
		return message_add_fd(request, "pidfd", pidfd, error);
	if (errno == ESRCH)
		return FAIL(error, -ESRCH, "there is no process %d", pid);
	if (errno == EINVAL || errno == ENOENT)
		return FAIL(error, -ESRCH, "%d is a thread: give the pid of its process", pid);
	return FAIL_ERRNO(error, "cannot open process %d", pid);
}

int request_add_settings(struct message *request, const struct options *options, struct ptbuf_error *error)
{
	AUTO(settings_clear) struct settings settings = {};
	int r = settings_read(&settings, options->settings, error);
	if (r >= 0 && settings.pid)
		r = add_process(request, settings.pid, error);
	if (r >= 0 && settings.filter)
		r = message_add_ranges(request, settings.filter, error);
	json_object_object_del(settings.json, "pid");
	json_object_object_add(request->json, "settings", json_object_get(settings.json));
	return r;
}

static int cannot_run(const char *name)
{
	int code = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	tell_user("cannot run %s: %s", name, strerror(errno));
	return code;
}

int find_command(char *const *command, char ret_path[PATH_MAX])
{
	char found[PATH_MAX];
	struct program program;
	if (!program_find(command[0], found) || (!program_examine(found, &program) && errno != ENOEXEC) ||
	    !realpath(found, ret_path))
		return cannot_run(command[0]);
	return 0;
}

int request_add_command(struct message *request, pid_t pid, char *const *command, const char *program, int channel,
			struct ptbuf_error *error)
{
	for (size_t left = MAX_COMMAND_BYTES; *command && left; command++) {
		size_t length = strnlen(*command, left - 1);
		put_item(request->json, "command", json_object_new_string_len(*command, length));
		left -= length + 1;
	}
	put_text(request->json, "program", program);
	int r = add_process(request, pid, error);
	return r < 0 ? r : message_add_fd(request, "channel", channel, error);
}

bool uses_soft_source(const struct message *reply)
{
	return strcmp(get_text(reply->json, "source") ?: "", "soft") == 0;
}

int make_selection(int channel, const struct json_object *settings, char **ret, struct ptbuf_error *error)
{
	AUTO(settings_clear) struct settings read = {};
	int r = settings_read(&read, settings, error);
	return r < 0 ? r : soft_selection(channel, read.only, read.skip, ret, error);
}

int become_command(char *const *command, const char *selection)
{
	if (selection)
		soft_exec(selection, command);
	else
		execvp(command[0], command);
	return cannot_run(command[0]);
}
