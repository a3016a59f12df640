/* SPDX-License-Identifier: MIT */
/*
 * In the tarball this stands in the place of each dynamically linked program, and runs the real one on the bundled
 * loader and libraries. It is linked statically, and is no script because a shell would change the environment.
 *
 * The kernel takes the loader for the program, so that is what /proc/self/exe names. It lies directly in libexec/ptd,
 * where base/install.c expects a program to be.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bundle/hidden.h"

enum {
	EXIT_OWN_FAILURE = 125
};

static int fail(const char *action, const char *path)
{
	fprintf(stderr, "%s: cannot %s %s: %s\n", program_invocation_short_name, action, path, strerror(errno));
	return EXIT_OWN_FAILURE;
}

int main(int argc, char **argv)
{
	static char folder[PATH_MAX];
	if (readlink("/proc/self/exe", folder, sizeof(folder) - 1) < 0)
		return fail("find its files without", "/proc/self/exe");
	char *name = strrchr(folder, '/');
	*name++ = '\0';
	const char *way = strcmp(basename(folder), "bin") == 0 ? "/../libexec/ptd" : "";

	char loader[2 * PATH_MAX], program[3 * PATH_MAX];
	snprintf(loader, sizeof(loader), "%s%s/ld.so", folder, way);
	snprintf(program, sizeof(program), "%s%s/bundled/%s", folder, way, name);

	/* The two lists are not given as paths, which could hold the characters that separate their items. */
	const char *first[] = { loader,       "--inhibit-cache", "--library-path", "$ORIGIN", "--preload",
				"restore.so", "--argv0",         argv[0],          program };
	char **all = malloc(sizeof(first) + argc * sizeof(*argv));
	if (!all)
		return fail("run", program);
	memcpy(mempcpy(all, first, sizeof(first)), argv + 1, argc * sizeof(*argv));

	rename_variables(environ, LOADER_VARIABLE, HIDDEN_VARIABLE);
	execv(loader, all);
	int status = fail("run", loader);
	free(all);
	return status;
}
