/* SPDX-License-Identifier: MIT */
/*
 * Which code was at which address, for whom and when.
 *
 * A space is one version of one process's address space. Mapping code where there was none makes no new version: a
 * space also holds what will next be mapped into its holes, because packet times are too coarse to tell. Exec, fork
 * and replacing a mapping do make one. Everything here may be called from several threads at once, except where
 * noted, and all pointers stay valid until the image_store is freed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ptdecode/input/trace.h"

/* The contents of one file, of the vdso or of a piece of JIT code, shared by all that map it. */
struct image;

/* Interned: the same range of the same image at the same address is one object, in every space and every trace. */
struct mapping {
	uint64_t start;
	uint64_t end; /* exclusive */
	uint64_t file_offset;
	uint64_t bias; /* an address here, less this, is the address in the image's symbols and debug information */
	struct image *image;
};

struct space;

/* All the spaces of one trace. */
struct spaces;

/* Takes in the sideband that trace_read_more() added. Nothing else here may run meanwhile. */
int spaces_update(struct spaces *spaces, struct ptbuf_error *error);

/* Never NULL. `ret_until` gets the first later time at which the answer may differ, or UINT64_MAX. */
const struct space *spaces_at(const struct spaces *spaces, const struct trace_thread *thread, uint64_t time,
			      uint64_t *ret_until);

/* The first time after `time` at which the kernel replaces some of its code, or UINT64_MAX. */
uint64_t spaces_next_kernel_change(const struct spaces *spaces, uint64_t time);

/* Where a traced kernel jumps once it has switched to another thread's stack, or 0 when that is not known. */
uint64_t spaces_switch_address(const struct spaces *spaces);

/* What --guest-elf and --guest-raw gave, which no other space holds. Never NULL. */
const struct space *spaces_guest(const struct spaces *spaces);
bool spaces_have_guest_code(const struct spaces *spaces);

/* Counts the thread's execs: two spaces with the same number belong to the same run of one program. */
uint32_t space_exec_count(const struct space *space);

/* The program that the process is running, or NULL. For raw bytes, the first --elf. */
struct image *space_program(const struct space *space);

/* NULL where nothing is known to be mapped. */
const struct mapping *space_find(const struct space *space, uint64_t address);

/*
 * Points `ret_bytes` at the code at `address`, which is inside the mapping, loading or unpacking it on first use.
 * Returns how many bytes may be read there: at least 16 unless the code ends sooner, and 0 when it cannot be had.
 * Called once for each basic block, so it is cheap.
 */
size_t mapping_code(const struct mapping *mapping, uint64_t address, const uint8_t **ret_bytes);

/* Whether the ELF header of the mapped file names this address as the entry point. */
bool mapping_has_entry_point(const struct mapping *mapping, uint64_t address);

/* Printable. */
const char *image_path(const struct image *image);

/* Why mapping_code() finds nothing: a printable line with the file, its build id and the flag that supplies it. */
const char *image_missing_reason(const struct image *image);

/*
 * A contiguous piece of code with one name: a symbol, a PLT stub, an .eh_frame entry, or the stretch between two of
 * those. Addresses are the image's own (see mapping.bias), so one object serves every process.
 */
struct function {
	uint32_t index; /* dense from 0 over all images, in no fixed order, for tables beside them */
	enum function_kind {
		FUNCTION_NAMED,
		FUNCTION_UNNAMED,  /* bounds from .eh_frame */
		FUNCTION_PLT_STUB, /* "name@plt" */
		FUNCTION_UNKNOWN,  /* code that nothing describes: `start` is no entry point */
	} kind;
	uint64_t start;
	uint64_t end; /* exclusive */
	struct image *image;
	const struct function *whole; /* itself or, for a .cold part, the function that it was split from */
};

enum {
	LISTED_FUNCTION_BITS = 21,
	MAX_LISTED_FUNCTIONS = 1 << LISTED_FUNCTION_BITS,
};

struct spaces;

/* The functions by index, for those under MAX_LISTED_FUNCTIONS. It lives as long as the image store. */
const struct function *const *spaces_functions(const struct spaces *spaces);

/* Reads the image's symbols on first use. NULL only when memory ran out. */
const struct function *mapping_function(const struct mapping *mapping, uint64_t address);

/* Demangled and printable; "file+0xOFFSET" for one with no symbol. From one thread only. */
const char *function_name(const struct function *function);

/* As the symbol table has it, mangled and perhaps not printable, less any @version; NULL when there is none. */
const char *function_symbol(const struct function *function);

/* A byte, 0 at first, in which calls/roles.c keeps what it has read from the symbol. Any thread may use it. */
_Atomic uint8_t *function_role_note(const struct function *function);
