/* SPDX-License-Identifier: MIT */
/* ptd/recording's sideband store, as the decoder reads what is synthesized from it. */
#include "tests/unit/recording.h"

#include "ptd/recording/synthesis.h"
#include "ptdecode/image/store.h"

enum {
	PID = 5000000, /* above any pid_max, so that none of these is alive */
	CODE = 0x10000,
	CODE_BYTES = 4096,
	MAX_PATCH = 100,
};

static struct sideband_store store;
static uint64_t now;

struct snapshot {
	struct image_store *images;
	struct trace *trace;
	struct spaces *spaces;
};

static void keep_private(enum trace_record_kind kind, const void *body, size_t size, const void *tail, size_t tail_size)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	assert_int_equal(trace_records_add_private(&records, kind, body, size, tail, tail_size), 0);
	sideband_store_add(&store, (const void *)records.bytes.items, NULL);
}

static void keep_code(pid_t pid, uint64_t address, const void *bytes, size_t size)
{
	struct trace_record_jit jit = { .time = ++now, .address = address, .pid = pid };
	keep_private(TRACE_RECORD_JIT, &jit, sizeof(jit), bytes, size);
}

static void keep_task(uint32_t type, pid_t pid, pid_t tid, pid_t parent)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	struct perf_record_task task = { { type, 0, 0 }, pid, parent, tid, parent, ++now };
	struct trace_sample_id id = { .pid = pid, .tid = tid, .time = now, .id = 1 };
	assert_int_equal(trace_records_add_sideband(&records, &task, sizeof(task), NULL, &id), 0);
	sideband_store_add(&store, (const void *)records.bytes.items, NULL);
}

/* Of process `pid`, or of all for 0, with the ring of thread `tid`. */
static struct snapshot take_snapshot(pid_t pid, pid_t tid)
{
	AUTO(record_queue_clear) struct record_queue contents = { 0 };
	AUTO(record_queue_clear) struct record_queue sideband = { 0 };
	struct trace_piece piece = { .tid = tid, .cpu = -1, .parts = { { (char *)"trace", 5 } } };
	record_queue_add_piece(&contents, &piece);
	synthesize_sideband(&store, &contents, pid, &sideband);

	struct test_recording recording = start_recording();
	assert_int_equal(trace_writer_piece(recording.writer, &piece, NULL), 0);
	VEC_FOREACH(entry, &sideband.entries)
		put_records(&recording, &entry->records);
	finish_recording(&recording);

	struct snapshot snapshot = { .trace = open_recording() };
	assert_int_equal(image_store_new(&snapshot.images, NULL), 0);
	assert_int_equal(spaces_new(snapshot.images, snapshot.trace, &snapshot.spaces, NULL), 0);
	return snapshot;
}

static void snapshot_free(struct snapshot *snapshot)
{
	spaces_free(snapshot->spaces);
	trace_close(snapshot->trace);
	image_store_free(snapshot->images);
	unlink(in_scratch("trace").text);
}

static uint64_t known_since(const struct snapshot *snapshot)
{
	return trace_stream(snapshot->trace, 0)->known_since;
}

/* The ring's thread has these bytes at CODE, and a whole instruction can be read at each of them. */
static void assert_code(const struct snapshot *snapshot, uint64_t time, const void *expected, size_t size)
{
	uint64_t until;
	const struct trace_thread *thread =
		trace_thread_at(snapshot->trace, trace_stream(snapshot->trace, 0), time, &until);
	const struct space *space = spaces_at(snapshot->spaces, thread, time, &until);
	for (size_t i = 0; i < size; i++) {
		const struct mapping *mapping = space_find(space, CODE + i);
		const uint8_t *bytes;
		size_t wanted = MIN(size - i, 15);
		assert_non_null(mapping);
		assert_true(mapping_code(mapping, CODE + i, &bytes) >= wanted);
		assert_memory_equal(bytes, (const uint8_t *)expected + i, wanted);
	}
}

/* Each call with the same `seed` makes the same changes to `page`. Only the first keeps them. */
static void patch(uint8_t *page, unsigned *seed, bool keeps)
{
	size_t size = 1 + rand_r(seed) % MAX_PATCH, offset = rand_r(seed) % (CODE_BYTES - size + 1);
	for (size_t i = 0; i < size; i++)
		page[offset + i] = (uint8_t)rand_r(seed);
	if (keeps)
		keep_code(PID, CODE + offset, page + offset, size);
}

static void code_is_exact_from_the_time_that_a_snapshot_names(void **state UNUSED)
{
	enum {
		PATCHES = 30000,
		CHECK_EVERY = 499,
	};
	uint8_t page[CODE_BYTES] = { 0 };
	unsigned seed = 1;
	keep_code(PID, CODE, page, sizeof(page));
	for (int i = 0; i < PATCHES; i++)
		patch(page, &seed, true);
	assert_in_range(store.bytes, MIB, MIB + MIB / 4);

	AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(PID, PID);
	assert_in_range(known_since(&snapshot), PATCHES / 2, PATCHES - 5000);
	memset(page, 0, sizeof(page));
	seed = 1;
	for (uint64_t time = 2; time <= now; time++) {
		patch(page, &seed, false);
		if (time >= known_since(&snapshot) && (time - known_since(&snapshot)) % CHECK_EVERY == 0)
			assert_code(&snapshot, time, page, sizeof(page));
	}
}

static void larger_rings_keep_more(void **state UNUSED)
{
	store.ring_bytes = 256 * KIB;
	for (uint32_t i = 0; i < 30000; i++)
		keep_code(PID, CODE, &i, sizeof(i));
	AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(PID, PID);
	assert_int_equal(known_since(&snapshot), 0);
	assert_code(&snapshot, 1, &(uint32_t){ 0 }, sizeof(uint32_t));
}

/* The parent has its child's pid as its code when it forks. */
static void run_children(pid_t first, int count)
{
	for (pid_t child = first; child < first + count; child++) {
		keep_code(PID, CODE, &child, sizeof(child));
		keep_task(PERF_RECORD_FORK, child, child, PID);
		keep_task(PERF_RECORD_EXIT, child, child, PID);
	}
}

static void an_ended_child_has_its_code_or_loses_its_trace(void **state UNUSED)
{
	const pid_t forgotten = PID + 1, kept = PID + 9000;
	run_children(PID + 1, 10000);
	assert_in_range(store.bytes, 0, MIB + MIB / 4);
	{
		AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(0, kept);
		assert_int_equal(known_since(&snapshot), 0);
		assert_code(&snapshot, now, &kept, sizeof(kept));
		assert_in_range(trace_thread_count(snapshot.trace), 2, 300);
	}
	AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(0, forgotten);
	assert_true(known_since(&snapshot) >= 3);
}

static void an_idle_child_keeps_its_code_and_its_losses_however_busy_the_others_are(void **state UNUSED)
{
	const pid_t idle = PID - 1, without_ring = PID - 2;
	keep_code(PID, CODE, "idle", 4);
	keep_task(PERF_RECORD_FORK, idle, idle, PID);
	keep_task(PERF_RECORD_FORK, idle, without_ring, idle);
	struct trace_record_loss loss = { .ring = 1, .tid = without_ring, .cpu = -1, .cause = TRACE_LOSS_NO_RING };
	keep_private(TRACE_RECORD_LOSS, &loss, sizeof(loss), NULL, 0);
	run_children(PID + 1, 10000);
	{
		AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(idle, idle);
		assert_int_equal(known_since(&snapshot), 0);
		assert_code(&snapshot, 3, "idle", 4);
		assert_int_equal(trace_stream_count(snapshot.trace), 2);
		assert_int_equal(trace_stream(snapshot.trace, 1)->chunks.items[0].before, TRACE_BREAK_NO_RING);
	}
	AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(PID, PID);
	assert_int_equal(trace_stream_count(snapshot.trace), 1);
}

static void a_reused_pid_has_the_code_of_each_of_its_times(void **state UNUSED)
{
	const pid_t child = PID + 1;
	run_children(child, 1);
	keep_code(PID, CODE, "next", 4);
	keep_task(PERF_RECORD_FORK, child, child, PID);
	{
		AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(child, child);
		assert_code(&snapshot, 2, &child, sizeof(child));
		assert_code(&snapshot, 5, "next", 4);
	}
	run_children(child + 1, 10000);
	AUTO(snapshot_free) struct snapshot snapshot = take_snapshot(child, child);
	assert_int_equal(known_since(&snapshot), 3);
	assert_code(&snapshot, 5, "next", 4);
}

static int tear_down(void **state)
{
	sideband_store_clear(&store);
	now = 0;
	return scratch_remove(state);
}

#define WITH_STORE(test) cmocka_unit_test_setup_teardown(test, scratch_make, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_STORE(code_is_exact_from_the_time_that_a_snapshot_names),
		WITH_STORE(larger_rings_keep_more),
		WITH_STORE(an_ended_child_has_its_code_or_loses_its_trace),
		WITH_STORE(an_idle_child_keeps_its_code_and_its_losses_however_busy_the_others_are),
		WITH_STORE(a_reused_pid_has_the_code_of_each_of_its_times),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
