/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/format.h"

#include <strings.h>

enum {
	TAKES_FLOW = TAKES_MANY_TRACES | TAKES_THREAD_AND_TIME,
	TAKES_STACKS = TAKES_FLOW | TAKES_FUNCTION_AND_DEPTH,
};

const struct format formats[] = {
	{ "stats", "totals, threads and gaps", write_stats, .takes = TAKES_FLOW | TAKES_JSON },
	{ "ips", "the address of each instruction", write_ips, .takes = TAKES_FLOW | TAKES_LAST, .is_listing = true },
	{ 0 },
};

const struct format *format_find(const char *name)
{
	for (const struct format *format = formats; format->name; format++)
		if (strcasecmp(format->name, name) == 0)
			return format;
	return NULL;
}
