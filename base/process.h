/* SPDX-License-Identifier: MIT */
/* What /proc says about a process. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/macro.h"

struct proc_path {
	char text[96];
};

/* "/proc/PID/" and the rest. */
struct proc_path proc_path(pid_t pid, const char *format, ...) PRINTF_LIKE(2, 3);
struct proc_path own_fd_path(int fd);

/* Reads a small file as text. False when it cannot be read. */
bool read_text(const char *path, char *text, size_t size);

/* The number after "\nKEY:" in a file such as status or fdinfo, or -1. */
long read_keyed_number(const char *path, const char *key);

/* 0 when unknown. */
pid_t process_parent(pid_t pid);

bool process_is_alive(pid_t pid);

/* False for a kernel thread, and from early in a process's exit. */
bool process_has_memory(pid_t pid);

/* 0 or less when the process has been reaped, lies outside our namespace, or `pidfd` is something else. */
pid_t pidfd_pid(int pidfd);

/* The wait status of a process that has ended but is not our child. False when it is no longer known. */
bool pidfd_exit_status(int pidfd, pid_t pid, int *ret);
