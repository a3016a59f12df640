/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/kernel.h"

#include <errno.h>

#include "ptdecode/image/elf/symbols.h"
#include "ptdecode/image/image.h"
#include "ptdecode/input/search.h"

#define FIRST_KERNEL_ADDRESS (1ULL << 63)
#define KCORE_NAME "[kernel.kcore]"

static struct layer *latest(const struct kernel_code *kernel)
{
	return &VEC_LAST(&kernel->versions)->layer;
}

/* From `time` on. Filling a hole needs no new version. */
static int put(struct kernel_code *kernel, const struct mapping *mapping, uint64_t time)
{
	if (!mapping)
		return -ENOMEM;
	if (time > VEC_LAST(&kernel->versions)->since && layer_find(latest(kernel), mapping->start, mapping->end) &&
	    (!VEC_PUSH(&kernel->versions, (struct kernel_version){ .since = time }) ||
	     layer_fill(kernel->pool, latest(kernel), &VEC_LAST(&kernel->versions)[-1].layer) < 0))
		return -ENOMEM;
	return layer_put_uncovered(kernel->pool, &kernel->mapped_first, mapping, latest(kernel))
		       ?: layer_put(kernel->pool, latest(kernel), mapping);
}

/* The image is a copy of the running kernel's memory, so its own addresses are the true ones. */
static int put_segments(struct kernel_code *kernel, struct image *image, uint64_t time)
{
	VEC_FOREACH(segment, &image->file->segments)
		if (elf_segment_is_code(segment) &&
		    put(kernel,
			image_mapping(image, segment->p_vaddr, segment->p_vaddr + segment->p_filesz, segment->p_offset),
			time) < 0)
			return -ENOMEM;
	return 0;
}

/* Thread switches are found by the jump to this function, as in perf. */
static void find_switch(struct kernel_code *kernel)
{
	if (kernel->switch_address || !trace_pt_setup(kernel->trace)->traces_kernel)
		return;
	for (uint64_t address = FIRST_KERNEL_ADDRESS;;) {
		const struct mapping *mapping = layer_find(latest(kernel), address, UINT64_MAX);
		if (!mapping)
			return;
		address = MAX(address, mapping->start);
		const struct function *function = mapping_function(mapping, address);
		if (!function)
			return;
		if (strcmp(function_symbol(function) ?: "", "__switch_to") == 0) {
			kernel->switch_address = function->start + mapping->bias;
			return;
		}
		address += MAX(MIN(function->end - (address - mapping->bias), mapping->end - address), (uint64_t)1);
	}
}

/* A file from perf's kcore_dir, or the copy of it that --pack made. NULL when there is none. */
static struct image *open_copy(struct kernel_code *kernel, const char *file_name, const char *name)
{
	struct code_change change = { .kind = CODE_MAPPED, .path = name };
	const char *folder = trace_kcore_folder(kernel->trace);
	if (!folder) {
		struct image *image = trace_embedded_file(kernel->trace, &change)
					      ? image_for_change(kernel->store, kernel->trace, &change)
					      : NULL;
		return image && image_file(image) ? image : NULL;
	}

	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/%s", folder, file_name);
	struct image *image = image_new(kernel->store, IMAGE_KERNEL, name);
	int r = image ? elf_file_open(path, &image->file) : -ENOMEM;
	if (r < 0) {
		store_note(kernel->store, store_text(kernel->store, "cannot read %s: %s", path, strerror(-r)));
		return NULL;
	}
	image->located = true;
	return image;
}

int kernel_code_init(struct kernel_code *kernel, struct image_store *store, struct trace *trace,
		     struct layer_pool *pool, const struct layer *placed)
{
	*kernel = (struct kernel_code){ .store = store, .trace = trace, .pool = pool };
	if (!VEC_PUSH(&kernel->versions, (struct kernel_version){ 0 }))
		return -ENOMEM;
	for (const struct mapping *mapping = layer_find(placed, FIRST_KERNEL_ADDRESS, UINT64_MAX); mapping;
	     mapping = layer_find(placed, mapping->end, UINT64_MAX))
		if (put(kernel, mapping, 0) < 0)
			return -ENOMEM;

	kernel->kcore = open_copy(kernel, "kcore", KCORE_NAME);
	if (kernel->kcore) {
		kernel->kcore->kallsyms = open_copy(kernel, "kallsyms", KERNEL_MAPPING);
		if (put_segments(kernel, kernel->kcore, 0) < 0)
			return -ENOMEM;
	}
	find_switch(kernel);
	return layer_fill(pool, &kernel->given, latest(kernel)) ?: kernel_code_update(kernel);
}

static int apply_mapping(struct kernel_code *kernel, const struct code_change *change)
{
	struct image *image = image_for_change(kernel->store, kernel->trace, change);
	if (!image)
		return -ENOMEM;
	if (image_file(image)) {
		int r = put_segments(kernel, image, change->time);
		if (strncmp(change->path, KERNEL_MAPPING, strlen(KERNEL_MAPPING)) == 0)
			find_switch(kernel);
		return r;
	}

	/* It has no code, and serves to name what is missing. */
	for (uint64_t start = change->start, end = start + change->size; start < end;) {
		const struct mapping *given = layer_find(&kernel->given, start, end);
		uint64_t stop = given ? given->start : end;
		if (start < stop &&
		    put(kernel, image_mapping(image, start, stop, change->file_offset + (start - change->start)),
			change->time) < 0)
			return -ENOMEM;
		start = given ? given->end : end;
	}
	return 0;
}

/* Its bytes come in later changes. Those of a copy from before it was made are of something else. */
static int apply_name(struct kernel_code *kernel, const struct code_change *change)
{
	if (!change->time && layer_find(&kernel->given, change->start, change->start + 1))
		return 0;
	bool is_bpf = strncmp(change->path, "bpf_", strlen("bpf_")) == 0;
	struct image *image = image_new(kernel->store, IMAGE_KERNEL, is_bpf ? "[bpf]" : "[kernel]");
	if (!image)
		return -ENOMEM;
	image->base = change->start;
	image->only_symbol = store_text(kernel->store, "%s", change->path);
	image->recorded_size = change->size;
	return put(kernel, image_mapping(image, change->start, change->start + change->size, 0), change->time);
}

/* Whether two mappings are parts of one. */
static bool is_same_mapping(const struct mapping *a, const struct mapping *b)
{
	return a && b && a->image == b->image && a->start - a->file_offset == b->start - b->file_offset;
}

/*
 * Most patches are taken back later. Then the text becomes one mapping again, since the fast engine is slow to go from
 * one to another. NULL when the change does not restore the text.
 */
static const struct mapping *restored_mapping(const struct kernel_code *kernel, const struct code_change *change)
{
	uint64_t end = change->start + change->size;
	const struct mapping *left = layer_find(latest(kernel), change->start - 1, change->start);
	const struct mapping *right = layer_find(latest(kernel), end, end + 1);
	if (!is_same_mapping(left, right) || left->image->kind == IMAGE_GENERATED)
		return NULL;
	const struct mapping *whole = image_mapping(left->image, left->start, right->end, left->file_offset);
	const uint8_t *code;
	return whole && mapping_code(whole, change->start, &code) >= change->size &&
			       memcmp(code, change->bytes, change->size) == 0
		       ? whole
		       : NULL;
}

static int apply_bytes(struct kernel_code *kernel, const struct code_change *change)
{
	const struct mapping *restored = restored_mapping(kernel, change);
	if (restored)
		return put(kernel, restored, change->time);

	struct image *image = image_for_change(kernel->store, kernel->trace, change);
	if (!image)
		return -ENOMEM;
	const struct mapping *old = layer_find(latest(kernel), change->start, change->start + 1);
	if (old) {
		image_file(old->image);
		image->named_by = old->image->named_by;
		image->path = old->image->path;
		image->base = change->start - old->bias;
	}
	const struct mapping *mapping = image_mapping(image, change->start, change->start + change->size, 0);

	/* Code that was named before it had bytes ran with none other, so earlier versions may have these too. */
	const struct mapping *first = layer_find(&kernel->mapped_first, change->start, change->start + 1);
	if (mapping && old && old->image->only_symbol && first && first->image == old->image)
		return layer_put(kernel->pool, &kernel->mapped_first, mapping)
			       ?: layer_put(kernel->pool, latest(kernel), mapping);
	return put(kernel, mapping, change->time);
}

int kernel_code_update(struct kernel_code *kernel)
{
	int r = 0;
	while (r >= 0 && kernel->changes_done < trace_code_change_count(kernel->trace)) {
		const struct code_change *change = trace_code_change(kernel->trace, kernel->changes_done++);
		if (is_kernel_change(change))
			r = (change->kind == CODE_MAPPED  ? apply_mapping
			     : change->kind == CODE_NAMED ? apply_name
							  : apply_bytes)(kernel, change);
	}
	return r;
}

void kernel_code_free(struct kernel_code *kernel)
{
	VEC_FREE(&kernel->versions);
}

size_t kernel_version_at(const struct kernel_code *kernel, uint64_t time, uint64_t *ret_until)
{
	size_t count = kernel->versions.count;
	size_t next = trace_pt_setup(kernel->trace)->has_time ? COUNT_UP_TO(kernel->versions.items, count, since, time)
							      : count;
	*ret_until = next < count ? kernel->versions.items[next].since : UINT64_MAX;
	return next - 1;
}

const struct mapping *kernel_find(const struct kernel_code *kernel, size_t version, uint64_t address)
{
	if (!kernel->versions.count)
		return NULL;
	const struct mapping *mapping = layer_find(&kernel->versions.items[version].layer, address, address + 1)
						?: layer_find(&kernel->mapped_first, address, address + 1);
	if (mapping)
		image_file(mapping->image);
	return mapping;
}

/* Lines of "ADDRESS TYPE NAME", and then "[MODULE]" for one of a module's. A symbol reaches to the next. */
static int read_kallsyms(struct image *image, struct symbols *symbols)
{
	struct contents *contents = image->kallsyms->file->contents;
	struct cursor text = contents_all(contents);
	if (!contents_get(contents, 0, text.left))
		return 0;
	char *rest = strndup((const char *)text.next, text.left);
	if (!rest || !VEC_PUSH(&symbols->owned_names, rest)) {
		free(rest);
		return -ENOMEM;
	}

	for (char *line; (line = strsep(&rest, "\n"));) {
		uint64_t start = strtoull(line, &line, 16);
		const char *type = strtok_r(NULL, " \t\r", &line), *name = strtok_r(NULL, " \t\r", &line);
		const GElf_Phdr *segment = elf_file_code_segment(image->file, start);
		if (name && segment && strchr("tTwW", *type) &&
		    !VEC_PUSH(&symbols->list, (struct symbol){ start, segment->p_vaddr + segment->p_filesz, name,
							       .kind = SYMBOL_LABEL }))
			return -ENOMEM;
	}
	return 0;
}

int kernel_read_symbols(struct image *image, struct symbols *symbols)
{
	if (image->kallsyms)
		return read_kallsyms(image, symbols);
	struct symbol symbol = { image->base, image->base + image->recorded_size, image->only_symbol,
				 .kind = SYMBOL_SIZED };
	return VEC_PUSH(&symbols->list, symbol) ? 0 : -ENOMEM;
}
