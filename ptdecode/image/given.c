/* SPDX-License-Identifier: MIT */
/*
 * Applies each file that the user gave to one trace: it replaces a file that the trace maps, or is put at an address.
 */

#include "base/error.h"
#include "ptdecode/image/image.h"
#include "ptdecode/image/unplaced.h"
#include "ptdecode/input/facts.h"

static bool is_kernel_address(uint64_t address)
{
	return address >> 63;
}

bool image_is_kernel(const struct image *image)
{
	VEC_FOREACH(segment, &image->file->segments)
		if (elf_segment_is_code(segment) && is_kernel_address(segment->p_vaddr))
			return true;
	return false;
}

/* As in ptxed, FILE:BASE gives the address of the lowest segment. A kernel's per-CPU segment, at 0, does not count. */
uint64_t image_lowest_address(const struct image *image)
{
	uint64_t lowest = UINT64_MAX;
	bool is_kernel = image_is_kernel(image);
	VEC_FOREACH(segment, &image->file->segments)
		if (segment->p_type == PT_LOAD && is_kernel == is_kernel_address(segment->p_vaddr))
			lowest = MIN(lowest, segment->p_vaddr);
	return lowest;
}

bool given_file_is_for(const struct given_file *given, const struct image *image, bool *ret_conflicts)
{
	bool is_candidate = !given->is_raw && !given->image->is_guest_code && image->kind == IMAGE_FILE;
	bool same_name = is_candidate &&
			 strcmp(basename(image_plain_path(image).text), basename(given->image->recorded_path)) == 0;
	bool same_id = is_candidate && build_id_matches(&image->build_id, &given->image->build_id);
	if (ret_conflicts)
		*ret_conflicts = same_name && image->build_id.size && !same_id;
	return same_id || (same_name && !image->build_id.size);
}

static int refuse(const struct image *image, const char *traced, const struct build_id *id, struct ptbuf_error *error)
{
	return FAIL(error, -ESTALE, "%s is refused: its build id is %s, but the %s that was traced had %s", image->path,
		    image->build_id.size ? image->build_id_text.text : "absent", traced, build_id_format(id).text);
}

/* 1 when the trace maps the given file, and 0 when it does not. Fails when it maps only another build of it. */
static int check_replacement(struct spaces *spaces, const struct given_file *given, struct ptbuf_error *error)
{
	const struct image *other_build = NULL;
	const struct mapped_image *mapped;
	for (size_t i = 0; (mapped = spaces_mapped_image(spaces, i)); i++) {
		bool conflicts;
		if (mapped->image->key && given_file_is_for(given, mapped->image, &conflicts))
			return 1;
		other_build = mapped->image->key && conflicts ? mapped->image : other_build;
	}
	return other_build ? refuse(given->image, other_build->path, &other_build->build_id, error) : 0;
}

static bool find_symbol(const struct elf_file *file, const char *name, uint64_t *ret)
{
	struct elf_section table;
	Elf_Data *data = elf_file_find_section(file, ".symtab", &table);
	struct cursor strings = data ? elf_file_linked_strings(file, &table) : (struct cursor){ 0 };
	GElf_Sym entry;
	for (int i = 0; data && gelf_getsym(data, i, &entry); i++) {
		if (strcmp(elf_string_at(strings, entry.st_name), name) == 0) {
			*ret = entry.st_value;
			return true;
		}
	}
	return false;
}

static int place(struct spaces *spaces, struct image *image, uint64_t bias, struct ptbuf_error *error)
{
	return spaces_place(spaces, image, bias) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

/* perf names the kernel's mapping after a symbol, "[kernel.kallsyms]_text", and gives its address as the offset. */
static int place_kernel(struct spaces *spaces, struct image *image, struct ptbuf_error *error)
{
	const struct trace *trace = spaces_trace(spaces);
	for (size_t i = 0; i < trace_code_change_count(trace); i++) {
		const struct code_change *change = trace_code_change(trace, i);
		if (change->kind != CODE_MAPPED || strncmp(change->path, KERNEL_MAPPING, strlen(KERNEL_MAPPING)) != 0 ||
		    !is_kernel_address(change->file_offset))
			continue;
		const struct build_id *id =
			change->build_id.size ? &change->build_id : trace_build_id(trace, change->path);
		if (id && !build_id_matches(id, &image->build_id))
			return refuse(image, "kernel", id, error);
		uint64_t linked_at = image_lowest_address(image);
		find_symbol(image->file, change->path + strlen(KERNEL_MAPPING), &linked_at);
		return place(spaces, image, change->file_offset - linked_at, error);
	}
	return spaces_add_unplaced(spaces, image) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

int given_file_apply(struct spaces *spaces, const struct given_file *given, struct ptbuf_error *error)
{
	struct image *image = given->image;
	if (given->is_raw) {
		struct file_range range = image->given_range;
		return spaces_place_range(spaces, image, given->base, range.to - range.from, range.from) < 0
			       ? FAIL_NO_MEMORY(error)
			       : 0;
	}

	bool has_code = elf_file_has_code(image->file);
	if (has_code && given->has_base)
		return place(spaces, image, given->base - image_lowest_address(image), error);
	if (image->file->header.e_type == ET_CORE || image->is_guest_code)
		return place(spaces, image, 0, error);
	int r = check_replacement(spaces, given, error);
	if (r)
		return MIN(r, 0);
	if (has_code && image_is_kernel(image))
		return place_kernel(spaces, image, error);

	struct trace *trace = spaces_trace(spaces);
	if (spaces_have_sideband(spaces) && trace_is_complete(trace))
		store_note(image->store,
			   store_text(image->store, "%s maps no file with the name or build id of --elf %s",
				      trace_facts(trace)->path, image->path));
	if (spaces_have_sideband(spaces) || !has_code)
		return 0;
	if (image->file->header.e_type == ET_EXEC)
		return place(spaces, image, 0, error);
	return spaces_add_unplaced(spaces, image) < 0 ? FAIL_NO_MEMORY(error) : 0;
}
