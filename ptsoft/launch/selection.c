/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/selection.h"

#include <fnmatch.h>
#include <limits.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "ptsoft/protocol.h"

static bool matches(const char *glob, const char *path)
{
	return fnmatch(glob, strchr(glob, '/') ? path : basename(path), 0) == 0;
}

bool selection_wants(const char *selection, const char *path)
{
	const char *line = strchr(selection, '\n');
	if (!line)
		return true;
	char resolved[PATH_MAX];
	if (!realpath(path, resolved))
		resolved[0] = '\0';

	bool has_only = false;
	bool chosen = false;
	for (; line; line = strchr(line + 1, '\n')) {
		char rule[PATH_MAX] = "";
		snprintf(rule, sizeof(rule), "%.*s", (int)strcspn(line + 1, "\n"), line + 1);
		bool matched = matches(rule + 1, path) || matches(rule + 1, resolved);
		if (rule[0] == '-' && matched)
			return false;
		has_only |= rule[0] == '+';
		chosen |= matched;
	}
	return chosen || !has_only;
}

int selection_connect(const char *selection)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strcspn(selection, "\n");
	if (length >= sizeof(address.sun_path))
		return -1;
	memcpy(address.sun_path + 1, selection, length);

	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	AUTO(closep) int ours = pair[0];
	AUTO(closep) int theirs = pair[1];
	AUTO(closep) int door = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct soft_descriptor_control control = SOFT_DESCRIPTOR_CONTROL(theirs);
	struct msghdr header = {
		.msg_name = &address,
		.msg_namelen = offsetof(struct sockaddr_un, sun_path) + 1 + length,
		.msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	return sendmsg(door, &header, MSG_NOSIGNAL) < 0 ? -1 : TAKE_FD(ours);
}
