/* SPDX-License-Identifier: MIT */
#include "libptbuf/trace/embed.h"

#include <gelf.h>
#include <string.h>
#include <zstd.h>

#include "base/error.h"

enum {
	COMPRESSION_LEVEL = 1 /* every recording waits for this */
};

DEFINE_CLEANUP(Elf *, elf_end)
DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

struct extent {
	uint64_t start, end;
};

struct selection {
	Elf *elf;
	const uint8_t *bytes;
	size_t size;
	VEC(struct extent) extents;
	bool out_of_memory;
	struct trace_record_image image;
};

static void selection_free(struct selection *selection)
{
	VEC_FREE(&selection->extents);
}

static void keep(struct selection *selection, uint64_t offset, uint64_t size)
{
	if (offset >= selection->size || size == 0)
		return;
	struct extent extent = { offset, offset + MIN(size, selection->size - offset) };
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
		    segment.p_type == PT_DYNAMIC || segment.p_type == PT_GNU_EH_FRAME)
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

static void select_extents(struct selection *selection, const GElf_Ehdr *header, enum embed_mode mode)
{
	size_t section_count = 0;

	elf_getshdrnum(selection->elf, &section_count);
	keep(selection, 0, header->e_ehsize);
	keep(selection, header->e_shoff, section_count * header->e_shentsize);
	select_segments(selection, header);

	uint64_t dwarf_size = select_sections(selection, false);
	if (mode == EMBED_NONE) {
		selection->extents.count = 0;
	} else if (mode == EMBED_AUTO && dwarf_size > EMBED_AUTO_DWARF_MAX) {
		selection->image.flags |= TRACE_IMAGE_DWARF_LEFT_OUT;
	} else if (dwarf_size > 0) {
		selection->image.flags |= TRACE_IMAGE_HAS_DWARF;
		select_sections(selection, true);
	}
}

static int compare_extents(const void *a, const void *b)
{
	return COMPARE(((const struct extent *)a)->start, ((const struct extent *)b)->start);
}

static void merge_extents(struct selection *selection)
{
	size_t count = 0;

	VEC_SORT(&selection->extents, compare_extents);
	VEC_FOREACH(extent, &selection->extents) {
		struct extent *last = count ? &selection->extents.items[count - 1] : NULL;
		if (last && extent->start <= last->end)
			last->end = MAX(last->end, extent->end);
		else
			selection->extents.items[count++] = *extent;
	}
	selection->extents.count = count;
}

static int add_records(struct selection *selection, struct trace_records *records)
{
	uint8_t frame[ZSTD_COMPRESSBOUND(TRACE_RANGE_MAX)];
	AUTO(ZSTD_freeCCtxp) ZSTD_CCtx *compressor = ZSTD_createCCtx();
	if (!compressor)
		return -ENOMEM;

	int r = trace_records_add_private(records, TRACE_RECORD_IMAGE, &selection->image, sizeof(selection->image),
					  NULL, 0);
	VEC_FOREACH(extent, &selection->extents) {
		for (uint64_t offset = extent->start; r == 0 && offset < extent->end; offset += TRACE_RANGE_MAX) {
			struct trace_record_image_range range = { selection->image.image_id, offset,
								  MIN(extent->end - offset, TRACE_RANGE_MAX) };
			size_t size = ZSTD_compressCCtx(compressor, frame, sizeof(frame), selection->bytes + offset,
							range.size, COMPRESSION_LEVEL);
			if (ZSTD_isError(size))
				return -ENOMEM;
			r = trace_records_add_private(records, TRACE_RECORD_IMAGE_RANGE, &range, sizeof(range), frame,
						      size);
		}
	}
	return r;
}

int embed_image(int fd, uint64_t image_id, enum embed_mode mode, struct trace_records *records,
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

	select_extents(&selection, &header, mode);
	merge_extents(&selection);
	if (selection.out_of_memory || add_records(&selection, records) < 0)
		return FAIL_NO_MEMORY(error);
	return 0;
}
