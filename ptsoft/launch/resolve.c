/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/resolve.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ptsoft/freestanding/syscall.h"

static int check_access(const char *path, struct stat *status)
{
	int r = SYSCALL(SYS_stat, path, status);
	if (r < 0 || !S_ISREG(status->st_mode))
		return r ?: -EACCES;
	/* The older call goes by the real user, where an exec goes by the effective one. */
	if (SYSCALL(SYS_getuid) == SYSCALL(SYS_geteuid) && SYSCALL(SYS_getgid) == SYSCALL(SYS_getegid))
		return SYSCALL(SYS_access, path, X_OK);
	return SYSCALL(SYS_faccessat2, AT_FDCWD, path, X_OK, AT_EACCESS);
}

int program_check_access(const char *path)
{
	return check_access(path, &(struct stat){});
}

bool program_read_segment(int fd, const Elf64_Ehdr *header, size_t index, Elf64_Phdr *ret)
{
	return SYSCALL(SYS_pread64, fd, ret, sizeof(*ret), header->e_phoff + index * sizeof(*ret)) == sizeof(*ret);
}

bool program_read_interpreter(int fd, const Elf64_Phdr *segment, char *ret_path, size_t size)
{
	return segment->p_filesz > 1 && segment->p_filesz <= size &&
	       SYSCALL(SYS_pread64, fd, ret_path, segment->p_filesz, segment->p_offset) == (long)segment->p_filesz &&
	       !ret_path[segment->p_filesz - 1];
}

static int examine_elf(int fd, const Elf64_Ehdr *header, struct program *program)
{
	if (header->e_machine == EM_386 ||
	    (header->e_machine == EM_X86_64 && header->e_ident[EI_CLASS] == ELFCLASS32)) {
		program->obstacle = SOFT_NOT_X86_64;
		return 0;
	}
	if (header->e_machine != EM_X86_64 || (header->e_type != ET_EXEC && header->e_type != ET_DYN) ||
	    header->e_phentsize != sizeof(Elf64_Phdr) || !header->e_phnum)
		return -ENOEXEC;

	for (size_t i = 0; i < header->e_phnum; i++) {
		Elf64_Phdr segment = {};
		char path[PATH_MAX];
		if (!program_read_segment(fd, header, i, &segment))
			return -ENOEXEC;
		if (segment.p_type == PT_INTERP)
			return program_read_interpreter(fd, &segment, path, sizeof(path)) ? program_check_access(path)
											  : -ENOEXEC;
	}
	return 0;
}

static bool is_blank(char c)
{
	return c == ' ' || c == '\t';
}

/* "#! INTERPRETER [ONE ARGUMENT]" */
static bool parse_script_line(struct script *script)
{
	char *at = script->line + 2, *end = at;
	while (*end && *end != '\n')
		end++;
	while (is_blank(end[-1]))
		end--;
	*end = '\0';
	while (is_blank(*at))
		at++;
	script->interpreter = at;
	while (*at && !is_blank(*at))
		at++;
	while (is_blank(*at))
		*at++ = '\0';
	script->argument = *at ? at : NULL;
	return *script->interpreter;
}

static bool is_privileged(const char *path, const struct stat *status)
{
	return status->st_mode & (S_ISUID | S_ISGID) || SYSCALL(SYS_getxattr, path, "security.capability") >= 0;
}

int program_resolve(const char *file, struct program *program)
{
	*program = (struct program){ .path = file };
	for (;;) {
		struct stat status = {};
		union {
			Elf64_Ehdr header;
			char bytes[SCRIPT_LINE_SIZE];
		} start = {};
		int r = check_access(program->path, &status);
		if (r < 0)
			return r;
		int fd = SYSCALL(SYS_open, program->path, O_RDONLY | O_CLOEXEC);
		if (fd < 0 || SYSCALL(SYS_read, fd, &start, sizeof(start)) < 0)
			program->obstacle = SOFT_UNREADABLE;
		bool is_elf = memcmp(start.bytes, ELFMAG, SELFMAG) == 0;
		if (is_elf)
			r = examine_elf(fd, &start.header, program);
		if (fd >= 0)
			SYSCALL(SYS_close, fd);
		if (is_elf || program->obstacle) {
			if (is_privileged(program->path, &status))
				program->obstacle = SOFT_PRIVILEGED;
			return r;
		}

		if (memcmp(start.bytes, "#!", 2) != 0 || program->script_count == MAX_SCRIPT_DEPTH)
			return -ENOEXEC;
		struct script *script = &program->scripts[program->script_count++];
		memcpy(script->line, start.bytes, sizeof(start.bytes));
		if (!parse_script_line(script))
			return -ENOEXEC;
		program->path = script->interpreter;
	}
}
