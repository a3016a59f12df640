/* SPDX-License-Identifier: MIT */
#pragma once

#include "protocol/soft.h"

/* Tells ptd that this process is about to run the program at `path` natively, and waits for it. Safe after vfork(). */
void report_untraced(int connection, const char *path, enum soft_obstacle obstacle);
