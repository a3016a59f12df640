/* SPDX-License-Identifier: MIT */
/* diff-bugs CASE INPUT: each case has a bug that some inputs set off. A comment names the line that decides. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEPT __attribute__((noinline))

#ifndef ADULT_AGE
#define ADULT_AGE 18
#endif

/* Forgets that one century in four is a leap year. */
static inline int days_in_february(int year)
{
	if (year % 100 == 0) { /* decides leap */
		puts("a century");
		return 28;
	}
	return year % 4 ? 28 : 29;
}

static KEPT void leap(const char *input)
{
	printf("%d\n", days_in_february(atoi(input)));
}

static KEPT void accept(int amount)
{
	printf("accepted %d\n", amount);
}

/* Off by one at the limit, after more steps than are compared at once. */
static KEPT void boundary(const char *input)
{
	int limit = atoi(input);
	for (int amount = 1; amount <= 70000; amount++) {
		if (amount >= limit) { /* decides boundary */
			puts("over the limit");
			return;
		}
		if (amount % 30000 == 0)
			accept(amount);
	}
}

/* The case of '-' lacks its break. */
static KEPT void table(const char *input)
{
	int value = 10;
	for (; *input; input++) {
		switch (*input) { /* decides table */
		case '*':
			value *= printf("times\n");
			break;
		case '+':
			value += puts("plus");
			break;
		case ',':
			accept(value);
			break;
		case '-':
			value -= putchar('-');
			/* fall through */
		case '.':
			value = -fflush(stdout);
			break;
		case '/':
			value /= printf("by %d\n", value);
			break;
		}
	}
	printf("%d\n", value);
}

static KEPT void save(void)
{
	puts("saved");
}

static KEPT void erase(void)
{
	puts("erased");
}

/* One entry of the table is wrong. */
static KEPT void pointer(const char *input)
{
	static void (*const actions[])(void) = { save, save, erase, save };
	actions[atoi(input) & 3](); /* decides pointer */
	puts("done");
}

/* No branch differs: the search fails inside libc, and its result is not checked. */
static KEPT void crash(const char *input)
{
	const char *colon = strchr(input, ':');
	int first = (unsigned char)colon[1]; /* decides crash */
	accept(first);
}

static void *admit(void *input)
{
	if (atoi(input) < ADULT_AGE) /* decides thread */
		erase();
	else
		save();
	return NULL;
}

static KEPT void thread(const char *input)
{
	const char *ages[] = { "30", input, "5" };
	pthread_t threads[3];
	for (int i = 0; i < 3; i++)
		pthread_create(&threads[i], NULL, admit, (void *)ages[i]);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
}

/* Has no bug: only libc cares how long the input is. */
static KEPT void echo(const char *input)
{
	char *copy = strdup(input);
	printf("%s has %zu bytes at %p\n", copy, strlen(copy), (void *)copy);
	free(copy);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(const char *input);
	} cases[] = {
#define CASE(name) { #name, name }
		CASE(leap), CASE(boundary), CASE(table), CASE(pointer), CASE(crash), CASE(thread), CASE(echo),
	};
	for (size_t i = 0; argc == 3 && i < sizeof(cases) / sizeof(cases[0]); i++)
		if (strcmp(argv[1], cases[i].name) == 0)
			cases[i].run(argv[2]);
	return 0;
}
