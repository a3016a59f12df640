/* SPDX-License-Identifier: MIT */
/* Merges the CPUs' sideband by time: a child's mappings mean nothing before the FORK that another CPU recorded. */
#pragma once

#include "ptd/source/percpu/percpu.h"

/* A disabled event that counts nothing. The caller sets the bits of the records that it wants. */
struct perf_event_attr sideband_dummy_attr(void);

/* The sample id at the end of a record. */
const struct trace_sample_id *sideband_id(const struct perf_event_header *record);

/* Whether a switch record leaves its CPU with nothing to trace. */
bool sideband_leaves_cpu_idle(const struct perf_event_header *record);

/* Says that the sideband is incomplete from about `time` on. */
void sideband_report_loss(struct percpu *percpu, uint64_t time);

/* Keeps a copy of the record for the next delivery. */
void sideband_queue(struct percpu *percpu, const struct perf_event_header *record);

/* Orders struct sideband_entry by time, and then as they were queued. */
int sideband_compare_entries(const void *a, const void *b);

/* Hands the queued records to the session in order of time. */
void sideband_deliver(struct percpu *percpu);

/* Queues what the sideband rings hold, and delivers. In snapshot mode the switches stay in their rings. */
void sideband_drain(struct percpu *percpu);
