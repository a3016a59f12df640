/* SPDX-License-Identifier: MIT */
/*
 * ptsoft-preload.so lives in the programs that --only or --skip leave at native speed. It sends the exec of a wanted
 * program through the launcher, and follows any other into its child, even where the environment was cleared.
 * All of it may run between vfork() and exec, so it allocates on the stack only.
 */
#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <paths.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macro.h"
#include "ptsoft/launch/connect.h"
#include "ptsoft/launch/environment.h"
#include "ptsoft/launch/files.h"
#include "ptsoft/launch/program.h"
#include "ptsoft/launch/selection.h"
#include "ptsoft/launch/untraced.h"

#define EXPORTED __attribute__((visibility("default")))

/* This runs on the program's C library, which may be older than the one that it was built with. */
__asm__(".symver dladdr, dladdr@GLIBC_2.2.5");
__asm__(".symver dlsym, dlsym@GLIBC_2.2.5");

struct spawn {
	pid_t *pid;
	const posix_spawn_file_actions_t *actions;
	const posix_spawnattr_t *attributes;
};

static const char *selection;
static pid_t debugged; /* after vfork() this may be a child's */

/* Execs or, when given `spawn`, spawns. Returns an errno, or 0 from a spawn. */
static int start_as_given(const char *path, char *const argv[], char *const envp[], const struct spawn *spawn)
{
	if (!spawn) {
		syscall(SYS_execve, path, argv, envp);
		return errno;
	}
	typeof(posix_spawn) *real_spawn = dlsym(RTLD_NEXT, "posix_spawn");
	return real_spawn(spawn->pid, path, spawn->actions, spawn->attributes, argv, envp);
}

static int start_launcher(const char *path, char *const argv[], char *const envp[], const struct spawn *spawn)
{
	const char *first[] = { soft_files.launcher, selection, "-1", path };
	size_t argc = count_strings(argv);
	char **all = alloca(sizeof(first) + (argc + 1) * sizeof(*all));
	memcpy(all, first, sizeof(first));
	for (size_t i = 0; i <= argc; i++)
		all[ARRAY_LENGTH(first) + i] = i < argc ? argv[i] : NULL;
	return start_as_given(soft_files.launcher, all, envp, spawn);
}

static int start(const char *path, char *const argv[], char *const envp[], const struct spawn *spawn)
{
	struct program program;
	if (!selection || !program_examine(path, &program))
		return start_as_given(path, argv, envp, spawn);
	/* A debugger must find the program's own code, and count no exec of ours. */
	bool is_debugged = debugged == getpid(), wanted = selection_wants(selection, program.path);
	if (is_debugged) {
		int connection = selection_connect(selection);
		report_untraced(connection, program.path, SOFT_DEBUGGED);
		close(connection);
	} else if (wanted && access(soft_files.launcher, X_OK) == 0) {
		return start_launcher(path, argv, envp, spawn);
	}

	/* A user that the program has switched to may be unable to read us, and the loader would complain. */
	bool is_watched = !wanted && !is_debugged && program_takes_preload(&program, envp) &&
			  access(soft_files.preload, R_OK) == 0;
	const char *carried = is_watched ? selection : NULL;
	void *space = alloca(environment_space(envp, carried));
	return start_as_given(path, argv, environment_adjust(envp, carried, space), spawn);
}

/* Catches what went round the functions below: system(), popen(), fexecve() and bare system calls. */
static __attribute__((constructor)) void check_own_program(int argc UNUSED, char **argv, char **envp)
{
	const char *text = environment_value(envp, SELECTION_VARIABLE);
	Dl_info own;
	if (!text || !dladdr(&selection, &own))
		return;
	soft_files_locate(own.dli_fname);
	selection = strdup(text);
	struct program program;
	const char *file = (const char *)getauxval(AT_EXECFN);
	int saved_errno = errno;
	if (selection && program_examine(file, &program) && selection_wants(selection, program.path))
		start_launcher(program.path, argv, envp, NULL);
	errno = saved_errno;
}

EXPORTED long ptrace(enum __ptrace_request request, ...)
{
	static typeof(ptrace) *real_ptrace;
	va_list rest;
	va_start(rest, request);
	pid_t pid = va_arg(rest, pid_t);
	void *address = va_arg(rest, void *), *data = va_arg(rest, void *);
	va_end(rest);
	if (request == PTRACE_TRACEME)
		debugged = getpid();
	real_ptrace = real_ptrace ?: dlsym(RTLD_NEXT, "ptrace");
	return real_ptrace(request, pid, address, data);
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
	errno = start(path, argv, envp, NULL);
	return -1;
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const envp[])
{
	char path[PATH_MAX];
	if (!program_find(file, path))
		return -1;
	execve(path, argv, envp);
	if (errno != ENOEXEC)
		return -1;

	size_t argc = MAX(count_strings(argv), 1);
	const char **shell_argv = alloca((argc + 2) * sizeof(*shell_argv));
	shell_argv[0] = _PATH_BSHELL;
	shell_argv[1] = path;
	memcpy(shell_argv + 2, argv + 1, (argc - 1) * sizeof(*argv));
	shell_argv[argc + 1] = NULL;
	return execve(_PATH_BSHELL, (char **)shell_argv, envp);
}

EXPORTED int execv(const char *path, char *const argv[])
{
	return execve(path, argv, environ);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
	return execvpe(file, argv, environ);
}

static int exec_list(typeof(execve) *exec, const char *file, const char *first, va_list rest, bool ends_with_envp)
{
	size_t argc = 0;
	va_list counting;
	va_copy(counting, rest);
	for (const char *argument = first; argument; argument = va_arg(counting, const char *))
		argc++;
	va_end(counting);

	const char **argv = alloca((argc + 1) * sizeof(*argv));
	argv[0] = first;
	for (size_t i = 1; i <= argc; i++)
		argv[i] = va_arg(rest, const char *);
	return exec(file, (char **)argv, ends_with_envp ? va_arg(rest, char **) : environ);
}

#define DEFINE_EXEC_LIST(name, exec, file, ends_with_envp)                     \
	EXPORTED int name(const char *(file), const char *arg, ...)            \
	{                                                                      \
		va_list rest;                                                  \
		va_start(rest, arg);                                           \
		int result = exec_list(exec, file, arg, rest, ends_with_envp); \
		va_end(rest);                                                  \
		return result;                                                 \
	}

DEFINE_EXEC_LIST(execl, execve, path, false)
DEFINE_EXEC_LIST(execle, execve, path, true)
DEFINE_EXEC_LIST(execlp, execvpe, file, false)

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *file_actions,
			 const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
	return start(path, argv, envp, &(struct spawn){ pid, file_actions, attrp });
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *file_actions,
			  const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
	char path[PATH_MAX];
	/* A relative path may mean something only after the actions have changed directory. */
	if (strchr(file, '/'))
		return posix_spawn(pid, file, file_actions, attrp, argv, envp);
	return program_find(file, path) ? posix_spawn(pid, path, file_actions, attrp, argv, envp) : errno;
}
