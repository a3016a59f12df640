/* SPDX-License-Identifier: MIT */
/*
 * ptsoft-launch stands between every exec in a recording and its program, and becomes the runtime or the program
 * itself. It is linked statically, so that the program's LD_PRELOAD and LD_LIBRARY_PATH mean nothing to it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/macro.h"
#include "ptsoft/launch/connect.h"
#include "ptsoft/launch/environment.h"
#include "ptsoft/launch/files.h"
#include "ptsoft/launch/program.h"
#include "ptsoft/launch/selection.h"
#include "ptsoft/launch/untraced.h"

enum {
	EXIT_USAGE = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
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

static char **with_parameters(char **envp, const struct launch *launch)
{
	size_t count = count_strings(envp);
	char **all = checked(calloc(count + SOFT_PARAMETER_COUNT + 1, sizeof(*all)));
	char **parameters = mempcpy(all, envp, count * sizeof(*all));
	parameters[SOFT_PARAMETER_MARK] = (char *)SOFT_PARAMETERS_FOLLOW;
	parameters[SOFT_PARAMETER_LAUNCHER] = soft_files.launcher;
	parameters[SOFT_PARAMETER_CONNECTION] = text("%d", launch->connection);
	parameters[SOFT_PARAMETER_SELECTION] = (char *)launch->selection;
	parameters[SOFT_PARAMETER_FILE] = launch->file;
	parameters[SOFT_PARAMETER_PROGRAM] = (char *)launch->program.path;
	return all;
}

/* With the arguments that the kernel would give the program, or the script's interpreter. */
static void exec_runtime(const struct launch *launch)
{
	const struct program *program = &launch->program;
	size_t argc = count_strings(launch->argv);
	const char **argv = checked(calloc(argc + 2 * (size_t)MAX_SCRIPT_DEPTH + 2, sizeof(*argv)));
	const char **argument = argv;
	*argument++ = program->script_count ? program->path : *launch->argv ?: "";
	for (size_t i = program->script_count; i-- > 0;) {
		if (program->scripts[i].argument)
			*argument++ = program->scripts[i].argument;
		*argument++ = i ? program->scripts[i - 1].interpreter : launch->file;
	}
	if (argc)
		memcpy(argument, launch->argv + 1, argc * sizeof(*argv));

	fcntl(launch->connection, F_SETFD, 0);
	execve(soft_files.runtime, (char **)argv, with_parameters(adjusted_environment(NULL), launch));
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
	soft_files_locate(argv[0]);
	struct launch launch = { argv[1], (int)strtol(argv[2], NULL, 10), argv[3], argv + 4, {} };
	if (!program_examine(launch.file, &launch.program))
		return exec_natively(&launch, NULL);
	if (!selection_wants(launch.selection, launch.program.path))
		return exec_natively(&launch,
				     program_takes_preload(&launch.program, environ) ? launch.selection : NULL);

	if (launch.connection < 0)
		launch.connection = selection_connect(launch.selection);
	if (launch.connection < 0)
		return exec_natively(&launch, NULL);
	if (!launch.program.obstacle) {
		exec_runtime(&launch);
		launch.program.obstacle = SOFT_RUNTIME_UNREACHABLE;
	}
	report_untraced(launch.connection, launch.program.path, launch.program.obstacle);
	return exec_natively(&launch, NULL);
}
