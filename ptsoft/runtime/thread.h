/* SPDX-License-Identifier: MIT */
/*
 * The threads that share this address space. Nearly always they are one process; a child of vfork() is another, with
 * its own connection and signal actions.
 */
#pragma once

#include <signal.h>
#include <ucontext.h>

#include "ptsoft/translate/cache.h"

enum {
	SIGNAL_COUNT = 64,
	FAULT_SIGNAL_COUNT = 5,
	MAX_NESTED_FAULTS = 8,
	MAX_TIMED_CALLS = 64,
};

/* As the system call takes it. */
struct signal_action {
	uint64_t handler, flags, restorer, mask;
};

/* A signal that the kernel has given to the runtime, and that the program has yet to get. */
struct kept_signal {
	siginfo_t info; /* si_signo is 0 for none */
	uint64_t error_code, trap_number, fault_address;
};

struct process {
	struct link link;
	uint32_t link_epoch; /* counts the times that it has reconnected */
	uint64_t next_link_check;
	bool session_is_over;
	int pid;
	uint32_t thread_count; /* of those that have not begun to exit */
	enum {
		PROCESS_RUNNING,
		PROCESS_ENDING,
		PROCESS_LEAVING, /* for native execution; its threads are being collected */
		PROCESS_NATIVE,
	} phase;
	bool dumps_core;
	bool shares_memory, shares_files; /* with its parent */
	struct signal_action *actions;    /* the program's, by signal number */
	struct signal_action own_actions[SIGNAL_COUNT + 1];
};

struct thread_signals {
	uint64_t mask; /* the program's. The real one never blocks a fault */
	stack_t stack; /* the program's. The real one is the runtime's */
	struct kept_signal fault;
	struct kept_signal ordinary;                 /* while there is one, the real mask blocks all others */
	struct kept_signal sent[FAULT_SIGNAL_COUNT]; /* signals of the kinds that faults raise */
	struct kept_signal copy_fault;               /* why user_copy() last stopped */
	bool is_stepping;                            /* on to a place where the program's state is known */
	struct handled_fault {
		uint64_t signal_bit;
		uint64_t lowest, frame; /* the stack that its handler may use */
	} handled[MAX_NESTED_FAULTS];
	uint32_t handled_count;
	bool skips_alignment_check; /* for one step */
	bool steps_itself;          /* the program has set the trap flag */
	bool has_call_mask;         /* a call such as sigsuspend() has just been interrupted */
	uint64_t call_mask;
	void (*on_frame)(struct thread_state *state, ucontext_t *context, void *argument);
	void *frame_argument;
};

struct thread {
	struct thread_state state;
	struct thread *next, *previous;
	struct process *process;
	int tid, parent_tid;
	char name[SOFT_NAME_SIZE]; /* as ptd knows it */
	bool in_system_call;
	bool is_stopped; /* for its process's end */
	bool is_gone;
	bool is_vfork_child, holds_lock, has_announced;
	struct lock *parent_waits;   /* until this thread has its ring */
	uint64_t clone_flags;        /* that it was made with */
	uint64_t after_system_call;  /* the address that follows the one in hand */
	enum soft_obstacle obstacle; /* why its process must go on natively */

	struct cache *cache;
	enum coverage coverage; /* of the code that it last entered */
	uint8_t tnt;            /* the branches that were waiting when a signal took it out of translated code */
	uint64_t loop_position; /* of its trace, when it last went round an endless loop */
	uint32_t page_generation, settings_generation, link_epoch;
	uint16_t psb_requests;

	struct thread_signals signals;
	void *exec_arguments;
	size_t exec_arguments_size;

	struct call_frame {
		uint64_t ip, stack_pointer;
	} probed_call; /* a probe has fired there, and its first instruction is still to run */
	uint32_t timed_call_count;
	struct timed_call {
		uint64_t stack_pointer; /* on entry */
		uint64_t start_tsc, min_ticks;
		uint32_t probe_id;
	} timed_calls[MAX_TIMED_CALLS];
};

/* The live threads. The one lock guards this list, the cache, the regions, what was announced, and the descriptors that
 * the runtime opens for a moment. */
extern struct thread *threads;
void runtime_lock(struct thread *thread);
void runtime_unlock(struct thread *thread);

static inline struct thread *current_thread(void)
{
	struct thread *thread;
	__asm__ volatile("mov %%gs:0, %0" : "=r"(thread));
	return thread;
}

/* These need the lock. thread_new() returns NULL when memory ran out. */
struct thread *thread_new(struct process *process);
void thread_set_cache(struct thread *thread, struct cache *cache);

/* Its memory is used again once is_gone is set. */
void thread_release(struct thread *thread);

/* In a new child of fork(), whose other threads did not come along. */
void threads_keep_only(struct thread *survivor);

/* Makes `thread` the calling thread's: sets GS and the signal stack. */
void thread_install(struct thread *thread);
stack_t thread_signal_stack(const struct thread *thread);

/* Gets a ring from ptd, in place of any that it had. */
void thread_open_trace(struct thread *thread, const struct soft_settings *settings);

bool thread_guard_holds(const struct thread *thread, uint64_t address);

/* Tells ptd if the calling thread's name has changed. */
void thread_report_name(struct thread *thread);
