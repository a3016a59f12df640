/* SPDX-License-Identifier: MIT */
/* What the property tests draw from a seed. PTD_SEEDS sets how many seeds they try. */
#pragma once

#include "tests/unit/flow/machine.h"

enum {
	DEFAULT_SEEDS = 60,
	INSTRUCTIONS = 6000
};

static inline uint32_t seed_count(void)
{
	const char *text = getenv("PTD_SEEDS");
	return text ? (uint32_t)strtoul(text, NULL, 10) : DEFAULT_SEEDS;
}

static inline unsigned features_of(uint32_t seed, unsigned allowed)
{
	return seed * 2654435761U >> 12 & allowed;
}

static inline struct flow_options options_of(uint32_t seed)
{
	return (struct flow_options){ .jobs = 1 + seed % 3,
				      .vectors = seed / 3 % (FLOW_VECTORS_NONE + 1),
				      .acts_as_if_large = seed / 9 % 2 };
}

static inline void open_with_codes(struct subject *subject, const struct machine_run *run, size_t code_count)
{
	subject_open(subject, &run->packets, run->codes, code_count);
	struct trace_pt_setup *setup = trace_pt_setup(subject->trace);
	setup->has_time = run->has_time;
	setup->time_mult = 1;
	setup->tsc_ctc_numerator = 7001;
	setup->tsc_ctc_denominator = 2;
	setup->max_nonturbo_ratio = 30;
}

static inline void open_run(struct subject *subject, const struct machine_run *run)
{
	open_with_codes(subject, run, ARRAY_LENGTH(run->codes));
}
