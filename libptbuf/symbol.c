/* SPDX-License-Identifier: MIT */
#include "libptbuf/symbol.h"

#include <gelf.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/vec.h"

DEFINE_CLEANUP(Elf *, elf_end)

struct symbol_match {
	struct symbol_extent extent;
	const char *symbol;
	bool is_global;
	bool is_indirect;
};

struct symbol_matches {
	VEC(struct symbol_match) list;
};

static void matches_free(struct symbol_matches *matches)
{
	VEC_FREE(&matches->list);
}

static int open_elf(int fd, const char *path, Elf **ret, struct ptbuf_error *error)
{
	elf_version(EV_CURRENT);
	*ret = elf_begin(fd, ELF_C_READ, NULL);
	if (!*ret || elf_kind(*ret) != ELF_K_ELF)
		return FAIL(error, -ENOEXEC, "%s is not an ELF file", path);
	return 0;
}

static bool next_code_segment(Elf *elf, int *index, GElf_Phdr *ret)
{
	while (gelf_getphdr(elf, (*index)++, ret))
		if (ret->p_type == PT_LOAD && ret->p_flags & PF_X && ret->p_offset + ret->p_filesz > ret->p_offset)
			return true;
	return false;
}

/* A symbol with no size, as assembly code often has, reaches to the next one or to the end of its segment. */
static uint64_t size_up_to_next(Elf_Data *table, uint64_t address, uint64_t limit)
{
	GElf_Sym symbol;
	for (int i = 0; gelf_getsym(table, i, &symbol); i++)
		if (symbol.st_value > address && symbol.st_shndx != SHN_ABS)
			limit = MIN(limit, symbol.st_value - address);
	return limit;
}

static bool locate(Elf *elf, Elf_Data *table, const GElf_Sym *symbol, struct symbol_extent *ret)
{
	GElf_Phdr segment;
	for (int index = 0; next_code_segment(elf, &index, &segment);) {
		uint64_t inside = symbol->st_value - segment.p_vaddr;
		if (inside >= segment.p_filesz)
			continue;
		uint64_t room = segment.p_filesz - inside;
		ret->offset = segment.p_offset + inside;
		ret->size =
			symbol->st_size ? MIN(symbol->st_size, room) : size_up_to_next(table, symbol->st_value, room);
		return true;
	}
	return false;
}

static bool is_listed(const struct symbol_matches *matches, uint64_t offset)
{
	VEC_FOREACH(match, &matches->list)
		if (match->extent.offset == offset)
			return true;
	return false;
}

static bool demangles_to(const char *symbol, symbol_demangler demangle, bool with_parameters, const char *wanted)
{
	AUTO(freep) char *name = demangle(symbol, with_parameters);
	return name && strcmp(name, wanted) == 0;
}

static bool is_named(const char *symbol, symbol_demangler demangle, const char *wanted)
{
	if (!demangle)
		return strcmp(symbol, wanted) == 0;
	/* A cold part has its function's name, but no call enters there. */
	return !strstr(symbol, ".cold") && (demangles_to(symbol, demangle, false, wanted) ||
					    (strchr(wanted, '(') && demangles_to(symbol, demangle, true, wanted)));
}

static bool search_table(Elf *elf, Elf_Data *table, size_t strings, const char *wanted, symbol_demangler demangle,
			 struct symbol_matches *matches)
{
	GElf_Sym symbol;
	for (int i = 0; gelf_getsym(table, i, &symbol); i++) {
		const char *name = elf_strptr(elf, strings, symbol.st_name);
		struct symbol_match match = { .symbol = name,
					      .is_global = GELF_ST_BIND(symbol.st_info) != STB_LOCAL,
					      .is_indirect = GELF_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC };
		if (!name || symbol.st_shndx == SHN_UNDEF || !is_named(name, demangle, wanted) ||
		    !locate(elf, table, &symbol, &match.extent) || is_listed(matches, match.extent.offset))
			continue;
		if (!VEC_PUSH(&matches->list, match))
			return false;
	}
	return true;
}

static int compare_offsets(const void *a, const void *b)
{
	return COMPARE(((const struct symbol_match *)a)->extent.offset,
		       ((const struct symbol_match *)b)->extent.offset);
}

static const struct symbol_match *choose(const struct symbol_matches *matches, int occurrence)
{
	if (occurrence == SYMBOL_UNIQUE)
		return matches->list.count == 1 ? matches->list.items : NULL;
	if (occurrence != SYMBOL_GLOBAL)
		return (size_t)occurrence <= matches->list.count ? &matches->list.items[occurrence - 1] : NULL;
	VEC_FOREACH(match, &matches->list)
		if (match->is_global)
			return match;
	return NULL;
}

/* Parameters tell overloads apart. Only their symbols do so for a destructor's variants, or Rust's generics. */
static int list_overloads(const struct symbol_matches *matches, const char *name, symbol_demangler demangle,
			  struct ptbuf_error *error)
{
	char list[sizeof(error->message)] = "";
	for (size_t i = 0, length = 0; i < matches->list.count && length < sizeof(list); i++) {
		const char *symbol = matches->list.items[i].symbol;
		AUTO(freep) char *signature = demangle(symbol, true);
		size_t alike = 0;
		for (size_t k = 0; signature && k < matches->list.count; k++)
			alike += demangles_to(matches->list.items[k].symbol, demangle, true, signature);
		length += snprintf(list + length, sizeof(list) - length, "%s'%s'", i ? ", " : "",
				   alike == 1 ? signature : symbol);
	}
	return FAIL(error, -EINVAL, "%zu functions are named '%s'; name one of them: %s", matches->list.count, name,
		    list);
}

static int find(int fd, const char *path, const char *name, int occurrence, symbol_demangler demangle,
		struct symbol_extent *ret, struct ptbuf_error *error)
{
	AUTO(elf_endp) Elf *elf = NULL;
	int r = open_elf(fd, path, &elf, error);
	if (r < 0)
		return r;

	AUTO(matches_free) struct symbol_matches matches = { 0 };
	bool is_stripped = true;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		if (!gelf_getshdr(section, &header) || (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
			continue;
		is_stripped &= header.sh_type != SHT_SYMTAB;
		if (!search_table(elf, elf_getdata(section, NULL), header.sh_link, name, demangle, &matches))
			return FAIL_NO_MEMORY(error);
	}
	size_t count = matches.list.count;
	if (!count)
		return FAIL(error, -ENOENT, "unknown symbol '%s': %s has no such function%s", name, path,
			    is_stripped ? " (it is stripped)" : "");

	VEC_SORT(&matches.list, compare_offsets);
	const struct symbol_match *match = choose(&matches, occurrence);
	if (!match && demangle)
		return list_overloads(&matches, name, demangle, error);
	if (!match && occurrence == SYMBOL_GLOBAL)
		return FAIL(error, -ENOENT, "no function named '%s' in %s is global: pick one with #1 to #%zu", name,
			    path, count);
	if (!match)
		return FAIL(error, -EINVAL,
			    "%s has %zu function%s named '%s': pick one by address order, '%s #1' to '%s #%zu'", path,
			    count, count == 1 ? "" : "s", name, name, name, count);
	if (match->is_indirect)
		return FAIL(error, -EINVAL,
			    "'%s' in %s only picks an implementation at load time (an IFUNC): name that one", name,
			    path);
	*ret = match->extent;
	return 0;
}

int symbol_find(int fd, const char *path, const char *name, int occurrence, struct symbol_extent *ret,
		struct ptbuf_error *error)
{
	return find(fd, path, name, occurrence, NULL, ret, error);
}

int symbol_find_demangled(int fd, const char *path, const char *name, symbol_demangler demangle,
			  struct symbol_extent *ret, struct ptbuf_error *error)
{
	int r = find(fd, path, name, SYMBOL_UNIQUE, NULL, ret, error);
	return r == -ENOENT ? find(fd, path, name, SYMBOL_UNIQUE, demangle, ret, error) : r;
}

int symbol_find_all_code(int fd, const char *path, struct symbol_extent *ret, struct ptbuf_error *error)
{
	AUTO(elf_endp) Elf *elf = NULL;
	int r = open_elf(fd, path, &elf, error);
	if (r < 0)
		return r;

	uint64_t start = UINT64_MAX, end = 0;
	GElf_Phdr segment;
	for (int index = 0; next_code_segment(elf, &index, &segment);) {
		start = MIN(start, segment.p_offset);
		end = MAX(end, segment.p_offset + segment.p_filesz);
	}
	if (!end)
		return FAIL(error, -ENOEXEC, "%s has no executable segment", path);
	*ret = (struct symbol_extent){ start, end - start };
	return 0;
}
