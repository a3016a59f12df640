/* SPDX-License-Identifier: MIT */
/* Calls and tail calls with names of many lengths, at each depth up to past a thousand. Build it with -O2. */
#define SEPARATE __attribute__((noipa))

#define TIMES_4(text) text text text text
#define OF_32 "name_of_thirty_two_characters___"
#define OF_2048 TIMES_4(TIMES_4(TIMES_4(OF_32)))

static volatile int work;

#define NAMED(function, name, next)                        \
	static SEPARATE void function(void) __asm__(name); \
	static void function(void)                         \
	{                                                  \
		work++;                                    \
		next;                                      \
	}

NAMED(of_1, "f", work++)
NAMED(of_32, OF_32, of_1())
NAMED(of_33, OF_32 "x", work++)
NAMED(of_64, OF_32 OF_32, of_33())
NAMED(of_65, OF_32 OF_32 "x", of_64())
NAMED(of_2049, OF_2048 "x", work++)

static SEPARATE void descend(int levels)
{
	of_32();
	of_65();
	of_2049();
	if (levels)
		descend(levels - 1);
	work++;
}

int main(void)
{
	descend(1100);
	return 0;
}
