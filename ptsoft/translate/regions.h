/* SPDX-License-Identifier: MIT */
/*
 * The parts of the address space that hold code or may come to: those that are executable, shared, or an ELF file's
 * text. The runtime learns of them from the program's system calls. The caller holds its lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "protocol/soft.h"

struct region {
	uint64_t start, end;
	struct soft_place place; /* of `start`, in a file */
	uint64_t announced_at;   /* the TSC, for one that was ever pristine */
	bool is_executable;
	bool is_writable;
	bool is_shared;   /* another mapping or process may change it */
	bool is_pristine; /* it holds what ptd finds in its file */
};

/* Whether its code can change without a system call. */
static inline bool region_is_volatile(const struct region *region)
{
	return region->is_writable || region->is_shared;
}

/* The first region that ends after `address`, or NULL. Good until the next change. */
const struct region *region_from(uint64_t address);

/* The executable region that holds `address`, or NULL. */
const struct region *code_region_at(uint64_t address);

/* Replaces whatever lay in its range. These return false when memory ran out. */
bool regions_put(struct region region);
bool regions_remove(uint64_t start, uint64_t end);

/* As mprotect(). What was not known is private anonymous memory. */
bool regions_protect(uint64_t start, uint64_t end, int protection);

/* Takes all regions, present and future, to be shared. False if it did already. */
bool regions_distrust(void);
