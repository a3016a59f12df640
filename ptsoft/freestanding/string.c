/* SPDX-License-Identifier: MIT */
/* The few functions of string.h that the runtime calls. None touches a vector register: those hold the program's. */
#include <stdint.h>
#include <string.h>

enum {
	SHORT_COPY = 64 /* below this, starting a string instruction costs more than a loop */
};

void *memcpy(void *restrict dest, const void *restrict src, size_t n)
{
	char *to = dest;
	const char *from = src;
	if (n >= SHORT_COPY) {
		__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(n) : : "memory");
		return dest;
	}
	for (; n >= sizeof(uint64_t); n -= sizeof(uint64_t), to += sizeof(uint64_t), from += sizeof(uint64_t))
		__builtin_memcpy(to, from, sizeof(uint64_t));
	while (n--)
		*to++ = *from++;
	return dest;
}

void *memmove(void *dest, const void *src, size_t n)
{
	char *to = dest;
	const char *from = src;
	if ((uintptr_t)to - (uintptr_t)from >= n) {
		__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(n) : : "memory");
		return dest;
	}
	while (n--)
		to[n] = from[n];
	return dest;
}

void *memset(void *s, int c, size_t n)
{
	void *to = s;
	__asm__ volatile("rep stosb" : "+D"(to), "+c"(n) : "a"(c) : "memory");
	return s;
}

int memcmp(const void *s1, const void *s2, size_t n)
{
	const unsigned char *a = s1, *b = s2;
	for (size_t i = 0; i < n; i++)
		if (a[i] != b[i])
			return a[i] - b[i];
	return 0;
}

size_t strlen(const char *s)
{
	size_t length = 0;
	while (s[length])
		length++;
	return length;
}

int strncmp(const char *s1, const char *s2, size_t n)
{
	for (; n && *s1 && *s1 == *s2; n--)
		s1++, s2++;
	return n ? (unsigned char)*s1 - (unsigned char)*s2 : 0;
}

int strcmp(const char *s1, const char *s2)
{
	return strncmp(s1, s2, SIZE_MAX);
}
