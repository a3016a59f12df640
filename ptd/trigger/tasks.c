/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/tasks.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <sys/pidfd.h>

#include "base/cleanup.h"
#include "ptd/process.h"

enum {
	PID_TEXT_MAX = 16,
};

DEFINE_CLEANUP(DIR *, closedir)

static bool push_number(struct pid_list *list, const char *text)
{
	pid_t pid = strtol(text, NULL, 10);
	return pid <= 0 || VEC_PUSH(&list->pids, pid);
}

bool task_list_threads(pid_t pid, struct pid_list *list)
{
	AUTO(closedirp) DIR *folder = opendir(proc_path(pid, "task").text);
	for (const struct dirent *entry; folder && (entry = readdir(folder));)
		if (!push_number(list, entry->d_name))
			return false;
	return true;
}

bool task_list_file(const char *path, struct pid_list *list)
{
	char word[PID_TEXT_MAX];
	AUTO(fclosep) FILE *file = fopen(path, "re");
	while (file && fscanf(file, "%15s", word) == 1)
		if (!push_number(list, word))
			return false;
	return true;
}

bool task_list_children(pid_t pid, struct pid_list *list)
{
	AUTO(pid_list_free) struct pid_list threads = { 0 };
	if (!task_list_threads(pid, &threads))
		return false;
	VEC_FOREACH(tid, &threads.pids)
		if (!task_list_file(proc_path(pid, "task/%d/children", *tid).text, list))
			return false;
	return true;
}

bool task_has_ended(pid_t pid)
{
	AUTO(closep) int pidfd = pidfd_open(pid, 0);
	if (pidfd < 0)
		return errno == ESRCH;
	return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) > 0;
}
