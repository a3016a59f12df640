/* SPDX-License-Identifier: MIT */
#include "ptd/control/message.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/error.h"

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

struct json_object *get_member(const struct json_object *object, const char *key, enum json_type type)
{
	struct json_object *member = json_object_object_get(object, key);
	return json_object_is_type(member, type) ? member : NULL;
}

const char *get_text(const struct json_object *object, const char *key)
{
	return json_object_get_string(get_member(object, key, json_type_string));
}

uint64_t get_number(const struct json_object *object, const char *key)
{
	return json_object_get_uint64(get_member(object, key, json_type_int));
}

bool get_flag(const struct json_object *object, const char *key)
{
	return json_object_get_boolean(get_member(object, key, json_type_boolean));
}

size_t list_length(const struct json_object *list)
{
	return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

const char *list_text(const struct json_object *list, size_t index)
{
	return json_object_get_string(json_object_array_get_idx(list, index)) ?: "";
}

void put_text(struct json_object *object, const char *key, const char *text)
{
	if (text)
		json_object_object_add(object, key, json_object_new_string(text));
}

void put_number(struct json_object *object, const char *key, uint64_t number)
{
	json_object_object_add(object, key, json_object_new_uint64(number));
}

void put_flag(struct json_object *object, const char *key, bool flag)
{
	json_object_object_add(object, key, json_object_new_boolean(flag));
}

void put_item(struct json_object *object, const char *key, struct json_object *item)
{
	if (!get_member(object, key, json_type_array))
		json_object_object_add(object, key, json_object_new_array());
	json_object_array_add(json_object_object_get(object, key), item);
}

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
	put_item(message->json, "fds", json_object_new_string(name));
	return 0;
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

	text.iov_base =
		(void *)json_object_to_json_string_length(message->json, JSON_C_TO_STRING_NOSLASHESCAPE, &text.iov_len);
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

	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC));
	if (size < 0)
		return errno == ECONNRESET ? 0 : FAIL_ERRNO(error, "cannot receive on ptd's socket");
	take_fds(&message, &packet);
	if (size == 0)
		return 0;
	if (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
		return FAIL(error, -EBADMSG, "a message may have at most %d bytes and %d descriptors",
			    MESSAGE_MAX_BYTES, MESSAGE_MAX_FDS);

	text[size] = '\0';
	message.json = json_tokener_parse(text);
	if (!json_object_is_type(message.json, json_type_object))
		return FAIL(error, -EBADMSG, "the message is not a JSON object");
	if (get_number(message.json, "version") != PROTOCOL_VERSION)
		return FAIL(error, -EBADMSG,
			    "the message is not of protocol version %d: use the ptctl that came with this ptd",
			    PROTOCOL_VERSION);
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
