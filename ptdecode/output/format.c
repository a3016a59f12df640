/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/format.h"

#include <strings.h>

enum {
	TAKES_FLOW = TAKES_MANY_TRACES | TAKES_THREAD_AND_TIME,
	TAKES_STACKS = TAKES_FLOW | TAKES_FUNCTION_AND_DEPTH,
	TAKES_CALLS = TAKES_STACKS | TAKES_MIN_DURATION,
	TAKES_TIMELINE = (TAKES_CALLS & ~TAKES_MANY_TRACES) | TAKES_MAX_SIZE | TAKES_SAMPLES,
};

const struct format formats[] = {
	{ "report", "how it ended, and the last calls and source lines", write_report,
	  .takes = TAKES_FLOW | TAKES_JSON | TAKES_LAST | TAKES_SAMPLES },
	{ "stats", "totals, threads and gaps", write_stats, .takes = TAKES_FLOW | TAKES_JSON | TAKES_SAMPLES },
	{ "profile", "exact calls and instructions for each function", write_profile,
	  .takes = TAKES_CALLS | TAKES_JSON | TAKES_SAMPLES },
	{ "latency", "how long the calls of each function took", write_latency, .takes = TAKES_CALLS | TAKES_JSON },
	{ "calls", "each call, indented, with its time", write_calls, .takes = TAKES_CALLS | TAKES_JSON | TAKES_LAST,
	  .is_listing = true },
	{ "branches", "each taken branch", write_branches, .takes = TAKES_STACKS | TAKES_JSON | TAKES_LAST,
	  .is_listing = true },
	{ "insns", "each instruction, with its source line", write_insns,
	  .takes = TAKES_STACKS | TAKES_JSON | TAKES_LAST | TAKES_SYNTAX, .is_listing = true },
	{ "ips", "the address of each instruction", write_ips, .takes = TAKES_STACKS | TAKES_LAST, .is_listing = true },
	{ "packets", "the PT packets", write_packets, .takes = TAKES_MANY_TRACES | TAKES_JSON | TAKES_LAST,
	  .is_listing = true },
	{ "folded", "each stack with its instructions, for flame graph tools", write_folded,
	  .takes = TAKES_CALLS | TAKES_SAMPLES },
	{ "flamegraph", "a flame graph, as SVG", write_flamegraph, .takes = TAKES_CALLS | TAKES_SAMPLES },
	{ "perfetto", "a timeline for ui.perfetto.dev", write_perfetto, .takes = TAKES_TIMELINE, .is_binary = true },
	{ "html", "one offline page: the crash, a timeline and the profile", write_html, .takes = TAKES_TIMELINE },
	{ "lcov", "line, function and branch coverage", write_lcov, .takes = TAKES_FLOW | TAKES_SOURCE_GLOBS },
	{ 0 },
};

const struct format *format_find(const char *name)
{
	for (const struct format *format = formats; format->name; format++)
		if (strcasecmp(format->name, name) == 0)
			return format;
	return NULL;
}
