/* SPDX-License-Identifier: MIT */
/* Templates, virtual calls, a lambda and an exception, to compare with gcov. */
#include <cstdio>

struct Shape {
	virtual int corners() const
	{
		return 0;
	}
};

struct Square : Shape {
	int corners() const override
	{
		return 4;
	}
};

struct Guard {
	~Guard()
	{
		std::puts("unwound");
	}
};

template <typename Number> static Number larger(Number a, Number b)
{
	if (a > b)
		return a;
	return b;
}

static void check(int value)
{
	Guard guard;
	if (value > 3)
		throw value;
	std::puts("fine");
}

int main(int argc, char **)
{
	Square square;
	const Shape &shape = square;
	auto twice = [](int value) {
		std::puts("twice");
		return 2 * value;
	};
	try {
		check(larger(shape.corners(), twice(argc)));
		std::puts("passed");
	} catch (int) {
		std::puts("caught");
	} catch (...) {
		std::puts("something else");
	}
	return larger(0.5, 0.25) > 1;
}
