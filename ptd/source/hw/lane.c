/* SPDX-License-Identifier: MIT */
/* One CPU's rings, the events that write to them, and their wake-ups. */
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "ptd/source/hw/state.h"

struct perf_event_attr lane_sideband_attr(void)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
					 .size = sizeof(struct perf_event_attr),
					 .config = PERF_COUNT_SW_DUMMY,
					 .sample_period = 1,
					 .sample_type = TRACE_SAMPLE_TYPE,
					 .sample_id_all = 1,
					 .disabled = 1,
					 .exclude_kernel = 1,
					 .exclude_hv = 1 };
}

int lane_open_channel(struct lane *lane, enum channel channel, const struct perf_event_attr *attr, int target,
		      uint64_t ring_bytes, struct ptbuf_error *error)
{
	struct hw *hw = lane->hw;
	struct tap *tap = VEC_LAST(&lane->taps);
	struct perf_event_attr inherited = *attr;
	inherited.inherit = hw->scope == PTBUF_SCOPE_FAMILY;
	inherited.use_clockid = hw->cargo->uses_monotonic_clock;
	inherited.clockid = inherited.use_clockid ? CLOCK_MONOTONIC : 0;
	int fd = event_syscall(&inherited, hw->scope, target, lane->cpu);
	if (fd < 0)
		return event_explain(hw->pmu, attr, hw->scope, fd, error);
	tap->fds[channel] = fd;

	if (lane->rings[channel])
		return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, lane->taps.items[0].fds[channel]) < 0
			       ? FAIL_ERRNO(error, "cannot join thread %d to the rings of CPU %d", target, lane->cpu)
			       : 0;
	if (attr->write_backward)
		return ring_map_backward(fd, ring_bytes, &lane->rings[channel], error);
	struct ptbuf_ring_options options = { .size = sizeof(options), .data_bytes = ring_bytes };
	return ptbuf_ring_map(fd, &options, &lane->rings[channel], error);
}

static int open_tasks(struct lane *lane, int target, struct ptbuf_error *error)
{
	struct perf_event_attr attr = lane_sideband_attr();
	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	/* A mapped file must be opened while its process still lives. */
	attr.watermark = 1;
	attr.wakeup_watermark = 1;
	return lane_open_channel(lane, CHANNEL_TASKS, &attr, target, lane->hw->sizes.tasks, error);
}

static int open_switches(struct lane *lane, int target, struct ptbuf_error *error)
{
	struct perf_event_attr attr = lane_sideband_attr();
	attr.context_switch = 1;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
	attr.write_backward = lane->hw->mode == PTBUF_MODE_SNAPSHOT;
	attr.watermark = 1;
	attr.wakeup_watermark = lane->hw->sizes.switches / EVENT_WAKEUPS_PER_RING;
	return lane_open_channel(lane, CHANNEL_SWITCHES, &attr, target, lane->hw->sizes.switches, error);
}

static int open_trace(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error)
{
	struct hw *hw = lane->hw;
	bool enable_on_exec = at_exec && !hw->is_paused;
	if (lane->event)
		return event_add_thread(lane->event, target, enable_on_exec, error);

	struct ptbuf_event_options options = { .size = sizeof(options),
					       .config = &hw->config,
					       .aux_bytes = hw->sizes.aux,
					       .mode = hw->mode,
					       .scope = hw->scope,
					       .target = target,
					       .cpu = lane->cpu,
					       .flags = enable_on_exec ? PTBUF_EVENT_ENABLE_ON_EXEC : 0 };
	int r = ptbuf_event_open(hw->pmu, &options, &lane->event, error);
	if (r < 0)
		return r;
	lane->event->on_start = sideband_take_start;
	lane->event->on_start_context = lane;

	struct perf_event_attr *described = &hw->source.setup.events[0];
	*described = lane->event->attr;
	described->mmap = described->mmap2 = described->comm = described->comm_exec = 1;
	described->read_format = 0;
	described->task = described->context_switch = 1;
	return ptbuf_event_fd(lane->event);
}

/* Without it a crash is still saved, only with less protection from being overwritten. */
static void keep_faults(struct lane *lane, int target)
{
	struct hw *hw = lane->hw;
	struct tap *tap = VEC_LAST(&lane->taps);
	if (hw->keeper)
		(void)fault_keeper_join(hw->keeper, tap->fds[CHANNEL_TRACE], &lane->event->attr,
					hw->scope == PTBUF_SCOPE_CPU ? -1 : target, lane->cpu,
					hw->scope == PTBUF_SCOPE_CGROUP ? PERF_FLAG_PID_CGROUP : 0, &tap->keeper_fds,
					NULL);
}

int lane_open_pt(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error)
{
	int r = open_switches(lane, target, error);
	if (r >= 0)
		r = open_trace(lane, target, at_exec, error);
	if (r < 0)
		return r;
	VEC_LAST(&lane->taps)->fds[CHANNEL_TRACE] = r;
	keep_faults(lane, target);
	return members_open(lane, target, error);
}

/* Counters need no ring, so a family's are bound to no CPU, and the first lane holds them. */
static int open_topdown(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error)
{
	struct hw *hw = lane->hw;
	bool is_family = hw->scope == PTBUF_SCOPE_FAMILY;
	if (!hw->request->topdown || (is_family ? lane != hw->lanes.items : !lane->is_traced))
		return 0;
	struct topdown_target counted = { hw->scope, target, is_family ? -1 : lane->cpu, at_exec };
	return topdown_tap_open(hw->request->topdown, &counted, &VEC_LAST(&lane->taps)->topdown, error);
}

int lane_add_tap(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error)
{
	struct tap tap = { .fds = { -1, -1, -1 }, .member_fds = { -1, -1 }, .keeper_fds = { { -1, -1 } } };
	if (!VEC_PUSH(&lane->taps, tap))
		return FAIL_NO_MEMORY(error);

	/* Trace comes last: a thread that is born meanwhile and inherits it has then inherited the sideband too. */
	int r = open_tasks(lane, target, error);
	if (r >= 0 && lane->is_traced)
		r = lane->hw->cargo->open(lane, target, at_exec, error);
	if (r >= 0)
		r = open_topdown(lane, target, at_exec, error);
	if (r < 0)
		lane_drop_tap(lane);
	return r;
}

void lane_enable_tap(struct lane *lane, bool at_exec)
{
	const struct tap *tap = VEC_LAST(&lane->taps);
	ioctl(tap->fds[CHANNEL_TASKS], PERF_EVENT_IOC_ENABLE, 0);
	if (!lane->is_traced)
		return;
	if (lane->event) {
		ioctl(tap->fds[CHANNEL_SWITCHES], PERF_EVENT_IOC_ENABLE, 0);
		lane->knows_untraced_time = false;
		lane->event->enabled = !lane->hw->is_paused;
	}
	if (!lane->hw->is_paused && !at_exec)
		ioctl(tap->fds[CHANNEL_TRACE], PERF_EVENT_IOC_ENABLE, 0);
}

static void close_tap(struct lane *lane, struct tap *tap)
{
	topdown_tap_close(TAKE(tap->topdown));
	fault_members_close(&tap->keeper_fds);
	for (int role = 0; role < MEMBER_ROLES; role++)
		closep(&tap->member_fds[role]);
	if (lane->event)
		event_remove_thread(lane->event, tap->fds[CHANNEL_TRACE]);
	else
		closep(&tap->fds[CHANNEL_TRACE]);
	closep(&tap->fds[CHANNEL_SWITCHES]);
	closep(&tap->fds[CHANNEL_TASKS]);
}

void lane_drop_tap(struct lane *lane)
{
	if (lane->taps.count == 1)
		lane_close(lane);
	else
		close_tap(lane, &lane->taps.items[--lane->taps.count]);
}

static void stop_watching(struct lane *lane)
{
	for (int channel = 0; channel < CHANNEL_COUNT; channel++)
		lane->watches[channel] = sd_event_source_disable_unref(lane->watches[channel]);
}

void lane_close(struct lane *lane)
{
	stop_watching(lane);
	VEC_FOREACH(tap, &lane->taps)
		close_tap(lane, tap);
	for (int channel = 0; channel < CHANNEL_COUNT; channel++)
		ptbuf_ring_close(TAKE(lane->rings[channel]));
	ptbuf_ring_close(TAKE(lane->samples));
	ptbuf_event_close(TAKE(lane->event));
	VEC_FREE(&lane->taps);
	VEC_FREE(&lane->marks);
	VEC_FREE(&lane->starts);
}

static bool is_idle(struct hw *hw)
{
	VEC_FOREACH(lane, &hw->lanes)
		if (lane->watches[CHANNEL_TASKS])
			return false;
	return true;
}

static int on_wakeup(sd_event_source *watch, int fd, uint32_t events, void *context)
{
	struct lane *lane = context;
	struct hw *hw = lane->hw;
	bool is_task_news = watch == lane->watches[CHANNEL_TASKS] && !(events & EPOLLHUP);
	struct ptbuf_error error;

	if (events & EPOLLHUP) {
		VEC_FOREACH(tap, &lane->taps)
			for (int channel = 0; channel < CHANNEL_COUNT; channel++)
				tap->ended |= tap->fds[channel] == fd;
		if (lane_watch(lane, &error) < 0)
			sink_notice(hw->session, "%s", error.message);
	}
	hw->source.counters.wakeups++;
	sideband_drain(hw);
	if (hw->mode == PTBUF_MODE_FULL && !is_task_news)
		hw->cargo->drain(hw);
	if (events & EPOLLHUP && is_idle(hw))
		sink_idle(hw->session);
	return 0;
}

static bool has_ended(const struct tap *tap)
{
	struct pollfd probe = { .fd = tap->fds[CHANNEL_TASKS] };
	return tap->ended || (poll(&probe, 1, 0) > 0 && probe.revents & POLLHUP);
}

static bool wakes_us(const struct lane *lane, enum channel channel)
{
	return channel == CHANNEL_TASKS || lane->hw->mode == PTBUF_MODE_FULL;
}

/* A ring wakes every event that writes to it, but one whose tasks have gone reports nothing but POLLHUP. */
int lane_watch(struct lane *lane, struct ptbuf_error *error)
{
	stop_watching(lane);
	for (size_t i = lane->taps.count; i-- > 1;) {
		if (!has_ended(&lane->taps.items[i]))
			continue;
		close_tap(lane, &lane->taps.items[i]);
		lane->knows_untraced_time = false;
		lane->taps.items[i] = lane->taps.items[--lane->taps.count];
	}

	/* If the owner has ended unseen, its watch fires at once and brings us back. */
	if (!lane->taps.count || VEC_LAST(&lane->taps)->ended)
		return 0;
	const struct tap *tap = VEC_LAST(&lane->taps);
	for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
		if (tap->fds[channel] < 0 || !wakes_us(lane, channel))
			continue;
		int r = sd_event_add_io(lane->hw->loop, &lane->watches[channel], tap->fds[channel], EPOLLIN, on_wakeup,
					lane);
		if (r < 0)
			return FAIL(error, r, "cannot watch the rings of CPU %d: %s", lane->cpu, strerror(-r));
	}
	return 0;
}
