/* SPDX-License-Identifier: MIT */
#include "ptd/session/files.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "ptd/process.h"

#define VDSO_NAME "[vdso]"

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

/* The mapping itself is surest. If the process is gone or that is not allowed, its root, and then ours. */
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
static bool has_room(const struct files *files, const struct rights *rights)
{
	return HASH_COUNT(files->table) < (unsigned)getdtablesize() / (rights->is_admin ? 4 : 8);
}

struct mapped_file *files_hold(struct files *files, const struct perf_record_mmap2 *mapping, int given_fd,
			       const struct rights *rights, enum embed_mode mode)
{
	const char *path = mapping_path(mapping);
	struct stat status;
	AUTO(closep) int fd = open_file(mapping, given_fd, rights);
	if (fd < 0)
		errno = -fd;
	if (fd < 0 || fstat(fd, &status) < 0)
		return NULL;

	AUTO(freep) struct mapped_file *file = calloc(1, sizeof(*file) + strlen(path) + 1);
	if (!file)
		return NULL;
	memcpy(file->path, path, strlen(path) + 1);
	if (strcmp(path, VDSO_NAME) != 0) {
		uint64_t modified = status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec;
		file->identity = (struct file_identity){ status.st_dev, status.st_ino,  status.st_size,
							 modified,      mapping->inode, mode };
	}

	size_t key_size = sizeof(file->identity) + strlen(path);
	struct mapped_file *known;
	HASH_FIND(hh, files->table, &file->identity, key_size, known);
	if (known)
		return mapped_file_ref(known);
	if (!has_room(files, rights)) {
		errno = EMFILE;
		return NULL;
	}
	HASH_ADD_KEYPTR(hh, files->table, &file->identity, key_size, file);
	if (!file->hh.tbl)
		return NULL;

	file->files = files;
	file->image_id = ++files->last_image_id;
	file->fd = TAKE_FD(fd);
	file->image_fd = -1;
	pthread_mutex_init(&file->image_lock, NULL);
	return mapped_file_ref(TAKE(file));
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
	HASH_DEL(file->files->table, file);
	closep(&file->fd);
	closep(&file->image_fd);
	pthread_mutex_destroy(&file->image_lock);
	free(file);
}

static int compress_image(struct mapped_file *file, struct ptbuf_error *error)
{
	const struct files *files = file->files;
	AUTO(closep) int fd = -1;
	char id[24], mode[24];

	if (files->cache_folder >= 0)
		fd = openat(files->cache_folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		fd = memfd_create("image", MFD_CLOEXEC);
	if (fd < 0)
		return FAIL_ERRNO(error, "cannot store its code");

	snprintf(id, sizeof(id), "%" PRIu64, file->image_id);
	snprintf(mode, sizeof(mode), "%" PRIu64, file->identity.mode);
	int r = helper_run(&files->helper, &(struct helper_call){ { "embed", id, mode }, file->fd, fd, -1 }, error);
	if (r == 0)
		file->image_fd = TAKE_FD(fd);
	return r;
}

/* The helper is not trusted to write anything but image records. Returns how many there were. */
static int copy_records(int fd, struct trace_writer *writer, struct ptbuf_error *error)
{
	union {
		struct trace_record record;
		uint8_t bytes[TRACE_RECORD_MAX];
	} buffer;
	const struct trace_record *record = &buffer.record;
	int count = 0;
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
		count++;
	}
	return count;
}

int mapped_file_embed(struct mapped_file *file, struct trace_writer *writer, struct ptbuf_error *error)
{
	pthread_mutex_lock(&file->image_lock);
	int r = file->image_fd < 0 ? compress_image(file, error) : 0;
	pthread_mutex_unlock(&file->image_lock);
	if (r == 0)
		r = copy_records(file->image_fd, writer, error);
	if (r <= 0)
		return r;

	AUTO(trace_records_free) struct trace_records records = { 0 };
	struct trace_record_image_name name = { file->image_id, file->identity.mapped_inode };
	if (trace_records_add_private(&records, TRACE_RECORD_IMAGE_NAME, &name, sizeof(name), file->path,
				      strlen(file->path) + 1) < 0)
		return FAIL_NO_MEMORY(error);
	return trace_writer_records(writer, records.bytes.items, records.bytes.count, error);
}
