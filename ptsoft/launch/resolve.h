/* SPDX-License-Identifier: MIT */
/* What an exec of some file would really run, and whether the runtime can run it. It needs no libc. */
#pragma once

#include <elf.h>
#include <stddef.h>

#include "protocol/soft.h"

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
};

/* A negative errno when the exec will fail; -ENOEXEC also when it is for the kernel alone to judge. */
int program_resolve(const char *file, struct program *program);

/* 0 for a regular file that may be executed. */
int program_check_access(const char *path);

/* False when the file ends before that header does. */
bool program_read_segment(int fd, const Elf64_Ehdr *header, size_t index, Elf64_Phdr *ret);

/* Reads the path in a PT_INTERP segment. */
bool program_read_interpreter(int fd, const Elf64_Phdr *segment, char *ret_path, size_t size);
