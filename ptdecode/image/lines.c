/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <limits.h>

#include "ptdecode/image/image.h"
#include "ptdecode/input/search.h"

enum {
	MAX_NESTING = 256
};

/* Some code of a compilation unit or of a function. */
struct extent {
	uint64_t start;
	uint64_t end;
	Dwarf_Off die;
	size_t unit;
};

struct extents {
	VEC(struct extent) list;
};

struct unit {
	Dwarf_Die die;
	bool has_functions;
	struct extents functions;
};

struct known_path {
	const char *as_in_dwarf;
	const char *path;
	UT_hash_handle hh;
};

struct source_index {
	struct image *image;
	Dwarf *dwarf; /* NULL when there is none */
	Dwarf *shared_dwarf;
	const struct elf_file *file, *shared_file;
	VEC(struct unit) units;
	struct extents extents;
	struct known_path *paths;
};

void source_index_free(struct source_index *index)
{
	if (!index)
		return;
	VEC_FOREACH(unit, &index->units)
		VEC_FREE(&unit->functions.list);
	VEC_FREE(&index->units);
	VEC_FREE(&index->extents.list);
	FREE_HASH_TABLE(index->paths);
	dwarf_end(index->dwarf);
	dwarf_end(index->shared_dwarf);
	free(index);
}

/* The linker leaves what it threw away in the DWARF, at address 0 or thereabouts. */
static bool is_live_code(const struct source_index *index, uint64_t address)
{
	return address > 1 && elf_file_code_segment(index->image->file, address);
}

static int add_extents(const struct source_index *index, struct extents *extents, Dwarf_Die *die, size_t unit)
{
	Dwarf_Addr base, start, end;
	for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;)
		if (start < end && is_live_code(index, start) &&
		    !VEC_PUSH(&extents->list, (struct extent){ start, end, dwarf_dieoffset(die), unit }))
			return -ENOMEM;
	return 0;
}

static int compare_extents(const void *left, const void *right)
{
	const struct extent *a = left, *b = right;
	return COMPARE(a->start, b->start) ?: COMPARE(b->die, a->die);
}

static const struct extent *find_extent(const struct extents *extents, uint64_t address)
{
	size_t after = COUNT_UP_TO(extents->list.items, extents->list.count, start, address);
	return after && address < extents->list.items[after - 1].end ? &extents->list.items[after - 1] : NULL;
}

static Dwarf *open_dwarf(const struct elf_file *file)
{
	if (!file)
		return NULL;
	/* Location lists are as large as all the rest, and are never read. */
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);)
		if (strstr(section.name, "debug") &&
		    (!strstr(section.name, "_loc") || section.header.sh_flags & SHF_COMPRESSED))
			contents_get(file->contents, section.header.sh_offset, section.header.sh_size);
	return dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
}

/* Left to itself, libdw would open whatever path the file names, be it a FIFO. So without that file there is no DWARF.
 */
static bool attach_shared_dwarf(struct source_index *index)
{
	const char *path;
	const void *bytes;
	ssize_t size = dwelf_dwarf_gnu_debugaltlink(index->dwarf, &path, &bytes);
	if (size <= 0)
		return true;

	struct image *image = index->image;
	struct build_id id = { .size = MIN((size_t)size, sizeof(id.bytes)) };
	memcpy(id.bytes, bytes, id.size);
	index->shared_file = locate_shared_dwarf(image, index->file, path, &id);
	index->shared_dwarf = open_dwarf(index->shared_file);
	if (index->shared_dwarf)
		dwarf_setalt(index->dwarf, index->shared_dwarf);
	else
		store_note(image->store, store_text(image->store, "no source lines for %s: they need %s (build id %s)",
						    image->path, path, build_id_format(&id).text));
	return index->shared_dwarf;
}

static int read_units(struct source_index *index)
{
	index->file = locate_section(index->image, ".debug_line");
	index->dwarf = open_dwarf(index->file);
	if (!index->dwarf || !attach_shared_dwarf(index))
		return 0;

	struct unit unit = { 0 };
	for (Dwarf_CU *cu = NULL; dwarf_get_units(index->dwarf, cu, &cu, NULL, NULL, &unit.die, NULL) == 0;)
		if (unit.die.addr && (add_extents(index, &index->extents, &unit.die, index->units.count) < 0 ||
				      !VEC_PUSH(&index->units, unit)))
			return -ENOMEM;
	VEC_SORT(&index->extents.list, compare_extents);
	return 0;
}

static struct source_index *get_index(struct image *image)
{
	image = image->named_by;
	if (image->source)
		return image->source;
	struct source_index *index = calloc(1, sizeof(*index));
	if (!index)
		return NULL;
	index->image = image;
	image_file(image);
	pthread_mutex_lock(&image->store->lock);
	if (read_units(index) < 0)
		source_index_free(TAKE(index));
	pthread_mutex_unlock(&image->store->lock);
	return image->source = index;
}

size_t image_debug_files(struct image *image, const struct elf_file *ret[IMAGE_DEBUG_FILES])
{
	const struct source_index *index = get_index(image);
	size_t count = 0;
	if (index && index->file)
		ret[count++] = index->file;
	if (index && index->shared_file)
		ret[count++] = index->shared_file;
	const struct elf_file *symbols = locate_section(image, ".symtab");
	if (symbols && (!count || symbols != ret[0]))
		ret[count++] = symbols;
	return count;
}

/* Drops "." and "name/.." from a path in place, so that one file has one name whichever unit includes it. */
static void tidy_path(char *path)
{
	char *first = path + (*path == '/'), *floor = first, *end = first, *rest = first;
	for (char *part; (part = strsep(&rest, "/"));) {
		bool goes_up = strcmp(part, "..") == 0;
		if (goes_up && end > floor) {
			for (end--; end > floor && end[-1] != '/';)
				end--;
		} else if (*part && strcmp(part, ".") != 0) {
			size_t length = strlen(part);
			memmove(end, part, length);
			end += length;
			*end++ = '/';
			floor = goes_up ? end : floor;
		}
	}
	end[end > first ? -1 : 0] = '\0';
}

static const char *source_path(struct source_index *index, Dwarf_Die *unit, const char *as_in_dwarf)
{
	struct known_path *known;
	if (!as_in_dwarf)
		return NULL;
	HASH_FIND_PTR(index->paths, &as_in_dwarf, known);
	if (known)
		return known->path;

	/* libdw has put the unit's folder in front already, unless the file is in another that is relative to it. */
	Dwarf_Attribute attribute;
	const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute)) ?: "";
	bool is_whole = *as_in_dwarf == '/' || !*folder ||
			(strncmp(as_in_dwarf, folder, strlen(folder)) == 0 && as_in_dwarf[strlen(folder)] == '/');
	char buffer[PATH_MAX];
	snprintf(buffer, sizeof(buffer), "%s%s%s", is_whole ? "" : folder, is_whole ? "" : "/", as_in_dwarf);
	tidy_path(buffer);
	const char *path = store_text(index->image->store, "%s", buffer);

	known = malloc(sizeof(*known));
	if (known) {
		*known = (struct known_path){ .as_in_dwarf = as_in_dwarf, .path = path };
		HASH_ADD_PTR(index->paths, as_in_dwarf, known);
		if (!known->hh.tbl)
			free(known);
	}
	return path;
}

static bool read_place(struct source_index *index, Dwarf_Die *unit, Dwarf_Line *row, struct source_frame *ret)
{
	int line = 0;
	dwarf_lineno(row, &line);
	*ret = (struct source_frame){ .path = source_path(index, unit, dwarf_linesrc(row, NULL, NULL)), .line = line };
	return ret->path && line > 0;
}

/* From a pair of attributes such as DW_AT_call_file and DW_AT_call_line. The path is "" when they are missing. */
static struct source_frame read_attribute_place(struct source_index *index, Dwarf_Die *die, int file_name,
						int line_name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, line = 0;
	Dwarf_Die unit;
	Dwarf_Files *files;
	const char *path = NULL;
	dwarf_formudata(dwarf_attr_integrate(die, line_name, &attribute), &line);
	if (dwarf_formudata(dwarf_attr_integrate(die, file_name, &attribute), &file) == 0 &&
	    dwarf_cu_die(attribute.cu, &unit, NULL, NULL, NULL, NULL, NULL, NULL) &&
	    dwarf_getsrcfiles(&unit, &files, NULL) == 0)
		path = source_path(index, &unit, dwarf_filesrc(files, file, NULL, NULL));
	return (struct source_frame){ .path = path ?: "", .line = line };
}

static struct unit *find_line(struct image *image, uint64_t address, struct source_frame *ret)
{
	struct source_index *index = get_index(image);
	const struct extent *extent = index ? find_extent(&index->extents, address) : NULL;
	if (!extent)
		return NULL;
	struct unit *unit = &index->units.items[extent->unit];
	Dwarf_Line *row = dwarf_getsrc_die(&unit->die, address);
	return row && read_place(index, &unit->die, row, ret) ? unit : NULL;
}

bool image_source_line(struct image *image, uint64_t address, struct source_frame *ret)
{
	return find_line(image, address, ret);
}

static Dwarf_Addr row_address(Dwarf_Lines *rows, size_t index)
{
	Dwarf_Addr address = 0;
	dwarf_lineaddr(dwarf_onesrcline(rows, index), &address);
	return address;
}

bool image_is_in_statement(struct image *image, uint64_t address)
{
	struct source_frame place;
	struct unit *unit = find_line(image, address, &place);
	Dwarf_Lines *rows;
	size_t low = 0, high;
	if (!unit || dwarf_getsrclines(&unit->die, &rows, &high) != 0)
		return false;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (row_address(rows, middle) <= address)
			low = middle + 1;
		else
			high = middle;
	}

	/* Several rows may share an address, and the one that marks the statement is seldom the last. */
	for (size_t i = low; i-- > 0 && row_address(rows, i) == row_address(rows, low - 1);) {
		int line = 0;
		bool is_statement = false;
		dwarf_lineno(dwarf_onesrcline(rows, i), &line);
		dwarf_linebeginstatement(dwarf_onesrcline(rows, i), &is_statement);
		if (is_statement && (uint32_t)line == place.line)
			return true;
	}
	return false;
}

typedef int visitor(struct source_index *index, Dwarf_Die *function, void *context);

/* Shows each function and inlined copy of one beneath `parent`. */
static int visit_functions(struct source_index *index, Dwarf_Die *parent, unsigned depth, visitor *visit, void *context)
{
	Dwarf_Die die;
	if (depth == MAX_NESTING || dwarf_child(parent, &die) != 0)
		return 0;
	do {
		int tag = dwarf_tag(&die);
		int r = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine ? visit(index, &die, context) : 0;
		if (r < 0 || (r = visit_functions(index, &die, depth + 1, visit, context)) < 0)
			return r;
	} while (dwarf_siblingof(&die, &die) == 0);
	return 0;
}

static int index_function(struct source_index *index, Dwarf_Die *die, void *extents)
{
	return dwarf_tag(die) == DW_TAG_subprogram ? add_extents(index, extents, die, 0) : 0;
}

static const char *linkage_name(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	return dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute)
					?: dwarf_attr_integrate(die, DW_AT_MIPS_linkage_name, &attribute));
}

static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
	Dwarf_Die child;
	for (int r = dwarf_child(scope, &child); r == 0; r = dwarf_siblingof(&child, &child)) {
		int tag = dwarf_tag(&child);
		if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
		    dwarf_haspc(&child, address) > 0) {
			*scope = child;
			return true;
		}
	}
	return false;
}

size_t image_source_frames(struct image *image, uint64_t address, struct source_frame ret[SOURCE_MAX_FRAMES])
{
	struct unit *unit = find_line(image, address, &ret[0]);
	if (!unit)
		return 0;
	struct source_index *index = get_index(image);
	if (!unit->has_functions) {
		unit->has_functions = true;
		visit_functions(index, &unit->die, 0, index_function, &unit->functions);
		VEC_SORT(&unit->functions.list, compare_extents);
	}

	Dwarf_Die scope, inlined[SOURCE_MAX_FRAMES];
	size_t count = 0;
	const struct extent *function = find_extent(&unit->functions, address);
	if (function && dwarf_offdie(index->dwarf, function->die, &scope))
		while (count < SOURCE_MAX_FRAMES && enter_scope(&scope, address))
			if (dwarf_tag(&scope) == DW_TAG_inlined_subroutine)
				inlined[count++] = scope;
	if (count == SOURCE_MAX_FRAMES)
		ret[0] = read_attribute_place(index, &inlined[--count], DW_AT_call_file, DW_AT_call_line);

	for (size_t i = 0; i < count; i++) {
		Dwarf_Die *die = &inlined[count - 1 - i];
		ret[i].function = demangled_text(image->store, linkage_name(die) ?: dwarf_diename(die) ?: "?", "");
		ret[i + 1] = read_attribute_place(index, die, DW_AT_call_file, DW_AT_call_line);
	}
	return count + 1;
}

static int show_function(struct source_index *index, Dwarf_Die *die, void *context)
{
	const struct source_walk *walk = context;
	Dwarf_Addr base, entry, end;
	if (dwarf_entrypc(die, &entry) != 0 && dwarf_ranges(die, 0, &base, &entry, &end) <= 0)
		return 0;
	struct source_frame place = read_attribute_place(index, die, DW_AT_decl_file, DW_AT_decl_line);
	/* GCC does not say where a lambda was declared. */
	if (!*place.path && !find_line(index->image, entry, &place))
		return 0;
	struct source_function function = { .path = place.path,
					    .line = place.line,
					    .entry = entry,
					    .inlined = dwarf_tag(die) == DW_TAG_inlined_subroutine };

	/* GCC gives a static C++ function no linkage name. */
	const char *symbol = linkage_name(die);
	if (!symbol && !function.inlined) {
		const struct function *named = image_function(index->image, entry);
		symbol = named && named->start == entry ? function_symbol(named) : NULL;
		symbol = symbol && strncmp(symbol, "_Z", 2) == 0 && !strchr(symbol, '.') ? symbol : NULL;
	}
	symbol = symbol ?: dwarf_diename(die);
	if (!symbol || !is_live_code(index, entry))
		return 0;
	function.symbol = store_text(index->image->store, "%s", symbol);
	return walk->function(walk->context, &function);
}

static int show_rows(struct source_index *index, size_t unit, const struct source_walk *walk)
{
	Dwarf_Die *die = &index->units.items[unit].die;
	Dwarf_Lines *rows;
	size_t count;
	if (dwarf_getsrclines(die, &rows, &count) != 0)
		return 0;

	for (size_t i = 0; i + 1 < count; i++) {
		Dwarf_Line *line = dwarf_onesrcline(rows, i);
		struct source_row row;
		struct source_frame place;
		bool ends_sequence;
		dwarf_lineendsequence(line, &ends_sequence);
		dwarf_linebeginstatement(line, &row.is_statement);
		dwarf_lineaddr(line, &row.start);
		dwarf_lineaddr(dwarf_onesrcline(rows, i + 1), &row.end);

		/* Every unit that used an inline function describes the one copy that the linker kept. */
		const struct extent *extent = find_extent(&index->extents, row.start);
		if (ends_sequence || !extent || extent->unit != unit || !read_place(index, die, line, &place))
			continue;
		row.end = MIN(row.end, extent->end);
		row.path = place.path;
		row.line = place.line;
		int r = walk->row(walk->context, &row);
		if (r < 0)
			return r;
	}
	return 0;
}

int image_walk_source(struct image *image, const struct source_walk *walk)
{
	struct source_index *index = get_index(image);
	if (!index)
		return -ENOMEM;
	int r = 0;
	for (size_t i = 0; r >= 0 && i < index->units.count; i++) {
		if (walk->row)
			r = show_rows(index, i, walk);
		if (r >= 0 && walk->function)
			r = visit_functions(index, &index->units.items[i].die, 0, show_function, (void *)walk);
	}
	return r;
}
