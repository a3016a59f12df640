/* SPDX-License-Identifier: MIT */
#include "tracefile/embed.h"

#include <gelf.h>
#include <limits.h>
#include <string.h>
#include <zstd.h>

#include "base/error.h"
#include "base/process.h"
#include "objfile/go_table.h"
#include "objfile/implied.h"
#include "objfile/split_dwarf.h"
#include "tracefile/crc32c.h"

enum {
	/* Every recording waits for it. This is half as fast again as level 1, for an eighth more bytes. */
	COMPRESSION_LEVEL = -1
};

DEFINE_CLEANUP(Elf *, elf_end)
DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

struct kept_range {
	uint64_t start, end;
};

struct selection {
	Elf *elf;
	const uint8_t *bytes;
	size_t size;
	VEC(struct kept_range) extents;
	byte_list split_dwarf; /* goes after the end of the file */
	bool out_of_memory;
	struct trace_record_image image;
};

static void selection_free(struct selection *selection)
{
	VEC_FREE(&selection->extents);
	VEC_FREE(&selection->split_dwarf);
}

static void keep(struct selection *selection, uint64_t offset, uint64_t size)
{
	if (offset >= selection->size || size == 0)
		return;
	struct kept_range extent = { offset, offset + MIN(size, selection->size - offset) };
	selection->out_of_memory |= !VEC_PUSH(&selection->extents, extent);
}

static void find_build_id(struct selection *selection, const GElf_Phdr *segment)
{
	Elf_Data *notes = elf_getdata_rawchunk(selection->elf, segment->p_offset, segment->p_filesz,
					       segment->p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
	GElf_Nhdr note;
	size_t name, description;

	for (size_t next = 0; notes && (next = gelf_getnote(notes, next, &note, &name, &description));) {
		const char *bytes = notes->d_buf;
		if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz <= TRACE_BUILD_ID_MAX &&
		    note.n_namesz == sizeof(ELF_NOTE_GNU) && memcmp(bytes + name, ELF_NOTE_GNU, note.n_namesz) == 0) {
			selection->image.build_id_size = note.n_descsz;
			memcpy(selection->image.build_id, bytes + description, note.n_descsz);
		}
	}
}

static void select_segments(struct selection *selection, const GElf_Ehdr *header)
{
	size_t count = 0;
	GElf_Phdr segment;

	elf_getphdrnum(selection->elf, &count);
	keep(selection, header->e_phoff, count * header->e_phentsize);
	for (size_t i = 0; i < count && gelf_getphdr(selection->elf, i, &segment); i++) {
		if (segment.p_type == PT_NOTE)
			find_build_id(selection, &segment);
		if ((segment.p_type == PT_LOAD && segment.p_flags & PF_X) || segment.p_type == PT_NOTE ||
		    segment.p_type == PT_DYNAMIC || segment.p_type == PT_INTERP || segment.p_type == PT_GNU_EH_FRAME)
			keep(selection, segment.p_offset, segment.p_filesz);
	}
}

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_dwarf(const char *name)
{
	return starts_with(name, ".debug_") || starts_with(name, ".zdebug_");
}

static bool describes_code(const GElf_Shdr *section, const char *name)
{
	switch (section->sh_type) {
	case SHT_SYMTAB:
	case SHT_SYMTAB_SHNDX:
	case SHT_DYNSYM:
	case SHT_STRTAB:
	case SHT_NOTE:
	case SHT_RELA: /* they name the PLT stubs */
	case SHT_GNU_versym:
	case SHT_GNU_verdef:
	case SHT_GNU_verneed:
		return true;
	default:
		return starts_with(name, ".eh_frame") || starts_with(name, ".gnu_debug") ||
		       strcmp(name, ".gcc_except_table") == 0;
	}
}

/* Keeps either the DWARF sections or the other useful ones. Returns the size of the DWARF. */
static uint64_t select_sections(struct selection *selection, bool dwarf)
{
	size_t names = 0;
	uint64_t dwarf_size = 0;
	GElf_Shdr section;

	elf_getshdrstrndx(selection->elf, &names);
	for (Elf_Scn *next = NULL; (next = elf_nextscn(selection->elf, next));) {
		if (!gelf_getshdr(next, &section) || section.sh_type == SHT_NOBITS)
			continue;
		const char *name = elf_strptr(selection->elf, names, section.sh_name) ?: "";
		if (is_dwarf(name))
			dwarf_size += MIN(section.sh_size, selection->size);
		if (dwarf ? is_dwarf(name) : describes_code(&section, name))
			keep(selection, section.sh_offset, section.sh_size);
	}
	return dwarf_size;
}

/* What names the code of a program that lacks symbols, DWARF or section headers. */
static void select_runtime_tables(struct selection *selection)
{
	struct elf_view view = view_of_elf(selection->elf);
	struct implied_sections implied;
	if (implied_sections_find(&view, &implied))
		for (size_t i = IMPLIED_TEXT + 1; i < IMPLIED_END; i++)
			keep(selection, implied.headers[i].sh_offset, implied.headers[i].sh_size);

	struct go_table table;
	if (go_table_open(&view, &table)) {
		const struct cursor parts[] = { table.whole, table.module, go_table_inline_trees(&table) };
		for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
			keep(selection, view_offset_of(&view, parts[i]), parts[i].left);
	}
}

static void select_split_dwarf(struct selection *selection, int fd, uint64_t limit)
{
	char path[PATH_MAX] = "";
	bool has_path = readlink(own_fd_path(fd).text, path, sizeof(path) - 1) > 0;
	AUTO(split_finder_free)
	struct split_finder finder = { .program = view_of_elf(selection->elf), .paths = { has_path ? path : NULL } };
	selection->out_of_memory |= !split_units_collect(&finder, limit, &selection->split_dwarf);
	selection->image.file_size += selection->split_dwarf.count;
}

static void select_extents(struct selection *selection, int fd, const GElf_Ehdr *header, enum embed_mode mode)
{
	size_t section_count = 0;

	elf_getshdrnum(selection->elf, &section_count);
	keep(selection, 0, header->e_ehsize);
	keep(selection, header->e_shoff, section_count * header->e_shentsize);
	select_segments(selection, header);
	select_runtime_tables(selection);

	uint64_t dwarf_size = select_sections(selection, false);
	if (mode == EMBED_NONE) {
		selection->extents.count = 0;
	} else if (mode == EMBED_AUTO && dwarf_size > EMBED_AUTO_DWARF_MAX) {
		selection->image.flags |= TRACE_IMAGE_DWARF_LEFT_OUT;
	} else if (dwarf_size > 0) {
		selection->image.flags |= TRACE_IMAGE_HAS_DWARF;
		select_sections(selection, true);
		select_split_dwarf(selection, fd, mode == EMBED_AUTO ? EMBED_AUTO_DWARF_MAX - dwarf_size : UINT64_MAX);
	}
}

static int compare_extents(const void *a, const void *b)
{
	return COMPARE(((const struct kept_range *)a)->start, ((const struct kept_range *)b)->start);
}

static void merge_extents(struct selection *selection)
{
	size_t count = 0;

	VEC_SORT(&selection->extents, compare_extents);
	VEC_FOREACH(extent, &selection->extents) {
		struct kept_range *last = count ? &selection->extents.items[count - 1] : NULL;
		if (last && extent->start <= last->end)
			last->end = MAX(last->end, extent->end);
		else
			selection->extents.items[count++] = *extent;
	}
	selection->extents.count = count;
}

static int add_range(ZSTD_CCtx *compressor, struct trace_records *records, struct trace_record_image_range range,
		     const uint8_t *bytes)
{
	uint8_t frame[ZSTD_COMPRESSBOUND(TRACE_RANGE_MAX)];
	range.crc32c = crc32c(0, bytes, range.size);
	size_t packed = ZSTD_compressCCtx(compressor, frame, sizeof(frame), bytes, range.size, COMPRESSION_LEVEL);
	if (ZSTD_isError(packed))
		return -ENOMEM;
	return trace_records_add_private(records, TRACE_RECORD_IMAGE_RANGE, &range, sizeof(range), frame, packed);
}

/* Where the records of one image go. */
struct image_output {
	uint64_t image_id;
	ZSTD_CCtx *compressor;
	struct trace_records *records;
	FILE *stream; /* if it is not NULL, each record moves on there at once */
};

static void pass_on(const struct image_output *out)
{
	if (out->stream)
		fwrite(out->records->bytes.items, 1, TAKE_AND_SET(out->records->bytes.count, 0), out->stream);
}

static int add_ranges(const struct image_output *out, uint64_t offset, const uint8_t *bytes, size_t size)
{
	int r = out->compressor ? 0 : -ENOMEM;
	for (size_t done = 0; r == 0 && done < size; done += TRACE_RANGE_MAX) {
		struct trace_record_image_range range = { .image_id = out->image_id,
							  .file_offset = offset + done,
							  .size = MIN(size - done, TRACE_RANGE_MAX) };
		r = add_range(out->compressor, out->records, range, bytes + done);
		pass_on(out);
	}
	return r;
}

int embed_bytes(struct trace_records *records, uint64_t image_id, uint64_t offset, const uint8_t *bytes, size_t size)
{
	AUTO(ZSTD_freeCCtxp) ZSTD_CCtx *compressor = ZSTD_createCCtx();
	return add_ranges(&(struct image_output){ image_id, compressor, records, NULL }, offset, bytes, size);
}

static int add_records(const struct selection *selection, struct trace_records *records, FILE *stream)
{
	AUTO(ZSTD_freeCCtxp) ZSTD_CCtx *compressor = ZSTD_createCCtx();
	const struct trace_record_image *image = &selection->image;
	const struct image_output out = { image->image_id, compressor, records, stream };
	int r = trace_records_add_private(records, TRACE_RECORD_IMAGE, image, sizeof(*image), NULL, 0);
	pass_on(&out);
	VEC_FOREACH(extent, &selection->extents)
		r = r ?: add_ranges(&out, extent->start, selection->bytes + extent->start, extent->end - extent->start);
	return r ?: add_ranges(&out, selection->size, selection->split_dwarf.items, selection->split_dwarf.count);
}

static int embed(int fd, uint64_t image_id, enum embed_mode mode, struct trace_records *records, FILE *stream,
		 struct ptbuf_error *error)
{
	GElf_Ehdr header;

	elf_version(EV_CURRENT);
	AUTO(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	if (!elf || !gelf_getehdr(elf, &header))
		return FAIL(error, -ENOEXEC, "not an ELF file");

	AUTO(selection_free) struct selection selection = { .elf = elf };
	selection.bytes = (const uint8_t *)elf_rawfile(elf, &selection.size);
	if (!selection.bytes)
		return FAIL(error, -EIO, "cannot read the file: %s", elf_errmsg(-1));
	selection.image = (struct trace_record_image){ .image_id = image_id, .file_size = selection.size };

	select_extents(&selection, fd, &header, mode);
	merge_extents(&selection);
	if (selection.out_of_memory || add_records(&selection, records, stream) < 0)
		return FAIL_NO_MEMORY(error);
	return 0;
}

int embed_image(int fd, uint64_t image_id, enum embed_mode mode, struct trace_records *records,
		struct ptbuf_error *error)
{
	return embed(fd, image_id, mode, records, NULL, error);
}

int embed_image_to_stream(int fd, uint64_t image_id, enum embed_mode mode, FILE *stream, struct ptbuf_error *error)
{
	AUTO(trace_records_free) struct trace_records records = { 0 };
	int r = embed(fd, image_id, mode, &records, stream, error);
	return r == 0 && (fflush(stream) != 0 || ferror(stream)) ? FAIL_ERRNO(error, "cannot store its code") : r;
}
