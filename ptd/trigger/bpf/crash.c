/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reports the faults and exits of watched processes. These tracepoints fire for every process on the machine. */
#include "ptd/trigger/bpf/kernel.h"

#define EVENT_BYTES (256 * 1024)
#define WATCHED_MAX 32768
#define FAULTED_MAX 1024

#define SIGNAL_GROUP_EXIT 0x4
#define HANDLER_DEFAULT 0
#define HANDLER_IGNORE 1

/* The starts of the kernel's siginfo and sigaction, which are as user space has them. */
struct signal_info {
	int signal, error, code;
	__u64 address;
};

struct signal_action {
	__u64 handler;
};

struct faulted_thread {
	__u64 tid;
	__u64 blocked; /* as it ended */
};

SETTINGS_AND_EVENTS(struct crash_settings, EVENT_BYTES)
MAP(watched, BPF_MAP_TYPE_HASH, int, __u64, WATCHED_MAX); /* a pid's watchers */
MAP(cgroups, BPF_MAP_TYPE_CGROUP_ARRAY, __u32, __u32, CRASH_WATCHERS_MAX);
MAP(faulted, BPF_MAP_TYPE_LRU_HASH, int, struct faulted_thread, FAULTED_MAX); /* by pid */

/* Fills in who the current task is, and says whether anybody watches it. */
static __always_inline int identify(struct task_struct *task, struct crash_event *event)
{
	const struct crash_settings *config = get_settings();
	if (!config)
		return 0;
	event->pid = process_id(task, config->pid_namespace);
	if (!event->pid)
		return 0;

	const __u64 *watchers = bpf_map_lookup_elem(&watched, &event->pid);
	event->watchers = config->global_watchers | (watchers ? *watchers : 0);
	/* Arithmetic in place of a branch, which would double the verifier's paths at each turn. */
	if (config->cgroup_watchers)
		for (__u32 i = 0; i < CRASH_WATCHERS_MAX; i++) {
			__u64 answer = bpf_current_task_under_cgroup(&cgroups, i); /* 1, 0 or a negative errno */
			event->watchers |= (answer & ~(answer >> 63) & 1) << i;
		}
	if (!event->watchers)
		return 0;

	event->tid = thread_id(task, config->pid_namespace);
	event->blocked = BPF_CORE_READ(task, blocked.sig[0]);
	event->time = bpf_ktime_get_ns();
	return 1;
}

SEC("raw_tp/signal_deliver")
int on_signal(struct bpf_raw_tracepoint_args *tracepoint)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct crash_event event = { .signal = (int)tracepoint->args[0] };
	struct signal_info info = {};
	struct signal_action action = {};

	if (!((REPORTED_SIGNALS >> ((event.signal - 1) & 63)) & 1) || !identify(task, &event))
		return 0;
	bpf_probe_read_kernel(&info, sizeof(info), (void *)tracepoint->args[1]);
	bpf_probe_read_kernel(&action, sizeof(action), (void *)tracepoint->args[2]);
	if (action.handler == HANDLER_IGNORE)
		return 0;
	event.handled = action.handler != HANDLER_DEFAULT;
	event.code = info.code;
	event.address = info.address;
	bpf_probe_read_kernel(&event.ip, sizeof(event.ip), &((struct pt_regs *)bpf_task_pt_regs(task))->rip);

	bpf_map_update_elem(&faulted, &event.pid, &(struct faulted_thread){ .tid = event.tid }, BPF_ANY);
	/* Handled faults, which some runtimes take all the time, may fill only half the buffer: the rest is for deaths.
	 */
	if (!event.handled || bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < EVENT_BYTES / 2)
		bpf_ringbuf_output(&events, &event, sizeof(event), 0);
	return 0;
}

/* It fires for each thread. */
SEC("raw_tp/sched_process_exit")
int on_exit(void *tracepoint __attribute__((unused)))
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct crash_event event = {};

	if (!identify(task, &event))
		return 0;
	struct faulted_thread *thread = bpf_map_lookup_elem(&faulted, &event.pid);
	if (thread && thread->tid == (__u64)event.tid)
		thread->blocked = event.blocked;
	if (BPF_CORE_READ(task, signal, live.counter) != 0)
		return 0;

	event.blocked = thread ? thread->blocked : 0;
	if (BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT)
		event.status = BPF_CORE_READ(task, signal, group_exit_code);
	else
		event.status = BPF_CORE_READ(task, group_leader, exit_code);
	bpf_map_delete_elem(&faulted, &event.pid);
	bpf_map_delete_elem(&watched, &event.pid);
	bpf_ringbuf_output(&events, &event, sizeof(event), 0);
	return 0;
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *tracepoint)
{
	const struct crash_settings *config = get_settings();
	if (!config)
		return 0;

	int parent = process_id((struct task_struct *)tracepoint->args[0], config->pid_namespace);
	int child = process_id((struct task_struct *)tracepoint->args[1], config->pid_namespace);
	const __u64 *watchers = bpf_map_lookup_elem(&watched, &parent);
	if (watchers && child != parent)
		bpf_map_update_elem(&watched, &child, watchers, BPF_ANY);
	return 0;
}
