/* SPDX-License-Identifier: MIT */
#pragma once

#include "protocol/settings.h"

/*
 * Finds what would keep a session from ever tracing, without opening its files or events. *ret_key gets the setting to
 * blame. That this machine lacks a source is no mistake.
 */
int settings_check(const struct settings *settings, const char **ret_key, struct ptbuf_error *error);
