/* SPDX-License-Identifier: MIT */
#include "ptd/spool/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"

#define TEMPORARY_NAME ".new"

static int open_folder(struct store store)
{
	struct stat status;
	AUTO(closep) int fd = openat(store.spool_fd, store.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0)
		return -1;
	errno = EPERM;
	return status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)) ? TAKE_FD(fd) : -1;
}

int store_write(struct store store, const char *name, struct json_object *json, bool syncs, struct ptbuf_error *error)
{
	const char *text = json_text(json, JSON_C_TO_STRING_NOSLASHESCAPE, NULL);
	if (!text)
		return FAIL_NO_MEMORY(error);
	if (mkdirat(store.spool_fd, store.name, 0700) < 0 && errno != EEXIST)
		return FAIL_ERRNO(error, "cannot make %s in the spool", store.name);

	AUTO(closep) int folder = open_folder(store);
	AUTO(closep)
	int fd = folder < 0 ? -1 : openat(folder, TEMPORARY_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0 || dprintf(fd, "%s\n", text) < 0 || (syncs && fsync(fd) < 0) ||
	    renameat(folder, TEMPORARY_NAME, folder, name) < 0 || (syncs && fsync(folder) < 0))
		return FAIL_ERRNO(error, "cannot write %s/%s in the spool", store.name, name);
	return 0;
}

struct json_object *store_read(struct store store, const char *name)
{
	AUTO(closep) int folder = open_folder(store);
	AUTO(closep) int fd = folder < 0 ? -1 : openat(folder, name, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? NULL : json_object_from_fd(fd);
}

void store_remove(struct store store, const char *name)
{
	AUTO(closep) int folder = open_folder(store);
	if (folder >= 0)
		unlinkat(folder, name, 0);
}

void store_visit(struct store store, void (*visit)(void *context, const char *name), void *context)
{
	AUTO(closep) int folder = open_folder(store);
	AUTO(freep) struct dirent **entries = NULL;
	int count = folder < 0 ? 0 : scandirat(folder, ".", &entries, NULL, alphasort);

	for (int i = 0; i < count; i++) {
		if (entries[i]->d_name[0] != '.')
			visit(context, entries[i]->d_name);
		free(entries[i]);
	}
}
