/* SPDX-License-Identifier: MIT */
#include "ptd/system/replacement.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"

struct replacement {
	struct rights user; /* as whom the folder is changed */
	int folder;
	char name[NAME_MAX + 1];
	char temporary[32]; /* empty when there is no such file */
};

static bool enter(const struct replacement *replacement, struct rights *ret_own)
{
	rights_of_self(ret_own);
	if (replacement->user.is_admin || rights_assume(&replacement->user))
		return true;
	errno = EPERM;
	return false;
}

static void leave(const struct replacement *replacement, const struct rights *own)
{
	if (!replacement->user.is_admin)
		rights_assume(own);
}

/* ptd.service lacks CAP_DAC_OVERRIDE, so for root it writes to a user's folder as that user. */
static struct rights choose_user(const struct rights *client, int folder)
{
	struct stat status;
	if (!client->is_admin || geteuid() != 0 || faccessat(folder, ".", W_OK, AT_EACCESS) == 0 ||
	    fstat(folder, &status) < 0)
		return *client;
	return (struct rights){ .uid = status.st_uid, .gid = status.st_gid };
}

static int create(struct replacement *replacement, const struct stat *older, struct ptbuf_error *error)
{
	struct stat named;
	if (fstatat(replacement->folder, replacement->name, &named, AT_SYMLINK_NOFOLLOW) < 0 ||
	    named.st_dev != older->st_dev || named.st_ino != older->st_ino)
		return FAIL(error, -ESTALE, "it is no longer in its folder");

	snprintf(replacement->temporary, sizeof(replacement->temporary), ".ptd-%" PRIx64, clock_ns(CLOCK_REALTIME));
	int fd = openat(replacement->folder, replacement->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0) {
		replacement->temporary[0] = '\0';
		return FAIL_ERRNO(error, "no file can be made beside it");
	}
	fchmod(fd, older->st_mode & ACCESSPERMS);
	return fd;
}

int replacement_new(const struct rights *client, int folder, const char *name, int older, struct replacement **ret,
		    struct ptbuf_error *error)
{
	AUTO(replacement_freep) struct replacement *replacement = calloc(1, sizeof(*replacement));
	if (!replacement)
		return FAIL_NO_MEMORY(error);
	replacement->user = choose_user(client, folder);
	replacement->folder = fcntl(folder, F_DUPFD_CLOEXEC, 0);
	snprintf(replacement->name, sizeof(replacement->name), "%s", name);

	struct rights own;
	struct stat status;
	if (replacement->folder < 0 || fstat(older, &status) < 0)
		return FAIL_ERRNO(error, "cannot examine it");
	int fd = enter(replacement, &own) ? create(replacement, &status, error)
					  : FAIL_ERRNO(error, "cannot act as its owner");
	leave(replacement, &own);
	if (fd < 0)
		return fd;
	/* Only root can give a file away. Anybody else's stays their own, as it would with mv. */
	if (client->uid == 0 && fchown(fd, status.st_uid, status.st_gid) < 0)
		fchmod(fd, 0600);
	*ret = TAKE(replacement);
	return fd;
}

int replacement_commit(struct replacement *replacement, struct ptbuf_error *error)
{
	struct rights own;
	int r = 0;
	if (enter(replacement, &own) &&
	    renameat(replacement->folder, replacement->temporary, replacement->folder, replacement->name) == 0)
		replacement->temporary[0] = '\0';
	else
		r = FAIL_ERRNO(error, "cannot replace %s", replacement->name);
	leave(replacement, &own);
	return r;
}

void replacement_free(struct replacement *replacement)
{
	struct rights own;
	if (!replacement)
		return;
	if (replacement->temporary[0]) {
		if (enter(replacement, &own))
			unlinkat(replacement->folder, replacement->temporary, 0);
		leave(replacement, &own);
	}
	closep(&replacement->folder);
	free(replacement);
}
