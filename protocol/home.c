/* SPDX-License-Identifier: MIT */
#include "protocol/home.h"

#include <pwd.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"

static const char *home_of(const char *name)
{
	const char *own = getenv("HOME");
	if (!*name && own && *own)
		return own;
	const struct passwd *user = *name ? getpwnam(name) : getpwuid(geteuid());
	return user ? user->pw_dir : NULL;
}

/* Copies `text`, with a home folder for the ~ or ~USER at `tilde`. */
static int replace_tilde(const char *text, const char *tilde, char **ret, struct ptbuf_error *error)
{
	AUTO(freep) char *name = strndup(tilde + 1, strcspn(tilde + 1, "/"));
	if (!name)
		return FAIL_NO_MEMORY(error);
	const char *home = home_of(name);
	if (!home)
		return FAIL(error, -EINVAL, "'~%s' is nobody's home folder: write the whole path, or ./~%s", name,
			    name);

	char *result;
	if (asprintf(&result, "%.*s%s%s", (int)(tilde - text), text, home, tilde + 1 + strlen(name)) < 0)
		return FAIL_NO_MEMORY(error);
	*ret = result;
	return 0;
}

int expand_home(const char *path, char **ret, struct ptbuf_error *error)
{
	if (*path == '~')
		return replace_tilde(path, path, ret, error);
	*ret = strdup(path);
	return *ret ? 0 : FAIL_NO_MEMORY(error);
}

int expand_homes_after_at(const char *text, char **ret, struct ptbuf_error *error)
{
	AUTO(freep) char *result = strdup(text);
	if (!result)
		return FAIL_NO_MEMORY(error);

	for (size_t offset = strlen(result); offset-- > 0;) {
		const char *path = result + offset + 1 + strspn(result + offset + 1, " \t");
		if (result[offset] != '@' || *path != '~')
			continue;
		char *expanded;
		int r = replace_tilde(result, path, &expanded, error);
		if (r < 0)
			return r;
		free(TAKE_AND_SET(result, expanded));
	}
	*ret = TAKE(result);
	return 0;
}
