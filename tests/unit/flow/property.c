/* SPDX-License-Identifier: MIT */
/* Generated programs and traces: both engines must give the path that the model took. */
#include "tests/unit/unit.h"

#include "tests/unit/flow/seeds.h"

/* Returns the number of segments. */
static uint64_t check_detail(const struct subject *subject, const struct machine_run *run, enum flow_detail detail,
			     uint32_t seed)
{
	struct seen seen;
	subject_decode(subject, detail, options_of(seed), &seen);
	if (seen.summary.instructions != run->ips.count || seen.summary.gaps != run->overflows)
		fail_msg("seed %u: %zu instructions and %zu gaps", seed, seen.summary.instructions, seen.summary.gaps);

	uint64_t records = 0, ptwrites = 0;
	VEC_FOREACH(entry, &seen.events) {
		records += entry->event.type == FLOW_EVENT_CPU_RECORD;
		ptwrites += entry->event.type == FLOW_EVENT_PTWRITE;
	}
	assert_int_equal(ptwrites, run->ptwrites);
	assert_int_equal(records, run->records);

	uint64_t ip_sum = 0;
	VEC_FOREACH(ip, &run->ips)
		ip_sum += *ip;
	if (detail == FLOW_BLOCKS) {
		assert_int_equal(seen.ips.count, run->ips.count);
		assert_memory_equal(seen.ips.items, run->ips.items, run->ips.count * sizeof(uint64_t));
	} else if (detail == FLOW_CALLS) {
		assert_int_equal(seen.transfer_instructions, run->ips.count);
	} else if (detail == FLOW_COUNTS) {
		assert_int_equal(seen.ip_sum, ip_sum);
		assert_int_equal(seen.taken, run->taken);
		assert_int_equal(seen.targets, run->targets);
	}
	if (!run->needs_libipt && seen.summary.libipt_segments)
		fail_msg("seed %u: the fast engine gave up", seed);
	seen_free(&seen);
	return seen.summary.segments;
}

static void check_seeds(unsigned allowed)
{
	unsigned starts_found = 0;
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, allowed), INSTRUCTIONS, &run);
		open_run(&subject, &run);
		for (enum flow_detail detail = FLOW_TOTALS; detail <= FLOW_BLOCKS; detail++)
			check_detail(&subject, &run, detail, seed);

		struct flow_run first;
		uint64_t start = flow_find_start(subject.trace, subject.spaces, &first);
		assert_true(!start || start == run.codes[0].address);
		starts_found += start != 0;
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(starts_found >= seed_count() / 2);
}

static void the_fast_engine_follows_the_model_unaided(void **state UNUSED)
{
	check_seeds(FAST_FEATURES);
}

static void both_engines_follow_the_model_through_transactions(void **state UNUSED)
{
	check_seeds(ALL_FEATURES);
}

/* Hundreds of segments in one batch fill every lane, of each kind and with each width of vectors. */
static void the_fast_engine_follows_it_with_all_lanes_busy(void **state UNUSED)
{
	static const unsigned kinds[] = { 0, WITH_FILTER_EXITS,
					  WITH_LONG_TNT | WITH_DEFERRED_TIPS | WITH_FILTER_EXITS };
	uint64_t full_runs = 0;
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, kinds[seed % ARRAY_LENGTH(kinds)] | WITH_SHORT_SEGMENTS, 4 * INSTRUCTIONS, &run);
		open_run(&subject, &run);
		full_runs += check_detail(&subject, &run, seed % 2 ? FLOW_TOTALS : FLOW_COUNTS, seed) > 256;
		check_detail(&subject, &run, seed % 2 ? FLOW_CALLS : FLOW_BLOCKS, seed);
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(full_runs >= seed_count() / 2);
}

/* The second mapping has no code. Verification compares the gaps, and all between them, with libipt's. */
static void the_fast_engine_passes_missing_code_as_libipt_does(void **state UNUSED)
{
	struct flow_summary all = { 0 };
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		/* With the others, a gap may end in a way that is left to libipt. */
		unsigned usual = WITH_LONG_TNT | WITH_INTERRUPTS | WITH_TIMING | WITH_OVERFLOWS;
		bool is_usual = seed % 2;
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, is_usual ? usual : FAST_FEATURES), INSTRUCTIONS, &run);
		open_with_codes(&subject, &run, 1);
		trace_pt_setup(subject.trace)->never_defers_tips = is_usual && seed % 4 == 1;

		struct seen seen;
		subject_decode(&subject, seed / 4 % (FLOW_BLOCKS + 1), options_of(seed), &seen);
		all.gaps += seen.summary.gaps;
		all.segments += is_usual ? seen.summary.segments : 0;
		all.libipt_segments += is_usual ? seen.summary.libipt_segments : 0;
		seen_free(&seen);
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(all.gaps >= 10 * seed_count());
	assert_in_range(all.libipt_segments, 0, all.segments / 10);
}

/* There is no right answer here, only the same one. */
static void the_engines_agree_on_corrupt_traces(void **state UNUSED)
{
	enum {
		INTACT_START = 32,
		CORRUPT_BYTES = 25
	};
	uint64_t gaps = 0;
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		machine_run(seed, features_of(seed, ALL_FEATURES), INSTRUCTIONS, &run);
		uint32_t random = seed;
		for (int i = 0; i < CORRUPT_BYTES; i++) {
			size_t at =
				INTACT_START + random_below(&random, (uint32_t)run.packets.bytes.count - INTACT_START);
			run.packets.bytes.items[at] ^= (uint8_t)(1 + random_below(&random, 255));
		}
		run.packets.bytes.count -= random_below(&random, 8);

		struct subject subject;
		struct seen seen;
		open_with_codes(&subject, &run, seed % 3 ? 2 : 1);
		subject_decode(&subject, seed % (FLOW_BLOCKS + 1), options_of(seed), &seen);
		gaps += seen.summary.gaps;
		seen_free(&seen);
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(gaps >= seed_count());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_fast_engine_follows_the_model_unaided),
		cmocka_unit_test(both_engines_follow_the_model_through_transactions),
		cmocka_unit_test(the_fast_engine_follows_it_with_all_lanes_busy),
		cmocka_unit_test(the_fast_engine_passes_missing_code_as_libipt_does),
		cmocka_unit_test(the_engines_agree_on_corrupt_traces),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
