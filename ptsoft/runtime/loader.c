/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/loader.h"

#include <string.h>

#include "ptsoft/launch/resolve.h"
#include "ptsoft/runtime/memory.h"

enum {
	MAX_SEGMENTS = 128
};

static bool map_segment(struct thread *thread, int fd, const Elf64_Phdr *segment, uint64_t bias)
{
	int protection = (segment->p_flags & PF_R ? PROT_READ : 0) | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
			 (segment->p_flags & PF_X ? PROT_EXEC : 0);
	uint64_t start = PAGE_DOWN(bias + segment->p_vaddr), file_end = bias + segment->p_vaddr + segment->p_filesz;
	uint64_t zero_start = segment->p_filesz ? PAGE_UP(file_end) : start;
	uint64_t end = PAGE_UP(bias + segment->p_vaddr + segment->p_memsz);
	if (zero_start > start && is_error(memory_map(thread, start, zero_start - start, protection,
						      MAP_PRIVATE | MAP_FIXED, fd, PAGE_DOWN(segment->p_offset))))
		return false;
	if (segment->p_memsz > segment->p_filesz && zero_start > file_end && protection & PROT_WRITE)
		memset((void *)file_end, 0, zero_start - file_end);
	return end <= zero_start || !is_error(memory_map(thread, zero_start, end - zero_start, protection | PROT_WRITE,
							 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

/* Finds room for the whole file, and sets its bias. */
static bool reserve(const Elf64_Ehdr *header, uint64_t alignment, struct loaded_file *file)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	uint64_t size = file->end - file->start, slack = alignment - PAGE_BYTES;
	if (header->e_type == ET_EXEC)
		return SYSCALL(SYS_mmap, file->start, size, PROT_NONE, flags | MAP_FIXED_NOREPLACE, -1, 0) ==
		       (long)file->start;

	uint64_t found = SYSCALL(SYS_mmap, 0, size + slack, PROT_NONE, flags, -1, 0);
	if (is_error(found))
		return false;
	file->bias = ALIGN_UP(found - file->start, alignment);
	file->start += file->bias;
	file->end += file->bias;
	if (slack) {
		SYSCALL(SYS_munmap, found, file->start - found);
		SYSCALL(SYS_munmap, file->end, found + size + slack - file->end);
	}
	return true;
}

bool load_file(struct thread *thread, int fd, struct loaded_file *ret)
{
	Elf64_Ehdr header = {};
	Elf64_Phdr segments[MAX_SEGMENTS];
	SYSCALL(SYS_pread64, fd, &header, sizeof(header), 0);
	long size = header.e_phnum * sizeof(*segments);
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > MAX_SEGMENTS ||
	    SYSCALL(SYS_pread64, fd, segments, size, header.e_phoff) != size)
		return false;

	*ret = (struct loaded_file){ .start = UINT64_MAX, .segment_count = header.e_phnum };
	uint64_t alignment = PAGE_BYTES;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		if (segment->p_type == PT_GNU_STACK)
			ret->wants_executable_stack = segment->p_flags & PF_X;
		if (segment->p_type == PT_INTERP &&
		    !program_read_interpreter(fd, segment, ret->interpreter, sizeof(ret->interpreter)))
			return false;
		if (segment->p_type != PT_LOAD)
			continue;
		ret->start = MIN(ret->start, PAGE_DOWN(segment->p_vaddr));
		ret->end = MAX(ret->end, PAGE_UP(segment->p_vaddr + segment->p_memsz));
		if (!(segment->p_align & (segment->p_align - 1)))
			alignment = MAX(alignment, segment->p_align);
		if (header.e_phoff - segment->p_offset < segment->p_filesz)
			ret->segment_headers = header.e_phoff - segment->p_offset + segment->p_vaddr;
	}
	if (ret->start >= ret->end || !reserve(&header, alignment, ret))
		return false;

	uint64_t mapped_end = ret->start;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		uint64_t start = PAGE_DOWN(ret->bias + segment->p_vaddr);
		if (start > mapped_end)
			SYSCALL(SYS_munmap, mapped_end, start - mapped_end);
		if (!map_segment(thread, fd, segment, ret->bias))
			return false;
		mapped_end = MAX(mapped_end, PAGE_UP(ret->bias + segment->p_vaddr + segment->p_memsz));
	}
	ret->entry = header.e_entry + ret->bias;
	ret->segment_headers += ret->bias;
	return true;
}

void load_vdso(struct thread *thread, uint64_t address)
{
	/* It is mapped whole, and its section headers are its last part. */
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)address;
	memory_add_vdso(thread, address, PAGE_UP(header->e_shoff + (uint64_t)header->e_shnum * header->e_shentsize));
}
