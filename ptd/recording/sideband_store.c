/* SPDX-License-Identifier: MIT */
#include "ptd/recording/sideband_store.h"

#include "base/process.h"

enum {
	MAX_BYTES = 256 * MIB,
	MIN_LOG_BYTES = 1 * MIB,
	MAX_LOG_BYTES = 64 * MIB,
	LOG_BYTES_PER_RING_BYTE = 16, /* a change of code takes about ten bytes of trace, and 160 here */
	MAX_ENDED_PROCESSES = 256,
	MAX_LINGERING_STATES = 256,
};

struct traced_process *sideband_store_find(const struct sideband_store *store, pid_t pid)
{
	struct traced_process *process;
	HASH_FIND_INT(store->processes, &pid, process);
	return process;
}

struct traced_process *sideband_store_process(struct sideband_store *store, pid_t pid)
{
	struct traced_process *process = sideband_store_find(store, pid);
	if (process || !(process = calloc(1, sizeof(*process))))
		return process;
	process->pid = pid;
	HASH_ADD_INT(store->processes, pid, process);
	if (!process->hh.tbl)
		free(TAKE(process));
	return process;
}

static void remove_process(struct sideband_store *store, struct traced_process *process)
{
	HASH_DEL(store->processes, process);
	store->ended_count -= process->has_ended;
	record_list_clear(&process->mappings, &store->bytes);
	free(process);
}

void sideband_store_end(struct sideband_store *store, struct traced_process *process)
{
	store->ended_count += !TAKE_AND_SET(process->has_ended, true);

	struct traced_process *old, *next;
	HASH_ITER(hh, store->processes, old, next) {
		if (store->ended_count <= MAX_ENDED_PROCESSES)
			break;
		if (old != process && old->has_ended && !process_is_alive(old->pid))
			remove_process(store, old);
	}
}

static bool update_process(struct sideband_store *store, struct stored_record *entry)
{
	const struct perf_event_header *record = record_of(entry);
	struct traced_process *process = sideband_store_find(store, entry->pid);
	if (process && process->has_ended && is_process_fork(record))
		remove_process(store, process);
	if (!(process = sideband_store_process(store, entry->pid)))
		return false;

	if (record->type == PERF_RECORD_MMAP2)
		return record_list_add(&process->mappings, entry, &store->bytes);
	if (is_exec(record))
		record_list_clear(&process->mappings, &store->bytes);
	if (record->type == PERF_RECORD_COMM && record_thread(record) == entry->pid)
		snprintf(process->comm, sizeof(process->comm), "%s",
			 (const char *)((const struct perf_record_comm *)record + 1));
	if (is_leader_exit(record)) {
		process->end_time = entry->time;
		sideband_store_end(store, process);
	}

	const struct traced_process *parent =
		is_process_fork(record) ? sideband_store_find(store, fork_parent(record)) : NULL;
	if (!parent)
		return true;
	memcpy(process->comm, parent->comm, sizeof(process->comm));
	return record_list_inherit(&process->mappings, &parent->mappings, &store->bytes);
}

static struct process_state *find_state(const struct sideband_store *store, pid_t pid)
{
	struct process_state *state;
	HASH_FIND_INT(store->states, &pid, state);
	return state;
}

static struct process_state *get_state(struct sideband_store *store, pid_t pid)
{
	struct process_state *state = find_state(store, pid);
	if (state || !(state = calloc(1, sizeof(*state))))
		return state;
	state->pid = pid;
	HASH_ADD_INT(store->states, pid, state);
	if (!state->hh.tbl)
		free(TAKE(state));
	return state;
}

static void remove_state(struct sideband_store *store, struct process_state *state)
{
	HASH_DEL(store->states, state);
	record_list_clear(&state->records, &store->bytes);
	free(state);
}

/* Makes way for another process with the same pid. */
static void reset_state(struct sideband_store *store, struct process_state *state)
{
	record_list_clear(&state->records, &store->bytes);
	state->records.known_since = state->last_time;
	state->has_ended = false;
}

/* A process may outlive its first thread. Returns whether the state is gone. */
static bool remove_if_over(struct sideband_store *store, struct process_state *state)
{
	if (!state->has_ended || state->logged_count || process_is_alive(state->pid))
		return false;
	store->forgotten_until = MAX(store->forgotten_until, state->last_time);
	remove_state(store, state);
	return true;
}

static void remove_lingering_states(struct sideband_store *store)
{
	struct process_state *state, *next;
	store->lingering_count = 0;
	HASH_ITER(hh, store->states, state, next)
		remove_if_over(store, state);
}

/* Moves the log's oldest record into its process's state. */
static void apply_oldest(struct sideband_store *store)
{
	struct stored_record *entry = store->oldest;
	const struct perf_event_header *record = record_of(entry);
	struct process_state *state = find_state(store, entry->pid);

	store->oldest = entry->newer;
	*(store->oldest ? &store->oldest->older : &store->newest) = NULL;
	store->log_bytes -= stored_record_size(entry);
	state->logged_count--;

	if (state->has_ended && is_process_fork(record))
		reset_state(store, state);
	state->last_time = MAX(state->last_time, entry->time);
	state->has_ended |= is_leader_exit(record) || private_kind(record) == TRACE_RECORD_EXIT;
	state->has_ended &= !is_exec(record);
	if (record->type == PERF_RECORD_EXIT || is_exec(record))
		store->forgotten_until = MAX(store->forgotten_until, entry->time);

	const struct process_state *parent = is_process_fork(record) ? find_state(store, fork_parent(record)) : NULL;
	if (!record_list_add(&state->records, entry, &store->bytes) ||
	    (parent && !record_list_inherit(&state->records, &parent->records, &store->bytes)))
		store->is_incomplete = true;
	stored_record_unref(entry, &store->bytes);

	bool is_last = state->has_ended && !state->logged_count;
	if (is_last && !remove_if_over(store, state) && ++store->lingering_count == MAX_LINGERING_STATES)
		remove_lingering_states(store);
}

static void shorten_log(struct sideband_store *store, size_t limit)
{
	while (store->oldest && (store->log_bytes > limit || store->bytes > MAX_BYTES))
		apply_oldest(store);
}

void sideband_store_shorten(struct sideband_store *store)
{
	shorten_log(store, store->log_bytes / 2);
}

/* The process of a thread that has just started; 0, which every snapshot has, if no record names it. */
static pid_t process_of_thread(const struct sideband_store *store, pid_t tid)
{
	for (const struct stored_record *entry = store->newest; entry; entry = entry->older)
		if (record_thread(record_of(entry)) == tid)
			return entry->pid;
	return 0;
}

void sideband_store_add(struct sideband_store *store, const struct perf_event_header *record, struct mapped_file *file)
{
	const struct trace_record_loss *loss = private_kind(record) == TRACE_RECORD_LOSS ? private_body(record) : NULL;
	pid_t pid = loss ? process_of_thread(store, loss->tid) : record_pid(record);
	struct process_state *state = store->bytes <= MAX_BYTES ? get_state(store, pid) : NULL;
	struct stored_record *entry = state ? stored_record_new(record, pid, file, &store->bytes) : NULL;
	if (!entry) {
		store->is_incomplete = true;
		return;
	}

	entry->older = store->newest;
	*(store->newest ? &store->newest->newer : &store->oldest) = entry;
	store->newest = entry;
	store->log_bytes += stored_record_size(entry);
	state->logged_count++;
	store->is_incomplete |= !update_process(store, entry);

	uint64_t wanted = LOG_BYTES_PER_RING_BYTE * store->ring_bytes;
	shorten_log(store, MAX(MIN(wanted, (uint64_t)MAX_LOG_BYTES), (uint64_t)MIN_LOG_BYTES));
}

void sideband_store_forget(struct sideband_store *store, pid_t pid)
{
	struct traced_process *process = sideband_store_find(store, pid);
	if (process)
		remove_process(store, process);

	/* The log may have children of it, which must first take what they inherit. */
	struct process_state *state;
	while ((state = find_state(store, pid)) && state->logged_count)
		apply_oldest(store);
	if (state)
		reset_state(store, state);
}

void sideband_store_mappings(const struct sideband_store *store, pid_t pid, struct record_queue *queue)
{
	for (const struct traced_process *process = store->processes; process; process = process->hh.next) {
		if (pid ? process->pid != pid : !process->pid || process->has_ended)
			continue;
		VEC_FOREACH(entry, &process->mappings.entries)
			if (!(*entry)->file || (*entry)->file->fd >= 0)
				stored_record_write(*entry, process->pid, (*entry)->time, queue);
	}
}

void sideband_store_clear(struct sideband_store *store)
{
	while (store->processes)
		remove_process(store, store->processes);
	while (store->states)
		remove_state(store, store->states);
	while (store->oldest)
		stored_record_unref(TAKE_AND_SET(store->oldest, store->oldest->newer), &store->bytes);
	*store = (struct sideband_store){ 0 };
}
