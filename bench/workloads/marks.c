/* SPDX-License-Identifier: MIT */
/* For LD_PRELOAD: gives any program a PTWRITE at each malloc() and read(). */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libptbuf/ptmark.h"

void *libc_malloc(size_t size) __asm__("__libc_malloc");

void *malloc(size_t size)
{
	ptmark(size);
	return libc_malloc(size);
}

ssize_t read(int fd, void *buf, size_t nbytes)
{
	ptmark(nbytes);
	return syscall(SYS_read, fd, buf, nbytes);
}
