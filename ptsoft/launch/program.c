/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/program.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/macro.h"
#include "ptsoft/launch/environment.h"

/* libelf is not to be had here: this code is loaded into other people's programs. */
struct program_file {
	const char *bytes;
	size_t size;
	const Elf64_Phdr *segments;
	size_t segment_count;
};

static const void *bytes_at(const struct program_file *file, uint64_t offset, uint64_t size)
{
	return offset <= file->size && size <= file->size - offset ? file->bytes + offset : NULL;
}

static const Elf64_Phdr *find_segment(const struct program_file *file, uint32_t type)
{
	for (size_t i = 0; i < file->segment_count; i++)
		if (file->segments[i].p_type == type)
			return &file->segments[i];
	return NULL;
}

static const Elf64_Phdr *find_loaded(const struct program_file *file, uint64_t start, uint64_t size)
{
	for (size_t i = 0; i < file->segment_count; i++) {
		const Elf64_Phdr *segment = &file->segments[i];
		if (segment->p_type == PT_LOAD &&
		    (start - segment->p_vaddr < segment->p_memsz || segment->p_vaddr - start < size))
			return segment;
	}
	return NULL;
}

static bool holds(const char *bytes, size_t size, const char *text)
{
	return bytes && memmem(bytes, size, text, strlen(text));
}

/* A sanitizer's runtime insists on being the first library. */
static bool names_a_sanitizer(const char *strings, size_t size)
{
	static const char *const marks[] = { "__asan_init", "__tsan_init", "__msan_init", "__lsan_init",
					     "libasan.so",  "libtsan.so",  "liblsan.so" };
	for (size_t i = 0; i < ARRAY_LENGTH(marks); i++)
		if (holds(strings, size, marks[i]))
			return true;
	return false;
}

static bool is_sanitized(const struct program_file *file)
{
	const Elf64_Phdr *segment = find_segment(file, PT_DYNAMIC);
	const Elf64_Dyn *entries = segment ? bytes_at(file, segment->p_offset, segment->p_filesz) : NULL;
	uint64_t address = 0;
	uint64_t size = 0;
	for (size_t i = 0; entries && i < segment->p_filesz / sizeof(*entries); i++) {
		if (entries[i].d_tag == DT_STRTAB)
			address = entries[i].d_un.d_ptr;
		if (entries[i].d_tag == DT_STRSZ)
			size = entries[i].d_un.d_val;
	}
	segment = find_loaded(file, address, 1);
	return segment && names_a_sanitizer(bytes_at(file, address - segment->p_vaddr + segment->p_offset, size), size);
}

static bool takes_preload(struct program_file *file)
{
	const Elf64_Ehdr *header = bytes_at(file, 0, sizeof(*header));
	file->segment_count = header ? header->e_phnum : 0;
	file->segments = header ? bytes_at(file, header->e_phoff, file->segment_count * sizeof(Elf64_Phdr)) : NULL;
	const Elf64_Phdr *segment = file->segments ? find_segment(file, PT_INTERP) : NULL;
	return segment && !is_sanitized(file) &&
	       holds(bytes_at(file, segment->p_offset, segment->p_filesz), segment->p_filesz, "ld-linux-x86-64");
}

static bool file_takes_preload(const char *path)
{
	AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	off_t size = lseek(fd, 0, SEEK_END); /* fstat() would need glibc 2.33 */
	void *bytes = size < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (bytes == MAP_FAILED)
		return false;
	bool takes_it = takes_preload(&(struct program_file){ .bytes = bytes, .size = size });
	munmap(bytes, size);
	return takes_it;
}

bool program_takes_preload(const struct program *program, char *const envp[])
{
	const char *preloaded = environment_value(envp, "LD_PRELOAD");
	return !program->obstacle && !(preloaded && names_a_sanitizer(preloaded, strlen(preloaded))) &&
	       file_takes_preload(program->path);
}

bool program_examine(const char *file, struct program *program)
{
	errno = -program_resolve(file, program);
	return !errno;
}

bool program_find(const char *name, char ret_path[PATH_MAX])
{
	const char *folders = getenv("PATH") ?: "/bin:/usr/bin";
	int failure = ENOENT;
	if (strchr(name, '/'))
		folders = "";
	for (const char *folder = folders; *name; folder++) {
		int length = (int)strcspn(folder, ":");
		if (snprintf(ret_path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", name) < PATH_MAX) {
			int r = program_check_access(ret_path);
			if (r == 0)
				return true;
			if (r == -EACCES)
				failure = EACCES;
		}
		folder += length;
		if (!*folder)
			break;
	}
	errno = failure;
	return false;
}
