/* SPDX-License-Identifier: MIT */
/* What the user asked for, checked and in the units that the formats work in. */
#pragma once

#include "base/vec.h"
#include "ptdecode/calls/select.h"

struct request_input {
	char *path;
	bool raw; /* from --pt, so it may end in a byte range */
};

/* A flag that is applied later, to the image store or to each trace. */
struct request_flag {
	const char *name; /* without its dashes */
	const char *value;
};

struct request {
	VEC(struct request_input) inputs;
	VEC(struct request_flag) image_flags;
	VEC(struct request_flag) setup_flags;
	VEC(const char *) includes; /* globs for source files */
	VEC(const char *) excludes;

	const struct format *format;
	const char *output_path;       /* NULL for standard output */
	const char *extract_directory; /* --extract */
	bool names_output;             /* -o was given, if only as - */
	bool json;
	bool att_syntax;
	bool strict;

	struct flow_options flow;
	struct call_selection calls;
	uint64_t last;      /* 0 when not given */
	uint64_t max_bytes; /* likewise */
};
