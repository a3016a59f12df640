/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The program's threads, and which of them the encoder is writing for. */
#pragma once

#include "ptsoft/encoder.h"

enum {
	MAX_TIMED_CALLS = 64
};

struct thread {
	ThreadId id;
	HChar name[SOFT_NAME_SIZE]; /* as ptd knows it */
	struct stream stream;
	UInt timed_call_count;
	struct timed_call {
		Addr stack_pointer; /* on entry */
		ULong start_tsc;
		ULong min_ticks;
		UInt probe_id;
	} timed_calls[MAX_TIMED_CALLS];
};

void threads_init(void);

/* The thread that last ran; NULL before the first and after its end. */
struct thread *thread_current(void);

/* Disables tracing, from outside generated code. It is enabled again, with a new TSC, when code next runs. */
void thread_interrupt(void);

/* Tells ptd if the calling thread's name has changed. */
void thread_report_name(ThreadId id);

/* Takes up any change of ptd's settings. Not between looking up a translation and leaving it. */
void thread_follow_settings(void);

/* In a new child, whose threads and rings are all still the parent's. */
void threads_forget(void);
