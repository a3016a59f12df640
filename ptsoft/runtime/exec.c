/* SPDX-License-Identifier: MIT */
/* An exec goes to the launcher instead, once it is clear that the kernel would not refuse the program itself. */
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>

#include "ptsoft/freestanding/number.h"
#include "ptsoft/freestanding/pages.h"
#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/launch/resolve.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/own_file.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"
#include "ptsoft/runtime/system_call.h"

struct exec_request {
	struct registers native; /* the call that runs it without the runtime */
	uint64_t argv, envp;
	char path[PATH_MAX];
};

/* Signals that are ignored or blocked stay so across an exec, and the kernel must know of them all. */
static long exec(struct thread *thread, const struct registers *call)
{
	const struct process *process = thread->process;
	uint64_t ignored = 0;
	for (int signal = 1; signal <= SIGSEGV; signal++)
		if (process->actions[signal].handler == HANDLER_IGNORE)
			ignored |= SIGNAL_BIT(signal) & FAULT_SIGNALS;
	signals_uninstall(process, ignored);
	long r = pass_with_true_mask(thread, call);
	for (; ignored; ignored &= ignored - 1)
		signal_install(process, __builtin_ctzll(ignored) + 1);
	return r;
}

static long exec_launcher(struct thread *thread, const struct exec_request *request)
{
	int link = thread->process->link.fd;
	char connection[NUMBER_TEXT_SIZE];
	const char *first[] = { launcher_path, selection, connection, request->path };
	number_write(connection, link);

	size_t size = 0;
	for (uint64_t argument = request->argv; argument; size += sizeof(argument))
		if (!user_read(&argument, request->argv + size, sizeof(argument)))
			return -EFAULT;
	/* After vfork() the memory is the parent's, which frees this along with the thread. */
	thread->exec_arguments_size = sizeof(first) + size + sizeof(char *);
	char *all = thread->exec_arguments =
		pages_anonymous(NULL, thread->exec_arguments_size, PROT_READ | PROT_WRITE, 0);
	if (!all)
		return -ENOMEM;
	memcpy(all, first, sizeof(first));
	user_read(all + sizeof(first), request->argv, size);

	SYSCALL(SYS_fcntl, link, F_SETFD, 0);
	long r = exec(thread, &(struct registers){ .rax = SYS_execve,
						   .rdi = (uint64_t)launcher_path,
						   .rsi = (uint64_t)all,
						   .rdx = request->envp,
						   .rsp = thread->state.registers.rsp });
	SYSCALL(SYS_fcntl, link, F_SETFD, FD_CLOEXEC);
	SYSCALL(SYS_munmap, all, thread->exec_arguments_size);
	thread->exec_arguments = NULL;
	return r;
}

/* False when only the kernel can make sense of the call. */
static bool read_request(const struct thread *thread, struct exec_request *request)
{
	const struct registers *call = &thread->state.registers;
	bool is_relative = (int)call->rax == SYS_execveat;
	request->native = *call;
	request->argv = is_relative ? call->rdx : call->rsi;
	request->envp = is_relative ? call->r10 : call->rdx;
	uint64_t *path = is_relative ? &request->native.rsi : &request->native.rdi;
	if (!user_read_text(request->path, *path, sizeof(request->path)))
		return false;
	if (is_own_proc_file(thread, request->path, "exe")) {
		*path = (uint64_t)own_file_path();
		memcpy(request->path, own_file_path(), strlen(own_file_path()) + 1);
	}
	if (!is_relative || request->path[0] == '/' || (int)call->rdi == AT_FDCWD)
		return true;

	bool names_descriptor = !request->path[0] && call->r8 & AT_EMPTY_PATH;
	memcpy(request->path, DESCRIPTOR_FOLDER, sizeof(DESCRIPTOR_FOLDER));
	number_write(request->path + strlen(request->path), call->rdi);
	size_t length = strlen(request->path);
	if (!names_descriptor)
		request->path[length++] = '/';
	return names_descriptor || user_read_text(request->path + length, *path, sizeof(request->path) - length);
}

/* Such a name dies with the exec of the launcher. */
static bool names_closing_descriptor(const char *path)
{
	static const char *const folders[] = { DESCRIPTOR_FOLDER, "/dev/fd/" };
	for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
		const char *number = path + strlen(folders[i]);
		if (strncmp(path, folders[i], strlen(folders[i])) == 0)
			return SYSCALL(SYS_fcntl, number_read(&number), F_GETFD) == FD_CLOEXEC;
	}
	return false;
}

static void tell_of_exec(struct link *link, const char *path, enum soft_obstacle obstacle)
{
	link_request_locked(link, &(struct link_request){ .message = { .kind = SOFT_EXEC_BEGINS, .obstacle = obstacle },
							  .tail = path,
							  .tail_size = strlen(path) });
}

long emulate_exec(struct thread *thread)
{
	struct link *link = &thread->process->link;
	struct exec_request request;
	struct program program;
	session_check_link(thread, true);
	if (!read_request(thread, &request) || link->fd < 0)
		return exec(thread, &request.native);
	/* A search of PATH makes many of these. */
	long r = program_resolve(request.path, &program);
	if (r == -ENOENT || r == -ENOTDIR)
		return exec(thread, &request.native);

	enum soft_obstacle obstacle = r == -ENOEXEC ? SOFT_NOT_X86_64 : SOFT_NO_OBSTACLE;
	bool has_flags = (int)request.native.rax == SYS_execveat && (int)request.native.r8 & ~AT_EMPTY_PATH;
	if (!obstacle && (r < 0 || has_flags || names_closing_descriptor(request.path)))
		obstacle = SOFT_UNREADABLE;
	/* No other thread may be waiting for an answer when the exec kills it: the new program would get that. */
	lock_take(&link->lock);
	tell_of_exec(link, request.path, obstacle);
	r = obstacle || link->fd < 0 ? 0 : exec_launcher(thread, &request);
	if (r != CALL_NOT_ENTERED && r != CALL_RESTARTED) {
		if (!obstacle)
			tell_of_exec(link, request.path, SOFT_RUNTIME_UNREACHABLE);
		r = exec(thread, &request.native);
	}
	link_request_locked(link, &(struct link_request){ .message.kind = SOFT_EXEC_FAILED });
	lock_release(&link->lock);
	return r;
}
