/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/coverage/scope.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "base/macro.h"
#include "ptdecode/calls/roles.h"
#include "ptdecode/image/lines.h"

/*
 * Whether the glob matches the path or a folder of it. It is also tried as plain text, since names may hold brackets.
 */
static bool starts_with_match(const char *path, const char *glob)
{
	size_t length = strlen(glob);
	return fnmatch(glob, path, FNM_LEADING_DIR) == 0 ||
	       (strncmp(path, glob, length) == 0 && (!path[length] || path[length] == '/'));
}

/* Turns "./src/" into "/current/folder/src". */
static void expand_pattern(const char *pattern, char glob[PATH_MAX])
{
	*glob = '\0';
	for (size_t dots; (dots = strspn(pattern, ".")) && dots <= 2 && (!pattern[dots] || pattern[dots] == '/');) {
		if (!*glob && !getcwd(glob, PATH_MAX))
			break;
		if (dots == 2)
			*strrchr(glob, '/') = '\0';
		pattern += dots + strspn(pattern + dots, "/");
	}
	size_t length = strlen(glob);
	snprintf(glob + length, PATH_MAX - length, "%s%s", length > 1 ? "/" : "", pattern);
	for (length = strlen(glob); length && glob[length - 1] == '/';)
		glob[--length] = '\0';
}

static bool matches(const char *pattern, const char *path)
{
	char glob[PATH_MAX];
	expand_pattern(pattern, glob);
	for (const char *tail = path; !starts_with_match(tail, glob); tail++) {
		tail = strchr(tail, '/');
		if (!tail)
			return false;
	}
	return true;
}

static bool any_matches(const char *const *patterns, size_t count, const struct image *image, const char *source_path)
{
	for (size_t i = 0; i < count; i++)
		if ((image && matches(patterns[i], image_path(image))) ||
		    (source_path && matches(patterns[i], source_path)))
			return true;
	return false;
}

static bool is_included(const struct scope *scope, const struct image *image, const char *source_path)
{
	return any_matches(scope->globs->includes.items, scope->globs->includes.count, image, source_path);
}

static bool is_excluded(const struct scope *scope, const struct image *image, const char *source_path)
{
	return any_matches(scope->globs->excludes.items, scope->globs->excludes.count, image, source_path);
}

bool scope_may_have_image(const struct scope *scope, struct image *image)
{
	return !is_excluded(scope, image, NULL) &&
	       (!function_is_runtime(&(struct function){ .image = image }) || is_included(scope, image, NULL));
}

static bool is_system_header(const char *path)
{
	static const char *const folders[] = { "/usr/include", "/usr/local/include", "/usr/lib/gcc", "/usr/lib/llvm*" };
	for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
		if (starts_with_match(path, folders[i]))
			return true;
	return false;
}

/* Go's standard library, and the code that its tools generate, which is in no file. */
static bool is_from_go_toolchain(const struct image *image, const char *path)
{
	if (!image || !image_go_library((struct image *)image))
		return false;
	return *basename(path) == '<' || *basename(path) == '_' || strcmp(basename(path), "?") == 0 ||
	       path_is_go_library((struct image *)image, path);
}

bool scope_has(const struct scope *scope, const struct image *image, const char *source_path)
{
	if (is_excluded(scope, image, source_path))
		return false;
	if (source_path && (path_is_rust_library(source_path) || is_from_go_toolchain(image, source_path) ||
			    (scope->omits_system_headers && is_system_header(source_path))))
		return is_included(scope, NULL, source_path);
	return !scope->globs->includes.count || is_included(scope, image, source_path);
}

bool scope_has_bare_image(const struct scope *scope, struct image *image)
{
	const char *path = image_path(image);
	bool is_a_file = *path == '/' && path[1] != '/';
	if (!is_a_file || !scope_may_have_image(scope, image) || !scope_has(scope, image, NULL))
		return false;
	return scope->globs->includes.count || fnmatch("?(/usr)/lib*/*.so*", path, FNM_EXTMATCH) != 0;
}
