/* SPDX-License-Identifier: MIT */
#include "ptd/recording/synthesis.h"

/* What is known about one number: as a thread, as a process or as a CPU. */
struct numbered {
	UT_hash_handle hh;
	int32_t number;
	pid_t pid;            /* of the thread; 0 if no record names it */
	bool is_wanted;       /* all records of the process are */
	bool is_inherited;    /* going back in time: a wanted process will inherit its memory */
	uint64_t known_since; /* of the CPU */
};

/* One record as it will be written: an inherited one becomes the child's own, from the time of the fork. */
struct chosen_record {
	uint64_t time;
	size_t order;
	pid_t pid;
	const struct stored_record *entry;
};

struct synthesis {
	const struct sideband_store *store;
	struct numbered *numbers;
	struct numbered spare; /* stands in when memory ran out */
	VEC(struct chosen_record) chosen;
	bool out_of_memory;
};

static struct numbered *numbered(struct synthesis *synthesis, int32_t number)
{
	struct numbered *item;
	HASH_FIND_INT(synthesis->numbers, &number, item);
	if (item)
		return item;
	if ((item = calloc(1, sizeof(*item)))) {
		item->number = number;
		HASH_ADD_INT(synthesis->numbers, number, item);
		if (item->hh.tbl)
			return item;
		free(item);
	}
	synthesis->out_of_memory = true;
	return &synthesis->spare;
}

static void synthesis_free(struct synthesis *synthesis)
{
	struct numbered *item = synthesis->numbers;
	HASH_CLEAR(hh, synthesis->numbers);
	while (item)
		free(TAKE_AND_SET(item, item->hh.next));
	VEC_FREE(&synthesis->chosen);
}

static void note_thread(struct synthesis *synthesis, const struct stored_record *entry)
{
	pid_t tid = record_thread(record_of(entry));
	if (tid)
		numbered(synthesis, tid)->pid = entry->pid;
}

static void find_threads(struct synthesis *synthesis)
{
	for (const struct process_state *state = synthesis->store->states; state; state = state->hh.next) {
		numbered(synthesis, state->pid)->pid = state->pid;
		VEC_FOREACH(entry, &state->records.entries)
			note_thread(synthesis, *entry);
	}
	for (const struct stored_record *entry = synthesis->store->oldest; entry; entry = entry->newer)
		note_thread(synthesis, entry);
}

/* Marks the process as wanted, and returns the time from which its trace can be decoded. */
static uint64_t want_process(struct synthesis *synthesis, pid_t pid)
{
	const struct process_state *state = NULL;
	if (pid > 0)
		HASH_FIND_INT(synthesis->store->states, &pid, state);
	if (!state)
		return synthesis->store->forgotten_until;
	numbered(synthesis, pid)->is_wanted = true;
	return state->records.known_since;
}

/* Every sample starts like this: see TRACE_SAMPLE_TYPE. */
struct sample_start {
	struct perf_event_header header;
	uint64_t id, ip;
	uint32_t pid, tid;
	uint64_t time;
};

/* Takes note of the process that a switch or a sample says was running. Returns whether the record can stay. */
static bool want_for_record(struct synthesis *synthesis, const struct perf_event_header *record)
{
	if (record->type >= PERF_RECORD_HEADER_ATTR)
		return true;
	if (record->type == PERF_RECORD_SAMPLE) {
		const struct sample_start *sample = (const void *)record;
		return record->size < sizeof(*sample) || sample->time >= want_process(synthesis, sample->pid);
	}

	const struct trace_sample_id *id = sample_id_of(record);
	uint64_t since = (pid_t)id->pid > 0 ? want_process(synthesis, id->pid) : 0;
	if (id->time < since) {
		struct numbered *cpu = numbered(synthesis, id->cpu);
		cpu->known_since = MAX(cpu->known_since, since);
	}
	return true;
}

static void want_for_records(struct synthesis *synthesis, struct record_queue *contents, struct trace_records *records)
{
	size_t kept = 0;
	for (size_t offset = 0, size; offset < records->bytes.count; offset += size) {
		const struct perf_event_header *record = (const void *)(records->bytes.items + offset);
		size = record->size;
		if (want_for_record(synthesis, record)) {
			memmove(records->bytes.items + kept, record, size);
			kept += size;
		}
	}
	contents->bytes -= records->bytes.count - kept;
	records->bytes.count = kept;
}

static void want_for_piece(struct synthesis *synthesis, const struct trace_piece *piece, struct record_queue *ret)
{
	uint64_t since = piece->tid < 0 ? numbered(synthesis, piece->cpu)->known_since
					: want_process(synthesis, numbered(synthesis, piece->tid)->pid);
	if (since)
		record_queue_add_loss(ret, &(struct trace_record_loss){ piece->ring, piece->tid, piece->cpu,
									TRACE_LOSS_OVERWRITTEN,
									.position = piece->position, .time = since });
}

static void want_for_contents(struct synthesis *synthesis, struct record_queue *contents, struct record_queue *ret)
{
	find_threads(synthesis);
	VEC_FOREACH(entry, &contents->entries)
		if (entry->kind == QUEUED_RECORDS)
			want_for_records(synthesis, contents, &entry->records);
	VEC_FOREACH(entry, &contents->entries)
		if (entry->kind == QUEUED_PIECE)
			want_for_piece(synthesis, &entry->piece, ret);
}

/* Call it for the newest record first. */
static void consider(struct synthesis *synthesis, const struct stored_record *entry, pid_t pid, uint64_t time)
{
	const struct perf_event_header *record = record_of(entry);
	struct numbered *process = numbered(synthesis, pid);
	bool starts_memory = is_exec(record) || is_process_fork(record);
	if (!process->is_wanted && !(process->is_inherited && (starts_memory || describes_memory(record))))
		return;
	process->is_inherited &= !starts_memory;
	struct chosen_record chosen = { time, SIZE_MAX - synthesis->chosen.count, pid, entry };
	synthesis->out_of_memory |= !VEC_PUSH(&synthesis->chosen, chosen);
}

static void choose_from_log(struct synthesis *synthesis)
{
	for (const struct stored_record *entry = synthesis->store->newest; entry; entry = entry->older) {
		size_t count = synthesis->chosen.count;
		consider(synthesis, entry, entry->pid, entry->time);
		if (synthesis->chosen.count > count && is_process_fork(record_of(entry)))
			numbered(synthesis, fork_parent(record_of(entry)))->is_inherited = true;
	}
}

static void choose_from_state(struct synthesis *synthesis, const struct process_state *state)
{
	uint64_t fork_time = 0;
	VEC_FOREACH(entry, &state->records.entries)
		if (is_process_fork(record_of(*entry)))
			fork_time = (*entry)->time;
	for (size_t i = state->records.entries.count; i-- > 0;) {
		const struct stored_record *entry = state->records.entries.items[i];
		consider(synthesis, entry, state->pid,
			 entry->pid == state->pid ? entry->time : MAX(fork_time, entry->time));
	}
}

static int compare_chosen(const void *left, const void *right)
{
	const struct chosen_record *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

void synthesize_sideband(const struct sideband_store *store, struct record_queue *contents, pid_t pid,
			 struct record_queue *ret)
{
	AUTO(synthesis_free) struct synthesis synthesis = { .store = store };

	numbered(&synthesis, 0)->is_wanted = true;
	want_process(&synthesis, pid);
	for (const struct traced_process *process = store->processes; process && !pid; process = process->hh.next)
		want_process(&synthesis, process->pid);
	if (contents)
		want_for_contents(&synthesis, contents, ret);

	choose_from_log(&synthesis);
	for (const struct process_state *state = store->states; state; state = state->hh.next)
		choose_from_state(&synthesis, state);
	VEC_SORT(&synthesis.chosen, compare_chosen);
	VEC_FOREACH(chosen, &synthesis.chosen)
		stored_record_write(chosen->entry, chosen->pid, chosen->time, ret);

	ret->out_of_memory |= synthesis.out_of_memory;
	if (store->is_incomplete)
		record_queue_add_loss(
			ret, &(struct trace_record_loss){ .tid = -1, .cpu = -1, .cause = TRACE_LOSS_SIDEBAND });
}
