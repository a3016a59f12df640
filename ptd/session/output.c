/* SPDX-License-Identifier: MIT */
#include "ptd/session/output.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/process.h"
#include "ptd/session/session.h"
#include "ptd/system/replacement.h"

static void read_path(int fd, char path[static PATH_MAX])
{
	ssize_t length = readlink(own_fd_path(fd).text, path, PATH_MAX - 1);
	path[MAX(length, 0)] = '\0';
}

int session_set_output(struct session *session, int fd, bool replaces, int folder_fd, struct ptbuf_error *error)
{
	session->output.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (session->output.fd < 0 || fstat(fd, &session->output.status) < 0)
		return FAIL_ERRNO(error, "cannot keep the output open");
	if (folder_fd >= 0 && (session->output.folder_fd = fcntl(folder_fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return FAIL_ERRNO(error, "cannot keep the output's folder open");
	session->output.is_set = true;
	session->output.replaces = replaces;
	read_path(fd, session->output.path);
	return 0;
}

bool session_writes_to(const struct session *session, int fd)
{
	struct stat status;
	return (session->output.fd >= 0 || session->settings.full_mode) && fstat(fd, &status) == 0 &&
	       status.st_dev == session->output.status.st_dev && status.st_ino == session->output.status.st_ino;
}

/* False if the file was deleted, or holds data and has been renamed or written to since: its owner means to keep that.
 */
static bool is_ours_to_write(const struct session *session, int fd, const char *path)
{
	const struct stat *given = &session->output.status;
	struct stat status;

	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return true;
	if (status.st_nlink == 0 && given->st_nlink > 0)
		return false;
	return status.st_size == 0 ||
	       (strcmp(path, session->output.path) == 0 && status.st_mtim.tv_sec == given->st_mtim.tv_sec &&
		status.st_mtim.tv_nsec == given->st_mtim.tv_nsec);
}

/* Returns a descriptor of the file that is to take the trace in place of `fd`. */
static int prepare(struct session *session, int fd, const char *path, struct ptbuf_error *error)
{
	struct session_output *output = &session->output;
	AUTO(closep) int folder = TAKE_FD(output->folder_fd);
	bool has_older = output->replaces && S_ISREG(output->status.st_mode) && output->status.st_size > 0;

	if (!is_ours_to_write(session, fd, path))
		return FAIL(error, -ESTALE, "it was moved, removed or changed");
	if (has_older && folder >= 0)
		return replacement_new(&session->rights, folder, basename(path), fd, &output->replacement, error);
	if (has_older && ftruncate(fd, 0) < 0)
		return FAIL_ERRNO(error, "cannot empty it");
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return copy < 0 ? FAIL_ERRNO(error, "cannot keep it open") : copy;
}

int session_take_output(struct session *session)
{
	AUTO(closep) int fd = TAKE_FD(session->output.fd);
	char path[PATH_MAX];
	struct ptbuf_error reason;

	if (fd < 0 || session->is_owned)
		return TAKE_FD(fd);
	state_save_soon(session);
	read_path(fd, path);
	int ready = prepare(session, fd, path, &reason);
	if (ready < 0) {
		sink_notice(&session->sink, "the trace goes to the spool, not to the output %s: %s", path,
			    reason.message);
		return -1;
	}
	memcpy(session->output.path, path, sizeof(path));
	fstat(ready, &session->output.status);
	return ready;
}

void session_output_clear(struct session_output *output)
{
	closep(&output->fd);
	closep(&output->folder_fd);
	replacement_free(output->replacement);
}
