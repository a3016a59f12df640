/* SPDX-License-Identifier: MIT */
/* Reads /proc/PID/maps. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

struct proc_mapping {
	uint64_t start, length;
	uint64_t file_offset;
	uint32_t major, minor;
	uint64_t inode;
	bool is_executable;
	const char *path; /* "" for anonymous memory; valid until the next line is read */
};

/* Declare it with AUTO(proc_maps_close). */
struct proc_maps {
	FILE *file;
	char *line;
	size_t capacity;
};

/* Opens ROOT/proc/PID/maps; a NULL `root` means "/". A process that is gone, or may not be read, has no mappings. */
struct proc_maps proc_maps_open(const char *root, pid_t pid);
void proc_maps_close(struct proc_maps *maps);

/* The mappings in order of address. False after the last. */
bool proc_maps_next(struct proc_maps *maps, struct proc_mapping *ret);
