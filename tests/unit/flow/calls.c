/* SPDX-License-Identifier: MIT */
/* Generated programs and traces: each short cut for calls must give what the transfers do, one by one. */
#include "tests/unit/unit.h"

#include "tests/unit/flow/seeds.h"

/* A stack of return addresses, and a digest of it at each transfer that is not skippable and at each event. */
struct open_calls {
	VEC(uint64_t) returns;
	uint64_t instructions;
	uint64_t digest;
	uint64_t transfers;
};

static bool is_skippable(const struct flow_transfer *transfer)
{
	return transfer->from->branch == FLOW_RETURN || (transfer->from->branch != FLOW_FAR && transfer->to % 16);
}

static void mix(struct open_calls *calls, uint64_t value)
{
	calls->digest = calls->digest * 1000003 + value;
}

static int digest_stack(void *context, const struct flow_event *event)
{
	struct open_calls *calls = context;
	mix(calls, event ? event->time : 0);
	mix(calls, calls->instructions);
	VEC_FOREACH(address, &calls->returns)
		mix(calls, *address);
	return 0;
}

static int digest_run(void *context, const struct flow_run *run)
{
	mix(context, run->time);
	return 0;
}

static int follow_calls(void *context, const struct flow_transfer *transfers, size_t count)
{
	struct open_calls *calls = context;
	calls->transfers += count;
	for (const struct flow_transfer *transfer = transfers; transfer < transfers + count; transfer++) {
		enum flow_branch branch = transfer->branched ? transfer->from->branch : FLOW_NO_BRANCH;
		calls->instructions += transfer->instructions;
		if (!transfer->branched && !transfer->to)
			continue;
		if (branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL)
			assert_true(VEC_PUSH(&calls->returns, transfer->from->end));
		else if (branch != FLOW_RETURN && calls->returns.count)
			*VEC_LAST(&calls->returns) += transfer->to << 32; /* a jump leaves its mark on the frame */
		else if (calls->returns.count && (uint32_t)*VEC_LAST(&calls->returns) == transfer->to)
			calls->returns.count--;
		else
			mix(calls, transfer->to);
		if (transfer->to && !is_skippable(transfer))
			digest_stack(calls, NULL);
	}
	return 0;
}

static struct open_calls open_calls_of(const struct subject *subject, flow_transfer_test *test,
				       struct flow_options options)
{
	struct open_calls calls = { 0 };
	struct flow_sink sink = { .detail = FLOW_CALLS,
				  .is_skippable = test,
				  .context = &calls,
				  .run = digest_run,
				  .transfers = follow_calls,
				  .event = digest_stack };
	struct flow_summary summary;
	struct ptbuf_error error;
	assert_int_equal(flow_decode(subject->trace, subject->spaces, &options, &sink, &summary, &error), 0);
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
		struct open_calls whole = open_calls_of(&subject, NULL, (struct flow_options){ .jobs = 1 }),
				  shortened = open_calls_of(&subject, is_skippable, (struct flow_options){ .jobs = 1 });
		if (shortened.digest != whole.digest || shortened.instructions != run.ips.count)
			fail_msg("seed %u: the open calls differ", seed);
		left_out += whole.transfers - shortened.transfers;
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(left_out >= seed_count());
}

/* How a pass takes its calls. */
struct call_request {
	enum flow_call_form form;
	bool wants_time;
	struct flow_call_filter filter;
	struct flow_segment_set without_whole_calls;
	bool without_tallies;
	bool keeps;
};

/* A stack of calls, and a digest, in no order, of all that is known of each as it ends. */
struct ended_calls {
	struct call_request request;
	struct open_call {
		struct flow_call call;
		uint64_t return_address;
	} open[8 * INSTRUCTIONS];
	size_t depth; /* the first is no call */
	uint64_t time;
	uint32_t instructions;
	uint64_t digest;
	uint64_t whole_calls;
	uint64_t unlisted_calls;
	uint64_t segment;
	uint64_t segments_with_whole_calls; /* a bit for each of the first 64 */
};

static uint64_t scramble(uint64_t digest, uint64_t fact)
{
	return (digest ^ digest >> 29 ^ (fact + 1)) * 0x9e3779b97f4a7c15;
}

static void digest_sums(struct ended_calls *calls, uint32_t function, uint64_t ended, uint64_t instructions)
{
	if (!calls->request.without_tallies)
		calls->digest += scramble(1, function) * ended + scramble(2, function) * instructions;
}

static void digest_call(struct ended_calls *calls, const struct flow_call *call, size_t depth)
{
	digest_sums(calls, call->function, 1, 0);
	if (call->end_time - call->start_time < calls->request.filter.min_ns &&
	    call->end_instructions - call->start_instructions < calls->request.filter.min_instructions)
		return;

	const uint64_t facts[] = { call->function,
				   call->start_time,
				   call->end_time,
				   call->start_instructions,
				   call->end_instructions,
				   calls->request.filter.min_ns <= 1 && !calls->request.without_tallies
					   ? call->tail_calls
					   : call->tail_calls > 0,
				   depth };
	uint64_t digest = 0;
	for (size_t i = 0; i < ARRAY_LENGTH(facts); i++)
		digest = scramble(digest, facts[i]);
	calls->digest += digest;
}

/* `instructions` of `function` ran. Then its call ended, or another began, or both. */
static void follow_call(struct ended_calls *calls, uint32_t function, uint32_t instructions, bool ends, bool begins)
{
	struct flow_call *top = &calls->open[calls->depth].call;
	digest_sums(calls, function, 0, instructions);
	top->function = function;
	top->end_instructions = calls->instructions += instructions;
	top->end_time = calls->time;
	if (ends)
		digest_call(calls, top, calls->depth);
	if (begins)
		calls->open[calls->depth += !ends].call =
			(struct flow_call){ .start_time = calls->time,
					    .start_instructions = calls->instructions,
					    .tail_calls = (uint8_t)(ends ? MIN(top->tail_calls + 1, UINT8_MAX) : 0) };
}

static int end_calls(void *context, const struct flow_transfer *transfers, size_t count)
{
	struct ended_calls *calls = context;
	for (const struct flow_transfer *transfer = transfers; transfer < transfers + count; transfer++) {
		enum flow_branch branch = transfer->branched ? transfer->from->branch : FLOW_NO_BRANCH;
		bool is_call = branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL;
		follow_call(calls, transfer->from->function->index, transfer->instructions, !is_call,
			    branch != FLOW_RETURN);
		if (is_call)
			calls->open[calls->depth].return_address = transfer->from->end;
		else if (branch == FLOW_RETURN && calls->depth &&
			 calls->open[calls->depth].return_address == transfer->to)
			calls->depth--;
	}
	return 0;
}

static void end_briefs(struct ended_calls *calls, const struct flow_calls *whole)
{
	size_t depth = calls->depth;
	for (const struct flow_brief *brief = whole->briefs; brief < whole->briefs + whole->count; brief++) {
		assert_int_equal((uint8_t)(brief->level + brief->ends - whole->briefs->level), calls->depth - depth);
		follow_call(calls, brief->function, flow_brief_instructions(brief), brief->ends, brief->begins);
		calls->depth -= brief->ends && !brief->begins;
		calls->whole_calls += brief->ends;
	}
	assert_int_equal(calls->depth, depth);
}

static void end_timed_calls(struct ended_calls *calls, const struct flow_calls *whole)
{
	for (size_t i = 0; i < whole->count; i++) {
		struct flow_call call = whole->items[i];
		call.start_instructions += calls->instructions - whole->start_instructions;
		call.end_instructions += calls->instructions - whole->start_instructions;
		digest_call(calls, &call, calls->depth + call.depth);
	}
	digest_sums(calls, whole->from->function->index, 0, whole->own_instructions);
	calls->instructions += whole->instructions;
	calls->whole_calls += whole->count;
}

static int end_whole_calls(void *context, const struct flow_event *event)
{
	struct ended_calls *calls = context;
	const struct flow_calls *whole = event->calls;
	calls->time = event->time;
	for (size_t i = 0; event->type == FLOW_EVENT_TALLIES && i < whole->count; i++) {
		const struct flow_tally *tally = &whole->tallies[i];
		digest_sums(calls, tally->function, tally->unlisted_calls, tally->instructions);
		calls->unlisted_calls += tally->unlisted_calls;
	}
	if (event->type != FLOW_EVENT_CALLS)
		return 0;

	uint32_t end = calls->instructions + whole->instructions;
	(calls->request.form == FLOW_CALLS_BRIEF ? end_briefs : end_timed_calls)(calls, whole);
	assert_int_equal(calls->instructions, end);
	calls->segments_with_whole_calls |= calls->segment < 64 ? 1ULL << calls->segment : 0;
	return 0;
}

static int start_run(void *context, const struct flow_run *run)
{
	struct ended_calls *calls = context;
	calls->time = run->time;
	calls->segment = run->segment;
	return 0;
}

static struct ended_calls *ended_calls_of(const struct subject *subject, struct flow_options options,
					  const struct call_request *request)
{
	struct ended_calls *calls = calloc(1, sizeof(*calls));
	assert_non_null(calls);
	calls->request = *request;
	struct flow_sink sink = { .detail = FLOW_CALLS,
				  .wants_time = request->wants_time,
				  .is_skippable = is_skippable,
				  .call_form = request->form,
				  .call_filter = &request->filter,
				  .wants_tallies = !request->without_tallies,
				  .keep_filter = request->keeps ? &request->filter : NULL,
				  .without_whole_calls = request->without_whole_calls,
				  .context = calls,
				  .run = start_run,
				  .transfers = end_calls,
				  .event = end_whole_calls };
	struct flow_summary summary;
	struct ptbuf_error error;
	assert_int_equal(flow_decode(subject->trace, subject->spaces, &options, &sink, &summary, &error), 0);
	return calls;
}

static const struct flow_options by_libipt = { .engine = FLOW_ENGINE_LIBIPT, .jobs = 1 };

static void whole_calls_are_those_that_libipts_transfers_make(void **state UNUSED)
{
	static const struct call_request requests[] = {
		{ .form = FLOW_CALLS_BRIEF },
		{ .form = FLOW_CALLS_TIMED, .wants_time = true },
		{ .form = FLOW_CALLS_TIMED, .wants_time = true, .filter = { 1, UINT32_MAX } },
		{ .form = FLOW_CALLS_TIMED, .wants_time = true, .filter = { 2000, 40 } },
		{ .form = FLOW_CALLS_BRIEF, .wants_time = true },
	};
	uint64_t whole_calls[ARRAY_LENGTH(requests)] = { 0 }, unlisted_calls = 0;
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, FAST_FEATURES), 4 * INSTRUCTIONS, &run);
		open_run(&subject, &run);
		for (size_t i = 0; i < ARRAY_LENGTH(requests); i++) {
			struct flow_options options = options_of(seed);
			AUTO(freep) struct ended_calls *expected = ended_calls_of(&subject, by_libipt, &requests[i]);
			AUTO(freep) struct ended_calls *found = ended_calls_of(&subject, options, &requests[i]);
			if (found->digest != expected->digest || found->instructions != run.ips.count)
				fail_msg("seed %u, request %zu: the calls differ", seed, i);
			assert_int_equal(expected->whole_calls, 0);
			whole_calls[i] += found->whole_calls;
			unlisted_calls += found->unlisted_calls;
		}
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(whole_calls[0] >= 100 * seed_count() && whole_calls[1] == whole_calls[0]);
	assert_true(whole_calls[2] >= seed_count() && whole_calls[3] >= seed_count() && whole_calls[4] >= seed_count());
	assert_int_equal(whole_calls[2] + whole_calls[3] + unlisted_calls, 2 * whole_calls[0]);
	assert_true(unlisted_calls >= 100 * seed_count());
}

static void warm_engines_serve_passes_that_differ_in_time_and_whole_calls(void **state UNUSED)
{
	uint64_t whole_calls = 0;
	for (uint32_t seed = 1; seed <= seed_count(); seed += 3) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, FAST_FEATURES), 4 * INSTRUCTIONS, &run);
		open_run(&subject, &run);
		struct flow_options options = { .jobs = 1 + seed % 2, .cache = flow_cache_new() };
		assert_non_null(options.cache);

		for (unsigned pass = 0; pass < 3; pass++) {
			uint64_t bits = 0x5555555555555555ULL << pass;
			bool has[64];
			for (size_t i = 0; i < ARRAY_LENGTH(has); i++)
				has[i] = bits >> i & 1;
			struct call_request request = { .form = pass == 1 ? FLOW_CALLS_BRIEF : FLOW_CALLS_TIMED,
							.wants_time = pass != 1,
							.without_whole_calls = { has, ARRAY_LENGTH(has) } };
			AUTO(freep) struct ended_calls *expected = ended_calls_of(&subject, by_libipt, &request);
			AUTO(freep) struct ended_calls *found = ended_calls_of(&subject, options, &request);
			if (found->digest != expected->digest || found->segments_with_whole_calls & bits)
				fail_msg("seed %u, pass %u: the calls differ", seed, pass);
			whole_calls += found->whole_calls;
		}
		flow_cache_free(options.cache);
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(whole_calls >= 10 * seed_count());
}

/* A digest of the time at which each instruction was shown. */
struct timed_instructions {
	uint64_t time;
	uint64_t digest;
};

static int time_run(void *context, const struct flow_run *run)
{
	((struct timed_instructions *)context)->time = run->time;
	return 0;
}

static int time_event(void *context, const struct flow_event *event)
{
	((struct timed_instructions *)context)->time = event->time;
	return 0;
}

static int time_transfers(void *context, const struct flow_transfer *transfers, size_t count)
{
	struct timed_instructions *timed = context;
	for (size_t i = 0; i < count; i++)
		timed->digest += scramble(1, timed->time) * transfers[i].instructions;
	return 0;
}

static uint64_t timed_instructions_of(const struct subject *subject, struct flow_options options)
{
	struct timed_instructions timed = { 0 };
	struct flow_sink sink = { .detail = FLOW_CALLS,
				  .wants_time = true,
				  .is_skippable = is_skippable,
				  .context = &timed,
				  .run = time_run,
				  .event = time_event,
				  .transfers = time_transfers };
	struct flow_summary summary;
	struct ptbuf_error error;
	assert_int_equal(flow_decode(subject->trace, subject->spaces, &options, &sink, &summary, &error), 0);
	return timed.digest;
}

static void kept_results_stand_for_a_decode_only_where_they_hold_enough(void **state UNUSED)
{
	uint64_t kept_calls = 0, decoded_calls = 0;
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, seed % 4 ? FAST_FEATURES : ALL_FEATURES), 2 * INSTRUCTIONS, &run);
		open_run(&subject, &run);
		struct flow_options fresh = { .jobs = 1 + seed % 2 }, options = fresh;
		assert_non_null(options.cache = flow_cache_new());
		struct call_request request = {
			.form = FLOW_CALLS_TIMED, .wants_time = true, .filter = { 1000, 30 }, .keeps = true
		};
		free(ended_calls_of(&subject, options, &request));

		if (open_calls_of(&subject, is_skippable, options).digest !=
		    open_calls_of(&subject, NULL, fresh).digest)
			fail_msg("seed %u: the open calls differ", seed);
		if (timed_instructions_of(&subject, options) != timed_instructions_of(&subject, by_libipt))
			fail_msg("seed %u: the times differ", seed);

		/* Only the first can be served, and it then lists more calls than were asked for. */
		static const struct flow_call_filter filters[] = { { 4000, 90 }, { 1, 30 }, { 1000, 5 } };
		for (size_t i = 0; i < ARRAY_LENGTH(filters); i++) {
			request = (struct call_request){ .form = FLOW_CALLS_TIMED,
							 .wants_time = true,
							 .filter = filters[i],
							 .without_tallies = true };
			AUTO(freep) struct ended_calls *expected = ended_calls_of(&subject, fresh, &request);
			AUTO(freep) struct ended_calls *found = ended_calls_of(&subject, options, &request);
			if (found->digest != expected->digest || found->instructions != run.ips.count)
				fail_msg("seed %u, filter %zu: the calls differ", seed, i);
			kept_calls += found->whole_calls;
			decoded_calls += expected->whole_calls;
		}
		flow_cache_free(options.cache);
		subject_close(&subject);
		machine_run_free(&run);
	}
	assert_true(kept_calls >= decoded_calls + seed_count());
}

static int digest_count(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	uint64_t *digest = context, ip = block->ip;
	for (unsigned i = 0; i < block->instructions; ip += block->sizes[i++])
		*digest += scramble(1, ip) * executed;
	*digest += scramble(2, block->end) * taken;
	return 0;
}

static void counts_are_the_same_beside_calls(void **state UNUSED)
{
	for (uint32_t seed = 1; seed <= seed_count(); seed++) {
		struct machine_run run;
		struct subject subject;
		machine_run(seed, features_of(seed, seed % 4 ? FAST_FEATURES : ALL_FEATURES), 2 * INSTRUCTIONS, &run);
		open_run(&subject, &run);

		uint64_t expected = 0, found = 0;
		struct flow_summary summary;
		struct ptbuf_error error;
		struct flow_sink sink = { .detail = FLOW_COUNTS, .context = &expected, .count = digest_count };
		assert_int_equal(flow_decode(subject.trace, subject.spaces, &by_libipt, &sink, &summary, &error), 0);
		sink = (struct flow_sink){ .detail = FLOW_CALLS,
					   .wants_counts = true,
					   .wants_time = true,
					   .is_skippable = is_skippable,
					   .call_form = FLOW_CALLS_TIMED,
					   .context = &found,
					   .count = digest_count };
		struct flow_options options = { .jobs = 1 + seed % 3 };
		assert_int_equal(flow_decode(subject.trace, subject.spaces, &options, &sink, &summary, &error), 0);
		if (!expected || found != expected)
			fail_msg("seed %u: the counts differ", seed);
		subject_close(&subject);
		machine_run_free(&run);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(leaving_out_routine_calls_keeps_the_open_ones),
		cmocka_unit_test(whole_calls_are_those_that_libipts_transfers_make),
		cmocka_unit_test(warm_engines_serve_passes_that_differ_in_time_and_whole_calls),
		cmocka_unit_test(kept_results_stand_for_a_decode_only_where_they_hold_enough),
		cmocka_unit_test(counts_are_the_same_beside_calls),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
