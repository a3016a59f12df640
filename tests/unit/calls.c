/* SPDX-License-Identifier: MIT */
/*
 * Call stacks from made-up packets over the small functions below, which never run. Each expected log is worked out
 * from their code: +F when a frame begins, and when it ends -F (returned) or ~F (replaced by a tail call), both with
 * its own instructions, or !F (lost).
 */
#include "tests/unit/unit.h"

#include <inttypes.h>

#include "ptdecode/calls/stack.h"
#include "tests/unit/flow/harness.h"

#define FUNCTION(name, code) \
	".globl " #name "\n.type " #name ", @function\n" #name ": " code "\n.size " #name ", . - " #name "\n"

/* clang-format off */
__asm__(".pushsection .text\n"
	FUNCTION(outer, "call middle; call tail; ret")
	FUNCTION(middle, "call leaf; ret")
	FUNCTION(tail, "jmp leaf")
	FUNCTION(leaf, "jz 1f; 1: ret")
	FUNCTION(catcher, "call ____setjmp; call thrower; ret")
	FUNCTION(thrower, "call longjmp_here; ret")
	FUNCTION(____setjmp, "ret")
	FUNCTION(longjmp_here, "jmp *%rax")
	".popsection");
/* clang-format on */

extern const char outer[], middle[], leaf[], catcher[];
extern const char executable_start[] __asm__("__executable_start");

enum {
	CALL_SIZE = 5,
	JZ_SIZE = 2,
};

static int on_enter(void *log, UNUSED struct call_stack *stack, struct frame *frame)
{
	if (frame->origin == FRAME_UNKNOWN_CALLERS)
		fputs(" ...", log);
	else
		fprintf(log, " +%s%s%s", frame_name(frame), frame->origin == FRAME_SIGNALLED ? "(signal)" : "",
			frame->guessed ? "(guessed)" : "");
	return 0;
}

static int on_leave(void *log, UNUSED struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	if (end != FRAME_LOST)
		fprintf(log, " %c%s:%" PRIu64, end == FRAME_RETURNED ? '-' : '~', frame_name(frame),
			frame->own_instructions);
	else if (frame->origin != FRAME_UNKNOWN_CALLERS)
		fprintf(log, " !%s", frame_name(frame));
	return 0;
}

static int feed_blocks(void *stacks, struct flow_block *const *blocks, size_t count)
{
	int r = 0;
	for (size_t i = 0; i < count && !r; i++)
		r = stacks_block(stacks, blocks[i]);
	return r;
}

static void assert_log_at(const struct subject *subject, enum flow_detail detail, const char *expected)
{
	char text[512] = "";
	FILE *log = fmemopen(text, sizeof(text), "w");
	struct call_observer observer = { .context = log, .enter = on_enter, .leave = on_leave };
	struct stacks *stacks = stacks_new(subject->trace, &observer);
	struct flow_sink sink = stacks_sink(stacks, false);
	sink.detail = detail;
	sink.wants_functions = true;
	sink.blocks = feed_blocks;

	struct flow_summary summary;
	struct ptbuf_error error;
	assert_int_equal(
		flow_decode(subject->trace, subject->spaces, &(struct flow_options){ 0 }, &sink, &summary, &error), 0);
	assert_int_equal(stacks_finish(stacks), 0);
	stacks_free(stacks);
	fclose(log);
	assert_string_equal(text + 1, expected);
}

static struct encoder start_at(const char *ip)
{
	struct encoder packets = { 0 };
	put_psb(&packets, 64, (uintptr_t)ip);
	return packets;
}

static void interrupt_at(struct encoder *packets, const char *ip)
{
	put_address(packets, FUP, (uintptr_t)ip);
	PUT(packets, TIP_PGD);
}

/* Fed transfers or blocks, the stacks have to be the same. Frees the packets. */
static void assert_log(struct encoder *packets, const char *expected)
{
	struct subject subject;
	subject_open(&subject, packets, &(struct code){ .address = (uintptr_t)executable_start }, 1);
	assert_log_at(&subject, FLOW_CALLS, expected);
	assert_log_at(&subject, FLOW_BLOCKS, expected);
	subject_close(&subject);
	VEC_FREE(&packets->bytes);
}

static void calls_nest_and_a_tail_call_replaces_its_caller(UNUSED void **state)
{
	struct encoder packets = start_at(outer);
	put_tnt(&packets, 0x1f, 5); /* jz, ret, ret, jz, ret */
	interrupt_at(&packets, outer + 2 * CALL_SIZE);
	assert_log(&packets, "... +outer +middle +leaf -leaf:2 -middle:2 +tail ~tail:1 +leaf -leaf:2 !outer");
}

static void returns_reveal_callers_from_before_the_trace(UNUSED void **state)
{
	struct encoder packets = start_at(leaf + JZ_SIZE);
	put_address(&packets, TIP, (uintptr_t)middle + CALL_SIZE);
	put_address(&packets, TIP, (uintptr_t)outer + CALL_SIZE);
	interrupt_at(&packets, outer + CALL_SIZE);
	assert_log(&packets, "... +leaf -leaf:1 +middle -middle:1 +outer !outer");
}

static void a_handler_stands_on_the_interrupted_frame(UNUSED void **state)
{
	struct encoder packets = start_at(outer);
	interrupt_at(&packets, middle);
	put_address(&packets, TIP_PGE, (uintptr_t)leaf);
	put_tnt(&packets, 1, 1);
	interrupt_at(&packets, leaf + JZ_SIZE);
	assert_log(&packets, "... +outer +middle +leaf(signal) !leaf !middle !outer");
}

static void longjmp_unwinds_to_the_caller_of_setjmp(UNUSED void **state)
{
	struct encoder packets = start_at(catcher);
	put_tnt(&packets, 1, 1);
	put_address(&packets, TIP, (uintptr_t)catcher + CALL_SIZE);
	interrupt_at(&packets, catcher + CALL_SIZE);
	assert_log(&packets,
		   "... +catcher +____setjmp -____setjmp:1 +thrower +longjmp_here -longjmp_here:1 -thrower:1 !catcher");
}

static void the_frame_after_an_overflow_is_a_guess(UNUSED void **state)
{
	struct encoder packets = start_at(outer);
	put_tnt(&packets, 1, 1);
	PUT(&packets, 0x02, 0xf3); /* OVF */
	packets.last_ip = 0;
	put_address(&packets, FUP, (uintptr_t)outer + CALL_SIZE);
	put_tnt(&packets, 3, 2);
	interrupt_at(&packets, outer + 2 * CALL_SIZE);
	assert_log(&packets,
		   "... +outer +middle +leaf !leaf !middle !outer +outer(guessed) +tail ~tail:1 +leaf -leaf:2 !outer");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(calls_nest_and_a_tail_call_replaces_its_caller),
		cmocka_unit_test(returns_reveal_callers_from_before_the_trace),
		cmocka_unit_test(a_handler_stands_on_the_interrupted_frame),
		cmocka_unit_test(longjmp_unwinds_to_the_caller_of_setjmp),
		cmocka_unit_test(the_frame_after_an_overflow_is_a_guess),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
