/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/untraced.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <x86intrin.h>

void report_untraced(int connection, const char *path, enum soft_obstacle obstacle)
{
	struct soft_message message = {
		.kind = SOFT_UNTRACED, .tid = getpid(), .tsc = __rdtsc(), .obstacle = obstacle
	};
	struct iovec parts[] = {
		{ &message, sizeof(message) },
		{ (void *)path, strnlen(path, SOFT_MAX_TAIL) },
	};
	char answer;
	if (sendmsg(connection, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, MSG_NOSIGNAL) > 0)
		recv(connection, &answer, 1, 0);
}
