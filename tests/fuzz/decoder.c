/* SPDX-License-Identifier: MIT */
#include "tests/fuzz/decoder.h"

#include "ptdecode/output/format.h"
#include "tests/fuzz/fuzz.h"

enum {
	EXIT_DIFFERENT = 4,
	CHOICE_JSON = 0x80,
};

void decode_somehow(uint8_t choice, const char *const *inputs)
{
	size_t format_count = 1;
	while (formats[format_count].name)
		format_count++;
	const struct format *format = &formats[(choice & ~CHOICE_JSON) % format_count];

	const char *arguments[16] = { "ptdecode", "--verify", "-j1", "-o/dev/null", "--format", format->name };
	size_t count = 6;
	if (choice & CHOICE_JSON && format->takes & TAKES_JSON)
		arguments[count++] = "--json";
	while (*inputs)
		arguments[count++] = *inputs++;

	unsetenv("DEBUGINFOD_URLS");
	REQUIRE(run_program(arguments) != EXIT_DIFFERENT);
}
