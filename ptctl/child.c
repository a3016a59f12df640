/* SPDX-License-Identifier: MIT */
#include "ptctl/child.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "ptctl/commands.h"
#include "ptctl/session.h"

#define GRACE_NS (2 * NS_PER_S)

int milliseconds_until(uint64_t deadline)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);
	if (!deadline)
		return -1;
	return deadline > now ? MIN((deadline - now) / NS_PER_MS + 1, INT_MAX) : 0;
}

int child_prepare(struct child_process *child, char *const *command, const char *selection, bool keep_orphans,
		  int stdout_fd, struct ptbuf_error *error)
{
	static const int watched[] = { SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM };
	sigset_t set, old_mask;
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_LENGTH(watched); i++)
		sigaddset(&set, watched[i]);
	sigprocmask(SIG_BLOCK, &set, &old_mask);
	/* If SIGCHLD were ignored, the kernel would throw the exit status away. */
	sighandler_t old_handler = signal(SIGCHLD, SIG_DFL);
	prctl(PR_SET_CHILD_SUBREAPER, keep_orphans);

	int ends[2];
	child->signals = signalfd(-1, &set, SFD_CLOEXEC);
	if (child->signals < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return FAIL_ERRNO(error, "cannot start the command");
	AUTO(closep) int far_end = ends[0];
	child->release_fd = ends[1];
	child->pid = fork();
	if (child->pid < 0)
		return FAIL_ERRNO(error, "cannot start the command");
	if (child->pid > 0)
		return 0;

	bool under_soft_source;
	close(child->release_fd);
	if (read(far_end, &under_soft_source, 1) != 1)
		_exit(EXIT_OWN_FAILURE);
	dup2(stdout_fd, STDOUT_FILENO);
	signal(SIGCHLD, old_handler);
	sigprocmask(SIG_SETMASK, &old_mask, NULL);
	_exit(become_command(command, under_soft_source ? selection : NULL));
}

void child_release(struct child_process *child, bool under_soft_source)
{
	send(child->release_fd, &under_soft_source, 1, MSG_NOSIGNAL);
	close(TAKE_FD(child->release_fd));
}

static bool is_descendant(const struct child_process *child, pid_t pid)
{
	for (pid_t self = getpid(); pid > 1 && pid != child->unrelated;) {
		pid = process_parent(pid);
		if (pid == self)
			return true;
	}
	return false;
}

/* Returns whether there were any. Signal 0 only looks. */
static bool signal_descendants(const struct child_process *child, int signal)
{
	DIR *processes = opendir("/proc");
	bool found = false;
	for (struct dirent *entry; processes && (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		if (!is_descendant(child, pid))
			continue;
		kill(pid, signal);
		found = true;
	}
	if (processes)
		closedir(processes);
	return found;
}

bool child_has_descendants(const struct child_process *child)
{
	return signal_descendants(child, 0);
}

void child_handle_signal(struct child_process *child)
{
	struct signalfd_siginfo info;
	if (read(child->signals, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo != SIGCHLD) {
		child->was_interrupted |=
			info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM || info.ssi_signo == SIGHUP;
		/* A terminal sends Ctrl-C and Ctrl-\ to the whole process group, so the child has had these. */
		bool has_it = info.ssi_code == SI_KERNEL && (info.ssi_signo == SIGINT || info.ssi_signo == SIGQUIT);
		if (!child->has_ended && !has_it)
			kill(child->pid, info.ssi_signo);
		return;
	}
	int status;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (pid == child->unrelated)
			*child->unrelated_status = status;
		if (pid == child->pid && !child->has_ended) {
			child->has_ended = true;
			child->status = status;
		}
	}
}

void child_terminate(struct child_process *child)
{
	static const int signals[] = { SIGTERM, SIGKILL };
	for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
		uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + GRACE_NS;
		struct pollfd watch = { .fd = child->signals, .events = POLLIN };
		signal_descendants(child, signals[i]);
		while (child_has_descendants(child) && poll(&watch, 1, milliseconds_until(deadline)) > 0)
			child_handle_signal(child);
	}
}

void child_close(struct child_process *child)
{
	closep(&child->signals);
	if (child->release_fd < 0)
		return;
	close(child->release_fd);
	if (child->pid > 0)
		waitpid(child->pid, NULL, 0);
}

int exit_like(int status)
{
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, WTERMSIG(status));
	prctl(PR_SET_DUMPABLE, 0); /* a core file of ours would only mislead */
	signal(WTERMSIG(status), SIG_DFL);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}
