/* SPDX-License-Identifier: MIT */
/* Reaches marker() from destructors and handlers while exceptions unwind. With an argument, throws one uncaught. */
#include <stdexcept>

#include "stack-marker.h"

struct guard {
	KEPT ~guard()
	{
		marker();
		STAY();
	}
};

KEPT static void thrower(int levels)
{
	guard guard;
	if (!levels)
		throw std::runtime_error("thrown"); /* the throw */
	thrower(levels - 1);
}

KEPT static void rethrower()
{
	try {
		thrower(2);
	} catch (...) {
		marker();
		throw;
	}
}

/* The frame that catches is not this function's innermost. */
KEPT static void catches_midway(int levels)
{
	if (levels == 2) {
		try {
			catches_midway(levels - 1);
		} catch (int) {
			marker();
		}
	} else if (levels) {
		catches_midway(levels - 1);
	} else {
		throw 1;
	}
	STAY();
}

int main(int argc, char **) /* NOLINT(bugprone-exception-escape): on purpose */
{
	if (argc > 1)
		thrower(1);
	try {
		rethrower();
	} catch (const std::exception &) {
		marker();
	}
	catches_midway(4);
	marker();
	return 0;
}
