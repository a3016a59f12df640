/* SPDX-License-Identifier: MIT */
/* Groups that intel_pt leads, such as "{intel_pt//u,cycles/aux-output/upp}", and the kernel's rules for them. */
#pragma once

#include "libptbuf/counter.h"
#include "libptbuf/pmu.h"

#define GROUP_PEBS_NEEDS \
	"a CPU that can write PEBS to PT (an Atom such as Tremont; never a hybrid one) and Linux 5.4 or later"
#define GROUP_PEBS_EXAMPLE "{intel_pt//u,cycles/aux-output/upp}"
#define GROUP_SAMPLES_NEED "Intel PT (Broadwell or later) and Linux 5.5 or later"

enum {
	GROUP_DEFAULT_SAMPLE_BYTES = 4 * 1024,
	GROUP_MAX_SAMPLE_BYTES = 60 * 1024, /* the kernel silently cuts a sample that would pass 64 KiB */
	GROUP_TEXT_MAX = 192,
};

/* Two of a kind could not be told apart in the trace. */
enum member_role {
	MEMBER_PEBS,    /* writes its PEBS records into the trace */
	MEMBER_SAMPLER, /* copies the newest trace into each of its samples */
	MEMBER_ROLES
};

struct group_member {
	bool is_present;
	char text[GROUP_TEXT_MAX];
	struct perf_event_attr attr; /* as a trace file describes it */
	cpu_set_t cpus;              /* where it can be opened */
};

struct group {
	char leader[GROUP_TEXT_MAX]; /* for ptbuf_pmu_parse_event() */
	struct group_member members[MEMBER_ROLES];
};

/*
 * Parses a group, with or without its braces, or a lone intel_pt event; NULL gives the default one. `sample_bytes` is
 * the value of --aux-sample, or 0. Whatever sysfs below `root` shows that the kernel would refuse is explained.
 */
int group_parse(const char *root, const char *text, uint64_t sample_bytes, enum ptbuf_mode mode, struct group *ret,
		struct ptbuf_error *error);

/* Whether any member counts in the kernel. */
bool group_counts_kernel(const struct group *group);

/* Spells out the group, with `leader` in place of its own. */
void group_describe(const struct group *group, const char *leader, char *buffer, size_t size);

/* The attribute that a member is opened with. A sampler's ring is a backward one. */
struct perf_event_attr group_member_attr(const struct group_member *member, const struct perf_event_attr *leader);

struct ptbuf_event;

/* Opens a member under one of the event's descriptors, that of `target`. Returns its own, which is closed first. */
int group_open_member(const struct group_member *member, const struct ptbuf_event *event, int leader_fd, int target,
		      struct ptbuf_error *error);

/* Opens the group on the calling thread, and closes it again. */
int group_run_trial(const struct ptbuf_pmu *pmu, const struct group *group, struct ptbuf_error *error);
