/* SPDX-License-Identifier: MIT */
/* Generated programs and traces: both engines must give the path that the model took. PTD_SEEDS sets how many. */
#include "tests/unit/unit.h"

#include "tests/unit/flow/machine.h"

enum {
	DEFAULT_SEEDS = 60,
	INSTRUCTIONS = 6000
};

static uint32_t seed_count(void)
{
	const char *text = getenv("PTD_SEEDS");
	return text ? (uint32_t)strtoul(text, NULL, 10) : DEFAULT_SEEDS;
}

static unsigned features_of(uint32_t seed, unsigned allowed)
{
	return seed * 2654435761U >> 12 & allowed;
}

static void open_run(struct subject *subject, const struct machine_run *run)
{
	subject_open(subject, &run->packets, run->codes, ARRAY_LENGTH(run->codes));
	struct trace_pt_setup *setup = trace_pt_setup(subject->trace);
	setup->has_time = true;
	setup->time_mult = 1;
}

static void check_detail(const struct subject *subject, const struct machine_run *run, enum flow_detail detail,
			 uint32_t seed)
{
	struct seen seen;
	subject_decode(subject, detail, (struct flow_options){ .jobs = 1 + seed % 3, .portable = seed % 4 == 0 },
		       &seen);
	if (seen.summary.instructions != run->ips.count || seen.summary.gaps != run->overflows)
		fail_msg("seed %u: %zu instructions and %zu gaps", seed, seen.summary.instructions, seen.summary.gaps);

	uint64_t records = 0;
	VEC_FOREACH(entry, &seen.events)
		records += entry->event.type == FLOW_EVENT_ASIDE;
	assert_int_equal(records, run->records);

	uint64_t ip_sum = 0;
	VEC_FOREACH(ip, &run->ips)
		ip_sum += *ip;
	if (detail == FLOW_BLOCKS) {
		assert_int_equal(seen.ips.count, run->ips.count);
		assert_memory_equal(seen.ips.items, run->ips.items, run->ips.count * sizeof(uint64_t));
	} else if (detail == FLOW_CALLS) {
		assert_int_equal(seen.hop_instructions, run->ips.count);
	} else if (detail == FLOW_COUNTS) {
		assert_int_equal(seen.ip_sum, ip_sum);
		assert_int_equal(seen.taken, run->taken);
	}
	if (!run->needs_libipt && seen.summary.libipt_segments)
		fail_msg("seed %u: the fast engine gave up", seed);
	seen_free(&seen);
}

static void check_seeds(unsigned allowed)
{
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, allowed), INSTRUCTIONS, &run);
		open_run(&subject, &run);
		for (enum flow_detail detail = FLOW_TOTALS; detail <= FLOW_BLOCKS; detail++)
			check_detail(&subject, &run, detail, seed);
		subject_close(&subject);
		machine_run_free(&run);
	}
}

static void the_fast_engine_follows_the_model_unaided(void **state UNUSED)
{
	check_seeds(FAST_FEATURES);
}

static void both_engines_follow_the_model_through_overflows_and_transactions(void **state UNUSED)
{
	check_seeds(ALL_FEATURES);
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
		open_run(&subject, &run);
		subject_decode(&subject, seed % (FLOW_BLOCKS + 1), (struct flow_options){ .jobs = 1 }, &seen);
		gaps += seen.summary.gaps;
		seen_free(&seen);
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(gaps >= seed_count());
}

/* A stack of return addresses, and a digest of what it held at each hop that is not routine and at each event. */
struct open_calls {
	VEC(uint64_t) returns;
	uint64_t instructions;
	uint64_t digest;
	uint64_t hops;
};

static bool is_routine(const struct flow_hop *hop)
{
	return hop->from->branch == FLOW_RETURN || (hop->from->branch != FLOW_FAR && hop->to % 16);
}

static void mix(struct open_calls *calls, uint64_t value)
{
	calls->digest = calls->digest * 1000003 + value;
}

static int digest_stack(void *context, const struct flow_event *event UNUSED)
{
	struct open_calls *calls = context;
	mix(calls, calls->instructions);
	VEC_FOREACH(address, &calls->returns)
		mix(calls, *address);
	return 0;
}

static int follow_calls(void *context, const struct flow_hop *hops, size_t count)
{
	struct open_calls *calls = context;
	calls->hops += count;
	for (const struct flow_hop *hop = hops; hop < hops + count; hop++) {
		enum flow_branch branch = hop->branched ? hop->from->branch : FLOW_NO_BRANCH;
		calls->instructions += hop->instructions;
		if (branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL)
			assert_true(VEC_PUSH(&calls->returns, hop->from->end));
		else if (branch != FLOW_RETURN && calls->returns.count)
			*VEC_LAST(&calls->returns) += hop->to << 32; /* a jump leaves its mark on the frame */
		else if (calls->returns.count && (uint32_t)*VEC_LAST(&calls->returns) == hop->to)
			calls->returns.count--;
		else
			mix(calls, hop->to);
		if (hop->to && !is_routine(hop))
			digest_stack(calls, NULL);
	}
	return 0;
}

static struct open_calls open_calls_of(const struct subject *subject, flow_hop_test *test)
{
	struct open_calls calls = { 0 };
	struct flow_sink sink = {
		.detail = FLOW_CALLS, .is_routine = test, .context = &calls, .hops = follow_calls, .event = digest_stack
	};
	struct flow_summary summary;
	struct ptbuf_error error;
	assert_int_equal(flow_decode(subject->trace, subject->spaces, &(struct flow_options){ .jobs = 1 }, &sink,
				     &summary, &error),
			 0);
	VEC_FREE(&calls.returns);
	return calls;
}

static void leaving_out_routine_calls_keeps_the_open_ones(void **state UNUSED)
{
	uint64_t left_out = 0;
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, FAST_FEATURES), 8 * INSTRUCTIONS, &run);
		open_run(&subject, &run);
		struct open_calls whole = open_calls_of(&subject, NULL), skimmed = open_calls_of(&subject, is_routine);
		if (skimmed.digest != whole.digest || skimmed.instructions != run.ips.count)
			fail_msg("seed %u: the open calls differ", seed);
		left_out += whole.hops - skimmed.hops;
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(left_out >= seed_count());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_fast_engine_follows_the_model_unaided),
		cmocka_unit_test(both_engines_follow_the_model_through_overflows_and_transactions),
		cmocka_unit_test(the_engines_agree_on_corrupt_traces),
		cmocka_unit_test(leaving_out_routine_calls_keeps_the_open_ones),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
