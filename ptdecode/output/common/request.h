/* SPDX-License-Identifier: MIT */
/* What the user asked for, checked and in the units that the formats work in. */
#pragma once

#include "base/vec.h"
#include "ptdecode/analysis/coverage/scope.h"
#include "ptdecode/decoder/decoder.h"

/* A flag that is applied later, to the image store or to each trace. */
struct request_flag {
	const char *name; /* without its dashes */
	const char *value;
};

struct decode_request {
	struct decoder_options decode;
	VEC(struct request_flag) image_flags;
	VEC(struct request_flag) setup_flags;
	struct source_globs globs;

	const struct format *format;
	const char *output_path;       /* NULL for standard output */
	const char *extract_directory; /* --extract */
	const char *core_path;         /* --core */
	bool names_output;             /* -o was given, even if it was "-o -" */
	bool names_directory;          /* among the traces */
	bool json;
	bool att_syntax;
	bool strict;

	uint64_t last;      /* --last; 0 when not given */
	uint64_t max_bytes; /* --max-size; 0 when not given */
};
