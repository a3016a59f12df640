/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/roles.h"

#include <string.h>

#include "base/macro.h"

#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Without leading underscores, of which glibc's aliases have any number. A final * stands for anything. */
static const char *const *const symbols[] = {
	[ROLE_THREAD_START] = NAMES("clone", "clone3"),
	[ROLE_FORK] = NAMES("fork", "Fork", "libc_fork", "vfork", "libc_vfork"),
	[ROLE_SETJMP] = NAMES("setjmp", "sigsetjmp", "getcontext"),
	[ROLE_LONGJMP] = NAMES("longjmp*", "siglongjmp", "libc_siglongjmp", "libc_longjmp"),
	[ROLE_UNWIND] =
		NAMES("Unwind_RaiseException", "Unwind_Resume", "Unwind_Resume_or_Rethrow", "Unwind_ForcedUnwind"),
	[ROLE_UNWIND_STEP] = NAMES("Unwind_Find_FDE"),
	[ROLE_SWITCH] = NAMES("swapcontext", "setcontext", "jump_fcontext", "gogo"),
	[ROLE_ABORT] = NAMES("abort", "assert_fail", "assert_perror_fail", "assert", "stack_chk_fail", "chk_fail",
			     "cxa_throw", "cxa_rethrow", "cxa_pure_virtual", "ZSt9terminatev",
			     "ZSt17rethrow_exception*", "ZSt21__glibcxx_assert_fail*"),
	[ROLE_RAISE] = NAMES("raise", "gsignal", "kill", "tgkill", "pthread_kill"),
	[ROLE_EXIT] = NAMES("exit", "Exit", "quick_exit"),
	[ROLE_SIGRETURN] = NAMES("restore_rt"),
};

static const char *const *const runtime_files =
	NAMES("libc.so*", "libc-2.*", "libm.so*", "libpthread*", "libdl.so*", "libstdc++.so*", "libc++.so*",
	      "libc++abi.so*", "libgcc_s.so*", "libunwind.so*", "vgpreload_*", "[vdso]");

static const char *const *const loaders = NAMES("ld-linux*", "ld-2.*", "ld-musl*");

static const char *const *const standard_symbols =
	NAMES("_ZSt*", "_ZNSt*", "_ZNKSt*", "_ZN9__gnu_cxx*", "_ZNK9__gnu_cxx*");

/* Rust has two ways to mangle, so these are demangled. */
static const char *const *const panic_names = NAMES("core::panicking::*", "std::panicking::begin_panic*");
static const char *const *const standard_names = NAMES("std::*", "core::*", "alloc::*");

static bool is_among(const char *name, const char *const *patterns)
{
	for (; patterns && *patterns; patterns++) {
		if (**patterns != *name)
			continue;
		size_t fixed = strcspn(*patterns, "*");
		if (strncmp(name, *patterns, fixed) == 0 && ((*patterns)[fixed] || !name[fixed]))
			return true;
	}
	return false;
}

static enum function_role role_of_symbol(const char *symbol)
{
	if (strcmp(symbol, "_start") == 0)
		return ROLE_THREAD_START;

	symbol += strspn(symbol, "_");
	if (strncmp(symbol, "GI_", strlen("GI_")) == 0)
		symbol += strlen("GI") + strspn(symbol + strlen("GI"), "_");
	for (size_t role = 0; role < ARRAY_LENGTH(symbols); role++)
		if (is_among(symbol, symbols[role]))
			return role;
	return ROLE_ORDINARY;
}

static bool may_panic(const char *symbol)
{
	return strstr(symbol, "9panicking");
}

enum function_role function_role(const struct function *function)
{
	if (function->kind != FUNCTION_NAMED)
		return ROLE_ORDINARY;
	const char *symbol = function_symbol(function);
	return may_panic(symbol) && is_among(function_name(function), panic_names) ? ROLE_PANIC
										   : role_of_symbol(symbol);
}

bool function_is_surely_ordinary(const struct function *function)
{
	const char *symbol = function_symbol(function);
	return function->kind != FUNCTION_NAMED || (!may_panic(symbol) && role_of_symbol(symbol) == ROLE_ORDINARY);
}

bool function_is_runtime(const struct function *function)
{
	return is_among(basename(image_path(function->image)), runtime_files) || function_is_in_loader(function);
}

bool function_is_in_loader(const struct function *function)
{
	return is_among(basename(image_path(function->image)), loaders);
}

bool function_is_standard(const struct function *function)
{
	const char *symbol = function_symbol(function);
	const char *name = function_name(function);
	return symbol && (is_among(symbol, standard_symbols) || is_among(name + strspn(name, "<"), standard_names));
}

bool path_is_rust_library(const char *path)
{
	return is_among(path, NAMES("/rustc/*", "/rust/deps/*"));
}

bool path_is_system_header(const char *path)
{
	return strstr(path, "/usr/include/") || strstr(path, "/include/c++/") || path_is_rust_library(path);
}
