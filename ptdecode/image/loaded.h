/* SPDX-License-Identifier: MIT */
/* The ELF files of a process, as a debugger wants them. From one thread only. */
#pragma once

#include "ptdecode/image/space.h"

struct loaded_file {
	const struct mapping *mapping; /* of its code */
	const char *path;              /* printable and absolute */
	/* These are where they were in memory. */
	uint64_t start, end;
	uint64_t entry;
	uint64_t dynamic;     /* 0 when it has no such segment */
	uint64_t interpreter; /* the loader's path, or 0 */
	uint64_t headers;
	uint16_t header_count;
};

typedef VEC(struct loaded_file) loaded_files;

struct file_mapping {
	const struct mapping *mapping;
	bool is_mapped;
};

/*
 * The files that a process mapped during a stretch of time in which none took the place of another. A debugger can be
 * given them all at once, and so takes breakpoints in a library before it is loaded.
 */
struct file_period {
	size_t first_moment;
	loaded_files files;
};

/* Starts as all zeroes. */
struct file_history {
	VEC(struct file_period) periods;       /* oldest first */
	VEC(struct file_mapping) all_mappings; /* of any process */
	const struct space *space;             /* the last that was added */
};

/* Adds the process's address space at `moment`, which is any number that grows with time. 0 or -ENOMEM. */
int file_history_add(struct file_history *history, const struct spaces *spaces, const struct space *space,
		     size_t moment);
void file_history_free(struct file_history *history);

/* Needs a history that is not empty. Its first period also holds all earlier moments. */
const struct file_period *file_history_at(const struct file_history *history, size_t moment);

/* Copies memory that a file fixes for the whole run, such as code. Returns how many bytes, 0 when there are none. */
size_t loaded_read_constant(const loaded_files *list, uint64_t address, uint8_t *ret, size_t size);

/* The address of these bytes in any file's code, or 0. */
uint64_t loaded_find_code(const loaded_files *list, const uint8_t *bytes, size_t size);

struct elf_file;

/* One of the files by its `path`, or its separate debug file by the path that has its build id. Else NULL. */
const struct elf_file *loaded_open(const loaded_files *list, const char *path);

/* Points at up to `size` bytes of the file, and returns how many. What a trace left out of it reads as zeroes. */
size_t loaded_read_file(const struct elf_file *file, uint64_t offset, size_t size, const uint8_t **ret);
