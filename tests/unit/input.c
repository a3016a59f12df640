/* SPDX-License-Identifier: MIT */
/* ptdecode/input: from records to streams, threads and facts. */
#include "tests/unit/recording.h"

#include <errno.h>
#include <signal.h>

#include "ptdecode/input/cursor.h"
#include "ptdecode/input/facts.h"

static void assert_chunk(const struct trace *trace, size_t index, enum trace_break before, uint64_t lost_bytes,
			 const char *text)
{
	assert_true(index < trace_stream(trace, 0)->chunks.count);
	const struct trace_chunk *chunk = &trace_stream(trace, 0)->chunks.items[index];
	assert_int_equal(chunk->before, before);
	assert_int_equal(chunk->lost_bytes, lost_bytes);
	assert_int_equal(chunk->size, strlen(text));
	assert_memory_equal(chunk->bytes, text, chunk->size);
}

static void a_cursor_reads_zeroes_past_its_end(void **state UNUSED)
{
	struct cursor cursor = { .next = (const uint8_t *)"\x01\x02\x03", .left = 3 };
	assert_int_equal(CURSOR_READ(&cursor, uint16_t), 0x0201);
	assert_false(cursor.overrun);
	struct cursor unterminated = cursor;
	assert_string_equal(cursor_text(&unterminated), "");
	assert_int_equal(CURSOR_READ(&cursor, uint32_t), 3);
	assert_true(cursor.overrun);
}

static void a_jump_in_a_rings_position_is_a_loss(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	put_piece(&recording, 0, "aaaaaaaa");
	put_piece(&recording, 8, "bbb");
	put_piece(&recording, 111, "cccccccc");
	finish_recording(&recording);

	AUTO(trace_closep) struct trace *trace = open_recording();
	assert_int_equal(trace_stream_count(trace), 1);
	assert_int_equal(trace_stream(trace, 0)->chunks.count, 3);
	assert_chunk(trace, 0, TRACE_CONTINUES, 0, "aaaaaaaa");
	assert_chunk(trace, 1, TRACE_CONTINUES, 0, "bbb");
	assert_chunk(trace, 2, TRACE_BREAK_RING_FULL, 111 - (8 + 3), "cccccccc");
	assert_false(trace_facts(trace)->damaged);
}

static void a_loss_record_splits_the_piece_that_holds_its_position(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	struct trace_record_loss loss = { .tid = -1, .cause = TRACE_LOSS_TRACING_OFF, .position = 3 };
	put_private(&recording, TRACE_RECORD_LOSS, &loss, sizeof(loss), NULL);
	put_piece(&recording, 0, "abcdefgh");
	finish_recording(&recording);

	AUTO(trace_closep) struct trace *trace = open_recording();
	assert_chunk(trace, 0, TRACE_CONTINUES, 0, "abc");
	assert_chunk(trace, 1, TRACE_BREAK_TRACING_OFF, 0, "defgh");
}

static void one_wrong_byte_costs_only_its_piece(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	put_piece(&recording, 0, "aaaaaaaa");
	put_piece(&recording, 8, "bbbbbbbb");
	put_piece(&recording, 16, "cccccccc");
	finish_recording(&recording);

	char bytes[4096];
	AUTO(closep) int fd = open(in_scratch("trace").text, O_RDWR | O_CLOEXEC);
	ssize_t size = read(fd, bytes, sizeof(bytes));
	const char *second = memmem(bytes, MAX(size, 0), "bbbbbbbb", 8);
	assert_non_null(second);
	assert_int_equal(pwrite(fd, "x", 1, second - bytes), 1);

	AUTO(trace_closep) struct trace *trace = open_recording();
	assert_chunk(trace, 0, TRACE_CONTINUES, 0, "aaaaaaaa");
	assert_chunk(trace, 1, TRACE_BREAK_DAMAGE, 8, "cccccccc");
	assert_true(trace_facts(trace)->damaged);
}

static void put_switch(struct test_recording *recording, uint32_t pid, uint64_t time, uint16_t misc)
{
	struct perf_event_header header = { PERF_RECORD_SWITCH, misc, 0 };
	put_sideband(recording, &header, sizeof(header), NULL, pid, time);
}

static void a_cpu_goes_to_the_next_thread_at_the_switch_out(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	put_switch(&recording, 20, 300, 0); /* out of order, as records from several rings are */
	put_switch(&recording, 10, 100, 0);
	put_switch(&recording, 10, 200, PERF_RECORD_MISC_SWITCH_OUT);
	put_piece(&recording, 0, "aaaaaaaa");
	finish_recording(&recording);

	AUTO(trace_closep) struct trace *trace = open_recording();
	uint64_t until;
	assert_int_equal(trace_thread_at(trace, trace_stream(trace, 0), 200, &until)->tid, 10);
	assert_int_equal(until, 201);
	assert_int_equal(trace_thread_at(trace, trace_stream(trace, 0), 201, &until)->tid, 20);
	assert_int_equal(until, UINT64_MAX);
}

static void a_reused_tid_is_a_new_thread(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	put_exec(&recording, 10, 100, "parent");
	put_task(&recording, PERF_RECORD_FORK, 11, 10, 200);
	put_exec(&recording, 11, 300, "child");
	put_task(&recording, PERF_RECORD_EXIT, 11, 10, 400);
	put_task(&recording, PERF_RECORD_FORK, 11, 10, 500);
	finish_recording(&recording);

	AUTO(trace_closep) struct trace *trace = open_recording();
	assert_int_equal(trace_thread_count(trace), 3);
	const struct trace_thread *first = trace_thread(trace, 1), *second = trace_thread(trace, 2);
	assert_string_equal(first->comm, "child");
	assert_int_equal(first->exit_time, 400);
	assert_int_equal(second->tid, 11);
	assert_string_equal(second->comm, "parent");
	assert_int_equal(second->exit_time, 0);
	assert_int_not_equal(first->process, second->process);
}

static void a_crash_trigger_and_its_exit_are_one_end(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	struct trace_record_exit exit = { .pid = 10, .time = 200, .status = SIGSEGV };
	struct trace_record_trigger crash = {
		.kind = TRACE_TRIGGER_CRASH, .pid = 10, .tid = 12, .time = 100, .signal = SIGSEGV
	};
	put_private(&recording, TRACE_RECORD_EXIT, &exit, sizeof(exit), NULL);
	put_private(&recording, TRACE_RECORD_TRIGGER, &crash, sizeof(crash), "crash");
	finish_recording(&recording);

	AUTO(trace_closep) struct trace *trace = open_recording();
	const struct trace_facts *facts = trace_facts(trace);
	assert_int_equal(facts->ends.count, 1);
	assert_int_equal(facts->ends.items[0].tid, 12);
	assert_int_equal(facts->ends.items[0].signal, SIGSEGV);
	assert_true(facts->ends.items[0].crashed);
	assert_false(facts->ends.items[0].exited);
}

static void text_is_refused_as_no_trace(void **state UNUSED)
{
	struct trace *trace;
	struct ptbuf_error error;
	scratch_put("notes", "some text that is longer than a header\n");
	assert_int_equal(trace_open(in_scratch("notes").text, 1, &trace, &error), -EBADMSG);
	assert_non_null(strstr(error.message, "is not a trace"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cursor_reads_zeroes_past_its_end),
		IN_SCRATCH(a_jump_in_a_rings_position_is_a_loss),
		IN_SCRATCH(a_loss_record_splits_the_piece_that_holds_its_position),
		IN_SCRATCH(one_wrong_byte_costs_only_its_piece),
		IN_SCRATCH(a_cpu_goes_to_the_next_thread_at_the_switch_out),
		IN_SCRATCH(a_reused_tid_is_a_new_thread),
		IN_SCRATCH(a_crash_trigger_and_its_exit_are_one_end),
		IN_SCRATCH(text_is_refused_as_no_trace),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
