/* SPDX-License-Identifier: MIT */
#include "ptsoft/encoder/ring.h"

#include <string.h>

#include "ptsoft/freestanding/pages.h"

enum {
	WAKE_UPS_PER_LAP = 4
};

/* Past a limit on the address space that fails. The buffer may be a parent's, so it is then shut off. */
static bool unshare_buffer(struct thread_ring *ring)
{
	uint8_t *area = ring->buffer_end - RING_BUFFER_AREA;
	if (pages_map(area, RING_BUFFER_AREA, PROT_READ | PROT_WRITE, MAP_FIXED))
		return true;
	SYSCALL(SYS_mprotect, area, RING_BUFFER_AREA, PROT_NONE);
	return false;
}

static bool map_ring(struct thread_ring *ring, int fd, uint64_t size)
{
	const int both = PROT_READ | PROT_WRITE;
	uint64_t front = PAGE_BYTES + soft_buffer_size(size);
	long bytes = SYSCALL(SYS_mmap, 0, size, both, MAP_SHARED, fd, front);
	if (is_error(bytes))
		return false;
	if (is_error(SYSCALL(SYS_mmap, ring->buffer_end - front, front, both, MAP_SHARED | MAP_FIXED, fd, 0))) {
		SYSCALL(SYS_munmap, bytes, size);
		return false;
	}
	SYSCALL(SYS_madvise, bytes, size, MADV_DONTDUMP);
	ring->page = (struct soft_ring_page *)(ring->buffer_end - front);
	ring->buffer = (uint8_t *)ring->page + PAGE_BYTES;
	ring->bytes = (uint8_t *)bytes;
	ring->size = size;
	return true;
}

bool ring_open(struct thread_ring *ring, struct link *link, uint8_t *area_end)
{
	*ring = (struct thread_ring){
		.link = link, .tid = SYSCALL(SYS_gettid), .buffer = area_end - SOFT_MAX_BUFFER, .buffer_end = area_end
	};
	int fd = -1;
	uint64_t size = 0;
	link_request(link, &(struct link_request){ .message = { .kind = SOFT_THREAD_START, .tid = ring->tid },
						   .answer = &size,
						   .answer_size = sizeof(size),
						   .answer_fd = &fd });
	if (size && (fd < 0 || !map_ring(ring, fd, size)))
		link_request(link, &(struct link_request){ .message = { .kind = SOFT_RING_UNUSED, .tid = ring->tid } });
	if (fd >= 0)
		SYSCALL(SYS_close, fd);
	return ring->page || unshare_buffer(ring);
}

void ring_close(struct thread_ring *ring)
{
	if (ring->page)
		SYSCALL(SYS_munmap, ring->bytes, ring->size);
	if (ring->buffer_end)
		unshare_buffer(ring);
	*ring = (struct thread_ring){};
}

static bool wait_for_room(const struct thread_ring *ring, size_t size)
{
	struct link_request request = { .message = { .kind = SOFT_RING_FULL, .tid = ring->tid } };
	/* Acquire: pairs with ptd's release of aux_tail, after which it reads those bytes no more. */
	while (ring->head + size - __atomic_load_n(&ring->page->perf.aux_tail, __ATOMIC_ACQUIRE) > ring->size) {
		if (ring->page->session_over || !link_request(ring->link, &request))
			return false;
	}
	return true;
}

void ring_append(struct thread_ring *ring, const uint8_t *bytes, size_t size, bool overwrite)
{
	if (!overwrite && !wait_for_room(ring, size))
		return;
	/* Ahead of the bytes: a snapshot reads it after them, to learn which of its copy may be torn. */
	ring->page->write_end = ring->head + size;
	__atomic_thread_fence(__ATOMIC_RELEASE);

	size_t offset = ring->head & (ring->size - 1), first = MIN(size, ring->size - offset);
	memcpy(ring->bytes + offset, bytes, first);
	memcpy(ring->bytes, bytes + first, size - first);
	ring->head += size;
}

void ring_publish(struct thread_ring *ring, bool overwrite)
{
	uint64_t watermark = ring->size / WAKE_UPS_PER_LAP;
	bool passes_watermark = (ring->page->perf.aux_head ^ ring->head) >= watermark;
	/* Release: pairs with ptd's acquire of aux_head, so that it sees the bytes first. */
	__atomic_store_n(&ring->page->perf.aux_head, ring->head, __ATOMIC_RELEASE);
	if (passes_watermark && !overwrite)
		link_notify(ring->link, (struct soft_message){ .kind = SOFT_RING_FILLING, .tid = ring->tid });
}
