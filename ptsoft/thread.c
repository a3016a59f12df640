/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/thread.h"

#include "ptsoft/link.h"

enum {
	TIME_SLICE_BLOCKS = 100000 /* Valgrind's */
};

static struct thread **threads;
static struct thread *current;

struct thread *thread_current(void)
{
	return current;
}

void thread_interrupt(void)
{
	if (current)
		encoder_interrupt(VG_(get_IP)(current->id));
}

void thread_report_name(ThreadId id)
{
	HChar name[SOFT_NAME_SIZE] = "";
	system_call(__NR_prctl, VKI_PR_GET_NAME, (UWord)name, 0, 0);
	if (!threads[id] || VG_(strcmp)(name, threads[id]->name) == 0)
		return;
	VG_(strcpy)(threads[id]->name, name);
	link_request(
		&(struct request){ .message.kind = SOFT_THREAD_NAME, .tail = name, .tail_size = VG_(strlen)(name) });
}

static void switch_to(ThreadId id)
{
	thread_interrupt();
	if (!threads[id]) {
		threads[id] = VG_(calloc)("ptsoft.thread", 1, sizeof(struct thread));
		threads[id]->id = id;
		ring_open(&threads[id]->stream.ring);
		thread_report_name(id);
	}
	current = threads[id];
	encoder_select(&current->stream);
}

void thread_follow_settings(void)
{
	if (!current || !ring_has_new_settings(&current->stream.ring))
		return;
	thread_interrupt();
	struct soft_settings old = settings;
	link_refresh_settings();
	UShort psb_requests = settings.psb_requests - old.psb_requests;
	for (ThreadId id = 0; id < VG_N_THREADS; id++) {
		if (threads[id] && psb_requests)
			encoder_request_psb(&threads[id]->stream);
		/* A new reader alone does not undo a tracestop. */
		if (threads[id] && settings.generation - old.generation != psb_requests)
			threads[id]->stream.stopped = False;
	}
	if (VG_(memcmp)(old.ranges, settings.ranges, sizeof(old.ranges)) != 0 ||
	    VG_(memcmp)(old.probes, settings.probes, sizeof(old.probes)) != 0)
		VG_(discard_translations)(0, ~0ULL >> 1, "ptsoft");
}

/* Enabling here and only here covers start-up, new threads and children, system calls, signals and sigreturn. */
static void start_running(ThreadId id, ULong blocks_so_far)
{
	(void)blocks_so_far;
	if (!current || current->id != id)
		switch_to(id);
	Bool muted = settings.paused || current->stream.stopped || link_fd() < 0;
	if (muted != current->stream.muted) {
		thread_interrupt();
		encoder_mute(muted);
	}
	/* With filters, the code that is in range enables tracing itself. */
	if (!settings.range_count)
		encoder_enable(VG_(get_IP)(id));
}

static void stop_running(ThreadId id, ULong blocks_so_far)
{
	static ULong slice_start;
	static ULong progress;
	(void)id;
	if (blocks_so_far - slice_start >= TIME_SLICE_BLOCKS) {
		/* An endless loop of direct jumps makes no packets, and would keep the last few branches to itself. */
		if (encoder_progress() == progress)
			thread_interrupt();
		progress = encoder_progress();
		slice_start = blocks_so_far;
		encoder_publish();
	}
	thread_follow_settings();
}

static void forget(ThreadId id)
{
	if (threads[id] == current) {
		current = NULL;
		encoder_reset();
	}
	ring_unmap(&threads[id]->stream.ring);
	VG_(free)(threads[id]);
	threads[id] = NULL;
}

static void end_thread(ThreadId id)
{
	if (!threads[id])
		return;
	thread_interrupt();
	thread_report_name(id);
	link_request(&(struct request){ .message.kind = SOFT_THREAD_END });
	forget(id);
}

void threads_forget(void)
{
	for (ThreadId id = 0; id < VG_N_THREADS; id++)
		if (threads[id])
			forget(id);
}

static void enter_signal_handler(ThreadId id, Int signal, Bool on_alternate_stack)
{
	(void)id, (void)signal, (void)on_alternate_stack;
	thread_interrupt();
}

void threads_init(void)
{
	threads = VG_(calloc)("ptsoft.threads", VG_N_THREADS, sizeof(*threads));
	VG_(track_start_client_code)(start_running);
	VG_(track_stop_client_code)(stop_running);
	VG_(track_pre_thread_ll_exit)(end_thread);
	VG_(track_pre_deliver_signal)(enter_signal_handler);
}
