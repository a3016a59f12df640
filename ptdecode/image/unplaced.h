/* SPDX-License-Identifier: MIT */
/* For ptdecode/place: files whose load address neither the trace nor the user gives. Not for use during a decode. */
#pragma once

#include "base/macro.h"
#include "ptdecode/image/store.h"

/* The --elf files that need an address, in the order given. NULL after the last. */
struct image *spaces_unplaced(const struct spaces *spaces, size_t index);

/* Whether the trace says what its processes mapped. */
bool spaces_have_sideband(const struct spaces *spaces);

/* Maps an ELF image's code for every thread, at its own addresses plus `bias`. Fails only with -ENOMEM. */
int spaces_place(struct spaces *spaces, struct image *image, uint64_t bias);

/* Whether anything has been placed in [start, end). */
bool spaces_is_taken(const struct spaces *spaces, uint64_t start, uint64_t end);

/* Adds a line for image_store_next_note(). */
void spaces_note(struct spaces *spaces, const char *format, ...) PRINTF_LIKE(2, 3);

struct library {
	const char *name;    /* printable */
	struct image *image; /* NULL when it was not found */
};

struct libraries {
	VEC(struct library) list;
};

/* What the dynamic linker would load for the --elf files, itself and the vdso included. Fails only with -ENOMEM. */
int spaces_find_libraries(struct spaces *spaces, struct libraries *ret);

/* The image's own addresses from its first byte of code to its last, and whether that is 32- or 64-bit code. */
struct code_bounds {
	uint64_t start;
	uint64_t end; /* exclusive */
	unsigned address_bits;
	uint64_t file_size;
};

struct code_bounds image_code_bounds(const struct image *image);

/* Where the loader enters a file in every run: its start, its first constructor and its end. 0 where it has none. */
struct entry_points {
	uint64_t addresses[3];
};

struct entry_points image_entry_points(const struct image *image);
uint64_t image_lowest_address(const struct image *image);
bool image_is_kernel(const struct image *image);
