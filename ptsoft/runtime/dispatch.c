/* SPDX-License-Identifier: MIT */
/* The way back into translated code: signals, changes of the settings, translation, and turning tracing on and off. */
#include "ptsoft/runtime/ending.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/exits.h"
#include "ptsoft/runtime/memory.h"
#include "ptsoft/runtime/probe.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"
#include "ptsoft/translate/announce.h"

enum {
	PAGE_FAULT_TRAP = 14,
	USER_FETCH_ERROR = 0x14,
	PAGE_PRESENT_ERROR = 1,
};

/* As the kernel raises it. `address` is the first byte of the instruction that could not be fetched. */
static void raise_fetch_fault(struct thread *thread, uint64_t address)
{
	const siginfo_t *cause = &thread->signals.copy_fault.info;
	bool is_code = code_region_at(address);
	bool is_mapped = SYSCALL(SYS_msync, PAGE_DOWN(address), PAGE_BYTES, MS_ASYNC) == 0;
	struct kept_signal fault = { .info = { .si_signo = SIGSEGV, .si_code = is_mapped ? SEGV_ACCERR : SEGV_MAPERR },
				     .error_code = USER_FETCH_ERROR | (is_mapped ? PAGE_PRESENT_ERROR : 0),
				     .trap_number = PAGE_FAULT_TRAP,
				     .fault_address = address };
	if (is_code && cause->si_signo == SIGBUS)
		fault.info = *cause;
	fault.info.si_addr = (void *)address;

	if (!is_canonical(address))
		raise_protection_fault(thread);
	else if (is_code && cause->si_signo == SIGSEGV && cause->si_code == SEGV_PKUERR)
		thread->obstacle = SOFT_UNREADABLE;
	else
		signal_raise_fault(thread, fault);
}

/* When the code was announced, if another thread's trace is still at an earlier time. Otherwise 0. */
static uint64_t least_clock_for(const struct thread *thread, uint64_t address)
{
	static uint64_t all_reached;
	const struct region *region = code_region_at(address);
	uint64_t announced_at = region->is_pristine ? region->announced_at : last_announcement;
	if (announced_at <= all_reached)
		return 0;
	uint64_t least = last_announcement;
	for (const struct thread *other = threads; other; other = other->next) {
		uint64_t clock = __atomic_load_n(&other->state.encoder.clock, __ATOMIC_RELAXED);
		if (other != thread)
			least = MIN(least, clock);
	}
	all_reached = MAX(all_reached, least);
	return announced_at <= all_reached ? 0 : announced_at;
}

/* False, with a signal or an obstacle set, when there is no code to run. */
static bool read_and_announce(struct thread *thread, struct superblock *block)
{
	uint64_t address = thread->state.registers.rip, before = last_announcement;
	if (PAGE_DOWN(address) == VSYSCALL_PAGE && !code_region_at(address))
		memory_add_vsyscall();
	if (!superblock_read(&thread->cache->settings, address, block)) {
		raise_fetch_fault(thread, address + block->size);
		return false;
	}
	if (!announce_code(&thread->process->link, thread->cache, address, block->bytes, block->size))
		thread->obstacle = SOFT_NO_MEMORY;
	thread->has_announced |= last_announcement != before;
	return !thread->obstacle;
}

/* Moves the thread to a cache that has room. What it left behind in another can no longer be linked. */
static bool find_room(struct thread *thread, struct arrival *arrival)
{
	if (current_cache && !cache_has_room(current_cache))
		session_retire_cache();
	if (thread->cache == current_cache && current_cache)
		return true;
	arrival->how = ARRIVAL_UNLINKED;
	thread_set_cache(thread, NULL);
	if (!current_cache && (current_cache = cache_new(&settings, runtime_entry)))
		current_cache->users++;
	if (current_cache)
		thread_set_cache(thread, current_cache);
	else
		thread->obstacle = SOFT_NO_MEMORY;
	return current_cache;
}

static struct cache_entry *find_or_translate(struct thread *thread, struct arrival *arrival)
{
	uint64_t address = thread->state.registers.rip;
	struct superblock block;
	if (thread->process->phase != PROCESS_RUNNING || !find_room(thread, arrival))
		return NULL;
	/* With an old clock the check has failed for that reason, and a new TSC packet is about to mend it. */
	if (arrival->how == ARRIVAL_AFTER_CHECK && thread->state.encoder.clock >= last_announcement)
		cache_invalidate(thread->cache, address, address + 1);

	struct cache_entry *entry = cache_find(thread->cache, address);
	if ((!entry || !entry->code || entry->is_unchecked) && !read_and_announce(thread, &block))
		return NULL;
	if (!entry || !entry->code)
		return translate(thread->cache, &block, arrival, least_clock_for(thread, address));
	translate_link(thread->cache, entry, arrival);
	return entry;
}

/* Returns the offset of the code to run, or 0. */
static uint32_t look_up(struct thread *thread, struct arrival *arrival, const struct cache_entry **ret)
{
	if (thread->cache && thread->cache == __atomic_load_n(&current_cache, __ATOMIC_RELAXED)) {
		const struct cache_entry *entry = *ret = cache_find(thread->cache, thread->state.registers.rip);
		uint32_t code = entry ? __atomic_load_n(&entry->code, __ATOMIC_ACQUIRE) : 0;
		if (code && !entry->is_unchecked && arrival->how != ARRIVAL_AFTER_CHECK &&
		    (arrival->how == ARRIVAL_UNLINKED || !entry_is_linkable(entry, arrival->from)))
			return code;
	}
	runtime_lock(thread);
	*ret = find_or_translate(thread, arrival);
	uint32_t code = *ret ? (*ret)->code : 0;
	runtime_unlock(thread);
	return code;
}

static void set_tracing(struct thread *thread, enum coverage coverage)
{
	struct encoder *encoder = &thread->state.encoder;
	uint64_t ip = thread->state.registers.rip;
	thread->coverage = coverage;
	if (coverage == STOPS_TRACING)
		encoder_stop(encoder, ip);
	if (coverage != TRACED && encoder->enabled)
		encoder_forget_returns(encoder);
	/* A decoder picks the code where tracing comes on, so it must come on anew after an announcement. */
	if (encoder->enabled &&
	    (coverage != TRACED || encoder->clock < __atomic_load_n(&last_announcement, __ATOMIC_RELAXED)))
		encoder_interrupt(encoder, ip);
	if (coverage == TRACED)
		encoder_enable(encoder, ip);
}

void dispatch(struct thread *thread)
{
	struct thread_state *state = &thread->state;
	for (struct arrival arrival = finish_exit(thread);; arrival.how = ARRIVAL_UNLINKED) {
		if (UNLIKELY(__atomic_load_n(&thread->process->phase, __ATOMIC_SEQ_CST) != PROCESS_RUNNING))
			ending_follow(thread);
		if (UNLIKELY(thread->signals.steps_itself || state->registers.flags & TRAP_FLAG))
			thread->obstacle = SOFT_UNSUPPORTED_CODE;
		session_follow(thread);
		if (UNLIKELY(thread->obstacle))
			go_native(thread, thread->obstacle);
		if (UNLIKELY(thread->signals.handled_count))
			signals_note_stack(thread);
		if (state->has_signal) {
			signals_deliver(thread);
			continue;
		}

		const struct cache_entry *entry;
		uint32_t code = look_up(thread, &arrival, &entry);
		if (!code)
			continue;
		if (entry->has_probe) {
			set_tracing(thread, entry->coverage);
			probe_enter(thread);
		}
		set_tracing(thread, entry->coverage);
		state->next = thread->cache->code + code;
		return;
	}
}
