/* SPDX-License-Identifier: MIT */
#include "ptd/session/sideband.h"

#include <dirent.h>
#include <sys/mman.h>

#include "base/proc.h"
#include "base/process.h"
#include "ptd/session/mappings.h"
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
	case PERF_RECORD_KSYMBOL:
	case PERF_RECORD_TEXT_POKE:
		return sizeof(struct perf_event_header);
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

static void store_record(struct session *session, const struct perf_event_header *record, struct mapped_file *file)
{
	struct sideband_store *store = &session->sideband;
	if (session->source && !session->settings.full_mode)
		store->ring_bytes = MAX(store->ring_bytes, session->source->counters.ring_bytes);
	sideband_store_add(store, record, file);
}

static void add_record(struct session *session, const struct perf_event_header *record, struct mapped_file *file)
{
	if (kept_size(record->type))
		store_record(session, record, file);
	else if (session->traces.snapshot)
		record_queue_add_record(session->traces.snapshot, record);
	session_add_to_traces(session, record, file);
	mapped_file_unref(file);
}

/* Writes an earlier mapping again, as one of a file that is gone. The later of the two records holds. */
static void retract(struct session *session, const struct stored_record *earlier)
{
	uint64_t words[UINT16_MAX / sizeof(uint64_t)];
	const struct perf_record_mmap2 *mapping = memcpy(words, earlier->words, record_of(earlier)->size);
	add_record(session, &mapping->header, session_hold_gone_file(session, mapping));
}

static void take_record(struct session *session, const struct perf_event_header *original, int fd)
{
	uint64_t words[UINT16_MAX / sizeof(uint64_t)];
	if (!is_well_formed(original))
		return;
	struct perf_event_header *record = memcpy(words, original, original->size);
	if (record->type != PERF_RECORD_SAMPLE)
		sample_id_of(record)->id = 1;

	const struct stored_record *doubted = NULL;
	struct mapped_file *file =
		record->type == PERF_RECORD_MMAP2 ? session_hold_file(session, (void *)record, fd, &doubted) : NULL;
	if (doubted)
		retract(session, doubted);
	add_record(session, record, file);

	if (session->symbols.probe_watcher)
		probe_watcher_sideband(session->symbols.probe_watcher, record);
	if (file && session->target.unit[0]) {
		const struct traced_process *process =
			sideband_store_find(&session->sideband, sample_id_of(record)->pid);
		if (process && process->is_first)
			session_arm_probes_soon(session);
	}
}

void session_on_sideband(void *context, const struct perf_event_header *record)
{
	struct session *session = context;
	take_record(session, record, -1);
}

void session_on_mapping(void *context, const struct perf_record_mmap2 *record, int fd)
{
	struct session *session = context;
	take_record(session, &record->header, fd);
}

void session_keep(struct session *session, enum trace_record_kind kind, const void *body, size_t body_size,
		  const void *tail, size_t tail_size)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	if (trace_records_add_private(&records, kind, body, body_size, tail, tail_size) < 0) {
		session->sideband.is_incomplete = true;
		return;
	}
	const struct perf_event_header *record = (const void *)records.bytes.items;
	store_record(session, record, NULL);
	session_add_to_traces(session, record, NULL);
}

void session_on_jit(void *context, const struct trace_record_jit *jit, const void *bytes, size_t size)
{
	struct session *session = context;
	for (size_t done = 0; done < size; done += TRACE_RANGE_MAX) {
		struct trace_record_jit part = *jit;
		part.address += done;
		session_keep(session, TRACE_RECORD_JIT, &part, sizeof(part), (const uint8_t *)bytes + done,
			     MIN(size - done, TRACE_RANGE_MAX));
	}
}

void session_on_filter(void *context, const struct trace_record_filter *filter)
{
	struct session *session = context;
	session_keep(session, TRACE_RECORD_FILTER, filter, sizeof(*filter), NULL, 0);
}

void session_on_untraced(void *context, pid_t pid, const char *path, const char *reason)
{
	struct session *session = context;
	struct trace_record_untraced untraced = { .time = session_now(session), .pid = pid };
	char tail[2 * PATH_MAX + 2];
	int length = snprintf(tail, sizeof(tail), "%.*s%c%.*s", PATH_MAX, path, '\0', PATH_MAX, reason);

	session_keep(session, TRACE_RECORD_UNTRACED, &untraced, sizeof(untraced), tail, length + 1);
	sink_notice(&session->sink, "%s runs untraced: %s", path, reason);
}

static void synthesize(struct session *session, const void *body, size_t size, const char *name,
		       const struct trace_sample_id *id)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	if (trace_records_add_sideband(&records, body, size, name, id) == 0)
		session_on_sideband(session, (const void *)records.bytes.items);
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
	AUTO(proc_maps_close) struct proc_maps maps = proc_maps_open(NULL, id.pid);

	for (struct proc_mapping line; proc_maps_next(&maps, &line);) {
		struct perf_record_mmap2 mapping = {
			.header = { .type = PERF_RECORD_MMAP2, .misc = PERF_RECORD_MISC_USER },
			.pid = id.pid,
			.tid = id.tid,
			.start = line.start,
			.length = line.length,
			.file_offset = line.file_offset,
			.major = line.major,
			.minor = line.minor,
			.inode = line.inode,
			.prot = PROT_READ | PROT_EXEC,
			.flags = MAP_PRIVATE,
		};
		if (line.is_executable)
			synthesize(session, &mapping, sizeof(mapping), *line.path ? line.path : "//anon", &id);
	}
}

void session_on_running_process(void *context, pid_t pid)
{
	struct session *session = context;
	if (!session_on_may_trace(session, pid))
		return;

	/* Records of a new process get time 0, so that they also cover the trace that it has made already. */
	const struct traced_process *known = sideband_store_find(&session->sideband, pid);
	struct trace_sample_id id = { .pid = pid, .tid = pid, .time = known ? session_now(session) : 0 };
	if (known && known->has_ended)
		sideband_store_forget(&session->sideband, pid);
	read_threads(session, id);
	read_mappings(session, id);
}
