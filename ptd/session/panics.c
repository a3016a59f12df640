/* SPDX-License-Identifier: MIT */
#include "ptd/session/panics.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include "ptd/session/session.h"

enum {
	EXCERPT_BYTES = 128 * KIB,
	MAX_EXCERPTS = 64, /* then the first half and the latest are kept */
	COPIES_PER_SECOND = 50,
	GO_FATAL_EXIT_CODE = 2,
	GO_NOTE_WITHIN = 8192, /* bytes from the start of a program */
};

bool panics_are_watched(const struct session *session)
{
	const struct settings *settings = &session->settings;
	return session->source->type->watches_processes && !settings->full_mode &&
	       (settings_trigger(settings, TRACE_TRIGGER_CRASH) || settings_trigger(settings, TRACE_TRIGGER_FAIL) ||
		settings_trigger(settings, TRACE_TRIGGER_EXIT));
}

static struct trace_piece copy_end_of_ring(struct session *session, const struct probe_hit *hit)
{
	AUTO(record_queue_clear) struct record_queue rings = { 0 };
	struct trace_piece piece = { 0 };
	if (session_copy_rings(session, &(struct source_snapshot){ .pid = hit->pid }, &rings, NULL) < 0)
		return piece;

	const struct queue_entry *newest = NULL;
	VEC_FOREACH(entry, &rings.entries)
		if (entry->kind == QUEUED_PIECE && entry->piece.tid == hit->tid &&
		    (!newest || entry->piece.ring >= newest->piece.ring))
			newest = entry;
	size_t size = newest ? MIN(newest->records.bytes.count, (size_t)EXCERPT_BYTES) : 0;
	void *bytes = size ? malloc(size) : NULL;
	if (!bytes)
		return piece;

	size_t skipped = newest->records.bytes.count - size;
	piece = newest->piece;
	piece.position += skipped;
	piece.parts[0] = (struct iovec){ memcpy(bytes, newest->records.bytes.items + skipped, size), size };
	piece.parts[1] = (struct iovec){ 0 };
	piece.crc32c = 0;
	return piece;
}

void panics_on_hit(struct session *session, const struct probe_hit *hit)
{
	panic_excerpts *excerpts = &session->triggers.panics;
	if (excerpts->count == MAX_EXCERPTS) {
		struct panic_excerpt *middle = &excerpts->items[MAX_EXCERPTS / 2];
		free(middle->piece.parts[0].iov_base);
		memmove(middle, middle + 1, (--excerpts->count - MAX_EXCERPTS / 2) * sizeof(*middle));
	}
	if (!VEC_PUSH(excerpts, (struct panic_excerpt){ .pid = hit->pid }))
		return;
	if (rate_allows(&session->triggers.panic_rate, COPIES_PER_SECOND, NS_PER_S))
		VEC_LAST(excerpts)->piece = copy_end_of_ring(session, hit);
}

/* Adds the parts of the ring's excerpts that come before `present`, each byte once. */
static void add_lost_parts(const panic_excerpts *excerpts, const struct trace_piece *present, struct record_queue *ret)
{
	uint64_t done = 0;
	VEC_FOREACH(excerpt, excerpts) {
		struct trace_piece piece = excerpt->piece;
		uint64_t start = MAX(piece.position, done);
		uint64_t end = MIN(piece.position + piece.parts[0].iov_len, present->position);
		if (piece.ring != present->ring || piece.tid != present->tid || start >= end)
			continue;
		if (start > done)
			record_queue_add_loss(ret,
					      &(struct trace_record_loss){ piece.ring, piece.tid, piece.cpu,
									   TRACE_LOSS_OVERWRITTEN, .position = start });
		piece.parts[0] =
			(struct iovec){ (char *)piece.parts[0].iov_base + (start - piece.position), end - start };
		piece.position = start;
		record_queue_add_piece(ret, &piece);
		done = end;
	}
}

void panics_add_excerpts(const struct session *session, struct record_queue *rings)
{
	AUTO(record_queue_clear) struct record_queue all = { 0 };
	VEC_FOREACH(entry, &rings->entries)
		if (entry->kind == QUEUED_PIECE)
			add_lost_parts(&session->triggers.panics, &entry->piece, &all);
	record_queue_move(&all, rings);
	record_queue_move(rings, &all);
}

/* Go's linker puts a note near the start of each program. Looking for its bytes needs no parser. */
static bool is_go_program(int fd)
{
	static const char note[] = { 4, 0, 0, 0, 'G', 'o', 0, 0 };
	char start[GO_NOTE_WITHIN];
	ssize_t size = pread(fd, start, sizeof(start), 0);
	return size > 0 && memmem(start, (size_t)size, note, sizeof(note));
}

static bool has_panic_probe(const struct session *session, int fd)
{
	const struct probes *probes = session->symbols.probes;
	struct stat file, probed;
	return probes && probes->triggers[probes->count - 1] == PANIC_PROBE && fstat(fd, &file) == 0 &&
	       fstat(probes->items[probes->count - 1].fd, &probed) == 0 && file.st_dev == probed.st_dev &&
	       file.st_ino == probed.st_ino;
}

bool panics_ended_go_program(const struct session *session, const struct process_exit *exit)
{
	if (exit->status != W_EXITCODE(GO_FATAL_EXIT_CODE, 0))
		return false;
	bool was_hit = false;
	VEC_FOREACH(excerpt, &session->triggers.panics)
		was_hit |= excerpt->pid == exit->pid;

	AUTO(record_queue_clear) struct record_queue sideband = { 0 };
	sideband_store_mappings(&session->sideband, exit->pid, &sideband);
	VEC_FOREACH(entry, &sideband.entries)
		if (entry->file && is_go_program(entry->file->fd))
			return was_hit || !has_panic_probe(session, entry->file->fd);
	return false;
}

void panic_excerpts_free(panic_excerpts *excerpts)
{
	VEC_FOREACH(excerpt, excerpts)
		free(excerpt->piece.parts[0].iov_base);
	VEC_FREE(excerpts);
}
