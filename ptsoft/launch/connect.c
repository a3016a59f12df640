/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/connect.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "protocol/soft.h"
#include "ptsoft/freestanding/syscall.h"

int selection_connect(const char *selection)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = 1;
	for (; *selection && *selection != '\n' && length < sizeof(address.sun_path); length++)
		address.sun_path[length] = *selection++;

	int pair[2] = { -1, -1 };
	if (SYSCALL(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	int sender = SYSCALL(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC);
	struct soft_descriptor_control control = SOFT_DESCRIPTOR_CONTROL(pair[1]);
	struct msghdr header = {
		.msg_name = &address,
		.msg_namelen = offsetof(struct sockaddr_un, sun_path) + length,
		.msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	bool is_sent = SYSCALL(SYS_sendmsg, sender, &header, MSG_NOSIGNAL) > 0;
	SYSCALL(SYS_close, sender);
	SYSCALL(SYS_close, pair[1]);
	if (!is_sent)
		SYSCALL(SYS_close, pair[0]);
	return is_sent ? pair[0] : -1;
}
