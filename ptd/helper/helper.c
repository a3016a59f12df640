/* SPDX-License-Identifier: MIT */
#include "ptd/helper/helper.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/install.h"

#define SEARCH_PATH "PATH=%s:/usr/local/bin:/usr/bin:/bin"
#define HELPER_PATH (installed_path(PKGLIBEXECDIR "/ptd-helper").text)

int helper_start(const struct helper_user *user, const struct helper_call *call, pid_t *ret, struct ptbuf_error *error)
{
	char identity[32] = "-";
	const char *arguments[2 + ARRAY_LENGTH(call->arguments)] = { "ptd-helper", identity };
	char search_path[PATH_MAX + sizeof(SEARCH_PATH)];
	const char *environment[] = { search_path, "LANG=C.UTF-8", NULL };
	const int fds[] = { call->input, call->output, call->messages };
	AUTO(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	AUTO(posix_spawnattr_destroy) posix_spawnattr_t attributes;
	sigset_t none, all;

	snprintf(search_path, sizeof(search_path), SEARCH_PATH, installed_path(BINDIR).text);
	if (user->changes)
		snprintf(identity, sizeof(identity), "%u:%u", user->uid, user->gid);
	memcpy(arguments + 2, call->arguments, sizeof(call->arguments));

	posix_spawn_file_actions_init(&actions);
	for (int target = 0; target < (int)ARRAY_LENGTH(fds); target++) {
		if (fds[target] >= 0)
			posix_spawn_file_actions_adddup2(&actions, fds[target], target);
		else
			posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0);
	}
	posix_spawn_file_actions_addclosefrom_np(&actions, ARRAY_LENGTH(fds));

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

	errno = posix_spawn(ret, HELPER_PATH, &actions, &attributes, (char **)arguments, (char **)environment);
	return errno ? FAIL_ERRNO(error, "cannot run %s", HELPER_PATH) : 0;
}

int helper_run(const struct helper_user *user, const struct helper_call *call, struct ptbuf_error *error)
{
	AUTO(closep) int messages = memfd_create("ptd-helper", MFD_CLOEXEC);
	if (messages < 0)
		return FAIL_ERRNO(error, "cannot run %s", HELPER_PATH);

	struct helper_call with_messages = *call;
	with_messages.messages = messages;
	pid_t pid;
	int status;
	int r = helper_start(user, &with_messages, &pid, error);
	if (r < 0)
		return r;
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return FAIL_ERRNO(error, "cannot wait for ptd-helper");
	if (WIFSIGNALED(status))
		return FAIL(error, -EIO, "ptd-helper was ended by SIG%s", sigabbrev_np(WTERMSIG(status)) ?: "?");
	if (status == 0)
		return 0;

	char line[sizeof(error->message)] = "";
	if (pread(messages, line, sizeof(line) - 1, 0) <= 0)
		return FAIL(error, -EIO, "ptd-helper failed");
	return FAIL(error, -EINVAL, "%.*s", (int)strcspn(line, "\n"), line);
}
