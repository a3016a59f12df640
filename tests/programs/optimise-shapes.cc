/* SPDX-License-Identifier: MIT */
/* What an optimiser meets in C++: virtual calls, deep inlining, a switch, a vectorised loop and exceptions. */
#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

struct Shape {
	virtual ~Shape() = default;
	virtual int area() const = 0;
	int size = 0;
};

struct Square : Shape {
	int area() const override
	{
		return size * size;
	}
};

struct Triangle : Shape {
	int area() const override
	{
		if (size > 90)
			throw std::range_error("too large");
		return size * size / 2;
	}
};

static __attribute__((noinline)) int area_or_zero(const Shape &shape)
{
	try {
		return shape.area();
	} catch (const std::range_error &) {
		return 0;
	}
}

static __attribute__((noinline)) int adjust(int area, int round)
{
	switch (round % 7) {
	case 0:
		return area + round;
	case 1:
		area /= round;
		[[fallthrough]];
	case 2:
		return area ^ round;
	case 3:
		return area % round;
	case 4:
		return area * 3;
	default:
		return area;
	}
}

int main()
{
	std::vector<int> areas;
	for (int round = 0; round < 1000; round++) {
		std::unique_ptr<Shape> shape(round % 4 ? static_cast<Shape *>(new Square) : new Triangle);
		shape->size = round * 37 % 101;
		areas.push_back(adjust(area_or_zero(*shape), round));
	}
	std::sort(areas.begin(), areas.end());
	int sum = 0;
	for (int area : areas)
		sum += area;
	std::printf("%d %d\n", areas[500], sum);
}
