/* SPDX-License-Identifier: MIT */
/* Copies its own text to anonymous memory and moves that into place, as programs do to get huge pages. Then faults. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/user.h>

extern char _init[], etext[];

static int weigh(const volatile int *item)
{
	return *item; /* NOLINT(clang-analyzer-core.NullDereference): it is to crash */
}

int main(void)
{
	char *text = (char *)((uintptr_t)_init & PAGE_MASK);
	size_t size = ((uintptr_t)(etext - text) + PAGE_SIZE - 1) & PAGE_MASK;
	char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (copy == MAP_FAILED || mprotect(memcpy(copy, text, size), size, PROT_READ | PROT_EXEC) < 0 ||
	    mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) != text)
		return 1;
	return weigh(NULL) + 1;
}
