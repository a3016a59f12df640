/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/elf/elf_file.h"

#include <errno.h>

void elf_file_free(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	contents_free(file->contents);
	VEC_FREE(&file->segments);
	free(file->path);
	free(file);
}

/* libelf reads these as soon as it is given the file. */
static bool load_headers(struct contents *contents)
{
	const uint8_t *start = contents_get(contents, 0, sizeof(Elf64_Ehdr));
	if (!start || memcmp(start, ELFMAG, SELFMAG) != 0 || start[EI_DATA] != ELFDATA2LSB)
		return false;

	struct cursor bytes = contents_all(contents);
	if (start[EI_CLASS] == ELFCLASS32) {
		Elf32_Ehdr header = CURSOR_READ(&bytes, Elf32_Ehdr);
		contents_get(contents, header.e_phoff, header.e_phnum * sizeof(Elf32_Phdr));
		contents_get(contents, header.e_shoff, MAX(header.e_shnum, 1) * sizeof(Elf32_Shdr));
		return (header.e_phoff | header.e_shoff) % _Alignof(Elf32_Shdr) == 0;
	}
	Elf64_Ehdr header = CURSOR_READ(&bytes, Elf64_Ehdr);
	contents_get(contents, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
	contents_get(contents, header.e_shoff, MAX(header.e_shnum, 1) * sizeof(Elf64_Shdr));
	return (header.e_phoff | header.e_shoff) % _Alignof(Elf64_Shdr) == 0;
}

static void find_build_id(struct elf_file *file, uint64_t offset, uint64_t size)
{
	struct cursor notes = { .next = contents_get(file->contents, offset, size), .left = size };
	while (notes.next && notes.left && !file->build_id.size) {
		GElf_Nhdr note = CURSOR_READ(&notes, GElf_Nhdr);
		struct cursor name = cursor_take(&notes, ALIGN_UP((uint64_t)note.n_namesz, 4));
		struct cursor value = cursor_take(&notes, ALIGN_UP((uint64_t)note.n_descsz, 4));
		if (note.n_type == NT_GNU_BUILD_ID && !value.overrun && strcmp(cursor_text(&name), ELF_NOTE_GNU) == 0) {
			file->build_id.size = MIN(note.n_descsz, sizeof(file->build_id.bytes));
			cursor_read(&value, file->build_id.bytes, file->build_id.size);
		}
	}
}

static bool load_range(void *contents, uint64_t offset, uint64_t size)
{
	return contents_get(contents, offset, size);
}

struct elf_view elf_file_view(const struct elf_file *file)
{
	return (struct elf_view){ file->elf, contents_all(file->contents), load_range, file->contents };
}

struct elf_file *elf_file_new(struct contents *contents)
{
	AUTO(elf_file_freep) struct elf_file *file = contents ? calloc(1, sizeof(*file)) : NULL;
	if (!file) {
		contents_free(contents);
		return NULL;
	}
	file->contents = contents;
	if (!load_headers(contents))
		return TAKE(file);

	struct cursor all = contents_all(contents);
	elf_version(EV_CURRENT);
	file->elf = elf_memory((char *)all.next, all.left);
	if (!gelf_getehdr(file->elf, &file->header)) {
		elf_end(TAKE(file->elf));
		return TAKE(file);
	}

	struct elf_view view = elf_file_view(file);
	file->lacks_sections = implied_sections_find(&view, &file->implied);

	struct elf_section section = { 0 };
	if (elf_getshdrstrndx(file->elf, &file->names_section) == 0 &&
	    elf_file_section_at(file, file->names_section, &section))
		elf_file_section_data(file, &section);

	/* A debug file's program headers are those of the program, and do not describe it. So sections come first. */
	for (section = (struct elf_section){ 0 }; elf_file_next_section(file, &section);)
		if (section.header.sh_type == SHT_NOTE && section.header.sh_addralign <= 4)
			find_build_id(file, section.header.sh_offset, section.header.sh_size);
	GElf_Phdr segment;
	for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_NOTE)
			find_build_id(file, segment.p_offset, segment.p_filesz);
		if (segment.p_filesz <= UINT64_MAX - MAX(segment.p_vaddr, segment.p_offset) &&
		    !VEC_PUSH(&file->segments, segment))
			return NULL;
	}
	return TAKE(file);
}

int elf_file_open(const char *path, struct elf_file **ret)
{
	struct contents *contents;
	int r = contents_open(path, &contents);
	if (r < 0)
		return r;
	AUTO(elf_file_freep) struct elf_file *file = elf_file_new(contents);
	if (!file || !(file->path = strdup(path)))
		return -ENOMEM;
	*ret = TAKE(file);
	return 0;
}

bool elf_file_next_section(const struct elf_file *file, struct elf_section *section)
{
	if (!elf_file_section_at(file, section->index + 1, section))
		return false;
	section->name = section->handle ? elf_strptr(file->elf, file->names_section, section->header.sh_name) ?: ""
					: implied_section_name(section->index);
	return true;
}

bool elf_file_section_at(const struct elf_file *file, size_t index, struct elf_section *ret)
{
	*ret = (struct elf_section){ .index = index, .name = "" };
	if (file->lacks_sections && index < IMPLIED_END) {
		ret->header = file->implied.headers[index];
		return true;
	}
	ret->handle = elf_getscn(file->elf, index);
	return ret->handle && gelf_getshdr(ret->handle, &ret->header);
}

Elf_Data *elf_file_section_data(const struct elf_file *file, const struct elf_section *section)
{
	static const Elf_Type implied_types[IMPLIED_END] = {
		[IMPLIED_DYNSYM] = ELF_T_SYM, [IMPLIED_RELA_PLT] = ELF_T_RELA, [IMPLIED_DYNAMIC] = ELF_T_DYN
	};
	const GElf_Shdr *header = &section->header;
	if (header->sh_type == SHT_NOBITS || !header->sh_size ||
	    !contents_get(file->contents, header->sh_offset, header->sh_size))
		return NULL;
	Elf_Data *data = section->handle ? elf_getdata(section->handle, NULL)
					 : elf_getdata_rawchunk(file->elf, (int64_t)header->sh_offset, header->sh_size,
								implied_types[section->index]);
	return data && data->d_buf ? data : NULL;
}

Elf_Data *elf_file_find_section(const struct elf_file *file, const char *name, struct elf_section *ret)
{
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);) {
		if (strcmp(section.name, name) != 0)
			continue;
		if (ret)
			*ret = section;
		return elf_file_section_data(file, &section);
	}
	return NULL;
}

struct cursor elf_file_linked_strings(const struct elf_file *file, const struct elf_section *section)
{
	struct elf_section table;
	const Elf_Data *data =
		elf_file_section_at(file, section->header.sh_link, &table) ? elf_file_section_data(file, &table) : NULL;
	if (!data || !data->d_size || ((const char *)data->d_buf)[data->d_size - 1])
		return (struct cursor){ 0 };
	return (struct cursor){ .next = data->d_buf, .left = data->d_size };
}

const char *elf_string_at(struct cursor strings, uint64_t offset)
{
	return offset < strings.left ? (const char *)strings.next + offset : "";
}

bool elf_segment_is_code(const GElf_Phdr *segment)
{
	return segment->p_type == PT_LOAD && segment->p_flags & PF_X && segment->p_filesz;
}

const GElf_Phdr *elf_file_code_segment(const struct elf_file *file, uint64_t address)
{
	VEC_FOREACH(segment, &file->segments)
		if (elf_segment_is_code(segment) && address - segment->p_vaddr < segment->p_filesz)
			return segment;
	return NULL;
}

bool elf_file_has_code(const struct elf_file *file)
{
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);)
		if (section.header.sh_flags & SHF_EXECINSTR)
			return section.header.sh_type != SHT_NOBITS;
	return true;
}

struct build_id_text build_id_format(const struct build_id *id)
{
	struct build_id_text text = { "" };
	for (size_t i = 0; i < id->size; i++)
		sprintf(text.text + 2 * i, "%02x", id->bytes[i]);
	return text;
}
