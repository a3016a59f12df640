/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/loaded.h"

#include <errno.h>

#include "ptdecode/image/image.h"
#include "ptdecode/input/search.h"

static struct loaded_file describe_file(const struct mapping *mapping, const struct elf_file *file)
{
	struct path_text path = image_plain_path(mapping->image);
	struct loaded_file loaded = {
		.mapping = mapping,
		.path = store_text(mapping->image->store, "%s%s", *path.text == '/' ? "" : "/", path.text),
		.start = mapping->start,
		.end = mapping->end,
		.entry = mapping->bias + file->header.e_entry,
		.header_count = file->header.e_phnum,
	};
	VEC_FOREACH(segment, &file->segments) {
		uint64_t address = mapping->bias + segment->p_vaddr;
		if (segment->p_type == PT_DYNAMIC)
			loaded.dynamic = address;
		if (segment->p_type == PT_INTERP)
			loaded.interpreter = address;
		if (segment->p_type != PT_LOAD)
			continue;
		loaded.start = MIN(loaded.start, address);
		loaded.end = MAX(loaded.end, address + segment->p_memsz);
		if (file->header.e_phoff - segment->p_offset < segment->p_filesz)
			loaded.headers = address + file->header.e_phoff - segment->p_offset;
	}
	return loaded;
}

static int start_period(struct file_history *history, size_t moment)
{
	if (!VEC_PUSH(&history->periods, (struct file_period){ .first_moment = moment }))
		return -ENOMEM;
	struct file_period *period = VEC_LAST(&history->periods);
	if (period > history->periods.items)
		VEC_FOREACH(file, &period[-1].files)
			if (!VEC_PUSH(&period->files, *file))
				return -ENOMEM;
	return 0;
}

static bool overlap(const struct loaded_file *a, const struct loaded_file *b)
{
	return a->start < b->end && b->start < a->end;
}

static int add_file(struct file_history *history, const struct mapping *mapping, size_t moment)
{
	VEC_FOREACH(other, &VEC_LAST(&history->periods)->files)
		if (other->mapping->image == mapping->image && other->mapping->bias == mapping->bias)
			return 0;
	const struct elf_file *file = image_file_to_copy(mapping->image);
	if (!file || !file->elf || mapping->image->kind != IMAGE_FILE)
		return 0;

	struct loaded_file loaded = describe_file(mapping, file);
	bool replaces = false;
	VEC_FOREACH(other, &VEC_LAST(&history->periods)->files)
		replaces |= overlap(other, &loaded);
	if (replaces && VEC_LAST(&history->periods)->first_moment != moment && start_period(history, moment) < 0)
		return -ENOMEM;

	loaded_files *list = &VEC_LAST(&history->periods)->files;
	size_t kept = 0;
	VEC_FOREACH(other, list)
		if (!overlap(other, &loaded))
			list->items[kept++] = *other;
	list->count = kept;
	return VEC_PUSH(list, loaded) ? 0 : -ENOMEM;
}

static int start_history(struct file_history *history, const struct spaces *spaces, size_t moment)
{
	const struct mapped_image *mapped;
	for (size_t i = 0; (mapped = spaces_mapped_image(spaces, i)); i++)
		for (struct interned_mapping *each = mapped->image->mappings; each; each = each->hh.next)
			if (mapped->image->kind == IMAGE_FILE &&
			    !VEC_PUSH(&history->all_mappings, (struct file_mapping){ &each->public, false }))
				return -ENOMEM;
	int r = start_period(history, moment);
	for (size_t i = 0; r >= 0 && i < spaces_placement_count(spaces); i++)
		r = add_file(history, spaces_placement(spaces, i)->mapping, moment);
	return r;
}

int file_history_add(struct file_history *history, const struct spaces *spaces, const struct space *space,
		     size_t moment)
{
	int r = history->periods.count ? 0 : start_history(history, spaces, moment);
	if (r < 0 || TAKE_AND_SET(history->space, space) == space)
		return r;
	/* A trace does not show munmap, so what is left of a replaced file must not bring it back. */
	VEC_FOREACH(each, &history->all_mappings) {
		bool was_mapped =
			TAKE_AND_SET(each->is_mapped, space_find(space, each->mapping->start) == each->mapping);
		if (each->is_mapped && !was_mapped && add_file(history, each->mapping, moment) < 0)
			return -ENOMEM;
	}
	return 0;
}

void file_history_free(struct file_history *history)
{
	VEC_FOREACH(period, &history->periods)
		VEC_FREE(&period->files);
	VEC_FREE(&history->periods);
	VEC_FREE(&history->all_mappings);
}

const struct file_period *file_history_at(const struct file_history *history, size_t moment)
{
	size_t count = COUNT_UP_TO(history->periods.items, history->periods.count, first_moment, moment);
	return &history->periods.items[count ? count - 1 : 0];
}

size_t loaded_read_constant(const loaded_files *list, uint64_t address, uint8_t *ret, size_t size)
{
	VEC_FOREACH(loaded, list) {
		const struct elf_file *file = image_file(loaded->mapping->image);
		VEC_FOREACH(segment, &file->segments) {
			uint64_t within = address - loaded->mapping->bias - segment->p_vaddr;
			if (segment->p_type != PT_LOAD || segment->p_flags & PF_W || within >= segment->p_filesz)
				continue;
			size = MIN(size, segment->p_filesz - within);
			const uint8_t *bytes = contents_get(file->contents, segment->p_offset + within, size);
			if (bytes)
				memcpy(ret, bytes, size);
			return bytes ? size : 0;
		}
	}
	return 0;
}

uint64_t loaded_find_code(const loaded_files *list, const uint8_t *bytes, size_t size)
{
	VEC_FOREACH(loaded, list) {
		const struct elf_file *file = image_file(loaded->mapping->image);
		const GElf_Phdr *code = elf_file_code_segment(file, loaded->mapping->start - loaded->mapping->bias);
		const uint8_t *all = code ? contents_get(file->contents, code->p_offset, code->p_filesz) : NULL;
		const uint8_t *found = all ? memmem(all, code->p_filesz, bytes, size) : NULL;
		if (found)
			return loaded->mapping->bias + code->p_vaddr + (uint64_t)(found - all);
	}
	return 0;
}

const struct elf_file *loaded_open(const loaded_files *list, const char *path)
{
	VEC_FOREACH(loaded, list)
		if (strcmp(loaded->path, path) == 0)
			return image_file(loaded->mapping->image);

	VEC_FOREACH(loaded, list) {
		/* What dwz moved out is asked for only after the file that refers to it. */
		struct image *image = loaded->mapping->image;
		if (!image->source && strcmp(debug_file_path(&image_file(image)->build_id).text, path) != 0)
			continue;
		const struct elf_file *files[IMAGE_DEBUG_FILES];
		size_t count = image_debug_files(image, files);
		for (size_t i = 0; i < count; i++)
			if (files[i] != image_file(image) &&
			    strcmp(debug_file_path(&files[i]->build_id).text, path) == 0)
				return files[i];
	}
	return NULL;
}

size_t loaded_read_file(const struct elf_file *file, uint64_t offset, size_t size, const uint8_t **ret)
{
	struct cursor all = contents_all(file->contents);
	size_t total = all.left;
	offset = MIN(offset, total);
	size = MIN(size, total - offset);

	struct file_range part;
	for (size_t i = 0; contents_part(file->contents, i, &part); i++) {
		uint64_t from = MAX(part.from, offset), to = MIN(part.to, offset + size);
		if (from < to && !contents_get(file->contents, from, to - from))
			return 0;
	}
	*ret = all.next + offset;
	return size;
}
