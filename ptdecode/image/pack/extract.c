/* SPDX-License-Identifier: MIT */
/*
 * --extract. A trace's paths are not to be trusted, nor is what an earlier one left in the directory. So a path is
 * walked one name at a time, never upwards or through a link, and no file that exists is written to.
 */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/error.h"
#include "ptdecode/image/image.h"
#include "ptdecode/image/pack/pack.h"

struct extraction {
	struct image_store *store;
	const char *directory;
	int fd;
};

static bool goes_upwards(const char *path)
{
	for (const char *dots = path; (dots = strstr(dots, "..")); dots++)
		if ((dots == path || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
			return true;
	return false;
}

/* Makes the folders on the way and opens the last. `ret_name` gets the file's own name, inside `path`. */
static int open_parent(int root, char *path, const char **ret_name)
{
	AUTO(closep) int folder = fcntl(root, F_DUPFD_CLOEXEC, 0);
	for (;;) {
		*ret_name = strsep(&path, "/");
		if (folder < 0 || !path)
			return folder < 0 ? -errno : TAKE_FD(folder);
		if (!**ret_name)
			continue;
		if (mkdirat(folder, *ret_name, ACCESSPERMS) < 0 && errno != EEXIST)
			return -errno;
		int next = openat(folder, *ret_name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (next < 0)
			return -errno;
		close(TAKE_AND_SET(folder, next));
	}
}

static int write_beneath(int root, const char *path, const struct elf_file *file)
{
	char copy[PATH_MAX];
	if (snprintf(copy, sizeof(copy), "%s", path) >= (int)sizeof(copy))
		return -ENAMETOOLONG;
	const char *name;
	AUTO(closep) int folder = open_parent(root, copy, &name);
	if (folder < 0)
		return folder;
	AUTO(closep) int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
	if (fd < 0)
		return -errno;
	int r = contents_write(file->contents, fd);
	if (r < 0)
		unlinkat(folder, name, 0);
	return r;
}

static bool is_there_already(const struct extraction *extraction, const char *path, const struct elf_file *file)
{
	char whole[PATH_MAX];
	snprintf(whole, sizeof(whole), "%s/%s", extraction->directory, path);
	AUTO(elf_file_freep) struct elf_file *existing = NULL;
	return elf_file_open(whole, &existing) >= 0 && build_id_matches(&existing->build_id, &file->build_id);
}

/* A failure that concerns only this path becomes a note, so that the other files are still written. */
static int extract_file(const struct extraction *extraction, const char *path, const struct elf_file *file,
			struct ptbuf_error *error)
{
	struct image_store *store = extraction->store;
	if (goes_upwards(path)) {
		store_note(store, store_text(store, "left out %s: its path has '..' in it", path));
		return 0;
	}
	int r = write_beneath(extraction->fd, path, file);
	if (r >= 0 || (r == -EEXIST && is_there_already(extraction, path, file)))
		return 0;
	if (r == -ENOSPC || r == -EDQUOT || r == -EIO || r == -EROFS || r == -EACCES || r == -EFBIG)
		return FAIL(error, r, "cannot write %s beneath %s: %s", path, extraction->directory, strerror(-r));

	/* Another build of the same path goes where perf and ptdecode look for one beneath a --symfs. */
	char cached[PATH_MAX];
	struct build_id_text id = build_id_format(&file->build_id);
	snprintf(cached, sizeof(cached), ".debug/.build-id/%.2s/%s/elf", id.text, id.text + 2);
	if (r == -EEXIST && file->build_id.size &&
	    (write_beneath(extraction->fd, cached, file) >= 0 || is_there_already(extraction, cached, file)))
		store_note(store, store_text(store, "%s has another %s, so this one is %s", extraction->directory, path,
					     cached));
	else
		store_note(store, store_text(store, "left out %s: %s", path,
					     r == -ENOTDIR   ? "a file or a symbolic link is in its way"
					     : r == -EBADMSG ? "it is damaged"
							     : strerror(-r)));
	return 0;
}

static int extract_image(const struct extraction *extraction, struct image *image, struct ptbuf_error *error)
{
	const struct elf_file *file = image_file_to_copy(image);
	if (!file)
		return 0;
	int r = extract_file(extraction, image_plain_path(image).text, file, error);

	const struct elf_file *debug_files[IMAGE_DEBUG_FILES];
	size_t count = image_debug_files(image, debug_files);
	for (size_t i = 0; r >= 0 && i < count; i++)
		if (debug_files[i] != file && debug_files[i]->build_id.size)
			r = extract_file(extraction, debug_file_path(&debug_files[i]->build_id).text, debug_files[i],
					 error);
	return r;
}

int spaces_extract(struct spaces *spaces, const char *directory, struct ptbuf_error *error)
{
	int r = spaces_read_to_end(spaces, error);
	if (r < 0)
		return r;
	if (mkdir(directory, ACCESSPERMS) < 0 && errno != EEXIST)
		return FAIL_ERRNO(error, "cannot make %s", directory);
	AUTO(closep) int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return FAIL_ERRNO(error, "cannot use %s", directory);

	struct extraction extraction = { spaces_store(spaces), directory, fd };
	const struct mapped_image *mapped;
	for (size_t i = 0; r >= 0 && (mapped = spaces_mapped_image(spaces, i)); i++)
		r = extract_image(&extraction, mapped->image, error);
	return r;
}
