/* SPDX-License-Identifier: MIT */
/* What ptd wants recorded, and the cache that is built for that. */
#pragma once

#include "ptsoft/runtime/thread.h"

extern struct soft_settings settings;
extern const char *selection;
extern const char *launcher_path;

/* NULL while none is wanted. It counts as one of the cache's users. */
extern struct cache *current_cache;

/* Tells ptd that a program starts, and reads the settings. */
void session_begin(struct process *process, const char *name);

/* Takes up what ptd has changed. The program's registers must be in the thread's state. */
void session_follow(struct thread *thread);

/* If ptd has gone, looks for one that has taken the session over. Unless `now`, it does so only ten times a second. */
void session_check_link(struct thread *thread, bool now);

/* Drives all threads out of the cache. The next that runs makes a new one. Needs the lock. */
void session_retire_cache(void);
