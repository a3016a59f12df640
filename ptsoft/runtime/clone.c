/* SPDX-License-Identifier: MIT */
/* New threads and processes. Each starts in the runtime, with all signals blocked until it has a state of its own. */
#include <fcntl.h>
#include <linux/sched.h>
#include <string.h>

#include "ptsoft/freestanding/pages.h"
#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"
#include "ptsoft/runtime/system_call.h"
#include "ptsoft/translate/announce.h"

/* Any of the four calls. */
struct clone_request {
	struct registers call;
	union {
		struct clone_args arguments;
		uint8_t with_later_fields[256];
	};
	uint64_t flags;
	uint64_t stack_pointer; /* the child's, or 0 for the parent's */
};

static long read_request(const struct registers *call, struct clone_request *request)
{
	*request = (struct clone_request){ .call = *call };
	if ((int)call->rax == SYS_clone3) {
		if (call->rsi > sizeof(request->with_later_fields))
			return -E2BIG;
		if (!user_read(&request->arguments, call->rdi, call->rsi))
			return -EFAULT;
		request->flags = request->arguments.flags;
		request->stack_pointer = request->arguments.stack + request->arguments.stack_size;
		request->call.rdi = (uint64_t)&request->arguments;
		return !request->arguments.stack != !request->arguments.stack_size ? -EINVAL : 0;
	}
	if ((int)call->rax != SYS_clone)
		request->call = (struct registers){
			.rax = SYS_clone, .rdi = SIGCHLD | ((int)call->rax == SYS_vfork ? CLONE_VM | CLONE_VFORK : 0)
		};
	request->flags = (uint32_t)request->call.rdi;
	request->stack_pointer = request->call.rsi;
	return 0;
}

/* With NULL, the child goes on with a copy of the parent's. */
static void set_stack(struct clone_request *request, const void *top)
{
	request->arguments.stack_size = top ? PAGE_BYTES : 0;
	request->arguments.stack = (uint64_t)top - request->arguments.stack_size;
	if ((int)request->call.rax == SYS_clone)
		request->call.rsi = (uint64_t)top;
}

/* In a new process, whose table of descriptors holds its parent's connection. */
static void start_process(struct thread *thread, int parent_fd)
{
	struct process *process = thread->process;
	process->pid = SYSCALL(SYS_getpid);
	process->thread_count = 1;
	process->phase = PROCESS_RUNNING;
	process->shares_memory = thread->clone_flags & CLONE_VM;
	process->shares_files = thread->clone_flags & CLONE_FILES;
	link_fork(&process->link, parent_fd, thread->parent_tid);
	if (parent_fd >= 0 && !process->shares_files)
		SYSCALL(SYS_close, parent_fd);
	if (process->link.fd >= 0)
		link_open(&process->link, process->link.fd);

	for (int signal = 1; thread->clone_flags & CLONE_CLEAR_SIGHAND && signal <= SIGNAL_COUNT; signal++) {
		struct signal_action *action = &process->actions[signal];
		*action = (struct signal_action){ .handler = action->handler == HANDLER_IGNORE };
		signal_install(process, signal);
	}
}

static void start_forked_child(struct thread *thread, const struct clone_request *request)
{
	struct process *process = thread->process;
	threads_keep_only(thread);
	thread->parent_tid = thread->tid;
	thread->tid = SYSCALL(SYS_gettid);
	thread->clone_flags = request->flags;
	thread->is_vfork_child = false;
	memset(thread->signals.sent, 0, sizeof(thread->signals.sent));
	if (request->stack_pointer)
		thread->state.registers.rsp = request->stack_pointer;
	if (process->actions != process->own_actions)
		process->actions = memcpy(process->own_actions, process->actions, sizeof(process->own_actions));
	start_process(thread, process->link.fd);
}

static long fork_process(struct thread *thread, struct clone_request *request)
{
	/* The parent waits until ptd knows the child, which starts with the parent's mappings of that moment. */
	int known[2] = { -1, -1 };
	set_stack(request, NULL);
	runtime_lock(thread);
	if (!(request->flags & (CLONE_FILES | CLONE_VFORK)) && thread->process->link.fd >= 0)
		SYSCALL(SYS_pipe2, known, O_CLOEXEC);
	long r = make_system_call(&request->call);
	if (r == 0)
		start_forked_child(thread, request);
	if (known[0] >= 0) {
		char byte = 0;
		if (r == 0)
			SYSCALL(SYS_write, known[1], &byte, 1);
		SYSCALL(SYS_close, known[1]);
		if (r > 0)
			SYSCALL(SYS_read, known[0], &byte, 1);
		SYSCALL(SYS_close, known[0]);
	}
	runtime_unlock(thread);
	if (r == 0)
		thread_open_trace(thread, &settings);
	return r;
}

void thread_begin(struct thread *thread)
{
	thread_install(thread);
	if (!(thread->clone_flags & CLONE_THREAD))
		start_process(thread, thread->process->link.fd);
	thread_open_trace(thread, &settings);
	if (thread->parent_waits)
		lock_release(thread->parent_waits);
	/* Where its process has gone native meanwhile, the handlers are the program's, and the dispatcher sets the
	 * mask. */
	if (thread->process->phase != PROCESS_NATIVE)
		set_real_mask(signals_real_mask(thread));
	runtime_resume();
}

static struct process *new_process(const struct process *parent, uint64_t flags)
{
	struct process *process = pages_allocate(sizeof(*process), PROT_READ | PROT_WRITE);
	if (!process)
		return NULL;
	process->link.fd = parent->link.fd;
	process->actions = flags & CLONE_SIGHAND
				   ? parent->actions
				   : memcpy(process->own_actions, parent->actions, sizeof(process->own_actions));
	return process;
}

static void describe_child(struct thread *child, const struct thread *parent, const struct clone_request *request)
{
	struct registers *registers = &child->state.registers;
	*registers = parent->state.registers;
	registers->rax = 0;
	registers->rcx = registers->rip = parent->after_system_call;
	registers->r11 = registers->flags;
	registers->rsp = request->stack_pointer ?: registers->rsp;
	child->parent_tid = parent->tid;
	child->clone_flags = request->flags;
	child->is_vfork_child = (request->flags & (CLONE_VFORK | CLONE_THREAD)) == CLONE_VFORK;
	child->signals.mask = parent->signals.mask;
	if (request->flags & CLONE_VFORK)
		child->signals.stack = parent->signals.stack;
}

/* The child did not start, or it was one of vfork() and has left this address space. */
static void clear_away(struct thread *thread, struct thread *child)
{
	struct process *process = child->process;
	/* It may have been killed at any point. */
	if (child->holds_lock)
		runtime_unlock(child);
	runtime_lock(thread);
	/* Code that it announced is known for the child alone. */
	if (child->has_announced) {
		session_retire_cache();
		announce_forget();
	}
	thread_release(child);
	child->is_gone = true;
	if (process == thread->process)
		__atomic_sub_fetch(&process->thread_count, 1, __ATOMIC_SEQ_CST);
	else
		SYSCALL(SYS_munmap, process, sizeof(*process));
	runtime_unlock(thread);
}

static long clone_thread(struct thread *thread, struct clone_request *request)
{
	runtime_lock(thread);
	struct process *process =
		request->flags & CLONE_THREAD ? thread->process : new_process(thread->process, request->flags);
	struct thread *child = process ? thread_new(process) : NULL;
	runtime_unlock(thread);
	if (!child)
		return -ENOMEM;

	describe_child(child, thread, request);
	bool is_vfork = child->is_vfork_child;
	/* A ring arrives at the lowest free descriptor, which the parent may be about to count on. */
	struct lock has_ring = { request->flags & CLONE_THREAD ? LOCK_HELD : LOCK_OPEN };
	child->parent_waits = request->flags & CLONE_THREAD ? &has_ring : NULL;
	set_stack(request, child->state.stack);
	const struct registers *call = &request->call;
	long r = clone_system_call(call->rax, call->rdi, call->rsi, call->rdx, call->r10, call->r8, child);
	if (r < 0 || is_vfork)
		clear_away(thread, child);
	else
		lock_take(&has_ring);
	return r;
}

long emulate_clone(struct thread *thread)
{
	struct clone_request request;
	long r = read_request(&thread->state.registers, &request);
	if (r < 0)
		return r;
	set_real_mask(UINT64_MAX);
	if (thread->state.has_signal)
		r = CALL_NOT_ENTERED;
	else
		r = request.flags & CLONE_VM ? clone_thread(thread, &request) : fork_process(thread, &request);
	set_real_mask(signals_real_mask(thread));
	return r;
}
