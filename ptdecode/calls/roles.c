/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/roles.h"

#include <stdatomic.h>
#include <string.h>

#include "base/macro.h"
#include "ptdecode/image/lines.h"

#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Without leading underscores, of which glibc's aliases have any number. A final * stands for anything. */
static const char *const *const symbols[] = {
	[ROLE_THREAD_START] = NAMES("clone", "clone3", "rt0_amd64_linux*", "runtime.clone", "runtime.clone.abi0"),
	[ROLE_FORK] = NAMES("fork", "Fork", "libc_fork", "vfork", "libc_vfork"),
	[ROLE_SETJMP] = NAMES("setjmp", "sigsetjmp", "getcontext"),
	[ROLE_LONGJMP] = NAMES("longjmp*", "siglongjmp", "libc_siglongjmp", "libc_longjmp"),
	[ROLE_UNWIND] =
		NAMES("Unwind_RaiseException", "Unwind_Resume", "Unwind_Resume_or_Rethrow", "Unwind_ForcedUnwind"),
	[ROLE_UNWIND_STEP] = NAMES("Unwind_Find_FDE"),
	[ROLE_SWITCH] = NAMES("swapcontext", "setcontext", "jump_fcontext"),
	[ROLE_ABORT] = NAMES("abort", "assert_fail", "assert_perror_fail", "assert", "stack_chk_fail", "chk_fail",
			     "cxa_throw", "cxa_rethrow", "cxa_pure_virtual", "ZSt9terminatev",
			     "ZSt17rethrow_exception*", "ZSt21__glibcxx_assert_fail*"),
	[ROLE_GO_PANIC] = NAMES("runtime.gopanic", "runtime.panic*", "runtime.goPanic*", "runtime.sigpanic*"),
	[ROLE_GO_FATAL] = NAMES("runtime.fatalpanic", "runtime.throw", "runtime.fatal"),
	[ROLE_SANITIZER] = NAMES("asan_report_load*", "asan_report_store*", "asan_report_exp_*", "asan_report_error",
				 "ZN6__asan18ReportGenericError*", "ZN6__asan19ScopedInErrorReportC*", "asan_on_error",
				 "ubsan_handle_*", "msan_warning*", "tsan_on_report", "ZN6__tsan12OutputReport*"),
	[ROLE_JOIN] = NAMES("pthread_join"),
	[ROLE_RAISE] = NAMES("raise", "gsignal", "kill", "tgkill", "pthread_kill"),
	[ROLE_EXIT] = NAMES("exit", "Exit", "quick_exit"),
	[ROLE_SIGRETURN] = NAMES("restore_rt"),
	[ROLE_GO_LEAVE] = NAMES("runtime.mcall", "runtime.morestack", "runtime.morestack.abi0"),
	[ROLE_GO_SCHEDULE] = NAMES("runtime.schedule", "runtime.execute"),
	[ROLE_GO_RESUME] = NAMES("gogo", "runtime.gogo", "runtime.gogo.abi0"),
	[ROLE_GO_CONTINUE] = NAMES("runtime.newstack", "runtime.recovery"),
	[ROLE_GO_EXIT] = NAMES("runtime.goexit", "runtime.goexit.abi0"),
};

static const char *const *const runtime_files =
	NAMES("libc.so*", "libc-2.*", "libm.so*", "libpthread*", "libdl.so*", "libstdc++.so*", "libc++.so*",
	      "libc++abi.so*", "libgcc_s.so*", "libunwind.so*", "libasan.so*", "libubsan.so*", "libtsan.so*",
	      "libclang_rt.*", "vgpreload_*", "[vdso]");

static const char *const *const loaders = NAMES("ld-linux*", "ld-2.*", "ld-musl*");

static const char *const *const standard_symbols =
	NAMES("_ZSt*", "_ZNSt*", "_ZNKSt*", "_ZN9__gnu_cxx*", "_ZNK9__gnu_cxx*");

/* Rust has two mangling schemes, so these are matched against demangled names. */
static const char *const *const panic_names =
	NAMES("core::panicking::*", "std::panicking::begin_panic*", "std::panicking::panic_with_hook",
	      "std::panicking::rust_panic_with_hook");
static const char *const *const standard_names = NAMES("std::*", "core::*", "alloc::*", "__rustc::*", "__rust_*");

/* The runtimes that are linked into the program itself: Go's, and a sanitizer's. */
static const char *const *const linked_runtime_names =
	NAMES("runtime.*", "runtime/*", "internal/*", "__asan*", "__ubsan*", "__msan*", "__tsan*", "__sanitizer*",
	      "__interceptor_*");

/* The top folders of Go's standard library, as of Go 1.24. */
static const char *const *const go_library_folders = NAMES(
	"archive/*", "bufio/*", "bytes/*", "cmp/*", "compress/*", "container/*", "context/*", "crypto/*", "database/*",
	"debug/*", "embed/*", "encoding/*", "errors/*", "expvar/*", "flag/*", "fmt/*", "go/*", "hash/*", "html/*",
	"image/*", "index/*", "internal/*", "io/*", "iter/*", "log/*", "maps/*", "math/*", "mime/*", "net/*", "os/*",
	"path/*", "plugin/*", "reflect/*", "regexp/*", "runtime/*", "slices/*", "sort/*", "strconv/*", "strings/*",
	"sync/*", "syscall/*", "testing/*", "text/*", "time/*", "unicode/*", "unique/*", "vendor/*", "weak/*");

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
	enum {
		UNREAD,
		ORDINARY,
		SPECIAL,
	};
	if (function->kind != FUNCTION_NAMED)
		return true;

	/* The engines ask for each call in each new transition. Threads that race here store the same. */
	_Atomic uint8_t *note = function_role_note(function);
	uint8_t known = atomic_load_explicit(note, memory_order_relaxed);
	if (known == UNREAD) {
		const char *symbol = function_symbol(function);
		known = !may_panic(symbol) && role_of_symbol(symbol) == ROLE_ORDINARY ? ORDINARY : SPECIAL;
		atomic_store_explicit(note, known, memory_order_relaxed);
	}
	return known == ORDINARY;
}

bool function_is_runtime(const struct function *function)
{
	return is_among(basename(image_path(function->image)), runtime_files) || function_is_in_loader(function) ||
	       function->start >> 63;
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

bool name_is_linked_runtime(const char *name)
{
	return is_among(name, linked_runtime_names);
}

bool path_is_go_library(struct image *image, const char *path)
{
	const char *root = image_go_library(image);
	if (!root)
		return false;
	/* With -trimpath the library's files are named from its root, and the user's from their module's name. */
	return *root ? strncmp(path, root, strlen(root)) == 0 : is_among(path, go_library_folders);
}

bool path_is_rust_library(const char *path)
{
	/* A distribution's compiler has its library where it was built or installed, as in /usr/src/rustc-1.63.0. */
	const char *library = strstr(path, "library/");
	return is_among(path, NAMES("/rustc/*", "/rust/deps/*", "/usr/src/rustc-*")) ||
	       (library &&
		is_among(library + strlen("library/"), NAMES("core/src/*", "std/src/*", "alloc/src/*", "test/src/*")) &&
		(library == path || strstr(path, "/rustc-") || strstr(path, "/rustlib/")));
}

bool path_is_system_header(const char *path)
{
	return strstr(path, "/usr/include/") || strstr(path, "/include/c++/") || path_is_rust_library(path);
}
