/* SPDX-License-Identifier: MIT */
/* status and traces. */
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "base/units.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"

static void print_text(const char *before, const char *text)
{
	AUTO(freep) char *printable = text && *text ? text_printable(text, strlen(text)) : NULL;
	if (printable)
		printf("%s%s", before, printable);
}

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

static void print_session(const struct json_object *session, size_t index)
{
	print_text(index ? "\n" : "", get_text(session, "name"));
	print_text(": ", get_text(session, "state"));
	print_text("\n  target     ", get_text(session, "target"));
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
	print_text("\n  error      ", get_text(session, "error"));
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
}

struct listing {
	const char *request;
	const char *json_key;
	const char *if_empty;
	void (*print)(const struct json_object *item, size_t index);
};

static int list(const struct options *options, const struct listing *listing)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message request = request_new(listing->request, options->words[0]);
	AUTO(message_clear) struct message reply = {};
	int r = call_daemon(&request, &reply, &error);
	if (r < 0)
		return conclude_session(r, &error, options->words[0]);

	struct json_object *items = get_member(reply.json, "items", json_type_array);
	if (options->json) {
		AUTO(json_object_putp) struct json_object *document = json_object_new_object();
		put_number(document, "version", 1);
		json_object_object_add(document, listing->json_key, json_object_get(items));
		puts(json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE));
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < list_length(items); i++)
		listing->print(json_object_array_get_idx(items, i), i);
	if (!list_length(items))
		puts(listing->if_empty);
	return EXIT_SUCCESS;
}

int run_status(const struct options *options)
{
	return list(options,
		    &(struct listing){ "status", "sessions", "No sessions. Start one with: ptctl start NAME --pid PID",
				       print_session });
}

int run_traces(const struct options *options)
{
	return list(options, &(struct listing){ "traces", "traces", "No traces yet. Save one with: ptctl snapshot",
						print_trace });
}
