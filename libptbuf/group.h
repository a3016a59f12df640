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

/* The events beside the leader. A group has at most one of each, since two could not be told apart in the trace. */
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

struct event_group {
	char leader[GROUP_TEXT_MAX]; /* for ptbuf_pmu_parse_event() */
	struct group_member members[MEMBER_ROLES];
};

/*
 * Parses a group, with or without its braces, or a lone intel_pt event; NULL gives the default one. `sample_bytes` is
 * the value of --aux-sample, or 0. Whatever sysfs below `root` shows that the kernel would refuse is explained.
 */
int group_parse(const char *root, const char *text, uint64_t sample_bytes, enum ptbuf_mode mode,
		struct event_group *ret, struct ptbuf_error *error);

/* Whether any member counts in the kernel. */
bool group_counts_kernel(const struct event_group *group);

/* Says, as one line for the user, on how many of `traced` a member cannot count. False when all can on all. */
bool group_misses_cpus(const struct event_group *group, const cpu_set_t *traced, char *buffer, size_t size);

/* Spells out the group, with `leader` in place of its own. */
void group_describe(const struct event_group *group, const char *leader, char *buffer, size_t size);

/* The attribute that a member is opened with. A sampler gets write_backward, so that its ring keeps the newest. */
struct perf_event_attr group_member_attr(const struct group_member *member, const struct perf_event_attr *leader);

/* Opens a member under `leader_fd`, the event's descriptor for `target`. Returns its own: close that first. */
int group_open_member(const struct group_member *member, const struct ptbuf_event *event, int leader_fd, int target,
		      struct ptbuf_error *error);
