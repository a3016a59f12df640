/* SPDX-License-Identifier: MIT */
#include "ptd/source/sample/sample.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "libptbuf/event.h"
#include "ptd/source/percpu/attach.h"
#include "ptd/source/percpu/kernel.h"
#include "ptd/source/percpu/sideband.h"
#include "ptd/source/percpu/sizes.h"
#include "ptd/source/sample/sampler.h"

static uint64_t sample_now(UNUSED struct source *source)
{
	return clock_ns(CLOCK_MONOTONIC);
}

static struct perf_event_attr with_ring(const struct percpu *percpu, struct perf_event_attr attr)
{
	attr.write_backward = percpu->mode == PTBUF_MODE_SNAPSHOT;
	attr.watermark = 1;
	attr.wakeup_watermark = percpu->sizes.trace / EVENT_WAKEUPS_PER_RING;
	return attr;
}

static int describe_event(struct percpu *percpu, UNUSED struct ptbuf_error *error)
{
	const struct sample_event *event = &sampler_of(percpu)->event;
	struct perf_event_attr *described = &percpu->source.setup.events[0];
	*described = with_ring(percpu, event->counter.attr);
	described->write_backward = 0; /* a snapshot is put in order */
	described->mmap = described->mmap2 = described->comm = described->comm_exec = described->task = 1;
	described->use_clockid = 1;
	described->clockid = CLOCK_MONOTONIC;
	percpu->source.setup.event_count = 1;
	snprintf(percpu->source.event, sizeof(percpu->source.event), "%s", event->text);
	return 0;
}

static int open_samples(struct cpu_rings *rings, int target, bool at_exec, struct ptbuf_error *error)
{
	struct perf_event_attr attr = with_ring(rings->percpu, sample_cpu_of(rings)->attr);
	attr.enable_on_exec = at_exec && !rings->percpu->is_paused;
	return cpu_rings_open_event(rings, RING_TRACE, &attr, target, rings->percpu->sizes.trace, error);
}

static void enable_samples(struct cpu_rings *rings, bool at_exec)
{
	if (!rings->percpu->is_paused && !at_exec)
		ioctl(VEC_LAST(&rings->sets)->fds[RING_TRACE], PERF_EVENT_IOC_ENABLE, 0);
}

static int try_open(const struct perf_event_attr *attr, bool cpu_wide, int cpu)
{
	AUTO(closep) int fd = event_syscall(attr, cpu_wide ? PTBUF_SCOPE_CPU : PTBUF_SCOPE_FAMILY, 0, cpu);
	return MIN(fd, 0);
}

static int choose_event(struct sampler *sampler, struct ptbuf_error *error)
{
	const struct source_request *request = sampler->percpu.request;
	bool is_for_pt = sample_event_is_pt(request->event);
	struct sample_options options = { .host = &sampler->percpu.host,
					  .text = is_for_pt ? NULL : request->event,
					  .user_only = request->user_only,
					  .cpu_wide = request->scope != SOURCE_SCOPE_PROCESSES,
					  .try_open = try_open };
	int r = sample_event_choose(&options, &sampler->event, error);
	if (r >= 0 && is_for_pt)
		sink_notice(sampler->percpu.sink, "Intel PT cannot be sampled, so the event is %s",
			    sampler->event.text);
	return r;
}

static int choose_cpus(struct sampler *sampler, struct ptbuf_error *error)
{
	struct percpu *percpu = &sampler->percpu;
	sampler->cpus = calloc(percpu->cpus.count, sizeof(*sampler->cpus));
	if (!sampler->cpus)
		return FAIL_NO_MEMORY(error);

	uint64_t wanted = percpu->source.counters.rings;
	VEC_FOREACH(rings, &percpu->cpus) {
		if (!rings->is_traced ||
		    sample_event_for_cpu(NULL, &sampler->event, rings->cpu, &sample_cpu_of(rings)->attr))
			continue;
		rings->is_traced = false;
		percpu->source.counters.rings--;
	}
	const char *pmu = sampler->event.counter.pmu;
	if (!percpu->source.counters.rings)
		return FAIL(error, -EINVAL, "none of those CPUs has the PMU %s", pmu);
	if (percpu->source.counters.rings < wanted)
		sink_notice(percpu->sink, "only the CPUs that have the PMU %s are sampled", pmu);
	return 0;
}

static int start(struct sampler *sampler, struct ptbuf_error *error)
{
	struct percpu *percpu = &sampler->percpu;
	if (percpu->request->only || percpu->request->skip)
		return FAIL(error, -ENODEV,
			    "sampling follows every child, so it cannot honour --only or --skip: use the soft source");
	host_read(NULL, &sampler->percpu.host);

	int r = choose_event(sampler, error);
	if (r >= 0)
		r = percpu_add_cpus(percpu, error);
	if (r >= 0)
		r = choose_cpus(sampler, error);
	if (r >= 0)
		r = sizes_choose(percpu, EVENT_DEFAULT_AUX_BYTES, error);
	if (r >= 0 && !sampler->event.counter.attr.exclude_kernel)
		kernel_report_text(percpu);
	return r < 0 || percpu->scope == PTBUF_SCOPE_FAMILY ? r : attach_cpu_wide(percpu, error);
}

static void sample_free(struct source *source)
{
	struct sampler *sampler = sampler_of(source);
	for (size_t i = 0; sampler->cpus && i < sampler->percpu.cpus.count; i++)
		trace_records_free(&sampler->cpus[i].waiting);
	percpu_clear(&sampler->percpu);
	VEC_FREE(&sampler->pauses);
	free(sampler->cpus);
	free(sampler);
}

static int sample_open(const struct sink *sink, sd_event *loop, const struct source_request *request,
		       struct source **ret, struct ptbuf_error *error)
{
	static const struct percpu_ops samples = {
		.uses_monotonic_clock = true,
		.fit_to_sizes = describe_event,
		.open_set = open_samples,
		.enable_set = enable_samples,
		.drain = sampler_drain,
	};
	struct sampler *sampler = malloc(sizeof(*sampler));
	if (!sampler)
		return FAIL_NO_MEMORY(error);
	*sampler = (struct sampler){ .percpu = percpu_for_request(&sample_source, &samples, sink, loop, request) };
	int r = start(sampler, error);
	if (r < 0) {
		sample_free(&sampler->percpu.source);
		return r;
	}
	*ret = &sampler->percpu.source;
	return 0;
}

static int sample_set_filters(UNUSED struct source *source, UNUSED const struct source_filter *filters, size_t count,
			      struct ptbuf_error *error)
{
	return count ? FAIL(error, -ENODEV,
			    "the sample source has no address filters: drop the filter, and use ptdecode --function")
		     : 0;
}

static int set_sampling(struct percpu *percpu, bool on, struct ptbuf_error *error)
{
	VEC_FOREACH(rings, &percpu->cpus)
		VEC_FOREACH(set, &rings->sets)
			if (rings->is_traced &&
			    ioctl(set->fds[RING_TRACE], on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) < 0)
				return FAIL_ERRNO(error, "cannot %s sampling", on ? "resume" : "stop");
	return 0;
}

static void note_pause(struct sampler *sampler)
{
	uint64_t since = sampler->percpu.paused_at;
	sampler_note_pause(sampler, (struct sampling_pause){ since, sample_now(NULL) - since });
}

static int sample_set_paused(struct source *source, bool paused, struct ptbuf_error *error)
{
	struct percpu *percpu = &sampler_of(source)->percpu;
	if (paused == percpu->is_paused || percpu->is_stopped)
		return 0;
	percpu->is_paused = paused;
	if (paused)
		percpu->paused_at = sample_now(source);
	else
		note_pause(sampler_of(source));
	return set_sampling(percpu, !paused, error);
}

static void sample_drain(struct source *source, bool last)
{
	struct sampler *sampler = sampler_of(source);
	struct percpu *percpu = &sampler->percpu;
	bool stops = last && !TAKE_AND_SET(percpu->is_stopped, true);
	if (stops)
		(void)set_sampling(percpu, false, NULL);
	sideband_drain(percpu);
	if (percpu->mode == PTBUF_MODE_FULL) {
		percpu_set_output_behind(percpu, false);
		sampler_drain(percpu);
	}
	if (stops)
		sampler_report_last_losses(sampler);
	if (stops && percpu->is_paused)
		note_pause(sampler);
}

static int sample_snapshot(struct source *source, const struct source_snapshot *which, struct ptbuf_error *error)
{
	return sampler_snapshot(sampler_of(source), which->pid, error);
}

const struct source_type sample_source = {
	.name = "sample",
	.check = sample_check,
	.open = sample_open,
	.free = sample_free,
	.attach = attach_process,
	.set_filters = sample_set_filters,
	.set_paused = sample_set_paused,
	.drain = sample_drain,
	.snapshot = sample_snapshot,
	.now = sample_now,
};
