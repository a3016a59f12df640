/* SPDX-License-Identifier: MIT */
#include "ptd/system/rights.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/process.h"

void rights_of_ids(uid_t uid, gid_t gid, struct rights *ret)
{
	*ret = (struct rights){ .is_admin = uid == 0 || uid == geteuid(), .uid = uid, .gid = gid };
}

void rights_of_self(struct rights *ret)
{
	rights_of_ids(geteuid(), getegid(), ret);
	int count = getgroups(RIGHTS_MAX_GROUPS, ret->groups);
	ret->group_count = MAX(count, 0);
}

int rights_of_peer(int socket, struct rights *ret, struct ptbuf_error *error)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
		return FAIL_ERRNO(error, "cannot tell who the client is");
	rights_of_ids(peer.uid, peer.gid, ret);

	size = sizeof(ret->groups);
	if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, ret->groups, &size) == 0)
		ret->group_count = size / sizeof(gid_t);
	else if (!ret->is_admin)
		return FAIL_ERRNO(error, "cannot tell which groups the client is in");
	return 0;
}

int rights_of_user(const char *name, struct rights *ret, struct ptbuf_error *error)
{
	const struct passwd *user = getpwnam(name);
	if (!user)
		return FAIL(error, -ENOENT, "there is no user '%s'", name);
	rights_of_ids(user->pw_uid, user->pw_gid, ret);

	int count = RIGHTS_MAX_GROUPS;
	if (getgrouplist(name, ret->gid, ret->groups, &count) < 0)
		return FAIL(error, -E2BIG, "user '%s' is in more than %d groups", name, RIGHTS_MAX_GROUPS);
	ret->group_count = count;
	return 0;
}

bool rights_in_group(const struct rights *rights, const char *group_name)
{
	const struct group *group = getgrnam(group_name);
	for (size_t i = 0; group && i < rights->group_count; i++)
		if (rights->groups[i] == group->gr_gid)
			return true;
	return group && rights->gid == group->gr_gid;
}

bool rights_cover(const struct rights *rights, uid_t owner)
{
	return rights->is_admin || rights->uid == owner;
}

/* Whether the real, effective and saved ids on a line of /proc/PID/status are all `id`. */
static bool has_only_id(const char *status, const char *key, unsigned id)
{
	char line[64];
	snprintf(line, sizeof(line), "\n%s:\t%u\t%u\t%u\t", key, id, id, id);
	return strstr(status, line);
}

int rights_check_process(const struct rights *rights, pid_t pid, struct ptbuf_error *error)
{
	char status[16 * KIB];
	struct stat file;

	if (rights->is_admin)
		return 0;
	struct proc_path path = proc_path(pid, "status");
	if (!read_text(path.text, status, sizeof(status)) || stat(path.text, &file) < 0)
		return FAIL(error, -ESRCH, "there is no process %d", pid);
	if (read_keyed_number(path.text, "Uid") != rights->uid)
		return FAIL(error, -EPERM, "process %d belongs to another user: only root may trace it", pid);

	/* The files of a process that is not dumpable belong to root. */
	if (!has_only_id(status, "Uid", rights->uid) || !has_only_id(status, "Gid", rights->gid) ||
	    file.st_uid != rights->uid || !strstr(status, "\nCapPrm:\t0000000000000000\n"))
		return FAIL(error, -EPERM,
			    "process %d is setuid, setgid, privileged or not dumpable: only root may trace it", pid);
	return 0;
}

/* For the calling thread alone, which is why glibc's setgroups() will not do. */
bool rights_assume(const struct rights *rights)
{
	bool has_groups = syscall(SYS_setgroups, rights->group_count, rights->groups) == 0;
	setfsgid(rights->gid);
	setfsuid(rights->uid);
	return has_groups && (gid_t)setfsgid(-1) == rights->gid && (uid_t)setfsuid(-1) == rights->uid;
}

/* Looks before it opens, since opening a device or a FIFO has effects. */
static int open_regular(const char *path)
{
	struct stat status;
	AUTO(closep) int handle = open(path, O_PATH | O_CLOEXEC);
	if (handle < 0 || fstat(handle, &status) < 0)
		return -errno;
	if (!S_ISREG(status.st_mode))
		return -EINVAL;
	int fd = open(own_fd_path(handle).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? -errno : fd;
}

int rights_open(const struct rights *rights, const char *path)
{
	if (rights->is_admin)
		return open_regular(path);

	struct rights own;
	rights_of_self(&own);
	int fd = rights_assume(rights) ? open_regular(path) : -EPERM;
	rights_assume(&own);
	return fd;
}

bool is_readable_file(int fd)
{
	struct stat status;
	int flags = fcntl(fd, F_GETFL);
	return flags >= 0 && !(flags & O_PATH) && ((flags & O_ACCMODE) == O_RDONLY || (flags & O_ACCMODE) == O_RDWR) &&
	       fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}
