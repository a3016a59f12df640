/* SPDX-License-Identifier: MIT */
/* The name under which systemd runs a unit. It is read from the unit files, since at boot there may be no bus to ask.
 */
#pragma once

#include <limits.h>

struct unit_name {
	char given[NAME_MAX + 1]; /* with .service added, where it had no type */
	char id[NAME_MAX + 1];    /* what that is an alias of, or the same: its cgroup has this name */
	enum {
		UNIT_FILE_FOUND,
		UNIT_FILE_MISSING,
		UNIT_FILE_MASKED,
	} file;
};

struct unit_name unit_name_resolve(const char *given);
