/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/selection.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool matches(const char *glob, const char *path)
{
	return fnmatch(glob, strchr(glob, '/') ? path : basename(path), 0) == 0;
}

bool selection_wants(const char *selection, const char *path)
{
	const char *line = strchr(selection, '\n');
	if (!line)
		return true;
	char resolved[PATH_MAX];
	if (!realpath(path, resolved))
		resolved[0] = '\0';

	bool has_only = false;
	bool chosen = false;
	for (; line; line = strchr(line + 1, '\n')) {
		char rule[PATH_MAX] = "";
		snprintf(rule, sizeof(rule), "%.*s", (int)strcspn(line + 1, "\n"), line + 1);
		bool matched = matches(rule + 1, path) || matches(rule + 1, resolved);
		if (rule[0] == '-' && matched)
			return false;
		has_only |= rule[0] == '+';
		chosen |= matched;
	}
	return chosen || !has_only;
}
