/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/hw.h"

#include "base/units.h"
#include "ptd/source/hw/check.h"
#include "ptd/source/hw/clock.h"
#include "ptd/source/hw/events.h"
#include "ptd/source/hw/filters.h"
#include "ptd/source/hw/full.h"
#include "ptd/source/hw/group_events.h"
#include "ptd/source/hw/hotplug.h"
#include "ptd/source/hw/pending_disable.h"
#include "ptd/source/hw/siblings.h"
#include "ptd/source/hw/snapshot.h"
#include "ptd/source/percpu/attach.h"
#include "ptd/source/percpu/sideband.h"
#include "ptd/source/percpu/sizes.h"

enum {
	SWITCH_RECORDS_PER_TASK = 2,
	SWITCH_RECORDS_CPU_WIDE = 3,
};

static void describe_pmu(struct hw *hw)
{
	struct source *source = &hw->percpu.source;
	uint64_t *info = source->setup.pt_info;
	pmu_fill_pt_info(hw->pmu, info);
	info[PERF_PT_HAVE_SCHED_SWITCH] =
		hw->percpu.scope == PTBUF_SCOPE_FAMILY ? SWITCH_RECORDS_PER_TASK : SWITCH_RECORDS_CPU_WIDE;
	info[PERF_PT_SNAPSHOT_MODE] = hw->percpu.mode == PTBUF_MODE_SNAPSHOT;
	info[PERF_PT_PER_CPU_MMAPS] = 1;
	source->setup.has_pt = true;
	source->cpu_family = hw->percpu.host.family;
	source->cpu_model = hw->percpu.host.model;
	source->cpu_stepping = hw->percpu.host.stepping;
}

static int add_cpus(struct hw *hw, struct ptbuf_error *error)
{
	int r = percpu_add_cpus(&hw->percpu, error);
	if (r < 0)
		return r;
	VEC_FOREACH(rings, &hw->percpu.cpus) {
		struct hw_cpu cpu = {
			.hw = hw, .rings = rings, .number = rings->cpu, .generation = hotplug_generation(rings->cpu)
		};
		if (!VEC_PUSH(&hw->cpus, cpu))
			return FAIL_NO_MEMORY(error);
	}
	return 0;
}

static void warn_if_no_timestamps(struct hw *hw)
{
	const char *consequence = "so threads that share a CPU cannot be told apart";
	if (!pmu_term_value(hw->pmu, hw->config.bits, "tsc"))
		sink_notice(hw->percpu.sink, "the event has tsc=0, %s", consequence);
	else if (!hw->percpu.source.setup.pt_info[PERF_PT_CAP_USER_TIME_ZERO])
		sink_notice(hw->percpu.sink, "the kernel's clock is not the TSC, %s: see `ptctl doctor`", consequence);
	else
		siblings_warn(hw);
}

static void warn_if_cpus_are_missed(struct hw *hw)
{
	char text[512];
	bool is_named = hw->percpu.scope == PTBUF_SCOPE_CPU;
	if (group_misses_cpus(&hw->group, is_named ? &hw->percpu.request->cpus : &hw->percpu.host.online_cpus, text,
			      sizeof(text)))
		sink_notice(hw->percpu.sink, "%s", text);
}

static void warn_if_samples_are_short(struct hw *hw)
{
	uint64_t spacing = pmu_psb_spacing(hw->pmu, hw->config.bits), sample = hw->percpu.aux_sample_bytes;
	if (sample && sample <= spacing)
		sink_notice(hw->percpu.sink,
			    "decoding can start only every %s, so some samples of %s will hold nothing",
			    format_size(spacing).text, format_size(sample).text);
}

static void hw_free(struct source *source)
{
	struct hw *hw = hw_of(source);
	sd_event_source_disable_unref(hw->flush_timer);
	sd_event_source_disable_unref(hw->pending_disable_timer);
	kernel_watch_free(hw->kernel);
	percpu_clear(&hw->percpu);
	VEC_FREE(&hw->cpus);
	fault_sampler_free(hw->fault_sampler);
	ptbuf_pmu_close(hw->pmu);
	free(hw);
}

static int hw_start(struct hw *hw, struct ptbuf_error *error)
{
	int r = ptbuf_pmu_open(NULL, &hw->pmu, error);
	if (r < 0)
		return r;
	hw->percpu.host = *pmu_host(hw->pmu);
	r = hw_check_request(hw, error);
	if (r >= 0)
		r = clock_read(hw, error) < 0 ? -ENODEV : add_cpus(hw, error);
	if (r < 0)
		return r;

	describe_pmu(hw);
	group_events_describe(hw);
	if (hw->percpu.mode == PTBUF_MODE_SNAPSHOT && hw->percpu.request->wants_crashes && !hw->percpu.aux_sample_bytes)
		(void)fault_sampler_new(hw->percpu.loop, &hw->fault_sampler, NULL);
	hw->percpu.extra_locked_bytes = (hw->fault_sampler ? FAULT_SAMPLER_LOCKED_BYTES : 0) +
					(hw->config.kernel ? KERNEL_WATCH_LOCKED_BYTES : 0);
	r = sizes_choose(&hw->percpu, EVENT_DEFAULT_AUX_BYTES, error);
	if (r < 0)
		return r;
	warn_if_no_timestamps(hw);
	warn_if_samples_are_short(hw);
	warn_if_cpus_are_missed(hw);
	if (hw->config.kernel)
		hw->kernel = kernel_watch_new(&hw->percpu);
	if (hw->percpu.mode == PTBUF_MODE_FULL)
		full_start(hw);
	return hw->percpu.scope == PTBUF_SCOPE_FAMILY ? 0 : attach_cpu_wide(&hw->percpu, error);
}

/* The list ascends, so a CPU is at its own index unless some are offline. */
static struct hw_cpu *find_cpu(struct hw *hw, uint32_t number)
{
	struct hw_cpu *cpu = &hw->cpus.items[MIN(number, hw->cpus.count - 1)];
	while (cpu > hw->cpus.items && cpu->number > (int)number)
		cpu--;
	return cpu;
}

static void note_who_runs(struct hw *hw, const struct perf_event_header *record)
{
	const struct trace_sample_id *id = sideband_id(record);
	struct hw_cpu *cpu = find_cpu(hw, id->cpu);
	if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE ||
	    record->type == PERF_RECORD_ITRACE_START) {
		full_note_switch(cpu, record);
	} else if (record->type == PERF_RECORD_EXIT && hw->percpu.scope == PTBUF_SCOPE_FAMILY) {
		/* A task's events are gone before its last switch. */
		cpu->is_running = false;
		cpu->last_exit_time = id->time;
	}
}

static void observe(struct percpu *percpu, const struct perf_event_header *record)
{
	note_who_runs(hw_of(percpu), record);
	if (record->type == PERF_RECORD_FORK)
		siblings_separate(hw_of(percpu), ((const struct perf_record_task *)record)->tid);
	if (record->type == PERF_RECORD_MMAP2)
		filters_report_mapping(hw_of(percpu), (const struct perf_record_mmap2 *)record);
}

static void tasks_lost(struct percpu *percpu)
{
	hw_of(percpu)->filters_are_stale = true;
}

static int rings_mapped(struct percpu *percpu, struct ptbuf_error *error)
{
	return filters_apply(hw_of(percpu), error);
}

static int attached_running(struct percpu *percpu, int result, struct ptbuf_error *error)
{
	struct hw *hw = hw_of(percpu);
	if (result >= 0 && hw->filter_count)
		result = filters_apply(hw, error);
	filters_report_all(hw);
	return MIN(result, 0);
}

static void drain_trace(struct percpu *percpu)
{
	full_drain(hw_of(percpu));
}

static int fit_event(struct percpu *percpu, struct ptbuf_error *error)
{
	struct hw *hw = hw_of(percpu);
	char leader[sizeof(hw->percpu.source.event)];
	uint64_t kept_at_once = hw->percpu.aux_sample_bytes ?: hw->percpu.sizes.trace;
	int r = pmu_parse_event_for_ring(hw->pmu, hw->group.leader, kept_at_once, &hw->config, error);
	pmu_describe_config(hw->pmu, &hw->config, leader, sizeof(leader));
	group_describe(&hw->group, leader, hw->percpu.source.event, sizeof(hw->percpu.source.event));
	return r;
}

static int hw_open(const struct sink *sink, sd_event *loop, const struct source_request *request, struct source **ret,
		   struct ptbuf_error *error)
{
	static const struct percpu_ops ops = {
		.is_exclusive = true,
		.fit_to_sizes = fit_event,
		.open_set = events_open_set,
		.enable_set = events_enable_set,
		.drain = drain_trace,
		.close_set = events_close_set,
		.close = events_close,
		.rings_mapped = rings_mapped,
		.attached_running = attached_running,
		.queue_sideband = events_queue_sideband,
		.observe = observe,
		.tasks_lost = tasks_lost,
	};
	struct hw *hw = malloc(sizeof(*hw));
	if (!hw)
		return FAIL_NO_MEMORY(error);
	*hw = (struct hw){ .percpu = percpu_for_request(&hw_source, &ops, sink, loop, request) };
	int r = hw_start(hw, error);
	if (r < 0) {
		hw_free(&hw->percpu.source);
		return r;
	}
	*ret = &hw->percpu.source;
	return 0;
}

static int hw_set_filters(struct source *source, const struct source_filter *filters, size_t count,
			  struct ptbuf_error *error)
{
	return filters_set(hw_of(source), filters, count, error);
}

static void drain(struct hw *hw)
{
	sideband_drain(&hw->percpu);
	if (hw->percpu.mode == PTBUF_MODE_FULL)
		full_catch_up(hw);
}

static int set_tracing(struct hw *hw, bool on, struct ptbuf_error *error)
{
	int r = 0;
	if (!on)
		pending_disable_check_all(hw);
	VEC_FOREACH(cpu, &hw->cpus) {
		if (r >= 0 && cpu->event)
			r = on ? ptbuf_event_enable(cpu->event, error) : ptbuf_event_disable(cpu->event, error);
		if (on)
			pending_disable_note_pause(cpu);
	}
	return r;
}

/* Records the pause in each ring that holds trace. If none does, the first gets it, so that the pause is still told. */
static void note_pause(struct hw *hw)
{
	struct hw_cpu *unused = NULL;
	size_t noted = 0;
	void (*note)(struct hw_cpu *, uint64_t) =
		hw->percpu.mode == PTBUF_MODE_FULL ? full_note_gap : snapshot_note_gap;
	VEC_FOREACH(cpu, &hw->cpus) {
		if (cpu->event && ptbuf_ring_control_page(ptbuf_event_ring(cpu->event))->aux_head) {
			note(cpu, hw->percpu.paused_at);
			noted++;
		} else if (cpu->event && !unused) {
			unused = cpu;
		}
	}
	if (!noted && unused)
		note(unused, hw->percpu.paused_at);
}

static int hw_set_paused(struct source *source, bool paused, struct ptbuf_error *error)
{
	struct hw *hw = hw_of(source);
	if (paused == hw->percpu.is_paused || hw->percpu.is_stopped)
		return 0;
	hw->percpu.is_paused = paused;
	if (!paused) {
		note_pause(hw);
		return set_tracing(hw, true, error);
	}
	hw->percpu.paused_at = hw_now(hw);
	int r = set_tracing(hw, false, error);
	drain(hw);
	return r;
}

static void hw_drain(struct source *source, bool last)
{
	struct hw *hw = hw_of(source);
	bool stops = last && !hw->percpu.is_stopped;
	if (stops) {
		hw->percpu.is_stopped = true;
		(void)set_tracing(hw, false, NULL);
		kernel_watch_catch_up(hw->kernel);
	}
	drain(hw);
	if (stops && hw->percpu.is_paused)
		note_pause(hw);
	if (stops && hw->percpu.mode == PTBUF_MODE_FULL) {
		hotplug_report(hw);
		clock_check(hw);
	}
}

static int hw_snapshot(struct source *source, const struct source_snapshot *which, struct ptbuf_error *error)
{
	return snapshot_take(hw_of(source), which, error);
}

static uint64_t hw_source_now(struct source *source)
{
	return hw_now(hw_of(source));
}

const struct source_type hw_source = {
	.name = "hw",
	.check = hw_check,
	.open = hw_open,
	.free = hw_free,
	.attach = attach_process,
	.set_filters = hw_set_filters,
	.set_paused = hw_set_paused,
	.drain = hw_drain,
	.snapshot = hw_snapshot,
	.now = hw_source_now,
};
