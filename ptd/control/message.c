/* SPDX-License-Identifier: MIT */
#include "ptd/control/message.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/text.h"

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

/* An object that lacks a member for want of memory has this as its user data. */
static char incomplete_mark;

static bool is_complete(struct json_object *object)
{
	return object && (!json_object_is_type(object, json_type_object) || !json_object_get_userdata(object));
}

static bool give_up(struct json_object *object, struct json_object *value)
{
	json_object_put(value);
	if (object)
		json_object_set_userdata(object, &incomplete_mark, NULL);
	return false;
}

bool put_member(struct json_object *object, const char *key, struct json_object *value)
{
	return (object && is_complete(value) && json_object_object_add(object, key, value) == 0) ||
	       give_up(object, value);
}

bool put_text(struct json_object *object, const char *key, const char *text)
{
	return !text || put_member(object, key, json_object_new_string(text));
}

bool put_number(struct json_object *object, const char *key, uint64_t number)
{
	return put_member(object, key, json_object_new_uint64(number));
}

bool put_flag(struct json_object *object, const char *key, bool flag)
{
	return put_member(object, key, json_object_new_boolean(flag));
}

bool put_item(struct json_object *object, const char *key, struct json_object *item)
{
	bool has_list = get_member(object, key, json_type_array) || put_member(object, key, json_object_new_array());
	return (has_list && is_complete(item) &&
		json_object_array_add(json_object_object_get(object, key), item) == 0) ||
	       give_up(object, item);
}

struct json_object *untrusted_string(const char *text)
{
	AUTO(freep) char *printable = text_printable(text, strnlen(text, PATH_MAX));
	return printable ? json_object_new_string(printable) : NULL;
}

bool put_untrusted(struct json_object *object, const char *key, const char *text)
{
	return !text || put_member(object, key, untrusted_string(text));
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

	errno = 0; /* json-c leaves out what it has no memory for, and says nothing */
	text.iov_base =
		(void *)json_object_to_json_string_length(message->json, JSON_C_TO_STRING_NOSLASHESCAPE, &text.iov_len);
	if (!is_complete(message->json) || !text.iov_base || errno == ENOMEM)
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

	/* A peer that hung up with our message unread causes one ECONNRESET, ahead of its own last words. */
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
