/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/thread.h"

#include <asm/prctl.h>
#include <linux/prctl.h>
#include <string.h>

#include "ptsoft/freestanding/pages.h"

enum {
	STACK_BYTES = 48 * KIB,
	SIGNAL_STACK_BYTES = 64 * KIB, /* for a few frames, which take 11 KiB each with AMX */
};

/* One mapping. Only what is used of it takes memory. */
struct thread_memory {
	uint8_t signal_stack[SIGNAL_STACK_BYTES];
	uint8_t stack[STACK_BYTES];
	struct thread thread;
	_Alignas(PAGE_BYTES) uint8_t buffer_area[RING_BUFFER_AREA];
	uint8_t guard[PAGE_BYTES];
};

struct thread *threads;
static struct thread *released;
static struct lock lock;

static struct thread_memory *memory_of(const struct thread *thread)
{
	return (struct thread_memory *)((uintptr_t)thread - offsetof(struct thread_memory, thread));
}

void runtime_lock(struct thread *thread)
{
	lock_take(&lock);
	thread->holds_lock = true;
}

void runtime_unlock(struct thread *thread)
{
	thread->holds_lock = false;
	lock_release(&lock);
}

static struct thread *allocate(void)
{
	for (struct thread **link = &released, *thread; (thread = *link); link = &thread->next) {
		if (__atomic_load_n(&thread->is_gone, __ATOMIC_ACQUIRE)) {
			*link = thread->next;
			return memset(thread, 0, sizeof(*thread));
		}
	}
	struct thread_memory *memory = pages_allocate(sizeof(*memory), PROT_READ | PROT_WRITE);
	if (memory && SYSCALL(SYS_mprotect, memory->guard, sizeof(memory->guard), PROT_NONE) == 0)
		return &memory->thread;
	if (memory)
		SYSCALL(SYS_munmap, memory, sizeof(*memory));
	return NULL;
}

struct thread *thread_new(struct process *process)
{
	struct thread *thread = allocate();
	if (!thread)
		return NULL;
	thread->state.self = &thread->state;
	thread->state.stack = memory_of(thread)->stack + STACK_BYTES;
	thread->state.encoder.clock = UINT64_MAX;
	thread->signals.stack.ss_flags = SS_DISABLE;
	thread->tnt = NO_BRANCHES;
	thread->process = process;
	__atomic_add_fetch(&process->thread_count, 1, __ATOMIC_SEQ_CST);
	thread->next = threads;
	if (threads)
		threads->previous = thread;
	return threads = thread;
}

void thread_set_cache(struct thread *thread, struct cache *cache)
{
	struct cache *old = __atomic_exchange_n(&thread->cache, cache, __ATOMIC_SEQ_CST);
	if (cache) {
		cache->users++;
		thread->state.encoder.no_return = cache->no_return;
		encoder_forget_returns(&thread->state.encoder);
	}
	if (old && !--old->users)
		cache_free(old);
}

void thread_release(struct thread *thread)
{
	*(thread->previous ? &thread->previous->next : &threads) = thread->next;
	if (thread->next)
		thread->next->previous = thread->previous;
	thread_set_cache(thread, NULL);
	ring_close(&thread->state.encoder.ring);
	if (thread->exec_arguments)
		SYSCALL(SYS_munmap, thread->exec_arguments, thread->exec_arguments_size);
	thread->next = released;
	released = thread;
}

void threads_keep_only(struct thread *survivor)
{
	for (struct thread *thread = threads, *next; thread; thread = next) {
		next = thread->next;
		if (thread != survivor) {
			thread_release(thread);
			thread->is_gone = true;
		}
	}
}

stack_t thread_signal_stack(const struct thread *thread)
{
	return (stack_t){ .ss_sp = memory_of(thread)->signal_stack, .ss_size = SIGNAL_STACK_BYTES };
}

void thread_install(struct thread *thread)
{
	stack_t stack = thread_signal_stack(thread);
	SYSCALL(SYS_arch_prctl, ARCH_SET_GS, thread);
	SYSCALL(SYS_sigaltstack, &stack);
	thread->tid = SYSCALL(SYS_gettid);
}

void thread_open_trace(struct thread *thread, const struct soft_settings *settings)
{
	struct encoder *encoder = &thread->state.encoder;
	thread->link_epoch = thread->process->link_epoch;
	thread->page_generation = thread->settings_generation = settings->generation;
	thread->psb_requests = settings->psb_requests;
	runtime_lock(thread);
	ring_close(&encoder->ring);
	if (!encoder_open(encoder, &thread->process->link, settings, memory_of(thread)->guard))
		thread->obstacle = SOFT_NO_MEMORY;
	runtime_unlock(thread);
	thread_report_name(thread);
}

bool thread_guard_holds(const struct thread *thread, uint64_t address)
{
	return address - (uint64_t)memory_of(thread)->guard < PAGE_BYTES;
}

void thread_report_name(struct thread *thread)
{
	char name[SOFT_NAME_SIZE] = "";
	SYSCALL(SYS_prctl, PR_GET_NAME, name);
	if (strcmp(name, thread->name) == 0)
		return;
	memcpy(thread->name, name, sizeof(name));
	link_request(
		&thread->process->link,
		&(struct link_request){ .message.kind = SOFT_THREAD_NAME, .tail = name, .tail_size = strlen(name) });
}
