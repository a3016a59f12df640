/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The few kernel fields that the programs read. libbpf finds their real offsets in the running kernel's BTF. */
#pragma once

#include <asm/ptrace.h>
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "ptd/trigger/bpf/events.h"

#define RELOCATED __attribute__((preserve_access_index))
#define PID_NAMESPACE_DEPTH 32

struct ns_common {
	unsigned int inum;
} RELOCATED;

struct pid_namespace {
	struct ns_common ns;
} RELOCATED;

struct upid {
	int nr;
	struct pid_namespace *ns;
} RELOCATED;

struct pid {
	unsigned int level;
	struct upid numbers[1];
} RELOCATED;

typedef struct {
	int counter;
} RELOCATED atomic_t;

struct signal_struct {
	atomic_t live;
	int group_exit_code;
	unsigned int flags;
} RELOCATED;

typedef struct {
	unsigned long sig[1];
} RELOCATED kernel_sigset;

struct task_struct {
	int exit_code;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
	kernel_sigset blocked;
} RELOCATED;

/* The kernel refuses the helpers that read its memory to a program whose licence does not allow the GPL. */
char licence[] SEC("license") = "Dual MIT/GPL";

/* 0 for a task outside the namespace. */
static __always_inline int thread_id(struct task_struct *task, __u64 pid_namespace)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	unsigned int deepest = BPF_CORE_READ(pid, level);
	char *numbers = (char *)pid + bpf_core_field_offset(struct pid, numbers);

	for (unsigned int level = 0; level <= PID_NAMESPACE_DEPTH && level <= deepest; level++) {
		struct upid *number = (struct upid *)(numbers + level * bpf_core_type_size(struct upid));
		if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

static __always_inline int process_id(struct task_struct *task, __u64 pid_namespace)
{
	return thread_id(BPF_CORE_READ(task, group_leader), pid_namespace);
}

#define MAP(name, map_type, key_type, value_type, entries) \
	struct {                                           \
		__uint(type, map_type);                    \
		__type(key, key_type);                     \
		__type(value, value_type);                 \
		__uint(max_entries, entries);              \
	}(name)SEC(".maps")

/* Every program has `settings`, which ptd writes, and `events`, which it reads. */
#define SETTINGS_AND_EVENTS(settings_type, event_bytes)                  \
	MAP(settings, BPF_MAP_TYPE_ARRAY, __u32, settings_type, 1);      \
	struct {                                                         \
		__uint(type, BPF_MAP_TYPE_RINGBUF);                      \
		__uint(max_entries, event_bytes);                        \
	} events SEC(".maps");                                           \
	static __always_inline typeof(settings_type) *get_settings(void) \
	{                                                                \
		return bpf_map_lookup_elem(&settings, &(__u32){ 0 });    \
	}
