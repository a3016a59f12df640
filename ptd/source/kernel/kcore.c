/* SPDX-License-Identifier: MIT */
#include "ptd/source/kernel/kcore.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"

/* The headers are the kernel's own, so this is no parsing of a user's file. */
int kcore_open(struct kcore *ret)
{
	*ret = (struct kcore){ .fd = -1 };
	Elf64_Ehdr header;
	AUTO(closep) int fd = open("/proc/kcore", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	if (read(fd, &header, sizeof(header)) != sizeof(header))
		return -ENODATA; /* a container has put /dev/null in its place */
	if (!VEC_RESERVE(&ret->segments, header.e_phnum))
		return -ENOMEM;
	ssize_t size = header.e_phnum * sizeof(Elf64_Phdr);
	if (pread(fd, ret->segments.items, size, header.e_phoff) != size)
		return -ENODATA;
	ret->segments.count = header.e_phnum;
	ret->fd = TAKE_FD(fd);
	return 0;
}

void kcore_close(struct kcore *kcore)
{
	closep(&kcore->fd);
	VEC_FREE(&kcore->segments);
}

bool kcore_read(const struct kcore *kcore, uint64_t address, void *buffer, size_t size)
{
	VEC_FOREACH(segment, &kcore->segments) {
		uint64_t offset = address - segment->p_vaddr;
		if (segment->p_type == PT_LOAD && offset < segment->p_filesz && size <= segment->p_filesz - offset)
			return pread(kcore->fd, buffer, size, segment->p_offset + offset) == (ssize_t)size;
	}
	return false;
}
