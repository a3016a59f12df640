/* SPDX-License-Identifier: MIT */
/* What a source's check() is given: the settings of a session in the config, before anything is opened. */
#pragma once

#include "protocol/settings.h"

struct source_check {
	const struct settings *settings;
	size_t range_count; /* in the filter */
	bool is_last;       /* no other source is left to try */
	const char *key;    /* the setting that was last asked about, whose line in the config an error names */
};

/* Whether the setting is given. A failure after this call is blamed on it. */
bool source_check_has(struct source_check *check, const char *key);

/* -ENODEV, so that the next source is tried, when one of the NULL-terminated `keys` is given. */
int source_check_refuse(struct source_check *check, const char *source, const char *const *keys,
			struct ptbuf_error *error);
