/* SPDX-License-Identifier: MIT */
#include "ptsoft/encoder/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "ptsoft/launch/connect.h"

enum {
	/* Past the usual limit. A much higher number would make the table that each fork copies as large. */
	PREFERRED_FD = 1024
};

/* A duplicate that is past the program's limit, or else as high as it can be. Negative on failure. */
static int duplicate_high(int fd)
{
	struct rlimit limit = {};
	SYSCALL(SYS_getrlimit, RLIMIT_NOFILE, &limit);
	int wanted = MIN(limit.rlim_cur, PREFERRED_FD);
	struct rlimit raised = { MIN(limit.rlim_max, limit.rlim_cur + 2), limit.rlim_max };
	bool raises = limit.rlim_cur <= PREFERRED_FD && SYSCALL(SYS_setrlimit, RLIMIT_NOFILE, &raised) == 0;
	int copy;
	do
		copy = SYSCALL(SYS_fcntl, fd, F_DUPFD_CLOEXEC, wanted);
	while (copy < 0 && --wanted > 2);
	if (raises)
		SYSCALL(SYS_setrlimit, RLIMIT_NOFILE, &limit);
	return copy;
}

static void replace_fd(struct link *link, int fd)
{
	int copy = duplicate_high(fd);
	link->fd = MAX(copy, -1);
	SYSCALL(SYS_close, fd);
}

void link_open(struct link *link, int fd)
{
	*link = (struct link){ .fd = fd };
	/* After an exec it is in its place already. */
	if (fd == PREFERRED_FD)
		SYSCALL(SYS_fcntl, fd, F_SETFD, FD_CLOEXEC);
	else
		replace_fd(link, fd);
}

void link_close(struct link *link)
{
	if (link->fd >= 0)
		SYSCALL(SYS_close, link->fd);
	link->fd = -1;
}

void link_move(struct link *link)
{
	lock_take(&link->lock);
	if (link->fd >= 0)
		replace_fd(link, link->fd);
	lock_release(&link->lock);
}

static bool transfer(int fd, long number, struct msghdr *header)
{
	long result;
	do
		result = SYSCALL(number, fd, header, MSG_NOSIGNAL | (number == SYS_recvmsg ? MSG_CMSG_CLOEXEC : 0));
	while (result == -EINTR);
	return result > 0;
}

static bool send_request(int fd, struct link_request *request)
{
	request->message.tid = request->message.tid ?: SYSCALL(SYS_gettid);
	request->message.tsc = request->message.tsc ?: read_tsc();
	struct iovec parts[] = {
		{ &request->message, sizeof(request->message) },
		{ (void *)request->tail, MIN(request->tail_size, SOFT_MAX_TAIL) },
	};
	struct soft_descriptor_control control = SOFT_DESCRIPTOR_CONTROL(request->fd ? *request->fd : -1);
	struct msghdr header = { .msg_iov = parts,
				 .msg_iovlen = ARRAY_LENGTH(parts),
				 .msg_control = &control,
				 .msg_controllen = request->fd ? sizeof(control) : 0 };
	return transfer(fd, SYS_sendmsg, &header);
}

static bool receive(int fd, void *answer, size_t answer_size, void *control, size_t control_size)
{
	char acknowledgement;
	struct iovec part = { answer ?: &acknowledgement, answer ? answer_size : 1 };
	struct msghdr header = {
		.msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = control_size
	};
	return transfer(fd, SYS_recvmsg, &header);
}

bool link_request_locked(struct link *link, struct link_request *request)
{
	struct soft_descriptor_control control = { .fd = -1 };
	if (link->fd < 0 || !send_request(link->fd, request) ||
	    !receive(link->fd, request->answer, request->answer_size, &control, sizeof(control))) {
		link_close(link);
		return false;
	}
	if (request->answer_fd && control.fd >= 0)
		*request->answer_fd = control.fd;
	return true;
}

bool link_request(struct link *link, struct link_request *request)
{
	lock_take(&link->lock);
	bool served = link_request_locked(link, request);
	lock_release(&link->lock);
	return served;
}

void link_notify(struct link *link, struct soft_message message)
{
	lock_take(&link->lock);
	if (link->fd >= 0 && !send_request(link->fd, &(struct link_request){ .message = message }))
		link_close(link);
	lock_release(&link->lock);
}

void link_fork(struct link *link, int parent_fd, int parent_tid)
{
	int pair[2] = { -1, -1 };
	*link = (struct link){ .fd = -1 };
	if (parent_fd < 0)
		return;
	/* With no descriptor to be had, ptd still learns that there is a child which it does not record. */
	bool has_pair = SYSCALL(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0;
	send_request(parent_fd, &(struct link_request){ .message = { .kind = SOFT_FORK, .parent_tid = parent_tid },
							.fd = has_pair ? &pair[1] : NULL });
	if (!has_pair)
		return;
	SYSCALL(SYS_close, pair[1]);
	link->fd = pair[0];
	if (!receive(link->fd, NULL, 0, NULL, 0))
		link_close(link);
}

bool link_is_alive(struct link *link)
{
	struct pollfd connection = { .fd = link->fd };
	if (connection.fd >= 0 && SYSCALL(SYS_poll, &connection, 1, 0) > 0) {
		lock_take(&link->lock);
		if (link->fd == connection.fd)
			link_close(link);
		lock_release(&link->lock);
	}
	return link->fd >= 0;
}

/* Anybody can take an abstract name that has come free, so the answer's credentials are checked. */
static bool resume(int fd)
{
	struct link_request request = {
		.message = { .kind = SOFT_RESUME, .tid = SYSCALL(SYS_getpid), .version = SOFT_PROTOCOL_VERSION },
	};
	struct {
		_Alignas(struct cmsghdr) char header[sizeof(struct cmsghdr)];
		struct ucred peer;
	} control = { .peer.uid = -1 };
	int on = 1, off = 0;
	SYSCALL(SYS_setsockopt, fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on));
	bool answered = send_request(fd, &request) && receive(fd, NULL, 0, &control, sizeof(control));
	SYSCALL(SYS_setsockopt, fd, SOL_SOCKET, SO_PASSCRED, &off, sizeof(off));
	return answered && (control.peer.uid == 0 || control.peer.uid == SYSCALL(SYS_geteuid));
}

bool link_reconnect(struct link *link, const char *selection)
{
	int fd = selection_connect(selection);
	if (fd < 0)
		return false;
	lock_take(&link->lock);
	if (resume(fd))
		replace_fd(link, fd);
	else
		SYSCALL(SYS_close, fd);
	lock_release(&link->lock);
	return link->fd >= 0;
}
