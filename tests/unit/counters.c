/* SPDX-License-Identifier: MIT */
/* The top-down groups and the sampled events that would be opened, on the sysfs trees of CPUs that have counters. */
#include "base/error.h"
#include "protocol/topdown_plan.h"
#include "ptd/source/sample/event.h"
#include "tests/unit/sysfs.h"
#include "tracefile/topdown.h"

enum {
	ATOM_TYPE = 10,
	IBS_TYPE = 11,
	/* From arch/x86/include/asm/perf_event.h. */
	INTEL_TD_SLOTS = 0x0400,
	INTEL_TD_METRIC_RETIRING = 0x8000,
	INTEL_TD_METRIC_STEP = 0x0100,
};

static void put_big_core(const char *pmu)
{
	put_basic_core_pmu(pmu, "4\n");
	put(pmu, "events/slots", "event=0x00,umask=0x4\n");
	put(pmu, "events/topdown-retiring", "event=0x00,umask=0x80\n");
	put(pmu, "events/topdown-bad-spec", "event=0x00,umask=0x81\n");
	put(pmu, "events/topdown-fe-bound", "event=0x00,umask=0x82\n");
	put(pmu, "events/topdown-be-bound", "event=0x00,umask=0x83\n");
}

static void put_cpu(const char *vendor, const char *flags)
{
	char text[256];
	snprintf(text, sizeof(text), "vendor_id\t: %s\ncpu family\t: 6\nflags\t\t: fpu %s\n", vendor, flags);
	scratch_put("proc/cpuinfo", text);
}

static int make_guest(UNUSED void **state)
{
	assert_int_equal(scratch_make(NULL), 0);
	put_cpu("GenuineIntel", "hypervisor");
	scratch_put(HOST_ONLINE_CPUS, "0-11\n");
	scratch_put("proc/sys/kernel/perf_event_paranoid", "-1\n");
	scratch_put("proc/sys/kernel/perf_event_max_sample_rate", "2000\n");
	return 0;
}

static int make_ice_lake(void **state)
{
	make_guest(state);
	put_cpu("GenuineIntel", "intel_pt");
	put_big_core("cpu");
	return 0;
}

static int make_alder_lake(void **state)
{
	make_guest(state);
	put_cpu("GenuineIntel", "intel_pt");
	put_big_core("cpu_core");
	put("cpu_core", "cpus", "0-3\n");
	put("cpu_core", "events/topdown-heavy-ops", "event=0x00,umask=0x84\n");
	put("cpu_core", "events/topdown-br-mispredict", "event=0x00,umask=0x85\n");
	put("cpu_core", "events/topdown-fetch-lat", "event=0x00,umask=0x86\n");
	put("cpu_core", "events/topdown-mem-bound", "event=0x00,umask=0x87\n");

	put_basic_core_pmu("cpu_atom", "10\n");
	put("cpu_atom", "cpus", "4-11\n");
	put("cpu_atom", "events/topdown-retiring", "event=0xc2,umask=0x0\n");
	put("cpu_atom", "events/topdown-bad-spec", "event=0x73,umask=0x0\n");
	put("cpu_atom", "events/topdown-fe-bound", "event=0x71,umask=0x0\n");
	put("cpu_atom", "events/topdown-be-bound", "event=0x74,umask=0x0\n");
	return 0;
}

static int make_amd(void **state)
{
	make_guest(state);
	put_cpu("AuthenticAMD", "ibs");
	put_basic_core_pmu("cpu", "4\n");
	put("ibs_op", "type", "11\n");
	put("ibs_op", "format/cnt_ctl", "config:19\n");
	return 0;
}

static struct topdown_plan plan_here(void)
{
	struct topdown_plan plan = { 0 };
	struct ptbuf_error error;
	if (topdown_plan_make(scratch, &plan, &error) < 0)
		fail_msg("%s", error.message);
	return plan;
}

/* What intel_pmu_hw_config() demands: slots leads, nothing samples, and nothing has filter bits or a second config. */
static void assert_kernel_accepts_metrics(const struct topdown_group *group, size_t metrics)
{
	assert_int_equal(group->event_count, 1 + metrics);
	for (size_t i = 0; i < group->event_count; i++) {
		const struct perf_event_attr *attr = &group->events[i];
		assert_int_equal(attr->size, sizeof(*attr));
		assert_int_equal(attr->type, PERF_TYPE_RAW);
		assert_int_equal(attr->config,
				 i ? INTEL_TD_METRIC_RETIRING + (i - 1) * INTEL_TD_METRIC_STEP : INTEL_TD_SLOTS);
		assert_false(attr->sample_period || attr->config1 || attr->config2 || attr->precise_ip);
		assert_true(attr->exclude_kernel && !attr->exclude_user);
	}
}

static void an_ice_lake_counts_level_1(UNUSED void **state)
{
	struct topdown_plan plan = plan_here();
	assert_int_equal(plan.group_count, 1);
	assert_int_equal(plan.groups[0].level, 1);
	assert_int_equal(CPU_COUNT(&plan.groups[0].cpus), 12);
	assert_kernel_accepts_metrics(&plan.groups[0], 4);
}

static void a_hybrid_cpu_has_a_group_for_each_kind_of_core(UNUSED void **state)
{
	struct topdown_plan plan = plan_here();
	const struct topdown_group *big = &plan.groups[0], *small = &plan.groups[1];
	assert_int_equal(plan.group_count, 2);
	assert_true(big->level == 2 && CPU_COUNT(&big->cpus) == 4 && CPU_ISSET(3, &big->cpus));
	assert_kernel_accepts_metrics(big, 8);

	const uint64_t configs[] = { 0xc2, 0x73, 0x71, 0x74 };
	assert_true(small->level == 1 && !small->has_slots && CPU_COUNT(&small->cpus) == 8);
	assert_int_equal(small->event_count, ARRAY_LENGTH(configs));
	for (size_t i = 0; i < ARRAY_LENGTH(configs); i++) {
		assert_int_equal(small->events[i].type, ATOM_TYPE);
		assert_int_equal(small->events[i].config, configs[i]);
	}
}

static void expect_no_topdown(const char *words)
{
	struct ptbuf_error error = { "" };
	assert_int_equal(topdown_deepest_level(scratch, &error), -ENODEV);
	if (!strstr(error.message, "Ice Lake") || !strstr(error.message, words))
		fail_msg("'%s' lacks '%s'", error.message, words);
}

static void each_machine_without_topdown_is_told_why(UNUSED void **state)
{
	expect_no_topdown("virtual machine");
	put_cpu("AuthenticAMD", "ibs");
	expect_no_topdown("AuthenticAMD");

	/* Skylake's events of the older method have like names. */
	put_cpu("GenuineIntel", "intel_pt");
	put_basic_core_pmu("cpu", "4\n");
	put("cpu", "events/topdown-slots-retired", "event=0xc2,umask=0x2\n");
	expect_no_topdown("Linux 5.10");
}

static void assert_shares(struct trace_record_topdown counts, const char *expected)
{
	struct topdown_share shares[TOPDOWN_MAX_SHARES];
	char text[512] = "";
	for (size_t i = 0, count = topdown_shares(&counts, shares); i < count; i++)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%u:%s=%g ", shares[i].level, shares[i].name,
			 shares[i].percent);
	assert_string_equal(text, expected);
}

static void known_counts_give_their_percentages(UNUSED void **state)
{
	assert_shares((struct trace_record_topdown){ .level = 1, .causes = { 800, 100, 300, 800 } },
		      "1:retiring=40 1:bad_speculation=5 1:frontend_bound=15 1:backend_bound=40 ");
	/* Rounding in the CPU can make a part larger than its whole. */
	assert_shares(
		(struct trace_record_topdown){
			.level = 2, .slots = 2000, .causes = { 800, 100, 300, 800 }, .parts = { 200, 104, 50, 700 } },
		"1:retiring=40 2:heavy_operations=10 2:light_operations=30 "
		"1:bad_speculation=5 2:branch_mispredicts=5 2:machine_clears=0 "
		"1:frontend_bound=15 2:fetch_latency=2.5 2:fetch_bandwidth=12.5 "
		"1:backend_bound=40 2:memory_bound=35 2:core_bound=5 ");
	assert_shares((struct trace_record_topdown){ .level = 2 }, "");
}

/* As perf_ibs_init() in Linux 6.12, it refuses an IBS event that leaves out a mode. */
static int open_with_counters(const struct perf_event_attr *attr, UNUSED bool cpu_wide, UNUSED int cpu)
{
	return attr->type == IBS_TYPE && (attr->exclude_kernel || attr->exclude_user || attr->exclude_hv) ? -EINVAL : 0;
}

static int open_without_interrupts(const struct perf_event_attr *attr, UNUSED bool cpu_wide, UNUSED int cpu)
{
	return attr->type == PERF_TYPE_SOFTWARE ? 0 : -EOPNOTSUPP;
}

static int choose(struct sample_options wish, struct sample_event *ret, struct ptbuf_error *error)
{
	struct host host;
	host_read(scratch, &host);
	wish.root = scratch;
	wish.host = &host;
	wish.try_open = wish.try_open ?: open_with_counters;
	return sample_event_choose(&wish, ret, error);
}

static struct sample_event event_for(struct sample_options wish)
{
	struct sample_event event = { 0 };
	struct ptbuf_error error;
	if (choose(wish, &event, &error) < 0)
		fail_msg("%s", error.message);
	return event;
}

static void expect_refusal(struct sample_options wish, const char *words)
{
	struct sample_event event;
	struct ptbuf_error error = { "it was accepted" };
	if (choose(wish, &event, &error) >= 0 || !strstr(error.message, words))
		fail_msg("'%s' lacks '%s'", error.message, words);
}

static void cycles_are_sampled_where_they_can_interrupt(UNUSED void **state)
{
	assert_string_equal(event_for((struct sample_options){ 0 }).text, "cycles/freq=999/u");
	assert_string_equal(event_for((struct sample_options){ .try_open = open_without_interrupts }).text,
			    "cpu-clock/freq=999/u");
	assert_string_equal(event_for((struct sample_options){ .text = " Cycles/period=5000/pp" }).text,
			    "cycles/period=5000/upp");
	expect_refusal((struct sample_options){ .text = "cycles/freq=2001/" }, "which is 2000");
	expect_refusal((struct sample_options){ .text = "cycles:k", .user_only = true }, "only root");
}

static void a_hybrid_cpu_samples_cycles_on_every_core(UNUSED void **state)
{
	struct perf_event_attr attr;
	struct sample_event event = event_for((struct sample_options){ 0 });
	assert_true(sample_event_for_cpu(scratch, &event, 0, &attr));
	assert_int_equal(attr.config, (uint64_t)PERF_TYPE_RAW << PERF_PMU_TYPE_SHIFT | PERF_COUNT_HW_CPU_CYCLES);
	assert_true(sample_event_for_cpu(scratch, &event, 4, &attr));
	assert_int_equal(attr.config, (uint64_t)ATOM_TYPE << PERF_PMU_TYPE_SHIFT | PERF_COUNT_HW_CPU_CYCLES);

	event = event_for((struct sample_options){ .text = "cpu_atom/event=0xc5/" });
	assert_false(sample_event_for_cpu(scratch, &event, 0, &attr));
}

static void ibs_is_opened_for_every_mode_and_so_only_by_root(UNUSED void **state)
{
	struct sample_event event = event_for((struct sample_options){ .text = "ibs_op/cnt_ctl=1/" });
	assert_int_equal(event.counter.attr.type, IBS_TYPE);
	assert_int_equal(event.counter.attr.config, 1 << 19);
	assert_string_equal(event.text, "ibs_op/cnt_ctl=1,freq=999/");
	expect_refusal((struct sample_options){ .text = "ibs_op//", .user_only = true }, "needs root");
	expect_refusal((struct sample_options){ .text = "ibs_op//u" }, "no u or k");
}

#define ON(machine, test) cmocka_unit_test_setup_teardown(test, make_##machine, scratch_remove)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON(ice_lake, an_ice_lake_counts_level_1),
		ON(alder_lake, a_hybrid_cpu_has_a_group_for_each_kind_of_core),
		ON(guest, each_machine_without_topdown_is_told_why),
		cmocka_unit_test(known_counts_give_their_percentages),
		ON(ice_lake, cycles_are_sampled_where_they_can_interrupt),
		ON(alder_lake, a_hybrid_cpu_samples_cycles_on_every_core),
		ON(amd, ibs_is_opened_for_every_mode_and_so_only_by_root),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
