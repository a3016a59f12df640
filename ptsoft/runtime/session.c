/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/session.h"

#include <string.h>

#include "ptsoft/translate/announce.h"

enum {
	LINK_CHECK_TICKS = 1 << 28
};

struct soft_settings settings;
const char *selection;
const char *launcher_path;
struct cache *current_cache;

void session_retire_cache(void)
{
	struct cache *cache = __atomic_exchange_n(&current_cache, NULL, __ATOMIC_SEQ_CST);
	if (!cache)
		return;
	cache_invalidate(cache, 0, UINT64_MAX);
	if (!--cache->users)
		cache_free(cache);
}

static void read_settings(struct process *process)
{
	struct soft_settings new = settings;
	link_request(&process->link, &(struct link_request){ .message.kind = SOFT_GET_SETTINGS,
							     .answer = &new,
							     .answer_size = sizeof(new) });
	/* NOLINTBEGIN(bugprone-suspicious-memory-comparison): a change in the padding only costs a new cache */
	if (memcmp(new.ranges, settings.ranges, sizeof(new.ranges)) != 0 ||
	    memcmp(new.probes, settings.probes, sizeof(new.probes)) != 0)
		session_retire_cache();
	/* NOLINTEND(bugprone-suspicious-memory-comparison) */
	settings = new;
}

void session_begin(struct process *process, const char *name)
{
	link_request(&process->link,
		     &(struct link_request){ .message = { .kind = SOFT_EXEC, .version = SOFT_PROTOCOL_VERSION },
					     .tail = name,
					     .tail_size = strlen(name) });
	read_settings(process);
}

void session_check_link(struct thread *thread, bool now)
{
	struct process *process = thread->process;
	const struct soft_ring_page *page = thread->state.encoder.ring.page;
	uint64_t tsc = read_tsc();
	if ((!now && tsc < process->next_link_check) || process->session_is_over || process->shares_memory)
		return;
	process->next_link_check = tsc + LINK_CHECK_TICKS;
	if (link_is_alive(&process->link))
		return;
	process->session_is_over = page && page->session_over;
	if (process->session_is_over)
		return;

	runtime_lock(thread);
	if (process->link.fd < 0 && link_reconnect(&process->link, selection)) {
		/* The new ptd reads the mapped files from /proc. All other code must be sent again. */
		session_retire_cache();
		announce_forget();
		read_settings(process);
		process->link_epoch++;
	}
	runtime_unlock(thread);
}

static void follow_settings(struct thread *thread)
{
	struct encoder *encoder = &thread->state.encoder;
	uint16_t psb_requests = settings.psb_requests - thread->psb_requests;
	encoder_interrupt(encoder, thread->state.registers.rip);
	if (psb_requests)
		encoder_request_psb(encoder);
	/* A new reader alone does not undo a tracestop. */
	if (settings.generation - thread->settings_generation != psb_requests)
		encoder->stopped = false;
	thread->settings_generation = settings.generation;
	thread->psb_requests = settings.psb_requests;
}

void session_follow(struct thread *thread)
{
	struct process *process = thread->process;
	struct encoder *encoder = &thread->state.encoder;
	if (UNLIKELY(thread->link_epoch != process->link_epoch)) {
		thread->name[0] = '\0';
		thread_open_trace(thread, &settings);
	}
	const struct soft_ring_page *page = encoder->ring.page;
	if (page && UNLIKELY(page->settings_generation != thread->page_generation)) {
		thread->page_generation = page->settings_generation;
		runtime_lock(thread);
		if (thread->page_generation != settings.generation)
			read_settings(process);
		runtime_unlock(thread);
	}
	if (UNLIKELY(thread->settings_generation != settings.generation))
		follow_settings(thread);

	bool muted = settings.paused || encoder->stopped || process->link.fd < 0;
	if (UNLIKELY(muted != encoder->muted)) {
		encoder_interrupt(encoder, thread->state.registers.rip);
		encoder_mute(encoder, muted);
	}
}
