/* SPDX-License-Identifier: MIT */
#include "ptd/recording/obsolete.h"

/* What an entry is about, if not a range of addresses. A later one about the same thing replaces it. */
struct entry_key {
	uint64_t kind, subject;
	size_t index;
};

struct address_range {
	uint64_t start, end;
};

/* Addresses, cut into pieces at every start and end of a record. */
struct address_pieces {
	VEC(uint64_t) bounds;
	size_t *next_open; /* leads from a piece to the first at or after it that no later record covers */
};

/* Empty for a record that maps no code. */
static struct address_range range_of(const struct perf_event_header *record)
{
	uint64_t start = 0, size = 0;
	if (record->type == PERF_RECORD_MMAP2) {
		start = ((const struct perf_record_mmap2 *)record)->start;
		size = ((const struct perf_record_mmap2 *)record)->length;
	} else if (private_kind(record) == TRACE_RECORD_JIT) {
		start = ((const struct trace_record_jit *)private_body(record))->address;
		size = ((const struct trace_record *)record)->tail_size;
	}
	return (struct address_range){ start, start + MIN(size, UINT64_MAX - start) };
}

static struct entry_key key_of(const struct stored_record *entry, size_t index)
{
	const struct perf_event_header *record = record_of(entry);
	struct entry_key key = { (uint64_t)record->type << 16 | private_kind(record), 0, index };
	pid_t tid = record_thread(record);

	/* The EXIT of any thread but the first replaces its FORK and its name, and is then dropped itself. */
	if (tid && tid != entry->pid)
		return (struct entry_key){ 0, tid, index };
	if (private_kind(record) == TRACE_RECORD_FILTER)
		key.subject = ((const struct trace_record_filter *)private_body(record))->index;
	else if (private_kind(record) == TRACE_RECORD_LOSS)
		key.subject = ((const struct trace_record_loss *)private_body(record))->tid;
	else if (record->type == PERF_RECORD_COMM)
		key.subject = is_exec(record);
	else if (!tid && (!private_kind(record) || private_kind(record) == TRACE_RECORD_JIT))
		key.subject = index;
	return key;
}

static int compare_keys(const struct entry_key *a, const struct entry_key *b)
{
	return COMPARE(a->kind, b->kind) ?: COMPARE(a->subject, b->subject);
}

static int compare_keys_then_order(const void *left, const void *right)
{
	const struct entry_key *a = left, *b = right;
	return compare_keys(a, b) ?: COMPARE(a->index, b->index);
}

static bool mark_replaced(struct stored_record *const *entries, size_t count, bool *is_obsolete)
{
	AUTO(freep) struct entry_key *keys = calloc(count, sizeof(*keys));
	if (!keys)
		return false;
	size_t last_exec = 0;
	for (size_t i = 0; i < count; i++) {
		keys[i] = key_of(entries[i], i);
		if (is_exec(record_of(entries[i])))
			last_exec = i;
	}
	qsort(keys, count, sizeof(*keys), compare_keys_then_order);
	for (size_t i = 0; i < count; i++) {
		const struct perf_event_header *record = record_of(entries[keys[i].index]);
		is_obsolete[keys[i].index] = (i + 1 < count && compare_keys(&keys[i], &keys[i + 1]) == 0) ||
					     keys[i].index < last_exec ||
					     (record->type == PERF_RECORD_EXIT && !is_leader_exit(record));
	}
	return true;
}

static int compare_addresses(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static size_t piece_at(const struct address_pieces *pieces, uint64_t bound)
{
	const uint64_t *found =
		bsearch(&bound, pieces->bounds.items, pieces->bounds.count, sizeof(bound), compare_addresses);
	return found - pieces->bounds.items;
}

static size_t first_open(struct address_pieces *pieces, size_t piece)
{
	size_t *next = pieces->next_open;
	while (next[piece] != piece)
		piece = next[piece] = next[next[piece]];
	return piece;
}

/* Returns whether any of the range was not covered before. */
static bool cover(struct address_pieces *pieces, struct address_range range)
{
	size_t end = piece_at(pieces, range.end);
	bool was_open = false;
	for (size_t piece = piece_at(pieces, range.start); (piece = first_open(pieces, piece)) < end; was_open = true)
		pieces->next_open[piece] = piece + 1;
	return was_open;
}

static void pieces_free(struct address_pieces *pieces)
{
	VEC_FREE(&pieces->bounds);
	free(pieces->next_open);
}

static bool cut_into_pieces(struct address_pieces *pieces, struct stored_record *const *entries, size_t count)
{
	if (!VEC_RESERVE(&pieces->bounds, 2 * count) || !(pieces->next_open = calloc(2 * count, sizeof(size_t))))
		return false;
	uint64_t *bounds = pieces->bounds.items;
	for (size_t i = 0; i < count; i++) {
		struct address_range range = range_of(record_of(entries[i]));
		bounds[2 * i] = range.start;
		bounds[2 * i + 1] = range.end;
	}
	qsort(bounds, 2 * count, sizeof(*bounds), compare_addresses);
	for (size_t i = 0; i < 2 * count; i++)
		if (!i || bounds[i] != bounds[pieces->bounds.count - 1])
			bounds[pieces->bounds.count++] = bounds[i];
	return true;
}

/*
 * Marks the mappings, or the JIT records, of which later records have covered every byte. A JIT record does not cover a
 * mapping, whose file names the patched code. Anonymous memory does not cover a JIT record, since mprotect announces it
 * again and leaves its bytes.
 */
static void mark_covered(struct address_pieces *pieces, struct stored_record *const *entries, size_t count,
			 bool marks_jit, bool *is_obsolete)
{
	for (size_t i = 0; i < pieces->bounds.count; i++)
		pieces->next_open[i] = i;
	for (size_t i = count; i-- > 0;) {
		const struct perf_event_header *record = record_of(entries[i]);
		bool is_mapping = record->type == PERF_RECORD_MMAP2;
		if (marks_jit ? private_kind(record) == TRACE_RECORD_JIT : is_mapping)
			is_obsolete[i] |= !cover(pieces, range_of(record));
		else if (is_mapping && entries[i]->file)
			cover(pieces, range_of(record));
	}
}

bool *find_obsolete(struct stored_record *const *entries, size_t count)
{
	AUTO(freep) bool *is_obsolete = calloc(count, sizeof(*is_obsolete));
	AUTO(pieces_free) struct address_pieces pieces = { 0 };
	if (!is_obsolete || !mark_replaced(entries, count, is_obsolete) || !cut_into_pieces(&pieces, entries, count))
		return NULL;
	mark_covered(&pieces, entries, count, false, is_obsolete);
	mark_covered(&pieces, entries, count, true, is_obsolete);
	return TAKE(is_obsolete);
}
