/* SPDX-License-Identifier: MIT */
/* What the project's programs may do with the intel_pt PMU beyond the public interface. */
#pragma once

#include "base/cleanup.h"
#include "libptbuf/host.h"
#include "libptbuf/ptbuf.h"

#define PMU_SINCE_SKYLAKE "Skylake, Goldmont or later"

/* A capability with its value, or a term with its mask. */
struct pmu_value {
	char name[32];
	uint64_t value;
};

DEFINE_CLEANUP(struct ptbuf_pmu *, ptbuf_pmu_close)

/* A PMU with these capabilities and the architecture's terms, so that a software source parses events the same way. */
int pmu_emulate(const struct pmu_value *capabilities, size_t count, struct ptbuf_pmu **ret, struct ptbuf_error *error);

/* Gives such a PMU a term of its own, whose value is its mask of config bits. False when memory ran out. */
bool pmu_add_term(struct ptbuf_pmu *pmu, struct pmu_value term);

/* The machine, as it was when the PMU was opened. */
const struct host *pmu_host(const struct ptbuf_pmu *pmu);

/* Sets those words of perf's AUXTRACE_INFO record, indexed by enum perf_pt_info_word, that describe the PMU. */
void pmu_fill_pt_info(const struct ptbuf_pmu *pmu, uint64_t *info);

/* The value that `bits` gives a term. */
uint64_t pmu_term_value(const struct ptbuf_pmu *pmu, uint64_t bits, const char *term);

/* The CPU and kernel that a term needs, as text for a message; NULL when any will do. */
const char *pmu_term_needs(const char *term);

/* The bytes from one PSB to the next. */
uint64_t pmu_psb_spacing(const struct ptbuf_pmu *pmu, uint64_t bits);

/*
 * As ptbuf_pmu_parse_event(), but lowers the default psb_period until a ring of `ring_bytes` holds several PSBs, since
 * decoding can start nowhere else.
 */
int pmu_parse_event_for_ring(const struct ptbuf_pmu *pmu, const char *text, uint64_t ring_bytes,
			     struct ptbuf_config *ret, struct ptbuf_error *error);

/* Applies each rule for which the driver would give a bare EINVAL. */
int pmu_check_config(const struct ptbuf_pmu *pmu, const struct ptbuf_config *config, struct ptbuf_error *error);

/* Spells out a config so that parsing it gives the same again. */
void pmu_describe_config(const struct ptbuf_pmu *pmu, const struct ptbuf_config *config, char *buffer, size_t size);

/* Whether the driver would take these ranges, for an event that is `per_task` or else CPU-wide. */
int pmu_check_ranges(const struct ptbuf_pmu *pmu, const struct ptbuf_range *ranges, size_t count, bool per_task,
		     struct ptbuf_error *error);
