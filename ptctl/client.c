/* SPDX-License-Identifier: MIT */
#include "ptctl/client.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/text.h"

#define DAEMON (BINDIR "/ptd")

int client_connect(struct client *client, struct ptbuf_error *error)
{
	const char *path = getenv("PTD_SOCKET");
	struct sockaddr_un address;
	int r = socket_address(path && *path ? path : DEFAULT_SOCKET, &address, error);
	if (r < 0)
		return -EPTD_DOWN;
	AUTO(closep) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
		*client = (struct client){ .socket = TAKE_FD(fd) };
		return 0;
	}
	if (errno == ENOENT || errno == ECONNREFUSED)
		return FAIL(error, -EPTD_DOWN, "ptd is not running at %s; start it with: systemctl start ptd",
			    address.sun_path);
	return FAIL(error, -EPTD_DOWN, "cannot reach ptd at %s: %s", address.sun_path, strerror(errno));
}

int client_start_private(struct client *client, struct ptbuf_error *error)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return FAIL_ERRNO(error, "cannot make a socket for ptd");
	AUTO(closep) int ours = pair[0];
	AUTO(closep) int theirs = pair[1];

	/* In a session of its own, so that it outlives the Ctrl-C that ends the command. */
	posix_spawnattr_t attributes;
	posix_spawn_file_actions_t actions;
	sigset_t no_signals;
	sigemptyset(&no_signals);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigmask(&attributes, &no_signals);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, theirs, STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

	pid_t pid;
	int failure = posix_spawn(&pid, DAEMON, &actions, &attributes,
				  (char **)(const char *[]){ "ptd", "--private", NULL }, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (failure)
		return FAIL(error, -EPTD_DOWN, "cannot run %s: %s", DAEMON, strerror(failure));
	*client = (struct client){ TAKE_FD(ours), pid };
	return 0;
}

void client_close(struct client *client)
{
	closep(&client->socket);
	if (client->private_daemon)
		waitpid(client->private_daemon, NULL, 0);
	*client = NO_CLIENT;
}

struct message request_new(const char *request, const char *name)
{
	struct message message = message_new("request", request);
	put_text(message.json, "name", name);
	return message;
}

static bool is_type(const struct message *message, const char *type)
{
	return strcmp(get_text(message->json, "type") ?: "", type) == 0;
}

static int errno_named(const char *name)
{
	for (int code = 1; name && code <= EHWPOISON; code++)
		if (code != EPTD_DOWN && strcmp(strerrorname_np(code) ?: "", name) == 0)
			return code;
	return EIO;
}

/* Deals with notices and errors, which may come at any time. */
static int receive(const struct client *client, struct message *ret, struct ptbuf_error *error)
{
	int r = message_receive(client->socket, ret, error);
	if (r == 0 || r == -EAGAIN)
		return FAIL(error, -EPTD_DOWN, "ptd %s", r ? "does not answer" : "has gone away");
	if (r < 0)
		return r;
	const char *text = get_text(ret->json, "message") ?: "";
	if (is_type(ret, "error"))
		return FAIL(error, -errno_named(get_text(ret->json, "code")), "%s", text);
	if (is_type(ret, "notice"))
		tell_user("%s", text);
	return 0;
}

int client_print_notice(const struct client *client, struct ptbuf_error *error)
{
	AUTO(message_clear) struct message message = {};
	return receive(client, &message, error);
}

int client_call(const struct client *client, const struct message *request, struct message *ret_reply,
		struct ptbuf_error *error)
{
	AUTO(json_object_putp) struct json_object *items = json_object_new_array();
	int r = message_send(client->socket, request, error);
	/* If ptd has hung up, it may have said why first. */
	if (r < 0 && r != -EPIPE && r != -ECONNRESET)
		return r;
	for (;;) {
		AUTO(message_clear) struct message message = {};
		r = receive(client, &message, error);
		if (r < 0)
			return r;
		if (is_type(&message, "item"))
			json_object_array_add(items,
					      json_object_get(get_member(message.json, "item", json_type_object)));
		if (!is_type(&message, "ok"))
			continue;
		json_object_object_add(message.json, "items", TAKE(items));
		if (ret_reply)
			*ret_reply = TAKE_AND_SET(message, (struct message){});
		return 0;
	}
}

int call_daemon(const struct message *request, struct message *ret_reply, struct ptbuf_error *error)
{
	AUTO(client_close) struct client client = NO_CLIENT;
	int r = client_connect(&client, error);
	return r < 0 ? r : client_call(&client, request, ret_reply, error);
}

int conclude(int result, const struct ptbuf_error *error)
{
	if (result >= 0)
		return EXIT_SUCCESS;
	tell_user("%s", error->message);
	return EXIT_FAILURE;
}

int conclude_session(int result, const struct ptbuf_error *error, const char *name)
{
	if (result != -ENOENT || strstr(error->message, "ptctl "))
		return conclude(result, error);
	tell_user("%s; start one with: ptctl start %s --pid PID", error->message, name ?: "NAME");
	return EXIT_FAILURE;
}
