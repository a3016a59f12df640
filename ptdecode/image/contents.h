/* SPDX-License-Identifier: MIT */
/* The bytes of a file, each at its offset: mapped from disk, or unpacked from a trace as they are asked for. */
#pragma once

#include "ptdecode/input/setup.h"
#include "ptdecode/input/sideband.h"

struct contents;

/* A negative errno, which is -EINVAL for anything but a regular file. */
int contents_open(const char *path, struct contents **ret);

/* These keep `input`, which holds the bytes and may be NULL. They return NULL when memory ran out. */
struct contents *contents_from_memory(const uint8_t *bytes, size_t size, struct input *input);
struct contents *contents_from_trace(const struct embedded_file *file, struct input *input);

/* Opens a file that several traces share. -EBADMSG when it is not the one that `link` stands for. */
int contents_open_shared(const char *path, const struct embedded_file *link, struct contents **ret);

void contents_free(struct contents *contents);
DEFINE_CLEANUP(struct contents *, contents_free)

/* All of it. What has not been asked for yet, and what a trace left out, reads as zeroes. */
struct cursor contents_all(const struct contents *contents);

/* Makes a range readable, or returns NULL when some of it is not there. From any thread, as is the next. */
const uint8_t *contents_get(struct contents *contents, uint64_t offset, uint64_t size);

/* Makes bytes at `offset` readable and returns how many: enough for an instruction, if there are that many. */
size_t contents_get_code(struct contents *contents, uint64_t offset, const uint8_t **ret_bytes);

/* Steps through the parts that are there, in order. */
bool contents_part(const struct contents *contents, size_t index, struct file_range *ret);

/* Writes all that there is to an empty file, with holes for the rest. A negative errno. */
int contents_write(struct contents *contents, int fd);
