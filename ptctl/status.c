/* SPDX-License-Identifier: MIT */
#include <string.h>

#include "base/units.h"
#include "ptctl/commands.h"
#include "ptctl/listing.h"

static void print_count(const char *before, const struct json_object *item, const char *key)
{
	printf("%s%s", before, format_count(get_number(item, key)).text);
}

/* A line for each share of level 1, with its parts after it. */
static void print_topdown(const struct json_object *shares)
{
	for (size_t i = 0; i < list_length(shares); i++) {
		const struct json_object *share = json_object_array_get_idx(shares, i);
		const char *pmu = get_text(share, "pmu") ?: "";
		bool is_part = get_number(share, "level") > 1;
		double percent = json_object_get_double(json_object_object_get(share, "percent"));
		if (is_part)
			printf("  (%.1f%%", percent);
		else
			printf("\n  %-10s %5.1f%%", i ? "" : "top-down", percent);
		print_text(" ", get_text(share, "name"));
		if (is_part)
			putchar(')');
		else if (strcmp(pmu, "cpu") != 0)
			print_text(" on ", pmu);
	}
}

static void print_problems(const struct json_object *session)
{
	const struct json_object *warnings = get_member(session, "warnings", json_type_array);
	for (size_t i = 0; i < list_length(warnings); i++)
		print_text("\n  warning    ", list_text(warnings, i));
	print_text("\n  error      ", get_text(session, "error"));
	putchar('\n');
}

static void print_session(const struct json_object *session, size_t index)
{
	print_text(index ? "\n" : "", get_text(session, "name"));
	print_text(": ", get_text(session, "state"));
	print_text("\n  target     ", get_text(session, "target"));
	if (strcmp(get_text(session, "state") ?: "", "failed") == 0) {
		print_problems(session);
		return;
	}
	print_text("\n  source     ", get_text(session, "source"));
	print_text("\n  mode       ", get_text(session, "mode"));
	const struct json_object *triggers = get_member(session, "on", json_type_array);
	for (size_t i = 0; i < list_length(triggers); i++)
		print_text(i ? ", " : " on ", list_text(triggers, i));
	print_text("\n  event      ", get_text(session, "event"));
	print_text("\n  filter     ", get_text(session, "filter"));
	print_count("\n  processes  ", session, "processes");
	print_count("\n  rings      ", session, "rings");
	printf(" (%s)", format_size(get_number(session, "ring_bytes")).text);
	printf("\n  bytes      %s", format_size(get_number(session, "bytes")).text);
	print_count("\n  wake-ups   ", session, "wakeups");
	print_count("\n  losses     ", session, "losses");
	print_count("\n  snapshots  ", session, "snapshots");
	if (get_number(session, "suppressed"))
		print_count(", and held back by the rate limit: ", session, "suppressed");
	print_topdown(get_member(session, "topdown", json_type_array));
	print_text("\n  last trace ", get_text(session, "last_trace"));
	print_problems(session);
}

int run_status(const struct options *options)
{
	return run_listing(options, &(struct listing_command){
					    "status", "sessions",
					    "No sessions. Start one with: ptctl start NAME --pid PID", print_session });
}
