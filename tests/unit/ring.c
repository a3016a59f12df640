/* SPDX-License-Identifier: MIT */
/* Rings and drains, with this test writing to a memfd as the kernel writes to an event's ring. */
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
#include "libptbuf/event_state.h"
#include "libptbuf/ring.h"
#include "tests/unit/unit.h"

enum {
	DATA_BYTES = RING_PAGE_BYTES,
	AUX_BYTES = 4 * RING_PAGE_BYTES,
	ALL_BYTES = RING_PAGE_BYTES + DATA_BYTES + AUX_BYTES,
	LEAD = 100,
};

static struct ptbuf_ring *ring;
static int memfd;
static struct perf_event_mmap_page *page;

static void create(enum ptbuf_mode mode)
{
	struct ptbuf_ring_options options = { sizeof(options), DATA_BYTES, AUX_BYTES, mode, LEAD };
	assert_int_equal(ptbuf_ring_create(&options, &ring, &memfd, NULL), 0);
	page = mmap(NULL, ALL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
	assert_ptr_not_equal(page, MAP_FAILED);
}

static int destroy(UNUSED void **state)
{
	ptbuf_ring_close(TAKE(ring));
	munmap(page, ALL_BYTES);
	return close(memfd);
}

static uint8_t pattern(uint64_t position)
{
	return position % 251 + 1;
}

static void write_trace(size_t size)
{
	for (; size; size--, page->aux_head++)
		((uint8_t *)page)[page->aux_offset + page->aux_head % AUX_BYTES] = pattern(page->aux_head);
}

static void write_record(const void *record, size_t size)
{
	uint8_t *data = (uint8_t *)page + page->data_offset;
	size_t offset = page->data_head % DATA_BYTES, first = MIN(size, DATA_BYTES - offset);
	memcpy(data + offset, record, first);
	memcpy(data, (const uint8_t *)record + first, size - first);
	page->data_head += size;
}

static void expect_pattern(const void *bytes, size_t size, uint64_t position)
{
	for (size_t i = 0; i < size; i++)
		assert_int_equal(((const uint8_t *)bytes)[i], pattern(position + i));
}

static void expect_view(const struct ptbuf_view *view)
{
	assert_int_equal(view->size, view->parts[0].iov_len + view->parts[1].iov_len);
	expect_pattern(view->parts[0].iov_base, view->parts[0].iov_len, view->position);
	expect_pattern(view->parts[1].iov_base, view->parts[1].iov_len, view->position + view->parts[0].iov_len);
}

static void full_mode_wraps(UNUSED void **state)
{
	create(PTBUF_MODE_FULL);
	const size_t sizes[] = { 0, 1, AUX_BYTES, 10000, 10000, AUX_BYTES - 1 };
	for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
		struct ptbuf_view view;
		write_trace(sizes[i]);
		assert_int_equal(ptbuf_ring_peek(ring, &view, NULL), 0);
		assert_int_equal(view.size, sizes[i]);
		expect_view(&view);
		ptbuf_ring_consume(ring, SIZE_MAX);
		assert_int_equal(page->aux_tail, page->aux_head);
	}
}

static void the_kernel_gets_a_tail_on_a_page_boundary(UNUSED void **state)
{
	struct ptbuf_ring_options options = { sizeof(options), DATA_BYTES, AUX_BYTES, PTBUF_MODE_FULL, 0 };
	struct ptbuf_view view;
	create(PTBUF_MODE_FULL);
	ptbuf_ring_close(TAKE(ring));
	assert_int_equal(ptbuf_ring_map(memfd, &options, &ring, NULL), 0);

	write_trace(2 * RING_PAGE_BYTES);
	assert_int_equal(ptbuf_ring_peek(ring, &view, NULL), 0);
	ptbuf_ring_consume(ring, RING_PAGE_BYTES + 100);
	assert_int_equal(page->aux_tail, RING_PAGE_BYTES);
	assert_int_equal(ptbuf_ring_peek(ring, &view, NULL), 0);
	assert_int_equal(view.position, RING_PAGE_BYTES + 100);
	expect_view(&view);
}

static void shared_memory_is_not_trusted(UNUSED void **state)
{
	create(PTBUF_MODE_FULL);
	assert_int_equal(ftruncate(memfd, 0), -1);

	struct ptbuf_view view;
	write_trace(10);
	page->aux_size = page->aux_offset = page->aux_tail = UINT64_MAX / 2;
	assert_int_equal(ptbuf_ring_peek(ring, &view, NULL), 0);
	assert_int_equal(view.size, 10);
	expect_view(&view);
	page->aux_head = AUX_BYTES + 1;
	assert_int_equal(ptbuf_ring_peek(ring, &view, NULL), -EBADMSG);
	page->aux_head = -1;
	assert_int_equal(ptbuf_ring_peek(ring, &view, NULL), -EBADMSG);

	const struct perf_event_header *record;
	const uint16_t sizes[] = { 0, 7, 16 };
	for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
		page->data_head = 0;
		write_record(&(struct perf_event_header){ .size = sizes[i] }, sizeof(*record));
		assert_int_equal(ptbuf_ring_next_record(ring, &record, NULL), -EBADMSG);
	}
}

static void records_wrap(UNUSED void **state)
{
	create(PTBUF_MODE_FULL);
	for (uint64_t i = 0; i < DATA_BYTES; i++) {
		const struct perf_event_header *record;
		struct {
			struct perf_event_header header;
			uint64_t words[2];
		} written = { { .size = sizeof(written) }, { i, ~i } };
		write_record(&written, sizeof(written));
		assert_int_equal(ptbuf_ring_next_record(ring, &record, NULL), 1);
		assert_memory_equal(record, &written, sizeof(written));
		assert_int_equal(ptbuf_ring_next_record(ring, &record, NULL), 0);
	}
}

static void snapshots_leave_out_the_writers_lead(UNUSED void **state)
{
	create(PTBUF_MODE_SNAPSHOT);
	uint8_t buffer[AUX_BYTES];
	struct ptbuf_snapshot snapshot;
	write_trace(5000);
	ptbuf_ring_snapshot(ring, buffer, &snapshot);
	assert_int_equal(snapshot.size, 5000);
	assert_false(snapshot.wrapped);
	expect_pattern(buffer, snapshot.size, 0);

	write_trace(2 * AUX_BYTES + LEAD);
	page->aux_head -= LEAD;
	ptbuf_ring_snapshot(ring, buffer, &snapshot);
	assert_int_equal(snapshot.size, AUX_BYTES - LEAD);
	assert_int_equal(snapshot.position + snapshot.size, page->aux_head);
	assert_true(snapshot.wrapped);
	expect_pattern(buffer, snapshot.size, snapshot.position);
}

static void announce(size_t size, uint64_t flags)
{
	struct {
		struct perf_event_header header;
		uint64_t offset, size, flags;
	} record = { { PERF_RECORD_AUX, 0, sizeof(record) }, page->aux_head, size, flags };
	write_record(&record, sizeof(record));
	write_trace(size);
}

static char pieces[256];
static int refusals;

static int note_piece(UNUSED void *context, const struct ptbuf_view *view, enum ptbuf_loss loss)
{
	static const char *const names[] = { "", "-full", "-partial" };
	if (refusals && refusals--)
		return -EAGAIN;
	expect_view(view);
	snprintf(pieces + strlen(pieces), sizeof(pieces) - strlen(pieces), "%zu%s ", view->size, names[loss]);
	return 0;
}

static const char *drain(struct ptbuf_event *event, int expected)
{
	pieces[0] = '\0';
	assert_int_equal(ptbuf_event_drain(event, note_piece, NULL, NULL), expected);
	return pieces;
}

static void drains_cut_at_losses(UNUSED void **state)
{
	create(PTBUF_MODE_FULL);
	struct ptbuf_event event = { .ring = ring, .attr.aux_watermark = AUX_BYTES / 4 };
	announce(100, 0);
	announce(200, PERF_AUX_FLAG_PARTIAL);
	announce(300, 0);
	assert_string_equal(drain(&event, 0), "100 200-partial 300 ");

	/* Tasks that find the ring full add empty records, which are one and the same loss. */
	announce(400, PERF_AUX_FLAG_TRUNCATED);
	announce(0, PERF_AUX_FLAG_TRUNCATED);
	refusals = 1;
	assert_string_equal(drain(&event, -EAGAIN), "");
	assert_string_equal(drain(&event, 0), "400-full ");

	/* Another task wrote on, so the restart stops it too. */
	announce(10, PERF_AUX_FLAG_TRUNCATED);
	announce(20, 0);
	assert_string_equal(drain(&event, 0), "10-full 20 0-full ");
	assert_false(event.missed_interrupts);

	/* The data area overflowed, so there is no record: the ring's state decides. */
	write_trace(30);
	assert_string_equal(drain(&event, 0), "30 ");
	write_trace(AUX_BYTES);
	assert_string_equal(drain(&event, 0), "16384-full ");

	announce(AUX_BYTES / 2, 0);
	assert_string_equal(drain(&event, 0), "8192 ");
	assert_true(event.missed_interrupts);
	VEC_FREE(&event.losses);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(full_mode_wraps, destroy),
		cmocka_unit_test_teardown(the_kernel_gets_a_tail_on_a_page_boundary, destroy),
		cmocka_unit_test_teardown(shared_memory_is_not_trusted, destroy),
		cmocka_unit_test_teardown(records_wrap, destroy),
		cmocka_unit_test_teardown(snapshots_leave_out_the_writers_lead, destroy),
		cmocka_unit_test_teardown(drains_cut_at_losses, destroy),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
