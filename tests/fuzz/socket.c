/* SPDX-License-Identifier: MIT */
/*
 * Each line of the input is one packet to a ptd that runs in this process, with the descriptors that it names.
 * Every packet must get an answer, and ptd must then end cleanly and hold on to no descriptor.
 */
#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "protocol/message.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/scratch.h"

enum {
	ANSWER_TIMEOUT_MS = 60 * 1000,
	OPEN_ENDED_TIMEOUT_MS = 2,
};

struct client {
	const char *input;
	size_t size;
	struct sockaddr_un address;
	pthread_t daemon;
};

static int child_pidfd = -1;

/* The one process that requests can name. */
static void start_child(void)
{
	pid_t pid = fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		closefrom(0);
		pause();
		_exit(EXIT_SUCCESS);
	}
	child_pidfd = pidfd_open(pid, 0);
	REQUIRE(child_pidfd >= 0);
}

/* Whatever unit, cgroup or CPU a request names, nothing else on the machine can be traced or watched. */
static void forbid_tracing(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bpf, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_open, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ ARRAY_LENGTH(rules), rules }) == 0);
}

static size_t count_descriptors(void)
{
	size_t count = 0;
	DIR *folder = opendir("/proc/self/fd");
	REQUIRE(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* A line that starts with a space gets descriptors of the wrong kinds. */
static void send_line(int socket, const char *line, size_t length, const struct json_object *names)
{
	AUTO(memory_file_close) struct memory_file file = memory_file_new("", 0);
	int fds[2 * MESSAGE_MAX_FDS];
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(fds))];
	} rights = { .header = { .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS } };

	size_t count = MIN(list_length(names), ARRAY_LENGTH(fds));
	for (size_t i = 0; i < count; i++)
		fds[i] = (strcmp(list_text(names, i), "pidfd") == 0) != (*line == ' ') ? child_pidfd : file.fd;
	memcpy(CMSG_DATA(&rights.header), fds, count * sizeof(int));
	rights.header.cmsg_len = CMSG_LEN(count * sizeof(int));

	struct msghdr packet = { .msg_iov = &(struct iovec){ (void *)line, length },
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = count ? rights.header.cmsg_len : 0 };
	REQUIRE(sendmsg(socket, &packet, MSG_NOSIGNAL) == (ssize_t)length);
}

static bool await_answer(int socket, int timeout_ms)
{
	while (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, timeout_ms)) == 1) {
		AUTO(message_clear) struct message reply = { 0 };
		REQUIRE(message_receive(socket, &reply, NULL) == 1);
		const char *type = get_text(reply.json, "type");
		REQUIRE(type);
		if (strcmp(type, "error") == 0)
			REQUIRE(*(get_text(reply.json, "message") ?: "") && get_text(reply.json, "code"));
		if (strcmp(type, "error") == 0 || strcmp(type, "ok") == 0)
			return true;
	}
	return false;
}

/* False when the connection is taken up by a request that is answered only once its session ends. */
static bool exchange(int socket, const char *line, size_t length)
{
	AUTO(freep) char *text = text_of((const uint8_t *)line, length);
	AUTO(json_object_putp) struct json_object *json = json_tokener_parse(text);
	const char *request = get_text(json, "request") ?: "";

	send_line(socket, line, length, get_member(json, "fds", json_type_array));
	if (strcmp(request, "stream") == 0)
		return await_answer(socket, OPEN_ENDED_TIMEOUT_MS);
	REQUIRE(await_answer(socket, ANSWER_TIMEOUT_MS));
	return true;
}

static int connect_when_ready(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	while (connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
		usleep(100);
	return fd;
}

static void *run_client(void *context)
{
	const struct client *client = context;
	AUTO(closep) int socket = connect_when_ready(&client->address);

	for (const char *line = client->input, *end = line + client->size; line < end;) {
		const char *line_end = memchr(line, '\n', end - line) ?: end;
		if (line_end > line && !exchange(socket, line, line_end - line)) {
			close(socket);
			socket = connect_when_ready(&client->address);
		}
		line = line_end + 1;
	}
	/* NOLINTNEXTLINE(bugprone-bad-signal-to-kill-thread,cert-pos44-c): ptd takes it from a signalfd */
	pthread_kill(client->daemon, SIGTERM);
	return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (child_pidfd < 0) {
		start_child();
		forbid_tracing();
	}
	size_t descriptors = count_descriptors();
	REQUIRE(scratch_make(NULL) == 0);
	scratch_put("ptd.conf", "[daemon]\nreport-timeout = 0\n");
	struct scratch_path config = in_scratch("ptd.conf"), socket = in_scratch("socket"), spool = in_scratch("spool");

	struct client client = { (const char *)data, MIN(size, 2 * MESSAGE_MAX_BYTES), .daemon = pthread_self() };
	pthread_t thread;
	REQUIRE(socket_address(socket.text, &client.address, NULL) == 0);
	REQUIRE(pthread_create(&thread, NULL, run_client, &client) == 0);
	REQUIRE(run_program((const char *[]){ "ptd", "--config", config.text, "--socket", socket.text, "--spool",
					      spool.text, NULL }) == EXIT_SUCCESS);
	pthread_join(thread, NULL);

	scratch_remove(NULL);
	REQUIRE(count_descriptors() == descriptors);
	return 0;
}
