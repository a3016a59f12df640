/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/process.h"

#include "ptsoft/ending.h"
#include "ptsoft/link.h"
#include "ptsoft/thread.h"
#include "ptsoft/vfork.h"
#include "pub_tool_clientstate.h"

enum {
	X_OK = 1,
};

static const HChar *launch_selection;
static Bool is_debugged;

/* The parent waits on this pipe until ptd knows the child, which starts with the parent's mappings of that moment. */
static Int fork_pipe[2] = { -1, -1 };
static Int forking_tid;

static void before_fork(ThreadId id)
{
	(void)id;
	forking_tid = VG_(gettid)();
	if (VG_(pipe)(fork_pipe) != 0)
		fork_pipe[0] = fork_pipe[1] = -1;
}

static void close_fork_pipe(Bool wait_for_child)
{
	HChar nothing;
	if (fork_pipe[0] < 0)
		return;
	VG_(close)(fork_pipe[1]);
	if (wait_for_child)
		VG_(read)(fork_pipe[0], &nothing, 1);
	VG_(close)(fork_pipe[0]);
	fork_pipe[0] = -1;
}

static void start_child(ThreadId id)
{
	(void)id;
	threads_forget();
	link_fork(forking_tid);
	close_fork_pipe(False);
}

static void before_system_call(ThreadId id, UInt number, UWord *arguments, UInt count)
{
	(void)count;
	if (number == __NR_ptrace && arguments[0] == VKI_PTRACE_TRACEME)
		is_debugged = True;
	if (number == __NR_exit_group)
		ending_note_signal_mask(id);
	if (number == __NR_clone)
		vfork_prepare(id, arguments[0], arguments[1]);
}

static void after_system_call(ThreadId id, UInt number, UWord *arguments, UInt count, SysRes result)
{
	(void)count;
	close_fork_pipe(True);
	if (number == __NR_clone)
		vfork_finish(!sr_isError(result) && sr_Res(result) == 0);
	if (number == __NR_prctl && arguments[0] == VKI_PR_SET_NAME)
		thread_report_name(id);
	thread_follow_settings();
}

static void exec_launcher(const HChar *path, HChar *const *argv, HChar *const *envp)
{
	HChar connection[16];
	VG_(sprintf)(connection, "%d", link_fd());
	const HChar *first[] = { SOFT_LAUNCHER, launch_selection, connection, path };
	SizeT argc = 0;
	while (argv[argc])
		argc++;
	HChar **all = VG_(malloc)("ptsoft.argv", sizeof(first) + (argc + 1) * sizeof(*argv));
	VG_(memcpy)(all, first, sizeof(first));
	VG_(memcpy)((HChar *)all + sizeof(first), argv, (argc + 1) * sizeof(*argv));

	system_call(__NR_fcntl, link_fd(), VKI_F_SETFD, 0, 0);
	system_call(__NR_execve, (UWord)SOFT_LAUNCHER, (UWord)all, (UWord)envp, 0);
	system_call(__NR_fcntl, link_fd(), VKI_F_SETFD, VKI_FD_CLOEXEC, 0);
	VG_(free)(all);
}

/* To the kernel, our executable is the tool. */
static const HChar *program_meant_by(const HChar *path)
{
	static HChar program[VKI_PATH_MAX];
	HChar by_pid[32];
	VG_(sprintf)(by_pid, "/proc/%d/exe", VG_(getpid)());
	if (VG_(strcmp)(path, "/proc/self/exe") != 0 && VG_(strcmp)(path, by_pid) != 0)
		return path;
	HChar descriptor[32];
	VG_(sprintf)(descriptor, "/proc/self/fd/%d", VG_(cl_exec_fd));
	SSizeT length = VG_(readlink)(descriptor, program, sizeof(program) - 1);
	program[VG_MAX(length, 0)] = '\0';
	return program;
}

/* Valgrind raised the soft limit to make room for its own descriptors. */
static void restore_descriptor_limit(void)
{
	struct vki_rlimit limit;
	if (VG_(getrlimit)(VKI_RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
		limit.rlim_cur = VG_(fd_soft_limit);
		VG_(setrlimit)(VKI_RLIMIT_NOFILE, &limit);
	}
}

/* A name such as /proc/self/fd/3 dies with the exec of the launcher, if that descriptor is close-on-exec. */
static Bool names_a_closing_descriptor(const HChar *path)
{
	if (!VG_STREQN(14, path, "/proc/self/fd/") && !VG_STREQN(8, path, "/dev/fd/"))
		return False;
	Long fd = VG_(strtoll10)(VG_(strrchr)(path, '/') + 1, NULL);
	return system_call(__NR_fcntl, fd, VKI_F_GETFD, 0, 0) == VKI_FD_CLOEXEC;
}

/* Valgrind believes that it is leaving, and has made everything ready for a native exec. Returns the path for one. */
static const HChar *exec_recorded(const HChar *path, HChar *const *argv, HChar *const *envp)
{
	path = program_meant_by(path);
	restore_descriptor_limit();
	if (!link_request(&(struct request){ .message.kind = SOFT_LEAVING }))
		return path;
	enum soft_obstacle obstacle = SOFT_TOOL_UNREACHABLE;
	if (is_debugged)
		obstacle = SOFT_DEBUGGED;
	else if (names_a_closing_descriptor(path))
		obstacle = SOFT_UNREADABLE;
	else
		exec_launcher(path, argv, envp);
	link_request(&(struct request){ .message = { .kind = SOFT_UNTRACED, .obstacle = obstacle },
					.tail = path,
					.tail_size = VG_(strlen)(path) });
	return path;
}

WRAPPER(SysRes, vgPlain_do_syscall, UWord number, UWord a1, UWord a2, UWord a3, UWord a4, UWord a5, UWord a6, UWord a7,
	UWord a8)
{
	if (number == __NR_execve)
		a1 = (UWord)exec_recorded(pointer_to(a1), pointer_to(a2), pointer_to(a3));
	return __real_vgPlain_do_syscall(number, a1, a2, a3, a4, a5, a6, a7, a8);
}

/* The program never saw Valgrind's variables, so any such that it passes on are its own. */
WRAPPER(void, vgPlain_env_remove_valgrind_env_stuff, HChar **envp, Bool read_only, void (*release)(void *))
{
	(void)envp, (void)read_only, (void)release;
}

/* Valgrind refuses to exec a file that it may not read, although the kernel would not. */
WRAPPER(SysRes, vgPlain_pre_exec_check, const HChar *path, Int *ret_fd, Bool allow_setuid)
{
	SysRes result = __real_vgPlain_pre_exec_check(path, ret_fd, allow_setuid);
	struct vg_stat status;
	if (sr_isError(result) && sr_Err(result) == VKI_EACCES && !ret_fd &&
	    system_call(__NR_access, (UWord)path, X_OK, 0, 0) == 0) {
		SysRes found = VG_(stat)(path, &status);
		if (!sr_isError(found) && VKI_S_ISREG(status.mode))
			return found;
	}
	return result;
}

void process_declare_needs(void)
{
	VG_(needs_syscall_wrapper)(before_system_call, after_system_call);
}

void process_start(const HChar *name, const HChar *selection)
{
	launch_selection = selection;
	VG_(atfork)(before_fork, NULL, start_child);
	link_request(&(struct request){ .message = { .kind = SOFT_EXEC, .version = SOFT_PROTOCOL_VERSION },
					.tail = name,
					.tail_size = VG_(strlen)(name) });
	link_refresh_settings();
}
