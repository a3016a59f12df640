/* SPDX-License-Identifier: MIT */
/* Takes in what a source says about its processes, for the history and for the traces being written. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "ptd/process.h"
#include "ptd/session/recording.h"
#include "ptd/session/session.h"
#include "ptd/trigger/probe.h"

DEFINE_CLEANUP(DIR *, closedir)

/* The size of what comes before the name in the records that are kept, and 0 for the others. */
static size_t kept_size(uint32_t type)
{
	switch (type) {
	case PERF_RECORD_MMAP2:
		return sizeof(struct perf_record_mmap2);
	case PERF_RECORD_COMM:
		return sizeof(struct perf_record_comm);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return sizeof(struct perf_record_task);
	default:
		return 0;
	}
}

static bool is_well_formed(const struct perf_event_header *record)
{
	size_t fixed = kept_size(record->type) ?: sizeof(*record);
	if (record->type >= PERF_RECORD_HEADER_ATTR || record->size % 8 ||
	    record->size < fixed + sizeof(struct trace_sample_id))
		return false;
	bool has_name = record->type == PERF_RECORD_MMAP2 || record->type == PERF_RECORD_COMM;
	return !has_name ||
	       memchr((const uint8_t *)record + fixed, '\0', record->size - fixed - sizeof(struct trace_sample_id));
}

static struct mapped_file *hold_file(struct session *session, const struct perf_record_mmap2 *mapping, int fd)
{
	const char *path = mapping_path(mapping);
	bool is_file = path[0] == '/' && path[1] != '/'; /* perf calls anonymous memory "//anon" */
	if (!(mapping->prot & PROT_EXEC) || (!is_file && strcmp(path, "[vdso]") != 0))
		return NULL;

	struct mapped_file *file =
		files_hold(&session->daemon->files, mapping, fd, &session->rights, session->settings.embed);
	if (!file && session->settings.embed != EMBED_NONE)
		sink_notice(session, "%s is not embedded: %s", path,
			    errno == ESTALE ? "it has been replaced" : strerror(errno));
	return file;
}

static void take_record(struct session *session, const struct perf_event_header *original, int fd)
{
	uint64_t words[UINT16_MAX / sizeof(uint64_t)];
	if (!is_well_formed(original))
		return;
	struct perf_event_header *record = memcpy(words, original, original->size);
	if (record->type != PERF_RECORD_SAMPLE)
		sample_id_of(record)->id = 1;

	struct mapped_file *file = record->type == PERF_RECORD_MMAP2 ? hold_file(session, (void *)record, fd) : NULL;
	if (kept_size(record->type))
		history_add(&session->history, record, file);
	else if (session->snapshot)
		batch_add_record(session->snapshot, record);
	recordings_add(session, record, file);
	mapped_file_unref(file);

	if (session->probe_watcher)
		probe_watcher_sideband(session->probe_watcher, record);
	if (file && session->unit[0]) {
		const struct traced_process *process = history_find(&session->history, sample_id_of(record)->pid);
		if (process && process->is_first)
			session_arm_probes_soon(session);
	}
}

void sink_sideband(struct session *session, const struct perf_event_header *record)
{
	take_record(session, record, -1);
}

void sink_mapping(struct session *session, const struct perf_record_mmap2 *record, int fd)
{
	take_record(session, &record->header, fd);
}

void session_keep(struct session *session, enum trace_record_kind kind, const void *body, size_t body_size,
		  const void *tail, size_t tail_size)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	if (trace_records_add_private(&records, kind, body, body_size, tail, tail_size) < 0) {
		session->history.is_incomplete = true;
		return;
	}
	const struct perf_event_header *record = (const void *)records.bytes.items;
	history_add(&session->history, record, NULL);
	recordings_add(session, record, NULL);
}

void sink_jit(struct session *session, const struct trace_record_jit *jit, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size; done += TRACE_RANGE_MAX) {
		struct trace_record_jit part = *jit;
		part.address += done;
		session_keep(session, TRACE_RECORD_JIT, &part, sizeof(part), (const uint8_t *)bytes + done,
			     MIN(size - done, TRACE_RANGE_MAX));
	}
}

void sink_filter(struct session *session, const struct trace_record_filter *filter)
{
	session_keep(session, TRACE_RECORD_FILTER, filter, sizeof(*filter), NULL, 0);
}

void sink_untraced(struct session *session, pid_t pid, const char *path, const char *reason)
{
	struct trace_record_untraced untraced = { .time = session_now(session), .pid = pid };
	char tail[2 * PATH_MAX + 2];
	int length = snprintf(tail, sizeof(tail), "%.*s%c%.*s", PATH_MAX, path, '\0', PATH_MAX, reason);

	session_keep(session, TRACE_RECORD_UNTRACED, &untraced, sizeof(untraced), tail, length + 1);
	sink_notice(session, "%s runs untraced: %s", path, reason);
}

static void synthesize(struct session *session, const void *body, size_t size, const char *name,
		       const struct trace_sample_id *id)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	if (trace_records_add_sideband(&records, body, size, name, id) == 0)
		sink_sideband(session, (const void *)records.bytes.items);
}

static void read_threads(struct session *session, struct trace_sample_id id)
{
	AUTO(closedirp) DIR *threads = opendir(proc_path(id.pid, "task").text);
	char name[64];

	for (const struct dirent *entry; threads && (entry = readdir(threads));) {
		id.tid = strtoul(entry->d_name, NULL, 10);
		if (!id.tid || !read_text(proc_path(id.pid, "task/%u/comm", id.tid).text, name, sizeof(name)) ||
		    !name[0])
			continue;
		name[strlen(name) - 1] = '\0';
		struct perf_record_comm comm = { .header.type = PERF_RECORD_COMM, .pid = id.pid, .tid = id.tid };
		synthesize(session, &comm, sizeof(comm), name, &id);
	}
}

static void read_mappings(struct session *session, struct trace_sample_id id)
{
	AUTO(fclosep) FILE *maps = fopen(proc_path(id.pid, "maps").text, "re");
	AUTO(freep) char *line = NULL;
	size_t capacity = 0;

	while (maps && getline(&line, &capacity, maps) > 0) {
		struct perf_record_mmap2 mapping = { .header = { .type = PERF_RECORD_MMAP2,
								 .misc = PERF_RECORD_MISC_USER },
						     .pid = id.pid,
						     .tid = id.tid,
						     .prot = PROT_READ | PROT_EXEC,
						     .flags = MAP_PRIVATE };
		uint64_t end;
		char access[5];
		int path_offset = 0;

		line[strcspn(line, "\n")] = '\0';
		if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &mapping.start, &end,
			   access, &mapping.file_offset, &mapping.major, &mapping.minor, &mapping.inode,
			   &path_offset) < 7 ||
		    !strchr(access, 'x'))
			continue;
		mapping.length = end - mapping.start;
		synthesize(session, &mapping, sizeof(mapping), line[path_offset] ? line + path_offset : "//anon", &id);
	}
}

void sink_running_process(struct session *session, pid_t pid)
{
	if (!sink_may_trace(session, pid))
		return;

	/* What a new process has mapped must count for all of its trace, some of which is already written. */
	const struct traced_process *known = history_find(&session->history, pid);
	struct trace_sample_id id = { .pid = pid, .tid = pid, .time = known ? session_now(session) : 0 };
	if (known && known->has_ended)
		history_forget(&session->history, pid);
	read_threads(session, id);
	read_mappings(session, id);
}
