/* SPDX-License-Identifier: MIT */
#include "protocol/message.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "base/error.h"

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

struct message message_new(const char *key, const char *value)
{
	struct message message = { .json = json_object_new_object() };
	put_number(message.json, "version", PROTOCOL_VERSION);
	put_text(message.json, key, value);
	return message;
}

void message_clear(struct message *message)
{
	json_object_put(TAKE(message->json));
	while (message->fd_count > 0)
		close(message->fds[--message->fd_count]);
}

int message_add_fd(struct message *message, const char *name, int fd, struct ptbuf_error *error)
{
	if (message->fd_count == MESSAGE_MAX_FDS)
		return FAIL(error, -E2BIG, "a request can carry only %d files", MESSAGE_MAX_FDS);
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return FAIL_ERRNO(error, "cannot pass on a descriptor");
	message->fds[message->fd_count++] = copy;
	return put_item(message->json, "fds", json_object_new_string(name)) ? 0 : FAIL_NO_MEMORY(error);
}

int message_fd(const struct message *message, const char *name)
{
	const struct json_object *names = get_member(message->json, "fds", json_type_array);
	for (size_t i = 0; i < MIN(list_length(names), message->fd_count); i++)
		if (strcmp(list_text(names, i), name) == 0)
			return message->fds[i];
	return -1;
}

int message_send(int socket, const struct message *message, struct ptbuf_error *error)
{
	union fd_space space = { 0 };
	struct iovec text;
	struct msghdr packet = { .msg_iov = &text, .msg_iovlen = 1 };

	text.iov_base = (void *)json_text(message->json, JSON_C_TO_STRING_NOSLASHESCAPE, &text.iov_len);
	if (!text.iov_base)
		return FAIL_NO_MEMORY(error);
	if (text.iov_len > MESSAGE_MAX_BYTES)
		return FAIL(error, -EMSGSIZE, "the message is longer than %d bytes", MESSAGE_MAX_BYTES);
	if (message->fd_count > 0) {
		size_t size = message->fd_count * sizeof(int);
		space.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
						 .cmsg_level = SOL_SOCKET,
						 .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(&space.header), message->fds, size);
		packet.msg_control = &space;
		packet.msg_controllen = CMSG_SPACE(size);
	}
	if (TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0)
		return FAIL_ERRNO(error, "cannot send on ptd's socket");
	return 0;
}

static void take_fds(struct message *message, struct msghdr *packet)
{
	struct cmsghdr *header = CMSG_FIRSTHDR(packet);
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
		message->fd_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, CMSG_DATA(header), message->fd_count * sizeof(int));
	}
}

int message_receive(int socket, struct message *ret, struct ptbuf_error *error)
{
	char text[MESSAGE_MAX_BYTES + 1];
	union fd_space space;
	struct iovec buffer = { text, MESSAGE_MAX_BYTES };
	struct msghdr packet = {
		.msg_iov = &buffer, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof(space)
	};
	AUTO(message_clear) struct message message = { 0 };

	/* A peer that hung up with our message unread causes one ECONNRESET, before the last messages that it sent. */
	ssize_t size;
	do
		size = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
	while (size < 0 && (errno == EINTR || errno == ECONNRESET));
	if (size < 0)
		return FAIL_ERRNO(error, "cannot receive on ptd's socket");
	take_fds(&message, &packet);
	if (size == 0)
		return 0;
	if (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
		return FAIL(error, -EBADMSG, "a message may have at most %d bytes and %d descriptors",
			    MESSAGE_MAX_BYTES, MESSAGE_MAX_FDS);

	text[size] = '\0';
	errno = 0;
	message.json = json_tokener_parse(text);
	if (errno == ENOMEM)
		return FAIL_NO_MEMORY(error);
	if (!json_object_is_type(message.json, json_type_object))
		return FAIL(error, -EBADMSG, "the message is not a JSON object");
	if (get_number(message.json, "version") != PROTOCOL_VERSION)
		return FAIL(error, -EBADMSG,
			    "the message is of protocol version %" PRIu64
			    ", not %d: use the ptctl that came with this ptd",
			    get_number(message.json, "version"), PROTOCOL_VERSION);
	if (list_length(get_member(message.json, "fds", json_type_array)) != message.fd_count)
		return FAIL(error, -EBADMSG, "the message's \"fds\" does not list the descriptors that came with it");
	*ret = TAKE_AND_SET(message, (struct message){ 0 });
	return 1;
}

int socket_address(const char *path, struct sockaddr_un *ret, struct ptbuf_error *error)
{
	*ret = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (strlen(path) >= sizeof(ret->sun_path))
		return FAIL(error, -ENAMETOOLONG, "a socket's path may have at most %zu bytes: %s",
			    sizeof(ret->sun_path) - 1, path);
	memcpy(ret->sun_path, path, strlen(path));
	return 0;
}
