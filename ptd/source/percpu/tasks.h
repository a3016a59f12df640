/* SPDX-License-Identifier: MIT */
/* Which threads are being traced, as far as the sideband tells. */
#pragma once

#include <uthash.h>

#include "ptd/source/percpu/percpu.h"

struct traced_task {
	pid_t tid, pid;
	bool before_exec; /* it is traced from its next exec on, so its mappings are of no use */
	bool in_exec;     /* it has its new name but no mapping yet */
	char comm[16];
	UT_hash_handle hh;
};

struct traced_task *tasks_find(struct percpu *percpu, pid_t tid);

/* NULL when memory ran out. */
struct traced_task *tasks_add(struct percpu *percpu, pid_t pid, pid_t tid);

/* Learns from a sideband record, just before the session gets it. */
void tasks_observe(struct percpu *percpu, const struct perf_event_header *record);

/* No record says that a process was moved into a traced cgroup, so it is added when it is first seen running. */
void tasks_observe_running(struct percpu *percpu, const struct trace_sample_id *id);

/* After records were lost: drops tasks that are gone, and has the session read the rest from /proc again. */
void tasks_resynchronize(struct percpu *percpu);
void tasks_free(struct percpu *percpu);
