/* SPDX-License-Identifier: MIT */
#include "ptd/system/pid_list.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <sys/pidfd.h>

#include "base/cleanup.h"
#include "base/process.h"

enum {
	PID_TEXT_MAX = 16,
};

DEFINE_CLEANUP(DIR *, closedir)

static bool push_number(struct pid_list *list, const char *text)
{
	pid_t pid = strtol(text, NULL, 10);
	return pid <= 0 || VEC_PUSH(&list->pids, pid);
}

bool pid_list_add_threads(struct pid_list *list, pid_t pid)
{
	AUTO(closedirp) DIR *folder = opendir(proc_path(pid, "task").text);
	for (const struct dirent *entry; folder && (entry = readdir(folder));)
		if (!push_number(list, entry->d_name))
			return false;
	return true;
}

bool pid_list_add_file(struct pid_list *list, const char *path)
{
	char word[PID_TEXT_MAX];
	AUTO(fclosep) FILE *file = fopen(path, "re");
	while (file && fscanf(file, "%15s", word) == 1)
		if (!push_number(list, word))
			return false;
	return true;
}

bool pid_list_add_children(struct pid_list *list, pid_t pid)
{
	AUTO(pid_list_free) struct pid_list threads = { 0 };
	if (!pid_list_add_threads(&threads, pid))
		return false;
	VEC_FOREACH(tid, &threads.pids)
		if (!pid_list_add_file(list, proc_path(pid, "task/%d/children", *tid).text))
			return false;
	return true;
}

bool pid_has_ended(pid_t pid)
{
	AUTO(closep) int pidfd = pidfd_open(pid, 0);
	if (pidfd < 0)
		return errno == ESRCH;
	return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) > 0;
}
