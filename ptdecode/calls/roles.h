/* SPDX-License-Identifier: MIT */
/* Functions of the C and language runtimes that do something to a stack, or to a program's story. */
#pragma once

#include "ptdecode/image/space.h"

enum function_role {
	ROLE_UNDECIDED, /* for tables; never returned */
	ROLE_ORDINARY,
	ROLE_THREAD_START, /* has no caller */
	ROLE_FORK,
	ROLE_SETJMP,
	ROLE_LONGJMP,
	ROLE_UNWIND,      /* jumps to a landing pad */
	ROLE_UNWIND_STEP, /* called once for each frame that the unwinder visits */
	ROLE_SWITCH,      /* goes on in another context */
	ROLE_ABORT,       /* the program has found a fault in itself */
	ROLE_PANIC,       /* the same in Rust, which then unwinds */
	ROLE_RAISE,       /* sends a signal, perhaps to pass on one that a handler caught */
	ROLE_EXIT,
	ROLE_SIGRETURN, /* what a handler returns to */
};

enum function_role function_role(const struct function *function);

/* False for each function with another role, and for a few without. Any thread may ask. */
bool function_is_surely_ordinary(const struct function *function);

/* Whether the function is in libc, the loader, the vdso or a compiler's support library. */
bool function_is_runtime(const struct function *function);
bool function_is_in_loader(const struct function *function);

/* Whether it belongs to the C++ or Rust standard library, though it may have been compiled into the program. */
bool function_is_standard(const struct function *function);
bool path_is_rust_library(const char *path);
bool path_is_system_header(const char *path);
