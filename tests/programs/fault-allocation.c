/* SPDX-License-Identifier: MIT */
/* A library to preload, which fails one allocation. See fault-plan.h. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>

#include "fault-plan.h"

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *old, size_t size) __asm__("__libc_realloc");

static void *no_memory(void)
{
	errno = ENOMEM;
	return NULL;
}

void *malloc(size_t size)
{
	return plan_fires("malloc") ? no_memory() : libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
	return plan_fires("calloc") ? no_memory() : libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
	return plan_fires("realloc") ? no_memory() : libc_realloc(ptr, size);
}

void *json_tokener_parse(const char *text);
int accept4(int fd, void *address, void *size, int flags);

/* json-c 0.16 crashes when an allocation fails while it parses, so its parser fails as a whole or not at all. */
void *json_tokener_parse(const char *text)
{
	if (plan_fires("json_tokener_parse"))
		return no_memory();
	long rest = __atomic_exchange_n(&countdown, 0, __ATOMIC_RELAXED);
	void *(*parse)(const char *) = dlsym(RTLD_NEXT, "json_tokener_parse");
	void *object = parse(text);
	__atomic_store_n(&countdown, rest, __ATOMIC_RELAXED);
	return object;
}

int accept4(int fd, void *address, void *size, int flags)
{
	plan_read();
	return syscall(SYS_accept4, fd, address, size, flags);
}
