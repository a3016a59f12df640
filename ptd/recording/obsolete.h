/* SPDX-License-Identifier: MIT */
/* Finds the records of a process that say nothing about its present state. */
#pragma once

#include "ptd/recording/stored_record.h"

/* `entries` are oldest first. Returns a flag for each, to be freed, or NULL when memory ran out. */
bool *find_obsolete(struct stored_record *const *entries, size_t count);
