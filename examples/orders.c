/* SPDX-License-Identifier: MIT */
/*
 * The program that scripts/demo records. It prices a few orders and crashes on the last, whose customer is unknown.
 * A core dump would show the null pointer; the trace also shows the branch that let it through.
 */
#include <stdio.h>
#include <string.h>

struct customer {
	const char *name;
	int discount_percent;
};

struct order {
	const char *customer;
	int cents;
};

static const struct customer customers[] = { { "bakery", 5 }, { "florist", 10 }, { "garage", 0 } };

static const struct customer *find_customer(const char *name)
{
	for (size_t i = 0; i < sizeof(customers) / sizeof(*customers); i++)
		if (strcmp(customers[i].name, name) == 0)
			return &customers[i];
	return NULL;
}

static int apply_discount(const struct customer *customer, int cents)
{
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the demo's crash
	return cents - cents * customer->discount_percent / 100;
}

static int price_order(const struct order *order)
{
	const struct customer *customer = find_customer(order->customer);
	if (order->cents < 1000)
		return order->cents;
	return apply_discount(customer, order->cents);
}

int main(void)
{
	static const struct order orders[] = {
		{ "bakery", 1250 }, { "walk-in", 300 }, { "florist", 8000 }, { "walk-in", 4200 }
	};
	int total = 0;
	for (size_t i = 0; i < sizeof(orders) / sizeof(*orders); i++)
		total += price_order(&orders[i]);
	printf("%d cents\n", total);
	return 0;
}
