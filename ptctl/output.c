/* SPDX-License-Identifier: MIT */
#include "ptctl/output.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"

static int open_directly(struct output *output, const char *path, struct ptbuf_error *error)
{
	output->fd = strcmp(path, "-") == 0 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
					    : open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	if (output->fd < 0)
		return FAIL_ERRNO(error, "cannot write %s", path);
	if (isatty(output->fd))
		return FAIL(error, -EINVAL, "a trace is not for a terminal: give -o FILE, or pipe it to 'ptdecode -'");
	return 0;
}

bool names_standard_output(const char *path)
{
	static const char *const names[] = { "-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1" };
	for (size_t i = 0; path && i < ARRAY_LENGTH(names); i++)
		if (strcmp(path, names[i]) == 0)
			return true;
	return false;
}

int output_open(struct output *output, const char *path, struct ptbuf_error *error)
{
	struct stat status;
	bool exists = stat(path, &status) == 0;
	if (names_standard_output(path))
		path = "-";
	if (!exists || !realpath(path, output->path))
		snprintf(output->path, sizeof(output->path), "%s", path);
	if (strcmp(path, "-") == 0 || (exists && !S_ISREG(status.st_mode)))
		return open_directly(output, path, error);

	mode_t mask = umask(0);
	umask(mask);
	const char *name = basename(output->path);
	snprintf(output->temporary, sizeof(output->temporary), "%.*s.ptctl-XXXXXX", (int)(name - output->path),
		 output->path);
	output->fd = mkostemp(output->temporary, O_CLOEXEC);
	if (output->fd < 0) {
		*output->temporary = '\0';
		return FAIL_ERRNO(error, "cannot write %s", path);
	}
	fchmod(output->fd, exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE & ~mask);
	output->is_regular = true;
	return 0;
}

int output_add_to(struct output *output, const char *path, struct message *request, struct ptbuf_error *error)
{
	int r = path ? output_open(output, path, error) : 0;
	return r < 0 || !path ? r : message_add_fd(request, "output", output->fd, error);
}

int output_leave_to(struct output *output, const char *path, struct message *request, struct ptbuf_error *error)
{
	if (!path || names_standard_output(path) || access(path, F_OK) < 0)
		return output_add_to(output, path, request, error);
	put_flag(request->json, "replace", true);
	int r = open_directly(output, path, error);
	return r < 0 ? r : message_add_fd(request, "output", output->fd, error);
}

int output_write(const struct output *output, const void *bytes, size_t size, struct ptbuf_error *error)
{
	for (ssize_t done; size; size -= done, bytes = (const char *)bytes + done)
		if ((done = write(output->fd, bytes, size)) < 0)
			return FAIL_ERRNO(error, "cannot write %s", output->path);
	return 0;
}

int output_commit(struct output *output, struct ptbuf_error *error)
{
	if (*output->temporary && rename(output->temporary, output->path) < 0)
		return FAIL_ERRNO(error, "cannot write %s", output->path);
	*output->temporary = '\0';
	return 0;
}

void output_close(struct output *output)
{
	closep(&output->fd);
	if (*output->temporary)
		unlink(output->temporary);
}

bool names_compressed_file(const char *path)
{
	return path && strcasecmp(strrchr(path, '.') ?: "", ".zst") == 0;
}

int output_refuse_compression(const char *path, struct ptbuf_error *error)
{
	if (!names_compressed_file(path))
		return 0;
	return FAIL(error, -EINVAL,
		    "only record and snapshot compress: drop .zst from %s, and run zstd on it afterwards", path);
}
