/* SPDX-License-Identifier: MIT */
/* What ptd's own code may do with a ring beyond the public interface. */
#pragma once

#include "base/cleanup.h"
#include "libptbuf/ptbuf.h"

enum {
	RING_PAGE_BYTES = 4096
};

DEFINE_CLEANUP(struct ptbuf_ring *, ptbuf_ring_close)

/* Maps the data area of a write_backward event read-only, so that the kernel overwrites its oldest records. */
int ring_map_backward(int event_fd, uint64_t data_bytes, struct ptbuf_ring **ret, struct ptbuf_error *error);

/*
 * Copies the whole records of such a ring to `buffer`, which holds its data_bytes, oldest first, and returns their
 * size. The writer may run on: what it overwrote during the copy is left out. `ret_wrapped` says that older ones are
 * gone.
 */
size_t ring_copy_backward(struct ptbuf_ring *ring, void *buffer, bool *ret_wrapped);

/* The same for as many of the newest records as fit in `capacity`. */
size_t ring_copy_newest(struct ptbuf_ring *ring, void *buffer, size_t capacity);

/* Copies bytes of the AUX area, wherever its head and tail are. */
void ring_copy_aux(const struct ptbuf_ring *ring, uint64_t position, size_t size, void *buffer);

/* Shortens a view to its first `size` bytes. */
void ring_view_truncate(struct ptbuf_view *view, size_t size);

/* The largest power of two that is no more than `value`; 0 for 0. */
static inline uint64_t power_of_two_floor(uint64_t value)
{
	return value ? 1ULL << (63 - __builtin_clzll(value)) : 0;
}

/* The smallest that is no less; 0 for 0. */
static inline uint64_t power_of_two_ceiling(uint64_t value)
{
	return value ? power_of_two_floor(2 * value - 1) : 0;
}
