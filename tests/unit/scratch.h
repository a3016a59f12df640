/* SPDX-License-Identifier: MIT */
/* A folder that lasts for one test. */
#pragma once

#include <ftw.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "tests/unit/unit.h"

static char scratch[PATH_MAX / 2];

struct scratch_path {
	char text[PATH_MAX];
};

static inline struct scratch_path in_scratch(const char *name)
{
	struct scratch_path path;
	snprintf(path.text, sizeof(path.text), "%s/%s", scratch, name);
	return path;
}

/* Writes a file there, making its folders. */
static inline void scratch_put(const char *name, const char *text)
{
	struct scratch_path path = in_scratch(name);
	for (char *slash = path.text + strlen(scratch); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path.text, 0700);
		*slash = '/';
	}
	AUTO(fclosep) FILE *file = fopen(path.text, "we");
	assert_non_null(file);
	fputs(text, file);
}

static inline int scratch_make(UNUSED void **state)
{
	snprintf(scratch, sizeof(scratch), "%s/ptd-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	return mkdtemp(scratch) ? 0 : -1;
}

static inline int scratch_remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
				       UNUSED struct FTW *walk)
{
	return remove(path);
}

static inline int scratch_remove(UNUSED void **state)
{
	return nftw(scratch, scratch_remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, scratch_make, scratch_remove)
