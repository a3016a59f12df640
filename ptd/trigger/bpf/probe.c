/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Runs at the breakpoints of one call: or slow: trigger.
 *
 * Where a function returns to is known only once it is called. So the first call from a site asks ptd for a breakpoint
 * at its return address. That call may be over before ptd has set it, but then it was not a slow one.
 */
#include "ptd/trigger/bpf/kernel.h"

#define EVENT_BYTES (16 * 1024)
#define CALLS_MAX 4096
#define SITES_MAX 256

struct call_key {
	__u64 thread;
	__u64 return_slot; /* the address of the return address */
};

struct open_call {
	__u64 start;
	struct call_site site;
};

SETTINGS_AND_EVENTS(struct probe_settings, EVENT_BYTES)
MAP(calls, BPF_MAP_TYPE_LRU_HASH, struct call_key, struct open_call, CALLS_MAX);
MAP(sites, BPF_MAP_TYPE_LRU_HASH, struct call_site, __u8, SITES_MAX); /* those already asked for */

static __always_inline long send(const struct probe_settings *config, struct probe_event *event)
{
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();

	event->time = bpf_ktime_get_ns();
	event->pid = process_id(task, config->pid_namespace);
	event->tid = thread_id(task, config->pid_namespace);
	return bpf_ringbuf_output(&events, event, sizeof(*event), 0);
}

static __always_inline void report_hit(struct probe_settings *config, struct call_site site, __u64 duration)
{
	if (config->reporting)
		return;
	config->reporting = 1;
	if (send(config, &(struct probe_event){ .is_hit = 1, .site = site, .duration = duration }) < 0)
		config->reporting = 0;
}

/* A perf_event program's context starts with the interrupted registers. */
SEC("perf_event")
int on_entry(struct pt_regs *registers)
{
	struct probe_settings *config = get_settings();
	struct call_key key = { bpf_get_current_pid_tgid(), registers->rsp };
	struct open_call call = { .start = bpf_ktime_get_ns(), .site.function = registers->rip };

	if (!config)
		return 0;
	if (!config->min_duration) {
		report_hit(config, call.site, 0);
		return 0;
	}
	if (bpf_probe_read_user(&call.site.return_address, sizeof(__u64), (void *)key.return_slot) < 0)
		return 0;
	bpf_map_update_elem(&calls, &key, &call, BPF_ANY);
	if (!bpf_map_lookup_elem(&sites, &call.site)) {
		bpf_map_update_elem(&sites, &call.site, &(__u8){ 0 }, BPF_ANY);
		if (send(config, &(struct probe_event){ .site = call.site }) < 0)
			bpf_map_delete_elem(&sites, &call.site);
	}
	return 0;
}

SEC("perf_event")
int on_return(struct pt_regs *registers)
{
	struct probe_settings *config = get_settings();
	struct call_key key = { bpf_get_current_pid_tgid(), registers->rsp - sizeof(__u64) };
	const struct open_call *found = bpf_map_lookup_elem(&calls, &key);
	__u64 popped = 0;

	if (!config || !found)
		return 0;
	struct open_call call = *found;
	bpf_map_delete_elem(&calls, &key);

	/* The caller can also jump here, long after a return that was missed. Its later calls have reused the slot. */
	bpf_probe_read_user(&popped, sizeof(popped), (void *)key.return_slot);
	__u64 duration = bpf_ktime_get_ns() - call.start;
	if (popped == registers->rip && popped == call.site.return_address && duration >= config->min_duration)
		report_hit(config, call.site, duration);
	return 0;
}
