/* SPDX-License-Identifier: MIT */
/* Each command returns its exit code, and has printed any error. */
#pragma once

#include "base/install.h"
#include "ptctl/options.h"

/* Of record and exec, which otherwise exit as the command did. */
enum {
	EXIT_SKIPPED = 77,
	EXIT_TIMED_OUT = 124,
	EXIT_OWN_FAILURE = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

enum {
	EXIT_USAGE = 2
};

#define DECODER (installed_path(BINDIR "/ptdecode").text)

int run_record(const struct options *options);
int run_exec(const struct options *options);
int run_start(const struct options *options);
int run_snapshot(const struct options *options);
int run_stop(const struct options *options);
int run_pause(const struct options *options);
int run_resume(const struct options *options);
int run_filter(const struct options *options);
int run_stream(const struct options *options);
int run_status(const struct options *options);
int run_traces(const struct options *options);
int run_show(const struct options *options);
int run_debug(const struct options *options);
