/* SPDX-License-Identifier: MIT */
/* What recorded processes are told to do, and the clock that they share with the sideband. */
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <x86intrin.h>

#include "base/error.h"
#include "libptbuf/pmu.h"
#include "ptd/source/soft/soft.h"

/* Our own term, in bits that IA32_RTIT_CTL leaves unused: made-up interrupts for each INTERRUPT_UNIT of trace. */
#define INTERRUPTS_TERM "interrupts"
#define INTERRUPTS_MASK (0x7fULL << 57)

enum {
	LARGE_RING_BYTES = 4 * MIB,
	SNAPSHOT_PSB_PERIOD = 5,
	FULL_PSB_PERIOD = 4,
	INTERRUPT_UNIT = 4096,
	TIME_SHIFT = 28,
	MADE_UP_PMU_TYPE = 8,
	BUS_CLOCK_NS = 10,
	CLOCK_READ_TRIES = 8,
};

struct clock_pair {
	uint64_t tsc, ns;
};

/* Of several tries, the one that was least disturbed. */
static struct clock_pair read_clocks(void)
{
	struct clock_pair best = {};
	uint64_t best_spread = UINT64_MAX;
	for (int i = 0; i < CLOCK_READ_TRIES; i++) {
		struct timespec time;
		uint64_t before = __rdtsc();
		clock_gettime(CLOCK_MONOTONIC_RAW, &time);
		uint64_t spread = __rdtsc() - before;
		if (spread < best_spread) {
			best_spread = spread;
			best = (struct clock_pair){ before + spread / 2, time.tv_sec * NS_PER_S + time.tv_nsec };
		}
	}
	return best;
}

/* The kernel tells the TSC's rate only to those who may use perf, and not in every VM. */
static uint32_t time_multiplier(void)
{
	static uint32_t multiplier;
	if (!multiplier) {
		struct clock_pair start = read_clocks();
		nanosleep(&(struct timespec){ .tv_nsec = NS_PER_MS }, NULL);
		struct clock_pair end = read_clocks();
		multiplier = ((unsigned __int128)(end.ns - start.ns) << TIME_SHIFT) / (end.tsc - start.tsc);
	}
	return multiplier;
}

uint64_t soft_nanoseconds(uint64_t ticks)
{
	return (unsigned __int128)ticks * time_multiplier() >> TIME_SHIFT;
}

static uint64_t ticks_in(uint64_t nanoseconds)
{
	return ((unsigned __int128)nanoseconds << TIME_SHIFT) / time_multiplier();
}

uint64_t soft_now(struct source *source UNUSED)
{
	return soft_nanoseconds(__rdtsc());
}

static bool may_set_term(const char *event, const char *term)
{
	return event && (strcasestr(event, term) || strcasestr(event, "config"));
}

static int emulate_pmu(const char *event, struct ptbuf_pmu **ret, struct ptbuf_error *error)
{
	/* MTC would be on by default, and here it costs time. */
	bool wants_mtc = may_set_term(event, "mtc");
	const struct pmu_value capabilities[] = {
		{ "cycle_thresholds", 0xffff }, { "mtc", wants_mtc }, { "mtc_periods", 0x3ff }, { "psb_cyc", 1 },
		{ "psb_periods", 0xffff },      { "ptwrite", 1 },
	};
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = NULL;
	int r = pmu_emulate(capabilities, ARRAY_LENGTH(capabilities), &pmu, error);
	if (r < 0)
		return r;
	if (!pmu_add_term(pmu, (struct pmu_value){ INTERRUPTS_TERM, INTERRUPTS_MASK }))
		return FAIL_NO_MEMORY(error);
	*ret = TAKE(pmu);
	return 0;
}

static void describe_for_perf(struct soft *soft, const struct ptbuf_pmu *pmu, uint64_t bits)
{
	soft->source.setup = (struct trace_setup){
		.events = { {
			.type = MADE_UP_PMU_TYPE,
			.size = sizeof(struct perf_event_attr),
			.config = bits & ~INTERRUPTS_MASK,
			.sample_period = 1,
			.sample_type = TRACE_SAMPLE_TYPE,
			.sample_id_all = 1,
			.exclude_kernel = 1,
			.exclude_hv = 1,
			.mmap = 1,
			.mmap2 = 1,
			.comm = 1,
			.comm_exec = 1,
			.task = 1,
		} },
		.event_count = 1,
		.has_pt = true,
		.pt_info = {
			[PERF_PT_PMU_TYPE] = MADE_UP_PMU_TYPE,
			[PERF_PT_TIME_SHIFT] = TIME_SHIFT,
			[PERF_PT_TIME_MULT] = time_multiplier(),
			[PERF_PT_CAP_USER_TIME_ZERO] = 1,
			[PERF_PT_TSC_BIT] = ptbuf_pmu_term_mask(pmu, "tsc"),
			[PERF_PT_NORETCOMP_BIT] = ptbuf_pmu_term_mask(pmu, "noretcomp"),
			[PERF_PT_SNAPSHOT_MODE] = soft->request->snapshot_mode,
			[PERF_PT_MTC_BIT] = ptbuf_pmu_term_mask(pmu, "mtc"),
			[PERF_PT_MTC_FREQ_BITS] = ptbuf_pmu_term_mask(pmu, "mtc_period"),
			[PERF_PT_TSC_CTC_N] = SOFT_TSC_PER_CTC,
			[PERF_PT_TSC_CTC_D] = 1,
			[PERF_PT_CYC_BIT] = ptbuf_pmu_term_mask(pmu, "cyc"),
			[PERF_PT_MAX_NONTURBO_RATIO] = soft->settings.core_bus_ratio,
		},
	};
}

/* Each PSB costs the program a signal. With a large ring, little is lost when they are further apart. */
static void space_psbs(const struct soft *soft, const struct ptbuf_pmu *pmu, struct ptbuf_config *config)
{
	uint64_t mask = ptbuf_pmu_term_mask(pmu, "psb_period");
	uint64_t period = soft->request->snapshot_mode ? SNAPSHOT_PSB_PERIOD : FULL_PSB_PERIOD;
	if (soft->ring_bytes >= LARGE_RING_BYTES && !may_set_term(soft->request->event, "psb_period"))
		config->bits = (config->bits & ~mask) | period << __builtin_ctzll(mask);
}

int soft_configure(struct soft *soft, struct ptbuf_error *error)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = NULL;
	struct ptbuf_config config;
	int r = emulate_pmu(soft->request->event, &pmu, error);
	if (r >= 0)
		r = pmu_parse_event_for_ring(pmu, soft->request->event, soft->ring_bytes, &config, error);
	if (r < 0)
		return r;
	if (config.kernel)
		return FAIL(error, -EINVAL, "the soft source cannot trace the kernel: end the event in /u");
	if (pmu_term_value(pmu, config.bits, "mtc") && !pmu_term_value(pmu, config.bits, "tsc"))
		return FAIL(error, -EINVAL, "on the soft source, the term mtc needs tsc as well");
	if (pmu_term_value(pmu, config.bits, "pt") && !pmu_term_value(pmu, config.bits, "branch"))
		return FAIL(error, -EINVAL, "the soft source has nothing to record with branch=0");

	space_psbs(soft, pmu, &config);
	uint64_t interrupts = pmu_term_value(pmu, config.bits, INTERRUPTS_TERM);
	soft->settings = (struct soft_settings){
		.overwrite = soft->request->snapshot_mode,
		.noretcomp = pmu_term_value(pmu, config.bits, "noretcomp"),
		.tsc = pmu_term_value(pmu, config.bits, "tsc"),
		.mtc = pmu_term_value(pmu, config.bits, "mtc"),
		.mtc_period = pmu_term_value(pmu, config.bits, "mtc_period"),
		.cyc = pmu_term_value(pmu, config.bits, "cyc"),
		.cyc_thresh = pmu_term_value(pmu, config.bits, "cyc_thresh"),
		.psb_period = pmu_term_value(pmu, config.bits, "psb_period"),
		/* A cycle is a tick of the TSC: the core always runs at its nominal rate. */
		.core_bus_ratio = MAX(1, (ticks_in(2 * BUS_CLOCK_NS) + 1) / 2),
		.interrupt_bytes = interrupts ? INTERRUPT_UNIT / interrupts : 0,
	};
	describe_for_perf(soft, pmu, config.bits);
	pmu_describe_config(pmu, &config, soft->source.event, sizeof(soft->source.event));
	return 0;
}

static int find_place(int fd, const char *path, uint64_t offset, struct soft_place *ret, struct ptbuf_error *error)
{
	struct stat status = {};
	if (fd >= 0 && fstat(fd, &status) < 0)
		return FAIL_ERRNO(error, "cannot examine %s", path);
	*ret = (struct soft_place){ status.st_dev, status.st_ino, offset };
	return 0;
}

static int apply(struct soft *soft, const struct soft_settings *settings)
{
	soft->settings = *settings;
	soft->settings.generation++;
	soft_rings_announce_settings(soft);
	return 0;
}

int soft_set_filters(struct source *source, const struct source_filter *filters, size_t count,
		     struct ptbuf_error *error)
{
	struct soft *soft = (struct soft *)source;
	if (count > SOFT_MAX_RANGES)
		return FAIL(error, -EOPNOTSUPP,
			    "too many address ranges: the filter has %zu and the soft source has %d", count,
			    SOFT_MAX_RANGES);
	struct soft_settings settings = soft->settings;
	memset(settings.ranges, 0, sizeof(settings.ranges));
	settings.range_count = count;
	for (size_t i = 0; i < count; i++) {
		int r = find_place(filters[i].fd, filters[i].path, filters[i].start, &settings.ranges[i].start, error);
		if (r < 0)
			return r;
		settings.ranges[i].size = filters[i].size;
		settings.ranges[i].stops = filters[i].kind == TRACE_FILTER_STOP;
	}
	return apply(soft, &settings);
}

int soft_set_probes(struct source *source, const struct source_probe *probes, size_t count, struct ptbuf_error *error)
{
	struct soft *soft = (struct soft *)source;
	if (count > SOFT_MAX_PROBES)
		return FAIL(error, -EOPNOTSUPP, "too many call: and slow: triggers: the soft source takes %d",
			    SOFT_MAX_PROBES);
	struct soft_settings settings = soft->settings;
	memset(settings.probes, 0, sizeof(settings.probes));
	settings.probe_count = count;
	for (size_t i = 0; i < count; i++) {
		int r = find_place(probes[i].fd, probes[i].path, probes[i].file_offset, &settings.probes[i].entry,
				   error);
		if (r < 0)
			return r;
		settings.probes[i].min_ticks = probes[i].min_duration ? MAX(1, ticks_in(probes[i].min_duration)) : 0;
		settings.probes[i].id = i;
	}
	return apply(soft, &settings);
}

int soft_set_paused(struct source *source, bool paused, struct ptbuf_error *error UNUSED)
{
	struct soft *soft = (struct soft *)source;
	struct soft_settings settings = soft->settings;
	settings.paused = paused;
	return apply(soft, &settings);
}

void soft_request_psb(struct source *source)
{
	struct soft *soft = (struct soft *)source;
	struct soft_settings settings = soft->settings;
	settings.psb_requests++;
	apply(soft, &settings);
}
