/* SPDX-License-Identifier: MIT */
/* The files that a command line names. */
#pragma once

#include "ptdecode/output/common/request.h"

/* Adds a trace or, in the order of their names, those in a directory. */
int inputs_add(struct decode_request *request, const char *path, bool raw, struct ptbuf_error *error);

/* -EINVAL when the output would overwrite a trace or a program that is being read. */
int inputs_check_output(const struct decode_request *request, struct ptbuf_error *error);
