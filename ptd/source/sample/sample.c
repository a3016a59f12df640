/* SPDX-License-Identifier: MIT */
#include "ptd/source/sample/sample.h"

#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include "ptd/source/sample/sampler.h"

static uint64_t sample_now(UNUSED struct source *source)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static struct perf_event_attr with_ring(const struct hw *hw, struct perf_event_attr attr)
{
	attr.write_backward = hw->mode == PTBUF_MODE_SNAPSHOT;
	attr.watermark = 1;
	attr.wakeup_watermark = hw->sizes.trace / EVENT_WAKEUPS_PER_RING;
	return attr;
}

static int describe_event(struct hw *hw, UNUSED struct ptbuf_error *error)
{
	const struct sample_event *event = &sampler_of(hw)->event;
	struct perf_event_attr *described = &hw->source.setup.events[0];
	*described = with_ring(hw, event->counter.attr);
	described->write_backward = 0; /* a snapshot is put in order */
	described->mmap = described->mmap2 = described->comm = described->comm_exec = described->task = 1;
	described->use_clockid = 1;
	described->clockid = CLOCK_MONOTONIC;
	hw->source.setup.event_count = 1;
	snprintf(hw->source.event, sizeof(hw->source.event), "%s", event->text);
	return 0;
}

static int open_samples(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error)
{
	struct perf_event_attr attr = with_ring(lane->hw, sample_lane_of(lane)->attr);
	attr.enable_on_exec = at_exec && !lane->hw->is_paused;
	return lane_open_channel(lane, CHANNEL_TRACE, &attr, target, lane->hw->sizes.trace, error);
}

static int try_open(const struct perf_event_attr *attr, bool cpu_wide, int cpu)
{
	AUTO(closep) int fd = event_syscall(attr, cpu_wide ? PTBUF_SCOPE_CPU : PTBUF_SCOPE_FAMILY, 0, cpu);
	return MIN(fd, 0);
}

static int choose_event(struct sampler *sampler, struct ptbuf_error *error)
{
	const struct source_request *request = sampler->hw.request;
	/* With a list of sources, the event may have been meant for one that could not be had. */
	bool is_for_pt = request->event && strcasestr(request->event, "intel_pt");
	struct sample_wish wish = { .host = &sampler->pmu.host,
				    .text = is_for_pt ? NULL : request->event,
				    .user_only = request->user_only,
				    .cpu_wide = request->scope != SOURCE_SCOPE_PROCESSES,
				    .try_open = try_open };
	int r = sample_event_choose(&wish, &sampler->event, error);
	if (r >= 0 && is_for_pt)
		sink_notice(sampler->hw.session, "Intel PT cannot be sampled, so the event is %s", sampler->event.text);
	return r;
}

static int fit_lanes(struct sampler *sampler, struct ptbuf_error *error)
{
	struct hw *hw = &sampler->hw;
	sampler->lanes = calloc(hw->lanes.count, sizeof(*sampler->lanes));
	if (!sampler->lanes)
		return FAIL_NO_MEMORY(error);

	uint64_t wanted = hw->source.counters.rings;
	VEC_FOREACH(lane, &hw->lanes) {
		if (!lane->is_traced ||
		    sample_event_for_cpu(NULL, &sampler->event, lane->cpu, &sample_lane_of(lane)->attr))
			continue;
		lane->is_traced = false;
		hw->source.counters.rings--;
	}
	const char *pmu = sampler->event.counter.pmu;
	if (!hw->source.counters.rings)
		return FAIL(error, -EINVAL, "none of those CPUs has the PMU %s", pmu);
	if (hw->source.counters.rings < wanted)
		sink_notice(hw->session, "only the CPUs that have the PMU %s are sampled", pmu);
	return 0;
}

static int start(struct sampler *sampler, struct ptbuf_error *error)
{
	struct hw *hw = &sampler->hw;
	if (hw->request->only || hw->request->skip)
		return FAIL(error, -ENODEV,
			    "sampling follows every child, so it cannot honour --only or --skip: use the soft source");
	host_read(NULL, &sampler->pmu.host);
	hw->pmu = &sampler->pmu;

	int r = choose_event(sampler, error);
	if (r >= 0)
		r = hw_make_lanes(hw, error);
	if (r >= 0)
		r = fit_lanes(sampler, error);
	if (r >= 0)
		r = sizes_choose(hw, EVENT_DEFAULT_AUX_BYTES, error);
	if (r >= 0 && !sampler->event.counter.attr.exclude_kernel)
		kernel_report_text(hw);
	return r < 0 || hw->scope == PTBUF_SCOPE_FAMILY ? r : attach_cpu_wide(hw, error);
}

static void sample_free(struct source *source)
{
	struct sampler *sampler = sampler_of(source);
	for (size_t i = 0; sampler->lanes && i < sampler->hw.lanes.count; i++)
		trace_records_free(&sampler->lanes[i].waiting);
	hw_free_lanes(&sampler->hw);
	VEC_FREE(&sampler->pauses);
	free(sampler->lanes);
	free(sampler);
}

static int sample_open(struct session *session, sd_event *loop, const struct source_request *request,
		       struct source **ret, struct ptbuf_error *error)
{
	static const struct cargo samples = {
		.uses_monotonic_clock = true, .fit = describe_event, .open = open_samples, .drain = rings_drain
	};
	struct sampler *sampler = malloc(sizeof(*sampler));
	if (!sampler)
		return FAIL_NO_MEMORY(error);
	*sampler = (struct sampler){ .hw = hw_for_request(&sample_source, &samples, session, loop, request) };
	int r = start(sampler, error);
	if (r < 0) {
		sample_free(&sampler->hw.source);
		return r;
	}
	*ret = &sampler->hw.source;
	return 0;
}

static int sample_set_filters(UNUSED struct source *source, UNUSED const struct source_filter *filters, size_t count,
			      struct ptbuf_error *error)
{
	return count ? FAIL(error, -ENODEV,
			    "the sample source has no address filters: drop the filter, and use ptdecode --function")
		     : 0;
}

static int set_sampling(struct hw *hw, bool on, struct ptbuf_error *error)
{
	VEC_FOREACH(lane, &hw->lanes)
		VEC_FOREACH(tap, &lane->taps)
			if (lane->is_traced &&
			    ioctl(tap->fds[CHANNEL_TRACE], on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) < 0)
				return FAIL_ERRNO(error, "cannot %s sampling", on ? "resume" : "stop");
	return 0;
}

static void note_pause(struct sampler *sampler)
{
	uint64_t since = sampler->hw.paused_at;
	rings_note_pause(sampler, (struct pause){ since, sample_now(NULL) - since });
}

static int sample_set_paused(struct source *source, bool paused, struct ptbuf_error *error)
{
	struct hw *hw = &sampler_of(source)->hw;
	if (paused == hw->is_paused || hw->is_stopped)
		return 0;
	hw->is_paused = paused;
	if (paused)
		hw->paused_at = sample_now(source);
	else
		note_pause(sampler_of(source));
	return set_sampling(hw, !paused, error);
}

static void sample_drain(struct source *source, bool last)
{
	struct sampler *sampler = sampler_of(source);
	struct hw *hw = &sampler->hw;
	bool stops = last && !TAKE_AND_SET(hw->is_stopped, true);
	if (stops)
		(void)set_sampling(hw, false, NULL);
	sideband_drain(hw);
	if (hw->mode == PTBUF_MODE_FULL) {
		full_set_output_behind(hw, false);
		rings_drain(hw);
	}
	if (stops)
		rings_settle(sampler);
	if (stops && hw->is_paused)
		note_pause(sampler);
}

static int sample_snapshot(struct source *source, const struct source_snapshot *which, struct ptbuf_error *error)
{
	return rings_snapshot(sampler_of(source), which->pid, error);
}

const struct source_type sample_source = {
	.name = "sample",
	.open = sample_open,
	.free = sample_free,
	.attach = hw_attach,
	.set_filters = sample_set_filters,
	.set_paused = sample_set_paused,
	.drain = sample_drain,
	.snapshot = sample_snapshot,
	.now = sample_now,
};
