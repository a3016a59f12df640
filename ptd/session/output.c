/* SPDX-License-Identifier: MIT */
/* The file that a client gave a session. It may wait for months, and its owner may do anything to it meanwhile. */
#include <fcntl.h>

#include "base/error.h"
#include "ptd/process.h"
#include "ptd/session/session.h"

static void read_path(int fd, char path[static PATH_MAX])
{
	ssize_t length = readlink(own_fd_path(fd).text, path, PATH_MAX - 1);
	path[MAX(length, 0)] = '\0';
}

int session_set_output(struct session *session, int fd, bool replaces, struct ptbuf_error *error)
{
	session->output_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (session->output_fd < 0 || fstat(fd, &session->output_status) < 0)
		return FAIL_ERRNO(error, "cannot keep the output open");
	session->has_output = true;
	session->replaces_output = replaces;
	read_path(fd, session->output_path);
	return 0;
}

bool session_writes_to(const struct session *session, int fd)
{
	struct stat status;
	return (session->output_fd >= 0 || session->settings.full_mode) && fstat(fd, &status) == 0 &&
	       status.st_dev == session->output_status.st_dev && status.st_ino == session->output_status.st_ino;
}

/* An older trace that was moved aside is meant to be kept, and so is one that somebody has written since. */
static bool is_ours_to_write(const struct session *session, int fd, const char *path)
{
	const struct stat *given = &session->output_status;
	struct stat status;

	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return true;
	if (status.st_nlink == 0 && given->st_nlink > 0)
		return false;
	return status.st_size == 0 ||
	       (strcmp(path, session->output_path) == 0 && status.st_mtim.tv_sec == given->st_mtim.tv_sec &&
		status.st_mtim.tv_nsec == given->st_mtim.tv_nsec);
}

int session_take_output(struct session *session)
{
	AUTO(closep) int fd = TAKE_FD(session->output_fd);
	char path[PATH_MAX];

	if (fd < 0 || session->is_owned)
		return TAKE_FD(fd);
	read_path(fd, path);
	bool empties = session->replaces_output && S_ISREG(session->output_status.st_mode);
	if (!is_ours_to_write(session, fd, path) || (empties && ftruncate(fd, 0) < 0)) {
		sink_notice(session, "the output %s was moved, removed or changed, so the trace goes to the spool",
			    path);
		return -1;
	}
	memcpy(session->output_path, path, sizeof(path));
	return TAKE_FD(fd);
}
