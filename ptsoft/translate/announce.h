/* SPDX-License-Identifier: MIT */
/*
 * Keeps ptd's picture of the code equal to what is translated. A file's text is announced when it is mapped. Other code
 * is sent as it is about to be translated: a page at first sight, and after that the bytes that have changed.
 * The caller holds its lock.
 */
#pragma once

#include "ptsoft/translate/cache.h"
#include "ptsoft/translate/regions.h"

/* A decoder picks the code by a thread's last TSC packet. One from before this time may pick what was replaced. */
extern uint64_t last_announcement;

/* `fd` is the region's file, or -1 for the vdso. Sets region->announced_at. */
void announce_file(struct link *link, struct region *region, int fd);

/* Says that the file which was announced there is gone. */
void announce_unmap(struct link *link, uint64_t start, uint64_t end);

/*
 * Says that `address` holds `bytes`, and invalidates what was translated from other bytes there. False when memory ran
 * out.
 */
bool announce_code(struct link *link, struct cache *cache, uint64_t address, const uint8_t *bytes, size_t size);

/* For a ptd that knows nothing of what was sent. */
void announce_forget(void);
