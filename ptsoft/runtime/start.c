/* SPDX-License-Identifier: MIT */
/*
 * The runtime is executed with the program's arguments and environment. It maps the program, corrects the auxiliary
 * vector, and starts translating at the entry point, on the very stack that the kernel made.
 */
#include <elf.h>
#include <fcntl.h>
#include <linux/prctl.h>
#include <string.h>

#include "ptsoft/freestanding/number.h"
#include "ptsoft/freestanding/pages.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/loader.h"
#include "ptsoft/runtime/memory.h"
#include "ptsoft/runtime/own_file.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"

enum {
	EXIT_USAGE = 125,
	EXIT_CANNOT_RUN = 126,
	INITIAL_FLAGS = 0x202,
};

struct initial_stack {
	uint64_t *pointer;
	char **argv, **envp;
	Elf64_auxv_t *auxv;
	size_t auxv_size;
	char *strings_end;
	const char *parameters[SOFT_PARAMETER_COUNT];
};

extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));
extern const Elf64_Dyn _DYNAMIC[] __attribute__((visibility("hidden")));
extern char _edata[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));

/* It is linked to run at any address, so as to leave all fixed ones to the program. */
static void relocate(void)
{
	uint64_t base = (uint64_t)&__ehdr_start, start = 0, size = 0;
	for (const Elf64_Dyn *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_RELA)
			start = base + entry->d_un.d_ptr;
		if (entry->d_tag == DT_RELASZ)
			size = entry->d_un.d_val;
	}
	for (const Elf64_Rela *relocation = (const void *)start; start && size;
	     relocation++, size -= sizeof(*relocation))
		*(uint64_t *)(base + relocation->r_offset) = base + relocation->r_addend;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* The kernel has mapped it as anonymous memory. Nothing is in it yet. */
static void remap_bss(void)
{
	uint64_t start = PAGE_UP((uint64_t)_edata);
	pages_map((void *)start, (uint64_t)_end - start, PROT_READ | PROT_WRITE, MAP_FIXED);
}

static _Noreturn void fail(const char *message, int status)
{
	SYSCALL(SYS_write, 2, message, strlen(message));
	exit_system_call(SYS_exit_group, status, &(bool){ false });
}

/* Takes the parameters off the end of the environment, into memory of their own. */
static void take_parameters(struct initial_stack *stack)
{
	char **end = stack->envp;
	while (*end)
		end++;
	char **given = end - SOFT_PARAMETER_COUNT;
	if (given < stack->envp || strcmp(given[SOFT_PARAMETER_MARK], SOFT_PARAMETERS_FOLLOW) != 0)
		fail("ptsoft: use ptctl record --source soft\n", EXIT_USAGE);

	stack->strings_end = given[0];
	size_t size = end[-1] + strlen(end[-1]) + 1 - given[0];
	char *copy = pages_allocate(size, PROT_READ | PROT_WRITE);
	if (!copy)
		fail("ptsoft: out of memory\n", EXIT_CANNOT_RUN);
	memcpy(copy, given[0], size);
	for (size_t i = 0; i < SOFT_PARAMETER_COUNT; i++)
		stack->parameters[i] = copy + (given[i] - given[0]);
	memset(given[0], 0, size);

	const Elf64_auxv_t *entry = (const Elf64_auxv_t *)(end + 1);
	do
		stack->auxv_size += sizeof(*entry);
	while (entry++->a_type != AT_NULL);
	*given = NULL;
	stack->auxv = memmove(given + 1, end + 1, stack->auxv_size);
}

static uint64_t *auxiliary_value(const struct initial_stack *stack, uint64_t type)
{
	static uint64_t absent;
	for (Elf64_auxv_t *entry = stack->auxv; entry->a_type != AT_NULL; entry++)
		if (entry->a_type == type)
			return &entry->a_un.a_val;
	absent = 0;
	return &absent;
}

/* For /proc and for core files, where a debugger looks for the program's load address. */
static void tell_kernel(const struct initial_stack *stack, const struct loaded_file *program)
{
	uint64_t program_break = SYSCALL(SYS_brk, 0), environment = (uint64_t)(*stack->envp ?: stack->strings_end);
	struct prctl_mm_map map = {
		.start_code = program->start,
		.end_code = program->end,
		.start_data = program->end,
		.end_data = program->end,
		.start_brk = program_break,
		.brk = program_break,
		.start_stack = (uint64_t)stack->pointer,
		.arg_start = (uint64_t)*stack->argv,
		.arg_end = environment,
		.env_start = environment,
		.env_end = (uint64_t)stack->strings_end,
		.auxv = (__u64 *)stack->auxv,
		.auxv_size = stack->auxv_size,
		.exe_fd = -1,
	};
	SYSCALL(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, &map, sizeof(map));
}

static bool load_path(struct thread *thread, const char *path, bool is_program, struct loaded_file *ret)
{
	int fd = SYSCALL(SYS_open, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	if (is_program)
		own_file_set(fd, path);
	bool is_loaded = load_file(thread, fd, ret);
	SYSCALL(SYS_close, fd);
	return is_loaded;
}

static bool load_program(struct thread *thread, const struct initial_stack *stack)
{
	struct loaded_file program, interpreter = {};
	if (!load_path(thread, stack->parameters[SOFT_PARAMETER_PROGRAM], true, &program))
		return false;
	/* Between the program and its libraries, so that its rel32 operands reach both. */
	current_cache = cache_new(&settings, runtime_entry);
	if (!current_cache || (program.interpreter[0] && !load_path(thread, program.interpreter, false, &interpreter)))
		return false;
	current_cache->users++;
	if (*auxiliary_value(stack, AT_SYSINFO_EHDR))
		load_vdso(thread, *auxiliary_value(stack, AT_SYSINFO_EHDR));
	if (program.wants_executable_stack)
		memory_protect(thread,
			       &(struct registers){ .rax = SYS_mprotect,
						    .rdi = PAGE_DOWN((uint64_t)stack->pointer),
						    .rsi = PAGE_BYTES,
						    .rdx = PROT_READ | PROT_WRITE | PROT_EXEC | PROT_GROWSDOWN });

	*auxiliary_value(stack, AT_PHDR) = program.segment_headers;
	*auxiliary_value(stack, AT_PHNUM) = program.segment_count;
	*auxiliary_value(stack, AT_ENTRY) = program.entry;
	*auxiliary_value(stack, AT_BASE) = interpreter.bias;
	*auxiliary_value(stack, AT_EXECFN) = (uint64_t)stack->parameters[SOFT_PARAMETER_FILE];
	tell_kernel(stack, &program);
	thread->state.registers = (struct registers){ .rip = interpreter.entry ?: program.entry,
						      .rsp = (uint64_t)stack->pointer,
						      .flags = INITIAL_FLAGS };
	return true;
}

static _Noreturn void exec_natively(struct process *process, const struct initial_stack *stack)
{
	const char *path = stack->parameters[SOFT_PARAMETER_PROGRAM];
	link_request(&process->link,
		     &(struct link_request){ .message = { .kind = SOFT_UNTRACED, .obstacle = SOFT_NO_MEMORY },
					     .tail = path,
					     .tail_size = strlen(path) });
	SYSCALL(SYS_execve, path, stack->argv, stack->envp);
	fail("ptsoft: cannot run the program\n", EXIT_CANNOT_RUN);
}

static const char *last_part(const char *path)
{
	const char *part = path + strlen(path);
	while (part > path && part[-1] != '/')
		part--;
	return part;
}

void runtime_start(uint64_t *stack)
{
	static struct process process;
	relocate();
	pages_start();
	remap_bss();
	struct initial_stack initial = { .pointer = stack,
					 .argv = (char **)stack + 1,
					 .envp = (char **)stack + *stack + 2 };
	take_parameters(&initial);
	const char *name = last_part(initial.parameters[SOFT_PARAMETER_FILE]);
	selection = initial.parameters[SOFT_PARAMETER_SELECTION];
	launcher_path = initial.parameters[SOFT_PARAMETER_LAUNCHER];
	process.pid = SYSCALL(SYS_getpid);
	process.actions = process.own_actions;
	link_open(&process.link, number_read(&initial.parameters[SOFT_PARAMETER_CONNECTION]));
	SYSCALL(SYS_prctl, PR_SET_NAME, name);
	session_begin(&process, name);

	struct thread *thread = thread_new(&process);
	if (!thread || process.link.fd < 0 || !load_program(thread, &initial))
		exec_natively(&process, &initial);
	SYSCALL(SYS_prctl, PR_GET_NAME, thread->name);
	thread_install(thread);
	thread_open_trace(thread, &settings);
	signals_start(thread);
	runtime_resume();
}
