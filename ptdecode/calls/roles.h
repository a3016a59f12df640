/* SPDX-License-Identifier: MIT */
/*
 * Functions of the C and language runtimes that change a stack in an unusual way, or that explain how a program ended.
 */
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
	ROLE_GO_PANIC,    /* the same in Go, or a step towards it; deferred calls run on top of it */
	ROLE_GO_FATAL,    /* Go's runtime gives up: for a panic that nothing recovered, or a fatal error */
	ROLE_SANITIZER,   /* a sanitizer has found a bad access, and reports it */
	ROLE_JOIN,        /* waits for a thread to end */
	ROLE_RAISE,       /* sends a signal, perhaps to pass on one that a handler caught */
	ROLE_EXIT,
	ROLE_SIGRETURN, /* what a handler returns to */

	ROLE_GO_LEAVE,    /* leaves a goroutine's stack for the thread's own */
	ROLE_GO_SCHEDULE, /* picks a goroutine, so the last one has stopped */
	ROLE_GO_RESUME,   /* jumps into a goroutine */
	ROLE_GO_CONTINUE, /* calls that for the goroutine that it came from */
	ROLE_GO_EXIT,     /* what a goroutine's first function returns to */
};

enum function_role function_role(const struct function *function);

/* False for every function that has a role, and for a few ordinary ones. Any thread may call it. */
bool function_is_surely_ordinary(const struct function *function);

/* Whether the function is in libc, the loader, the kernel, the vdso or a compiler's support library. */
bool function_is_runtime(const struct function *function);
bool function_is_in_loader(const struct function *function);

/* Whether a function of that name is part of Go's runtime or a sanitizer's, which are linked into the program. */
bool name_is_linked_runtime(const char *name);

/* Whether it belongs to the C++ or Rust standard library, though it may have been compiled into the program. */
bool function_is_standard(const struct function *function);
bool path_is_go_library(struct image *image, const char *path);
bool path_is_rust_library(const char *path);
bool path_is_system_header(const char *path);
