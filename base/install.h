/* SPDX-License-Identifier: MIT */
/* Where ptd's own files are. An install may be moved as a whole, so the paths that configure chose are only a start. */
#pragma once

#include <limits.h>

struct installed_path {
	char text[PATH_MAX];
};

/*
 * Where the file that was configured to be at `configured` is now, going by where the running program is. A path
 * outside the prefix, such as /etc for a prefix of /usr, stays as it is.
 */
struct installed_path installed_path(const char *configured);
