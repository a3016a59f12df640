/* SPDX-License-Identifier: MIT */
#include "base/install.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* "/bin" for PREFIX/bin, and NULL for a path that is elsewhere. */
static const char *after_prefix(const char *path)
{
	size_t length = strlen(INSTALL_PREFIX);
	while (length && INSTALL_PREFIX[length - 1] == '/')
		length--;
	if (strncmp(path, INSTALL_PREFIX, length) != 0 || path[length] != '/')
		return NULL;
	return path + length + strspn(path + length, "/") - 1;
}

static bool cut_suffix(char *text, const char *suffix)
{
	size_t length = strlen(text);
	if (!suffix || length < strlen(suffix) || strcmp(text + length - strlen(suffix), suffix) != 0)
		return false;
	text[length - strlen(suffix)] = '\0';
	return true;
}

static bool join(struct installed_path *ret, const char *prefix, const char *rest)
{
	return rest && snprintf(ret->text, sizeof(ret->text), "%s%s", prefix, rest) < (int)sizeof(ret->text);
}

/*
 * False for a program that was copied out of its install alone. Also for one that gained privileges at its exec, since
 * whoever ran it may have linked it among files of their own.
 */
static bool find_prefix(char ret[PATH_MAX])
{
	ssize_t length = getauxval(AT_SECURE) ? -1 : readlink("/proc/self/exe", ret, PATH_MAX - 1);
	char *name = length > 0 ? memrchr(ret, '/', length) : NULL;
	if (!name)
		return false;
	*name = '\0';

	struct installed_path helpers;
	return (cut_suffix(ret, after_prefix(PKGLIBEXECDIR)) || cut_suffix(ret, after_prefix(BINDIR))) &&
	       join(&helpers, ret, after_prefix(PKGLIBEXECDIR)) && access(helpers.text, F_OK) == 0;
}

struct installed_path installed_path(const char *configured)
{
	struct installed_path path;
	char prefix[PATH_MAX];
	if (!find_prefix(prefix) || !join(&path, prefix, after_prefix(configured)))
		join(&path, "", configured);
	return path;
}
