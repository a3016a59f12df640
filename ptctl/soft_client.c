/* SPDX-License-Identifier: MIT */
#include "ptctl/soft_client.h"

#include <paths.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/install.h"
#include "ptsoft/launch/environment.h"
#include "ptsoft/launch/program.h"

static int add_rules(FILE *selection, char sign, char *const *globs, struct ptbuf_error *error)
{
	for (; globs && *globs; globs++) {
		const char *glob = *globs;
		if (!*glob || strchr(glob, '\n'))
			return FAIL(error, -EINVAL, "a pattern for --only or --skip is empty or has a line break");
		if (strpbrk(installed_path(PKGLIBEXECDIR).text, " :"))
			return FAIL(error, -EINVAL,
				    "--only and --skip need ptd installed where no space or colon is in the path");
		fprintf(selection, "\n%c", sign);

		/* The command may change directory before it runs the program. */
		if (strchr(glob, '/') && !strchr("/*", *glob)) {
			AUTO(freep) char *folder = getcwd(NULL, 0);
			if (!folder)
				return FAIL_ERRNO(error, "cannot tell where '%s' is", glob);
			for (; strncmp(glob, "./", 2) == 0 || strncmp(glob, "../", 3) == 0;
			     glob = strchr(glob, '/') + 1)
				if (glob[1] == '.' && *folder)
					*strrchr(folder, '/') = '\0';
			for (const char *c = strcmp(folder, "/") == 0 ? "" : folder; *c; c++)
				fprintf(selection, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
			fputc('/', selection);
		}
		fputs(glob, selection);
	}
	return 0;
}

int soft_listen(struct ptbuf_error *error)
{
	/* Binding to no name has the kernel pick a free abstract one. */
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	AUTO(closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address.sun_family)) < 0)
		return FAIL_ERRNO(error, "cannot make a socket for the soft source");
	return TAKE_FD(fd);
}

int soft_selection(int channel, char *const *only, char *const *skip, char **ret, struct ptbuf_error *error)
{
	struct sockaddr_un address = {};
	if (getsockname(channel, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) < 0)
		return FAIL_ERRNO(error, "cannot name the soft source's socket");

	AUTO(freep) char *text = NULL;
	size_t size;
	AUTO(fclosep) FILE *selection = open_memstream(&text, &size);
	if (!selection)
		return FAIL_NO_MEMORY(error);
	fputs(address.sun_path + 1, selection);
	int r = add_rules(selection, '+', only, error);
	if (r >= 0)
		r = add_rules(selection, '-', skip, error);
	if (r < 0)
		return r;
	if (fclose(TAKE(selection)) != 0)
		return FAIL_NO_MEMORY(error);
	*ret = TAKE(text);
	return 0;
}

void soft_exec(const char *selection, char *const *argv)
{
	char path[PATH_MAX];
	struct program program;
	if (!program_find(argv[0], path))
		return;
	bool runs = program_examine(path, &program);
	if (!runs && errno != ENOEXEC)
		return;

	struct installed_path launcher = installed_path(PKGLIBEXECDIR "/" SOFT_LAUNCHER);
	const char *direct[] = { launcher.text, selection, "-1", path, argv[0] };
	const char *through_shell[] = { launcher.text, selection, "-1", _PATH_BSHELL, _PATH_BSHELL, path };
	size_t start_size = runs ? sizeof(direct) : sizeof(through_shell);
	size_t rest_size = count_strings(argv) * sizeof(*argv);
	AUTO(freep) char **all = malloc(start_size + rest_size);
	if (!all)
		return;
	memcpy(mempcpy(all, runs ? direct : through_shell, start_size), argv + 1, rest_size);
	execv(launcher.text, all);
}
