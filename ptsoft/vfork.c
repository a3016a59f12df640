/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/vfork.h"

enum {
	WINDOW_SIZE = 2048, /* of the parent's stack; enough for the frames of glibc's and musl's posix_spawn() */
};

struct shared_page {
	UChar before[WINDOW_SIZE];
	UChar after[WINDOW_SIZE];
};

static struct shared_page *shared;
static UChar *window;
static SizeT window_size;
static Bool is_the_child;

static void release(void)
{
	if (shared)
		VG_(am_munmap_valgrind)((Addr)shared, sizeof(*shared));
	shared = NULL;
	is_the_child = False;
}

static void map_shared_page(void)
{
	Word fd = system_call(__NR_memfd_create, (UWord) "ptsoft-vfork", MFD_CLOEXEC, 0, 0);
	if (fd < 0)
		return;
	if (system_call(__NR_ftruncate, fd, sizeof(*shared), 0, 0) == 0) {
		SysRes mapped =
			VG_(am_shared_mmap_file_float_valgrind)(sizeof(*shared), VKI_PROT_READ | VKI_PROT_WRITE, fd, 0);
		shared = sr_isError(mapped) ? NULL : pointer_to(sr_Res(mapped));
	}
	VG_(close)(fd);
}

void vfork_prepare(ThreadId id, UWord flags, Addr child_stack)
{
	const UWord spawning = VKI_CLONE_VM | VKI_CLONE_VFORK;
	Addr start = VG_(get_SP)(id);
	const NSegment *stack = VG_(am_find_nsegment)(start);
	release();
	if ((flags & spawning) != spawning || !child_stack || !stack)
		return;
	map_shared_page();
	if (!shared)
		return;
	window = pointer_to(start);
	window_size = VG_MIN(WINDOW_SIZE, stack->end - start + 1);
	VG_(memcpy)(shared->before, window, window_size);
	VG_(memcpy)(shared->after, window, window_size);
}

/* The kernel has kept the parent waiting until the child's exec or exit. */
void vfork_finish(Bool in_child)
{
	is_the_child = in_child;
	if (!shared || in_child)
		return;
	for (SizeT i = 0; i < window_size; i++)
		if (shared->after[i] != shared->before[i])
			window[i] = shared->after[i];
	release();
}

void vfork_child_exits(void)
{
	if (shared && is_the_child)
		VG_(memcpy)(shared->after, window, window_size);
}
