/* SPDX-License-Identifier: MIT */
/* What the BPF programs and ptd share. Process and thread ids are those of ptd's pid namespace. */
#pragma once

#include <linux/types.h>

enum {
	CRASH_WATCHERS_MAX = 64 /* each is a bit of a __u64 */
};

struct crash_settings {
	__u64 pid_namespace;   /* its inode number */
	__u64 cgroup_watchers; /* those with an entry in the map of cgroups */
	__u64 global_watchers; /* those that watch every process */
};

struct crash_event {
	__u64 time; /* CLOCK_MONOTONIC */
	__u64 watchers;
	__u64 blocked;
	__u64 ip;
	__u64 address;
	__s32 pid, tid;
	__s32 signal; /* 0 for an exit */
	__s32 code;
	__s32 status;
	__u32 handled;
};

struct probe_settings {
	__u64 pid_namespace;
	__u64 min_duration;
	__u64 reporting; /* a hit is on its way to ptd, and further ones are dropped */
};

struct call_site {
	__u64 function;
	__u64 return_address;
};

struct probe_event {
	__u64 time; /* CLOCK_MONOTONIC */
	__u64 duration;
	struct call_site site;
	__s32 pid, tid;
	__u32 is_hit; /* otherwise a request for a breakpoint at the site's return address */
	__u32 reserved;
};

/* The value of CORE_DUMPING_SIGNALS in base/signals.h, which a BPF program cannot include. */
#define REPORTED_SIGNALS 0x418004fcULL
