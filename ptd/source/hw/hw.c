/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/hw.h"

#include <x86intrin.h>

#include "base/units.h"
#include "ptd/source/hw/state.h"

enum {
	SWITCH_RECORDS_PER_TASK = 2,
	SWITCH_RECORDS_CPU_WIDE = 3,
};

static struct hw *hw_of(struct source *source)
{
	return (struct hw *)source;
}

uint64_t hw_now(struct hw *hw)
{
	const uint64_t *info = hw->source.setup.pt_info;
	if (!info[PERF_PT_CAP_USER_TIME_ZERO])
		return hw->latest_time + 1;
	unsigned __int128 scaled = (unsigned __int128)__rdtsc() * info[PERF_PT_TIME_MULT];
	return info[PERF_PT_TIME_ZERO] + (uint64_t)(scaled >> info[PERF_PT_TIME_SHIFT]);
}

void hw_report_loss(struct lane *lane, enum trace_loss_cause cause, uint64_t position, uint64_t time, uint64_t duration)
{
	struct trace_record_loss loss = { .ring = lane->cpu,
					  .tid = -1,
					  .cpu = lane->cpu,
					  .cause = cause,
					  .position = position,
					  .time = time,
					  .duration = duration };
	sink_loss(lane->hw->session, &loss);
}

bool hw_report_trace(struct lane *lane, const struct ptbuf_view *view)
{
	struct trace_piece piece = { .ring = lane->cpu,
				     .tid = -1,
				     .cpu = lane->cpu,
				     .position = view->position,
				     .reference_tsc = __rdtsc(),
				     .parts = { view->parts[0], view->parts[1] } };
	return !view->size || sink_trace(lane->hw->session, &piece);
}

/* Any event's control page tells how the TSC becomes perf's time, and opening one shows whether we may. */
static int read_clock(struct hw *hw, struct ptbuf_error *error)
{
	struct perf_event_attr attr = lane_sideband_attr();
	AUTO(closep) int fd = event_syscall(&attr, PTBUF_SCOPE_THREAD, 0, -1);
	if (fd < 0)
		return event_explain(hw->pmu, &attr, PTBUF_SCOPE_THREAD, fd, error);
	AUTO(ptbuf_ring_closep) struct ptbuf_ring *ring = NULL;
	int r = ptbuf_ring_map(fd, NULL, &ring, error);
	if (r < 0)
		return r;

	/* The event is disabled, so nothing updates the page under us. */
	const struct perf_event_mmap_page *page = ptbuf_ring_control_page(ring);
	uint64_t *info = hw->source.setup.pt_info;
	info[PERF_PT_TIME_SHIFT] = page->time_shift;
	info[PERF_PT_TIME_MULT] = page->time_mult;
	info[PERF_PT_TIME_ZERO] = page->time_zero;
	info[PERF_PT_CAP_USER_TIME_ZERO] = page->cap_user_time_zero;
	return 0;
}

static void describe_pmu(struct hw *hw)
{
	const struct ptbuf_pmu *pmu = hw->pmu;
	uint64_t *info = hw->source.setup.pt_info;
	info[PERF_PT_PMU_TYPE] = pmu->type;
	info[PERF_PT_TSC_BIT] = ptbuf_pmu_term_mask(pmu, "tsc");
	info[PERF_PT_NORETCOMP_BIT] = ptbuf_pmu_term_mask(pmu, "noretcomp");
	info[PERF_PT_HAVE_SCHED_SWITCH] =
		hw->scope == PTBUF_SCOPE_FAMILY ? SWITCH_RECORDS_PER_TASK : SWITCH_RECORDS_CPU_WIDE;
	info[PERF_PT_SNAPSHOT_MODE] = hw->mode == PTBUF_MODE_SNAPSHOT;
	info[PERF_PT_PER_CPU_MMAPS] = 1;
	info[PERF_PT_MTC_BIT] = ptbuf_pmu_term_mask(pmu, "mtc");
	info[PERF_PT_MTC_FREQ_BITS] = ptbuf_pmu_term_mask(pmu, "mtc_period");
	info[PERF_PT_TSC_CTC_N] = pmu->tsc_ctc_numerator;
	info[PERF_PT_TSC_CTC_D] = pmu->tsc_ctc_denominator;
	info[PERF_PT_CYC_BIT] = ptbuf_pmu_term_mask(pmu, "cyc");
	info[PERF_PT_MAX_NONTURBO_RATIO] = pmu->max_nonturbo_ratio;
	hw->source.setup.has_pt = true;
	hw->source.cpu_family = pmu->host.family;
	hw->source.cpu_model = pmu->host.model;
	hw->source.cpu_stepping = pmu->host.stepping;
}

int hw_make_lanes(struct hw *hw, struct ptbuf_error *error)
{
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		bool is_named = hw->scope == PTBUF_SCOPE_CPU && CPU_ISSET(cpu, &hw->request->cpus);
		if (!CPU_ISSET(cpu, &hw->pmu->host.online_cpus)) {
			if (is_named)
				return FAIL(error, -EINVAL, "CPU %d is not online", cpu);
			continue;
		}
		struct lane lane = { .hw = hw,
				     .cpu = cpu,
				     .generation = hotplug_generation(cpu),
				     .is_traced = is_named || hw->scope != PTBUF_SCOPE_CPU };
		if (!VEC_PUSH(&hw->lanes, lane))
			return FAIL_NO_MEMORY(error);
		hw->source.counters.rings += lane.is_traced;
	}
	return hw->source.counters.rings ? 0 : FAIL(error, -EINVAL, "there is no online CPU to trace");
}

static int check_request(struct hw *hw, struct ptbuf_error *error)
{
	const struct source_request *request = hw->request;
	if ((request->only && *request->only) || (request->skip && *request->skip))
		return FAIL(
			error, -ENODEV,
			"Intel PT follows every child, so it cannot honour --only or --skip: use --filter 'filter * @ "
			"PROGRAM' or the soft source");
	int r = group_parse(NULL, request->event, request->aux_sample_bytes, hw->mode, &hw->group, error);
	if (r >= 0)
		r = ptbuf_pmu_parse_event(hw->pmu, hw->group.leader, &hw->config, error);
	if (r < 0)
		return r;
	bool kernel = hw->config.kernel || group_counts_kernel(&hw->group);
	if (kernel && request->user_only)
		return FAIL(error, -EPERM, "only root may trace the kernel: end the event in /u");
	if (host_check_permission(&hw->pmu->host, hw->scope != PTBUF_SCOPE_FAMILY, kernel, error) < 0 ||
	    read_clock(hw, error) < 0)
		return -ENODEV;
	return 0;
}

static void warn_if_timeless(struct hw *hw)
{
	const char *consequence = "so threads that share a CPU cannot be told apart";
	if (!pmu_term_value(hw->pmu, hw->config.bits, "tsc"))
		sink_notice(hw->session, "the event has tsc=0, %s", consequence);
	else if (!hw->source.setup.pt_info[PERF_PT_CAP_USER_TIME_ZERO])
		sink_notice(hw->session, "the kernel's clock is not the TSC, %s: see `ptctl doctor`", consequence);
}

static void warn_if_samples_are_short(struct hw *hw)
{
	uint64_t spacing = pmu_psb_spacing(hw->pmu, hw->config.bits), sample = members_sample_bytes(hw);
	if (sample && sample <= spacing)
		sink_notice(hw->session, "decoding can start only every %s, so some samples of %s will hold nothing",
			    format_size(spacing).text, format_size(sample).text);
}

void hw_free_lanes(struct hw *hw)
{
	VEC_FOREACH(lane, &hw->lanes)
		lane_close(lane);
	VEC_FREE(&hw->lanes);
	tasks_free(hw);
	trace_records_free(&hw->batch);
	VEC_FREE(&hw->batch_order);
}

static void hw_free(struct source *source)
{
	struct hw *hw = hw_of(source);
	sd_event_source_disable_unref(hw->flush_timer);
	sd_event_source_disable_unref(hw->audit_timer);
	hw_free_lanes(hw);
	fault_keeper_free(hw->keeper);
	ptbuf_pmu_close(hw->pmu);
	free(hw);
}

static int hw_start(struct hw *hw, struct ptbuf_error *error)
{
	int r = ptbuf_pmu_open(NULL, &hw->pmu, error);
	if (r >= 0)
		r = check_request(hw, error);
	if (r >= 0)
		r = hw_make_lanes(hw, error);
	if (r < 0)
		return r;

	describe_pmu(hw);
	members_describe(hw);
	if (hw->mode == PTBUF_MODE_SNAPSHOT && hw->request->wants_crashes && !members_sample_bytes(hw))
		(void)fault_keeper_new(hw->loop, &hw->keeper, NULL);
	r = sizes_choose(hw, EVENT_DEFAULT_AUX_BYTES, error);
	if (r < 0)
		return r;
	warn_if_timeless(hw);
	warn_if_samples_are_short(hw);
	if (hw->config.kernel)
		kernel_report_text(hw);
	if (hw->mode == PTBUF_MODE_FULL)
		full_start(hw);
	return hw->scope == PTBUF_SCOPE_FAMILY ? 0 : attach_cpu_wide(hw, error);
}

struct hw hw_for_request(const struct source_type *type, const struct cargo *cargo, struct session *session,
			 sd_event *loop, const struct source_request *request)
{
	static const enum ptbuf_scope scopes[] = { [SOURCE_SCOPE_PROCESSES] = PTBUF_SCOPE_FAMILY,
						   [SOURCE_SCOPE_CGROUP] = PTBUF_SCOPE_CGROUP,
						   [SOURCE_SCOPE_CPUS] = PTBUF_SCOPE_CPU };
	return (struct hw){ .source.type = type,
			    .cargo = cargo,
			    .session = session,
			    .loop = loop,
			    .request = request,
			    .scope = scopes[request->scope],
			    .mode = request->snapshot_mode ? PTBUF_MODE_SNAPSHOT : PTBUF_MODE_FULL };
}

static int fit_event(struct hw *hw, struct ptbuf_error *error)
{
	char leader[sizeof(hw->source.event)];
	uint64_t kept_at_once = members_sample_bytes(hw) ?: hw->sizes.trace;
	int r = pmu_parse_event_for_ring(hw->pmu, hw->group.leader, kept_at_once, &hw->config, error);
	pmu_describe_config(hw->pmu, &hw->config, leader, sizeof(leader));
	group_describe(&hw->group, leader, hw->source.event, sizeof(hw->source.event));
	return r;
}

static int hw_open(struct session *session, sd_event *loop, const struct source_request *request, struct source **ret,
		   struct ptbuf_error *error)
{
	static const struct cargo pt = {
		.is_exclusive = true, .fit = fit_event, .open = lane_open_pt, .drain = full_drain
	};
	struct hw *hw = malloc(sizeof(*hw));
	if (!hw)
		return FAIL_NO_MEMORY(error);
	*hw = hw_for_request(&hw_source, &pt, session, loop, request);
	int r = hw_start(hw, error);
	if (r < 0) {
		hw_free(&hw->source);
		return r;
	}
	*ret = &hw->source;
	return 0;
}

int hw_attach(struct source *source, const struct source_target *target, struct ptbuf_error *error)
{
	if (hw_of(source)->scope != PTBUF_SCOPE_FAMILY)
		return FAIL(error, -EINVAL, "a session that traces a cgroup or CPUs cannot take on a process");
	return attach_process(hw_of(source), target, error);
}

static int hw_set_filters(struct source *source, const struct source_filter *filters, size_t count,
			  struct ptbuf_error *error)
{
	return filters_set(hw_of(source), filters, count, error);
}

static void drain(struct hw *hw)
{
	sideband_drain(hw);
	if (hw->mode == PTBUF_MODE_FULL)
		full_catch_up(hw);
}

static int set_tracing(struct hw *hw, bool on, struct ptbuf_error *error)
{
	int r = 0;
	if (!on)
		audit_lanes(hw);
	VEC_FOREACH(lane, &hw->lanes) {
		if (r >= 0 && lane->event)
			r = on ? ptbuf_event_enable(lane->event, error) : ptbuf_event_disable(lane->event, error);
		lane->knows_untraced_time = false;
	}
	return r;
}

/* One gap for each ring that has been used, since an unused one has no trace to break; but at least one. */
static void note_pause(struct hw *hw)
{
	struct lane *spare = NULL;
	size_t noted = 0;
	void (*note)(struct lane *, uint64_t) = hw->mode == PTBUF_MODE_FULL ? full_note_gap : snapshot_note_gap;
	VEC_FOREACH(lane, &hw->lanes) {
		if (lane->event && ptbuf_ring_control_page(lane->event->ring)->aux_head) {
			note(lane, hw->paused_at);
			noted++;
		} else if (lane->event && !spare) {
			spare = lane;
		}
	}
	if (!noted && spare)
		note(spare, hw->paused_at);
}

static int hw_set_paused(struct source *source, bool paused, struct ptbuf_error *error)
{
	struct hw *hw = hw_of(source);
	if (paused == hw->is_paused || hw->is_stopped)
		return 0;
	hw->is_paused = paused;
	if (!paused) {
		note_pause(hw);
		return set_tracing(hw, true, error);
	}
	hw->paused_at = hw_now(hw);
	int r = set_tracing(hw, false, error);
	drain(hw);
	return r;
}

static void hw_drain(struct source *source, bool last)
{
	struct hw *hw = hw_of(source);
	bool stops = last && !hw->is_stopped;
	if (stops) {
		hw->is_stopped = true;
		(void)set_tracing(hw, false, NULL);
	}
	drain(hw);
	if (stops && hw->is_paused)
		note_pause(hw);
	if (stops && hw->mode == PTBUF_MODE_FULL)
		hotplug_report(hw);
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
	.open = hw_open,
	.free = hw_free,
	.attach = hw_attach,
	.set_filters = hw_set_filters,
	.set_paused = hw_set_paused,
	.drain = hw_drain,
	.snapshot = hw_snapshot,
	.now = hw_source_now,
};
