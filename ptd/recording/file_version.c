/* SPDX-License-Identifier: MIT */
#include "ptd/recording/file_version.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macro.h"
#include "tracefile/crc32c.h"

#define COARSEST_FILE_TIME_NS (2 * NS_PER_S)

enum {
	HEAD_BYTES = 4 * KIB,
	BUFFER_BYTES = 64 * KIB,
};

static uint64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

/* A write through a mapping of a memfd, which has no links, changes none of its times. */
static uint64_t settled_time(const struct stat *status)
{
	uint64_t changed = nanoseconds(status->st_ctim);
	return status->st_nlink && changed + COARSEST_FILE_TIME_NS < clock_ns(CLOCK_REALTIME) ? changed : 0;
}

static int read_checksum(int fd, uint64_t size, int copy_fd, uint32_t *ret)
{
	uint8_t buffer[BUFFER_BYTES];
	uint32_t checksum = 0;
	for (uint64_t offset = 0; offset < size;) {
		ssize_t step = pread(fd, buffer, MIN(size - offset, sizeof(buffer)), offset);
		if (step <= 0)
			return step < 0 ? -errno : -ESTALE;
		if (copy_fd >= 0 && write(copy_fd, buffer, step) != step)
			return -ENOSPC;
		checksum = crc32c(checksum, buffer, step);
		offset += step;
	}
	*ret = checksum;
	return 0;
}

int file_version_read(int fd, int copy_fd, struct file_version *ret)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return -errno;
	*ret = (struct file_version){ .size = status.st_size,
				      .modified = nanoseconds(status.st_mtim),
				      .changed = nanoseconds(status.st_ctim),
				      .checked_size = copy_fd >= 0 ? status.st_size : MIN(status.st_size, HEAD_BYTES),
				      .settled_at = settled_time(&status) };
	int r = read_checksum(fd, ret->checked_size, copy_fd, &ret->checksum);
	ret->read_at = clock_ns(CLOCK_REALTIME);
	return r;
}

bool file_version_is_current(struct file_version *version, int fd)
{
	struct stat status;
	if (fstat(fd, &status) < 0 || (uint64_t)status.st_size != version->size ||
	    nanoseconds(status.st_mtim) != version->modified)
		return false;
	uint64_t settled_at = settled_time(&status);
	if (settled_at && settled_at == version->settled_at)
		return true;

	uint32_t checksum = 0;
	if (read_checksum(fd, version->checked_size, -1, &checksum) < 0 || checksum != version->checksum)
		return false;
	version->settled_at = settled_at;
	return true;
}

/*
 * `cp -p` sets the time of modification back, and so only the change time shows it. Deleting a file moves that too,
 * and leaves the contents. A time in the future is another machine's, and shows nothing.
 */
bool file_changed_since(int fd, uint64_t time)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return true;
	uint64_t changed = nanoseconds(status.st_ctim);
	return changed > time && changed <= clock_ns(CLOCK_REALTIME) &&
	       (status.st_nlink || nanoseconds(status.st_mtim) > time);
}

bool file_version_is_doubtful(const struct file_version *version, uint64_t time)
{
	struct timespec tick = { 0 };
	clock_getres(CLOCK_REALTIME_COARSE, &tick);
	return time < version->read_at && version->changed <= version->read_at &&
	       time < version->changed + 2 * nanoseconds(tick);
}
