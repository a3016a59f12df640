/* SPDX-License-Identifier: MIT */
#include "ptd/session/history.h"

#include "ptd/process.h"

enum {
	MAX_BYTES = 64 * MIB,
	MAX_ENDED_PROCESSES = 256,
	RECENT_ENTRIES = 1024, /* of a process, kept even when replaced, since the rings may still hold that time */
};

struct history_entry {
	unsigned references;
	pid_t pid; /* whose record it was at first */
	uint64_t time;
	struct mapped_file *file;
	uint64_t words[]; /* the record */
};

static struct perf_event_header *record_of(struct history_entry *entry)
{
	return (struct perf_event_header *)entry->words;
}

/* A private record's kind, or 0. */
static unsigned private_kind(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_HEADER_EVENT_TYPE ? ((const struct trace_record *)record)->kind : 0;
}

static void *body_of(const struct perf_event_header *record)
{
	return (struct trace_record *)record + 1;
}

static int32_t *pid_field(const struct perf_event_header *record)
{
	switch (private_kind(record)) {
	case TRACE_RECORD_JIT:
		return &((struct trace_record_jit *)body_of(record))->pid;
	case TRACE_RECORD_FILTER:
		return &((struct trace_record_filter *)body_of(record))->pid;
	case TRACE_RECORD_EXIT:
		return &((struct trace_record_exit *)body_of(record))->pid;
	case TRACE_RECORD_UNTRACED:
		return &((struct trace_record_untraced *)body_of(record))->pid;
	default:
		return (int32_t *)(record + 1);
	}
}

/* Each private record that is kept starts with its time. */
static uint64_t *time_field(const struct perf_event_header *record)
{
	return private_kind(record) ? body_of(record) : &sample_id_of(record)->time;
}

static bool is_exec(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC;
}

static bool is_process_fork(const struct perf_event_header *record)
{
	const struct perf_record_task *task = (const struct perf_record_task *)record;
	return record->type == PERF_RECORD_FORK && task->pid == task->tid && task->pid != task->ppid;
}

static bool describes_memory(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_MMAP2 || private_kind(record) == TRACE_RECORD_JIT ||
	       private_kind(record) == TRACE_RECORD_FILTER;
}

static void release(struct history *history, struct history_entry *entry)
{
	history->bytes -= sizeof(entry);
	if (--entry->references > 0)
		return;
	history->bytes -= sizeof(*entry) + record_of(entry)->size;
	mapped_file_unref(entry->file);
	free(entry);
}

static void remove_process(struct history *history, struct traced_process *process)
{
	HASH_DEL(history->processes, process);
	history->ended_count -= process->has_ended;
	VEC_FOREACH(entry, &process->entries)
		release(history, *entry);
	VEC_FREE(&process->entries);
	free(process);
}

struct traced_process *history_find(const struct history *history, pid_t pid)
{
	struct traced_process *process;
	HASH_FIND_INT(history->processes, &pid, process);
	return process;
}

struct traced_process *history_process(struct history *history, pid_t pid)
{
	struct traced_process *process = history_find(history, pid);
	if (process || !(process = calloc(1, sizeof(*process))))
		return process;
	process->pid = pid;
	HASH_ADD_INT(history->processes, pid, process);
	if (!process->hh.tbl)
		free(TAKE(process));
	return process;
}

void history_forget(struct history *history, pid_t pid)
{
	struct traced_process *process = history_find(history, pid);
	if (process)
		remove_process(history, process);
}

void history_end(struct history *history, struct traced_process *process)
{
	history->ended_count += !TAKE_AND_SET(process->has_ended, true);

	struct traced_process *old, *next;
	HASH_ITER(hh, history->processes, old, next) {
		if (history->ended_count <= MAX_ENDED_PROCESSES)
			break;
		if (old != process && old->has_ended && !process_is_alive(old->pid))
			remove_process(history, old);
	}
}

/* What an entry is about. A later one about the same thing replaces it. */
struct subject {
	uint64_t kind, place, extent;
	size_t index;
};

static struct subject subject_of(const struct perf_event_header *record, size_t index)
{
	const struct perf_record_mmap2 *mapping = (const void *)record;
	const struct trace_record_jit *jit = body_of(record);
	const struct trace_record_filter *filter = body_of(record);

	switch (record->type) {
	case PERF_RECORD_MMAP2:
		return (struct subject){ record->type, mapping->start, mapping->length, index };
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		/* A thread's EXIT must sort last among its records, so all three are of one kind. */
		return (struct subject){ PERF_RECORD_COMM,
					 record->type == PERF_RECORD_COMM
						 ? mapping->tid
						 : ((const struct perf_record_task *)record)->tid,
					 0, index };
	default:
		if (private_kind(record) == TRACE_RECORD_JIT)
			return (struct subject){ record->type, jit->address,
						 ((const struct trace_record *)record)->tail_size, index };
		return (struct subject){ 0, private_kind(record),
					 private_kind(record) == TRACE_RECORD_FILTER ? filter->index : 0, index };
	}
}

static int compare_topics(const struct subject *a, const struct subject *b)
{
	return COMPARE(a->kind, b->kind) ?: COMPARE(a->place, b->place) ?: COMPARE(a->extent, b->extent);
}

static int compare_subjects(const void *left, const void *right)
{
	const struct subject *a = left, *b = right;
	return compare_topics(a, b) ?: COMPARE(a->index, b->index);
}

/* Among the entries that are not recent, drops those that another of them made obsolete, and threads that ended. */
static void compact(struct history *history, struct traced_process *process)
{
	struct history_entry **entries = process->entries.items;
	size_t old_count = process->entries.count - RECENT_ENTRIES, last_exec = 0, kept = 0;
	AUTO(freep) struct subject *subjects = calloc(old_count, sizeof(*subjects));
	if (!subjects)
		return;

	for (size_t i = 0; i < old_count; i++) {
		subjects[i] = subject_of(record_of(entries[i]), i);
		if (is_exec(record_of(entries[i])))
			last_exec = i;
	}
	qsort(subjects, old_count, sizeof(*subjects), compare_subjects);
	for (size_t i = 0; i < old_count; i++) {
		size_t index = subjects[i].index;
		const struct perf_event_header *record = record_of(entries[index]);
		bool is_replaced = i + 1 < old_count && compare_topics(&subjects[i], &subjects[i + 1]) == 0;
		if (is_replaced || index < last_exec || record->type == PERF_RECORD_EXIT)
			release(history, TAKE(entries[index]));
	}
	for (size_t i = 0; i < process->entries.count; i++)
		if (entries[i])
			entries[kept++] = entries[i];
	process->entries.count = process->compacted_count = kept;
}

static void append(struct history *history, struct traced_process *process, struct history_entry *entry)
{
	entry->references++;
	history->bytes += sizeof(entry);
	if (history->bytes > MAX_BYTES || !VEC_PUSH(&process->entries, entry)) {
		history->is_incomplete = true;
		release(history, entry);
	}
}

static void inherit(struct history *history, struct traced_process *child, pid_t parent_pid)
{
	struct traced_process *parent = history_find(history, parent_pid);
	if (!parent)
		return;
	memcpy(child->comm, parent->comm, sizeof(child->comm));

	size_t first = parent->entries.count;
	while (first > 0 && !is_exec(record_of(parent->entries.items[--first])))
		;
	for (size_t i = first; i < parent->entries.count; i++) {
		const struct perf_event_header *record = record_of(parent->entries.items[i]);
		if (describes_memory(record))
			append(history, child, parent->entries.items[i]);
	}
}

void history_add(struct history *history, const struct perf_event_header *record, struct mapped_file *file)
{
	const struct perf_record_task *task = (const void *)record;
	const struct perf_record_comm *comm = (const void *)record;
	pid_t pid = *pid_field(record);

	struct traced_process *process = history_find(history, pid);
	if (process && process->has_ended && is_process_fork(record))
		remove_process(history, process);
	process = history_process(history, pid);
	struct history_entry *entry = process ? malloc(sizeof(*entry) + record->size) : NULL;
	if (!entry) {
		history->is_incomplete = true;
		return;
	}
	*entry = (struct history_entry){ .pid = pid, .time = *time_field(record), .file = mapped_file_ref(file) };
	memcpy(entry->words, record, record->size);
	history->bytes += sizeof(*entry) + record->size;
	append(history, process, entry);

	bool ends = record->type == PERF_RECORD_EXIT && task->pid == task->tid;
	if (ends)
		process->end_time = sample_id_of(record)->time;
	if (is_process_fork(record))
		inherit(history, process, task->ppid);
	else if (record->type == PERF_RECORD_COMM && comm->pid == comm->tid)
		snprintf(process->comm, sizeof(process->comm), "%s", (const char *)(comm + 1));
	else if (ends)
		history_end(history, process);
	if (process->entries.count > 2 * MAX(process->compacted_count, RECENT_ENTRIES))
		compact(history, process);
}

/* One record as it will be written: an inherited one becomes the child's own, from the time of the fork. */
struct replayed {
	uint64_t time;
	size_t order;
	pid_t pid;
	struct history_entry *entry;
};

static int compare_replayed(const void *left, const void *right)
{
	const struct replayed *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

static void add_replayed(struct batch *batch, const struct replayed *item)
{
	uint64_t words[TRACE_RECORD_MAX / sizeof(uint64_t)];
	struct perf_event_header *record = memcpy(words, item->entry->words, record_of(item->entry)->size);

	if (item->pid != item->entry->pid) {
		*pid_field(record) = item->pid;
		*time_field(record) = item->time;
		if (record->type == PERF_RECORD_MMAP2)
			((struct perf_record_mmap2 *)record)->tid = sample_id_of(record)->pid =
				sample_id_of(record)->tid = item->pid;
	}
	batch_add_record(batch, record);
}

void history_replay(const struct history *history, pid_t pid, struct batch *batch)
{
	VEC(struct replayed) items = { 0 };

	for (struct traced_process *process = history->processes; process; process = process->hh.next) {
		uint64_t fork_time = 0;
		if (pid && process->pid && process->pid != pid)
			continue;
		VEC_FOREACH(slot, &process->entries) {
			struct history_entry *entry = *slot;
			bool is_own = entry->pid == process->pid;
			if (is_own && is_process_fork(record_of(entry)))
				fork_time = entry->time;
			struct replayed item = { is_own ? entry->time : MAX(fork_time, entry->time), items.count,
						 process->pid, entry };
			batch->out_of_memory |= !VEC_PUSH(&items, item);
			if (entry->file)
				batch_add_image(batch, entry->file);
		}
	}
	VEC_SORT(&items, compare_replayed);
	VEC_FOREACH(item, &items)
		add_replayed(batch, item);
	VEC_FREE(&items);

	if (history->is_incomplete) {
		struct trace_record_loss loss = { .tid = -1, .cpu = -1, .cause = TRACE_LOSS_SIDEBAND };
		batch_add_private(batch, TRACE_RECORD_LOSS, &loss, sizeof(loss), NULL, 0);
	}
}

void history_clear(struct history *history)
{
	struct traced_process *process, *next;
	HASH_ITER(hh, history->processes, process, next)
		remove_process(history, process);
}
