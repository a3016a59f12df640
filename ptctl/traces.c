/* SPDX-License-Identifier: MIT */
#include <time.h>

#include "base/units.h"
#include "ptctl/commands.h"
#include "ptctl/listing.h"

/* A second line, for a crash and for whatever the rate limit has counted against the trace. */
static void print_details(const struct json_object *trace)
{
	static const struct {
		const char *key, *one, *several;
	} counts[] = { { "repeats", "repeat", "repeats" }, { "bystanders", "bystander", "bystanders" } };
	const char *signature = get_text(trace, "signature");
	bool has_line = signature;

	print_text("  ", signature);
	for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
		uint64_t count = get_number(trace, counts[i].key);
		if (count)
			printf("%s%s %s held back", TAKE_AND_SET(has_line, true) ? "; " : "  ",
			       format_count(count).text, count == 1 ? counts[i].one : counts[i].several);
	}
	if (has_line)
		putchar('\n');
}

static void print_trace(const struct json_object *trace, size_t index)
{
	char when[32] = "";
	struct tm parts;
	if (localtime_r(&(time_t){ get_number(trace, "time") }, &parts))
		strftime(when, sizeof(when), "%F %T", &parts);
	if (!index)
		printf("%-19s  %9s  %-8s %s\n", "TIME", "SIZE", "TRIGGER", "PATH");
	printf("%-19s  %9s  %-8s", when, format_size(get_number(trace, "bytes")).text,
	       get_text(trace, "trigger") ?: "");
	print_text(" ", get_text(trace, "path"));
	putchar('\n');
	print_details(trace);
}

int run_traces(const struct options *options)
{
	return run_listing(options,
			   &(struct listing_command){ "traces", "traces",
						      "No traces yet. Save one with: ptctl snapshot", print_trace });
}
