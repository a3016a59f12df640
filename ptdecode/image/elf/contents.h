/* SPDX-License-Identifier: MIT */
/* The bytes of a file, each at its offset: mapped from disk, or decompressed from a trace on demand. */
#pragma once

#include "ptdecode/input/setup.h"
#include "ptdecode/input/sideband.h"

struct contents;

/* Maps a file. Fails with a negative errno: -EINVAL for anything but a regular file, -ENODATA for an empty one. */
int contents_open(const char *path, struct contents **ret);

/* These take a reference to `input`, which holds the bytes and may be NULL. They return NULL when memory ran out. */
struct contents *contents_from_memory(const uint8_t *bytes, size_t size, struct input *input);
struct contents *contents_from_trace(const struct trace_embedded_file *file, struct input *input);

/* Opens a file that several traces share. -EBADMSG when it is not the one that `link` stands for. */
int contents_open_shared(const char *path, const struct trace_embedded_file *link, struct contents **ret);

/*
 * Names the file that contents from a trace were taken from. Its bytes are several times quicker to get, and are used
 * until one range lacks the checksum that the trace gives. Call it before anything is read: the build id comes first,
 * so no code is taken from another build.
 */
void contents_set_original(struct contents *contents, const char *path);

/* Decompresses an xz stream. NULL when it is damaged or too large. */
struct contents *contents_from_xz(struct cursor packed);

void contents_free(struct contents *contents);
DEFINE_CLEANUP(struct contents *, contents_free)

/* All of it. What has not been asked for yet, and what a trace left out, reads as zeroes. */
struct cursor contents_all(const struct contents *contents);

/*
 * Makes what there is of a range readable, and returns NULL when some of it is missing. This and contents_get_code()
 * are thread-safe.
 */
const uint8_t *contents_get(struct contents *contents, uint64_t offset, uint64_t size);

/* Makes bytes at `offset` readable and returns how many: enough for an instruction, if there are that many. */
size_t contents_get_code(struct contents *contents, uint64_t offset, const uint8_t **ret_bytes);

/* The `index`th range of the file that is present, in ascending order. False after the last. */
bool contents_part(const struct contents *contents, size_t index, struct file_range *ret);

/* Writes all that there is to an empty file, with holes for the rest. A negative errno. */
int contents_write(struct contents *contents, int fd);
