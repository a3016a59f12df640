/* SPDX-License-Identifier: MIT */
/*
 * With --kcore or --threads, perf record writes a directory. `data` there is an ordinary perf.data. `data.0` and on
 * hold more records, with no header, and `kcore_dir` has copies of /proc/kcore and /proc/kallsyms.
 */
#pragma once

#include <stdbool.h>

#define PERF_FOLDER_DATA "data"

/* Whether `path` is such a directory, and so one trace. */
bool is_perf_folder(const char *path);
