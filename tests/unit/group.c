/* SPDX-License-Identifier: MIT */
/* Events of any PMU and the groups that intel_pt leads, on the sysfs trees of an Ice Lake and an Alder Lake. */
#include "libptbuf/group.h"

#include "base/error.h"
#include "tests/unit/sysfs.h"

enum {
	ATOM_TYPE = 10
};

static void put_core_pmu(const char *pmu, const char *type)
{
	put_basic_core_pmu(pmu, type);
	put(pmu, "format/inv", "config:23\n");
	put(pmu, "format/cmask", "config:24-31\n");
	put(pmu, "format/ldlat", "config1:0-15\n");
	put(pmu, "events/cpu-cycles", "event=0x3c\n");
	put(pmu, "events/mem-loads", "event=0xcd,umask=0x1,ldlat=3\n");
}

static int make_guest(UNUSED void **state)
{
	assert_int_equal(scratch_make(NULL), 0);
	scratch_put(HOST_ONLINE_CPUS, "0-7\n");
	scratch_put("proc/sys/kernel/perf_event_max_sample_rate", "2000\n");
	return 0;
}

static int make_ice_lake(void **state)
{
	make_guest(state);
	put_core_pmu("cpu", "4\n");
	return 0;
}

static int make_alder_lake(void **state)
{
	make_guest(state);
	put_core_pmu("cpu_core", "4\n");
	put("cpu_core", "cpus", "0-3\n");
	put_core_pmu("cpu_atom", "10\n");
	put("cpu_atom", "cpus", "4-11\n");
	return 0;
}

static struct perf_event_attr attr_of(const char *text)
{
	struct counter counter = { 0 };
	struct ptbuf_error error;
	if (counter_parse(scratch, text, &counter, &error) < 0)
		fail_msg("%s: %s", text, error.message);
	return counter.attr;
}

/*
 * What perf_event_open(2) demands of a member, from perf_get_aux_event() and perf_event_open() in kernel/events/core.c,
 * and x86_pmu_hw_config() and intel_pmu_hw_config() in arch/x86/events.
 */
static void assert_kernel_accepts(const struct group_member *member)
{
	struct perf_event_attr leader = { .inherit = 1 }, attr = group_member_attr(member, &leader);
	assert_int_equal(attr.size, sizeof(attr));
	assert_true(attr.inherit && !attr.use_clockid && !attr.pinned && !attr.exclusive);
	assert_false(attr.sample_type & PERF_SAMPLE_READ);
	assert_int_not_equal(attr.sample_period, 0);
	assert_true(attr.aux_output != !!attr.aux_sample_size);
	assert_true(!!(attr.sample_type & PERF_SAMPLE_AUX) == !!attr.aux_sample_size);
	assert_true(!!(attr.sample_type & PERF_SAMPLE_REGS_INTR) == !!attr.sample_regs_intr);
	assert_true(!!(attr.sample_type & PERF_SAMPLE_BRANCH_STACK) == !!attr.branch_sample_type);
	/* Without these the counter is not reloaded by the CPU, and PEBS to PT has no interrupt that could do it. */
	assert_true(!attr.aux_output || (attr.precise_ip && !attr.freq && !attr.wakeup_events));
}

static struct event_group group_of(const char *text, uint64_t sample_bytes)
{
	struct event_group group = { 0 };
	struct ptbuf_error error;
	if (group_parse(scratch, text, sample_bytes, PTBUF_MODE_SNAPSHOT, &group, &error) < 0)
		fail_msg("%s: %s", text, error.message);
	for (int role = 0; role < MEMBER_ROLES; role++)
		if (group.members[role].is_present)
			assert_kernel_accepts(&group.members[role]);
	return group;
}

static void expect_refusal_in(enum ptbuf_mode mode, const char *text, uint64_t sample_bytes, const char *words)
{
	struct event_group group;
	struct ptbuf_error error = { "it was accepted" };
	if (group_parse(scratch, text, sample_bytes, mode, &group, &error) >= 0 || !strstr(error.message, words))
		fail_msg("%s: '%s' lacks '%s'", text, error.message, words);
}

static void expect_refusal(const char *text, uint64_t sample_bytes, const char *words)
{
	expect_refusal_in(PTBUF_MODE_SNAPSHOT, text, sample_bytes, words);
}

static void events_are_encoded_by_sysfs(UNUSED void **state)
{
	assert_int_equal(attr_of("cpu/event=0xc2,umask=2,inv,cmask=16/u").config, 0x108002c2);
	assert_int_equal(attr_of("r5D0:pp").config, 0x5d0);
	assert_int_equal(attr_of("r5d0:pp").type, PERF_TYPE_RAW);
	assert_int_equal(attr_of("mem-loads").config, 0x1cd);
	assert_int_equal(attr_of("mem-loads").config1, 3);
	assert_int_equal(attr_of("cpu/mem-loads,ldlat=30/").config1, 30);
	assert_int_equal(attr_of("branch-misses").config, PERF_COUNT_HW_BRANCH_MISSES);
	assert_int_equal(attr_of("cpu-clock/freq=99/").sample_freq, 99);
	assert_true(attr_of("cycles").exclude_kernel && !attr_of("cycles:p").exclude_user);
	assert_true(attr_of("cycles:k").exclude_user && !attr_of("cycles:k").exclude_kernel);

	put("cpu", "format/event", "config:0-7,32-35\n"); /* as on AMD */
	assert_int_equal(attr_of("cpu/event=0x1c2/").config, 0x1000000c2);
}

static void the_pebs_group_follows_the_rules(UNUSED void **state)
{
	struct event_group group = group_of(GROUP_PEBS_EXAMPLE, 0);
	const struct perf_event_attr *attr = &group.members[MEMBER_PEBS].attr;
	assert_string_equal(group.leader, "intel_pt//u");
	assert_false(group.members[MEMBER_SAMPLER].is_present || group_counts_kernel(&group));
	assert_int_equal(attr->type, PERF_TYPE_HARDWARE);
	assert_int_equal(attr->config, PERF_COUNT_HW_CPU_CYCLES);
	assert_int_equal(attr->precise_ip, 2);
	assert_int_equal(CPU_COUNT(&group.members[MEMBER_PEBS].cpus), 8);

	group = group_of(
		"{intel_pt/branch=0,cyc/,cpu/mem-loads,aux-output,period=7,pebs=memory+registers+xmm+lbr/p}:uk", 0);
	assert_string_equal(group.leader, "intel_pt/branch=0,cyc/uk");
	assert_true(group_counts_kernel(&group));
	assert_int_equal(attr->sample_period, 7);
	assert_true(attr->sample_type & PERF_SAMPLE_ADDR && attr->sample_type & PERF_SAMPLE_WEIGHT);
	assert_int_equal(attr->sample_regs_intr, 0xffffffff00ff03ff);
}

static void groups_may_be_typed_loosely(UNUSED void **state)
{
	char text[256];
	struct event_group group = group_of(" { Intel_PT//u , CYCLES/aux-output = 1/upp , faults } \r\n", 100);
	group_describe(&group, group.leader, text, sizeof(text));
	assert_string_equal(text, "{intel_pt//u,cycles/aux-output=1/upp,faults}");
	assert_int_equal(group.members[MEMBER_SAMPLER].attr.aux_sample_size, 104);
	assert_true(group_of("intel_pt//u,branch-misses:u", 4096).members[MEMBER_SAMPLER].is_present);
	assert_string_equal(group_of("{intel_pt,cycles}:k", 4096).leader, "intel_pt//k");
	assert_string_equal(group_of(NULL, 0).leader, "");
	group = group_of("{intel_pt//,cycles/aux-sample-size=8k/}", 0);
	assert_int_equal(group.members[MEMBER_SAMPLER].attr.aux_sample_size, 8192);
}

static void each_broken_rule_is_explained(UNUSED void **state)
{
	expect_refusal("{cycles/aux-output/upp,intel_pt//u}", 0, "must come first");
	expect_refusal("{intel_pt//u,intel_pt//k}", 0, "only once");
	expect_refusal("{intel_pt//u,cycles/aux-output/u}", 0, "add the modifier p");
	expect_refusal("{intel_pt//u,cycles/aux-output,freq=99/up}", 0, "period=N");
	expect_refusal("{intel_pt//u,cycles/aux-output,aux-sample-size=4k/up}", 0, "both");
	expect_refusal("{intel_pt//u,cpu-clock/aux-output/up}", 0, "CPU's own counters");
	expect_refusal("{intel_pt//u,cycles/aux-output/p,branches/aux-output/p}", 0, "only one");
	expect_refusal("{intel_pt//u,cycles/aux-output,pebs=cache/p}", 0, "not 'cache'");
	expect_refusal("{intel_pt//u,cycles/pebs=memory/p}", 4096, "needs aux-output");
	expect_refusal("{intel_pt//u,cycles}", 0, "would add nothing");
	expect_refusal("{intel_pt//u,cycles/freq=2001/}", 4096, "which is 2000");
	expect_refusal("{intel_pt//u,cycles/period=0/}", 4096, "above 0");
	expect_refusal("{intel_pt//u,cycles/aux-sample-size=64k/}", 0, "at most 60 KiB");
	expect_refusal("{intel_pt//u,cpu/umask=256/}", 4096, "from 0 to 255");
	expect_refusal("{intel_pt//u,cpu/unmask=1/}", 4096, "no event or term 'unmask'");
	expect_refusal("{intel_pt//u,cylces}", 4096, "no event 'cylces'");
	expect_refusal("{intel_pt//u,uncore//}", 4096, "no PMU or event 'uncore'");
	expect_refusal("{intel_pt//u,ibs_op//}", 4096, "needs an AMD CPU");
	expect_refusal("{intel_pt//u,cycles:G}", 4096, "modifier 'g'");
	expect_refusal("{intel_pt//u,cycles", 4096, "not one group");
	expect_refusal("{intel_pt//u},{cycles}", 4096, "not one group");
	expect_refusal("{intel_pt//u,,cycles}", 4096, "not an event");
	expect_refusal("intel_pt//u", 4096, "needs an event to sample at");
	expect_refusal_in(PTBUF_MODE_FULL, "{intel_pt//u,cycles}", 4096, "--mode snapshot");
	expect_refusal_in(PTBUF_MODE_FULL, "{intel_pt//u,cycles/aux-sample-size=4k/}", 0, "--mode snapshot");
	put("cpu", "caps/max_precise", "1\n");
	expect_refusal(GROUP_PEBS_EXAMPLE, 0, "at most 1 times");
	put("cpu", "caps/max_precise", "0\n");
	expect_refusal(GROUP_PEBS_EXAMPLE, 0, "Tremont");
}

static void a_hybrid_cpu_has_no_pebs_output(UNUSED void **state)
{
	expect_refusal(GROUP_PEBS_EXAMPLE, 0, "this CPU is a hybrid one");
	expect_refusal("{intel_pt//u,cpu_atom/cpu-cycles,aux-output/upp}", 0, "Tremont");
}

static void a_hybrid_cpu_samples_on_one_kind_of_core(UNUSED void **state)
{
	struct group_member big = group_of("{intel_pt//u,branch-misses:u}", 4096).members[MEMBER_SAMPLER];
	assert_int_equal(big.attr.config, 4ULL << 32 | PERF_COUNT_HW_BRANCH_MISSES);
	assert_true(CPU_COUNT(&big.cpus) == 4 && CPU_ISSET(0, &big.cpus));
	struct group_member small = group_of("{intel_pt//u,cpu_atom/cpu-cycles/u}", 4096).members[MEMBER_SAMPLER];
	assert_int_equal(small.attr.type, ATOM_TYPE);
	assert_true(CPU_COUNT(&small.cpus) == 4 && CPU_ISSET(7, &small.cpus));

	char notice[256];
	cpu_set_t all;
	CPU_OR(&all, &big.cpus, &small.cpus);
	struct event_group group = group_of("{intel_pt//u,cycles:u}", 4096);
	assert_false(group_misses_cpus(&group, &big.cpus, notice, sizeof(notice)));
	assert_true(group_misses_cpus(&group, &all, notice, sizeof(notice)));
	assert_non_null(strstr(notice, "4 of the 8 CPUs give no samples"));
	group = group_of("{intel_pt//u,cpu-clock}", 4096);
	assert_false(group_misses_cpus(&group, &all, notice, sizeof(notice)));
}

static void a_guest_without_counters_is_told_what_it_needs(UNUSED void **state)
{
	expect_refusal(GROUP_PEBS_EXAMPLE, 0, "Linux 5.4");
	expect_refusal("{intel_pt//u,cycles}", 4096, "hardware counters");
	assert_int_equal(group_of("{intel_pt//u,cpu-clock}", 4096).members[MEMBER_SAMPLER].attr.type,
			 PERF_TYPE_SOFTWARE);
}

#define ON(machine, test) cmocka_unit_test_setup_teardown(test, make_##machine, scratch_remove)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON(ice_lake, events_are_encoded_by_sysfs),
		ON(ice_lake, the_pebs_group_follows_the_rules),
		ON(ice_lake, groups_may_be_typed_loosely),
		ON(ice_lake, each_broken_rule_is_explained),
		ON(alder_lake, a_hybrid_cpu_has_no_pebs_output),
		ON(alder_lake, a_hybrid_cpu_samples_on_one_kind_of_core),
		ON(guest, a_guest_without_counters_is_told_what_it_needs),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
