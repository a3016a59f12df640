/* SPDX-License-Identifier: MIT */
/* A ~ in a path that no shell has expanded: one in the config, in quotes, or after = or @. */
#pragma once

#include "base/ptbuf_error.h"

/* Copies `path`, with a home folder for a leading ~ or ~USER. An unknown user is an error. The caller frees. */
int expand_home(const char *path, char **ret, struct ptbuf_error *error);

/* The same for each path that follows an @, as in a filter or a trigger. */
int expand_homes_after_at(const char *text, char **ret, struct ptbuf_error *error);
