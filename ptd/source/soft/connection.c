/* SPDX-License-Identifier: MIT */
/* The sockets. Each may be shared with a hostile process, so no call here relies on a descriptor's own flags. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/error.h"
#include "ptd/source/soft/soft.h"

enum {
	MAX_PROCESSES = 4096,
	MAX_DOORS = 256,
};

/* Returns the bytes received, and a descriptor or -1. */
static ssize_t receive(int socket, struct iovec *parts, size_t part_count, int *ret_fd)
{
	/* With no room for a second descriptor, the kernel drops any such. */
	struct soft_descriptor_control control = SOFT_DESCRIPTOR_CONTROL(-1);
	struct msghdr header = {
		.msg_iov = parts, .msg_iovlen = part_count, .msg_control = &control, .msg_controllen = control.length
	};
	ssize_t size = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	*ret_fd = control.level == SOL_SOCKET && control.type == SCM_RIGHTS ? control.fd : -1;
	return size;
}

void soft_disconnect(struct soft_process *process)
{
	VEC_FOREACH(ring, &process->soft->rings)
		if ((*ring)->process == process)
			soft_ring_page(*ring)->session_over = true;
	shutdown(sd_event_source_get_io_fd(process->connection), SHUT_RDWR);
	process->is_traced = process->is_in_exec = false;
	process->waits_for_room = false;
}

void soft_give_up(struct soft_process *process, const char *reason)
{
	struct soft *soft = process->soft;
	VEC_FOREACH(ring, &soft->rings)
		if ((*ring)->process == process)
			soft_ring_note_pause(*ring, soft_now(&soft->source));
	sink_untraced(soft->sink, process->pid, process->name, reason);
	soft_disconnect(process);
}

void soft_answer(struct soft_process *process, const void *answer, size_t size, int fd)
{
	struct soft_descriptor_control control = SOFT_DESCRIPTOR_CONTROL(fd);
	struct msghdr header = {
		.msg_iov = &(struct iovec){ (void *)answer, size },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = fd < 0 ? 0 : control.length,
	};
	/* EPIPE is a death, which the next read will show. */
	if (sendmsg(sd_event_source_get_io_fd(process->connection), &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
	    errno != EPIPE && errno != ECONNRESET)
		soft_give_up(process, "ptd could not answer it");
}

void soft_acknowledge(struct soft_process *process)
{
	soft_answer(process, "", 1, -1);
}

static void report_if_idle(struct soft *soft)
{
	VEC_FOREACH(door, &soft->doors)
		if ((*door)->command)
			return;
	if (!soft->processes.count && !soft->stopped)
		sink_idle(soft->sink);
}

static void free_process(struct soft_process *process)
{
	struct soft *soft = process->soft;
	VEC_FOREACH(slot, &soft->processes)
		if (*slot == process)
			*slot = soft->processes.items[--soft->processes.count];
	sd_event_source_disable_unref(process->connection);
	free(process->exec_path);
	free(process);
}

static int on_request(sd_event_source *source UNUSED, int fd, uint32_t events UNUSED, void *userdata)
{
	struct soft_process *process = userdata;
	struct soft *soft = process->soft;
	struct soft_request request;
	struct iovec parts[] = { { &request.message, sizeof(request.message) }, { request.tail, SOFT_MAX_TAIL } };
	ssize_t size = receive(fd, parts, ARRAY_LENGTH(parts), &request.fd);
	if (size < 0 && errno == EAGAIN)
		return 0;

	if (size >= (ssize_t)sizeof(request.message) && !soft->stopped) {
		request.tail_size = size - sizeof(request.message);
		request.tail[request.tail_size] = '\0';
		soft_serve(process, &request);
	} else {
		if (size > 0 && !soft->stopped)
			soft_give_up(process, NONSENSE_REASON);
		else if (size > 0)
			soft_disconnect(process);
		soft_process_gone(process);
		free_process(process);
		report_if_idle(soft);
	}
	closep(&request.fd);
	return 0;
}

/* Takes `fd` over in any case. */
static int watch(sd_event *loop, int fd, sd_event_io_handler_t handler, void *userdata, sd_event_source **ret)
{
	int r = fd < 0 ? -errno : sd_event_add_io(loop, ret, fd, EPOLLIN, handler, userdata);
	if (r < 0)
		closep(&fd);
	return r < 0 ? r : sd_event_source_set_io_fd_own(*ret, true);
}

struct soft_process *soft_process_add(struct soft *soft, int fd, bool is_child)
{
	AUTO(closep) int connection = fd;
	struct ucred peer;
	if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) < 0 || peer.pid <= 0)
		return NULL;
	/* Anyone can reach the door. Only root's programs can have children under another name. */
	if (peer.uid != soft->request->uid && !(is_child && soft->request->uid == 0))
		return NULL;

	AUTO(freep) struct soft_process *process = calloc(1, sizeof(*process));
	if (!process || soft->processes.count >= MAX_PROCESSES || !VEC_RESERVE(&soft->processes, 1) ||
	    watch(soft->loop, TAKE_FD(connection), on_request, process, &process->connection) < 0)
		return NULL;
	process->soft = soft;
	process->pid = peer.pid;
	soft->processes.items[soft->processes.count++] = process;
	return TAKE(process);
}

static int on_knock(sd_event_source *source UNUSED, int fd, uint32_t events, void *userdata)
{
	struct soft_door *door = userdata;
	int connection;
	receive(fd, &(struct iovec){ &(char){ 0 }, 1 }, 1, &connection);
	if (connection >= 0)
		soft_process_add(door->soft, connection, false);
	/* Once it has been shut down it would wake us for ever. */
	else if (events & (EPOLLHUP | EPOLLRDHUP | EPOLLERR))
		door->socket = sd_event_source_disable_unref(door->socket);
	return 0;
}

static int on_command_end(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED, void *userdata)
{
	struct soft_door *door = userdata;
	door->command = sd_event_source_disable_unref(door->command);
	report_if_idle(door->soft);
	return 0;
}

static void free_door(struct soft_door *door)
{
	sd_event_source_disable_unref(door->socket);
	sd_event_source_disable_unref(door->command);
	free(door);
}

DEFINE_CLEANUP(struct soft_door *, free_door)

/* A door stays open after its command has ended, for the children that outlive it, but only until the next comes. */
static void close_doors(struct soft *soft, bool all)
{
	for (size_t i = soft->doors.count; i-- > 0;) {
		if (!all && soft->doors.items[i]->command)
			continue;
		free_door(soft->doors.items[i]);
		soft->doors.items[i] = soft->doors.items[--soft->doors.count];
	}
}

int soft_attach(struct source *source, const struct source_target *target, struct ptbuf_error *error)
{
	struct soft *soft = (struct soft *)source;
	if (!target->at_exec || target->channel_fd < 0)
		return FAIL(error, -ENODEV, SOFT_CANNOT_ATTACH);
	int type = 0;
	getsockopt(target->channel_fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	if (type != SOCK_DGRAM)
		return FAIL(error, -EINVAL, "the soft source's channel is not a datagram socket");
	close_doors(soft, false);
	if (soft->doors.count >= MAX_DOORS)
		return FAIL(error, -EMFILE, "a soft session takes at most %d commands at once", MAX_DOORS);

	AUTO(free_doorp) struct soft_door *door = calloc(1, sizeof(*door));
	if (!door || !VEC_RESERVE(&soft->doors, 1))
		return FAIL_NO_MEMORY(error);
	door->soft = soft;
	int r = watch(soft->loop, fcntl(target->channel_fd, F_DUPFD_CLOEXEC, 0), on_knock, door, &door->socket);
	if (r >= 0)
		r = sd_event_source_set_io_events(door->socket, EPOLLIN | EPOLLRDHUP);
	if (r >= 0)
		r = watch(soft->loop, fcntl(target->pidfd, F_DUPFD_CLOEXEC, 0), on_command_end, door, &door->command);
	if (r < 0)
		return FAIL(error, r, "cannot watch the command: %s", strerror(-r));
	soft->doors.items[soft->doors.count++] = TAKE(door);
	return 0;
}

void soft_notice_deaths(struct soft *soft, pid_t parent_pid)
{
	VEC_FOREACH(process, &soft->processes)
		if ((*process)->is_traced && (!parent_pid || (*process)->parent_pid == parent_pid) &&
		    recv(sd_event_source_get_io_fd((*process)->connection), &(char){ 0 }, 1, MSG_DONTWAIT | MSG_PEEK) ==
			    0)
			soft_process_gone(*process);
}

void soft_hang_up(struct soft *soft)
{
	soft->stopped = true;
	close_doors(soft, true);
	VEC_FOREACH(process, &soft->processes)
		soft_disconnect(*process);
	/* A process that never waits for us finds out when it asks what is new. */
	soft->settings.generation++;
	soft_rings_announce_settings(soft);
	VEC_FOREACH(ring, &soft->rings)
		if ((*ring)->process)
			soft_ring_end(*ring);
}

void soft_connections_free(struct soft *soft)
{
	while (soft->processes.count)
		free_process(soft->processes.items[0]);
	VEC_FREE(&soft->processes);
	VEC_FREE(&soft->doors);
}
