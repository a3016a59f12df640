/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <limits.h>

#include "objfile/split_dwarf.h"
#include "ptdecode/image/debug_info.h"
#include "ptdecode/image/go_lines.h"
#include "ptdecode/image/image.h"
#include "ptdecode/input/search.h"

enum {
	MAX_NESTING = 256
};

/* One address range of a compilation unit or of a function. */
struct die_range {
	uint64_t start;
	uint64_t end;
	Dwarf_Off die;
	size_t unit;
};

struct die_ranges {
	VEC(struct die_range) list;
};

struct compilation_unit {
	Dwarf_Die die;
	Dwarf_Die split_die; /* if `die` is a skeleton, the unit that has its functions */
	struct dwarf_file split;
	bool looked_for_split;
	bool has_functions;
	struct die_ranges functions;
};

struct known_path {
	const char *as_in_dwarf;
	const char *path;
	UT_hash_handle hh;
};

struct source_index {
	struct image *image;
	struct dwarf_file own, shared;
	struct split_finder finder;
	struct path_text program_path;
	struct go_table go; /* has no functions in any other program */
	const char *go_library;
	bool told_of_split_unit;
	const struct elf_file *file, *shared_file;
	VEC(struct compilation_unit) units;
	struct die_ranges ranges;
	struct known_path *paths;
};

void source_index_free(struct source_index *index)
{
	if (!index)
		return;
	VEC_FOREACH(unit, &index->units) {
		VEC_FREE(&unit->functions.list);
		dwarf_file_free(&unit->split);
	}
	VEC_FREE(&index->units);
	VEC_FREE(&index->ranges.list);
	FREE_HASH_TABLE(index->paths);
	split_finder_free(&index->finder);
	dwarf_file_free(&index->own);
	dwarf_file_free(&index->shared);
	free(index);
}

/* Code that the linker discarded is still described in the DWARF, at address 0 or thereabouts. */
static bool is_live_code(const struct source_index *index, uint64_t address)
{
	return address > 1 && elf_file_code_segment(index->image->file, address);
}

static int add_ranges(const struct source_index *index, struct die_ranges *ranges, Dwarf_Die *die, size_t unit)
{
	Dwarf_Addr base, start, end;
	for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;)
		if (start < end && is_live_code(index, start) &&
		    !VEC_PUSH(&ranges->list, (struct die_range){ start, end, dwarf_dieoffset(die), unit }))
			return -ENOMEM;
	return 0;
}

static Dwarf_Addr row_address(Dwarf_Lines *rows, size_t index)
{
	Dwarf_Addr address = 0;
	dwarf_lineaddr(dwarf_onesrcline(rows, index), &address);
	return address;
}

/* A unit need not state its addresses. Its line table always does. */
static int add_ranges_of_lines(struct source_index *index, Dwarf_Die *die, size_t unit)
{
	Dwarf_Lines *rows;
	size_t count;
	if (dwarf_tag(die) != DW_TAG_compile_unit || dwarf_hasattr(die, DW_AT_ranges) ||
	    dwarf_hasattr(die, DW_AT_high_pc) || dwarf_getsrclines(die, &rows, &count) != 0)
		return 0;
	for (size_t first = 0, i = 0; i < count; i++) {
		bool ends_sequence = false;
		dwarf_lineendsequence(dwarf_onesrcline(rows, i), &ends_sequence);
		if (!ends_sequence)
			continue;
		struct die_range range = { row_address(rows, first), row_address(rows, i), dwarf_dieoffset(die), unit };
		if (range.start < range.end && is_live_code(index, range.start) &&
		    !VEC_PUSH(&index->ranges.list, range))
			return -ENOMEM;
		first = i + 1;
	}
	return 0;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct die_range *a = left, *b = right;
	return COMPARE(a->start, b->start) ?: COMPARE(b->die, a->die);
}

static const struct die_range *find_range(const struct die_ranges *ranges, uint64_t address)
{
	size_t after = COUNT_UP_TO(ranges->list.items, ranges->list.count, start, address);
	return after && address < ranges->list.items[after - 1].end ? &ranges->list.items[after - 1] : NULL;
}

static Dwarf *open_dwarf(const struct source_index *index, const struct elf_file *file, struct dwarf_file *ret)
{
	if (!file)
		return NULL;
	struct elf_view view = elf_file_view(file);
	struct image_store *store = index->image->store;
	if (!dwarf_file_open(ret, &view))
		store_note(store,
			   store_text(store, "no source lines for %s: %s", index->image->path,
				      ret->is_unreadable ? "its DWARF is damaged, or not compressed with zlib or zstd"
							 : dwarf_errmsg(-1)));
	return ret->dwarf;
}

/*
 * Opens the file that dwz moved shared DWARF to. If it is not found, none of the DWARF is used: libdw would then open
 * whatever path the file names, even a FIFO.
 */
static bool attach_shared_dwarf(struct source_index *index)
{
	const char *path;
	const void *bytes;
	ssize_t size = dwelf_dwarf_gnu_debugaltlink(index->own.dwarf, &path, &bytes);
	if (size <= 0)
		return true;

	struct image *image = index->image;
	struct build_id id = { .size = MIN((size_t)size, sizeof(id.bytes)) };
	memcpy(id.bytes, bytes, id.size);
	index->shared_file = locate_shared_dwarf(image, index->file, path, &id);
	if (open_dwarf(index, index->shared_file, &index->shared))
		dwarf_setalt(index->own.dwarf, index->shared.dwarf);
	else
		store_note(image->store, store_text(image->store, "no source lines for %s: they need %s (build id %s)",
						    image->path, path, build_id_format(&id).text));
	return index->shared.dwarf;
}

static int read_units(struct source_index *index)
{
	struct image *image = index->image;
	if (!image->file || !image->file->elf)
		return 0;
	struct elf_view view = elf_file_view(image->file);
	if (!go_table_open(&view, &index->go))
		index->go.function_count = 0;

	index->file = locate_section(image, ".debug_line");
	if (!open_dwarf(index, index->file, &index->own) || !attach_shared_dwarf(index))
		return 0;
	index->program_path = image_plain_path(image);
	index->finder = (struct split_finder){ .program = elf_file_view(index->file),
					       .paths = { image->file->path, index->program_path.text },
					       .root = image->store->symfs };

	struct compilation_unit unit = { 0 };
	for (Dwarf_CU *cu = NULL; dwarf_get_units(index->own.dwarf, cu, &cu, NULL, NULL, &unit.die, NULL) == 0;)
		if (unit.die.addr &&
		    (add_ranges(index, &index->ranges, &unit.die, index->units.count) < 0 ||
		     add_ranges_of_lines(index, &unit.die, index->units.count) < 0 || !VEC_PUSH(&index->units, unit)))
			return -ENOMEM;
	VEC_SORT(&index->ranges.list, compare_ranges);
	return 0;
}

/* The entry that has the unit's functions beneath it. */
static Dwarf_Die *functions_of(struct source_index *index, struct compilation_unit *unit)
{
	struct image_store *store = index->image->store;
	const char *name = TAKE_AND_SET(unit->looked_for_split, true) ? NULL : split_unit_name(&unit->die);
	if (name) {
		pthread_mutex_lock(index->image->lock);
		if (!split_unit_open(&index->finder, &unit->die, &unit->split, &unit->split_die) &&
		    !TAKE_AND_SET(index->told_of_split_unit, true))
			store_note(store, store_text(store,
						     "inlined frames of %s are missing: put the %s of the same build, "
						     "or a .dwp file, beside it",
						     index->image->path, name));
		pthread_mutex_unlock(index->image->lock);
	}
	return unit->split_die.addr ? &unit->split_die : &unit->die;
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
	pthread_mutex_lock(image->lock);
	if (read_units(index) < 0)
		source_index_free(TAKE(index));
	pthread_mutex_unlock(image->lock);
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

bool image_collect_split_dwarf(struct image *image, const struct elf_file **ret_file, byte_list *out)
{
	struct source_index *index = get_index(image);
	*ret_file = index ? index->file : NULL;
	return index && (!index->units.count || split_units_collect(&index->finder, UINT64_MAX, out));
}

/* Go's table, if it is to stand in for DWARF. With cgo, the C code alone may have that. */
static const struct go_table *go_table_for(const struct source_index *index)
{
	return index && index->go.function_count &&
			       !find_range(&index->ranges, go_function_at_index(&index->go, 1).start)
		       ? &index->go
		       : NULL;
}

const char *image_go_library(struct image *image)
{
	static const char landmark[] = "runtime/proc.go";
	struct source_index *index = get_index(image);
	for (uint64_t i = 0; index && !index->go_library && i < index->go.function_count; i++) {
		struct go_function function = go_function_at_index(&index->go, i);
		struct go_rows rows = go_rows_of(&index->go, &function);
		const char *end = strcmp(function.name, "runtime.main") == 0 && go_rows_next(&rows)
					  ? strstr(rows.path, landmark)
					  : NULL;
		if (end)
			index->go_library = store_text(image->store, "%.*s", (int)(end - rows.path), rows.path);
	}
	return index ? index->go_library : NULL;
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
	const char *path = store_path(index->image->store, buffer);

	known = malloc(sizeof(*known));
	if (known) {
		*known = (struct known_path){ .as_in_dwarf = as_in_dwarf, .path = path };
		HASH_ADD_PTR(index->paths, as_in_dwarf, known);
		if (!known->hh.tbl)
			free(known);
	}
	return path;
}

static bool read_location(struct source_index *index, Dwarf_Die *unit, Dwarf_Line *row, struct source_frame *ret)
{
	int line = 0;
	dwarf_lineno(row, &line);
	*ret = (struct source_frame){ .path = source_path(index, unit, dwarf_linesrc(row, NULL, NULL)), .line = line };
	return ret->path && line > 0;
}

/* From a pair of attributes such as DW_AT_call_file and DW_AT_call_line. The path is "" when they are missing. */
static struct source_frame read_attribute_location(struct source_index *index, const struct compilation_unit *owner,
						   Dwarf_Die *die, int file_name, int line_name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, line = 0;
	Dwarf_Die unit = owner->die;
	Dwarf_Files *files;
	const char *path = NULL;
	dwarf_formudata(dwarf_attr_integrate(die, line_name, &attribute), &line);
	if (dwarf_formudata(dwarf_attr_integrate(die, file_name, &attribute), &file) == 0 &&
	    (owner->split_die.addr || dwarf_cu_die(attribute.cu, &unit, NULL, NULL, NULL, NULL, NULL, NULL)) &&
	    dwarf_getsrcfiles(&unit, &files, NULL) == 0)
		path = source_path(index, &unit, dwarf_filesrc(files, file, NULL, NULL));
	return (struct source_frame){ .path = path ?: "", .line = line };
}

static struct compilation_unit *find_unit(struct image *image, uint64_t address)
{
	struct source_index *index = get_index(image);
	const struct die_range *range = index ? find_range(&index->ranges, address) : NULL;
	return range ? &index->units.items[range->unit] : NULL;
}

Dwarf_Line *image_line_row(struct image *image, uint64_t address)
{
	struct compilation_unit *unit = find_unit(image, address);
	Dwarf_Line *row = unit ? dwarf_getsrc_die(&unit->die, address) : NULL;
	int line;
	return row && dwarf_lineno(row, &line) == 0 && line > 0 ? row : NULL;
}

static struct compilation_unit *find_line(struct image *image, uint64_t address, struct source_frame *ret)
{
	struct compilation_unit *unit = find_unit(image, address);
	Dwarf_Line *row = unit ? dwarf_getsrc_die(&unit->die, address) : NULL;
	return row && read_location(get_index(image), &unit->die, row, ret) ? unit : NULL;
}

bool image_source_line(struct image *image, uint64_t address, struct source_frame *ret)
{
	const struct go_table *go = go_table_for(get_index(image));
	return find_line(image, address, ret) || (go && go_source_line(image, go, address, ret));
}

bool image_is_in_statement(struct image *image, uint64_t address)
{
	struct source_frame location;
	struct compilation_unit *unit = find_line(image, address, &location);
	Dwarf_Lines *rows;
	size_t low = 0, high;
	if (!unit)
		return image_source_line(image, address, &location);
	if (dwarf_getsrclines(&unit->die, &rows, &high) != 0)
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
		if (is_statement && (uint32_t)line == location.line)
			return true;
	}
	return false;
}

typedef int visitor(struct source_index *index, Dwarf_Die *function, void *context);

/* Calls `visit` for each function, and each inlined copy of one, beneath `parent`. */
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

static int index_function(struct source_index *index, Dwarf_Die *die, void *ranges)
{
	return dwarf_tag(die) == DW_TAG_subprogram ? add_ranges(index, ranges, die, 0) : 0;
}

const char *die_linkage_name(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	return dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute)
					?: dwarf_attr_integrate(die, DW_AT_MIPS_linkage_name, &attribute));
}

bool die_enter_scope(Dwarf_Die *scope, uint64_t address)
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

static bool find_function(struct source_index *index, struct compilation_unit *unit, uint64_t address, Dwarf_Die *ret)
{
	Dwarf_Die *functions = functions_of(index, unit);
	if (!unit->has_functions) {
		unit->has_functions = true;
		visit_functions(index, functions, 0, index_function, &unit->functions);
		VEC_SORT(&unit->functions.list, compare_ranges);
	}
	const struct die_range *function = find_range(&unit->functions, address);
	return function && dwarf_offdie(dwarf_cu_getdwarf(functions->cu), function->die, ret);
}

bool image_function_die(struct image *image, uint64_t address, Dwarf_Die *ret)
{
	struct compilation_unit *unit = find_unit(image, address);
	if (!unit)
		return false;
	struct source_index *index = get_index(image);
	struct elf_view view = elf_file_view(index->file);
	dwarf_file_read_locations(&index->own, &view);
	return find_function(index, unit, address, ret);
}

size_t image_source_frames(struct image *image, uint64_t address, struct source_frame ret[SOURCE_MAX_FRAMES])
{
	struct compilation_unit *unit = find_line(image, address, &ret[0]);
	struct source_index *index = get_index(image);
	if (!unit)
		return go_table_for(index) ? go_source_frames(image, &index->go, address, ret, SOURCE_MAX_FRAMES) : 0;
	Dwarf_Die scope, inlined[SOURCE_MAX_FRAMES];
	size_t count = 0;
	if (find_function(index, unit, address, &scope))
		while (count < SOURCE_MAX_FRAMES && die_enter_scope(&scope, address))
			if (dwarf_tag(&scope) == DW_TAG_inlined_subroutine)
				inlined[count++] = scope;
	if (count == SOURCE_MAX_FRAMES)
		ret[0] = read_attribute_location(index, unit, &inlined[--count], DW_AT_call_file, DW_AT_call_line);

	for (size_t i = 0; i < count; i++) {
		Dwarf_Die *die = &inlined[count - 1 - i];
		ret[i].function = demangled_text(image->store, die_linkage_name(die) ?: dwarf_diename(die) ?: "?", "");
		ret[i + 1] = read_attribute_location(index, unit, die, DW_AT_call_file, DW_AT_call_line);
	}
	return count + 1;
}

struct unit_visit {
	const struct compilation_unit *unit;
	const struct source_visitor *callbacks;
};

static int report_function(struct source_index *index, Dwarf_Die *die, void *context)
{
	const struct unit_visit *visit = context;
	Dwarf_Addr base, entry, end;
	if (dwarf_entrypc(die, &entry) != 0 && dwarf_ranges(die, 0, &base, &entry, &end) <= 0)
		return 0;
	struct source_frame location =
		read_attribute_location(index, visit->unit, die, DW_AT_decl_file, DW_AT_decl_line);
	/* GCC does not say where a lambda was declared. */
	if (!*location.path && !find_line(index->image, entry, &location))
		return 0;
	struct source_function function = { .path = location.path,
					    .line = location.line,
					    .entry = entry,
					    .inlined = dwarf_tag(die) == DW_TAG_inlined_subroutine };

	/* GCC gives a static C++ function no linkage name. */
	const char *symbol = die_linkage_name(die);
	if (!symbol && !function.inlined) {
		const struct function *named = image_function(index->image, entry);
		symbol = named && named->start == entry ? function_symbol(named) : NULL;
		symbol = symbol && strncmp(symbol, "_Z", 2) == 0 && !strchr(symbol, '.') ? symbol : NULL;
	}
	symbol = symbol ?: dwarf_diename(die);
	if (!symbol || !is_live_code(index, entry))
		return 0;
	function.symbol = store_text(index->image->store, "%s", symbol);
	return visit->callbacks->function(visit->callbacks->context, &function);
}

static int report_rows(struct source_index *index, size_t unit, const struct source_visitor *callbacks)
{
	Dwarf_Die *die = &index->units.items[unit].die;
	Dwarf_Lines *rows;
	size_t count;
	if (dwarf_getsrclines(die, &rows, &count) != 0)
		return 0;

	for (size_t i = 0; i + 1 < count; i++) {
		Dwarf_Line *line = dwarf_onesrcline(rows, i);
		struct source_row row;
		struct source_frame location;
		bool ends_sequence;
		dwarf_lineendsequence(line, &ends_sequence);
		dwarf_linebeginstatement(line, &row.is_statement);
		dwarf_lineaddr(line, &row.start);
		dwarf_lineaddr(dwarf_onesrcline(rows, i + 1), &row.end);

		/* Every unit that used an inline function describes the one copy that the linker kept. */
		const struct die_range *range = find_range(&index->ranges, row.start);
		if (ends_sequence || !range || range->unit != unit || !read_location(index, die, line, &location))
			continue;
		row.end = MIN(row.end, range->end);
		row.path = location.path;
		row.line = location.line;
		int r = callbacks->row(callbacks->context, &row);
		if (r < 0)
			return r;
	}
	return 0;
}

int image_visit_source(struct image *image, const struct source_visitor *callbacks)
{
	struct source_index *index = get_index(image);
	if (!index)
		return -ENOMEM;
	int r = go_table_for(index) ? go_visit_source(image, &index->go, callbacks) : 0;
	for (size_t i = 0; r >= 0 && i < index->units.count; i++) {
		struct compilation_unit *unit = &index->units.items[i];
		if (callbacks->row)
			r = report_rows(index, i, callbacks);
		if (r >= 0 && callbacks->function)
			r = visit_functions(index, functions_of(index, unit), 0, report_function,
					    &(struct unit_visit){ unit, callbacks });
	}
	return r;
}
