/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/dying.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/process.h"
#include "base/signals.h"

enum {
	MTC_BYTES_PER_US = 6,
	POLLS_PER_RING = 8,
	SHORTEST_INTERVAL_US = 1000,
	LONGEST_INTERVAL_US = 250 * 1000,
	EXIT_CODE_AFTER_NAME = 50, /* field 52 of /proc/PID/stat */
};

struct dying_watch {
	pid_t pid;
	int stat_fd;
	uint64_t interval_us;
	dying_handler *handler;
	void *userdata;
};

static void dying_watch_free(void *context)
{
	struct dying_watch *watch = context;
	closep(&watch->stat_fd);
	free(watch);
}

/* From Linux 5.17 on the process has its status as soon as a fatal signal is delivered. -1 once it is gone. */
static int read_status(int stat_fd)
{
	char text[2048];
	ssize_t size = pread(stat_fd, text, sizeof(text) - 1, 0);
	text[MAX(size, 0)] = '\0';
	const char *field = strrchr(text, ')');
	for (int i = 0; field && i < EXIT_CODE_AFTER_NAME; i++)
		field = strchr(field + 1, ' ');
	return field ? (int)strtol(field, NULL, 10) : -1;
}

static int on_timer(sd_event_source *timer, UNUSED uint64_t now, void *context)
{
	struct dying_watch *watch = context;
	int status = read_status(watch->stat_fd);
	bool has_crashed = status > 0 && WIFSIGNALED(status) && is_crash_signal(WTERMSIG(status));
	if (status >= 0 && !has_crashed) {
		sd_event_source_set_time_relative(timer, watch->interval_us);
		return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
	}
	closep(&watch->stat_fd);
	watch->stat_fd = -1;
	if (has_crashed)
		watch->handler(watch->userdata,
			       &(struct process_fault){ .pid = watch->pid, .signal = WTERMSIG(status) });
	return 0;
}

sd_event_source *dying_watch(sd_event *loop, pid_t pid, uint64_t ring_bytes, dying_handler *handler, void *userdata)
{
	uint64_t interval_us = ring_bytes / MTC_BYTES_PER_US / POLLS_PER_RING;
	interval_us = MIN(MAX(interval_us, SHORTEST_INTERVAL_US), LONGEST_INTERVAL_US);
	AUTO(closep) int fd = open(proc_path(pid, "stat").text, O_RDONLY | O_CLOEXEC);
	AUTO(freep) struct dying_watch *watch = malloc(sizeof(*watch));
	sd_event_source *timer;
	if (fd < 0 || !watch ||
	    sd_event_add_time_relative(loop, &timer, CLOCK_MONOTONIC, interval_us, interval_us / 4, on_timer, watch) <
		    0)
		return NULL;
	*TAKE(watch) = (struct dying_watch){ pid, TAKE_FD(fd), interval_us, handler, userdata };
	sd_event_source_set_destroy_callback(timer, dying_watch_free);
	return timer;
}
