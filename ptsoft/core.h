/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Valgrind's tool interface, the few functions of its core that we need beyond that, and bare system calls. */
#pragma once

#include "pub_tool_basics.h"

#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

#include "ptsoft/protocol.h"

#define MFD_CLOEXEC 1

extern UWord *VG_(client_auxv);
extern Int VG_(cl_cmdline_fd);
extern Int VG_(cl_exec_fd);
extern Int VG_(fd_soft_limit);

/* Moves a descriptor to where the program can neither see nor close it. */
Int VG_(safe_fd)(Int fd);
SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT length, UInt protection, Int fd, Off64T offset);
SysRes VG_(do_sys_sigaction)(Int signal, const vki_sigaction_toK_t *action, vki_sigaction_fromK_t *ret_old);
SysRes VG_(do_sys_sigprocmask)(ThreadId id, Int how, vki_sigset_t *set, vki_sigset_t *ret_old);
void VG_(discard_translations)(Addr start, ULong size, const HChar *who);

/* Replaces a function of the core at link time; local.am lists each. The original is __real_NAME. */
#define WRAPPER(type, name, ...)         \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

/* Returns a negative errno on failure. */
static inline Word system_call(UWord number, UWord first, UWord second, UWord third, UWord fourth)
{
	register UWord r10 __asm__("r10") = fourth;
	Word result;
	__asm__ volatile("syscall"
			 : "=a"(result)
			 : "0"(number), "D"(first), "S"(second), "d"(third), "r"(r10)
			 : "rcx", "r11", "memory");
	return result;
}

/* Valgrind gives the program's addresses as integers. */
static inline void *pointer_to(Addr address)
{
	return (void *)address;
}

static inline ULong read_tsc(void)
{
	return __builtin_ia32_rdtsc();
}
