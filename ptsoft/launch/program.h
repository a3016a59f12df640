/* SPDX-License-Identifier: MIT */
/* What an exec of some file would really run, and whether the tool can run it. Safe after vfork(): no malloc(). */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "ptsoft/protocol.h"

enum {
	MAX_SCRIPT_DEPTH = 4, /* both as in the kernel */
	SCRIPT_LINE_SIZE = 256,
};

struct program {
	const char *path; /* of the ELF file: the file itself, or a script's interpreter */
	size_t script_count;
	struct script { /* outermost first */
		char line[SCRIPT_LINE_SIZE + 1];
		const char *interpreter;
		const char *argument; /* or NULL */
	} scripts[MAX_SCRIPT_DEPTH];
	enum soft_obstacle obstacle;
	bool takes_preload; /* glibc's loader starts it, and it will not object to a preloaded library */
};

/* False, with errno set, when the exec will fail or is for the kernel alone to judge. */
bool program_examine(const char *file, char *const envp[], struct program *program);

/* Searches PATH as execvp() does. False, with errno set, when nothing there can be executed. */
bool program_find(const char *name, char ret_path[PATH_MAX]);
