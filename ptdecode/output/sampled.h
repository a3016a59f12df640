/* SPDX-License-Identifier: MIT */
/* What the formats say of a sampled trace, and of the top-down counts that any trace may hold. */
#pragma once

#include "ptdecode/output/job.h"

static inline bool job_is_sampled(const struct job *job)
{
	return job->trace && trace_facts(job->trace)->sampled;
}

/* What the counts of instructions really count. */
static inline const char *job_unit(const struct job *job)
{
	return job_is_sampled(job) ? "samples" : "instructions";
}

/* Adds `sampled`, and for a sampled trace its `event` and `lost_samples`. */
void sampled_to_json(const struct job *job, struct json_object *document);

struct sampled_notice {
	char text[512];
};

/* One line that says that the trace is sampled, and by what. */
struct sampled_notice sampled_notice(const struct job *job);

/* A report's lines with the top-down shares, and the same as the list `topdown`. Nothing for a trace without them. */
void topdown_write(const struct trace *trace, struct writer *out);
void topdown_to_json(const struct trace *trace, struct json_object *document);
