/* SPDX-License-Identifier: MIT */
/*
 * The other events of the group that intel_pt leads. One may write PEBS records into the trace, and needs no ring. One
 * may take AUX samples, into a ring that overwrites itself; a snapshot then holds those samples in place of the trace.
 */
#include <sys/ioctl.h>

#include "ptd/source/hw/state.h"

/* How a sample starts under TRACE_SAMPLE_TYPE. */
struct sample {
	struct perf_event_header header;
	uint64_t id, ip;
	uint32_t pid, tid;
	uint64_t time;
};

uint64_t members_sample_bytes(const struct hw *hw)
{
	return hw->group.members[MEMBER_SAMPLER].attr.aux_sample_size;
}

void members_describe(struct hw *hw)
{
	struct trace_setup *setup = &hw->source.setup;
	setup->event_count = 1;
	for (int role = 0; role < MEMBER_ROLES; role++)
		if (hw->group.members[role].is_present)
			setup->events[setup->event_count++] = hw->group.members[role].attr;
	setup->sampled_cpus = members_sample_bytes(hw) ? VEC_LAST(&hw->lanes)->cpu + 1 : 0;
}

static int direct_samples(struct lane *lane, int fd, struct ptbuf_error *error)
{
	if (!lane->samples)
		return ring_map_backward(fd, lane->hw->sizes.trace, &lane->samples, error);
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, lane->taps.items[0].member_fds[MEMBER_SAMPLER]) < 0)
		return FAIL_ERRNO(error, "cannot join a thread to the samples of CPU %d", lane->cpu);
	return 0;
}

int members_open(struct lane *lane, int target, struct ptbuf_error *error)
{
	struct tap *tap = VEC_LAST(&lane->taps);
	for (int role = 0; role < MEMBER_ROLES; role++) {
		const struct group_member *member = &lane->hw->group.members[role];
		if (!member->is_present || !CPU_ISSET(lane->cpu, &member->cpus))
			continue;
		int fd = group_open_member(member, lane->event, tap->fds[CHANNEL_TRACE], target, error);
		if (fd < 0)
			return fd;
		tap->member_fds[role] = fd;
	}
	int sampler = tap->member_fds[MEMBER_SAMPLER];
	return sampler < 0 ? 0 : direct_samples(lane, sampler, error);
}

void members_report_samples(struct lane *lane, uint8_t *samples, size_t size, pid_t pid, uint64_t since)
{
	for (size_t offset = 0; offset < size;) {
		struct sample *sample = (struct sample *)(samples + offset);
		offset += sample->header.size;
		if (sample->header.type != PERF_RECORD_SAMPLE || sample->time < since ||
		    (pid && (pid_t)sample->pid != pid))
			continue;
		sample->id = trace_aux_sample_id(lane->cpu);
		sink_sideband(lane->hw->session, &sample->header);
	}
}
