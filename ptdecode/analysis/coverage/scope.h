/* SPDX-License-Identifier: MIT */
/*
 * Which code is of interest, by --include and --exclude.
 *
 * A pattern is a glob, tried on the path of a source file and on that of the program or library that holds its code.
 * One that names a folder takes in all beneath it, and a relative one may match from any folder of the path on.
 */
#pragma once

#include "base/vec.h"
#include "ptdecode/image/space.h"

struct source_globs {
	VEC(const char *) includes;
	VEC(const char *) excludes;
};

struct scope {
	const struct source_globs *globs;
	bool omits_system_headers;
};

/* False when none of its code can be in scope. The C runtime and the loader are out unless they are named. */
bool scope_may_have_image(const struct scope *scope, struct image *image);

/* For an image without source lines: whether it is in scope and no library of the system's. */
bool scope_has_bare_image(const struct scope *scope, struct image *image);

bool scope_has(const struct scope *scope, const struct image *image, const char *source_path);
