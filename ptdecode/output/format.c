/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/format.h"

#include <strings.h>

#include "ptdecode/output/listing/formats.h"
#include "ptdecode/output/page/formats.h"
#include "ptdecode/output/profile/formats.h"
#include "ptdecode/output/report/formats.h"
#include "ptdecode/output/timeline/formats.h"

enum {
	TAKES_FLOW = TAKES_MANY_TRACES | TAKES_THREAD_AND_TIME,
	TAKES_STACKS = TAKES_FLOW | TAKES_FUNCTION_AND_DEPTH,
	TAKES_CALLS = TAKES_STACKS | TAKES_MIN_DURATION,
	TAKES_TIMELINE = (TAKES_CALLS & ~TAKES_MANY_TRACES) | TAKES_MAX_SIZE | TAKES_SAMPLES,
};

const struct format formats[] = {
	{ "report", "how it ended, and the last calls and source lines", write_report,
	  .takes = TAKES_FLOW | TAKES_JSON | TAKES_LAST | TAKES_CORE | TAKES_SAMPLES, .keeps_traces_apart = true },
	{ "stats", "totals, threads and gaps", write_stats, .takes = TAKES_FLOW | TAKES_JSON | TAKES_SAMPLES },
	{ "threads", "each thread's stack at the end, the longest still first", write_threads,
	  .takes = TAKES_THREAD_AND_TIME | TAKES_JSON },
	{ "profile", "exact calls and instructions for each function", write_profile,
	  .takes = TAKES_CALLS | TAKES_JSON | TAKES_SAMPLES },
	{ "latency", "how long the calls of each function took", write_latency, .takes = TAKES_CALLS | TAKES_JSON },
	{ "slowest", "where a function's slowest call spent its time", write_slowest,
	  .takes = (TAKES_STACKS & ~TAKES_MANY_TRACES) | TAKES_JSON, .needs_function = true },
	{ "callers", "each stack from which a function was called", write_callers, .takes = TAKES_STACKS | TAKES_JSON,
	  .needs_function = true },
	{ "calls", "each call, indented, with its time, and how long the long ones took", write_calls,
	  .takes = TAKES_CALLS | TAKES_JSON | TAKES_LAST, .is_listing = true },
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
	{ "bolt", "each edge's count, for llvm-bolt -data", write_bolt, .takes = TAKES_FLOW | TAKES_SOURCE_GLOBS },
	{ "llvm-sample", "each line's count, for clang -fprofile-sample-use", write_llvm_sample,
	  .takes = TAKES_FLOW | TAKES_SOURCE_GLOBS },
	{ 0 },
};

const struct format *format_find(const char *name)
{
	for (const struct format *format = formats; format->name; format++)
		if (strcasecmp(format->name, name) == 0)
			return format;
	return NULL;
}
