/* SPDX-License-Identifier: MIT */
#include "ptsoft/freestanding/pages.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
	ZERO_DEVICE = 0x105
};

/*
 * An unused page of /dev/zero, or 0. All memory is grown from it: opening the device again would take the lowest free
 * descriptor from under the program's other threads. It is not in .bss, which is itself replaced by such memory.
 */
__attribute__((section(".data"))) static long spare_page;

void pages_start(void)
{
	struct stat status = {};
	long fd = SYSCALL(SYS_open, "/dev/zero", O_RDONLY | O_CLOEXEC | O_NONBLOCK), r = -ENODEV;
	/* A chroot may have no /dev, and it may be mounted noexec. */
	if (SYSCALL(SYS_fstat, fd, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == ZERO_DEVICE)
		r = SYSCALL(SYS_mmap, 0, PAGE_BYTES, PROT_EXEC, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
	SYSCALL(SYS_close, fd);
	if (!is_error(r) && SYSCALL(SYS_mprotect, r, PAGE_BYTES, PROT_NONE) == 0)
		spare_page = r;
}

static void *grow_spare_page(size_t size, int protection)
{
	long r = spare_page ? SYSCALL(SYS_mremap, spare_page, PAGE_BYTES, size + PAGE_BYTES, MREMAP_MAYMOVE) : -ENODEV;
	if (is_error(r))
		return NULL;
	spare_page = r + size;
	if (SYSCALL(SYS_mprotect, r, size, protection) == 0)
		return (void *)r;
	SYSCALL(SYS_munmap, r, size);
	return NULL;
}

void *pages_anonymous(void *address, size_t size, int protection, int flags)
{
	long r = SYSCALL(SYS_mmap, address, size, protection, flags | MAP_PRIVATE | MAP_NORESERVE | MAP_ANONYMOUS, -1,
			 0);
	return is_error(r) ? NULL : (void *)r;
}

void *pages_allocate(size_t size, int protection)
{
	return grow_spare_page(PAGE_UP(size), protection) ?: pages_anonymous(NULL, size, protection, 0);
}

void *pages_map(void *address, size_t size, int protection, int flags)
{
	size = PAGE_UP(size);
	address = pages_anonymous(address, size, protection, flags);
	void *device = address ? grow_spare_page(size, protection) : NULL;
	if (device && is_error(SYSCALL(SYS_mremap, device, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address)))
		SYSCALL(SYS_munmap, device, size);
	return address;
}
