/* SPDX-License-Identifier: MIT */
/*
 * Which programs to record, and for whom. A selection is lines of text: the name of ptd's abstract socket, then
 * "+GLOB" for each --only and "-GLOB" for each --skip.
 */
#pragma once

#include <stdbool.h>

/*
 * A glob with a slash is matched against the whole path, and any other against its last part. The path is tried as
 * given and with its links resolved. Safe after vfork().
 */
bool selection_wants(const char *selection, const char *path);
