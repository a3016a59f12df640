/* SPDX-License-Identifier: MIT */
/* --pack: makes records of the files that a trace lacks. The rest of it is copied byte for byte, even if damaged. */
#include "ptdecode/image/pack/pack.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "ptdecode/image/image.h"
#include "ptdecode/input/copy.h"
#include "tracefile/embed.h"

struct packer {
	struct trace_records records;
	uint64_t last_id;
	byte_list split_dwarf; /* of the current image, if its file does not carry that yet */
	const struct elf_file *has_skeletons;
	VEC(struct build_id) debug_ids; /* of the debug files that are in `records` */
};

static void packer_free(struct packer *packer)
{
	trace_records_free(&packer->records);
	VEC_FREE(&packer->debug_ids);
	VEC_FREE(&packer->split_dwarf);
}

static int add_ranges(struct packer *packer, struct contents *contents, uint64_t offset, uint64_t end)
{
	const uint8_t *bytes = offset < end ? contents_get(contents, offset, end - offset) : NULL;
	return bytes ? embed_bytes(&packer->records, packer->last_id, offset, bytes, end - offset) : 0;
}

/* Embeds the bytes of [from, to) that are present, for a file from which embed_image() cannot pick sections. */
static int add_contents(struct packer *packer, const struct elf_file *file, uint64_t from, uint64_t to)
{
	size_t size = contents_all(file->contents).left;
	size_t extra = file == packer->has_skeletons ? packer->split_dwarf.count : 0;
	struct trace_record_image image = { .image_id = packer->last_id,
					    .file_size = size + extra,
					    .build_id_size = file->build_id.size };
	memcpy(image.build_id, file->build_id.bytes, sizeof(image.build_id));
	int r = trace_records_add_private(&packer->records, TRACE_RECORD_IMAGE, &image, sizeof(image), NULL, 0);
	struct file_range part;
	for (size_t i = 0; r >= 0 && contents_part(file->contents, i, &part); i++)
		r = add_ranges(packer, file->contents, MAX(part.from, from), MIN(part.to, to));
	return r ?: embed_bytes(&packer->records, packer->last_id, size, packer->split_dwarf.items, extra);
}

static int add_file(struct packer *packer, const struct elf_file *file, struct file_range range, const char *name,
		    uint64_t inode, struct ptbuf_error *error)
{
	struct trace_record_image_name record = { ++packer->last_id, inode };
	/* What dwz shares is all DWARF, and has no segment in which embed_image() would find its build id. */
	if (file->elf && file->path && (file->segments.count || elf_file_find_section(file, ".text", NULL))) {
		struct ptbuf_error cause = { "it has gone" };
		AUTO(closep) int fd = open_regular_file(file->path);
		if (fd < 0 || embed_image(fd, packer->last_id, EMBED_ALL, &packer->records, &cause) < 0)
			return FAIL(error, -EIO, "cannot pack %s: %s", file->path, cause.message);
	} else if (add_contents(packer, file, range.from, range.to) < 0) {
		return FAIL_NO_MEMORY(error);
	}
	int r = trace_records_add_private(&packer->records, TRACE_RECORD_IMAGE_NAME, &record, sizeof(record), name,
					  strlen(name) + 1);
	return r < 0 ? FAIL(error, r, "cannot pack %s: %s", name, strerror(-r)) : 0;
}

static int add_debug_file(struct packer *packer, struct image *image, const struct elf_file *file,
			  struct ptbuf_error *error)
{
	if (!file->build_id.size) {
		store_note(image->store,
			   store_text(image->store, "left out %s: a debug file needs a build id", file->path));
		return 0;
	}
	VEC_FOREACH(id, &packer->debug_ids)
		if (build_id_matches(id, &file->build_id))
			return 0;
	if (!VEC_PUSH(&packer->debug_ids, file->build_id))
		return FAIL_NO_MEMORY(error);
	return add_file(packer, file, WHOLE_FILE, debug_file_path(&file->build_id).text, 0, error);
}

static int add_image(struct packer *packer, const struct mapped_image *mapped, struct ptbuf_error *error)
{
	struct image *image = mapped->image;
	const struct elf_file *file = image_file_to_copy(image);
	if (!file)
		return 0;

	/* An --elf with the build id of what the trace holds has the same code, and perhaps fewer symbols. */
	bool is_held = image->is_in_trace && (!file->path || (image->build_id.size && !image->may_have_holes));
	VEC_FREE(&packer->split_dwarf);
	if (!image_collect_split_dwarf(image, &packer->has_skeletons, &packer->split_dwarf))
		return FAIL_NO_MEMORY(error);
	is_held &= file != packer->has_skeletons || !packer->split_dwarf.count;
	int r = is_held ? 0 : add_file(packer, file, image->given_range, image->recorded_path, mapped->inode, error);

	const struct elf_file *debug_files[IMAGE_DEBUG_FILES];
	size_t count = image_debug_files(image, debug_files);
	for (size_t i = 0; r >= 0 && i < count; i++)
		if (debug_files[i]->path && (is_held || debug_files[i] != file))
			r = add_debug_file(packer, image, debug_files[i], error);
	return r;
}

static int add_all(struct packer *packer, struct spaces *spaces, struct ptbuf_error *error)
{
	if (spaces_have_guest_code(spaces))
		store_note(spaces_store(spaces), "left out the guest's code: send it beside the trace");
	const struct mapped_image *mapped;
	for (size_t i = 0; (mapped = spaces_mapped_image(spaces, i)); i++) {
		int r = add_image(packer, mapped, error);
		if (r < 0)
			return r;
	}
	for (size_t i = 0; i < spaces_placement_count(spaces); i++) {
		const struct placed_mapping *placed = spaces_placement(spaces, i);
		const struct mapping *mapping = placed->mapping;
		struct trace_record_placement record = { mapping->start, mapping->end - mapping->start,
							 mapping->file_offset, placed->inode };
		const char *path = mapping->image->recorded_path;
		if (trace_records_add_private(&packer->records, TRACE_RECORD_PLACEMENT, &record, sizeof(record), path,
					      strlen(path) + 1) < 0)
			return FAIL_NO_MEMORY(error);
	}
	return 0;
}

static int write_in_place(struct trace *trace, const struct trace_records *records, const char *path,
			  struct ptbuf_error *error)
{
	AUTO(closep)
	int fd = strcmp(path, "-") == 0 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
					: open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	return fd < 0 ? FAIL_ERRNO(error, "cannot write %s", path) : trace_copy(trace, records, fd, error);
}

static int write_and_rename(struct trace *trace, const struct trace_records *records, const char *path,
			    struct ptbuf_error *error)
{
	AUTO(freep) char *target = realpath(path, NULL);
	AUTO(freep) char *temporary = NULL;
	if (asprintf(&temporary, "%s.%d.part", target ?: path, getpid()) < 0)
		return FAIL_NO_MEMORY(error);
	AUTO(closep) int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
	if (fd < 0)
		return FAIL_ERRNO(error, "cannot write %s", path);
	int r = trace_copy(trace, records, fd, error);
	if (r >= 0 && rename(temporary, target ?: path) < 0)
		r = FAIL_ERRNO(error, "cannot write %s", path);
	if (r < 0)
		unlink(temporary);
	return r;
}

int spaces_pack(struct spaces *spaces, const char *path, struct ptbuf_error *error)
{
	if (strcasecmp(strrchr(path, '.') ?: "", ".zst") == 0)
		return FAIL(error, -EINVAL, "--pack does not compress: drop .zst from %s, and run zstd on it", path);
	AUTO(packer_free) struct packer packer = { 0 };
	int r = spaces_read_to_end(spaces, error) ?: add_all(&packer, spaces, error);
	if (r < 0)
		return r;

	struct stat status;
	bool is_stream = strcmp(path, "-") == 0 || (stat(path, &status) == 0 && !S_ISREG(status.st_mode));
	return (is_stream ? write_in_place : write_and_rename)(spaces_trace(spaces), &packer.records, path, error);
}
