/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/memory.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/system_call.h"
#include "ptsoft/translate/announce.h"
#include "ptsoft/translate/superblock.h"

#define STACK_GAP (128 * MIB) /* the least that the kernel keeps free for the main stack */
#define SHARED_SEGMENT_DEVICE UINT64_MAX

static bool is_known(uint64_t start, uint64_t end)
{
	const struct region *region = region_from(start);
	return region && region->start < end;
}

/* Takes the lock if the call is to be followed. Most are about data, and should not wait for each other. */
static bool lock_if_known(struct thread *thread, uint64_t start, uint64_t end, bool anyway)
{
	runtime_lock(thread);
	if (anyway || is_known(start, end))
		return true;
	runtime_unlock(thread);
	return false;
}

static void invalidate(uint64_t start, uint64_t end)
{
	for (const struct region *region = region_from(start); current_cache && region && region->start < end;
	     region = region_from(region->end))
		if (region->is_executable)
			cache_invalidate(current_cache, MAX(region->start, start), MIN(region->end, end));
}

/* With a region missing, its code would seem to fault. */
static void check(struct thread *thread, bool succeeded)
{
	if (!succeeded)
		thread->obstacle = SOFT_NO_MEMORY;
}

static void replace(struct thread *thread, struct region region)
{
	invalidate(region.start, region.end);
	check(thread, regions_put(region));
	if (region.is_executable && region.end > 1ULL << 47)
		thread->obstacle = SOFT_UNSUPPORTED_CODE;
}

static void describe_file(struct region *region, int fd, uint64_t offset)
{
	struct stat status = {};
	char magic[SELFMAG] = "";
	if (SYSCALL(SYS_fstat, fd, &status) < 0 || !S_ISREG(status.st_mode))
		return;
	region->place = (struct soft_place){ status.st_dev, status.st_ino, offset };
	SYSCALL(SYS_pread64, fd, magic, sizeof(magic), 0);
	/* A private mapping follows its file until it is written. That a library does not change is taken on trust. */
	region->is_shared |= memcmp(magic, ELFMAG, SELFMAG) != 0;
	region->is_pristine = !region_is_volatile(region);
}

long memory_map(struct thread *thread, uint64_t address, uint64_t size, int protection, int flags, int fd,
		uint64_t offset)
{
	struct region region = { .is_executable = protection & PROT_EXEC,
				 .is_writable = protection & PROT_WRITE,
				 .is_shared = (flags & MAP_TYPE) != MAP_PRIVATE };
	bool matters = region.is_executable || region.is_shared;
	if ((!matters && !(flags & MAP_FIXED)) || !lock_if_known(thread, address, address + size, matters))
		return SYSCALL(SYS_mmap, address, size, protection, flags, fd, offset);

	long r = SYSCALL(SYS_mmap, address, size, protection, flags, fd, offset);
	if (!is_error(r)) {
		region.start = r;
		region.end = r + PAGE_UP(size);
		if (region.is_executable && !(flags & MAP_ANONYMOUS))
			describe_file(&region, fd, offset);
		invalidate(region.start, region.end);
		if (region.is_pristine)
			announce_file(&thread->process->link, &region, fd);
		replace(thread, region);
	}
	runtime_unlock(thread);
	return r;
}

long memory_unmap(struct thread *thread, uint64_t address, uint64_t size)
{
	if (!lock_if_known(thread, address, address + size, false))
		return SYSCALL(SYS_munmap, address, size);
	long r = SYSCALL(SYS_munmap, address, size);
	uint64_t end = address + PAGE_UP(size);
	if (r == 0) {
		invalidate(address, end);
		for (const struct region *old = region_from(address); old && old->start < end;
		     old = region_from(old->end))
			if (old->announced_at)
				announce_unmap(&thread->process->link, MAX(old->start, address), MIN(old->end, end));
		check(thread, regions_remove(address, end));
	}
	runtime_unlock(thread);
	return r;
}

static bool changes_protection(uint64_t start, uint64_t end, int protection)
{
	for (const struct region *region = region_from(start); region && region->start < end;
	     region = region_from(region->end))
		if (!(protection & PROT_EXEC) || region->is_writable != !!(protection & PROT_WRITE))
			return true;
	return false;
}

long memory_protect(struct thread *thread, const struct registers *call)
{
	uint64_t start = call->rdi, end = start + PAGE_UP(call->rsi);
	int protection = call->rdx;
	if (!lock_if_known(thread, start, end, protection & PROT_EXEC))
		return make_system_call(call);
	long r = make_system_call(call);
	if (r == 0) {
		struct rlimit stack = {};
		if (protection & PROT_GROWSDOWN && SYSCALL(SYS_getrlimit, RLIMIT_STACK, &stack) == 0)
			start -= PAGE_DOWN(MIN(stack.rlim_cur, STACK_GAP));
		if (changes_protection(start, end, protection))
			invalidate(start, end);
		check(thread, regions_protect(start, end, protection));
	}
	runtime_unlock(thread);
	return r;
}

long memory_remap(struct thread *thread, const struct registers *call)
{
	uint64_t from = call->rdi, old_size = PAGE_UP(call->rsi);
	if (!lock_if_known(thread, from, from + MAX(old_size, 1), call->r10 & MREMAP_FIXED))
		return make_system_call(call);
	long r = make_system_call(call);
	if (!is_error(r)) {
		struct region region = {};
		if (is_known(from, from + 1)) {
			region = *region_from(from);
			region.place.offset += from - region.start;
		}
		region.is_pristine = false;
		region.start = r;
		region.end = r + PAGE_UP(call->rdx);
		invalidate(from, from + old_size);
		if (old_size && !(call->r10 & MREMAP_DONTUNMAP))
			check(thread, regions_remove(from, from + old_size));
		replace(thread, region);
	}
	runtime_unlock(thread);
	return r;
}

long memory_advise(struct thread *thread, const struct registers *call)
{
	uint64_t start = call->rdi, end = start + PAGE_UP(call->rsi);
	int advice = call->rdx;
	if ((advice != MADV_DONTNEED && advice != MADV_FREE) || !lock_if_known(thread, start, end, false))
		return make_system_call(call);
	long r = make_system_call(call);
	invalidate(start, end);
	runtime_unlock(thread);
	return r;
}

long memory_attach(struct thread *thread, const struct registers *call)
{
	struct shmid_ds segment = {};
	runtime_lock(thread);
	long r = make_system_call(call);
	if (!is_error(r) && SYSCALL(SYS_shmctl, call->rdi, IPC_STAT, &segment) == 0)
		replace(thread, (struct region){ .start = r,
						 .end = r + PAGE_UP(segment.shm_segsz),
						 .place = { SHARED_SEGMENT_DEVICE, (uint32_t)call->rdi + 1ULL, 0 },
						 .is_executable = call->rdx & SHM_EXEC,
						 .is_shared = true });
	runtime_unlock(thread);
	return r;
}

long memory_detach(struct thread *thread, const struct registers *call)
{
	runtime_lock(thread);
	long r = make_system_call(call);
	for (const struct region *region; r == 0 && !thread->obstacle && (region = region_from(call->rdi)) &&
					  region->place.device == SHARED_SEGMENT_DEVICE &&
					  region->start - region->place.offset == call->rdi;)
		replace(thread, (struct region){ .start = region->start, .end = region->end });
	runtime_unlock(thread);
	return r;
}

void memory_add_vdso(struct thread *thread, uint64_t address, uint64_t size)
{
	struct region region = { .start = address, .end = address + size, .is_executable = true, .is_pristine = true };
	runtime_lock(thread);
	announce_file(&thread->process->link, &region, -1);
	replace(thread, region);
	runtime_unlock(thread);
}

/* Only the list of mappings shows it, in its last line. Without that list, it is taken to be there. */
static bool kernel_has_vsyscall(void)
{
	static const char name[] = "[vsyscall]\n";
	char text[PAGE_BYTES];
	int fd = SYSCALL(SYS_open, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
	long size = 0;
	for (long more; (more = SYSCALL(SYS_read, fd, text, sizeof(text))) > 0;)
		size = more;
	SYSCALL(SYS_close, fd);
	return (size_t)size < strlen(name) || memcmp(text + size - strlen(name), name, strlen(name)) == 0;
}

void memory_add_vsyscall(void)
{
	if (kernel_has_vsyscall())
		regions_put((struct region){
			.start = VSYSCALL_PAGE, .end = VSYSCALL_PAGE + PAGE_BYTES, .is_executable = true });
}

void memory_distrust(struct thread *thread)
{
	runtime_lock(thread);
	if (regions_distrust())
		session_retire_cache();
	runtime_unlock(thread);
}
