/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/diff/paths.h"

#include <zstd.h>

#include "base/table.h"
#include "tracefile/crc32c.h"

enum {
	CHUNK_STEPS = 32 * KIB,
	FASTEST_COMPRESSION = 1,
};

static int close_chunk(struct thread_path *path)
{
	size_t size = path->recent.count * sizeof(*path->recent.items), room = ZSTD_compressBound(size);
	AUTO(freep) void *packed = malloc(room);
	if (!packed || !VEC_RESERVE(&path->chunks, 1))
		return -ENOMEM;
	struct path_chunk chunk = { .size = ZSTD_compress(packed, room, path->recent.items, size,
							  FASTEST_COMPRESSION) };
	if (ZSTD_isError(chunk.size) || !(chunk.bytes = malloc(chunk.size)))
		return -ENOMEM;
	memcpy(chunk.bytes, packed, chunk.size);
	path->chunks.items[path->chunks.count++] = chunk;
	path->checksum = crc32c(path->checksum, chunk.bytes, chunk.size);
	path->recent.count = 0;
	return 0;
}

static int add_step(struct step_decoder *steps, uint32_t number, UNUSED uint64_t to)
{
	struct thread_path *path = TABLE_AT((path_list *)steps->context, steps->run.thread->index);
	if (!path || !VEC_PUSH(&path->recent, number))
		return -ENOMEM;
	if (!path->steps++)
		path->first_step = number;
	return path->recent.count == CHUNK_STEPS ? close_chunk(path) : 0;
}

int paths_read(path_list *paths, struct step_table *table, struct decoder *decoder)
{
	AUTO(step_decoder_free) struct step_decoder steps = { .table = table, .step = add_step, .context = paths };
	int r = step_decoder_run(&steps, decoder);
	VEC_FOREACH(path, paths) {
		if (r >= 0 && path->steps)
			r = VEC_PUSH(&path->recent, NO_STEP) ? close_chunk(path) : -ENOMEM;
		VEC_FREE(&path->recent);
	}
	return r;
}

/* Equal steps compress to equal bytes, and a path's last chunk is the only one that holds its end. */
static size_t equal_chunks(const struct thread_path *a, const struct thread_path *b)
{
	size_t count = 0;
	for (; count < MIN(a->chunks.count, b->chunks.count); count++) {
		const struct path_chunk *left = &a->chunks.items[count], *right = &b->chunks.items[count];
		if (left->size != right->size || memcmp(left->bytes, right->bytes, left->size) != 0)
			break;
	}
	return count;
}

static bool are_equal(const struct thread_path *a, const struct thread_path *b)
{
	return a->checksum == b->checksum && equal_chunks(a, b) == a->chunks.count;
}

static bool start_alike(const struct thread_path *a, const struct thread_path *b)
{
	return a->first_step == b->first_step;
}

static void pair_up(path_list *good, path_list *bad,
		    bool (*match)(const struct thread_path *, const struct thread_path *))
{
	size_t first_free = 0;
	VEC_FOREACH(path, bad) {
		for (size_t i = first_free; i < good->count && path->steps && !path->counterpart; i++) {
			struct thread_path *other = &good->items[i];
			if (!other->steps || other->counterpart) {
				first_free += i == first_free;
			} else if (!match || match(other, path)) {
				path->counterpart = other;
				other->counterpart = path;
			}
		}
	}
}

static int find_first_difference(struct thread_path *path)
{
	size_t index = equal_chunks(path, path->counterpart);
	if (index == path->chunks.count)
		return 0;

	const struct path_chunk *ours = &path->chunks.items[index], *theirs = &path->counterpart->chunks.items[index];
	const size_t size = CHUNK_STEPS * sizeof(uint32_t);
	AUTO(freep) uint32_t *taken = calloc(1, size);
	AUTO(freep) uint32_t *expected = calloc(1, size);
	if (!taken || !expected || ZSTD_isError(ZSTD_decompress(taken, size, ours->bytes, ours->size)) ||
	    ZSTD_isError(ZSTD_decompress(expected, size, theirs->bytes, theirs->size)))
		return -ENOMEM;
	size_t step = 0;
	while (step + 1 < CHUNK_STEPS && taken[step] == expected[step])
		step++;
	path->differs = true;
	path->steps_in_common = index * CHUNK_STEPS + step;
	path->expected_step = expected[step];
	return 0;
}

int paths_compare(path_list *good, path_list *bad)
{
	pair_up(good, bad, are_equal);
	pair_up(good, bad, start_alike);
	pair_up(good, bad, NULL);
	int r = 0;
	VEC_FOREACH(path, bad)
		if (r >= 0 && path->counterpart)
			r = find_first_difference(path);
	return r;
}

size_t paths_unpaired(const path_list *paths)
{
	size_t count = 0;
	VEC_FOREACH(path, paths)
		count += path->steps && !path->counterpart;
	return count;
}

void paths_free(path_list *paths)
{
	VEC_FOREACH(path, paths) {
		VEC_FOREACH(chunk, &path->chunks)
			free(chunk->bytes);
		VEC_FREE(&path->chunks);
		VEC_FREE(&path->recent);
	}
	VEC_FREE(paths);
}
