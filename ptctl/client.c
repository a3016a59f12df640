/* SPDX-License-Identifier: MIT */
#include "ptctl/client.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/install.h"
#include "base/process.h"
#include "base/text.h"
#include "protocol/home.h"

#define DAEMON (installed_path(BINDIR "/ptd").text)

enum {
	DYING_MS = 200 /* from a process's closing its sockets to its having an exit status */
};

/* Under systemd the listener is PID 1, whose end is not ptd's. */
static int open_listener(int socket)
{
	struct ucred peer;
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) < 0 || peer.pid <= 1)
		return -1;
	return pidfd_open(peer.pid, 0);
}

int client_connect(struct client *client, struct ptbuf_error *error)
{
	const char *given = getenv("PTD_SOCKET");
	AUTO(freep) char *path = NULL;
	struct sockaddr_un address;
	if (expand_home(given && *given ? given : installed_path(DEFAULT_SOCKET).text, &path, error) < 0 ||
	    socket_address(path, &address, error) < 0)
		return -EPTD_DOWN;
	AUTO(closep) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
		client->daemon_pidfd = open_listener(fd);
		client->socket = TAKE_FD(fd);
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
	client->socket = TAKE_FD(ours);
	client->private_daemon = pid;
	client->daemon_pidfd = pidfd_open(pid, 0);
	return 0;
}

void client_close(struct client *client)
{
	closep(&client->socket);
	closep(&client->daemon_pidfd);
	if (client->private_daemon && client->private_status < 0)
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

static bool find_daemon_status(const struct client *client, int *ret)
{
	struct pollfd end = { .fd = client->daemon_pidfd, .events = POLLIN };
	*ret = client->private_status;
	return *ret >= 0 ||
	       (end.fd >= 0 && poll(&end, 1, DYING_MS) > 0 && pidfd_exit_status(end.fd, pidfd_pid(end.fd), ret));
}

static int tell_how_daemon_ended(const struct client *client, struct ptbuf_error *error)
{
	int status;
	if (!find_daemon_status(client, &status))
		return FAIL(error, -EPTD_DOWN, "ptd has gone away; under systemd, this says why: systemctl status ptd");
	if (WIFEXITED(status))
		return FAIL(error, -EPTD_DOWN, "ptd has gone away: it exited with status %d", WEXITSTATUS(status));
	return FAIL(error, -EPTD_DOWN, "ptd has gone away: it was killed by SIG%s (%s)",
		    sigabbrev_np(WTERMSIG(status)) ?: "RT", strsignal(WTERMSIG(status)));
}

/* Deals with notices and errors, which may come at any time. */
static int receive(const struct client *client, struct message *ret, struct ptbuf_error *error)
{
	int r = message_receive(client->socket, ret, error);
	if (r == 0)
		return tell_how_daemon_ended(client, error);
	if (r == -EAGAIN)
		return FAIL(error, -EPTD_DOWN, "ptd does not answer");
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
		if (client->wait && !client->wait(client->context))
			return FAIL(error, -ETIMEDOUT, "the trace is cut short, since nothing reads it");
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

int exit_code(int result, const struct ptbuf_error *error)
{
	if (result >= 0)
		return EXIT_SUCCESS;
	tell_user("%s", error->message);
	return EXIT_FAILURE;
}

int session_exit_code(int result, const struct ptbuf_error *error, const char *name)
{
	if (result != -ENOENT || strstr(error->message, "ptctl "))
		return exit_code(result, error);
	tell_user("%s; start one with: ptctl start %s --pid PID", error->message, name ?: "NAME");
	return EXIT_FAILURE;
}

int run_request(const struct message *request)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message reply = {};
	int r = call_daemon(request, &reply, &error);
	if (r >= 0 && get_text(reply.json, "path"))
		puts(get_text(reply.json, "path"));
	return session_exit_code(r, &error, get_text(request->json, "name"));
}
