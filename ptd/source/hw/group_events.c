/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/group_events.h"

#include <sys/ioctl.h>

/* How a sample starts under TRACE_SAMPLE_TYPE. */
struct aux_sample_start {
	struct perf_event_header header;
	uint64_t id, ip;
	uint32_t pid, tid;
	uint64_t time;
};

void group_events_describe(struct hw *hw)
{
	struct trace_setup *setup = &hw->percpu.source.setup;
	hw->percpu.aux_sample_bytes = hw->group.members[MEMBER_SAMPLER].attr.aux_sample_size;
	setup->event_count = 1;
	for (int role = 0; role < MEMBER_ROLES; role++)
		if (hw->group.members[role].is_present)
			setup->events[setup->event_count++] = hw->group.members[role].attr;
	setup->sampled_cpus = hw->percpu.aux_sample_bytes ? VEC_LAST(&hw->cpus)->number + 1 : 0;
}

static int redirect_samples(struct hw_cpu *cpu, int fd, struct ptbuf_error *error)
{
	if (!cpu->samples)
		return ring_map_backward(fd, cpu->hw->percpu.sizes.trace, &cpu->samples, error);
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT,
		  cpu->rings->sets.items[0].group_fds[FIRST_MEMBER_FD + MEMBER_SAMPLER]) < 0)
		return FAIL_ERRNO(error, "cannot join a thread to the samples of CPU %d", cpu->number);
	return 0;
}

int group_events_open(struct hw_cpu *cpu, int target, struct ptbuf_error *error)
{
	struct event_set *set = VEC_LAST(&cpu->rings->sets);
	for (int role = 0; role < MEMBER_ROLES; role++) {
		const struct group_member *member = &cpu->hw->group.members[role];
		if (!member->is_present || !CPU_ISSET(cpu->number, &member->cpus))
			continue;
		int fd = group_open_member(member, cpu->event, set->fds[RING_TRACE], target, error);
		if (fd < 0)
			return fd;
		set->group_fds[FIRST_MEMBER_FD + role] = fd;
	}
	int sampler = set->group_fds[FIRST_MEMBER_FD + MEMBER_SAMPLER];
	return sampler < 0 ? 0 : redirect_samples(cpu, sampler, error);
}

void group_events_report_samples(struct hw_cpu *cpu, uint8_t *samples, size_t size, pid_t pid, uint64_t since)
{
	for (size_t offset = 0; offset < size;) {
		struct aux_sample_start *sample = (struct aux_sample_start *)(samples + offset);
		offset += sample->header.size;
		if (sample->header.type != PERF_RECORD_SAMPLE || sample->time < since ||
		    (pid && (pid_t)sample->pid != pid))
			continue;
		sample->id = trace_aux_sample_id(cpu->number);
		sink_sideband(cpu->hw->percpu.sink, &sample->header);
	}
}
