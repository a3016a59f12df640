/* SPDX-License-Identifier: MIT */
/* A mutex on a futex. All zeroes is an open one. The runtime's signal handler takes none. */
#pragma once

#include <linux/futex.h>

#include "ptsoft/freestanding/syscall.h"

struct lock {
	enum {
		LOCK_OPEN,
		LOCK_HELD,
		LOCK_AWAITED,
	} state;
};

static inline void lock_take(struct lock *lock)
{
	if (__sync_bool_compare_and_swap(&lock->state, LOCK_OPEN, LOCK_HELD))
		return;
	while (__atomic_exchange_n(&lock->state, LOCK_AWAITED, __ATOMIC_ACQUIRE) != LOCK_OPEN)
		SYSCALL(SYS_futex, &lock->state, FUTEX_WAIT_PRIVATE, LOCK_AWAITED);
}

static inline void lock_release(struct lock *lock)
{
	if (__atomic_exchange_n(&lock->state, LOCK_OPEN, __ATOMIC_RELEASE) == LOCK_AWAITED)
		SYSCALL(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1);
}
