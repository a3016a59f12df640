/* SPDX-License-Identifier: MIT */
#include "tests/unit/unit.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "base/units.h"

static void sizes_read_as_people_type_them(void **state UNUSED)
{
	static const char *const four_mib[] = { "4m", "4M", "4MiB", "4 mb", " 4M\r\n", "4096k", "4194304", "4.0M" };
	for (size_t i = 0; i < ARRAY_LENGTH(four_mib); i++) {
		uint64_t bytes = 0;
		assert_int_equal(parse_size(four_mib[i], &bytes, NULL), 0);
		assert_int_equal(bytes, 4194304);
	}
}

static void bad_sizes_are_named(void **state UNUSED)
{
	static const char *const bad[] = { "", "M", "-4M", "4,5M", "4 M B", "4x", "1.2.3", "99999999999T" };
	for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
		struct ptbuf_error error;
		uint64_t bytes;
		assert_true(parse_size(bad[i], &bytes, &error) < 0);
		assert_non_null(strstr(error.message, "is not a size"));
	}
}

static void durations_need_a_unit(void **state UNUSED)
{
	uint64_t ns;
	assert_int_equal(parse_duration("1.5 MS", &ns, NULL), 0);
	assert_int_equal(ns, 1500000);
	assert_int_equal(parse_duration("0", &ns, NULL), 0);
	assert_int_equal(ns, 0);
	assert_true(parse_duration("20", &ns, NULL) < 0);
}

static void numbers_are_never_octal_or_negative(void **state UNUSED)
{
	uint64_t value;
	assert_int_equal(parse_number("010", 100, &value, NULL), 0);
	assert_int_equal(value, 10);
	assert_int_equal(parse_number(" 0X1f ", 100, &value, NULL), 0);
	assert_int_equal(value, 31);
	assert_true(parse_number("-1", UINT64_MAX, &value, NULL) < 0);
	assert_true(parse_number("101", 100, &value, NULL) < 0);
}

static void figures_are_formatted_for_reading(void **state UNUSED)
{
	assert_string_equal(format_size(1536).text, "1.5 KiB");
	assert_string_equal(format_size(1000).text, "1000 B");
	assert_string_equal(format_duration(1250000).text, "1.25 ms");
	assert_string_equal(format_count(1234567).text, "1,234,567");
	assert_string_equal(format_count(999).text, "999");
}

static void control_bytes_become_text(void **state UNUSED)
{
	AUTO(freep) char *text = text_printable("a\033[2J\n\xc3\xa9\xff\xc2\x9b", SIZE_MAX >> 1);
	assert_string_equal(text, "a\\x1b[2J\\x0a\xc3\xa9\\xff\\xc2\\x9b");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_read_as_people_type_them),
		cmocka_unit_test(bad_sizes_are_named),
		cmocka_unit_test(durations_need_a_unit),
		cmocka_unit_test(numbers_are_never_octal_or_negative),
		cmocka_unit_test(figures_are_formatted_for_reading),
		cmocka_unit_test(control_bytes_become_text),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
