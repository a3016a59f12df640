/* SPDX-License-Identifier: MIT */
/* Has one function of each kind that needs a name, runs generated code, and faults two levels deep in inlined code. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))
#define INLINED inline __attribute__((always_inline))

static int *volatile nowhere;
static volatile int sink;

namespace shop
{
template <typename Item> struct basket {
	INLINED void put(Item item)
	{
		*nowhere = item; /* in put */
	}

	INLINED void fill()
	{
		put(sink); /* in fill */
		sink = 1;
	}

	KEPT void pay()
	{
		fill(); /* in pay */
		sink = 2;
	}
};
} // namespace shop

/* As rustc spells core::fmt::write in its older scheme, and till::Drawer::open in its newer one. */
static void rust_legacy() __asm__("_ZN4core3fmt5write17h0123456789abcdefE");
static void rust_v0() __asm__("_RNvMCs1234_4tillNtB2_6Drawer4open");

KEPT static void rust_legacy()
{
	sink = 3;
}

KEPT static void rust_v0()
{
	sink = 4;
}

/* Prints the process's id and where the code is. It is two functions of two instructions, 16 bytes apart. */
KEPT static void run_generated()
{
	static const unsigned char nop_and_return[] = { 0x90, 0xc3 };
	auto *code = static_cast<char *>(
		mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	memcpy(code, nop_and_return, sizeof(nop_and_return));
	memcpy(code + 16, nop_and_return, sizeof(nop_and_return));
	dprintf(STDOUT_FILENO, "%d %p\n", getpid(), static_cast<void *>(code));
	for (int i = 0; i < 3; i++)
		reinterpret_cast<void (*)()>(code + (i ? 16 : 0))();
}

int main()
{
	rust_legacy();
	rust_v0();
	run_generated();
	shop::basket<int>().pay(); /* in main */
	return 0;
}
