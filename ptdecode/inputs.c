/* SPDX-License-Identifier: MIT */
#include "ptdecode/inputs.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "ptdecode/input/perf_folder.h"

/* Takes over `path`, which is NULL when memory ran out. */
static int add_path(struct decode_request *request, char *path, bool raw, struct ptbuf_error *error)
{
	if (path && VEC_PUSH(&request->decode.inputs, (struct decoder_input){ path, raw }))
		return 0;
	free(path);
	return FAIL_NO_MEMORY(error);
}

static int is_named_like_a_trace(const struct dirent *entry)
{
	return fnmatch("*.@(bin|data|data.+([0-9]))?(.zst)", entry->d_name, FNM_EXTMATCH | FNM_CASEFOLD | FNM_PERIOD) ==
	       0;
}

static int add_directory(struct decode_request *request, const char *directory, struct ptbuf_error *error)
{
	AUTO(freep) struct dirent **entries = NULL;
	int count = scandir(directory, &entries, is_named_like_a_trace, versionsort);
	if (count < 0)
		return FAIL_ERRNO(error, "cannot list %s", directory);

	size_t known = request->decode.inputs.count;
	request->names_directory = true;
	const char *separator = directory[strlen(directory) - 1] == '/' ? "" : "/";
	int r = 0;
	for (int i = 0; i < count; i++) {
		char *path;
		if (r >= 0 && asprintf(&path, "%s%s%s", directory, separator, entries[i]->d_name) < 0)
			r = FAIL_NO_MEMORY(error);
		else if (r >= 0 && entries[i]->d_type == DT_DIR && !is_perf_folder(path))
			free(path);
		else if (r >= 0)
			r = add_path(request, path, false, error);
		free(entries[i]);
	}
	if (r >= 0 && request->decode.inputs.count == known)
		return FAIL(error, -ENOENT, "%s is a directory with no traces (*.bin, *.bin.zst or *.data)", directory);
	return r;
}

int inputs_add(struct decode_request *request, const char *path, bool raw, struct ptbuf_error *error)
{
	struct stat status;
	if (!raw && stat(path, &status) == 0 && S_ISDIR(status.st_mode) && !is_perf_folder(path))
		return add_directory(request, path, error);
	return add_path(request, strdup(path), raw, error);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Whether `argument` is `file`, perhaps with a base or a range after a colon. */
static bool names_file(const char *argument, const struct stat *file)
{
	struct stat status;
	if (strcmp(argument, "-") == 0)
		return fstat(STDIN_FILENO, &status) == 0 && is_same_file(&status, file);

	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s", argument);
	while (stat(path, &status) < 0) {
		char *colon = strrchr(path, ':');
		if (!colon)
			return false;
		*colon = '\0';
	}
	return is_same_file(&status, file);
}

int inputs_check_output(const struct decode_request *request, struct ptbuf_error *error)
{
	struct stat output;
	if (!request->output_path || stat(request->output_path, &output) < 0 || !S_ISREG(output.st_mode))
		return 0;

	bool is_read = false;
	VEC_FOREACH(input, &request->decode.inputs)
		is_read |= names_file(input->path, &output);
	VEC_FOREACH(flag, &request->image_flags)
		is_read |= names_file(flag->value, &output);
	return is_read ? FAIL(error, -EINVAL, "-o %s would overwrite an input: choose another name",
			      request->output_path)
		       : 0;
}
