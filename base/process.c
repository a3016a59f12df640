/* SPDX-License-Identifier: MIT */
#include "base/process.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/cleanup.h"

/* PIDFD_GET_INFO, which has known the exit status since Linux 6.15. */
struct pidfd_facts {
	uint64_t mask;
	uint64_t cgroup_id;
	uint32_t ids[11];
	int32_t exit_status;
};
#define PIDFD_GET_FACTS _IOWR(0xff, 11, struct pidfd_facts)
#define PIDFD_FACT_EXIT (1U << 3)

struct proc_path proc_path(pid_t pid, const char *format, ...)
{
	struct proc_path path;
	int length = snprintf(path.text, sizeof(path.text), "/proc/%d/", pid);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(path.text + length, sizeof(path.text) - length, format, arguments);
	va_end(arguments);
	return path;
}

struct proc_path own_fd_path(int fd)
{
	struct proc_path path;
	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

bool read_text(const char *path, char *text, size_t size)
{
	AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
	text[MAX(length, 0)] = '\0';
	return length >= 0;
}

long read_keyed_number(const char *path, const char *key)
{
	char text[4096], label[32];
	int length = snprintf(label, sizeof(label), "\n%s:", key);
	const char *found = read_text(path, text, sizeof(text)) ? strstr(text, label) : NULL;
	return found ? strtol(found + length, NULL, 10) : -1;
}

pid_t process_parent(pid_t pid)
{
	long parent = read_keyed_number(proc_path(pid, "status").text, "PPid");
	return MAX(parent, 0);
}

bool process_is_alive(pid_t pid)
{
	char text[4096];
	if (!read_text(proc_path(pid, "status").text, text, sizeof(text)))
		return false;
	/* A leader that left before its other threads is a zombie too. */
	return !strstr(text, "\nState:\tZ") || !strstr(text, "\nThreads:\t1\n");
}

bool process_has_memory(pid_t pid)
{
	char pages[32];
	return read_text(proc_path(pid, "statm").text, pages, sizeof(pages)) && strtol(pages, NULL, 10) > 0;
}

pid_t pidfd_pid(int pidfd)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", pidfd);
	return read_keyed_number(path, "Pid");
}

bool pidfd_exit_status(int pidfd, pid_t pid, int *ret)
{
	char text[2048];
	if (read_text(proc_path(pid, "stat").text, text, sizeof(text)) && strrchr(text, ' ') &&
	    pidfd_pid(pidfd) == pid) {
		*ret = (int)strtol(strrchr(text, ' '), NULL, 10);
		return true;
	}

	struct pidfd_facts facts = { .mask = PIDFD_FACT_EXIT };
	if (ioctl(pidfd, PIDFD_GET_FACTS, &facts) < 0 || !(facts.mask & PIDFD_FACT_EXIT))
		return false;
	*ret = facts.exit_status;
	return true;
}
