/* SPDX-License-Identifier: MIT */
#include "ptd/control/server.h"

#include <libgen.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "base/error.h"
#include "ptd/control/replies.h"
#include "ptd/control/requests.h"

enum {
	MAX_UNSENT_NOTICES = 256,
	MAX_USER_CONNECTIONS = 1024, /* of all ordinary users together */
	ACCEPTS_PER_SECOND = 2000,
};

static void connection_free(struct connection *connection)
{
	LIST_REMOVE(connection, link);
	VEC_FOREACH(message, &connection->unsent)
		message_clear(message);
	VEC_FREE(&connection->unsent);
	sd_event_source_disable_unref(connection->socket);
	free(connection);
}

static void hang_up(struct connection *connection)
{
	struct session_manager *manager = connection->manager;
	manager_forget_client(manager, &connection->client);
	connection_free(connection);
	if (manager->is_private)
		manager_close(manager);
	manager_exit_if_done(manager);
}

/* A client that cannot be answered must not be left waiting. It is freed when the loop sees the hang-up. */
static void cut_off(const struct connection *connection)
{
	shutdown(sd_event_source_get_io_fd(connection->socket), SHUT_RDWR);
}

static void watch_for(const struct connection *connection, uint32_t events)
{
	if (sd_event_source_set_io_events(connection->socket, events) < 0)
		cut_off(connection);
}

/* Sends what fits, and reads the next request only once the last has been answered in full. */
static void send_queued(struct connection *connection)
{
	int fd = sd_event_source_get_io_fd(connection->socket);

	for (; connection->sent_count < connection->unsent.count; connection->sent_count++) {
		struct message *next = &connection->unsent.items[connection->sent_count];
		int r = message_send(fd, next, NULL);
		if (r == -EAGAIN) {
			watch_for(connection, EPOLLOUT);
			return;
		}
		if (r < 0)
			cut_off(connection);
		message_clear(next);
	}
	VEC_FREE(&connection->unsent);
	connection->sent_count = 0;
	watch_for(connection, connection->awaits_answer ? 0 : EPOLLIN);
}

void connection_send(struct connection *connection, struct message *message)
{
	if (VEC_PUSH(&connection->unsent, *message)) {
		*message = (struct message){ 0 };
		send_queued(connection);
	} else {
		cut_off(connection);
	}
	message_clear(message);
}

static struct message text_message(const char *type, const char *text)
{
	struct message message = message_new("type", type);
	put_untrusted(message.json, "message", text);
	return message;
}

static struct message error_message(int code, const struct ptbuf_error *error)
{
	struct message message = text_message("error", error->message);
	put_text(message.json, "code", strerrorname_np(-code));
	return message;
}

void connection_notify(struct connection *connection, const char *text)
{
	if (connection->unsent.count >= MAX_UNSENT_NOTICES)
		return;
	struct message notice = text_message("notice", text);
	connection_send(connection, &notice);
}

void connection_answer(struct connection *connection, struct message *ok)
{
	connection->awaits_answer = false;
	connection_send(connection, ok);
}

void connection_refuse(struct connection *connection, int code, const struct ptbuf_error *error)
{
	struct message refusal = error_message(code, error);
	connection_answer(connection, &refusal);
}

static int on_socket(UNUSED sd_event_source *source, int fd, uint32_t events, void *context)
{
	struct connection *connection = context;
	AUTO(message_clear) struct message request = { 0 };
	struct ptbuf_error error;

	if (events & (EPOLLHUP | EPOLLERR)) {
		hang_up(connection);
		return 0;
	}
	if (events & EPOLLOUT) {
		send_queued(connection);
		return 0;
	}

	int r = message_receive(fd, &request, &error);
	if (r > 0) {
		connection->awaits_answer = true;
		serve_request(connection, &request);
		send_queued(connection);
	} else if (r == -EBADMSG || r == -ENOMEM) {
		connection_refuse(connection, r, &error);
	} else if (r != -EAGAIN) {
		hang_up(connection);
	}
	return 0;
}

static int check_room(const struct server *server, const struct rights *rights, struct ptbuf_error *error)
{
	uint64_t own = 0, all = 0;
	for (const struct connection *other = LIST_FIRST(&server->connections); other; other = LIST_NEXT(other, link)) {
		own += other->rights.uid == rights->uid;
		all += !other->rights.is_admin;
	}
	if (!rights->is_admin && (own >= server->manager->config.user_connections || all >= MAX_USER_CONNECTIONS))
		return FAIL(error, -EUSERS, "too many connections to ptd: its user-connections setting is the limit");
	return 0;
}

int server_adopt(struct server *server, int fd, struct ptbuf_error *error)
{
	AUTO(closep) int socket = fd;
	AUTO(freep) struct connection *connection = calloc(1, sizeof(*connection));
	if (!connection)
		return FAIL_NO_MEMORY(error);

	int r = rights_of_peer(socket, &connection->rights, error);
	if (r == 0)
		r = check_room(server, &connection->rights, error);
	if (r < 0) {
		AUTO(message_clear) struct message refusal = error_message(r, error);
		message_send(socket, &refusal, NULL);
		return r;
	}
	r = sd_event_add_io(server->manager->loop, &connection->socket, socket, EPOLLIN, on_socket, connection);
	if (r < 0)
		return FAIL(error, r, "cannot watch a connection: %s", strerror(-r));
	sd_event_source_set_io_fd_own(connection->socket, TAKE_FD(socket) >= 0);
	connection->client.ops = &reply_ops;
	connection->manager = server->manager;
	LIST_INSERT_HEAD(&server->connections, connection, link);
	connection = NULL;
	return 0;
}

static int on_listener(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
	struct ptbuf_error error;
	int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (client >= 0)
		server_adopt(context, client, &error);
	return 0;
}

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static bool is_left_over(const struct sockaddr_un *address)
{
	struct stat status;
	AUTO(closep) int probe = new_socket();
	return lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
	       connect(probe, (const struct sockaddr *)address, sizeof(*address)) < 0 && errno == ECONNREFUSED;
}

/* Anybody may connect: each request is authorised. */
static int bind_socket(const char *path, struct ptbuf_error *error)
{
	struct sockaddr_un address, folder;
	int r = socket_address(path, &address, error);
	if (r < 0)
		return r;
	if (is_left_over(&address))
		unlink(path);

	AUTO(closep) int fd = new_socket();
	mode_t mask = umask(0);
	folder = address;
	mkdir(dirname(folder.sun_path), 0755);
	umask(0111);
	r = bind(fd, (const struct sockaddr *)&address, sizeof(address));
	umask(mask);
	if (r < 0 && errno == EADDRINUSE)
		return FAIL(error, -EADDRINUSE, "%s is taken, perhaps by another ptd: stop that, or give --socket",
			    path);
	if (r < 0 || listen(fd, SOMAXCONN) < 0)
		return FAIL_ERRNO(error, "cannot listen at %s", path);
	return TAKE_FD(fd);
}

static int inherited_socket(struct ptbuf_error *error)
{
	if (sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_SEQPACKET, true, NULL, 0) <= 0)
		return FAIL(error, -EPROTOTYPE, "the socket from systemd must be a ListenSequentialPacket= one");
	return SD_LISTEN_FDS_START;
}

int server_listen(struct server *server, const char *path, struct ptbuf_error *error)
{
	server->is_inherited = sd_listen_fds(true) > 0;
	AUTO(closep) int fd = server->is_inherited ? inherited_socket(error) : bind_socket(path, error);
	if (fd < 0)
		return fd;
	int r = sd_event_add_io(server->manager->loop, &server->listening_socket, fd, EPOLLIN, on_listener, server);
	if (r < 0)
		return FAIL(error, r, "cannot watch the socket: %s", strerror(-r));
	sd_event_source_set_io_fd_own(server->listening_socket, TAKE_FD(fd) >= 0);

	/* Out of descriptors, accept() fails and the socket stays readable. */
	sd_event_source_set_ratelimit(server->listening_socket, NS_PER_S / NS_PER_US, ACCEPTS_PER_SECOND);
	return 0;
}

void server_hand_over(struct server *server)
{
	if (server->is_inherited)
		server->listening_socket = sd_event_source_disable_unref(server->listening_socket);
}

void server_close(struct server *server)
{
	while (!LIST_EMPTY(&server->connections))
		connection_free(LIST_FIRST(&server->connections));
	server->listening_socket = sd_event_source_disable_unref(server->listening_socket);
}
