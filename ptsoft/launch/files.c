/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/files.h"

#include <stdio.h>
#include <string.h>

#include "protocol/soft.h"

struct soft_files soft_files;

void soft_files_locate(const char *own_path)
{
	int length = (int)(basename(own_path) - own_path);
	snprintf(soft_files.launcher, PATH_MAX, "%.*s" SOFT_LAUNCHER, length, own_path);
	snprintf(soft_files.runtime, PATH_MAX, "%.*s" SOFT_RUNTIME, length, own_path);
	snprintf(soft_files.preload, PATH_MAX, "%.*s" SOFT_PRELOAD, length, own_path);
}
