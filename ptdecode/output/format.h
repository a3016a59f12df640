/* SPDX-License-Identifier: MIT */
/* The things that ptdecode can make of a trace. Each has a file of its own, and a row in the table in format.c. */
#pragma once

#include "ptdecode/output/job.h"

/* The flags that only some formats have a use for. */
enum format_takes {
	TAKES_JSON = 1 << 0,
	TAKES_THREAD_AND_TIME = 1 << 1,
	TAKES_FUNCTION_AND_DEPTH = 1 << 2,
	TAKES_MIN_DURATION = 1 << 3,
	TAKES_LAST = 1 << 4,
	TAKES_MAX_SIZE = 1 << 5,
	TAKES_SYNTAX = 1 << 6,
	TAKES_MANY_TRACES = 1 << 7,
	TAKES_SOURCE_GLOBS = 1 << 8,
	TAKES_SAMPLES = 1 << 9, /* no flag, but a sampled trace */
};

struct format {
	const char *name;
	const char *summary; /* for --help */
	/* Returns 0 or a negative errno. Any but -ENOMEM and the writer's own is described in job->error. */
	int (*write)(struct job *job);
	unsigned takes;  /* enum format_takes */
	bool is_listing; /* a line for each thing that happened, so that --last keeps the last lines */
	bool is_binary;
	bool opens_own_output;
};

/* Ends with an entry that has no name. The first is the default. */
extern const struct format formats[];

/* Chosen by a flag of their own, and not in the table. */
extern const struct format pack_action;
extern const struct format extract_action;
extern const struct format diff_action;

/* Ignores letter case. NULL when there is none. */
const struct format *format_find(const char *name);

int write_branches(struct job *job);
int write_calls(struct job *job);
int write_flamegraph(struct job *job);
int write_folded(struct job *job);
int write_html(struct job *job);
int write_insns(struct job *job);
int write_ips(struct job *job);
int write_latency(struct job *job);
int write_lcov(struct job *job);
int write_packets(struct job *job);
int write_perfetto(struct job *job);
int write_profile(struct job *job);
int write_report(struct job *job);
int write_stats(struct job *job);
