/* SPDX-License-Identifier: MIT */
/* Where the soft source's files are. They share a folder, so each finds the others from its own path. */
#pragma once

#include <limits.h>

/* All empty until soft_files_locate(). */
extern struct soft_files {
	char launcher[PATH_MAX];
	char runtime[PATH_MAX];
	char preload[PATH_MAX];
} soft_files;

/* `own_path` is the absolute path of one of the three. */
void soft_files_locate(const char *own_path);
