/* SPDX-License-Identifier: MIT */
#include "ptsoft/freestanding/user_memory.h"

#include "ptsoft/freestanding/syscall.h"

__asm__(".text\n"
	".globl user_copy, user_copy_access, user_copy_end\n"
	"user_copy:\n"
	"	mov %rdx, %rcx\n"
	"user_copy_access:\n"
	"	rep movsb\n"
	"user_copy_end:\n"
	"	mov %rdx, %rax\n"
	"	sub %rcx, %rax\n"
	"	ret\n");

bool user_read_text(char *to, uint64_t from, size_t size)
{
	/* A page at a time, since a fault past the end of the text would cost a signal. */
	for (size_t done = 0; done < size;) {
		size_t end = done + MIN(size - done, PAGE_BYTES - (from + done) % PAGE_BYTES);
		if (!user_read(to + done, from + done, end - done))
			return false;
		for (; done < end; done++)
			if (!to[done])
				return true;
	}
	return false;
}
