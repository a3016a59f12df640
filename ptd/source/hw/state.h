/* SPDX-License-Identifier: MIT */
/*
 * The hw source from inside.
 *
 * The kernel can follow new threads and children only with events that are bound to a CPU. So each CPU is a `lane`
 * with one set of rings, and each thread that we attach to gets a `tap` on every lane: a set of events that it and its
 * descendants inherit, all writing to that lane's rings. A cgroup or a CPU is a single tap on each lane.
 *
 * The sample source runs on the same lanes, with another `cargo`.
 */
#pragma once

#include <uthash.h>

#include "base/error.h"
#include "libptbuf/event.h"
#include "libptbuf/group.h"
#include "libptbuf/ring.h"
#include "ptd/source/source.h"
#include "ptd/topdown/topdown.h"
#include "ptd/trigger/keeper.h"

/* Sideband has events of its own, so that it goes on while tracing is off. */
enum channel {
	CHANNEL_TASKS,    /* MMAP2, COMM, FORK and EXIT: never overwritten, and read at once */
	CHANNEL_SWITCHES, /* the bulk of the sideband: overwritten in snapshot mode */
	CHANNEL_TRACE,
	CHANNEL_COUNT
};

enum {
	FINGERPRINT_BYTES = 64,
	MAX_RANGES = 8, /* the most that CPUID can announce is 7 */
};

struct tap {
	int fds[CHANNEL_COUNT]; /* -1 for a channel that is not in use; a lane's event owns that of CHANNEL_TRACE */
	int member_fds[MEMBER_ROLES];
	struct fault_members keeper_fds;
	struct topdown_tap *topdown;
	bool ended;
};

/* Where tracing was off. The kernel counts no laps of a snapshot ring, so the bytes before it show if it is stale. */
struct gap_mark {
	uint64_t offset;
	uint64_t time, duration;
	uint8_t fingerprint[FINGERPRINT_BYTES];
};

struct itrace_start {
	struct perf_event_header header;
	uint32_t pid, tid;
	struct trace_sample_id id;
};

struct lane {
	struct hw *hw;
	int cpu;
	uint64_t generation;  /* of the CPU, when the lane was made */
	bool is_traced;       /* the others only report mappings, for tasks that may move to a traced CPU */
	VEC(struct tap) taps; /* the first owns the rings, and stays */
	struct ptbuf_event *event;
	struct ptbuf_ring *rings[CHANNEL_COUNT]; /* but for CHANNEL_TRACE's, when the event has that */
	sd_event_source *watches[CHANNEL_COUNT]; /* on any one tap that has not ended */

	/* Full mode */
	bool is_running; /* a traced task is on the CPU, so the head may be stale */
	bool gave_trace; /* since the last round */
	bool has_overflowed;
	bool knows_untraced_time;
	int64_t untraced_time; /* an upper bound, from when every task was last known to be traced */

	/* Snapshot mode */
	struct ptbuf_ring *samples; /* with AUX samples, on a CPU that has their event */
	uint64_t last_exit_time;
	VEC(struct gap_mark) marks;
	VEC(struct itrace_start) starts; /* all that names a thread which was running before its tap was there */
};

struct task {
	pid_t tid, pid;
	bool before_exec; /* its mappings are about to go */
	bool in_exec;     /* it has its new name but no mapping yet */
	char comm[16];
	UT_hash_handle hh;
};

struct ring_sizes {
	uint64_t trace, tasks, switches;
	uint64_t aux; /* the same ring as `trace`, unless that holds AUX samples, which are taken from this */
};

struct sideband_entry {
	uint64_t time;
	size_t offset;
};

/* What the lanes carry beside CHANNEL_TASKS: Intel PT, or samples. */
struct cargo {
	bool is_exclusive;         /* the kernel refuses a second tap on a thread */
	bool uses_monotonic_clock; /* for all records, in place of perf's own */

	/* Adapts the event to hw->sizes, which have just been chosen. */
	int (*fit)(struct hw *hw, struct ptbuf_error *error);
	/* Opens the other channels of a traced lane's newest tap, disabled. */
	int (*open)(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error);
	/* Full mode: hands over what the rings hold. */
	void (*drain)(struct hw *hw);
};

struct hw {
	struct source source;
	const struct cargo *cargo;
	struct session *session;
	sd_event *loop;
	const struct source_request *request;
	struct ptbuf_pmu *pmu;
	struct group group;
	struct ptbuf_config config;
	enum ptbuf_scope scope;
	enum ptbuf_mode mode;
	struct ring_sizes sizes;
	VEC(struct lane) lanes; /* never resized once open() has filled it */
	struct task *tasks;     /* those in scope, by tid */

	cpu_set_t told_of_hotplug;

	bool is_paused, is_stopped;
	uint64_t paused_at;
	uint64_t latest_time; /* in any record */

	struct trace_records batch; /* sideband that is waiting to be put in order */
	VEC(struct sideband_entry) batch_order;

	bool output_is_behind;
	sd_event_source *flush_timer; /* only when ToPA interrupts do not arrive */
	uint64_t flush_interval_us;
	sd_event_source *audit_timer; /* only after an overflow */

	const struct source_filter *filters;
	size_t filter_count;
	bool filters_are_stale; /* a file in them was mapped since the kernel was last given them */
	bool told_of_pinned_filter;

	struct fault_keeper *keeper; /* NULL unless crashes are wanted and the kernel lets us sample at them */
};

/* ---- hw.c ---- */

/* What a source on lanes starts from. It then sets `pmu` and calls hw_make_lanes(). */
struct hw hw_for_request(const struct source_type *type, const struct cargo *cargo, struct session *session,
			 sd_event *loop, const struct source_request *request);
int hw_make_lanes(struct hw *hw, struct ptbuf_error *error);
void hw_free_lanes(struct hw *hw);

/* For a source_type. */
int hw_attach(struct source *source, const struct source_target *target, struct ptbuf_error *error);

uint64_t hw_now(struct hw *hw);

/* Reports a loss in a lane's trace. */
void hw_report_loss(struct lane *lane, enum trace_loss_cause cause, uint64_t position, uint64_t time,
		    uint64_t duration);

/* Hands a lane's trace to the session. False as from sink_trace(). */
bool hw_report_trace(struct lane *lane, const struct ptbuf_view *view);

/* ---- sizes.c ---- */

/* Chooses hw->sizes, with trace rings of at most `limit` unless the user named a size. */
int sizes_choose(struct hw *hw, uint64_t limit, struct ptbuf_error *error);

/* Halves default rings. False when they can shrink no further, or the user named their size. */
bool sizes_shrink(struct hw *hw);

/* Tells the user if the rings are not as large as expected. */
void sizes_announce(struct hw *hw);

/* ---- lane.c ---- */

struct perf_event_attr lane_sideband_attr(void);

/* Opens a channel of the newest tap on an event that writes records, and maps or joins its ring. */
int lane_open_channel(struct lane *lane, enum channel channel, const struct perf_event_attr *attr, int target,
		      uint64_t ring_bytes, struct ptbuf_error *error);

/* Intel PT's cargo.open. */
int lane_open_pt(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error);

/* Adds a tap with tracing still off; the first also maps the rings. `target` is as in ptbuf_event_options. */
int lane_add_tap(struct lane *lane, int target, bool at_exec, struct ptbuf_error *error);

/* These two act on the tap that was added last. */
void lane_enable_tap(struct lane *lane, bool at_exec);
void lane_drop_tap(struct lane *lane);

/* Closes taps whose tasks have all gone, and watches one that is left. A wake-up may be missed, so drain afterwards. */
int lane_watch(struct lane *lane, struct ptbuf_error *error);

/* Closes everything; taps may be added again. */
void lane_close(struct lane *lane);

/* ---- members.c ---- */

/* The trace in each AUX sample; 0 when none are taken. */
uint64_t members_sample_bytes(const struct hw *hw);

/* Lists the members in the trace's setup, after the PT event. */
void members_describe(struct hw *hw);

/* Opens them for the lane's newest tap, whose PT event is open. */
int members_open(struct lane *lane, int target, struct ptbuf_error *error);

/* Hands over the samples, in a copy of the lane's ring, that are of `pid` (any, for 0) and not before `since`. */
void members_report_samples(struct lane *lane, uint8_t *samples, size_t size, pid_t pid, uint64_t since);

/* ---- hotplug.c ---- */

/* A number that changes whenever the CPU goes offline. */
uint64_t hotplug_generation(int cpu);

/* Reports a loss for each CPU in scope that is not being traced. Call it after the last of the lanes' trace. */
void hotplug_report(struct hw *hw);

/* ---- kernel.c ---- */

void kernel_report_text(struct hw *hw);

/* ---- attach.c ---- */

int attach_process(struct hw *hw, const struct source_target *target, struct ptbuf_error *error);

/* Starts tracing the request's cgroup or CPUs. */
int attach_cpu_wide(struct hw *hw, struct ptbuf_error *error);

/* ---- tasks.c ---- */

struct task *tasks_find(struct hw *hw, pid_t tid);

/* NULL when memory ran out. */
struct task *tasks_add(struct hw *hw, pid_t pid, pid_t tid);

/* Learns from a sideband record, just before the session gets it. */
void tasks_observe(struct hw *hw, const struct perf_event_header *record);

/* A process that is moved into a cgroup announces itself only by running. */
void tasks_observe_running(struct hw *hw, const struct trace_sample_id *id);

/* After records were lost: drops tasks that are gone, and has the session read the rest again. */
void tasks_resynchronize(struct hw *hw);
void tasks_free(struct hw *hw);

/* ---- sideband.c ---- */

const struct trace_sample_id *sideband_id(const struct perf_event_header *record);

/* Whether a switch record leaves its CPU with nothing to trace. */
bool sideband_leaves_cpu_idle(const struct perf_event_header *record);

/* Puts a record in the batch. */
void sideband_queue(struct hw *hw, const struct perf_event_header *record);

/* An event's on_start, with a lane as its context. */
void sideband_take_start(void *context, const struct perf_event_header *record);

/* Hands the batch over in order of time. */
void sideband_deliver(struct hw *hw);

/* Queues what the rings hold, except overwritten switches, and delivers. */
void sideband_drain(struct hw *hw);

/* ---- full.c ---- */

/* Finds out whether ToPA interrupts arrive, and otherwise starts flushing. Call it before any tap is added. */
void full_start(struct hw *hw);
void full_drain(struct hw *hw);

/* While the output is behind, a full ring wakes nobody. */
void full_set_output_behind(struct hw *hw, bool behind);

/* Also fetches the trace of running tasks, where that costs no gap, and watches the rings again. */
void full_catch_up(struct hw *hw);

/* Records that tracing has been off since `since`. It must still be. */
void full_note_gap(struct lane *lane, uint64_t since);

/* Switches a lane's tracing off, drains it, records the gap and switches it on again. Returns the bytes fetched. */
uint64_t full_restart(struct lane *lane);

/* ---- audit.c ---- */

/* Says that the lane has overflowed and is being restarted. */
void audit_note_overflow(struct lane *lane);

/* Restarts each such lane on which a task has since run untraced. */
void audit_lanes(struct hw *hw);

/* ---- snapshot.c ---- */

int snapshot_take(struct hw *hw, const struct source_snapshot *which, struct ptbuf_error *error);

/* As full_note_gap(), for later snapshots. */
void snapshot_note_gap(struct lane *lane, uint64_t since);

/* ---- filters.c ---- */

int filters_set(struct hw *hw, const struct source_filter *filters, size_t count, struct ptbuf_error *error);

/* Gives the kernel the present filters in the form that suits what the traced processes have mapped. */
int filters_apply(struct hw *hw, struct ptbuf_error *error);

/* Tells the session which addresses the filters cover: in one new mapping, or in every process. */
void filters_report_mapping(struct hw *hw, const struct perf_record_mmap2 *record);
void filters_report_all(struct hw *hw);
