/* SPDX-License-Identifier: MIT */
/* Private to lines.c: its answers for a Go program that has no DWARF. */
#pragma once

#include "objfile/go_table.h"
#include "ptdecode/image/lines.h"

/* As image_source_frames(), with room for `capacity` frames. */
size_t go_source_frames(struct image *image, const struct go_table *table, uint64_t address, struct source_frame *ret,
			size_t capacity);
bool go_source_line(struct image *image, const struct go_table *table, uint64_t address, struct source_frame *ret);
int go_visit_source(struct image *image, const struct go_table *table, const struct source_visitor *callbacks);
