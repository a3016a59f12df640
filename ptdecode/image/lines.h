/* SPDX-License-Identifier: MIT */
/*
 * Source lines, from DWARF, which is read one compilation unit at a time on first use, or else from Go's own table.
 * Addresses are the image's own (see mapping.bias). From one thread only. Text is printable and lives as long as the
 * image_store; equal paths are the same pointer.
 */
#pragma once

#include "ptdecode/image/space.h"

enum {
	SOURCE_MAX_FRAMES = 32
};

struct source_frame {
	const char *function; /* demangled; NULL for the last frame, which is the mapping_function() */
	const char *path;     /* absolute when the compiler said where it ran */
	uint32_t line;
};

/* The bytes that one of these paths stands for, which are the ones to open. They may not be printable. */
const char *source_path_bytes(const char *path);

/* The innermost line alone, which is cheaper than the frames. False when there is none. `function` is left NULL. */
bool image_source_line(struct image *image, uint64_t address, struct source_frame *ret);

/* False for an instruction that the compiler moved away from its statement, where a debugger would not stop. */
bool image_is_in_statement(struct image *image, uint64_t address);

/*
 * The source line of `address`, then the call of each inlined function around it, innermost first. Returns how many
 * there are, 0 with no line information. When there are too many, the outermost are kept.
 */
size_t image_source_frames(struct image *image, uint64_t address, struct source_frame ret[SOURCE_MAX_FRAMES]);

/* A stretch of code that belongs to one line. */
struct source_row {
	uint64_t start;
	uint64_t end; /* exclusive; equal to `start` for a statement that shares its code with the next row */
	const char *path;
	uint32_t line;
	bool is_statement;
};

/* One copy of a function's code: the function itself, a clone of it, or a place where it was inlined. */
struct source_function {
	const char *symbol; /* mangled, as gcov names it */
	const char *path;
	uint32_t line;
	uint64_t entry;
	bool inlined;
};

/* Either may be NULL. A callback that returns a negative errno ends the visit, which then returns it. */
struct source_visitor {
	void *context;
	int (*row)(void *context, const struct source_row *row);
	int (*function)(void *context, const struct source_function *function);
};

/* Visits everything in the image's debug information that has code. */
int image_visit_source(struct image *image, const struct source_visitor *callbacks);

/* This reads only files' headers. A library that the trace does not hold is not looked for. */
bool spaces_have_go_code(const struct spaces *spaces);

/* Where Go's standard library was when the program was built, ending in a slash. NULL for any other image. */
const char *image_go_library(struct image *image);

/*
 * The `index`th of a function's other symbols, or NULL: an alias, or a function that the linker folded into this one
 * because their code is the same. function_note_alias() tells the user that the two cannot be told apart.
 */
const char *function_alias(const struct function *function, size_t index);
void function_note_alias(const struct function *function, const char *name);

/* As mapping_code() and mapping_function(), by the image's own address. */
size_t image_code(struct image *image, uint64_t address, const uint8_t **ret_bytes);
const struct function *image_function(struct image *image, uint64_t address);
