/* SPDX-License-Identifier: MIT */
#include "ptctl/output.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/process.h"

#define PERF_MAGIC "PERFILE2"
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"

static bool file_starts_with(const char *path, const char *magic)
{
	char start[16];
	struct stat status;
	return stat(path, &status) == 0 && S_ISREG(status.st_mode) && read_text(path, start, sizeof(start)) &&
	       strncmp(start, magic, strlen(magic)) == 0;
}

/* Whichever command runs it, and however, a program is never what -o was meant to name. */
static int refuse_program(const char *path, struct ptbuf_error *error)
{
	if (file_starts_with(path, ELFMAG) || file_starts_with(path, "#!"))
		return FAIL(error, -EINVAL, "-o %s would overwrite a program: name another file for the trace", path);
	return 0;
}

static bool is_same_file(const char *path, const struct stat *file)
{
	struct stat status;
	return stat(path, &status) == 0 && status.st_dev == file->st_dev && status.st_ino == file->st_ino;
}

int output_refuse_command(const char *path, char *const *command, const char *program, struct ptbuf_error *error)
{
	struct stat file;
	if (!path || names_standard_output(path) || stat(path, &file) < 0 || !S_ISREG(file.st_mode) ||
	    file.st_size == 0 || file_starts_with(path, PERF_MAGIC) || file_starts_with(path, ZSTD_MAGIC))
		return 0;
	if (is_same_file(program, &file))
		return FAIL(error, -EINVAL, "-o %s would overwrite the program: name another file for the trace", path);
	for (char *const *word = command + 1; *word; word++)
		if (is_same_file(*word, &file))
			return FAIL(error, -EINVAL,
				    "-o %s would overwrite a file that the command is given: name another file for the "
				    "trace",
				    path);
	return 0;
}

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
	int r = refuse_program(path, error);
	if (r < 0)
		return r;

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

/* ptd writes the trace beside the older file and then renames it, for which it needs the folder. */
static int add_folder_of(const char *path, struct message *request, struct ptbuf_error *error)
{
	char folder[PATH_MAX];
	struct stat status;
	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || !realpath(path, folder))
		return 0;
	strrchr(folder, '/')[1] = '\0';
	AUTO(closep) int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? FAIL_ERRNO(error, "cannot open %s", folder) : message_add_fd(request, "folder", fd, error);
}

int output_leave_to(struct output *output, const char *path, struct message *request, struct ptbuf_error *error)
{
	if (!path || names_standard_output(path) || access(path, F_OK) < 0)
		return output_add_to(output, path, request, error);
	put_flag(request->json, "replace", true);
	int r = refuse_program(path, error);
	if (r >= 0)
		r = open_directly(output, path, error);
	if (r >= 0)
		r = add_folder_of(path, request, error);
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
