/* SPDX-License-Identifier: MIT */
#include "ptctl/inspect/gdb_target.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "ptctl/commands.h"

/* Goes through the folder's descriptor, since its own path may be too long for an address. */
static int listen_within(int listener, const char *folder)
{
	AUTO(closep) int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "%s/gdb", own_fd_path(folder_fd).text);
	if (folder_fd < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -errno;

	int fd = listen(listener, 1) < 0 ? -1 : open(address.sun_path, O_PATH);
	fd = fd < 0 ? -errno : fd;
	unlink(address.sun_path);
	return fd;
}

static int listen_without_name(int listener, const char *scratch_folder)
{
	char folder[PATH_MAX];
	snprintf(folder, sizeof(folder), "%s/ptctl-XXXXXX", scratch_folder);
	if (!mkdtemp(folder))
		return -errno;
	int fd = listen_within(listener, folder);
	rmdir(folder);
	return fd;
}

/* In a session of its own, it does not get the Ctrl-C that is meant for gdb. */
static _Noreturn void become_decoder(int listener, pid_t parent, const char *trace, const char *core)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setsid();
	if (getppid() == parent && dup2(listener, STDIN_FILENO) >= 0) {
		if (core)
			execl(DECODER, "ptdecode", "--gdb", "--core", core, "--", trace, NULL);
		else
			execl(DECODER, "ptdecode", "--gdb", "--", trace, NULL);
		tell_user("cannot run %s: %s", DECODER, strerror(errno));
	}
	_exit(EXIT_FAILURE);
}

int gdb_target_start(const char *trace, const char *core, const char *scratch_folder, struct ptbuf_error *error)
{
	AUTO(closep) int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	AUTO(closep) int name = listener < 0 ? -errno : listen_without_name(listener, scratch_folder);
	if (name < 0)
		return FAIL(error, name, "cannot make a socket for gdb in %s (%s): set TMPDIR", scratch_folder,
			    strerror(-name));

	pid_t parent = getpid(), child = fork();
	if (child == 0)
		become_decoder(listener, parent, trace, core);
	return child < 0 ? FAIL_ERRNO(error, "cannot start ptdecode") : TAKE_FD(name);
}
