/* SPDX-License-Identifier: MIT */
#include "libptbuf/ring.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/options.h"

#define MAX_AREA_BYTES (4 * GIB)

struct ring_area {
	uint8_t *bytes;
	uint64_t size;
	uint64_t tail;
};

struct ptbuf_ring {
	struct perf_event_mmap_page *page; /* the data area follows it in the same mapping */
	struct ring_area data;
	struct ring_area aux;
	enum ptbuf_mode mode;
	bool counts_laps; /* in snapshot mode the kernel's aux_head is only an offset */
	uint32_t writer_lead;
	uint64_t peeked;
	struct perf_event_header *record;
	size_t record_capacity;
};

static struct ptbuf_view view_of(const struct ring_area *area, uint64_t position, size_t size)
{
	size_t offset = position & (area->size - 1);
	size_t first = MIN(size, area->size - offset);
	return (struct ptbuf_view){ position,
				    size,
				    { { area->bytes + offset, first }, { area->bytes, size - first } } };
}

static void copy_out(const struct ring_area *area, uint64_t position, size_t size, void *buffer)
{
	struct ptbuf_view view = view_of(area, position, size);
	memcpy(mempcpy(buffer, view.parts[0].iov_base, view.parts[0].iov_len), view.parts[1].iov_base,
	       view.parts[1].iov_len);
}

void ring_copy_aux(const struct ptbuf_ring *ring, uint64_t position, size_t size, void *buffer)
{
	copy_out(&ring->aux, position, size, buffer);
}

void ring_view_truncate(struct ptbuf_view *view, size_t size)
{
	view->size = MIN(view->size, size);
	view->parts[0].iov_len = MIN(view->parts[0].iov_len, view->size);
	view->parts[1].iov_len = view->size - view->parts[0].iov_len;
}

static int check_area_size(const char *name, uint64_t size, struct ptbuf_error *error)
{
	if (size && (size != power_of_two_floor(size) || size < RING_PAGE_BYTES || size > MAX_AREA_BYTES))
		return FAIL(error, -EINVAL,
			    "the size of a ring's %s area must be a power of two from 4 KiB to %s, not %s", name,
			    format_size(MAX_AREA_BYTES).text, format_size(size).text);
	return 0;
}

static int ring_allocate(const struct ptbuf_ring_options *given, struct ptbuf_ring **ret, struct ptbuf_error *error)
{
	struct ptbuf_ring_options options;
	int r = options_copy(&options, sizeof(options), given, error);
	if (r >= 0)
		r = check_area_size("data", options.data_bytes, error);
	if (r >= 0)
		r = check_area_size("AUX", options.aux_bytes, error);
	if (r < 0)
		return r;
	if (options.mode != PTBUF_MODE_FULL && options.mode != PTBUF_MODE_SNAPSHOT)
		return FAIL(error, -EINVAL, "there is no ring mode %d", options.mode);
	if (options.writer_lead > options.aux_bytes)
		return FAIL(error, -EINVAL, "the writer's lead is larger than the ring");

	struct ptbuf_ring *ring = malloc(sizeof(*ring));
	if (!ring)
		return FAIL_NO_MEMORY(error);
	*ring = (struct ptbuf_ring){ .data.size = options.data_bytes,
				     .aux.size = options.aux_bytes,
				     .mode = options.mode,
				     .writer_lead = options.writer_lead };
	*ret = ring;
	return 0;
}

static int map_area(int fd, uint64_t offset, uint64_t size, int protection, void **ret, struct ptbuf_error *error)
{
	*ret = mmap(NULL, size, protection, MAP_SHARED, fd, offset);
	if (*ret != MAP_FAILED)
		return 0;
	if (errno != EPERM)
		return FAIL_ERRNO(error, "cannot map a ring of %s", format_size(size).text);
	return FAIL(error, -EPERM,
		    "a ring of %s is over the locked-memory budget: ask for less, raise `ulimit -l` or "
		    "kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK",
		    format_size(size).text);
}

static int map_data(struct ptbuf_ring *ring, int fd, int protection, struct ptbuf_error *error)
{
	void *page;
	int r = map_area(fd, 0, RING_PAGE_BYTES + ring->data.size, protection, &page, error);
	if (r < 0)
		return r;
	ring->page = page;
	ring->data.bytes = (uint8_t *)page + RING_PAGE_BYTES;
	return 0;
}

static int map_aux(struct ptbuf_ring *ring, int fd, int protection, struct ptbuf_error *error)
{
	if (!ring->aux.size)
		return 0;
	uint64_t offset = RING_PAGE_BYTES + ring->data.size;
	ring->page->aux_offset = offset;
	ring->page->aux_size = ring->aux.size;
	void *bytes;
	int r = map_area(fd, offset, ring->aux.size, protection, &bytes, error);
	if (r >= 0)
		ring->aux.bytes = bytes;
	return r;
}

int ptbuf_ring_map(int event_fd, const struct ptbuf_ring_options *options, struct ptbuf_ring **ret,
		   struct ptbuf_error *error)
{
	AUTO(ptbuf_ring_closep) struct ptbuf_ring *ring = NULL;
	int r = ring_allocate(options, &ring, error);
	if (r >= 0)
		r = map_data(ring, event_fd, PROT_READ | PROT_WRITE, error);
	/* The kernel takes the mode from whether the AUX mapping is writable. */
	if (r >= 0)
		r = map_aux(ring, event_fd, ring->mode == PTBUF_MODE_FULL ? PROT_READ | PROT_WRITE : PROT_READ, error);
	if (r >= 0)
		*ret = TAKE(ring);
	return r;
}

int ring_map_backward(int event_fd, uint64_t data_bytes, struct ptbuf_ring **ret, struct ptbuf_error *error)
{
	struct ptbuf_ring_options options = { .size = sizeof(options), .data_bytes = data_bytes };
	AUTO(ptbuf_ring_closep) struct ptbuf_ring *ring = NULL;
	int r = ring_allocate(&options, &ring, error);
	if (r >= 0)
		r = map_data(ring, event_fd, PROT_READ, error);
	if (r >= 0)
		*ret = TAKE(ring);
	return r;
}

int ptbuf_ring_create(const struct ptbuf_ring_options *options, struct ptbuf_ring **ret, int *ret_memfd,
		      struct ptbuf_error *error)
{
	AUTO(ptbuf_ring_closep) struct ptbuf_ring *ring = NULL;
	int r = ring_allocate(options, &ring, error);
	if (r < 0)
		return r;

	/* Without the seals the writer could shrink the file, and our next read would raise SIGBUS. */
	AUTO(closep) int fd = memfd_create("ptbuf-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || ftruncate(fd, RING_PAGE_BYTES + ring->data.size + ring->aux.size) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return FAIL_ERRNO(error, "cannot create a ring of %s", format_size(ring->aux.size).text);
	r = map_data(ring, fd, PROT_READ | PROT_WRITE, error);
	if (r >= 0)
		r = map_aux(ring, fd, PROT_READ, error);
	if (r < 0)
		return r;

	ring->page->data_offset = RING_PAGE_BYTES;
	ring->page->data_size = ring->data.size;
	ring->counts_laps = true;
	*ret = TAKE(ring);
	*ret_memfd = TAKE_FD(fd);
	return 0;
}

void ptbuf_ring_close(struct ptbuf_ring *ring)
{
	if (!ring)
		return;
	if (ring->aux.bytes)
		munmap(ring->aux.bytes, ring->aux.size);
	if (ring->page)
		munmap(ring->page, RING_PAGE_BYTES + ring->data.size);
	free(ring->record);
	free(ring);
}

struct perf_event_mmap_page *ptbuf_ring_control_page(const struct ptbuf_ring *ring)
{
	return ring->page;
}

uint64_t ptbuf_ring_aux_bytes(const struct ptbuf_ring *ring)
{
	return ring->aux.size;
}

/* Acquire: pairs with the writer's barrier between storing the bytes and publishing the head. */
static uint64_t load_head(const __u64 *head)
{
	return __atomic_load_n(head, __ATOMIC_ACQUIRE);
}

/* The head as it is after every read made so far, to learn what a running writer has overwritten. */
static uint64_t reload_head(const __u64 *head)
{
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return load_head(head);
}

/* Release: our reads must be over before the writer, which loads the tail, uses the space again. */
static void advance_tail(struct ring_area *area, __u64 *shared_tail, uint64_t size, uint64_t unit)
{
	area->tail += size;
	__atomic_store_n(shared_tail, area->tail & -unit, __ATOMIC_RELEASE);
}

int ptbuf_ring_peek(struct ptbuf_ring *ring, struct ptbuf_view *ret, struct ptbuf_error *error)
{
	if (ring->mode != PTBUF_MODE_FULL || !ring->aux.size)
		return FAIL(error, -EINVAL, "only a full-mode ring with an AUX area can be drained");
	uint64_t available = load_head(&ring->page->aux_head) - ring->aux.tail;
	if (available > ring->aux.size)
		return FAIL(error, -EBADMSG, "the ring is damaged: its writer claims more trace than it holds");
	ring->peeked = available;
	*ret = view_of(&ring->aux, ring->aux.tail, available);
	return 0;
}

void ptbuf_ring_consume(struct ptbuf_ring *ring, size_t size)
{
	size = MIN(size, ring->peeked);
	ring->peeked -= size;
	/*
	 * The driver counts whole pages from the head to place its STOP. Given a tail in the middle of a page, it can
	 * count one too few, and mark the entry behind the CPU, which then overwrites what has not been read.
	 */
	advance_tail(&ring->aux, &ring->page->aux_tail, size, ring->counts_laps ? 1 : RING_PAGE_BYTES);
}

static bool is_all_zero(const uint8_t *bytes, size_t size)
{
	return !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/*
 * The kernel does not say whether the ring has wrapped. It has not if everything after the head is zero: pages that
 * were never written hold zeroes, and real trace has no run of PAD packets that long.
 */
static struct ptbuf_snapshot snapshot_stopped(struct ptbuf_ring *ring, uint8_t *buffer)
{
	uint64_t head = load_head(&ring->page->aux_head) & (ring->aux.size - 1);
	bool wrapped = !is_all_zero(ring->aux.bytes + head, ring->aux.size - head);
	size_t size = wrapped ? ring->aux.size : head;
	copy_out(&ring->aux, head - size, size, buffer);
	return (struct ptbuf_snapshot){ .size = size, .wrapped = wrapped };
}

static struct ptbuf_snapshot snapshot_running(struct ptbuf_ring *ring, uint8_t *buffer)
{
	uint64_t head = load_head(&ring->page->aux_head);
	uint64_t size = MIN(head, ring->aux.size);
	copy_out(&ring->aux, head - size, size, buffer);

	uint64_t advance = reload_head(&ring->page->aux_head) - head;
	uint64_t written_since = MIN(advance, ring->aux.size) + ring->writer_lead;
	uint64_t intact = MIN(size, ring->aux.size - MIN(written_since, ring->aux.size));
	memmove(buffer, buffer + size - intact, intact);
	return (struct ptbuf_snapshot){ .position = head - intact, .size = intact, .wrapped = head > intact };
}

void ptbuf_ring_snapshot(struct ptbuf_ring *ring, void *buffer, struct ptbuf_snapshot *ret)
{
	if (!ring->aux.size)
		*ret = (struct ptbuf_snapshot){ 0 };
	else
		*ret = ring->counts_laps ? snapshot_running(ring, buffer) : snapshot_stopped(ring, buffer);
}

int ptbuf_ring_next_record(struct ptbuf_ring *ring, const struct perf_event_header **ret, struct ptbuf_error *error)
{
	struct perf_event_header header;
	uint64_t available = load_head(&ring->page->data_head) - ring->data.tail;
	if (!available)
		return 0;
	if (available > ring->data.size || available < sizeof(header))
		return FAIL(error, -EBADMSG, "the ring is damaged: its records end at an impossible place");
	copy_out(&ring->data, ring->data.tail, sizeof(header), &header);
	if (header.size < sizeof(header) || header.size > available)
		return FAIL(error, -EBADMSG, "the ring is damaged: a record claims %u bytes", header.size);

	if (header.size > ring->record_capacity) {
		void *larger = realloc(ring->record, header.size);
		if (!larger)
			return FAIL_NO_MEMORY(error);
		ring->record = larger;
		ring->record_capacity = header.size;
	}
	copy_out(&ring->data, ring->data.tail, header.size, ring->record);
	*ring->record = header; /* the one that was checked, whatever the writer has done since */
	advance_tail(&ring->data, &ring->page->data_tail, header.size, 1);
	*ret = ring->record;
	return 1;
}

static size_t copy_backward(struct ptbuf_ring *ring, void *buffer, size_t capacity, bool *ret_wrapped)
{
	/* The head counts down from 0, and points at the newest record. */
	uint64_t head = load_head(&ring->page->data_head);
	uint64_t held = MIN(-head, capacity);
	uint8_t *end = (uint8_t *)buffer + capacity;
	size_t size = 0;
	struct perf_event_header header;
	while (held - size >= sizeof(header)) {
		copy_out(&ring->data, head + size, sizeof(header), &header);
		if (header.size < sizeof(header) || header.size > held - size)
			break;
		copy_out(&ring->data, head + size, header.size, end - size - header.size);
		/* A record that is being written has not moved the head yet, so leave room for one of this size. */
		if (head - reload_head(&ring->page->data_head) + size + 2ULL * header.size > ring->data.size)
			break;
		size += header.size;
	}
	memmove(buffer, end - size, size);
	*ret_wrapped = size != -head;
	return size;
}

size_t ring_copy_backward(struct ptbuf_ring *ring, void *buffer, bool *ret_wrapped)
{
	return copy_backward(ring, buffer, ring->data.size, ret_wrapped);
}

size_t ring_copy_newest(struct ptbuf_ring *ring, void *buffer, size_t capacity)
{
	bool wrapped;
	return copy_backward(ring, buffer, MIN(capacity, ring->data.size), &wrapped);
}
