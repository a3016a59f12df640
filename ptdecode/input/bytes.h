/* SPDX-License-Identifier: MIT */
/*
 * The bytes of an input, at an address that never changes and in memory that the kernel can page out. A regular file is
 * mapped. A pipe, and anything compressed with zstd, is copied on demand into an unlinked file, and that is mapped.
 */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"
#include "ptdecode/input/cursor.h"

struct input;

/* "-" is standard input. */
int input_open(const char *path, struct input **ret, struct ptbuf_error *error);

struct input *input_ref(struct input *input);
void input_unref(struct input *input);
DEFINE_CLEANUP(struct input *, input_unref)

/* Waits until the input is `size` bytes long or has ended. 1 when it is that long, else 0. */
int input_need(struct input *input, uint64_t size, struct ptbuf_error *error);

/* All that has been read so far. */
struct cursor input_bytes(const struct input *input);

/* Why a compressed input ended early, as words to put after its name ("is truncated at offset 9"); or NULL. */
const char *input_early_end(const struct input *input);

/* Whether it can grow no further, as when it is a regular file that is not compressed. */
bool input_is_mapped_whole(const struct input *input);

bool input_is_pipe(const struct input *input);

/* Opens a regular file for reading, and never waits on or touches anything else: -EINVAL for a FIFO or a device. */
int open_regular_file(const char *path);
