/* SPDX-License-Identifier: MIT */
#include "base/error.h"
#include "ptdecode/input/facts.h"
#include "ptdecode/image/image.h"
#include "ptdecode/image/layers.h"
#include "ptdecode/input/search.h"

struct space {
	struct layer layer;
	const struct spaces *spaces;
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
	VEC(struct process) processes; /* by number */
	size_t user_processes;         /* those with code */
	uint32_t last_user_process;
	struct layer placed; /* by the command line, in every space */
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
	HASH_FIND(hh, spaces->files_seen, &file, sizeof(file), seen);
	if (seen)
		return 0;
	seen = malloc(sizeof(*seen));
	if (!seen || !VEC_PUSH(&spaces->files, seen)) {
		free(seen);
		return -ENOMEM;
	}
	seen->file = file;
	HASH_ADD(hh, spaces->files_seen, file, sizeof(file), seen);
	return seen->hh.tbl ? 0 : -ENOMEM;
}

static int map_code(struct spaces *spaces, struct space *space, const struct code_change *change)
{
	struct image *image = image_for_change(spaces->store, spaces->trace, change);
	if (!image)
		return -ENOMEM;
	bool is_file = image->named_by == image;
	const struct mapping *new =
		image_mapping(image, change->start, change->start + change->size, is_file ? change->file_offset : 0);
	if (!new || remember_file(spaces, (struct mapped_file){ image->named_by, is_file ? change->inode : 0 }) < 0)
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
		next->program = space->program;
		space = next;
	}
	return layer_put(&space->layer, new);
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
		return layer_fill(&space->layer, &other->layer);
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
	for (; spaces->changes_done < trace_code_change_count(spaces->trace); spaces->changes_done++)
		if (apply_change(spaces, trace_code_change(spaces->trace, spaces->changes_done)) < 0)
			return FAIL_NO_MEMORY(error);
	return 0;
}

static int place_range(struct spaces *spaces, struct image *image, uint64_t start, uint64_t size, uint64_t offset)
{
	if (size > UINT64_MAX - start)
		return 0;
	const struct mapping *mapping = image_mapping(image, start, start + size, offset);
	return mapping ? layer_put(&spaces->placed, mapping) : -ENOMEM;
}

int spaces_place(struct spaces *spaces, struct image *image, uint64_t bias)
{
	VEC_FOREACH(segment, &image->file->segments)
		if (elf_segment_is_code(segment) &&
		    place_range(spaces, image, segment->p_vaddr + bias, segment->p_filesz, segment->p_offset) < 0)
			return -ENOMEM;
	return 0;
}

/* As in ptxed, a base is where the lowest segment lands. */
static uint64_t bias_for_base(const struct elf_file *file, uint64_t base)
{
	uint64_t lowest = UINT64_MAX;
	VEC_FOREACH(segment, &file->segments)
		if (segment->p_type == PT_LOAD)
			lowest = MIN(lowest, segment->p_vaddr);
	return base - lowest;
}

static int check_replacement(struct spaces *spaces, const struct given_file *given, struct ptbuf_error *error)
{
	const struct image *rival = NULL, *image = given->image;
	VEC_FOREACH(seen, &spaces->files) {
		bool conflicts;
		if (given_file_is_for(given, (*seen)->file.image, &conflicts))
			return 0;
		rival = conflicts ? (*seen)->file.image : rival;
	}
	if (rival)
		return FAIL(error, -ESTALE, "%s is refused: its build id is %s, but the %s that was traced had %s",
			    image->path, image->build_id.size ? image->build_id_text.text : "absent", rival->path,
			    rival->build_id_text.text);
	if (trace_is_complete(spaces->trace))
		store_note(spaces->store,
			   store_text(spaces->store, "%s maps no file with the name or build id of --elf %s",
				      trace_facts(spaces->trace)->path, image->path));
	return 0;
}

static int apply_given(struct spaces *spaces, const struct given_file *given, struct ptbuf_error *error)
{
	const struct elf_file *file = given->image->file;
	int r = 0;
	if (!given->is_raw && !given->has_base && spaces->user_processes)
		return check_replacement(spaces, given, error);
	if (given->is_raw)
		r = place_range(spaces, given->image, given->base, given->to - given->from, given->from);
	else if (elf_file_has_code(file) && (given->has_base || file->header.e_type == ET_EXEC))
		r = spaces_place(spaces, given->image, given->has_base ? bias_for_base(file, given->base) : 0);
	if (!given->is_raw && !kernel_space(spaces)->program)
		kernel_space(spaces)->program = given->image;
	return r < 0 ? FAIL_NO_MEMORY(error) : 0;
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
		r = apply_given(spaces, &store->given.items[i], error);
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

const struct mapping *space_find(const struct space *space, uint64_t address)
{
	/* Without MTC the clock may still stand before an exec when the new program starts. */
	const struct layer *layers[] = { &space->spaces->placed, &space->layer,
					 space->after_exec ? &space->after_exec->layer : NULL,
					 &kernel_space(space->spaces)->layer };
	for (size_t i = 0; i < ARRAY_LENGTH(layers); i++) {
		const struct mapping *mapping = layer_find(layers[i], address, address + 1);
		if (mapping) {
			image_file(mapping->image);
			return mapping;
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
