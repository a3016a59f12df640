/* SPDX-License-Identifier: MIT */
/* Makes a finished trace smaller, for keeping many. */
#pragma once

#include <stdbool.h>

#include "libptbuf/ptbuf.h"

/* Beside the traces that share it. */
#define SHARED_IMAGES_FOLDER "ptd-images"

/*
 * Rewrites the trace at `path`. With `share_images` its embedded files move to SHARED_IMAGES_FOLDER, where each is
 * stored once however many processes do this at a time. With `compress` it becomes one zstd frame. After a failure
 * the trace is still whole.
 */
int archive_trace(const char *path, bool share_images, bool compress, struct ptbuf_error *error);
