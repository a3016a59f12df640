/* SPDX-License-Identifier: MIT */
/* ptdecode's command line. */
#pragma once

#include "ptdecode/output/common/request.h"

enum {
	OPTIONS_ANSWERED = 1 /* --help or --version was printed, and there is nothing more to do */
};

/* -EINVAL is a usage error. Call request_free() whatever this returns. */
int options_parse(int argc, char **argv, struct decode_request *ret, struct ptbuf_error *error);
void request_free(struct decode_request *request);

void print_help(void);
