/* SPDX-License-Identifier: MIT */
#include "ptd/source/percpu/sizes.h"

#include <inttypes.h>

#include "base/units.h"
#include "libptbuf/event.h"

#define LEAST_DEFAULT_MEMORY (64 * MIB)
#define DEFAULT_SHARE_OF_MEMORY 64     /* a snapshot takes as much again, and several may be held */
#define AMPLE_SIDEBAND_RING (64 * KIB) /* some 400 mappings, or 800 switches in and out */
#define MAX_TASKS_RING (128 * KIB)
#define MAX_SWITCHES_RING (1 * MIB)
#define MIN_SAMPLES_PER_RING 4

static struct ring_sizes sizes_for(const struct percpu *percpu, uint64_t trace)
{
	uint64_t least = percpu->request->ring_bytes ? AMPLE_SIDEBAND_RING : MIN(trace, AMPLE_SIDEBAND_RING);
	uint64_t sideband = MAX(trace / 4, least);
	uint64_t sample = percpu->aux_sample_bytes;
	return (struct ring_sizes){ .trace = trace,
				    .aux = sample ? MAX(power_of_two_ceiling(sample), EVENT_MIN_AUX_BYTES) : trace,
				    .tasks = MIN(sideband, MAX_TASKS_RING),
				    .switches = MIN(sideband, MAX_SWITCHES_RING) };
}

static uint64_t locked_memory(const struct percpu *percpu, uint64_t trace)
{
	struct ring_sizes sizes = sizes_for(percpu, trace);
	uint64_t samples = percpu->aux_sample_bytes ? RING_PAGE_BYTES + trace : 0;
	uint64_t traced = event_memory(sizes.aux, percpu->mode) + samples + RING_PAGE_BYTES + sizes.switches +
			  percpu->extra_locked_bytes;
	return percpu->source.counters.rings * traced + percpu->cpus.count * (RING_PAGE_BYTES + sizes.tasks);
}

static uint64_t smallest_ring(const struct percpu *percpu)
{
	return MAX(power_of_two_ceiling(MIN_SAMPLES_PER_RING * percpu->aux_sample_bytes), EVENT_MIN_AUX_BYTES);
}

static uint64_t memory_limit(const struct percpu *percpu)
{
	if (percpu->request->memory_bytes)
		return percpu->request->memory_bytes;
	if (percpu->request->ring_bytes)
		return UINT64_MAX;
	return MAX(percpu->host.memory_bytes / DEFAULT_SHARE_OF_MEMORY, LEAST_DEFAULT_MEMORY);
}

static bool fits_limit(const struct percpu *percpu, uint64_t trace)
{
	return trace * percpu->source.counters.rings <= memory_limit(percpu);
}

static bool fits(const struct percpu *percpu, uint64_t trace)
{
	return fits_limit(percpu, trace) && locked_memory(percpu, trace) <= host_memory_budget(&percpu->host);
}

static int explain_too_large(const struct percpu *percpu, uint64_t wanted, uint64_t fitting, struct ptbuf_error *error)
{
	char smaller[64] = "";
	if (fitting >= smallest_ring(percpu))
		snprintf(smaller, sizeof(smaller), "use --size %" PRIu64 "K or ", fitting / (uint64_t)KIB);
	uint64_t rings = percpu->source.counters.rings;
	if (!fits_limit(percpu, wanted))
		return FAIL(error, -ENOMEM,
			    "%" PRIu64 " rings of %s, one for each CPU, are over the limit of %s: %sraise --memory",
			    rings, format_size(wanted).text, format_size(memory_limit(percpu)).text, smaller);
	return FAIL(error, -EPERM,
		    "%" PRIu64
		    " rings of %s, one for each CPU, are over the locked-memory budget of %s: %sraise `ulimit -l`",
		    rings, format_size(wanted).text, format_size(host_memory_budget(&percpu->host)).text, smaller);
}

int sizes_choose(struct percpu *percpu, uint64_t limit, struct ptbuf_error *error)
{
	uint64_t named = percpu->request->ring_bytes;
	if (named > SOURCE_MAX_RING_BYTES)
		return FAIL(error, -EINVAL, "a ring holds at most %s", format_size(SOURCE_MAX_RING_BYTES).text);
	uint64_t wanted = MAX(named ? power_of_two_ceiling(named) : limit, smallest_ring(percpu));
	uint64_t trace = wanted;
	while (trace >= smallest_ring(percpu) && !fits(percpu, trace))
		trace /= 2;
	if (trace < (named ? wanted : smallest_ring(percpu)))
		return explain_too_large(percpu, named ? wanted : smallest_ring(percpu), trace, error);

	percpu->sizes = sizes_for(percpu, trace);
	percpu->source.counters.ring_bytes = trace * percpu->source.counters.rings;
	return percpu->ops->fit_to_sizes(percpu, error);
}

bool sizes_shrink(struct percpu *percpu)
{
	if (!percpu->request->ring_bytes && percpu->sizes.trace > smallest_ring(percpu) &&
	    sizes_choose(percpu, percpu->sizes.trace / 2, NULL) >= 0)
		return true;
	sink_short_of_memory(percpu->sink);
	return false;
}

void sizes_announce(struct percpu *percpu)
{
	uint64_t named = percpu->request->ring_bytes, trace = percpu->sizes.trace;
	if (named && named != trace)
		sink_notice(percpu->sink, "the rings hold %s each, since their size must be a power of two from %s up",
			    format_size(trace).text, format_size(smallest_ring(percpu)).text);
	else if (!named && trace < EVENT_DEFAULT_AUX_BYTES)
		sink_notice(percpu->sink, "the %" PRIu64 " rings were shrunk to %s each to fit %s",
			    percpu->source.counters.rings, format_size(trace).text,
			    fits_limit(percpu, 2 * trace) ? "the locked-memory budget (`ulimit -l`)" : "--memory");
	if (!named && trace < EVENT_DEFAULT_AUX_BYTES && fits_limit(percpu, 2 * trace))
		sink_short_of_memory(percpu->sink);
}
