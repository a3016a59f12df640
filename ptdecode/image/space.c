/* SPDX-License-Identifier: MIT */
#include <stdarg.h>

#include "base/error.h"
#include "base/units.h"
#include "ptdecode/image/image.h"
#include "ptdecode/image/layers.h"
#include "ptdecode/image/unplaced.h"
#include "ptdecode/input/facts.h"
#include "ptdecode/input/limits.h"
#include "ptdecode/input/search.h"

struct space {
	struct layer layer;
	const struct spaces *spaces; /* NULL for the guest's, which shares nothing */
	uint32_t exec_count;
	struct image *program;
	const struct space *after_exec;
};

struct version {
	uint64_t since;
	struct space *space;
};

struct process {
	VEC(struct version) versions;
};

struct seen_file {
	struct mapped_file file;
	UT_hash_handle hh;
};

struct spaces {
	struct image_store *store;
	struct trace *trace;
	size_t changes_done;
	size_t embedded_files_done;
	size_t inherited_mappings;
	VEC(struct process) processes; /* by number */
	size_t user_processes;         /* those with code */
	uint32_t last_user_process;
	struct layer placed; /* by the command line, in every space */
	struct space guest;
	VEC(struct placement) placements;
	VEC(struct image *) unplaced;
	VEC(struct seen_file *) files;
	struct seen_file *files_seen;
};

static struct space *add_version(struct spaces *spaces, uint32_t number, uint64_t time)
{
	struct process *process = &spaces->processes.items[number];
	struct space *space = calloc(1, sizeof(*space));
	if (!space || !VEC_RESERVE(&process->versions, 1)) {
		free(space);
		return NULL;
	}
	struct version version = { .space = space };
	space->spaces = spaces;
	if (process->versions.count) {
		const struct version *last = VEC_LAST(&process->versions);
		version.since = MAX(time, last->since);
		space->exec_count = last->space->exec_count;
	} else if (number != TRACE_KERNEL_PROCESS) {
		spaces->user_processes++;
		spaces->last_user_process = number;
	}
	process->versions.items[process->versions.count++] = version;
	return space;
}

static struct space *current_space(struct spaces *spaces, uint32_t number)
{
	while (spaces->processes.count <= number)
		if (!VEC_PUSH(&spaces->processes, (struct process){ 0 }))
			return NULL;
	struct process *process = &spaces->processes.items[number];
	return process->versions.count ? VEC_LAST(&process->versions)->space : add_version(spaces, number, 0);
}

static struct space *kernel_space(const struct spaces *spaces)
{
	return VEC_LAST(&spaces->processes.items[TRACE_KERNEL_PROCESS].versions)->space;
}

/* Whether code that ran in `old` would have been the same in `new`, where they overlap. */
static bool agrees(const struct mapping *old, const struct mapping *new)
{
	if (old->image->kind == IMAGE_ANONYMOUS)
		return new->image->kind == IMAGE_GENERATED;
	if (old->image->kind != IMAGE_GENERATED || new->image->kind != IMAGE_GENERATED)
		return old->image == new->image && old->start - old->file_offset == new->start - new->file_offset;

	const uint8_t *old_bytes, *new_bytes;
	uint64_t start = MAX(old->start, new->start), size = MIN(old->end, new->end) - start;
	return mapping_code(old, start, &old_bytes) >= size && mapping_code(new, start, &new_bytes) >= size &&
	       memcmp(old_bytes, new_bytes, size) == 0;
}

static int remember_file(struct spaces *spaces, struct mapped_file file)
{
	struct seen_file *seen;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, spaces->files_seen, &file, sizeof(file), seen);
	if (seen)
		return 0;
	seen = malloc(sizeof(*seen));
	if (!seen || !VEC_PUSH(&spaces->files, seen)) {
		free(seen);
		return -ENOMEM;
	}
	seen->file = file;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_ADD(hh, spaces->files_seen, file, sizeof(file), seen);
	return seen->hh.tbl ? 0 : -ENOMEM;
}

/* Code that a program has patched keeps the names and lines of the file that it lies in. */
static bool take_file_names(struct image *image, const struct space *space, const struct code_change *change)
{
	const struct mapping *old = layer_find(&space->layer, change->start, change->start + 1);
	if (image->kind != IMAGE_GENERATED || !old || old->image->named_by->kind != IMAGE_FILE)
		return false;
	image_file(old->image);
	image->named_by = old->image->named_by;
	image->path = image->named_by->path;
	image->base = change->start - old->bias;
	return true;
}

static int map_code(struct spaces *spaces, struct space *space, const struct code_change *change)
{
	struct image *image = image_for_change(spaces->store, spaces->trace, change);
	if (!image)
		return -ENOMEM;
	bool is_file = image->named_by == image, is_patch = take_file_names(image, space, change);
	const struct mapping *new =
		image_mapping(image, change->start, change->start + change->size, is_file ? change->file_offset : 0);
	if (!new || (!is_patch &&
		     remember_file(spaces, (struct mapped_file){ image->named_by, is_file ? change->inode : 0 }) < 0))
		return -ENOMEM;
	if (!space->program && image->kind == IMAGE_FILE && *image->recorded_path != '[')
		space->program = image;

	bool replaces = false, overlaps = false;
	for (const struct mapping *old = layer_find(&space->layer, new->start, new->end); old;
	     old = layer_find(&space->layer, old->end, new->end)) {
		if (old == new ||
		    (agrees(old, new) && old->image->file && old->start <= new->start && old->end >= new->end))
			return 0;
		overlaps = true;
		/* mprotect announces anonymous memory again, and leaves the code in it as it was. */
		replaces |= image->kind == IMAGE_ANONYMOUS ? old->image->named_by == old->image : !agrees(old, new);
	}
	if (image->kind == IMAGE_ANONYMOUS && overlaps && !replaces)
		return 0;
	if (replaces && change->process != TRACE_KERNEL_PROCESS) {
		struct space *next = add_version(spaces, change->process, change->time);
		if (!next || layer_cover(&next->layer, &space->layer) < 0)
			return -ENOMEM;
		spaces->inherited_mappings += next->layer.entries.count;
		next->program = space->program;
		space = next;
	}
	return layer_put(&space->layer, new);
}

static int put_placed(struct spaces *spaces, const struct mapping *mapping)
{
	struct space *everywhere = kernel_space(spaces);
	if (!everywhere->program && mapping->image->file && mapping->image->file->elf)
		everywhere->program = mapping->image;
	return layer_put(&spaces->placed, mapping);
}

static int place_again(struct spaces *spaces, const struct code_change *change)
{
	struct image *image = image_for_change(spaces->store, spaces->trace, change);
	const struct mapping *mapping =
		image ? image_mapping(image, change->start, change->start + change->size, change->file_offset) : NULL;
	if (!mapping || remember_file(spaces, (struct mapped_file){ image, change->inode }) < 0)
		return -ENOMEM;
	image_file(image);
	return put_placed(spaces, mapping);
}

static int apply_change(struct spaces *spaces, const struct code_change *change)
{
	struct space *space = current_space(spaces, change->process), *other;
	if (!space)
		return -ENOMEM;
	switch (change->kind) {
	case CODE_FORKED:
		other = current_space(spaces, change->parent);
		if (!other)
			return -ENOMEM;
		space->program = other->program;
		if (layer_fill(&space->layer, &other->layer) < 0)
			return -ENOMEM;
		spaces->inherited_mappings += space->layer.entries.count;
		return 0;
	case CODE_PLACED:
		return place_again(spaces, change);
	case CODE_EXECUTED:
		if (!layer_find(&space->layer, 0, UINT64_MAX))
			return 0;
		other = add_version(spaces, change->process, change->time);
		if (!other)
			return -ENOMEM;
		other->exec_count++;
		space->after_exec = other;
		return 0;
	default:
		return map_code(spaces, space, change);
	}
}

int spaces_update(struct spaces *spaces, struct ptbuf_error *error)
{
	const struct trace *trace = spaces->trace;
	while (spaces->embedded_files_done < trace_embedded_count(trace))
		if (store_consider_debug_file(spaces->store, trace,
					      trace_embedded_at(trace, spaces->embedded_files_done++)) < 0)
			return FAIL_NO_MEMORY(error);
	while (spaces->changes_done < trace_code_change_count(trace)) {
		if (apply_change(spaces, trace_code_change(trace, spaces->changes_done++)) < 0)
			return FAIL_NO_MEMORY(error);
		if (spaces->inherited_mappings > LIMIT_INHERITED_MAPPINGS)
			return FAIL(error, -E2BIG,
				    "%s has more than %s inherited mappings, which is the limit: record less at a time",
				    trace_facts(trace)->path, format_count(LIMIT_INHERITED_MAPPINGS).text);
	}
	return 0;
}

int spaces_read_to_end(struct spaces *spaces, struct ptbuf_error *error)
{
	int r;
	while ((r = trace_read_more(spaces->trace, error)) > 0)
		continue;
	return r ?: spaces_update(spaces, error);
}

int spaces_place_range(struct spaces *spaces, struct image *image, uint64_t start, uint64_t size, uint64_t offset)
{
	if (size > UINT64_MAX - start)
		return 0;
	if (image->is_guest_code) {
		const struct mapping *mapping = image_mapping(image, start, start + size, offset);
		return mapping ? layer_put(&spaces->guest.layer, mapping) : -ENOMEM;
	}
	struct placement placement = { image_mapping(image, start, start + size, offset),
				       UINT64_MAX - spaces->files.count };
	if (spaces->placements.count && VEC_LAST(&spaces->placements)->mapping->image == image)
		placement.inode = VEC_LAST(&spaces->placements)->inode;
	if (!placement.mapping || !VEC_PUSH(&spaces->placements, placement) ||
	    remember_file(spaces, (struct mapped_file){ image, placement.inode }) < 0)
		return -ENOMEM;
	return put_placed(spaces, placement.mapping);
}

int spaces_place(struct spaces *spaces, struct image *image, uint64_t bias)
{
	VEC_FOREACH(segment, &image->file->segments)
		if (elf_segment_is_code(segment) && spaces_place_range(spaces, image, segment->p_vaddr + bias,
								       segment->p_filesz, segment->p_offset) < 0)
			return -ENOMEM;
	return 0;
}

int spaces_add_unplaced(struct spaces *spaces, struct image *image)
{
	return VEC_PUSH(&spaces->unplaced, image) ? 0 : -ENOMEM;
}

struct image *spaces_unplaced(const struct spaces *spaces, size_t index)
{
	return index < spaces->unplaced.count ? spaces->unplaced.items[index] : NULL;
}

bool spaces_have_sideband(const struct spaces *spaces)
{
	return spaces->user_processes || !trace_is_complete(spaces->trace);
}

bool spaces_is_taken(const struct spaces *spaces, uint64_t start, uint64_t end)
{
	return layer_find(&spaces->placed, start, end);
}

size_t spaces_placement_count(const struct spaces *spaces)
{
	return spaces->placements.count;
}

const struct placement *spaces_placement(const struct spaces *spaces, size_t index)
{
	return &spaces->placements.items[index];
}

void spaces_note(struct spaces *spaces, const char *format, ...)
{
	char line[PATH_MAX];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	store_note(spaces->store, store_text(spaces->store, "%s", line));
}

int spaces_new(struct image_store *store, struct trace *trace, struct spaces **ret, struct ptbuf_error *error)
{
	AUTO(spaces_freep) struct spaces *spaces = calloc(1, sizeof(*spaces));
	if (!spaces || !current_space(spaces, TRACE_KERNEL_PROCESS))
		return FAIL_NO_MEMORY(error);
	spaces->store = store;
	spaces->trace = trace;
	int r = spaces_update(spaces, error);
	for (size_t i = 0; r >= 0 && i < store->given.count; i++)
		r = given_file_apply(spaces, &store->given.items[i], error);
	if (r < 0)
		return r;
	*ret = TAKE(spaces);
	return 0;
}

void spaces_free(struct spaces *spaces)
{
	if (!spaces)
		return;
	VEC_FOREACH(process, &spaces->processes) {
		VEC_FOREACH(version, &process->versions) {
			layer_free(&version->space->layer);
			free(version->space);
		}
		VEC_FREE(&process->versions);
	}
	VEC_FREE(&spaces->processes);
	layer_free(&spaces->placed);
	layer_free(&spaces->guest.layer);
	VEC_FREE(&spaces->placements);
	VEC_FREE(&spaces->unplaced);
	HASH_CLEAR(hh, spaces->files_seen);
	VEC_FOREACH(seen, &spaces->files)
		free(*seen);
	VEC_FREE(&spaces->files);
	free(spaces);
}

const struct space *spaces_at(const struct spaces *spaces, const struct trace_thread *thread, uint64_t time,
			      uint64_t *ret_until)
{
	/* A thread of which nothing is known can only be the one process's, if there is but one. */
	uint32_t number = thread->process;
	if (number == TRACE_KERNEL_PROCESS || number >= spaces->processes.count ||
	    !spaces->processes.items[number].versions.count)
		number = spaces->user_processes == 1 && !trace_pt_setup(spaces->trace)->traces_kernel
				 ? spaces->last_user_process
				 : TRACE_KERNEL_PROCESS;

	const struct version *versions = spaces->processes.items[number].versions.items;
	size_t count = spaces->processes.items[number].versions.count;
	size_t next = trace_pt_setup(spaces->trace)->has_time ? COUNT_UP_TO(versions, count, since, time) : count;
	*ret_until = next < count ? versions[next].since : UINT64_MAX;
	return versions[next - 1].space;
}

const struct space *spaces_guest(const struct spaces *spaces)
{
	return &spaces->guest;
}

bool spaces_have_guest_code(const struct spaces *spaces)
{
	return spaces->guest.layer.entries.count;
}

/* Callers take a mapping to hold all of its range, so it must not reach under code that the command line placed. */
static const struct mapping *uncovered_part(const struct spaces *spaces, const struct mapping *mapping,
					    uint64_t address)
{
	uint64_t start = mapping->start, end = mapping->end;
	for (const struct mapping *cover; start < end && (cover = layer_find(&spaces->placed, start, end));) {
		if (cover->start > address)
			end = cover->start;
		else
			start = cover->end;
	}
	if (start == mapping->start && end == mapping->end)
		return mapping;

	pthread_mutex_lock(&spaces->store->lock);
	mapping = image_mapping(mapping->image, start, end, mapping->file_offset + (start - mapping->start));
	pthread_mutex_unlock(&spaces->store->lock);
	return mapping;
}

const struct mapping *space_find(const struct space *space, uint64_t address)
{
	if (!space->spaces)
		return layer_find(&space->layer, address, address + 1);

	/* Without MTC the clock may still stand before an exec when the new program starts. */
	const struct layer *layers[] = { &space->spaces->placed, &space->layer,
					 space->after_exec ? &space->after_exec->layer : NULL,
					 &kernel_space(space->spaces)->layer };
	for (size_t i = 0; i < ARRAY_LENGTH(layers); i++) {
		const struct mapping *mapping = layer_find(layers[i], address, address + 1);
		if (mapping) {
			image_file(mapping->image);
			return i && space->spaces->placed.entries.count
				       ? uncovered_part(space->spaces, mapping, address)
				       : mapping;
		}
	}
	return NULL;
}

uint32_t space_exec_count(const struct space *space)
{
	return space->exec_count;
}

struct image *space_program(const struct space *space)
{
	return space->program;
}

const struct mapped_file *spaces_file(const struct spaces *spaces, size_t index)
{
	return index < spaces->files.count ? &spaces->files.items[index]->file : NULL;
}

struct trace *spaces_trace(const struct spaces *spaces)
{
	return spaces->trace;
}

struct image_store *spaces_store(const struct spaces *spaces)
{
	return spaces->store;
}
