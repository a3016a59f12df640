/* SPDX-License-Identifier: MIT */
#include <stdarg.h>

#include "base/error.h"
#include "base/units.h"
#include "ptdecode/image/generated.h"
#include "ptdecode/image/image.h"
#include "ptdecode/image/kernel.h"
#include "ptdecode/image/unplaced.h"
#include "ptdecode/input/facts.h"
#include "ptdecode/input/limits.h"
#include "ptdecode/input/search.h"

struct space {
	struct space_key {
		const struct space
			*process; /* when set, this is that space with a later kernel, and has nothing else */
		size_t kernel_version;
	} key;
	UT_hash_handle hh;

	struct layer layer;
	const struct spaces *spaces; /* NULL for the guest's, which shares nothing */
	uint32_t exec_count;
	struct image *program;
	const struct space *after_exec;
	struct space *first_version; /* of this run of the program */
	struct layer mapped_later; /* of a first version: what later ones first mapped into the holes of earlier ones */
};

struct space_version {
	uint64_t since;
	struct space *space;
};

struct process_spaces {
	VEC(struct space_version) versions;
};

struct seen_file {
	struct mapped_image file;
	UT_hash_handle hh;
};

struct spaces {
	struct image_store *store;
	struct trace *trace;
	size_t changes_done;
	size_t embedded_files_done;
	size_t overlaps;
	struct image *untimed; /* stands for code that was replaced, in a trace that cannot say when */
	struct layer_pool pool;
	VEC(struct process_spaces) processes; /* by number */
	size_t user_processes;                /* how many processes, the kernel aside, have a space */
	uint32_t last_user_process;
	struct layer placed; /* files at given or inferred addresses, seen from every space */
	struct space guest;
	struct kernel_code kernel;
	struct space *with_later_kernels; /* made when first asked for, under the store's lock */
	VEC(struct placed_mapping) placements;
	VEC(struct image *) unplaced;
	VEC(struct seen_file *) files;
	struct seen_file *files_seen;
};

static struct space *add_version(struct spaces *spaces, uint32_t number, uint64_t time)
{
	struct process_spaces *process = &spaces->processes.items[number];
	struct space *space = calloc(1, sizeof(*space));
	if (!space || !VEC_RESERVE(&process->versions, 1)) {
		free(space);
		return NULL;
	}
	struct space_version version = { .space = space };
	space->spaces = spaces;
	space->first_version = space;
	if (process->versions.count) {
		const struct space_version *last = VEC_LAST(&process->versions);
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
		if (!VEC_PUSH(&spaces->processes, (struct process_spaces){ 0 }))
			return NULL;
	struct process_spaces *process = &spaces->processes.items[number];
	return process->versions.count ? VEC_LAST(&process->versions)->space : add_version(spaces, number, 0);
}

static struct space *kernel_space(const struct spaces *spaces)
{
	return VEC_LAST(&spaces->processes.items[TRACE_KERNEL_PROCESS].versions)->space;
}

/* Whether code that ran in `old` would have been the same in `new`, where they overlap. */
static bool has_same_code(const struct mapping *old, const struct mapping *new)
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

static int remember_file(struct spaces *spaces, struct mapped_image file)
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

static const struct mapping *mapping_for(struct spaces *spaces, const struct space *space,
					 const struct code_change *change)
{
	if (change->kind == CODE_GENERATED)
		return generated_mapping(spaces->store, spaces->trace, &space->layer, change);
	struct image *image = image_for_change(spaces->store, spaces->trace, change);
	return image ? image_mapping(image, change->start, change->start + change->size,
				     image->named_by == image ? change->file_offset : 0)
		     : NULL;
}

static int make_unknown(struct spaces *spaces, struct space *space, const struct mapping *range)
{
	struct image *image = spaces->untimed ?: image_new(spaces->store, IMAGE_FILE, "[replaced]");
	const struct mapping *mapping = image ? image_mapping(image, range->start, range->end, 0) : NULL;
	if (!mapping)
		return -ENOMEM;
	image->located = true;
	image->missing_reason = "code was replaced, and the trace has no time to tell which ran: record without tsc=0";
	spaces->untimed = image;
	return layer_put(&spaces->pool, &space->layer, mapping);
}

static int map_code(struct spaces *spaces, struct space *space, const struct code_change *change)
{
	const struct mapping *new = mapping_for(spaces, space, change);
	if (!new)
		return -ENOMEM;
	struct image *image = new->image;
	const struct mapping *first = layer_find(&space->layer, new->start, new->end);
	if (is_text_on_huge_pages(first, image, change))
		return 0;
	if (image->kind == IMAGE_ANONYMOUS)
		image->covers = file_beneath(first);
	bool is_file = image->named_by == image, is_patch = !is_file && image->named_by->kind == IMAGE_FILE;
	if (!is_patch &&
	    remember_file(spaces, (struct mapped_image){ image->named_by, is_file ? change->inode : 0 }) < 0)
		return -ENOMEM;
	if (!space->program && image->kind == IMAGE_FILE && *image->recorded_path != '[')
		space->program = image;

	bool replaces = false, overlaps = false;
	for (const struct mapping *old = layer_find(&space->layer, new->start, new->end); old;
	     old = layer_find(&space->layer, old->end, new->end)) {
		if (old == new ||
		    (has_same_code(old, new) && old->image->file && old->start <= new->start && old->end >= new->end))
			return 0;
		overlaps = true;
		spaces->overlaps++;
		/* mprotect announces anonymous memory again, and leaves the code in it as it was. */
		replaces |= image->kind == IMAGE_ANONYMOUS ? old->image->named_by->kind != IMAGE_PERF_MAP
							   : !has_same_code(old, new);
	}
	if (image->kind == IMAGE_ANONYMOUS && overlaps && !replaces)
		return 0;
	if (replaces) {
		if (!trace_pt_setup(spaces->trace)->has_time && trace_facts(spaces->trace)->origin == TRACE_FROM_PTD)
			return make_unknown(spaces, space, new);
		struct space *next = add_version(spaces, change->process, change->time);
		if (!next || layer_fill(&spaces->pool, &next->layer, &space->layer) < 0)
			return -ENOMEM;
		next->program = space->program;
		next->first_version = space->first_version;
		space = next;
	}
	if (space != space->first_version &&
	    layer_put_uncovered(&spaces->pool, &space->first_version->mapped_later, new, &space->layer) < 0)
		return -ENOMEM;
	return layer_put(&spaces->pool, &space->layer, new);
}

static int put_placed(struct spaces *spaces, const struct mapping *mapping)
{
	struct space *everywhere = kernel_space(spaces);
	if (!everywhere->program && mapping->image->file && mapping->image->file->elf)
		everywhere->program = mapping->image;
	return layer_put(&spaces->pool, &spaces->placed, mapping);
}

static int place_from_record(struct spaces *spaces, const struct code_change *change)
{
	struct image *image = image_for_change(spaces->store, spaces->trace, change);
	const struct mapping *mapping =
		image ? image_mapping(image, change->start, change->start + change->size, change->file_offset) : NULL;
	if (!mapping || remember_file(spaces, (struct mapped_image){ image, change->inode }) < 0)
		return -ENOMEM;
	image_file(image);
	return put_placed(spaces, mapping);
}

/* kernel.c maps it. Here it is only listed, for --extract. */
static int remember_kernel_file(struct spaces *spaces, const struct code_change *change)
{
	if (change->kind != CODE_MAPPED || !trace_embedded_file(spaces->trace, change))
		return 0;
	struct image *image = image_for_change(spaces->store, spaces->trace, change);
	return image ? remember_file(spaces, (struct mapped_image){ image, change->inode }) : -ENOMEM;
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
		return layer_fill(&spaces->pool, &space->layer, &other->layer);
	case CODE_PLACED:
		return place_from_record(spaces, change);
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
		return is_kernel_change(change) ? remember_kernel_file(spaces, change)
						: map_code(spaces, space, change);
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
		if (spaces->overlaps > LIMIT_OVERLAPS)
			return FAIL(
				error, -E2BIG,
				"%s has more than %s overlaps of mappings, which is the limit: record less at a time",
				trace_facts(trace)->path, format_count(LIMIT_OVERLAPS).text);
	}
	return spaces->kernel.trace && kernel_code_update(&spaces->kernel) < 0 ? FAIL_NO_MEMORY(error) : 0;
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
		return mapping ? layer_put(&spaces->pool, &spaces->guest.layer, mapping) : -ENOMEM;
	}
	struct placed_mapping placement = { image_mapping(image, start, start + size, offset),
					    UINT64_MAX - spaces->files.count };
	if (spaces->placements.count && VEC_LAST(&spaces->placements)->mapping->image == image)
		placement.inode = VEC_LAST(&spaces->placements)->inode;
	if (!placement.mapping || !VEC_PUSH(&spaces->placements, placement) ||
	    remember_file(spaces, (struct mapped_image){ image, placement.inode }) < 0)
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

const struct placed_mapping *spaces_placement(const struct spaces *spaces, size_t index)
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

/* After the user's files have been placed, since the kernel's patches go on top of them. */
static int add_kernel(struct spaces *spaces)
{
	int r = kernel_code_init(&spaces->kernel, spaces->store, spaces->trace, &spaces->pool, &spaces->placed);
	for (struct image *copy = spaces->kernel.kcore; copy && r >= 0; copy = copy->kallsyms)
		r = remember_file(spaces, (struct mapped_image){ copy, 0 });
	return r;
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
	if (add_kernel(spaces) < 0)
		return FAIL_NO_MEMORY(error);
	*ret = TAKE(spaces);
	return 0;
}

void spaces_free(struct spaces *spaces)
{
	if (!spaces)
		return;
	VEC_FOREACH(process, &spaces->processes) {
		VEC_FOREACH(version, &process->versions)
			free(version->space);
		VEC_FREE(&process->versions);
	}
	VEC_FREE(&spaces->processes);
	FREE_HASH_TABLE(spaces->with_later_kernels);
	kernel_code_free(&spaces->kernel);
	layer_pool_free(&spaces->pool);
	VEC_FREE(&spaces->placements);
	VEC_FREE(&spaces->unplaced);
	HASH_CLEAR(hh, spaces->files_seen);
	VEC_FOREACH(seen, &spaces->files)
		free(*seen);
	VEC_FREE(&spaces->files);
	free(spaces);
}

/* When memory runs out, it is a space with no code, which makes a gap. */
static const struct space *with_kernel(struct spaces *spaces, struct space_key key)
{
	static const struct space empty;
	struct space *space;
	pthread_mutex_lock(&spaces->store->lock);
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, spaces->with_later_kernels, &key, sizeof(key), space);
	if (!space && (space = malloc(sizeof(*space)))) {
		*space = (struct space){ .key = key };
		HASH_ADD(hh, spaces->with_later_kernels, key, sizeof(key), space);
		if (!space->hh.tbl)
			free(TAKE(space));
	}
	pthread_mutex_unlock(&spaces->store->lock);
	return space ?: &empty;
}

const struct space *spaces_at(const struct spaces *spaces, const struct trace_thread *thread, uint64_t time,
			      uint64_t *ret_until)
{
	/* An unknown thread is taken to belong to the only process, if there is only one. */
	uint32_t number = thread->process;
	if (number == TRACE_KERNEL_PROCESS || number >= spaces->processes.count ||
	    !spaces->processes.items[number].versions.count)
		number = spaces->user_processes == 1 && !trace_pt_setup(spaces->trace)->traces_kernel
				 ? spaces->last_user_process
				 : TRACE_KERNEL_PROCESS;

	const struct space_version *versions = spaces->processes.items[number].versions.items;
	size_t count = spaces->processes.items[number].versions.count;
	size_t next = trace_pt_setup(spaces->trace)->has_time ? COUNT_UP_TO(versions, count, since, time) : count;
	struct space_key key = { versions[next - 1].space, kernel_version_at(&spaces->kernel, time, ret_until) };
	if (next < count)
		*ret_until = MIN(*ret_until, versions[next].since);
	return key.kernel_version ? with_kernel((struct spaces *)spaces, key) : key.process;
}

uint64_t spaces_next_kernel_change(const struct spaces *spaces, uint64_t time)
{
	uint64_t until;
	kernel_version_at(&spaces->kernel, time, &until);
	return until;
}

uint64_t spaces_switch_address(const struct spaces *spaces)
{
	return spaces->kernel.switch_address;
}

const struct space *spaces_guest(const struct spaces *spaces)
{
	return &spaces->guest;
}

bool spaces_have_guest_code(const struct spaces *spaces)
{
	return spaces->guest.layer.root;
}

/*
 * Placed code hides what the trace mapped there. Callers assume that a mapping is valid over its whole range, so this
 * cuts it down to the part around `address` that is not hidden.
 */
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
	size_t kernel_version = space->key.kernel_version;
	space = space->key.process ?: space;
	if (!space->spaces)
		return layer_find(&space->layer, address, address + 1);
	const struct mapping *kernels = kernel_find(&space->spaces->kernel, kernel_version, address);
	if (kernels && address >> 63)
		return kernels;

	/*
	 * Without MTC, the new program's first instructions may have a time before the exec. So look past the exec too.
	 */
	const struct layer *layers[] = { &space->spaces->placed, &space->layer, &space->first_version->mapped_later,
					 space->after_exec ? &space->after_exec->layer : NULL };
	for (size_t i = 0; i < ARRAY_LENGTH(layers); i++) {
		const struct mapping *mapping = layer_find(layers[i], address, address + 1);
		if (mapping) {
			image_file(mapping->image);
			return i && space->spaces->placed.root ? uncovered_part(space->spaces, mapping, address)
							       : mapping;
		}
	}
	return kernels;
}

uint32_t space_exec_count(const struct space *space)
{
	return (space->key.process ?: space)->exec_count;
}

struct image *space_program(const struct space *space)
{
	return (space->key.process ?: space)->program;
}

const struct mapped_image *spaces_mapped_image(const struct spaces *spaces, size_t index)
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

const struct function *const *spaces_functions(const struct spaces *spaces)
{
	return spaces->store->functions;
}
