/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/program.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/cleanup.h"
#include "base/macro.h"
#include "ptsoft/launch/environment.h"

/* libelf is not to be had here: this code is loaded into other people's programs. */
struct elf_file {
	const char *bytes;
	size_t size;
	const Elf64_Phdr *segments;
	size_t segment_count;
};

static const void *bytes_at(const struct elf_file *file, uint64_t offset, uint64_t size)
{
	return offset <= file->size && size <= file->size - offset ? file->bytes + offset : NULL;
}

static const Elf64_Phdr *find_segment(const struct elf_file *file, uint32_t type)
{
	for (size_t i = 0; i < file->segment_count; i++)
		if (file->segments[i].p_type == type)
			return &file->segments[i];
	return NULL;
}

static const Elf64_Phdr *find_loaded(const struct elf_file *file, uint64_t start, uint64_t size)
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

/* A sanitizer's runtime wants the address space to itself, and to be the first library. */
static bool names_a_sanitizer(const char *strings, size_t size)
{
	static const char *const marks[] = { "__asan_init", "__tsan_init", "__msan_init", "__lsan_init",
					     "libasan.so",  "libtsan.so",  "liblsan.so" };
	for (size_t i = 0; i < ARRAY_LENGTH(marks); i++)
		if (holds(strings, size, marks[i]))
			return true;
	return false;
}

static bool is_sanitized(const struct elf_file *file)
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

static bool examine_elf(struct elf_file *file, struct program *program)
{
	const Elf64_Ehdr *header = bytes_at(file, 0, sizeof(*header));
	if (!header || header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64) {
		program->obstacle = SOFT_NOT_X86_64;
		return true;
	}
	file->segment_count = header->e_phnum;
	file->segments = bytes_at(file, header->e_phoff, file->segment_count * sizeof(Elf64_Phdr));
	if (!file->segments || (header->e_type != ET_EXEC && header->e_type != ET_DYN)) {
		errno = ENOEXEC;
		return false;
	}

	const Elf64_Phdr *segment = find_segment(file, PT_INTERP);
	const char *loader = segment ? bytes_at(file, segment->p_offset, segment->p_filesz) : NULL;
	if (loader && memchr(loader, '\0', segment->p_filesz) && access(loader, X_OK) < 0)
		return false;
	if (is_sanitized(file)) {
		program->obstacle = SOFT_SANITIZED;
		return true;
	}
	program->takes_preload = loader && holds(loader, segment->p_filesz, "ld-linux-x86-64");
	if (find_loaded(file, TOOL_ADDRESS, 16 * MIB))
		program->obstacle = SOFT_ADDRESS_CLASH;
	return true;
}

static bool examine_binary(int fd, const struct stat *status, char *const envp[], struct program *program)
{
	const char *preloaded = environment_value(envp, "LD_PRELOAD");
	if (status->st_mode & (S_ISUID | S_ISGID) || fgetxattr(fd, "security.capability", NULL, 0) >= 0)
		program->obstacle = SOFT_PRIVILEGED;
	else if (preloaded && names_a_sanitizer(preloaded, strlen(preloaded)))
		program->obstacle = SOFT_SANITIZED;
	if (program->obstacle)
		return true;

	void *bytes = mmap(NULL, status->st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (bytes == MAP_FAILED)
		return false;
	bool runs = examine_elf(&(struct elf_file){ .bytes = bytes, .size = status->st_size }, program);
	munmap(bytes, status->st_size);
	return runs;
}

/* "#! INTERPRETER [ONE ARGUMENT]" */
static bool parse_script_line(struct script *script)
{
	char *end = strchrnul(script->line, '\n');
	while (end[-1] == ' ' || end[-1] == '\t')
		end--;
	*end = '\0';
	char *interpreter = script->line + 2 + strspn(script->line + 2, " \t");
	char *gap = interpreter + strcspn(interpreter, " \t");
	script->interpreter = interpreter;
	script->argument = *gap ? gap + strspn(gap, " \t") : NULL;
	*gap = '\0';
	return *interpreter;
}

static bool is_executable(const char *path, struct stat *ret_status)
{
	if (stat(path, ret_status) < 0)
		return false;
	errno = EACCES;
	return S_ISREG(ret_status->st_mode) && faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0;
}

bool program_examine(const char *file, char *const envp[], struct program *program)
{
	*program = (struct program){ .path = file };
	for (;;) {
		struct stat status;
		if (!is_executable(program->path, &status))
			return false;
		AUTO(closep) int fd = open(program->path, O_RDONLY | O_CLOEXEC);
		char start[SCRIPT_LINE_SIZE] = "";
		if (fd < 0 || read(fd, start, sizeof(start)) < 0) {
			program->obstacle = status.st_mode & (S_ISUID | S_ISGID) ? SOFT_PRIVILEGED : SOFT_UNREADABLE;
			return true;
		}
		if (memcmp(start, ELFMAG, SELFMAG) == 0)
			return examine_binary(fd, &status, envp, program);

		errno = ENOEXEC;
		if (memcmp(start, "#!", 2) != 0 || program->script_count == MAX_SCRIPT_DEPTH)
			return false;
		struct script *script = &program->scripts[program->script_count++];
		memcpy(script->line, start, sizeof(start));
		if (!parse_script_line(script))
			return false;
		program->path = script->interpreter;
	}
}

bool program_find(const char *name, char ret_path[PATH_MAX])
{
	const char *folders = getenv("PATH") ?: "/bin:/usr/bin";
	int failure = ENOENT;
	if (strchr(name, '/'))
		folders = "";
	for (const char *folder = folders; *name; folder++) {
		int length = (int)strcspn(folder, ":");
		struct stat status;
		if (snprintf(ret_path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", name) < PATH_MAX) {
			if (is_executable(ret_path, &status))
				return true;
			if (errno == EACCES)
				failure = EACCES;
		}
		folder += length;
		if (!*folder)
			break;
	}
	errno = failure;
	return false;
}
