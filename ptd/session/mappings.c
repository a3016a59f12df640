/* SPDX-License-Identifier: MIT */
#include "ptd/session/mappings.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/process.h"
#include "ptd/session/session.h"

/* From the sideband's clock to nanoseconds since 1970. Both have 0 for unknown. */
static uint64_t real_time(struct session *session, uint64_t time)
{
	uint64_t now = session_now(session);
	return time && now ? clock_ns(CLOCK_REALTIME) - (now - MIN(time, now)) : 0;
}

static struct mapped_file *hold(struct session *session, struct mapped_file_request request)
{
	request.rights = &session->rights;
	request.mode = session->settings.embed;
	struct mapped_file *file;
	while (!(file = mapped_files_hold(&session->manager->files, &request)) && errno == EMFILE &&
	       session->sideband.oldest)
		sideband_store_shorten(&session->sideband);
	if (!file && session->settings.embed != EMBED_NONE)
		sink_notice(&session->sink, "%s is not embedded: %s", mapping_path(request.mapping), strerror(errno));
	return file;
}

struct mapped_file *session_hold_gone_file(struct session *session, const struct perf_record_mmap2 *mapping)
{
	return hold(session, (struct mapped_file_request){ .mapping = mapping, .fd = -1, .is_gone = true });
}

static bool is_still_mapped(const struct perf_record_mmap2 *mapping)
{
	char path[PATH_MAX];
	struct proc_path link = proc_path(mapping->pid, "map_files/%" PRIx64 "-%" PRIx64, mapping->start,
					  mapping->start + mapping->length);
	size_t length = strlen(mapping_path(mapping));
	return readlink(link.text, path, sizeof(path)) >= (ssize_t)length &&
	       memcmp(path, mapping_path(mapping), length) == 0;
}

/* The process's last mapping of the same file at the same address, or NULL. */
static const struct stored_record *find_earlier(const struct session *session, const struct perf_record_mmap2 *mapping,
						const struct mapped_file *file)
{
	const struct traced_process *process = sideband_store_find(&session->sideband, mapping->pid);
	for (size_t i = process ? process->mappings.entries.count : 0; i-- > 0;) {
		const struct stored_record *entry = process->mappings.entries.items[i];
		if (entry->pid == process->pid && entry->file == file &&
		    ((const struct perf_record_mmap2 *)entry->words)->start == mapping->start)
			return entry;
	}
	return NULL;
}

struct mapped_file *session_hold_file(struct session *session, const struct perf_record_mmap2 *mapping, int fd,
				      const struct stored_record **ret_doubted)
{
	const char *path = mapping_path(mapping);
	bool is_file = fd >= 0 || (path[0] == '/' && path[1] != '/'); /* perf calls anonymous memory "//anon" */
	if (!(mapping->prot & PROT_EXEC) || (!is_file && strcmp(path, "[vdso]") != 0))
		return NULL;

	uint64_t mapped_at = real_time(session, sample_id_of(&mapping->header)->time);
	struct mapped_file *file =
		hold(session, (struct mapped_file_request){ .mapping = mapping, .fd = fd, .mapped_at = mapped_at });
	if (!file || file->fd < 0 || !is_file || fd >= 0 || !mapped_at || mapped_at > file->version.read_at)
		return file;

	/*
	 * Nothing made the process wait, and times cannot tell whether a file that was written within a tick of a
	 * mapping was written before it. It was if the mapping lasted until the file had been read.
	 */
	const struct stored_record *earlier = find_earlier(session, mapping, file);
	if (earlier && earlier->time && file_version_is_doubtful(&file->version, real_time(session, earlier->time)))
		*ret_doubted = earlier;
	if (!file_version_is_doubtful(&file->version, mapped_at) || is_still_mapped(mapping))
		return file;
	mapped_file_unref(file);
	return session_hold_gone_file(session, mapping);
}
