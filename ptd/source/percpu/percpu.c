/* SPDX-License-Identifier: MIT */
#include "ptd/source/percpu/percpu.h"

#include "ptd/source/percpu/tasks.h"

struct percpu percpu_for_request(const struct source_type *type, const struct percpu_ops *ops, const struct sink *sink,
				 sd_event *loop, const struct source_request *request)
{
	static const enum ptbuf_scope scopes[] = { [SOURCE_SCOPE_PROCESSES] = PTBUF_SCOPE_FAMILY,
						   [SOURCE_SCOPE_CGROUP] = PTBUF_SCOPE_CGROUP,
						   [SOURCE_SCOPE_CPUS] = PTBUF_SCOPE_CPU };
	return (struct percpu){ .source.type = type,
				.ops = ops,
				.sink = sink,
				.loop = loop,
				.request = request,
				.scope = scopes[request->scope],
				.mode = request->snapshot_mode ? PTBUF_MODE_SNAPSHOT : PTBUF_MODE_FULL };
}

int percpu_add_cpus(struct percpu *percpu, struct ptbuf_error *error)
{
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		bool is_named = percpu->scope == PTBUF_SCOPE_CPU && CPU_ISSET(cpu, &percpu->request->cpus);
		if (!CPU_ISSET(cpu, &percpu->host.online_cpus)) {
			if (is_named)
				return FAIL(error, -EINVAL, "CPU %d is not online", cpu);
			continue;
		}
		struct cpu_rings rings = { .percpu = percpu,
					   .cpu = cpu,
					   .is_traced = is_named || percpu->scope != PTBUF_SCOPE_CPU };
		if (!VEC_PUSH(&percpu->cpus, rings))
			return FAIL_NO_MEMORY(error);
		percpu->source.counters.rings += rings.is_traced;
	}
	return percpu->source.counters.rings ? 0 : FAIL(error, -EINVAL, "there is no online CPU to trace");
}

void percpu_clear(struct percpu *percpu)
{
	VEC_FOREACH(rings, &percpu->cpus)
		cpu_rings_close(rings);
	VEC_FREE(&percpu->cpus);
	tasks_free(percpu);
	trace_records_free(&percpu->queued);
	VEC_FREE(&percpu->queued_order);
}

void percpu_set_output_behind(struct percpu *percpu, bool behind)
{
	percpu->output_is_behind = behind;
	VEC_FOREACH(rings, &percpu->cpus)
		if (rings->watches[RING_TRACE])
			sd_event_source_set_enabled(rings->watches[RING_TRACE], behind ? SD_EVENT_OFF : SD_EVENT_ON);
}

void percpu_report_loss(struct percpu *percpu, int cpu, enum trace_loss_cause cause, uint64_t position, uint64_t time,
			uint64_t duration)
{
	struct trace_record_loss loss = { .ring = cpu,
					  .tid = -1,
					  .cpu = cpu,
					  .cause = cause,
					  .position = position,
					  .time = time,
					  .duration = duration };
	sink_loss(percpu->sink, &loss);
}
