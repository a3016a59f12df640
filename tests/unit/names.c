/* SPDX-License-Identifier: MIT */
#include "tests/unit/unit.h"

#include <string.h>

#include "ptdecode/output/common/names.h"

static const struct {
	const char *name;
	size_t width;
	const char *fitted;
} cases[] = {
	{ "shop::basket<int>::pay", 22, "shop::basket<int>::pay" },
	{ "shop::basket<int>::pay", 21, "shop::basket<>::pay" },
	{ "shop::basket<int>::pay", 18, "...::basket<>::pay" },
	{ "shop::basket<int>::pay", 10, "...::pay" },
	{ "shop::basket<int>::pay", 7, "pay" },
	{ "std::operator>><char, std::char_traits<char> >", 30, "std::operator>><>" },
	{ "<core::result::Result<u32, core::num::error::ParseIntError>>::unwrap", 40,
	  "<core::result::Result<>>::unwrap" },
	{ "<core::result::Result<u32, core::num::error::ParseIntError>>::unwrap", 30, "<Result<>>::unwrap" },
	{ "test::__rust_begin_short_backtrace::<core::result::Result<(), alloc::string::String>, fn() -> "
	  "core::result::Result<(), alloc::string::String>>",
	  72, "test::__rust_begin_short_backtrace" },
	{ "<core::panic::unwind_safe::AssertUnwindSafe<F> as core::ops::function::FnOnce<()>>::call_once", 54,
	  "<AssertUnwindSafe<> as FnOnce<>>::call_once" },
	{ "core::str::<impl str>::parse::<alloc::string::String>", 40, "core::str::<impl str>::parse" },
	{ "std::thread::lifecycle::spawn_unchecked::{{closure}}", 40, "...::spawn_unchecked::{{closure}}" },
};

static void a_long_name_loses_its_arguments_and_then_its_outer_scopes(UNUSED void **state)
{
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
		assert_string_equal(fit_name(cases[i].name, cases[i].width).text, cases[i].fitted);
}

static void a_name_fits_any_width(UNUSED void **state)
{
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
		for (size_t width = 3; width < 2 * MAX_FITTED_SIZE; width++)
			assert_in_range(strlen(fit_name(cases[i].name, width).text), 1, width);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_long_name_loses_its_arguments_and_then_its_outer_scopes),
		cmocka_unit_test(a_name_fits_any_width),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
