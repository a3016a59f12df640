/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/ring.h"

#include "ptsoft/link.h"

enum {
	WAKE_UPS_PER_LAP = 4
};

void ring_open(struct ring *ring)
{
	Int fd = -1;
	*ring = (struct ring){ .tid = VG_(gettid)() };
	if (!link_request(&(struct request){ .message.kind = SOFT_THREAD_START, .answer_fd = &fd }) || fd < 0)
		return;

	struct vg_stat status;
	if (VG_(fstat)(fd, &status) == 0) {
		SysRes mapped =
			VG_(am_shared_mmap_file_float_valgrind)(status.size, VKI_PROT_READ | VKI_PROT_WRITE, fd, 0);
		if (!sr_isError(mapped)) {
			ring->page = pointer_to(sr_Res(mapped));
			ring->size = status.size - SOFT_PAGE_SIZE;
		}
	}
	VG_(close)(fd);
}

void ring_unmap(struct ring *ring)
{
	if (ring->page)
		VG_(am_munmap_valgrind)((Addr)ring->page, SOFT_PAGE_SIZE + ring->size);
	ring->page = NULL;
}

static Bool wait_for_room(const struct ring *ring, SizeT size)
{
	/* Acquire: pairs with ptd's release of aux_tail, after which it reads those bytes no more. */
	while (ring->head + size - __atomic_load_n(&ring->page->perf.aux_tail, __ATOMIC_ACQUIRE) > ring->size)
		if (!link_request(&(struct request){ .message = { .kind = SOFT_RING_FULL, .tid = ring->tid } }))
			return False;
	return True;
}

void ring_write(struct ring *ring, const UChar *bytes, SizeT size)
{
	if (!ring->page || (!settings.overwrite && !wait_for_room(ring, size)))
		return;

	UChar *data = (UChar *)ring->page + SOFT_PAGE_SIZE;
	SizeT offset = ring->head & (ring->size - 1);
	SizeT before_end = VG_MIN(size, ring->size - offset);
	VG_(memcpy)(data + offset, bytes, before_end);
	VG_(memcpy)(data, bytes + before_end, size - before_end);
	ring->head += size;
	/* Release: pairs with ptd's acquire of aux_head, so that it sees the bytes first. */
	__atomic_store_n(&ring->page->perf.aux_head, ring->head, __ATOMIC_RELEASE);

	Bool passed_watermark = (ring->head & (ring->size / WAKE_UPS_PER_LAP - 1)) < size;
	if (passed_watermark && !settings.overwrite)
		link_notify((struct soft_message){ .kind = SOFT_RING_FILLING, .tid = ring->tid });
}

Bool ring_has_new_settings(const struct ring *ring)
{
	return ring->page && link_fd() >= 0 &&
	       __atomic_load_n(&ring->page->settings_generation, __ATOMIC_RELAXED) != settings.generation;
}
