/* SPDX-License-Identifier: MIT */
/* Makes an ELF file of running kernel code, so that it is embedded and decoded as a program's is. */
#pragma once

#include "ptd/source/kernel/kallsyms.h"

enum {
	TEXT_IMAGE_CODE_OFFSET = 4096
};

/*
 * Returns a memfd, or a negative errno. The file has one segment, linked at `start`, and a symbol for each function of
 * `symbols` in it.
 */
int text_image_make(uint64_t start, const void *code, size_t size, const struct kallsyms *symbols);
