/* SPDX-License-Identifier: MIT */
#include "objfile/dwarf_file.h"

#include <endian.h>
#include <stdio.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cleanup.h"

enum {
	COMPRESSED_WITH_ZSTD = 2,     /* ELFCOMPRESS_ZSTD, which glibc has from 2.37 on */
	MAX_COMPRESSION_RATIO = 1032, /* the most that zlib can reach, and far beyond what zstd does on DWARF */
	MAX_SECTIONS = 16,
};

static const char *const location_sections[] = { ".debug_loc", ".debug_loclists", ".debug_frame" };
static const struct cursor one_byte = { .next = (const uint8_t *)"", .left = 1 };

void dwarf_file_free(struct dwarf_file *file)
{
	dwarf_end(file->dwarf);
	elf_end(file->elf);
	VEC_FREE(&file->headers);
	VEC_FOREACH(buffer, &file->buffers)
		free(*buffer);
	VEC_FREE(&file->buffers);
}

static bool find_gnu_compressed(const struct elf_view *view, const char *name, GElf_Shdr *ret)
{
	char other[sizeof(".zdebug_str_offsets.dwo")];
	snprintf(other, sizeof(other), ".z%s", name + 1);
	return view_find_section(view, other, ret);
}

bool view_has_debug_section(const struct elf_view *view, const char *name)
{
	GElf_Shdr header;
	return (view_find_section(view, name, &header) || find_gnu_compressed(view, name, &header)) &&
	       !view_range(view, header.sh_offset, header.sh_size).overrun;
}

static struct cursor decompress(struct dwarf_file *owner, struct cursor packed, uint32_t type, size_t size)
{
	AUTO(freep) uint8_t *plain = size && size / MAX_COMPRESSION_RATIO <= packed.left ? malloc(size) : NULL;
	unsigned long made = size;
	bool is_whole = false;
	if (plain && type == ELFCOMPRESS_ZLIB)
		is_whole = uncompress(plain, &made, packed.next, packed.left) == Z_OK && made == size;
	else if (plain && type == COMPRESSED_WITH_ZSTD)
		is_whole = ZSTD_decompress(plain, size, packed.next, packed.left) == size;

	if (is_whole && VEC_PUSH(&owner->buffers, plain))
		return (struct cursor){ .next = TAKE(plain), .left = size };
	owner->is_unreadable |= size != 0;
	return (struct cursor){ 0 };
}

struct cursor dwarf_file_read_section(struct dwarf_file *owner, const struct elf_view *view, const char *name)
{
	GElf_Shdr header;
	bool has_name = view_find_section(view, name, &header);
	if (!has_name && !find_gnu_compressed(view, name, &header))
		return (struct cursor){ 0 };

	struct cursor bytes = view_range(view, header.sh_offset, header.sh_size);
	if (!has_name) {
		cursor_take(&bytes, strlen("ZLIB"));
		uint64_t size = be64toh(CURSOR_READ(&bytes, uint64_t));
		return decompress(owner, bytes, ELFCOMPRESS_ZLIB, size);
	}
	if (!(header.sh_flags & SHF_COMPRESSED))
		return bytes;
	if (gelf_getclass(view->elf) == ELFCLASS32) {
		Elf32_Chdr compression = CURSOR_READ(&bytes, Elf32_Chdr);
		return decompress(owner, bytes, compression.ch_type, compression.ch_size);
	}
	Elf64_Chdr compression = CURSOR_READ(&bytes, Elf64_Chdr);
	return decompress(owner, bytes, compression.ch_type, compression.ch_size);
}

bool elf_write_sections(byte_list *out, const struct named_section *sections, size_t count)
{
	Elf64_Shdr headers[MAX_SECTIONS + 2] = { 0 }, *names = &headers[count + 1];
	Elf64_Ehdr file = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
			    .e_type = ET_REL,
			    .e_machine = EM_X86_64,
			    .e_version = EV_CURRENT,
			    .e_shoff = sizeof(file),
			    .e_ehsize = sizeof(file),
			    .e_shentsize = sizeof(*headers),
			    .e_shnum = count + 2,
			    .e_shstrndx = count + 1 };
	size_t table_size = file.e_shnum * sizeof(*headers);
	bool fits = bytes_append(out, &file, sizeof(file)) && bytes_append(out, headers, table_size);

	*names = (Elf64_Shdr){ .sh_type = SHT_STRTAB, .sh_offset = out->count };
	fits = fits && bytes_append(out, "", 1);
	for (size_t i = 0; fits && i < count; i++) {
		headers[i + 1].sh_name = out->count - names->sh_offset;
		fits = bytes_append(out, sections[i].name, strlen(sections[i].name) + 1);
	}
	names->sh_size = out->count - names->sh_offset;

	for (size_t i = 0; fits && i < count; i++) {
		headers[i + 1].sh_type = SHT_PROGBITS;
		headers[i + 1].sh_offset = out->count;
		headers[i + 1].sh_size = sections[i].bytes.left;
		fits = bytes_append(out, sections[i].bytes.next, sections[i].bytes.left);
	}
	if (fits)
		memcpy(out->items + file.e_shoff, headers, table_size);
	return fits;
}

/* libdw reads a section through one of libelf's two descriptions of it, which their user may change. */
static bool set_section(Elf *elf, size_t index, struct cursor bytes)
{
	Elf_Scn *section = elf_getscn(elf, index + 1);
	Elf_Data *converted = elf_getdata(section, NULL), *raw = elf_rawdata(section, NULL);
	if (!converted || !raw)
		return false;
	converted->d_buf = raw->d_buf = (void *)bytes.next;
	converted->d_size = raw->d_size = bytes.left;
	return true;
}

/* Makes a file whose sections hold one byte each, and then puts the real bytes in their place. */
Dwarf *dwarf_file_open_sections(struct dwarf_file *file, const struct named_section *sections, size_t count)
{
	struct named_section stand_ins[MAX_SECTIONS] = { 0 };
	for (size_t i = 0; i < count; i++)
		stand_ins[i] = (struct named_section){ sections[i].name, one_byte };
	if (!elf_write_sections(&file->headers, stand_ins, count))
		return NULL;

	file->elf = elf_memory((char *)file->headers.items, file->headers.count);
	for (size_t i = 0; i < count; i++)
		if (!set_section(file->elf, i, sections[i].bytes))
			return NULL;
	return file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
}

Dwarf *dwarf_file_open(struct dwarf_file *file, const struct elf_view *view)
{
	static const char *const names[] = { ".debug_info",     ".debug_abbrev",    ".debug_line",
					     ".debug_line_str", ".debug_str",       ".debug_str_offsets",
					     ".debug_addr",     ".debug_ranges",    ".debug_rnglists",
					     ".debug_types",    ".gnu_debugaltlink" };
	struct named_section sections[MAX_SECTIONS];
	size_t count = 0;
	for (size_t i = 0; i < ARRAY_LENGTH(location_sections); i++)
		sections[count++] = (struct named_section){ location_sections[i], one_byte };
	for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
		sections[count++] = (struct named_section){ names[i], dwarf_file_read_section(file, view, names[i]) };
	return file->is_unreadable ? NULL : dwarf_file_open_sections(file, sections, count);
}

void dwarf_file_read_locations(struct dwarf_file *file, const struct elf_view *view)
{
	for (size_t i = 0; !file->has_locations && i < ARRAY_LENGTH(location_sections); i++) {
		struct cursor bytes = dwarf_file_read_section(file, view, location_sections[i]);
		if (bytes.left)
			set_section(file->elf, i, bytes);
	}
	file->has_locations = true;
}
