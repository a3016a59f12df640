/* SPDX-License-Identifier: MIT */
/*
 * LD_PRELOAD, LD_LIBRARY_PATH and the like are meant for the recorded program, and name libraries that may not work
 * with the bundled C library. start.c hides them from the bundled loader by changing their first letter, and restore.c
 * changes it back before main(), so the environment that ptctl passes on is the user's to the byte.
 */
#pragma once

#include <string.h>

#define LOADER_VARIABLE "LD_"
#define HIDDEN_VARIABLE "\aD_"

static inline void rename_variables(char **envp, const char *from, const char *to)
{
	for (; *envp; envp++)
		if (strncmp(*envp, from, strlen(from)) == 0)
			**envp = *to;
}
