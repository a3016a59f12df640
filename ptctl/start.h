/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptctl/options.h"

/* Starts a session on the target that `options` names. */
int start_session(const char *name, const struct options *options, struct ptbuf_error *error);
