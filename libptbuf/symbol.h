/* SPDX-License-Identifier: MIT */
/* Finds code in an ELF file, as offsets in that file. The file is untrusted, so ptd is not linked with this. */
#pragma once

#include <stdbool.h>

#include "libptbuf/ptbuf.h"

struct symbol_extent {
	uint64_t offset;
	uint64_t size;
};

enum {
	SYMBOL_UNIQUE = -1, /* there must be just one of that name */
	SYMBOL_GLOBAL = 0,  /* the global one; 1 and up count all of that name by address */
};

/* Looks in both symbol tables. `path` is for messages. -ENOENT when the symbol is not there. */
int symbol_find(int fd, const char *path, const char *name, int occurrence, struct symbol_extent *ret,
		struct ptbuf_error *error);

/* Returns a name to free, or NULL for a symbol that is not mangled. */
typedef char *(*symbol_demangler)(const char *symbol, bool with_parameters);

/* The one function that has this symbol or else this demangled name, with or without its parameters. */
int symbol_find_demangled(int fd, const char *path, const char *name, symbol_demangler demangle,
			  struct symbol_extent *ret, struct ptbuf_error *error);

/* From the start of the first executable segment to the end of the last. */
int symbol_find_all_code(int fd, const char *path, struct symbol_extent *ret, struct ptbuf_error *error);
