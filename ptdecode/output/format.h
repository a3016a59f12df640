/* SPDX-License-Identifier: MIT */
/* The things that ptdecode can make of a trace. Each has a file of its own, and a row in the table in format.c. */
#pragma once

#include "ptdecode/output/common/printer.h"

/* The flags that only some formats have a use for. */
enum format_takes {
	TAKES_JSON = 1 << 0,
	TAKES_THREAD_AND_TIME = 1 << 1,
	TAKES_FUNCTION_AND_DEPTH = 1 << 2,
	TAKES_MIN_DURATION = 1 << 3,
	TAKES_LAST = 1 << 4,
	TAKES_MAX_SIZE = 1 << 5,
	TAKES_SYNTAX = 1 << 6,
	TAKES_MANY_TRACES = 1 << 7,
	TAKES_SOURCE_GLOBS = 1 << 8,
	TAKES_SAMPLES = 1 << 9, /* not a flag: the format can be made from a sampled trace */
	TAKES_CORE = 1 << 10,
};

struct format {
	const char *name;
	const char *summary; /* for --help */
	/* Returns 0 or a negative errno. Any but -ENOMEM and the writer's own is described in the decoder's `error`. */
	int (*write)(struct printer *printer);
	unsigned takes;          /* enum format_takes */
	bool is_listing;         /* a line for each thing that happened, so that --last keeps the last lines */
	bool needs_function;     /* --function must be given */
	bool is_binary;          /* so it is never written to a terminal */
	bool opens_own_output;   /* so the printer's writer stays closed */
	bool keeps_traces_apart; /* sums nothing over them, so sampled and exact ones may be mixed */
};

/* Ends with an entry that has no name. The first is the default. */
extern const struct format formats[];

/* --pack, --extract, --diff and --gdb. They are written like formats, but --format does not name them. */
extern const struct format pack_action;
extern const struct format extract_action;
extern const struct format diff_action;
extern const struct format gdb_action;

/* Ignores letter case. NULL when there is none. */
const struct format *format_find(const char *name);

/* Those that are one file in this folder. Each sub-folder declares its own. */
int write_bolt(struct printer *printer);
int write_lcov(struct printer *printer);
int write_llvm_sample(struct printer *printer);
int write_stats(struct printer *printer);
