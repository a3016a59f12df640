/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/image.h"

#include <inttypes.h>

#include "ptdecode/image/lines.h"
#include "ptdecode/input/facts.h"

enum {
	LONGEST_INSTRUCTION = 15
};

void image_free(struct image *image)
{
	source_index_free(image->source);
	function_table_free(image->functions);
	VEC_FOREACH(file, &image->debug_files)
		elf_file_free(*file);
	VEC_FREE(&image->debug_files);
	elf_file_free(image->mini_debug_file);
	if (!image->borrows_file)
		elf_file_free(image->file);
	contents_free(image->embedded);
	while (image->mappings)
		free(TAKE_AND_SET(image->mappings, image->mappings->older));
	free((char *)image->link.link);
	free(image->recorded_path);
	free(image->key);
	free(image);
}

struct image *image_new(struct image_store *store, enum image_kind kind, const char *path)
{
	struct image *image = malloc(sizeof(*image));
	if (!image || !VEC_PUSH(&store->images, image)) {
		free(image);
		return NULL;
	}
	*image = (struct image){ .store = store,
				 .kind = kind,
				 .recorded_path = strdup(path),
				 .path = store_text(store, "%s", path),
				 .given_range = WHOLE_FILE,
				 .named_by = image,
				 .lock = &store->lock,
				 .own_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };
	return image->recorded_path ? image : NULL;
}

static void set_build_id(struct image *image, const struct build_id *id)
{
	image->build_id = *id;
	image->build_id_text = build_id_format(id);
}

struct image *image_from_file(struct image_store *store, struct elf_file *file)
{
	struct image *image = file ? image_new(store, IMAGE_FILE, file->path ?: VDSO_PATH) : NULL;
	if (!image) {
		elf_file_free(file);
		return NULL;
	}
	set_build_id(image, &file->build_id);
	image->file = file;
	image->located = true;
	return image;
}

static struct image *recorded_image(struct image_store *store, const struct trace *trace, enum image_kind kind,
				    const struct code_change *change)
{
	static const struct trace_embedded_file nothing;
	const struct trace_embedded_file *file = trace_embedded_file(trace, change) ?: &nothing;
	const struct build_id *id = &change->build_id;
	const char *path = change->path;
	bool was_overwritten = file->flags & TRACE_IMAGE_OVERWRITTEN;
	if (!id->size)
		id = file->build_id.size ? &file->build_id : trace_build_id(trace, path) ?: id;

	AUTO(freep) char *link = NULL;
	AUTO(freep) char *key = NULL;
	if ((file->link && asprintf(&link, "%s/%s", trace_folder(trace), file->link) < 0) ||
	    asprintf(&key, "%d %d %s %" PRIx64 " %x %s %s", kind, was_overwritten, build_id_format(id).text, file->size,
		     file->fingerprint, path, link ?: "") < 0)
		return NULL;
	struct image *image;
	HASH_FIND_STR(store->images_by_key, key, image);
	if (image)
		return image;

	image = image_new(store, kind, path);
	if (!image || (file->ranges.count && !(image->embedded = contents_from_trace(file, trace_input(trace)))))
		return NULL;
	set_build_id(image, id);
	image->recorded_size = file->size;
	image->was_overwritten = was_overwritten;
	image->is_in_trace = file->ranges.count;
	image->may_have_holes = trace_facts(trace)->damaged;
	image->link =
		(struct trace_embedded_file){ .size = file->size, .build_id = file->build_id, .link = TAKE(link) };
	image->key = TAKE(key);
	HASH_ADD_KEYPTR(hh, store->images_by_key, image->key, strlen(image->key), image);
	return image->hh.tbl ? image : NULL;
}

static bool is_anonymous(const char *path)
{
	static const char *const prefixes[] = { "//anon", "/dev/zero", "/anon_hugepage", "[heap]", "[stack", "[anon" };
	for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++)
		if (strncmp(path, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return !*path;
}

struct image *image_for_change(struct image_store *store, const struct trace *trace, const struct code_change *change)
{
	if (change->kind == CODE_PLACED)
		return recorded_image(store, trace, IMAGE_FILE, change);
	if (change->kind == CODE_MAPPED && !is_anonymous(change->path))
		return recorded_image(store, trace, change->process == TRACE_KERNEL_PROCESS ? IMAGE_KERNEL : IMAGE_FILE,
				      change);

	char map_path[sizeof("/tmp/perf--2147483648.map")];
	snprintf(map_path, sizeof(map_path), "/tmp/perf-%d.map", change->pid);
	struct image *names = recorded_image(store, trace, IMAGE_PERF_MAP, &(struct code_change){ .path = map_path });
	struct image *image = image_new(store, change->bytes ? IMAGE_GENERATED : IMAGE_ANONYMOUS, "[jit]");
	if (!names || !image)
		return NULL;
	names->path = image->path;
	image->named_by = names;
	image->base = change->start;
	if (change->bytes) {
		image->file = calloc(1, sizeof(*image->file) + change->size);
		const uint8_t *copy = image->file ? memcpy(image->file + 1, change->bytes, change->size) : NULL;
		if (!copy || !(image->file->contents = contents_from_memory(copy, change->size, NULL)))
			return NULL;
		image->located = true;
	}
	return image;
}

static void set_bias(struct mapping *mapping)
{
	const struct elf_file *file = mapping->image->file;
	uint64_t address_of_file = mapping->start - mapping->file_offset;
	mapping->bias = address_of_file - mapping->image->base;
	if (!file)
		return;
	VEC_FOREACH(segment, &file->segments) {
		bool overlaps = segment->p_type == PT_LOAD &&
				mapping->file_offset < segment->p_offset + segment->p_filesz &&
				segment->p_offset < mapping->file_offset + (mapping->end - mapping->start);
		if (overlaps)
			mapping->bias = address_of_file + segment->p_offset - segment->p_vaddr;
		if (overlaps && elf_segment_is_code(segment))
			return;
	}
}

const struct mapping *image_mapping(struct image *image, uint64_t start, uint64_t end, uint64_t file_offset)
{
	struct mapping_key key = { image, start, end, file_offset };
	struct interned_mapping *mapping;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, image->store->mappings, &key, sizeof(key), mapping);
	if (mapping)
		return &mapping->public;

	mapping = malloc(sizeof(*mapping));
	if (!mapping)
		return NULL;
	*mapping = (struct interned_mapping){
		.public = { .start = start, .end = end, .file_offset = file_offset, .image = image }, .key = key
	};
	set_bias(&mapping->public);
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_ADD(hh, image->store->mappings, key, sizeof(key), mapping);
	if (!mapping->hh.tbl) {
		free(mapping);
		return NULL;
	}
	mapping->older = TAKE_AND_SET(image->mappings, mapping);
	return &mapping->public;
}

static bool may_use_given_file(const struct image *image)
{
	VEC_FOREACH(given, &image->store->given)
		if (given_file_is_for(given, image, NULL))
			return true;
	return false;
}

void image_locate(struct image *image)
{
	pthread_mutex_lock(&image->store->lock);
	if (!image->located) {
		locate_code(image);
		if (image->file && !image->build_id.size)
			set_build_id(image, &image->file->build_id);
		for (struct interned_mapping *mapping = image->mappings; mapping; mapping = mapping->older)
			set_bias(&mapping->public);
		if (!image->borrows_file && !may_use_given_file(image))
			image->lock = &image->own_lock;
		atomic_store_explicit(&image->located, true, memory_order_release);
	}
	pthread_mutex_unlock(&image->store->lock);
}

size_t mapping_code(const struct mapping *mapping, uint64_t address, const uint8_t **ret_bytes)
{
	const struct elf_file *file = image_file(mapping->image);
	if (!file)
		return 0;
	size_t size = contents_get_code(file->contents, mapping->file_offset + (address - mapping->start), ret_bytes);

	/* A mapping of generated code may end inside an instruction, whose other bytes its image has. */
	uint64_t beyond = mapping->image->kind == IMAGE_GENERATED ? LONGEST_INSTRUCTION : 0;
	return MIN(size, mapping->end - address + beyond);
}

bool mapping_has_entry_point(const struct mapping *mapping, uint64_t address)
{
	const struct elf_file *file = image_file(mapping->image);
	return file && file->elf && address - mapping->bias == file->header.e_entry;
}

size_t image_code(struct image *image, uint64_t address, const uint8_t **ret_bytes)
{
	const struct elf_file *file = image_file(image);
	if (!file || !file->elf)
		return file ? contents_get_code(file->contents, address - image->base, ret_bytes) : 0;

	const GElf_Phdr *segment = elf_file_code_segment(file, address);
	if (!segment)
		return 0;
	uint64_t into = address - segment->p_vaddr;
	size_t size = contents_get_code(file->contents, segment->p_offset + into, ret_bytes);
	return MIN(size, segment->p_filesz - into);
}

struct path_text image_plain_path(const struct image *image)
{
	static const char suffix[] = " (deleted)";
	struct path_text path;
	size_t length = MIN(strlen(image->recorded_path), sizeof(path.text) - 1), cut = strlen(suffix);
	if (length > cut && strcmp(image->recorded_path + length - cut, suffix) == 0)
		length -= cut;
	*(char *)mempcpy(path.text, image->recorded_path, length) = '\0';
	return path;
}

struct path_text debug_file_path(const struct build_id *id)
{
	struct path_text path;
	struct build_id_text digits = build_id_format(id);
	snprintf(path.text, sizeof(path.text), DEBUG_ROOT "/.build-id/%.2s/%s.debug", digits.text, digits.text + 2);
	return path;
}

const struct elf_file *image_file_to_copy(struct image *image)
{
	const struct elf_file *file = image_file(image);
	if (!file && image->kind == IMAGE_FILE && (*image->recorded_path != '[' || image->build_id.size))
		store_note(image->store, image->missing_reason);

	/* A trace can name any file on this machine, and only code is to be taken from there. */
	if (file && file->path && !file->elf && image->key && image->kind == IMAGE_FILE) {
		store_note(image->store, store_text(image->store, "left out %s: it is not an ELF file", file->path));
		return NULL;
	}
	return file;
}

const char *image_path(const struct image *image)
{
	return image->path;
}

const char *image_missing_reason(const struct image *image)
{
	return image->missing_reason
		       ?: store_text(image->store, "part of the code of %s%s%s is missing: give the file with --elf",
				     image->path, image->build_id.size ? ", build id " : "", image->build_id_text.text);
}
