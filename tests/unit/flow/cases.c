/* SPDX-License-Identifier: MIT */
/* Small traces with a known flow, each for one thing that a decoder can get wrong. */
#include "tests/unit/unit.h"

#include <intel-pt.h>
#include <string.h>

#include "tests/unit/flow/harness.h"

enum {
	BASE = 0x1000,
	UNMAPPED = 0x9000
};

#define CODE(...) ((struct code){ (const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }), BASE })
#define NOP 0x90
#define RET 0xc3
#define JZ_NEXT 0x74, 0x00
#define JMP_RAX 0xff, 0xe0
#define CALL(distance) 0xe8, (distance), 0, 0, 0
#define CALL_RAX 0xff, 0xd0
#define SYSCALL 0x0f, 0x05

/* Takes offsets from BASE. */
#define ASSERT_FLOW(fixture, ...) \
	assert_flow(fixture, (const uint64_t[]){ __VA_ARGS__ }, ARRAY_LENGTH(((const uint64_t[]){ __VA_ARGS__ })))

struct fixture {
	struct encoder packets;
	struct trace_pt_setup setup;
	struct subject subject;
	struct seen seen;
};

static int set_up(void **state)
{
	*state = calloc(1, sizeof(struct fixture));
	return *state ? 0 : -1;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;
	VEC_FREE(&fixture->packets.bytes);
	seen_free(&fixture->seen);
	subject_close(&fixture->subject);
	free(fixture);
	return 0;
}

/* Starts the trace at BASE. */
static struct encoder *begin(struct fixture *fixture)
{
	put_psb(&fixture->packets, 64, BASE);
	return &fixture->packets;
}

static void end_at(struct encoder *out, uint64_t offset)
{
	put_address(out, FUP, BASE + offset);
	PUT(out, TIP_PGD);
}

static void decode(struct fixture *fixture, struct code code)
{
	subject_open(&fixture->subject, &fixture->packets, &code, 1);
	*trace_pt_setup(fixture->subject.trace) = fixture->setup;
	subject_decode(&fixture->subject, FLOW_BLOCKS, (struct flow_options){ .jobs = 1 }, &fixture->seen);
}

static void assert_flow(const struct fixture *fixture, const uint64_t *offsets, size_t count)
{
	for (size_t i = 0; i < MIN(count, fixture->seen.ips.count); i++)
		assert_int_equal(fixture->seen.ips.items[i], BASE + offsets[i]);
	assert_int_equal(fixture->seen.ips.count, count);
}

static const struct seen_event *only_gap(const struct fixture *fixture, enum flow_gap_cause cause)
{
	assert_int_equal(fixture->seen.summary.gaps, 1);
	const struct seen_event *gap = seen_event(&fixture->seen, FLOW_EVENT_GAP);
	assert_int_equal(gap->gap.cause, cause);
	return gap;
}

/* `expected` has each CPU record and interruption after the number of instructions before it. */
static void assert_events(const struct fixture *fixture, const char *expected)
{
	char text[512] = "";
	VEC_FOREACH(entry, &fixture->seen.events)
		if (entry->event.type == FLOW_EVENT_CPU_RECORD || entry->event.type == FLOW_EVENT_INTERRUPTED)
			snprintf(text + strlen(text), sizeof(text) - strlen(text), "%zu %s; ",
				 entry->after_instructions, *entry->cpu_record ? entry->cpu_record : "stop");
	assert_string_equal(text, expected);
}

static void an_interrupt_cuts_a_block(void **state)
{
	end_at(begin(*state), 2);
	decode(*state, CODE(NOP, NOP, NOP, RET));
	ASSERT_FLOW(*state, 0, 1);
}

/* The fast engine reads both TNTs before it finds that the jump needs a TIP. */
static void put_tip_after_two_tnts(struct encoder *out, unsigned first_count, unsigned second_count)
{
	put_tnt(out, 0, first_count);
	put_tnt(out, 0, second_count);
	put_address(out, TIP, BASE + 6);
	end_at(out, 10);
}
#define BRANCHES_AROUND_A_JUMP CODE(JZ_NEXT, JZ_NEXT, JMP_RAX, JZ_NEXT, JZ_NEXT, RET)

static void a_tip_may_be_deferred_behind_one_tnt(void **state)
{
	put_tip_after_two_tnts(begin(*state), 1, 3);
	decode(*state, BRANCHES_AROUND_A_JUMP);
	ASSERT_FLOW(*state, 0, 2, 4, 6, 8);
	assert_int_equal(((struct fixture *)*state)->seen.summary.libipt_segments, 0);
}

static void a_tip_is_never_deferred_behind_two(void **state)
{
	put_tip_after_two_tnts(begin(*state), 3, 1);
	decode(*state, BRANCHES_AROUND_A_JUMP);
	/* No CPU writes this, so the fast engine leaves it to libipt. That reads the two TNTs as one from 2.1 on. */
	assert_int_equal(((struct fixture *)*state)->seen.summary.libipt_segments, 1);
	if (LIBIPT_VERSION >= 0x201)
		ASSERT_FLOW(*state, 0, 2, 4, 6, 8);
	else
		only_gap(*state, FLOW_GAP_BAD_TRACE);
}

static void no_instruction_is_reported_twice_at_a_psb(void **state)
{
	struct encoder *out = begin(*state);
	put_psb(out, 64, BASE + 1);
	put_psb(out, 64, BASE + 1);
	end_at(out, 3);
	decode(*state, CODE(NOP, NOP, NOP, RET));
	ASSERT_FLOW(*state, 0, 1, 2);
}

static void nothing_is_claimed_past_the_last_packet(void **state)
{
	put_address(begin(*state), TIP, BASE + 2);
	decode(*state, CODE(JMP_RAX, NOP, NOP, RET));
	ASSERT_FLOW(*state, 0);
}

static void an_overflow_may_end_at_a_psb(void **state)
{
	struct encoder *out = begin(*state);
	PUT(out, 0x02, 0xf3);
	put_psb(out, 64, BASE + 1);
	end_at(out, 2);
	decode(*state, CODE(NOP, NOP, NOP, RET));
	ASSERT_FLOW(*state, 1);
	only_gap(*state, FLOW_GAP_OVERFLOW);
}

static void put_overflow_then_psb(struct encoder *out, uint64_t psb_ip)
{
	PUT(out, 0x02, 0xf3);
	put_psb(out, 64, psb_ip);
	put_address(out, FUP, BASE + 1);
	put_tnt(out, 1, 1);
	end_at(out, 4);
}

static void a_psb_may_come_before_the_fup_that_ends_an_overflow(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	put_overflow_then_psb(out, 0);
	put_address(out, TIP_PGE, BASE);
	put_overflow_then_psb(out, BASE + 1);
	decode(fixture, CODE(NOP, JZ_NEXT, NOP, RET));
	ASSERT_FLOW(fixture, 1, 3, 1, 3);
	assert_int_equal(fixture->seen.summary.gaps, 2);
}

/* 0: call 7; nop; nop. 7: call 13; nop. 13: ret, which goes to 14 as a retpoline's does. 14: jz; ret. */
#define RETPOLINE CODE(0xe8, 2, 0, 0, 0, NOP, NOP, 0xe8, 1, 0, 0, 0, NOP, RET, JZ_NEXT, RET)

static void an_uncompressed_return_pops_the_stack_too(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	put_address(out, TIP, BASE + 14);
	put_tnt(out, 1, 2);
	end_at(out, 6);
	decode(fixture, RETPOLINE);
	ASSERT_FLOW(fixture, 0, 7, 13, 14, 16, 5);
	assert_int_equal(fixture->seen.summary.disputed_returns, 1);
	assert_int_equal(fixture->seen.summary.gaps + fixture->seen.summary.libipt_segments, 0);
}

static void a_return_with_nothing_left_to_pop_is_a_gap(void **state)
{
	struct encoder *out = begin(*state);
	put_address(out, TIP, BASE + 13);
	put_address(out, TIP, BASE + 13);
	put_tnt(out, 1, 1);
	decode(*state, RETPOLINE);
	ASSERT_FLOW(*state, 0, 7, 13, 13, 13);
	only_gap(*state, FLOW_GAP_BAD_TRACE);
}

static void a_jump_out_of_a_filter_needs_no_address(void **state)
{
	struct fixture *fixture = *state;
	fixture->setup.address_ranges[1] = (struct trace_address_range){ 1, BASE, BASE + 5 };
	struct encoder *out = begin(fixture);
	PUT(out, TIP_PGD);
	put_address(out, TIP_PGE, BASE + 4);
	PUT(out, TIP_PGD);
	decode(fixture, CODE(0xeb, 0, 0xeb, 2, SYSCALL, NOP, SYSCALL));
	ASSERT_FLOW(fixture, 0, 2, 4);
	assert_int_equal(seen_event(&fixture->seen, FLOW_EVENT_DISABLED)->event.ip, BASE + 6);
	assert_int_equal(fixture->seen.summary.gaps + fixture->seen.summary.libipt_segments, 0);
}

/* Missing code comes back to a conditional branch at 3, by a TIP that follows `bit_count` bits. */
static void put_tip_out_of_missing_code(struct encoder *out, unsigned bit_count)
{
	put_address(out, TIP, UNMAPPED);
	put_tnt(out, 0, bit_count);
	put_address(out, TIP, BASE + 2);
	put_tnt(out, 0, 1);
	put_address(out, TIP, BASE + 7);
	end_at(out, 8);
}
#define BRANCH_AFTER_A_CALL CODE(CALL_RAX, NOP, JZ_NEXT, JMP_RAX, NOP, RET)

static void bits_that_may_be_due_after_a_deferred_tip_are_a_gap(void **state)
{
	struct fixture *fixture = *state;
	put_tip_out_of_missing_code(begin(fixture), 6);
	decode(fixture, BRANCH_AFTER_A_CALL);
	ASSERT_FLOW(fixture, 0, 2, 3, 7);
	assert_int_equal(fixture->seen.summary.gaps, 2);
}

static void a_tnt_that_a_tip_forced_out_has_no_such_bits(void **state)
{
	put_tip_out_of_missing_code(begin(*state), 5);
	decode(*state, BRANCH_AFTER_A_CALL);
	ASSERT_FLOW(*state, 0, 2, 3, 5, 7);
	only_gap(*state, FLOW_GAP_MISSING_CODE);
}

static void software_defers_no_tip(void **state)
{
	((struct fixture *)*state)->setup.never_defers_tips = true;
	put_tip_out_of_missing_code(begin(*state), 6);
	decode(*state, BRANCH_AFTER_A_CALL);
	ASSERT_FLOW(*state, 0, 2, 3, 5, 7);
	only_gap(*state, FLOW_GAP_MISSING_CODE);
}

static void a_trace_may_end_within_an_interrupt_in_missing_code(void **state)
{
	struct encoder *out = begin(*state);
	put_address(out, TIP, UNMAPPED);
	put_address(out, FUP, UNMAPPED + 8);
	decode(*state, CODE(JMP_RAX));
	ASSERT_FLOW(*state, 0);
}

static void a_header_with_two_addresses_is_invalid(void **state)
{
	struct encoder *out = begin(*state);
	out->bytes.count -= 2;
	put_address(out, FUP, BASE + 1);
	PUT(out, 0x02, 0x23);
	put_address(out, TIP_PGE, BASE);
	end_at(out, 1);
	decode(*state, CODE(NOP, NOP, RET));
	assert_int_equal(((struct fixture *)*state)->seen.summary.libipt_segments, 1);
}

static void an_overflow_in_missing_code_is_a_gap_of_its_own(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	put_address(out, TIP, UNMAPPED);
	put_tnt(out, 5, 3);
	PUT(out, 0x02, 0xf3);
	out->last_ip = ~0ULL;
	put_address(out, FUP, BASE + 2);
	end_at(out, 3);
	decode(fixture, CODE(CALL_RAX, NOP, RET));
	ASSERT_FLOW(fixture, 0, 2);
	assert_int_equal(fixture->seen.summary.gaps, 2);
}

static void a_payload_that_ends_like_a_psb_does_not_move_it(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	put_address(out, TIP, 0x8202);
	put_psb(out, 64, 0x8202);
	put_address(out, FUP, 0x8202);
	put_address(out, TIP, BASE + 2);
	end_at(out, 3);
	decode(fixture, CODE(JMP_RAX, NOP, RET));
	ASSERT_FLOW(fixture, 0, 2);
	assert_int_equal(fixture->seen.summary.gaps, 0);
}

static void decoding_resumes_at_the_next_known_address(void **state)
{
	struct encoder *out = begin(*state);
	put_address(out, TIP, UNMAPPED);
	put_tnt(out, 5, 3);
	put_address(out, TIP, UNMAPPED + 1);
	put_address(out, TIP, BASE + 2);
	end_at(out, 4);
	decode(*state, CODE(CALL_RAX, NOP, NOP, RET));
	ASSERT_FLOW(*state, 0, 2, 3);

	const struct seen_event *gap = only_gap(*state, FLOW_GAP_MISSING_CODE);
	assert_int_equal(gap->event.ip, UNMAPPED);
	assert_int_equal(gap->after_instructions, 1);
	assert_int_equal(gap->gap.bytes, 7);
}

static void a_trace_that_does_not_fit_is_skipped_to_the_next_psb(void **state)
{
	struct encoder *out = begin(*state);
	put_tnt(out, 0, 1); /* a return is never "not taken" */
	put_address(out, TIP, BASE);
	put_psb(out, 64, BASE + 2);
	end_at(out, 3);
	decode(*state, CODE(NOP, RET, NOP, RET));
	ASSERT_FLOW(*state, 0, 1, 2);
	only_gap(*state, FLOW_GAP_BAD_TRACE);
}

static void a_loop_that_uses_no_trace_ends(void **state)
{
	put_tnt(begin(*state), 1, 1);
	decode(*state, CODE(0xeb, 0xfe));
	only_gap(*state, FLOW_GAP_BAD_TRACE);
}

static void returns_beyond_the_cpus_stack_are_an_error(void **state)
{
	/* jz past the call; call to the start; ret */
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	for (int i = 0; i < 70; i++)
		put_tnt(out, 0, 1);
	for (int i = 0; i <= 70; i++)
		put_tnt(out, 1, 1);
	decode(fixture, CODE(0x74, 0x05, 0xe8, 0xf9, 0xff, 0xff, 0xff, RET));
	assert_int_equal(only_gap(fixture, FLOW_GAP_BAD_TRACE)->after_instructions, 2 * 70 + 1 + 64 + 1);
}

/* The second time round the edges are known, and the first branch that uses a bit is too deep for a transition. */
static void a_transition_that_goes_part_of_the_way_keeps_its_return_addresses(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	for (unsigned taken = 0; taken < 2; taken++) {
		put_tnt(out, 0x3e | taken, 6);
		put_tnt(out, 1, 1);
		put_address(out, TIP, BASE);
	}
	end_at(out, 0);
	decode(fixture,
	       CODE(CALL(2), JMP_RAX, CALL(8), CALL(21), JZ_NEXT, RET, CALL(1), RET, CALL(1), RET, CALL(1), RET, RET));
#define ONE_ROUND 0, 7, 20, 26, 32, 38, 37, 31, 25, 12, 38, 17, 19, 5
	ASSERT_FLOW(fixture, ONE_ROUND, ONE_ROUND);
	assert_int_equal(fixture->seen.summary.libipt_segments, 0);
}

static void a_call_may_return_into_the_next_mapping(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	for (unsigned taken = 0; taken < 2; taken++) {
		put_tnt(out, taken << 1 | 1, 2);
		put_address(out, TIP, BASE);
	}
	end_at(out, 0);

	/* jmp to the call; jz next; ret; call to the jz */
	struct code codes[] = { CODE(0xeb, 0x03, JZ_NEXT, RET, 0xe8, 0xf8, 0xff, 0xff, 0xff), CODE(NOP, JMP_RAX) };
	codes[1].address += codes[0].size;
	subject_open(&fixture->subject, out, codes, ARRAY_LENGTH(codes));
	subject_decode(&fixture->subject, FLOW_BLOCKS, (struct flow_options){ .jobs = 1 }, &fixture->seen);
	ASSERT_FLOW(fixture, 0, 5, 2, 4, 10, 11, 0, 5, 2, 4, 10, 11);
	assert_int_equal(fixture->seen.summary.libipt_segments, 0);
}

/* A loop of `length` instructions, for more than a burst in each of enough segments for a vector loop. */
static void count_long_loop(struct fixture *fixture, int32_t length)
{
	enum {
		SEGMENTS = 4,
		TNTS = 50,
		JZ_SIZE = 6
	};
	uint8_t bytes[4096];
	int32_t size = length - 1 + JZ_SIZE;
	memset(bytes, NOP, sizeof(bytes));
	memcpy(mempcpy(bytes + length - 1, "\x0f\x84", 2), &(int32_t){ -size }, sizeof(size));
	for (int segment = 0; segment < SEGMENTS; segment++) {
		struct encoder *out = begin(fixture);
		for (int i = 0; i < TNTS; i++)
			put_tnt(out, 0x3f, 6);
	}
	end_at(&fixture->packets, 0);

	subject_open(&fixture->subject, &fixture->packets, &(struct code){ bytes, (size_t)size, BASE }, 1);
	for (enum flow_detail detail = FLOW_TOTALS; detail <= FLOW_CALLS; detail++) {
		struct seen seen;
		subject_decode(&fixture->subject, detail, (struct flow_options){ .jobs = 1 }, &seen);
		assert_int_equal(seen.summary.instructions, SEGMENTS * TNTS * 6 * length);
		assert_int_equal(seen.summary.libipt_segments, 0);
		seen_free(&seen);
	}
}

static void a_transition_may_pass_48_full_blocks(void **state)
{
	count_long_loop(*state, 48 * 64);
}

static void a_branch_may_lie_beyond_the_longest_transition(void **state)
{
	count_long_loop(*state, 48 * 64 + 1);
}

static void an_apx_instruction_is_a_named_gap(void **state)
{
	struct encoder *out = begin(*state);
	put_address(out, TIP, BASE + 7);
	end_at(out, 8);
	decode(*state, CODE(NOP, 0xd5, 0x10, 0x01, 0xc0, JMP_RAX, NOP, RET));
	ASSERT_FLOW(*state, 0, 7);
	assert_string_equal(only_gap(*state, FLOW_GAP_UNKNOWN_INSTRUCTION)->gap.reason, "an APX instruction");
}

static void eretu_is_a_far_return(void **state)
{
	struct encoder *out = begin(*state);
	put_address(out, TIP, BASE + 5);
	end_at(out, 6);
	decode(*state, CODE(0xf3, 0x0f, 0x01, 0xca, NOP, NOP, RET));
	ASSERT_FLOW(*state, 0, 5);
}

static void event_trace_leaves_the_flow_alone(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	PUT(out, 0x99, 0x05); /* the interrupt flag was set */
	put_address(out, FUP, BASE + 1);
	PUT(out, 0x02, 0x53, 0x00, 8, 0, 0, 0, 0, 0, 0, 0, 0x02, 0x13, 0x81, 14); /* a page fault */
	put_address(out, FUP, BASE + 2);
	put_address(out, TIP, BASE + 4);
	PUT(out, 0x02, 0x13, 0x82, 0); /* its IRET */
	put_address(out, FUP, BASE + 4);
	put_address(out, TIP, BASE + 2);
	end_at(out, 3);
	decode(fixture, CODE(NOP, NOP, NOP, RET, 0x48, 0xcf));
	ASSERT_FLOW(fixture, 0, 1, 4, 2);
	assert_events(fixture,
		      "1 interrupt-flag set=1; 2 interrupt fault_address=8 vector=14; 2 stop; 2 iret; 4 stop; ");
	assert_int_equal(fixture->seen.summary.gaps + fixture->seen.summary.libipt_segments, 0);
}

static void a_triggers_fup_still_sets_the_last_address(void **state)
{
	struct encoder *out = &((struct fixture *)*state)->packets;
	put_psb(out, 64, 0x70000000);
	put_address(out, FUP, 0x70000000);
	put_address(out, TIP, BASE);
	put_address(out, FUP, BASE);
	put_address(out, TIP_PGD, 0x70000000);
	PUT(out, 0xd9, 0xc0, 0x01, 0x02, 0x00);
	put_address(out, FUP, BASE);
	put_address(out, TIP_PGE, BASE + 1);
	end_at(out, 2);
	decode(*state, CODE(NOP, NOP, RET));
	ASSERT_FLOW(*state, 1);
}

static void power_packets_leave_the_flow_alone(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	PUT(out, 0x02, 0xc2, 1, 0, 0, 0, 0, 0, 0, 0, 0x02, 0x22, 0x00, 0x10, 0x02, 0xe2);
	put_address(out, FUP, BASE + 1);
	PUT(out, 0x02, 0xa2, 0x11, 1, 0, 0, 0);
	end_at(out, 2);
	decode(fixture, CODE(NOP, NOP, RET));
	ASSERT_FLOW(fixture, 0, 1);
	assert_int_equal(fixture->seen.summary.gaps, 0);
}

static void put_pebs(struct encoder *out, uint8_t counters)
{
	PUT(out, 0x02, 0x63, 0x84, 1 << 3 | 4, counters, 0, 0, 0, 0x02, 0x33);
}

static void a_record_with_no_address_follows_the_branch_before_it(void **state)
{
	struct encoder *out = begin(*state);
	put_tnt(out, 3, 2);
	put_pebs(out, 1);
	put_tnt(out, 0, 1);
	end_at(out, 3);
	put_pebs(out, 2);
	put_address(out, TIP_PGE, BASE + 3);
	end_at(out, 4);
	decode(*state, CODE(NOP, 0x75, 0xfd, NOP, RET));
	ASSERT_FLOW(*state, 0, 1, 0, 1, 0, 1, 3);
	assert_events(*state, "4 pebs counters=1; 6 stop; 6 pebs counters=2; 7 stop; ");
}

static void an_overflow_discards_half_a_record(void **state)
{
	struct encoder *out = begin(*state);
	PUT(out, 0x02, 0x63, 0x85, 4, 9, 0, 0, 0, 0x02, 0xf3);
	put_pebs(out, 1);
	out->last_ip = ~0ULL;
	put_address(out, TIP_PGE, BASE);
	end_at(out, 1);
	decode(*state, CODE(NOP, RET));
	assert_events(*state, "0 pebs counters=1; 1 stop; ");
}

static void calls_outlast_a_gap_that_ends_where_it_began(void **state)
{
	/* Two calls deep, an interrupt goes to missing code. The last TIP is compressed against the one that came back.
	 */
	struct encoder *out = begin(*state);
	put_address(out, FUP, BASE + 14);
	put_address(out, TIP, UNMAPPED);
	put_tnt(out, 0, 3);
	put_address(out, TIP, BASE + 14);
	put_tnt(out, 3, 2);
	put_address(out, TIP, BASE + 7);
	end_at(out, 8);
	decode(*state, CODE(0xe8, 3, 0, 0, 0, JMP_RAX, NOP, 0xe8, 1, 0, 0, 0, RET, NOP, RET));
	ASSERT_FLOW(*state, 0, 8, 14, 15, 13, 5, 7);
	only_gap(*state, FLOW_GAP_MISSING_CODE);
}

static void a_cpu_newer_than_libipt_gets_its_errata(void **state)
{
	/* APL11 on a Meteor Lake: a stray TIP.PGD after an overflow. */
	struct fixture *fixture = *state;
	fixture->setup = (struct trace_pt_setup){ .cpu_family = 6, .cpu_model = 0xaa };
	struct encoder *out = begin(fixture);
	PUT(out, 0x02, 0xf3, TIP_PGD);
	out->last_ip = ~0ULL;
	put_address(out, TIP_PGE, BASE + 1);
	end_at(out, 2);
	decode(fixture, CODE(NOP, NOP, RET));
	ASSERT_FLOW(fixture, 1);
	only_gap(fixture, FLOW_GAP_OVERFLOW);
}

static void a_ptwrite_comes_after_its_instruction(void **state)
{
	struct fixture *fixture = *state;
	struct encoder *out = begin(fixture);
	PUT(out, 0x02, 0x12, 0x78, 0x56, 0x34, 0x12);
	PUT(out, TIP_PGD);
	decode(fixture, CODE(NOP, 0xf3, 0x0f, 0xae, 0xe0, NOP, SYSCALL));
	ASSERT_FLOW(fixture, 0, 1, 5, 6);
	const struct seen_event *written = seen_event(&fixture->seen, FLOW_EVENT_PTWRITE);
	assert_int_equal(written->event.value, 0x12345678);
	assert_int_equal(written->after_instructions, 2);
}

static void time_follows_tsc_mtc_and_cyc(void **state)
{
	struct fixture *fixture = *state;
	fixture->setup = (struct trace_pt_setup){ .has_time = true,
						  .time_mult = 1,
						  .tsc_ctc_numerator = 100,
						  .tsc_ctc_denominator = 1,
						  .mtc_period = 3,
						  .max_nonturbo_ratio = 20 };
	struct encoder *out = begin(fixture);
	put_tsc(out, 1000000);
	PUT(out, 0x02, 0x73, 0xfe, 0x07, 0, 30, 0); /* crystal 0x7fe, 30 ticks ago */
	PUT(out, 0x02, 0x03, 40, 0);                /* twice the nominal speed */
	PUT(out, 0x59, 0x01);                       /* crystal 0x808, after a wrap */
	PUT(out, 20 << 3 | 3);
	put_address(out, TIP, BASE + 2);
	end_at(out, 3);
	decode(fixture, CODE(JMP_RAX, NOP, RET));
	assert_int_equal(seen_event(&fixture->seen, FLOW_EVENT_INTERRUPTED)->event.time,
			 1000000 - 30 + 10 * 100 + 20 / 2);
}

static void an_mtc_that_repeats_its_count_is_256_periods_later(void **state)
{
	struct fixture *fixture = *state;
	fixture->setup = (struct trace_pt_setup){
		.has_time = true, .time_mult = 1, .tsc_ctc_numerator = 100, .tsc_ctc_denominator = 1, .mtc_period = 3
	};
	struct encoder *out = begin(fixture);
	put_tsc(out, 1000000);
	PUT(out, 0x02, 0x73, 0x08, 0, 0, 0, 0); /* the start of period 1 */
	PUT(out, 0x59, 0x01, 0x59, 0x02, 0x59, 0x02);
	put_address(out, TIP, BASE + 2);
	end_at(out, 3);
	decode(fixture, CODE(JMP_RAX, NOP, RET));
	assert_int_equal(seen_event(&fixture->seen, FLOW_EVENT_INTERRUPTED)->event.time, 1000000 + 257 * 8 * 100);
}

static void a_senseless_clock_leaves_the_flow_alone(void **state)
{
	struct encoder *out = begin(*state);
	PUT(out, 0x02, 0x73, 0xfe, 0x07, 0, 30, 0); /* a TMA with no TSC */
	put_tsc(out, 1000000);
	PUT(out, 0x02, 0x73, 0xfe, 0x07, 1, 30, 0xf0); /* one with reserved bits */
	PUT(out, 0x02, 0x03, 0, 0);                    /* a core that stands still */
	put_address(out, TIP, BASE + 2);
	end_at(out, 3);
	decode(*state, CODE(JMP_RAX, NOP, RET));
	ASSERT_FLOW(*state, 0, 2);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(an_interrupt_cuts_a_block),
		CASE(a_tip_may_be_deferred_behind_one_tnt),
		CASE(a_tip_is_never_deferred_behind_two),
		CASE(no_instruction_is_reported_twice_at_a_psb),
		CASE(nothing_is_claimed_past_the_last_packet),
		CASE(an_overflow_may_end_at_a_psb),
		CASE(a_psb_may_come_before_the_fup_that_ends_an_overflow),
		CASE(an_uncompressed_return_pops_the_stack_too),
		CASE(a_return_with_nothing_left_to_pop_is_a_gap),
		CASE(a_jump_out_of_a_filter_needs_no_address),
		CASE(bits_that_may_be_due_after_a_deferred_tip_are_a_gap),
		CASE(a_tnt_that_a_tip_forced_out_has_no_such_bits),
		CASE(software_defers_no_tip),
		CASE(a_trace_may_end_within_an_interrupt_in_missing_code),
		CASE(a_header_with_two_addresses_is_invalid),
		CASE(an_overflow_in_missing_code_is_a_gap_of_its_own),
		CASE(a_payload_that_ends_like_a_psb_does_not_move_it),
		CASE(decoding_resumes_at_the_next_known_address),
		CASE(a_trace_that_does_not_fit_is_skipped_to_the_next_psb),
		CASE(a_loop_that_uses_no_trace_ends),
		CASE(returns_beyond_the_cpus_stack_are_an_error),
		CASE(a_transition_that_goes_part_of_the_way_keeps_its_return_addresses),
		CASE(a_call_may_return_into_the_next_mapping),
		CASE(a_transition_may_pass_48_full_blocks),
		CASE(a_branch_may_lie_beyond_the_longest_transition),
		CASE(an_apx_instruction_is_a_named_gap),
		CASE(eretu_is_a_far_return),
		CASE(event_trace_leaves_the_flow_alone),
		CASE(a_triggers_fup_still_sets_the_last_address),
		CASE(power_packets_leave_the_flow_alone),
		CASE(a_record_with_no_address_follows_the_branch_before_it),
		CASE(an_overflow_discards_half_a_record),
		CASE(calls_outlast_a_gap_that_ends_where_it_began),
		CASE(a_cpu_newer_than_libipt_gets_its_errata),
		CASE(a_ptwrite_comes_after_its_instruction),
		CASE(time_follows_tsc_mtc_and_cyc),
		CASE(an_mtc_that_repeats_its_count_is_256_periods_later),
		CASE(a_senseless_clock_leaves_the_flow_alone),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
