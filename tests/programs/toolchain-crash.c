/* SPDX-License-Identifier: MIT */
/*
 * Faults under inlined calls, a cold part and a callback from libc. It is compiled twice, with and without
 * -DSECOND_UNIT, so that its frames lie in two compilation units. No call is a tail call.
 */
#include <stdlib.h>
#include <unistd.h>

#define INLINED static inline __attribute__((always_inline))
#define KEPT __attribute__((noinline, visibility("default")))

extern volatile int sink;
KEPT int weigh(const int *item);

#ifdef SECOND_UNIT
volatile int sink;

INLINED int peek(const volatile int *item)
{
	sink = getpid();
	return *item;
}

INLINED int peek_twice(const int *item)
{
	sink = 2 * peek(item);
	return sink + 1;
}

int weigh(const int *item)
{
	return peek_twice(item) + 3;
}
#else
static const int *volatile target;

KEPT __attribute__((cold)) void complain(void);
void complain(void)
{
	sink = getppid();
}

INLINED void check(int key)
{
	if (__builtin_expect(key == 3, 0)) {
		complain();
		sink = weigh(target);
		complain();
	}
}

KEPT int compare(const void *key, const void *item);
int compare(const void *key, const void *item)
{
	check(*(const int *)key);
	return *(const int *)key - *(const int *)item;
}

int main(void)
{
	int items[] = { 3, 2 };
	for (int i = 0; i < 50; i++)
		sink = weigh(items);
	qsort(items, 2, sizeof(*items), compare);
	return items[0];
}
#endif
