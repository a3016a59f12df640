/* SPDX-License-Identifier: MIT */
/* Parses descriptions of an input, in ptxed's syntax: the CPU that made it, and a range of a file. */
#pragma once

#include "ptdecode/input/trace.h"

/* Sets the CPU from "FAMILY/MODEL[/STEPPING]" or "none". Fails with -EINVAL for anything else. */
int trace_pt_setup_parse_cpu(struct trace_pt_setup *setup, const char *value, struct ptbuf_error *error);

struct file_range {
	uint64_t from;
	uint64_t to; /* exclusive; UINT64_MAX for the end of the file */
};

#define WHOLE_FILE ((struct file_range){ .to = UINT64_MAX })

/* Cuts ":FROM[-TO]" off `argument`, unless it has none or is the name of a file as it stands. */
int split_file_range(char *argument, struct file_range *ret, struct ptbuf_error *error);
