/* SPDX-License-Identifier: MIT */
/* Fits a set of rings for every CPU into --memory and the kernel's locked-memory budget. */
#include <inttypes.h>

#include "base/units.h"
#include "ptd/source/hw/state.h"

#define DEFAULT_MEMORY (64 * MIB)
#define AMPLE_SIDEBAND_RING (64 * KIB) /* some 400 mappings, or 800 switches in and out */
#define MAX_TASKS_RING (128 * KIB)
#define MAX_SWITCHES_RING (1 * MIB)
#define KEEPER_RING (260 * KIB)
#define MIN_SAMPLES_PER_RING 4

static struct ring_sizes sizes_for(const struct hw *hw, uint64_t trace)
{
	uint64_t least = hw->request->ring_bytes ? AMPLE_SIDEBAND_RING : MIN(trace, AMPLE_SIDEBAND_RING);
	uint64_t sideband = MAX(trace / 4, least);
	uint64_t sample = members_sample_bytes(hw);
	return (struct ring_sizes){ .trace = trace,
				    .aux = sample ? MAX(power_of_two_ceiling(sample), EVENT_MIN_AUX_BYTES) : trace,
				    .tasks = MIN(sideband, MAX_TASKS_RING),
				    .switches = MIN(sideband, MAX_SWITCHES_RING) };
}

static uint64_t locked_memory(const struct hw *hw, uint64_t trace)
{
	struct ring_sizes sizes = sizes_for(hw, trace);
	uint64_t samples = members_sample_bytes(hw) ? RING_PAGE_BYTES + trace : 0;
	uint64_t traced = event_memory(sizes.aux, hw->mode) + samples + RING_PAGE_BYTES + sizes.switches +
			  (hw->keeper ? KEEPER_RING : 0);
	return hw->source.counters.rings * traced + hw->lanes.count * (RING_PAGE_BYTES + sizes.tasks);
}

static uint64_t smallest_ring(const struct hw *hw)
{
	return MAX(power_of_two_ceiling(MIN_SAMPLES_PER_RING * members_sample_bytes(hw)), EVENT_MIN_AUX_BYTES);
}

static uint64_t memory_limit(const struct hw *hw)
{
	if (hw->request->memory_bytes)
		return hw->request->memory_bytes;
	return hw->request->ring_bytes ? UINT64_MAX : DEFAULT_MEMORY;
}

static bool fits_limit(const struct hw *hw, uint64_t trace)
{
	return trace * hw->source.counters.rings <= memory_limit(hw);
}

static bool fits(const struct hw *hw, uint64_t trace)
{
	return fits_limit(hw, trace) && locked_memory(hw, trace) <= ptbuf_pmu_memory_budget(hw->pmu);
}

static int explain_misfit(const struct hw *hw, uint64_t wanted, uint64_t fitting, struct ptbuf_error *error)
{
	char smaller[64] = "";
	if (fitting >= smallest_ring(hw))
		snprintf(smaller, sizeof(smaller), "use --size %" PRIu64 "K or ", fitting / (uint64_t)KIB);
	uint64_t rings = hw->source.counters.rings;
	if (!fits_limit(hw, wanted))
		return FAIL(error, -ENOMEM,
			    "%" PRIu64 " rings of %s, one for each CPU, are over the limit of %s: %sraise --memory",
			    rings, format_size(wanted).text, format_size(memory_limit(hw)).text, smaller);
	return FAIL(error, -EPERM,
		    "%" PRIu64
		    " rings of %s, one for each CPU, are over the locked-memory budget of %s: %sraise `ulimit -l`",
		    rings, format_size(wanted).text, format_size(ptbuf_pmu_memory_budget(hw->pmu)).text, smaller);
}

int sizes_choose(struct hw *hw, uint64_t limit, struct ptbuf_error *error)
{
	uint64_t named = hw->request->ring_bytes;
	if (named > SOURCE_MAX_RING_BYTES)
		return FAIL(error, -EINVAL, "a ring holds at most %s", format_size(SOURCE_MAX_RING_BYTES).text);
	uint64_t wanted = MAX(named ? power_of_two_ceiling(named) : limit, smallest_ring(hw));
	uint64_t trace = wanted;
	while (trace >= smallest_ring(hw) && !fits(hw, trace))
		trace /= 2;
	if (trace < (named ? wanted : smallest_ring(hw)))
		return explain_misfit(hw, named ? wanted : smallest_ring(hw), trace, error);

	hw->sizes = sizes_for(hw, trace);
	hw->source.counters.ring_bytes = trace * hw->source.counters.rings;
	return hw->cargo->fit(hw, error);
}

bool sizes_shrink(struct hw *hw)
{
	if (!hw->request->ring_bytes && hw->sizes.trace > smallest_ring(hw) &&
	    sizes_choose(hw, hw->sizes.trace / 2, NULL) >= 0)
		return true;
	sink_short_of_memory(hw->session);
	return false;
}

void sizes_announce(struct hw *hw)
{
	uint64_t named = hw->request->ring_bytes, trace = hw->sizes.trace;
	if (named && named != trace)
		sink_notice(hw->session, "the rings hold %s each, since their size must be a power of two from %s up",
			    format_size(trace).text, format_size(smallest_ring(hw)).text);
	else if (!named && trace < EVENT_DEFAULT_AUX_BYTES)
		sink_notice(hw->session, "the %" PRIu64 " rings were shrunk to %s each to fit %s",
			    hw->source.counters.rings, format_size(trace).text,
			    fits_limit(hw, 2 * trace) ? "the locked-memory budget (`ulimit -l`)" : "--memory");
	if (!named && trace < EVENT_DEFAULT_AUX_BYTES && fits_limit(hw, 2 * trace))
		sink_short_of_memory(hw->session);
}
