/* SPDX-License-Identifier: MIT */
#include "ptd/recording/mapped_files.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/process.h"

#define VDSO_NAME "[vdso]"

enum {
	MAX_COPIED_BYTES = 256 * MIB, /* of all files together */
	MAX_AWAITED_COPY = 64 * MIB,  /* of one file, while its process waits */
	MAX_UNAWAITED_COPY = 4 * MIB, /* and while the rings go on filling */
};

/* Every 64-bit process has the same one as we do. */
static int copy_vdso(void)
{
	const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	if (!vdso)
		return -ENOENT;
	AUTO(closep) int fd = memfd_create("vdso", MFD_CLOEXEC);
	if (fd < 0 || write(fd, vdso, vdso->e_shoff + (size_t)vdso->e_shnum * vdso->e_shentsize) < 0)
		return -errno;
	return TAKE_FD(fd);
}

/* Tries /proc/PID/map_files, which cannot be a replaced file; then the path under the process's root; then under ours.
 */
static int open_mapped(const struct perf_record_mmap2 *mapping, const struct rights *rights)
{
	char in_root[PATH_MAX + sizeof(struct proc_path)];
	snprintf(in_root, sizeof(in_root), "/proc/%u/root%s", mapping->pid, mapping_path(mapping));
	struct proc_path by_address = proc_path(mapping->pid, "map_files/%" PRIx64 "-%" PRIx64, mapping->start,
						mapping->start + mapping->length);
	const char *const paths[] = { by_address.text, in_root, mapping_path(mapping) };
	int failure = -ENOENT;

	for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
		struct stat status;
		AUTO(closep) int fd = rights_open(rights, paths[i]);
		if (fd >= 0 && fstat(fd, &status) == 0 && (!mapping->inode || status.st_ino == mapping->inode))
			return TAKE_FD(fd);
		failure = fd < 0 ? fd : -ESTALE;
	}
	return failure;
}

static int open_file(const struct perf_record_mmap2 *mapping, int given_fd, const struct rights *rights)
{
	if (strcmp(mapping_path(mapping), VDSO_NAME) == 0)
		return copy_vdso();
	if (given_fd < 0)
		return open_mapped(mapping, rights);
	return is_readable_file(given_fd) ? fcntl(given_fd, F_DUPFD_CLOEXEC, 0) : -EACCES;
}

/* A file and its image take two descriptors. Half are left for all else, and users cannot take root's share. */
static bool has_room(const struct mapped_files *files, const struct rights *rights)
{
	return files->count < (unsigned)getdtablesize() / (rights->is_admin ? 4 : 8);
}

static int open_cache_file(const struct mapped_files *files)
{
	int fd = files->cache_folder < 0 ? -1 : openat(files->cache_folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	return fd >= 0 ? fd : memfd_create("image", MFD_CLOEXEC);
}

/* Package managers never write to a file in place. */
static bool is_packaged(const char *path)
{
	static const char *const folders[] = { "/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib/",
					       "/lib64/",  "/bin/",     "/sbin/" };
	for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
		if (strncmp(path, folders[i], strlen(folders[i])) == 0)
			return true;
	return false;
}

static bool is_worth_copying(const struct mapped_file *file, const struct mapped_file_request *request, uint64_t size)
{
	return request->mode != EMBED_NONE && file->path[0] == '/' && !is_packaged(file->path) &&
	       size <= (request->fd >= 0 ? MAX_AWAITED_COPY : MAX_UNAWAITED_COPY) &&
	       file->files->copied_bytes + size <= MAX_COPIED_BYTES;
}

static void drop_copy(struct mapped_file *file)
{
	if (file->copy_fd >= 0)
		file->files->copied_bytes -= file->first_version.size;
	closep(&file->copy_fd);
	file->copy_fd = -1;
}

/* Takes `fd` unless it cannot be read. */
static void read_version(struct mapped_file *file, const struct mapped_file_request *request, uint64_t size, int *fd)
{
	AUTO(closep) int copy_fd = is_worth_copying(file, request, size) ? open_cache_file(file->files) : -1;
	if (copy_fd >= 0 && file_version_read(*fd, copy_fd, &file->version) == 0) {
		file->files->copied_bytes += file->version.size;
		file->copy_fd = TAKE_FD(copy_fd);
	} else if (file_version_read(*fd, -1, &file->version) < 0) {
		return;
	}
	file->first_version = file->version;
	file->fd = TAKE_FD(*fd);
}

/* With no process waiting, the file may have been written to between the mapping and now. */
static bool is_too_late(const struct mapped_file_request *request, int fd)
{
	return request->fd < 0 && request->mapped_at && mapping_path(request->mapping)[0] == '/' &&
	       file_changed_since(fd, request->mapped_at);
}

static struct mapped_file *new_file(struct mapped_files *files, const struct mapped_file_request *request)
{
	const char *path = mapping_path(request->mapping);
	struct mapped_file *file = calloc(1, sizeof(*file) + strlen(path) + 1);
	if (!file)
		return NULL;
	memcpy(file->path, path, strlen(path) + 1);
	if (strcmp(path, VDSO_NAME) != 0)
		file->identity =
			(struct file_identity){ .mapped_inode = request->mapping->inode, .mode = request->mode };
	file->files = files;
	file->references = 1;
	file->image_id = ++files->last_image_id;
	file->fd = file->copy_fd = file->image_fd = -1;
	pthread_mutex_init(&file->image_lock, NULL);
	files->count++;
	return file;
}

static void remove_from_table(struct mapped_file *file)
{
	if (TAKE_AND_SET(file->is_in_table, false))
		HASH_DEL(file->files->table, file);
}

DEFINE_CLEANUP(struct mapped_file *, mapped_file_unref)

struct mapped_file *mapped_files_hold(struct mapped_files *files, const struct mapped_file_request *request)
{
	struct stat status = { 0 };
	AUTO(closep) int fd = request->is_gone ? -ESTALE : open_file(request->mapping, request->fd, request->rights);
	if (fd < 0 && fd != -ESTALE) {
		errno = -fd;
		return NULL;
	}
	AUTO(mapped_file_unrefp) struct mapped_file *file = new_file(files, request);
	if (!file)
		return NULL;

	/* All that are gone under one name share an entry, whose device and inode are 0. */
	bool is_vdso = strcmp(file->path, VDSO_NAME) == 0;
	bool is_gone = fd < 0 || fstat(fd, &status) < 0 || is_too_late(request, fd);
	if (!is_gone && !is_vdso) {
		file->identity.device = status.st_dev;
		file->identity.inode = status.st_ino;
	}
	size_t key_size = sizeof(file->identity) + strlen(file->path);
	struct mapped_file *known;
	HASH_FIND(hh, files->table, &file->identity, key_size, known);
	if (known && (is_gone || is_vdso || file_version_is_current(&known->version, fd)))
		return mapped_file_ref(known);
	if (known)
		remove_from_table(known);

	if (!has_room(files, request->rights)) {
		errno = EMFILE;
		return NULL;
	}
	if (!is_gone)
		read_version(file, request, status.st_size, &fd);
	if (file->fd >= 0 && is_too_late(request, file->fd)) {
		drop_copy(file);
		close(TAKE_FD(file->fd));
		return TAKE(file);
	}
	HASH_ADD_KEYPTR(hh, files->table, &file->identity, key_size, file);
	file->is_in_table = file->hh.tbl;
	return TAKE(file);
}

struct mapped_file *mapped_file_ref(struct mapped_file *file)
{
	if (file)
		file->references++;
	return file;
}

void mapped_file_unref(struct mapped_file *file)
{
	if (!file || --file->references > 0)
		return;
	remove_from_table(file);
	file->files->count--;
	drop_copy(file);
	closep(&file->fd);
	closep(&file->image_fd);
	pthread_mutex_destroy(&file->image_lock);
	free(file);
}

static int compress_image(struct mapped_file *file, struct ptbuf_error *error)
{
	const struct mapped_files *files = file->files;
	AUTO(closep) int fd = open_cache_file(files);
	char id[24], mode[24];

	if (fd < 0)
		return FAIL_ERRNO(error, "cannot store its code");

	snprintf(id, sizeof(id), "%" PRIu64, file->image_id);
	snprintf(mode, sizeof(mode), "%" PRIu64, file->identity.mode);
	struct file_version version = file->first_version;
	int input = file->copy_fd >= 0 ? file->copy_fd : file->fd;
	int r = helper_run(&files->helper, &(struct helper_call){ { "embed", id, mode }, input, fd, -1 }, error);

	if (r == 0 && input == file->fd && !file_version_is_current(&version, file->fd))
		return FAIL(error, -ESTALE, "it changed while it was being read");
	if (r == 0) {
		file->image_fd = TAKE_FD(fd);
		drop_copy(file);
	}
	return r;
}

/* The helper is not trusted to write anything but image records. */
static int copy_records(int fd, struct trace_writer *writer, struct ptbuf_error *error)
{
	union {
		struct trace_record record;
		uint8_t bytes[TRACE_RECORD_MAX];
	} buffer;
	const struct trace_record *record = &buffer.record;
	ssize_t size;

	for (off_t offset = 0; (size = pread(fd, &buffer, sizeof(buffer), offset)) != 0;
	     offset += record->header.size) {
		if (size < (ssize_t)sizeof(*record) || record->header.type != PERF_RECORD_HEADER_EVENT_TYPE ||
		    record->header.size < sizeof(*record) || record->header.size > size || record->header.size % 8 ||
		    (record->kind != TRACE_RECORD_IMAGE && record->kind != TRACE_RECORD_IMAGE_RANGE))
			return FAIL(error, -EBADMSG, "its stored code is damaged");
		int r = trace_writer_records(writer, record, record->header.size, error);
		if (r < 0)
			return r;
	}
	return 0;
}

/* An image without contents, so that a reader does not take those of another file that had the same name and inode. */
static void embed_nothing(const struct mapped_file *file, bool was_overwritten, struct trace_writer *writer)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	struct trace_record_image image = { .image_id = file->image_id,
					    .flags = was_overwritten ? TRACE_IMAGE_OVERWRITTEN : 0 };
	if (trace_records_add_private(&records, TRACE_RECORD_IMAGE, &image, sizeof(image), NULL, 0) == 0)
		(void)trace_writer_records(writer, records.bytes.items, records.bytes.count, NULL);
}

int mapped_file_embed(struct mapped_file *file, struct trace_writer *writer, struct ptbuf_error *error)
{
	pthread_mutex_lock(&file->image_lock);
	int r = file->fd < 0 ? -ESTALE : file->image_fd < 0 ? compress_image(file, error) : 0;
	pthread_mutex_unlock(&file->image_lock);
	r = r ?: copy_records(file->image_fd, writer, error);
	if (r == 0)
		return 0;

	/* A reader will now take the file at that path, unless told that it has changed. */
	struct file_version version = file->first_version;
	bool was_overwritten = file->fd < 0 || !file_version_is_current(&version, file->fd);
	embed_nothing(file, was_overwritten, writer);
	return was_overwritten ? FAIL(error, -ESTALE, "it has been replaced") : r;
}

int mapped_file_add_name(const struct mapped_file *file, struct trace_records *records)
{
	struct trace_record_image_name name = { file->image_id, file->identity.mapped_inode };
	return trace_records_add_private(records, TRACE_RECORD_IMAGE_NAME, &name, sizeof(name), file->path,
					 strlen(file->path) + 1);
}
