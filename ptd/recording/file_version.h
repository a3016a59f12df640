/* SPDX-License-Identifier: MIT */
/* Tells whether a file still has the contents that it had, and copies one that may not keep them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct file_version {
	uint64_t size, modified;
	uint64_t changed;      /* the change time: nanoseconds since 1970, as is the next */
	uint64_t read_at;      /* when the checksum had been taken */
	uint64_t checked_size; /* how much `checksum` covers: all of a copied file, and else the page with the build id
				*/
	uint32_t checksum;

	/* The change time at which the checksum was right, if no write can have left that time as it was; else 0. */
	uint64_t settled_at;
};

/* Reads the version of a file, and copies all of it to `copy_fd` unless that is -1. A negative errno. */
int file_version_read(int fd, int copy_fd, struct file_version *ret);

/* May bring `settled_at` up to date. */
bool file_version_is_current(struct file_version *version, int fd);

/* Whether it may have been written to after `time`, in nanoseconds since 1970. */
bool file_changed_since(int fd, uint64_t time);

/* Whether the last write may have come just after `time`: the times of files move only with the kernel's tick. */
bool file_version_is_doubtful(const struct file_version *version, uint64_t time);
