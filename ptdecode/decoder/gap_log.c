/* SPDX-License-Identifier: MIT */
#include "ptdecode/decoder/gap_log.h"

#include <errno.h>
#include <string.h>

struct gap_record gap_record_of(const struct flow_run *run, const struct flow_event *event)
{
	return (struct gap_record){
		.gap = *event->gap,
		.tid = run->thread ? run->thread->tid : -1,
		.cpu = run->stream ? run->stream->cpu : -1,
		.time = event->time,
		.ip = event->ip,
	};
}

const char *gap_whose_code(const struct flow_gap *gap)
{
	return gap->cause == FLOW_GAP_MISSING_CODE && gap->reason ? gap->reason : "";
}

static bool is_same_kind(const struct flow_gap *a, const struct flow_gap *b)
{
	return a->cause == b->cause && a->image == b->image && strcmp(gap_whose_code(a), gap_whose_code(b)) == 0;
}

static struct gap_group *group_of(struct gap_log *log, const struct gap_record *record)
{
	VEC_FOREACH(group, &log->groups)
		if (is_same_kind(&group->first.gap, &record->gap))
			return group;
	return VEC_PUSH(&log->groups, (struct gap_group){ .first = *record }) ? VEC_LAST(&log->groups) : NULL;
}

int gap_log_add(struct gap_log *log, const struct gap_record *record)
{
	struct gap_group *group = group_of(log, record);
	if (!group || (log->listed.count < GAP_LOG_MAX_LISTED && !VEC_PUSH(&log->listed, *record)))
		return -ENOMEM;
	log->count++;
	group->count++;
	group->bytes += record->gap.bytes;
	group->ns += record->gap.ns;
	return 0;
}

void gap_log_free(struct gap_log *log)
{
	VEC_FREE(&log->listed);
	VEC_FREE(&log->groups);
}
