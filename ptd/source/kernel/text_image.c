/* SPDX-License-Identifier: MIT */
#include "ptd/source/kernel/text_image.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/macro.h"

enum section {
	SECTION_NONE,
	SECTION_TEXT,
	SECTION_SYMBOLS,
	SECTION_NAMES, /* of sections and symbols alike */
	SECTIONS
};

static const char section_names[SECTIONS][8] = { "", ".text", ".symtab", ".strtab" };

struct headers {
	Elf64_Ehdr file;
	Elf64_Phdr segment;
	Elf64_Shdr sections[SECTIONS];
};

static void write_symbols(FILE *file, const struct kallsyms *symbols, uint64_t start, uint64_t end)
{
	Elf64_Word name = sizeof(section_names);
	fwrite(&(Elf64_Sym){ 0 }, sizeof(Elf64_Sym), 1, file);
	for (size_t i = kallsyms_from(symbols, start), limit = kallsyms_from(symbols, end); i < limit; i++) {
		const struct kernel_symbol *symbol = &symbols->list.items[i];
		Elf64_Sym entry = { .st_name = name,
				    .st_info = ELF64_ST_INFO(STB_GLOBAL, symbol->is_code ? STT_FUNC : STT_OBJECT),
				    .st_shndx = SECTION_TEXT,
				    .st_value = symbol->address,
				    .st_size = kallsyms_next(symbols, symbol->address, end) - symbol->address };
		fwrite(&entry, sizeof(entry), 1, file);
		name += strlen(symbol->name) + 1;
	}
}

static void write_names(FILE *file, const struct kallsyms *symbols, uint64_t start, uint64_t end)
{
	fwrite(section_names, sizeof(section_names), 1, file);
	for (size_t i = kallsyms_from(symbols, start), limit = kallsyms_from(symbols, end); i < limit; i++)
		fwrite(symbols->list.items[i].name, strlen(symbols->list.items[i].name) + 1, 1, file);
}

/* `offsets` has where each section starts, and then where the last ends. */
static struct headers describe(uint64_t start, size_t size, const uint64_t offsets[static SECTIONS + 1])
{
	struct headers headers = {
		.file = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
			  .e_type = ET_EXEC,
			  .e_machine = EM_X86_64,
			  .e_version = EV_CURRENT,
			  .e_phoff = offsetof(struct headers, segment),
			  .e_shoff = offsetof(struct headers, sections),
			  .e_ehsize = sizeof(Elf64_Ehdr),
			  .e_phentsize = sizeof(Elf64_Phdr),
			  .e_phnum = 1,
			  .e_shentsize = sizeof(Elf64_Shdr),
			  .e_shnum = SECTIONS,
			  .e_shstrndx = SECTION_NAMES },
		.segment = { PT_LOAD, PF_R | PF_X, offsets[SECTION_TEXT], start, start, size, size, 1 },
		.sections = { [SECTION_TEXT] = { .sh_type = SHT_PROGBITS,
						 .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
						 .sh_addr = start },
			      [SECTION_SYMBOLS] = { .sh_type = SHT_SYMTAB,
						    .sh_link = SECTION_NAMES,
						    .sh_info = 1,
						    .sh_entsize = sizeof(Elf64_Sym) },
			      [SECTION_NAMES] = { .sh_type = SHT_STRTAB } },
	};
	for (int i = SECTION_TEXT; i < SECTIONS; i++) {
		headers.sections[i].sh_name = i * sizeof(*section_names);
		headers.sections[i].sh_offset = offsets[i];
		headers.sections[i].sh_size = i == SECTION_TEXT ? size : offsets[i + 1] - offsets[i];
	}
	return headers;
}

int text_image_make(uint64_t start, const void *code, size_t size, const struct kallsyms *symbols)
{
	AUTO(closep) int fd = memfd_create("kernel-code", MFD_CLOEXEC);
	AUTO(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "w");
	if (!file)
		return -errno;

	uint64_t offsets[SECTIONS + 1] = {
		[SECTION_TEXT] = TEXT_IMAGE_CODE_OFFSET, [SECTION_SYMBOLS] = ALIGN_UP(TEXT_IMAGE_CODE_OFFSET + size, 8)
	};
	fseek(file, offsets[SECTION_TEXT], SEEK_SET);
	fwrite(code, size, 1, file);
	fseek(file, offsets[SECTION_SYMBOLS], SEEK_SET);
	write_symbols(file, symbols, start, start + size);
	offsets[SECTION_NAMES] = ftell(file);
	write_names(file, symbols, start, start + size);
	offsets[SECTIONS] = ftell(file);

	struct headers headers = describe(start, size, offsets);
	fseek(file, 0, SEEK_SET);
	fwrite(&headers, sizeof(headers), 1, file);
	return fflush(file) != 0 || ferror(file) ? -ENOMEM : TAKE_FD(fd);
}
