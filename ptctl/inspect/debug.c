/* SPDX-License-Identifier: MIT */
/* ptctl debug: becomes gdb, with ptdecode --gdb as its target. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "base/vec.h"
#include "ptctl/commands.h"
#include "ptctl/inspect/gdb_target.h"
#include "ptctl/inspect/saved_trace.h"

/* gdb names each file that it looks for in the target, and warns that this may be slow. */
#define CONNECT_FORMAT "pipe target remote %s | sed -e '/^Reading /d' -e '/^warning: File transfers/d'"

/* gdb would print zero for a returned value, and an error for each argument of each frame. */
static const char *const settings[] = {
	"set print finish off",
	"set print entry-values no",
	"set sysroot target:",
	"set remotetimeout unlimited",
};

static const char *scratch_folder(void)
{
	return getenv("TMPDIR") ?: "/var/tmp";
}

/* A file with no name. It stays open in gdb, and ptdecode reads it through gdb's /proc. */
static int open_scratch(void)
{
	return open(scratch_folder(), O_TMPFILE | O_RDWR, S_IRUSR | S_IWUSR);
}

static struct proc_path scratch_path(int fd)
{
	return proc_path(getpid(), "fd/%d", fd);
}

/* The command's output in a scratch file, or -1 if it could not be run or failed. */
static int capture(const char *const *argv)
{
	AUTO(closep) int fd = open_scratch();
	posix_spawn_file_actions_t actions;
	if (fd < 0 || posix_spawn_file_actions_init(&actions) != 0)
		return -1;
	pid_t child;
	int status = 0;
	bool has_run = posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO) == 0 &&
		       posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
		       posix_spawnp(&child, argv[0], &actions, NULL, (char **)argv, environ) == 0 &&
		       waitpid(child, &status, 0) == child;
	posix_spawn_file_actions_destroy(&actions);
	return has_run && status == 0 && lseek(fd, 0, SEEK_SET) == 0 ? TAKE_FD(fd) : -1;
}

static bool succeeds(const char *const *argv)
{
	AUTO(closep) int output = capture(argv);
	return output >= 0;
}

/* The core that systemd-coredump kept of the trace's crash, or -1. */
static int fetch_core(const char *trace)
{
	if (!succeeds((const char *[]){ "coredumpctl", "--quiet", "--no-pager", "-1", "list", NULL }))
		return -1;
	AUTO(closep) int report = capture((const char *[]){ DECODER, "--json", "--", trace, NULL });
	AUTO(json_object_putp) struct json_object *document = report < 0 ? NULL : json_object_from_fd(report);
	uint64_t pid = get_number(get_member(document, "crash", json_type_object), "pid");
	char match[sizeof("18446744073709551615")];
	snprintf(match, sizeof(match), "%" PRIu64, pid);

	AUTO(closep) int core = pid ? capture((const char *[]){ "coredumpctl", "--quiet", "dump", match, NULL }) : -1;
	bool fits = core >= 0 &&
		    succeeds((const char *[]){ DECODER, "--core", scratch_path(core).text, "--", trace, NULL });
	return fits ? TAKE_FD(core) : -1;
}

static int copy_to_scratch(int from, struct ptbuf_error *error)
{
	AUTO(closep) int fd = open_scratch();
	ssize_t copied = fd;
	while (fd >= 0 && (copied = sendfile(fd, from, NULL, INT_MAX)) > 0)
		continue;
	return copied < 0 ? FAIL_ERRNO(error, "cannot copy the trace for gdb: set TMPDIR") : TAKE_FD(fd);
}

static int exec_gdb(const struct options *options, const char *trace, const char *core, struct ptbuf_error *error)
{
	AUTO(closep) int socket_name = gdb_target_start(trace, core, scratch_folder(), error);
	if (socket_name < 0)
		return socket_name;
	char target[sizeof(CONNECT_FORMAT) + sizeof(struct proc_path)];
	snprintf(target, sizeof(target), CONNECT_FORMAT, own_fd_path(socket_name).text);

	VEC(const char *) argv = {};
	bool fits = VEC_PUSH(&argv, "gdb") && VEC_PUSH(&argv, "-q");
	for (size_t i = 0; fits && i < ARRAY_LENGTH(settings); i++)
		fits = VEC_PUSH(&argv, "-iex") && VEC_PUSH(&argv, settings[i]);
	const char *commands[] = { core ? "set print frame-arguments scalars" : "set print frame-arguments presence",
				   target, "monitor print finish off" };
	for (size_t i = 0; fits && i < ARRAY_LENGTH(commands); i++)
		fits = VEC_PUSH(&argv, "-ex") && VEC_PUSH(&argv, commands[i]);
	for (char **word = options->command; fits && *word; word++)
		fits = VEC_PUSH(&argv, *word);
	if (fits && VEC_PUSH(&argv, NULL))
		execvp("gdb", (char **)argv.items);
	int r = FAIL_ERRNO(error, "cannot run gdb, which Debian has in the package of that name");
	VEC_FREE(&argv);
	return r;
}

static int debug(const struct options *options, struct ptbuf_error *error)
{
	AUTO(saved_trace_clear) struct saved_trace trace = {};
	int r = saved_trace_find(options->words[0], &trace, error);
	if (r < 0)
		return r;
	AUTO(closep) int copy = trace.path ? -1 : copy_to_scratch(trace.fd, error);
	if (!trace.path && copy < 0)
		return copy;
	struct proc_path copy_path = scratch_path(copy);
	const char *path = trace.path ?: copy_path.text, *core = options->words[0] ? options->words[1] : NULL;

	AUTO(closep) int kept_core = core ? -1 : fetch_core(path);
	struct proc_path core_path = scratch_path(kept_core);
	if (kept_core >= 0)
		tell_user("using the core that systemd-coredump kept");
	return exec_gdb(options, path, kept_core >= 0 ? core_path.text : core, error);
}

int run_debug(const struct options *options)
{
	struct ptbuf_error error;
	return exit_code(debug(options, &error), &error);
}
