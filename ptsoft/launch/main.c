/* SPDX-License-Identifier: MIT */
/*
 * ptsoft-launch stands between every exec in a recording and its program, and becomes the tool or the program itself.
 * It is linked statically, so that the program's LD_PRELOAD and LD_LIBRARY_PATH mean nothing to it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <x86intrin.h>

#include "base/cleanup.h"
#include "base/macro.h"
#include "ptsoft/launch/environment.h"
#include "ptsoft/launch/program.h"
#include "ptsoft/launch/selection.h"

enum {
	EXIT_USAGE = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
	MAX_EXTRA_ARGUMENTS = 32,
};

struct launch {
	const char *selection;
	int connection;
	char *file;
	char **argv;
	struct program program;
};

static void *checked(void *memory)
{
	if (!memory) {
		perror("ptsoft");
		exit(EXIT_CANNOT_RUN);
	}
	return memory;
}

static PRINTF_LIKE(1, 2) char *text(const char *format, ...)
{
	char *result;
	va_list arguments;
	va_start(arguments, format);
	int length = vasprintf(&result, format, arguments);
	va_end(arguments);
	return checked(length < 0 ? NULL : result);
}

static char **adjusted_environment(const char *selection)
{
	return environment_adjust(environ, selection, checked(malloc(environment_space(environ, selection))));
}

static char **hidden_environment(const char *argv0)
{
	char **own = adjusted_environment(NULL);
	char **hidden = checked(calloc(count_strings(own) + MAX_EXTRA_ARGUMENTS, sizeof(*hidden)));
	char **entry = hidden;
	*entry++ = text("VALGRIND_LAUNCHER=%s", SOFT_LAUNCHER);
	*entry++ = text("%c%s", SOFT_HIDDEN_ARGV0, argv0);
	for (; *own; own++)
		*entry++ = text("%c%s", SOFT_HIDDEN_VARIABLE, *own);
	return hidden;
}

/* Valgrind would cut the stack down to 16 MiB. */
static uint64_t stack_size(void)
{
	struct rlimit limit = { .rlim_cur = 8 * MIB };
	getrlimit(RLIMIT_STACK, &limit);
	return MAX(MIB, MIN(limit.rlim_cur, GIB));
}

static void exec_tool(const struct launch *launch)
{
	const struct program *program = &launch->program;
	size_t argc = count_strings(launch->argv);
	const char **argv = checked(calloc(argc + MAX_EXTRA_ARGUMENTS, sizeof(*argv)));
	const char **argument = argv;
	const char *log_file = getenv("PTSOFT_LOG");

	*argument++ = SOFT_TOOL;
	*argument++ = "--tool=ptsoft";
	*argument++ = "--command-line-only=yes";
	*argument++ = "--quiet";
	*argument++ = "--vgdb=no";
	*argument++ = "--fair-sched=yes";
	*argument++ = "--max-threads=1024";
	*argument++ = log_file ? text("--log-file=%s", log_file) : "--log-fd=-1";
	*argument++ = text("--main-stacksize=%llu", (unsigned long long)stack_size());
	*argument++ = text("--connection=%d", launch->connection);
	*argument++ = text("--name=%.*s", SOFT_NAME_SIZE - 1, basename(launch->file));
	*argument++ = text("--selection=%s", launch->selection);
	*argument++ = text("%s%s", program->path[0] == '/' ? "" : "./", program->path);
	for (size_t i = program->script_count; i-- > 0;) {
		if (program->scripts[i].argument)
			*argument++ = program->scripts[i].argument;
		*argument++ = i ? program->scripts[i - 1].interpreter : launch->file;
	}
	if (argc)
		memcpy(argument, launch->argv + 1, argc * sizeof(*argv));

	fcntl(launch->connection, F_SETFD, 0);
	execve(SOFT_TOOL, (char **)argv, hidden_environment(program->script_count ? program->path : *launch->argv ?: ""));
}

static void report_untraced(const struct launch *launch)
{
	struct soft_message message = {
		.kind = SOFT_UNTRACED, .tid = getpid(), .tsc = __rdtsc(), .obstacle = launch->program.obstacle
	};
	struct iovec parts[] = {
		{ &message, sizeof(message) },
		{ (void *)launch->program.path, strnlen(launch->program.path, SOFT_MAX_TAIL) },
	};
	char answer;
	if (sendmsg(launch->connection, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, MSG_NOSIGNAL) > 0)
		recv(launch->connection, &answer, 1, 0);
}

static int exec_natively(const struct launch *launch, const char *selection)
{
	char **envp = adjusted_environment(selection);
	if (launch->connection >= 0)
		close(launch->connection);
	execve(launch->file, launch->argv, envp);
	int failure = errno;
	fprintf(stderr, "ptsoft: cannot run %s: %s\n", launch->file, strerror(failure));
	return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int main(int argc, char **argv)
{
	if (argc < 4) {
		fputs("ptsoft-launch: use ptctl record --source soft\n", stderr);
		return EXIT_USAGE;
	}
	struct launch launch = { argv[1], (int)strtol(argv[2], NULL, 10), argv[3], argv + 4, {} };
	if (!program_examine(launch.file, environ, &launch.program))
		return exec_natively(&launch, NULL);
	if (!selection_wants(launch.selection, launch.program.path))
		return exec_natively(&launch, launch.program.takes_preload ? launch.selection : NULL);

	if (launch.connection < 0)
		launch.connection = selection_connect(launch.selection);
	if (launch.connection < 0)
		return exec_natively(&launch, NULL);
	if (!launch.program.obstacle) {
		exec_tool(&launch);
		launch.program.obstacle = SOFT_TOOL_UNREACHABLE;
	}
	report_untraced(&launch);
	return exec_natively(&launch, NULL);
}
