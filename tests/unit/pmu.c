/* SPDX-License-Identifier: MIT */
/* Event terms, defaults and budgets, on sysfs trees like those of real CPUs. */
#include "base/error.h"
#include "libptbuf/event.h"
#include "libptbuf/options.h"
#include "libptbuf/pmu_state.h"
#include "tests/unit/scratch.h"

#define PMU "sys/bus/event_source/devices/intel_pt/"

/* "name=value name=value" becomes files in a folder of the PMU. */
static void put_all(const char *folder, const char *pairs)
{
	AUTO(freep) char *copy = strdup(pairs);
	for (char *rest = copy, *pair; (pair = strsep(&rest, " "));) {
		char name[128];
		snprintf(name, sizeof(name), PMU "%s/%s", folder, strsep(&pair, "="));
		scratch_put(name, pair);
	}
}

static int make_skylake(UNUSED void **state)
{
	assert_int_equal(scratch_make(NULL), 0);
	scratch_put(PMU "type", "8");
	scratch_put(PMU "max_nonturbo_ratio", "40");
	scratch_put(PMU "tsc_art_ratio", "334:2");
	put_all("format", "pt=config:0 cyc=config:1 pwr_evt=config:4 fup_on_ptw=config:5 mtc=config:9 tsc=config:10 "
			  "noretcomp=config:11 ptw=config:12 branch=config:13 mtc_period=config:14-17 "
			  "cyc_thresh=config:19-22 psb_period=config:24-27 event=config:31 notnt=config:55");
	put_all("caps",
		"psb_cyc=1 mtc=1 mtc_periods=249 cycle_thresholds=3fff psb_periods=3f num_address_ranges=2 ptwrite=0");
	scratch_put("proc/cpuinfo",
		    "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 94\nmodel name\t: i7\nstepping\t: 3");
	scratch_put("sys/devices/system/cpu/online", "0-2,5");
	scratch_put("proc/sys/kernel/perf_event_paranoid", "2");
	scratch_put("proc/sys/kernel/perf_event_mlock_kb", "516");
	scratch_put("proc/self/limits", "Max locked memory         65536                65536                bytes");
	return 0;
}

static struct ptbuf_pmu *open_pmu(void)
{
	struct ptbuf_pmu *pmu = NULL;
	assert_int_equal(ptbuf_pmu_open(scratch, &pmu, NULL), 0);
	return pmu;
}

static uint64_t bits_of(const char *event)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = open_pmu();
	struct ptbuf_config config = { 0 };
	struct ptbuf_error error;
	if (ptbuf_pmu_parse_event(pmu, event, &config, &error) < 0)
		fail_msg("%s: %s", event, error.message);
	return config.bits;
}

static void expect_refusal(const char *event, const char *words)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = open_pmu();
	struct ptbuf_config config;
	struct ptbuf_error error;
	assert_int_equal(ptbuf_pmu_parse_event(pmu, event, &config, &error), -EINVAL);
	if (!strstr(error.message, words))
		fail_msg("%s: '%s' lacks '%s'", event, error.message, words);
}

static void reads_sysfs(UNUSED void **state)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = open_pmu();
	assert_int_equal(ptbuf_pmu_type(pmu), 8);
	assert_int_equal(ptbuf_pmu_capability(pmu, "mtc_periods"), 0x249);
	assert_int_equal(ptbuf_pmu_capability(pmu, "event_trace"), 0);
	assert_string_equal(ptbuf_pmu_capability_name(pmu, 0), "cycle_thresholds");
	assert_null(ptbuf_pmu_capability_name(pmu, 7));
	assert_int_equal(ptbuf_pmu_term_mask(pmu, "psb_period"), 0xf000000);
	assert_int_equal(pmu->tsc_ctc_numerator, 334);
	assert_int_equal(pmu->tsc_ctc_denominator, 2);
	assert_int_equal(pmu->max_nonturbo_ratio, 40);
	assert_int_equal(pmu->host.model, 94);
}

static void defaults_are_those_of_perf(UNUSED void **state)
{
	assert_int_equal(bits_of(NULL), 0x300e601);
	assert_int_equal(bits_of("intel_pt//"), 0x300e601);
	put_all("caps", "mtc_periods=240 psb_periods=6");
	assert_int_equal(bits_of("intel_pt//u"), 0x2002601 | 6 << 14);
}

static void small_rings_get_closer_psbs(UNUSED void **state)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = open_pmu();
	struct ptbuf_config config;
	assert_int_equal(pmu_parse_event_for_ring(pmu, NULL, 64 * KIB, &config, NULL), 0);
	assert_int_equal(pmu_term_value(pmu, config.bits, "psb_period"), 1);
	assert_int_equal(pmu_parse_event_for_ring(pmu, "intel_pt/psb_period=5/", 64 * KIB, &config, NULL), 0);
	assert_int_equal(pmu_term_value(pmu, config.bits, "psb_period"), 5);
}

static void terms_set_their_bits(UNUSED void **state)
{
	put_all("caps", "ptwrite=1 power_event_trace=1 event_trace=1 tnt_disable=1");
	assert_int_equal(bits_of("intel_pt/cyc,noretcomp/u"), 0x300ee03);
	assert_int_equal(bits_of(" Intel_PT/ CYC , noretcomp = 1, /U\r\n"), 0x300ee03);
	assert_int_equal(bits_of("intel_pt/ptw,fup_on_ptw,pwr_evt,event,notnt,branch=0/"), 0x008000008300d631);
	assert_int_equal(bits_of("intel_pt/config=0x400,cyc_thresh=0xd/k"), 0x680400);
}

static void descriptions_parse_back(UNUSED void **state)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = open_pmu();
	struct ptbuf_config config;
	char text[256];
	assert_int_equal(ptbuf_pmu_parse_event(pmu, "intel_pt/cyc,mtc=0,psb_period=0/uk", &config, NULL), 0);
	pmu_describe_config(pmu, &config, text, sizeof(text));
	assert_string_equal(text, "intel_pt/branch,cyc,mtc=0,mtc_period=3,psb_period=0,pt,tsc/uk");
	assert_int_equal(bits_of(text), config.bits);
}

static void every_rule_is_explained(UNUSED void **state)
{
	expect_refusal("intel_pt/mtc_period=4/", "allows 0, 3, 6, 9");
	expect_refusal("intel_pt/psb_period=6/", "allows 0, 1, 2, 3, 4, 5");
	expect_refusal("intel_pt/cyc_thresh=14/", "12, 13");
	expect_refusal("intel_pt/psb_period=16/", "from 0 to 15");
	expect_refusal("intel_pt/ptw/", "caps/ptwrite");
	expect_refusal("intel_pt/pwr_evt/", "caps/power_event_trace");
	expect_refusal("intel_pt/event/", "caps/event_trace");
	expect_refusal("intel_pt/notnt/", "caps/tnt_disable");
	expect_refusal("intel_pt/fup_on_ptw/", "needs ptw");
	expect_refusal("intel_pt/pt=0/", "branch needs pt");
	expect_refusal("intel_pt/config=0x84/", "0x84");
	expect_refusal("intel_pt/cycles/", "cyc, cyc_thresh");
	expect_refusal("intel_pt//p", "'p'");
	expect_refusal("intel_pt/cyc", "intel_pt/TERMS/u");
	expect_refusal("cycles:u", "not an Intel PT event");
	put_all("caps", "mtc_periods=248");
	expect_refusal("intel_pt/mtc_period=0/", "allows 3, 6, 9");
}

static void broadwell_has_little(UNUSED void **state)
{
	scratch_put("proc/cpuinfo", "cpu family\t: 6\nmodel\t\t: 61");
	put_all("caps", "psb_cyc=0 mtc=0 mtc_periods=0 psb_periods=0 cycle_thresholds=0");
	assert_int_equal(bits_of(""), 0x2401);
	expect_refusal("intel_pt/cyc/", "caps/psb_cyc");
	expect_refusal("intel_pt/psb_period=1/", "caps/psb_cyc");
	expect_refusal("intel_pt/mtc/", "caps/mtc");
	expect_refusal("intel_pt/branch=0/", "Broadwell");
}

static uint64_t budget(void)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = open_pmu();
	return ptbuf_pmu_memory_budget(pmu);
}

static void budget_follows_the_kernel(UNUSED void **state)
{
	assert_int_equal(budget(), 4 * 516 * KIB + 64 * KIB);
	scratch_put("proc/sys/kernel/perf_event_paranoid", "-1");
	assert_int_equal(budget(), UINT64_MAX);
	scratch_put("proc/sys/kernel/perf_event_paranoid", "2");
	scratch_put("proc/self/status", "CapEff:\t0000000000004000");
	assert_int_equal(budget(), UINT64_MAX);
}

static void ranges_are_checked(UNUSED void **state)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = open_pmu();
	struct ptbuf_range ranges[] = { { PTBUF_RANGE_FILTER, -1, 1, 1 }, { PTBUF_RANGE_STOP, 0, 1, 1 }, { 0 } };
	assert_int_equal(pmu_check_ranges(pmu, ranges, 2, true, NULL), 0);
	assert_int_equal(pmu_check_ranges(pmu, ranges, 1, false, NULL), 0);
	assert_int_equal(pmu_check_ranges(pmu, ranges, 2, false, NULL), -EOPNOTSUPP);
	assert_int_equal(pmu_check_ranges(pmu, ranges, 3, true, NULL), -EOPNOTSUPP);
	assert_int_equal(pmu_check_ranges(pmu, ranges + 2, 1, true, NULL), -EINVAL);
}

static void options_may_be_older_or_newer(UNUSED void **state)
{
	size_t ours[2], theirs[3] = { sizeof(size_t), 7, 0 };
	assert_int_equal(options_copy(ours, sizeof(ours), theirs, NULL), 0);
	assert_int_equal(ours[1], 0);
	theirs[0] = sizeof(theirs);
	assert_int_equal(options_copy(ours, sizeof(ours), theirs, NULL), 0);
	assert_int_equal(ours[1], 7);
	theirs[2] = 1;
	assert_int_equal(options_copy(ours, sizeof(ours), theirs, NULL), -E2BIG);
	theirs[0] = 0;
	assert_int_equal(options_copy(ours, sizeof(ours), theirs, NULL), -EINVAL);
}

#define ON_SKYLAKE(test) cmocka_unit_test_setup_teardown(test, make_skylake, scratch_remove)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_SKYLAKE(reads_sysfs),
		ON_SKYLAKE(defaults_are_those_of_perf),
		ON_SKYLAKE(small_rings_get_closer_psbs),
		ON_SKYLAKE(terms_set_their_bits),
		ON_SKYLAKE(descriptions_parse_back),
		ON_SKYLAKE(every_rule_is_explained),
		ON_SKYLAKE(broadwell_has_little),
		ON_SKYLAKE(budget_follows_the_kernel),
		ON_SKYLAKE(ranges_are_checked),
		cmocka_unit_test(options_may_be_older_or_newer),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
