/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/link.h"

enum {
	SOCK_SEQPACKET = 5,
	MSG_NOSIGNAL = 0x4000,
};

struct soft_settings settings;
static Int connection = -1;

void link_open(Int fd)
{
	connection = VG_(safe_fd)(fd);
}

Int link_fd(void)
{
	return connection;
}

static void disconnect(void)
{
	if (connection >= 0)
		VG_(close)(connection);
	connection = -1;
}

static Bool transfer(UWord number, struct vki_msghdr *header)
{
	Word result;
	do
		result = system_call(number, connection, (UWord)header, MSG_NOSIGNAL, 0);
	while (result == -VKI_EINTR);
	if (result <= 0)
		disconnect();
	return result > 0;
}

static Bool send_request(struct request *request)
{
	if (connection < 0)
		return False;
	if (!request->message.tid)
		request->message.tid = VG_(gettid)();
	if (!request->message.tsc)
		request->message.tsc = read_tsc();

	struct vki_iovec parts[] = {
		{ &request->message, sizeof(request->message) },
		{ (void *)request->tail, request->tail_size },
	};
	struct vki_msghdr header = { .msg_iov = parts, .msg_iovlen = 2 };
	struct soft_descriptor_control control = SOFT_DESCRIPTOR_CONTROL(-1);
	if (request->fd) {
		control.fd = *request->fd;
		header.msg_control = &control;
		header.msg_controllen = sizeof(control);
	}
	return transfer(__NR_sendmsg, &header);
}

static Bool receive_answer(const struct request *request)
{
	UChar acknowledgement;
	struct vki_iovec part = { &acknowledgement, 1 };
	if (request->answer)
		part = (struct vki_iovec){ request->answer, request->answer_size };
	struct soft_descriptor_control control = { .fd = -1 };
	struct vki_msghdr header = {
		.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)
	};
	if (!transfer(__NR_recvmsg, &header))
		return False;
	if (request->answer_fd)
		*request->answer_fd = control.fd;
	return True;
}

Bool link_request(struct request *request)
{
	return send_request(request) && receive_answer(request);
}

void link_notify(struct soft_message message)
{
	send_request(&(struct request){ .message = message });
}

void link_fork(Int parent_tid)
{
	Int pair[2] = { -1, -1 };
	if (system_call(__NR_socketpair, VKI_AF_UNIX, SOCK_SEQPACKET, 0, (UWord)pair) < 0) {
		disconnect();
		return;
	}
	struct request request = { .message = { .kind = SOFT_FORK, .parent_tid = parent_tid }, .fd = &pair[1] };
	send_request(&request);
	disconnect();
	VG_(close)(pair[1]);
	link_open(pair[0]);
	receive_answer(&request);
}

void link_refresh_settings(void)
{
	link_request(&(struct request){
		.message.kind = SOFT_GET_SETTINGS, .answer = &settings, .answer_size = sizeof(settings) });
}
