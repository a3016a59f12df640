/* SPDX-License-Identifier: MIT */
/* Events of any PMU, as perf spells them and sysfs describes them. Everywhere, a NULL `root` means "/". */
#pragma once

#include <sched.h>

#include "libptbuf/ptbuf.h"

struct counter {
	/*
	 * What the text says, and no more: size, type, config to config2, the exclude_* bits, precise_ip, aux_output,
	 * aux_sample_size, the sample_type that pebs= asks for, and freq with sample_period, which is 0 when the text
	 * has neither period= nor freq=.
	 */
	struct perf_event_attr attr;
	char pmu[32]; /* its folder in sysfs, such as "cpu_core" or "ibs_op"; "software" for the kernel's own events */
	bool names_modes; /* it has u or k; otherwise it counts user mode alone */
};

/*
 * Parses NAME, NAME:MODIFIERS, NAME/TERMS/MODIFIERS or PMU/TERMS/MODIFIERS.
 *
 *   NAME       one of perf's generic events (cycles, cpu-clock), rHEX, or a file in the core PMU's events/ folder
 *   TERMS      files in the PMU's format/ and events/ folders, config, config1, config2, period, freq, aux-output,
 *              aux-sample-size, and pebs=memory+registers+xmm+lbr
 *   MODIFIERS  u, k, and p up to three times
 *
 * On a hybrid CPU a NAME is that of the big cores. -ENODEV when the machine lacks the PMU, -ENOENT when the PMU lacks
 * the event or term, and -EINVAL for the rest.
 */
int counter_parse(const char *root, const char *text, struct counter *ret, struct ptbuf_error *error);

/* "cpu", or "cpu_core" on a hybrid CPU, whose other is "cpu_atom". NULL without hardware counters. */
const char *counter_core_pmu(const char *root);

/* Reads the first line of a file of a PMU, such as "caps/max_precise" or "events/slots". */
int counter_read_pmu_file(const char *root, const char *pmu, const char *file, char *buffer, size_t size);

/* The online CPUs on which a PMU counts: all of them, unless it is one of a hybrid CPU's two. */
void counter_pmu_cpus(const char *root, const char *pmu, cpu_set_t *ret);
