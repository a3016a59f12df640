/* SPDX-License-Identifier: MIT */
/* The filter grammar, on this program's own functions. The dynamic linker is the oracle for their offsets. */
#include <limits.h>
#include <link.h>
#include <string.h>

#include "base/error.h"
#include "libptbuf/filter.h"
#include "tests/unit/unit.h"

#define SELF " @ /proc/self/exe"

extern int (*const local_twin)(void);
void first_routine(void);
void second_routine(void);
int twin(void);

/* Written out so that their sizes and order are known. The second has no size. */
__asm__(".pushsection .text\n"
	".globl first_routine, second_routine\n"
	"first_routine: nop; nop; ret\n"
	".size first_routine, 3\n"
	"second_routine: nop; nop; nop; nop; ret\n"
	"third_routine: ret\n"
	".popsection");

int twin(void)
{
	return 1;
}

static int subtract_load_address(struct dl_phdr_info *program, UNUSED size_t size, void *context)
{
	uint64_t *address = context;
	for (const ElfW(Phdr) *segment = program->dlpi_phdr; segment < program->dlpi_phdr + program->dlpi_phnum;
	     segment++)
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
			*address += segment->p_offset - segment->p_vaddr - program->dlpi_addr;
	return 1;
}

static uint64_t offset_of(const void *function)
{
	uint64_t address = (uintptr_t)function;
	dl_iterate_phdr(subtract_load_address, &address);
	return address;
}

static struct ptbuf_range range_of(const char *text, size_t index, size_t expected_count)
{
	AUTO(ptbuf_filter_closep) struct ptbuf_filter *filter = NULL;
	struct ptbuf_error error;
	if (ptbuf_filter_parse(text, &filter, &error) < 0)
		fail_msg("%s: %s", text, error.message);
	size_t count;
	const struct ptbuf_range *ranges = ptbuf_filter_ranges(filter, &count);
	assert_int_equal(count, expected_count);
	return index < count ? ranges[index] : (struct ptbuf_range){ 0 };
}

static void expect_range(const char *text, uint64_t start, uint64_t size)
{
	struct ptbuf_range range = range_of(text, 0, 1);
	assert_int_equal(range.start, start);
	assert_int_equal(range.size, size);
}

static void expect_refusal(const char *text, const char *words)
{
	struct ptbuf_filter *filter = NULL;
	struct ptbuf_error error;
	assert_true(ptbuf_filter_parse(text, &filter, &error) < 0);
	assert_null(filter);
	if (!strstr(error.message, words))
		fail_msg("%s: '%s' lacks '%s'", text, error.message, words);
}

static void symbols_become_offsets(UNUSED void **state)
{
	uint64_t first = offset_of(first_routine);
	expect_range("filter first_routine" SELF, first, 3);
	expect_range("  FILTER\tfirst_routine@/proc/self/exe\r\n", first, 3);
	expect_range("filter second_routine" SELF, first + 3, 5);
	expect_range("filter first_routine / second_routine" SELF, first, 8);
	expect_range("filter first_routine/0x20" SELF, first, 32);
	expect_range("filter 0x1000 / 16" SELF, 0x1000, 16);

	struct ptbuf_range all = range_of("filter *" SELF, 0, 1);
	assert_in_range(first, all.start, all.start + all.size);
}

static void twins_are_told_apart(UNUSED void **state)
{
	uint64_t global = offset_of(twin), local = offset_of(local_twin);
	assert_int_equal(range_of("filter twin #1" SELF, 0, 1).start, MIN(global, local));
	assert_int_equal(range_of("filter twin#2" SELF, 0, 1).start, MAX(global, local));
	assert_int_equal(range_of("filter twin #g" SELF, 0, 1).start, global);
	assert_int_equal(range_of("filter twin #0" SELF, 0, 1).start, global);
	expect_refusal("filter twin" SELF, "'twin #1' to 'twin #2'");
	expect_refusal("filter twin #3" SELF, "has 2 functions");
}

static void clauses_are_separated(UNUSED void **state)
{
	const char *text = "filter main" SELF ", tracestop first_routine" SELF " filter 0x400000/0x10";
	assert_int_equal(range_of(text, 1, 3).action, PTBUF_RANGE_STOP);
	assert_int_equal(range_of(text, 2, 3).fd, -1);
	range_of(" ", 0, 0);
}

static void paths_may_hold_spaces(UNUSED void **state)
{
	char path[PATH_MAX], text[3 * PATH_MAX];
	snprintf(path, sizeof(path), "%s/my app, v%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", getpid());
	assert_int_equal(symlink("/proc/self/exe", path), 0);
	snprintf(text, sizeof(text), "filter main @ %s , filter first_routine @ \"%s\"", path, path);
	uint64_t start = range_of(text, 1, 2).start;
	unlink(path);
	assert_int_equal(start, offset_of(first_routine));
}

static void mistakes_are_named(UNUSED void **state)
{
	expect_refusal("main" SELF, "starts with 'filter'");
	expect_refusal("start main" SELF, "no 'start' filter");
	expect_refusal("filter", "lacks a symbol");
	expect_refusal("filter main", "main @ FILE");
	expect_refusal("filter main @", "lacks a file");
	expect_refusal("filter nothing_here" SELF, "unknown symbol 'nothing_here'");
	expect_refusal("filter twin #x" SELF, "should end in a number");
	expect_refusal("filter 0x1000" SELF, "needs a size");
	expect_refusal("filter 0x1000/0", "needs a size");
	expect_refusal("filter 0xffffffffffffffff/2", "end of memory");
	expect_refusal("filter 0x7000000000/1" SELF, "past the end");
	expect_refusal("filter second_routine / first_routine" SELF, "swap them");
	expect_refusal("filter main @ /proc", "not a regular file");
	expect_refusal("filter main @ /proc/self/comm", "not an ELF file");
	expect_refusal("filter main @ /proc/none", "No such file");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(symbols_become_offsets), cmocka_unit_test(twins_are_told_apart),
		cmocka_unit_test(clauses_are_separated),  cmocka_unit_test(paths_may_hold_spaces),
		cmocka_unit_test(mistakes_are_named),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
