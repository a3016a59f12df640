/* SPDX-License-Identifier: MIT */
#include "objfile/split_dwarf.h"

#include <dwarf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/cleanup.h"

#define TRAILER_MAGIC "PTD.DWO1"

/* After the carried units come their entries, and then the footer. */
struct trailer_entry {
	uint64_t id;
	uint64_t distance; /* from the unit's start to the first entry */
	uint64_t size;
};

struct trailer_footer {
	uint64_t count;
	char magic[sizeof(TRAILER_MAGIC) - 1];
};

enum unit_part {
	PART_INFO,
	PART_ABBREV,
	PART_STRING_OFFSETS,
	PART_RANGES,
	PART_LOCATIONS,
	PART_OLD_LOCATIONS,
	PART_STRINGS,
	UNIT_PARTS,
	PART_INDEX = UNIT_PARTS, /* only a package has this */
};

static const char *const part_names[] = { ".debug_info.dwo",     ".debug_abbrev.dwo",   ".debug_str_offsets.dwo",
					  ".debug_rnglists.dwo", ".debug_loclists.dwo", ".debug_loc.dwo",
					  ".debug_str.dwo",      ".debug_cu_index" };

struct unit_facts {
	uint64_t id;
	Dwarf_Half version;
	uint8_t type, address_size, offset_size;
};

DEFINE_CLEANUP(Elf *, elf_end)

static void bytes_free(byte_list *list)
{
	VEC_FREE(list);
}

void split_finder_free(struct split_finder *finder)
{
	free(finder->package_sections);
	dwarf_file_free(&finder->package_buffers);
	elf_end(finder->package);
}

/* Not asked for the unit's other half, libdw opens no file. */
static struct unit_facts facts_of(Dwarf_CU *unit)
{
	struct unit_facts facts = { 0 };
	dwarf_cu_info(unit, &facts.version, &facts.type, NULL, NULL, &facts.id, &facts.address_size,
		      &facts.offset_size);
	return facts;
}

static Dwarf_Attribute *either_attribute(Dwarf_Die *die, unsigned name, unsigned gnu_name, Dwarf_Attribute *ret)
{
	return dwarf_attr(die, name, ret) ?: dwarf_attr(die, gnu_name, ret);
}

const char *split_unit_name(Dwarf_Die *skeleton)
{
	Dwarf_Attribute attribute;
	return dwarf_formstring(either_attribute(skeleton, DW_AT_dwo_name, DW_AT_GNU_dwo_name, &attribute));
}

/* The program chose the path, so it may name a FIFO or a device. */
PRINTF_LIKE(1, 2) static Elf *open_elf(const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	va_start(arguments, format);
	size_t length = vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);

	struct stat status;
	if (length >= sizeof(path) || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return NULL;
	AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	AUTO(elf_endp) Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
	return elf_kind(elf) == ELF_K_ELF && elf_cntl(elf, ELF_C_FDREAD) == 0 ? TAKE(elf) : NULL;
}

static void read_parts(struct dwarf_file *owner, Elf *elf, struct named_section *parts, size_t count)
{
	struct elf_view view = view_of_elf(elf);
	for (size_t i = 0; i < count; i++)
		parts[i] =
			(struct named_section){ part_names[i], dwarf_file_read_section(owner, &view, part_names[i]) };
}

/* Takes the file. A .dwo file of another build has another id. */
static bool take_from_object(Elf *object, uint64_t id, byte_list *out)
{
	AUTO(elf_endp) Elf *elf = object;
	AUTO(dwarf_file_free) struct dwarf_file file = { 0 };
	struct named_section parts[UNIT_PARTS];
	if (!elf)
		return false;
	read_parts(&file, elf, parts, UNIT_PARTS);
	Dwarf *dwarf = dwarf_file_open_sections(&file, parts, UNIT_PARTS);
	for (Dwarf_CU *unit = NULL; dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, NULL, NULL) == 0;)
		if (facts_of(unit).type == DW_UT_split_compile && facts_of(unit).id == id)
			return elf_write_sections(out, parts, UNIT_PARTS);
	return false;
}

/* Where the compiler wrote it, then beside the program. */
static bool find_object(const struct split_finder *finder, Dwarf_Die *skeleton, uint64_t id, byte_list *out)
{
	Dwarf_Attribute attribute;
	const char *name = split_unit_name(skeleton);
	const char *folder = *name == '/' ? "" : dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
	if (folder && ((finder->root && take_from_object(open_elf("%s/%s/%s", finder->root, folder, name), id, out)) ||
		       take_from_object(open_elf("%s/%s", folder, name), id, out)))
		return true;

	for (size_t i = 0; i < ARRAY_LENGTH(finder->paths); i++) {
		const char *path = finder->paths[i];
		int length = path ? (int)(basename(path) - path) : 0;
		if (path && (take_from_object(open_elf("%.*s%s", length, path, name), id, out) ||
			     take_from_object(open_elf("%.*s%s", length, path, basename(name)), id, out)))
			return true;
	}
	return false;
}

static const struct named_section *open_package(struct split_finder *finder)
{
	if (TAKE_AND_SET(finder->tried_package, true))
		return finder->package_sections;
	for (size_t i = 0; !finder->package && i < ARRAY_LENGTH(finder->paths); i++)
		if (finder->paths[i])
			finder->package = (finder->root ? open_elf("%s/%s.dwp", finder->root, finder->paths[i]) : NULL)
						  ?: open_elf("%s.dwp", finder->paths[i]);
	if (finder->package && (finder->package_sections = calloc(PART_INDEX + 1, sizeof(struct named_section))))
		read_parts(&finder->package_buffers, finder->package, finder->package_sections, PART_INDEX + 1);
	return finder->package_sections;
}

static uint64_t item_at(struct cursor table, uint64_t index, size_t size)
{
	uint64_t value = 0;
	cursor_take(&table, index * size);
	cursor_read(&table, &value, size);
	return value;
}

/* Narrows each of a package's sections to one unit's share of it. The index is that of DWARF 5, section 7.3.5. */
static bool narrow_to_unit(struct cursor index, uint64_t id, struct named_section *parts)
{
	static const uint32_t columns[] = { [PART_INFO] = DW_SECT_INFO,
					    [PART_ABBREV] = DW_SECT_ABBREV,
					    [PART_STRING_OFFSETS] = DW_SECT_STR_OFFSETS,
					    [PART_RANGES] = DW_SECT_RNGLISTS,
					    [PART_LOCATIONS] = DW_SECT_LOCLISTS,
					    [PART_OLD_LOCATIONS] = DW_SECT_LOCLISTS };
	const size_t word = sizeof(uint32_t);
	cursor_take(&index, word); /* the version */
	uint64_t width = CURSOR_READ(&index, uint32_t), units = CURSOR_READ(&index, uint32_t);
	uint64_t slots = CURSOR_READ(&index, uint32_t), row = 0;
	struct cursor ids = cursor_take(&index, slots * sizeof(id)), rows = cursor_take(&index, slots * word);
	struct cursor kinds = cursor_take(&index, width * word), offsets = cursor_take(&index, units * width * word);
	if (index.overrun)
		return false;

	for (uint64_t tries = 0, slot = id; tries < slots; tries++, slot += id >> 32 | 1) {
		uint64_t found = item_at(rows, slot % slots, word);
		if (!found || item_at(ids, slot % slots, sizeof(id)) == id) {
			row = found;
			break;
		}
	}
	for (size_t part = 0; row && part < ARRAY_LENGTH(columns); part++) {
		struct cursor whole = TAKE_AND_SET(parts[part].bytes, (struct cursor){ 0 });
		for (uint64_t column = 0, cell = (row - 1) * width; column < width; column++, cell++)
			if (item_at(kinds, column, word) == columns[part])
				parts[part].bytes =
					cursor_slice(whole, item_at(offsets, cell, word), item_at(index, cell, word));
	}
	return row;
}

/* A package's units share its strings, so this copies the unit's own and numbers them afresh. */
static bool find_in_package(struct split_finder *finder, const struct unit_facts *facts, byte_list *out)
{
	const struct named_section *package = open_package(finder);
	struct named_section parts[UNIT_PARTS];
	if (!package || !narrow_to_unit(package[PART_INDEX].bytes, facts->id, memcpy(parts, package, sizeof(parts))))
		return false;

	AUTO(bytes_free) byte_list offsets = { 0 }, strings = { 0 };
	struct cursor old = parts[PART_STRING_OFFSETS].bytes;
	struct cursor header = cursor_take(&old, facts->version < 5 ? 0 : 2 * facts->offset_size);
	bool fits = bytes_append(&offsets, header.next, header.left);
	while (fits && old.left && strings.count <= parts[PART_STRINGS].bytes.left * 2) {
		struct cursor rest = parts[PART_STRINGS].bytes;
		cursor_take(&rest, item_at(cursor_take(&old, facts->offset_size), 0, facts->offset_size));
		const char *text = cursor_text(&rest);
		fits = bytes_append(&offsets, &strings.count, facts->offset_size) &&
		       bytes_append(&strings, text, strlen(text) + 1);
	}
	parts[PART_STRING_OFFSETS].bytes = (struct cursor){ .next = offsets.items, .left = offsets.count };
	parts[PART_STRINGS].bytes = (struct cursor){ .next = strings.items, .left = strings.count };
	return fits && elf_write_sections(out, parts, UNIT_PARTS);
}

static bool find_carried(const struct elf_view *program, uint64_t id, byte_list *out)
{
	uint64_t end = program->bytes.left - sizeof(struct trailer_footer);
	struct cursor bytes = view_range(program, end, sizeof(struct trailer_footer));
	struct trailer_footer footer = CURSOR_READ(&bytes, struct trailer_footer);
	if (memcmp(footer.magic, TRAILER_MAGIC, sizeof(footer.magic)) != 0)
		return false;

	uint64_t size = footer.count * sizeof(struct trailer_entry);
	for (bytes = view_range(program, end - size, size); bytes.left;) {
		struct trailer_entry entry = CURSOR_READ(&bytes, struct trailer_entry);
		if (entry.id != id)
			continue;
		struct cursor unit = view_range(program, end - size - entry.distance, entry.size);
		return unit.left && bytes_append(out, unit.next, unit.left);
	}
	return false;
}

static bool find_on_disk(struct split_finder *finder, Dwarf_Die *skeleton, byte_list *out)
{
	struct unit_facts facts = facts_of(skeleton->cu);
	return find_in_package(finder, &facts, out) || find_object(finder, skeleton, facts.id, out);
}

static uint32_t base_offset(Dwarf_Die *skeleton, unsigned name, unsigned gnu_name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;
	dwarf_formudata(either_attribute(skeleton, name, gnu_name, &attribute), &value);
	return value;
}

static struct named_section section_beside(Dwarf_Die *skeleton, const char *name)
{
	Elf *elf = dwarf_getelf(dwarf_cu_getdwarf(skeleton->cu));
	size_t names = 0;
	GElf_Shdr header;
	elf_getshdrstrndx(elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
		const Elf_Data *data = elf_getdata(section, NULL);
		if (data && strcmp(elf_strptr(elf, names, header.sh_name) ?: "", name) == 0)
			return (struct named_section){ name, { .next = data->d_buf, .left = data->d_size } };
	}
	return (struct named_section){ .name = name };
}

/*
 * A unit takes its addresses from its skeleton, and libdw joins the two only when it has itself opened the file that
 * the skeleton names. So it is given a copy of the skeleton that names `fd`.
 */
static bool join_to_skeleton(int fd, Dwarf_Die *skeleton, struct dwarf_file *owner, Dwarf_Die *ret)
{
#define TWO_BYTE_LEB128(value) ((value) % 128 + 128), ((value) / 128)
	/* clang-format off */
	static const uint8_t abbreviations[] = {
		1, DW_TAG_compile_unit, DW_CHILDREN_no,
		TWO_BYTE_LEB128(DW_AT_GNU_dwo_id), DW_FORM_data8,
		TWO_BYTE_LEB128(DW_AT_GNU_addr_base), DW_FORM_sec_offset,
		TWO_BYTE_LEB128(DW_AT_GNU_ranges_base), DW_FORM_sec_offset,
		TWO_BYTE_LEB128(DW_AT_GNU_dwo_name), DW_FORM_string,
		DW_AT_low_pc, DW_FORM_addr,
		0, 0, 0
	};
	/* clang-format on */
	struct __attribute__((packed)) skeleton_copy {
		uint32_t length;
		uint16_t version;
		uint32_t abbreviations;
		uint8_t address_size, abbreviation;
		uint64_t id;
		uint32_t address_base, ranges_base;
		char name[sizeof("/proc/self/fd/2147483647")];
		uint64_t low_pc;
	} *copy = malloc(sizeof(*copy));
	if (!copy || !VEC_PUSH(&owner->buffers, copy)) {
		free(copy);
		return false;
	}

	struct unit_facts facts = facts_of(skeleton->cu);
	Dwarf_Addr low_pc = 0;
	dwarf_lowpc(skeleton, &low_pc);
	*copy = (struct skeleton_copy){
		.length = sizeof(*copy) - sizeof(copy->length),
		.version = 4,
		.address_size = facts.address_size,
		.abbreviation = 1,
		.id = facts.id,
		.address_base = base_offset(skeleton, DW_AT_addr_base, DW_AT_GNU_addr_base),
		.ranges_base = base_offset(skeleton, DW_AT_rnglists_base, DW_AT_GNU_ranges_base),
		.low_pc = low_pc,
	};
	/* The name has to fill its field, so more slashes go in front. */
	char name[sizeof(copy->name)];
	size_t size = snprintf(name, sizeof(name), "/proc/self/fd/%d", fd) + 1;
	memset(copy->name, '/', sizeof(copy->name));
	memcpy(copy->name + sizeof(copy->name) - size, name, size);

	const struct named_section sections[] = {
		{ ".debug_info", { .next = (const uint8_t *)copy, .left = sizeof(*copy) } },
		{ ".debug_abbrev", { .next = abbreviations, .left = sizeof(abbreviations) } },
		section_beside(skeleton, ".debug_addr"),
		section_beside(skeleton, ".debug_ranges"),
		section_beside(skeleton, ".debug_rnglists"),
	};
	Dwarf_CU *unit;
	return dwarf_file_open_sections(owner, sections, ARRAY_LENGTH(sections)) &&
	       dwarf_get_units(owner->dwarf, NULL, &unit, NULL, NULL, NULL, ret) == 0 && ret->addr;
}

bool split_unit_open(struct split_finder *finder, Dwarf_Die *skeleton, struct dwarf_file *owner, Dwarf_Die *ret)
{
	AUTO(bytes_free) byte_list unit = { 0 };
	if (!find_carried(&finder->program, facts_of(skeleton->cu).id, &unit) && !find_on_disk(finder, skeleton, &unit))
		return false;
	AUTO(closep) int fd = memfd_create("dwo", MFD_CLOEXEC);
	return fd >= 0 && write(fd, unit.items, unit.count) == (ssize_t)unit.count &&
	       join_to_skeleton(fd, skeleton, owner, ret);
}

bool split_units_collect(struct split_finder *finder, uint64_t limit, byte_list *out)
{
	/* Every skeleton needs this section, and most other programs are spared the work. */
	AUTO(dwarf_file_free) struct dwarf_file file = { 0 };
	if (!view_has_debug_section(&finder->program, ".debug_addr") || !dwarf_file_open(&file, &finder->program))
		return true;
	/* dwz does not take split DWARF, and libdw would open the file that this section names. */
	GElf_Shdr link;
	if (view_find_section(&finder->program, ".gnu_debugaltlink", &link))
		return true;

	VEC(struct trailer_entry) entries = { 0 };
	bool fits = true, found_more = false;
	Dwarf_Die die;
	for (Dwarf_CU *cu = NULL;
	     fits && out->count <= limit && dwarf_get_units(file.dwarf, cu, &cu, NULL, NULL, &die, NULL) == 0;) {
		AUTO(bytes_free) byte_list unit = { 0 };
		uint64_t id = facts_of(cu).id;
		if (!die.addr || !split_unit_name(&die))
			continue;
		if (!find_carried(&finder->program, id, &unit)) {
			if (!find_on_disk(finder, &die, &unit))
				continue;
			found_more = true;
		}
		fits = VEC_PUSH(&entries, (struct trailer_entry){ id, out->count, unit.count }) &&
		       bytes_append(out, unit.items, unit.count);
	}

	VEC_FOREACH(entry, &entries)
		entry->distance = out->count - entry->distance;
	struct trailer_footer footer = { .count = entries.count };
	memcpy(footer.magic, TRAILER_MAGIC, sizeof(footer.magic));
	fits = fits && bytes_append(out, entries.items, entries.count * sizeof(*entries.items)) &&
	       bytes_append(out, &footer, sizeof(footer));
	VEC_FREE(&entries);
	if (!fits || !found_more || out->count > limit)
		VEC_FREE(out);
	return fits;
}
