/* SPDX-License-Identifier: MIT */
#include "ptd/recording/stored_record.h"

#include "ptd/recording/obsolete.h"

enum {
	MIN_COMPACTED_ENTRIES = 64
};

/* NULL for a record that names no process. */
static int32_t *pid_field(const struct perf_event_header *record)
{
	switch (private_kind(record)) {
	case TRACE_RECORD_JIT:
		return &((struct trace_record_jit *)private_body(record))->pid;
	case TRACE_RECORD_FILTER:
		return &((struct trace_record_filter *)private_body(record))->pid;
	case TRACE_RECORD_EXIT:
		return &((struct trace_record_exit *)private_body(record))->pid;
	case TRACE_RECORD_UNTRACED:
		return &((struct trace_record_untraced *)private_body(record))->pid;
	default:
		return record->type == PERF_RECORD_MMAP2 || record_thread(record) ? (int32_t *)(record + 1) : NULL;
	}
}

static uint64_t *time_field(const struct perf_event_header *record)
{
	if (private_kind(record) == TRACE_RECORD_LOSS)
		return &((struct trace_record_loss *)private_body(record))->time;
	/* Each other private record that is kept starts with its time. */
	return private_kind(record) ? private_body(record) : &sample_id_of(record)->time;
}

pid_t record_pid(const struct perf_event_header *record)
{
	const int32_t *pid = pid_field(record);
	return pid ? MAX(*pid, 0) : 0;
}

pid_t record_thread(const struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_COMM)
		return ((const struct perf_record_comm *)record)->tid;
	bool is_task = record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT;
	return is_task ? ((const struct perf_record_task *)record)->tid : 0;
}

struct stored_record *stored_record_new(const struct perf_event_header *record, pid_t pid, struct mapped_file *file,
					size_t *bytes)
{
	struct stored_record *entry = malloc(sizeof(*entry) + record->size);
	if (!entry)
		return NULL;
	*entry = (struct stored_record){
		.references = 1, .pid = pid, .time = *time_field(record), .file = mapped_file_ref(file)
	};
	memcpy(entry->words, record, record->size);
	*bytes += stored_record_size(entry);
	return entry;
}

void stored_record_unref(struct stored_record *entry, size_t *bytes)
{
	if (--entry->references > 0)
		return;
	*bytes -= stored_record_size(entry);
	mapped_file_unref(entry->file);
	free(entry);
}

void stored_record_write(const struct stored_record *entry, pid_t pid, uint64_t time, struct record_queue *queue)
{
	if (entry->file)
		record_queue_add_image(queue, entry->file);
	if (pid == entry->pid) {
		record_queue_add_record(queue, record_of(entry));
		return;
	}

	uint64_t words[TRACE_RECORD_MAX / sizeof(uint64_t)];
	struct perf_event_header *record = memcpy(words, entry->words, record_of(entry)->size);
	*pid_field(record) = pid;
	*time_field(record) = time;
	if (record->type == PERF_RECORD_MMAP2)
		((struct perf_record_mmap2 *)record)->tid = sample_id_of(record)->pid = sample_id_of(record)->tid = pid;
	record_queue_add_record(queue, record);
}

static void release(struct stored_record *entry, size_t *bytes)
{
	*bytes -= sizeof(entry);
	stored_record_unref(entry, bytes);
}

static void compact(struct record_list *list, size_t *bytes)
{
	struct stored_record **entries = list->entries.items;
	AUTO(freep) bool *is_obsolete = find_obsolete(entries, list->entries.count);
	size_t kept = 0;
	uint64_t last_change = 0;
	bool drops_code = false;

	for (size_t i = 0; i < list->entries.count; i++) {
		const struct perf_event_header *record = record_of(entries[i]);
		if (describes_memory(record) || is_exec(record))
			last_change = MAX(last_change, entries[i]->time);
		if (is_obsolete && is_obsolete[i]) {
			drops_code |= describes_memory(record);
			release(entries[i], bytes);
		} else {
			entries[kept++] = entries[i];
		}
	}
	list->entries.count = list->compacted_count = kept;
	if (drops_code)
		list->known_since = MAX(list->known_since, last_change);
}

static bool append(struct record_list *list, struct stored_record *entry, size_t *bytes)
{
	if (!VEC_PUSH(&list->entries, entry))
		return false;
	entry->references++;
	*bytes += sizeof(entry);
	return true;
}

bool record_list_add(struct record_list *list, struct stored_record *entry, size_t *bytes)
{
	if (!append(list, entry, bytes))
		return false;
	if (list->entries.count > 2 * MAX(list->compacted_count, MIN_COMPACTED_ENTRIES))
		compact(list, bytes);
	return true;
}

bool record_list_inherit(struct record_list *list, const struct record_list *parent, size_t *bytes)
{
	size_t first = parent->entries.count;
	while (first > 0 && !is_exec(record_of(parent->entries.items[--first])))
		;
	for (size_t i = first; i < parent->entries.count; i++)
		if (describes_memory(record_of(parent->entries.items[i])) &&
		    !append(list, parent->entries.items[i], bytes))
			return false;
	return true;
}

void record_list_clear(struct record_list *list, size_t *bytes)
{
	VEC_FOREACH(entry, &list->entries)
		release(*entry, bytes);
	VEC_FREE(&list->entries);
	list->compacted_count = 0;
}
