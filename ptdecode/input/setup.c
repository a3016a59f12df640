/* SPDX-License-Identifier: MIT */
#include "ptdecode/input/setup.h"

#include <string.h>

#include "base/error.h"
#include "base/units.h"

int split_file_range(char *argument, struct file_range *ret, struct ptbuf_error *error)
{
	struct file_range range = WHOLE_FILE;
	char *colon = strrchr(argument, ':');
	if (colon && !strchr(colon, '/') && access(argument, F_OK) < 0) {
		*colon = '\0';
		char *to = colon + 1, *from = strsep(&to, "-");
		if (parse_number(from, INT64_MAX, &range.from, NULL) < 0 ||
		    (to && parse_number(to, INT64_MAX, &range.to, NULL) < 0) || range.to <= range.from)
			return FAIL(error, -EINVAL,
				    "'%s%s%s' is not a range of %s: write FROM or FROM-TO, as in 0x10-0x80", from,
				    to ? "-" : "", to ?: "", argument);
	}
	*ret = range;
	return 0;
}

int trace_pt_setup_parse_cpu(struct trace_pt_setup *setup, const char *value, struct ptbuf_error *error)
{
	uint64_t numbers[3] = { 0 };
	if (strcasecmp(value, "none") != 0) {
		AUTO(freep) char *copy = strdup(value);
		if (!copy)
			return FAIL_NO_MEMORY(error);
		char *rest = copy;
		size_t count = 0;
		bool valid = true;
		for (; valid && rest && count < ARRAY_LENGTH(numbers); count++)
			valid = parse_number(strsep(&rest, "/"), count ? UINT8_MAX : UINT16_MAX, &numbers[count],
					     NULL) >= 0;
		if (!valid || rest || count < 2)
			return FAIL(error, -EINVAL, "'%s' is not a CPU: write FAMILY/MODEL[/STEPPING], as in 6/94/3",
				    value);
	}
	setup->cpu_family = numbers[0];
	setup->cpu_model = numbers[1];
	setup->cpu_stepping = numbers[2];
	return 0;
}
