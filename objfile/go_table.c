/* SPDX-License-Identifier: MIT */
/* The layouts are those of pcHeader, moduledata, _func and inlinedCall in Go's runtime package. */
#include "objfile/go_table.h"

#define MAGIC_GO_1_18 0xfffffff0
#define MAGIC_GO_1_20 0xfffffff1
#define NO_OFFSET UINT32_MAX

enum {
	PCDATA_INLINE_TREE_INDEX = 2,
	FUNCDATA_INLINE_TREE = 3,

	/* Words of moduledata. */
	MODULE_NAMES = 1,
	MODULE_TEXT = 22,
	MODULE_RODATA_GO_1_18 = 37, /* gofunc follows it */
	MODULE_RODATA = 39,
	MODULE_WORDS = 42,
};

struct table_header {
	uint32_t magic;
	uint8_t padding[2], instruction_size, pointer_size;
	uint64_t function_count, file_count, text;
	uint64_t names, units, files, values, functions;
};

struct function_index {
	uint32_t entry, offset;
};

struct function_header {
	uint32_t entry, name, arguments, defer_return, stack_sizes, files, lines, pcdata_count, unit;
};

struct inlined_call_go_1_18 {
	uint32_t parent_and_id, file, line, name, call_site;
};

struct inlined_call {
	uint32_t id, name, call_site, start_line;
};

static struct cursor from_offset(struct cursor bytes, uint64_t offset)
{
	cursor_take(&bytes, offset);
	return bytes;
}

#define READ_ITEM(bytes, index, type)                                                      \
	({                                                                                 \
		struct cursor item = from_offset(bytes, (uint64_t)(index) * sizeof(type)); \
		CURSOR_READ(&item, type);                                                  \
	})

static const char *text_at(struct cursor texts, uint32_t offset)
{
	texts = from_offset(texts, offset);
	return cursor_text(&texts);
}

/* moduledata has no symbol in a stripped program. It starts with the addresses of the table and of its names. */
static struct cursor find_module(const struct elf_view *view, uint64_t table, uint64_t names)
{
	static const char *const sections[] = { ".go.module", ".noptrdata" };
	const uint64_t start[MODULE_NAMES + 1] = { table, table + names };
	for (size_t i = 0; i < ARRAY_LENGTH(sections); i++) {
		GElf_Shdr header;
		if (!view_find_section(view, sections[i], &header))
			continue;
		/* A trace holds nothing else of the section, so the load is expected to fall short. */
		view_range(view, header.sh_offset, header.sh_size);
		struct cursor data = cursor_slice(view->bytes, header.sh_offset, header.sh_size);
		const uint8_t *found = memmem(data.next, data.left, start, sizeof(start));
		if (found)
			return view_range(view, found - view->bytes.next, MODULE_WORDS * sizeof(uint64_t));
	}
	return (struct cursor){ .next = view->bytes.next };
}

/* Later releases put more words ahead of `rodata` and `gofunc`, so the first is looked for by its value. */
static uint64_t find_func_data(const struct go_table *table)
{
	GElf_Shdr rodata;
	if (!view_find_section(&table->view, ".rodata", &rodata))
		return 0;
	for (size_t word = table->is_go_1_18 ? MODULE_RODATA_GO_1_18 : MODULE_RODATA; word + 1 < MODULE_WORDS; word++)
		if (READ_ITEM(table->module, word, uint64_t) - rodata.sh_addr < rodata.sh_size)
			return READ_ITEM(table->module, word + 1, uint64_t);
	return 0;
}

bool go_table_open(const struct elf_view *view, struct go_table *ret)
{
	GElf_Shdr section, text;
	if (!view_find_section(view, ".gopclntab", &section) &&
	    !view_find_section(view, ".data.rel.ro.gopclntab", &section))
		return false;
	struct cursor whole = view_range(view, section.sh_offset, section.sh_size);
	struct table_header header = READ_ITEM(whole, 0, struct table_header);
	if ((header.magic != MAGIC_GO_1_18 && header.magic != MAGIC_GO_1_20) || header.pointer_size != sizeof(uint64_t))
		return false;

	*ret = (struct go_table){ .view = *view,
				  .whole = whole,
				  .module = find_module(view, section.sh_addr, header.names),
				  .names = from_offset(whole, header.names),
				  .units = from_offset(whole, header.units),
				  .files = from_offset(whole, header.files),
				  .values = from_offset(whole, header.values),
				  .functions = from_offset(whole, header.functions),
				  .function_count = header.function_count,
				  .is_go_1_18 = header.magic == MAGIC_GO_1_18 };
	ret->func_data = find_func_data(ret);
	ret->text = header.text ?: READ_ITEM(ret->module, MODULE_TEXT, uint64_t);
	/* Both may be left to a relocation. Go's own linker, which makes no .init, puts Go's code first. */
	if (!ret->text && !view_find_section(view, ".init", &text) && view_find_section(view, ".text", &text))
		ret->text = text.sh_addr;
	return ret->text && ret->function_count < ret->functions.left / sizeof(struct function_index);
}

struct go_function go_function_at_index(const struct go_table *table, uint64_t index)
{
	struct function_index place = READ_ITEM(table->functions, index, struct function_index);
	struct cursor bytes = from_offset(table->functions, place.offset);
	struct function_header header = CURSOR_READ(&bytes, struct function_header);
	cursor_take(&bytes, (table->is_go_1_18 ? 0 : sizeof(uint32_t)) + 3); /* startLine, funcID, flag and padding */
	uint8_t funcdata_count = CURSOR_READ(&bytes, uint8_t);
	struct cursor pcdata = cursor_take(&bytes, header.pcdata_count * sizeof(uint32_t));

	uint32_t tree =
		funcdata_count > FUNCDATA_INLINE_TREE ? READ_ITEM(bytes, FUNCDATA_INLINE_TREE, uint32_t) : NO_OFFSET;
	return (struct go_function){
		.start = table->text + place.entry,
		.end = table->text + READ_ITEM(table->functions, index + 1, struct function_index).entry,
		.name = text_at(table->names, header.name),
		.unit = header.unit,
		.files = header.files,
		.lines = header.lines,
		.inlined = tree == NO_OFFSET ? 0 : READ_ITEM(pcdata, PCDATA_INLINE_TREE_INDEX, uint32_t),
		.inline_tree = tree,
	};
}

bool go_function_at_address(const struct go_table *table, uint64_t address, struct go_function *ret)
{
	uint64_t low = 0;
	for (uint64_t high = table->function_count; low < high;) {
		uint64_t middle = (low + high) / 2;
		if (table->text + READ_ITEM(table->functions, middle, struct function_index).entry <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low)
		return false;
	*ret = go_function_at_index(table, low - 1);
	return address < ret->end;
}

static uint32_t read_varint(struct cursor *bytes)
{
	uint32_t value = 0;
	for (unsigned shift = 0; shift < 32; shift += 7) {
		uint8_t byte = CURSOR_READ(bytes, uint8_t);
		value |= (uint32_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			break;
	}
	return value;
}

static struct go_values values_at(const struct go_table *table, const struct go_function *function, uint32_t offset)
{
	return (struct go_values){ offset ? from_offset(table->values, offset) : (struct cursor){ 0 }, function->start,
				   -1 };
}

/*
 * Each step is a change of the value, in zigzag form, and the bytes of code for which it holds. A change of 0 ends the
 * list, except as the first. After the end, the value is -1.
 */
static void advance(struct go_values *values, const struct go_function *function, uint64_t address)
{
	while (values->end <= address) {
		uint32_t change = values->steps.left ? read_varint(&values->steps) : 0;
		if (!values->steps.left || (!change && values->end != function->start)) {
			*values = (struct go_values){ .end = UINT64_MAX, .value = -1 };
			return;
		}
		values->value = (int32_t)((uint32_t)values->value + (-(change & 1) ^ change >> 1));
		values->end += read_varint(&values->steps);
	}
}

struct go_rows go_rows_of(const struct go_table *table, const struct go_function *function)
{
	return (struct go_rows){ .end = function->start,
				 .table = table,
				 .function = *function,
				 .files = values_at(table, function, function->files),
				 .lines = values_at(table, function, function->lines),
				 .calls = values_at(table, function, function->inlined) };
}

bool go_rows_seek(struct go_rows *rows, uint64_t address)
{
	if (address < rows->function.start || address >= rows->function.end)
		return false;
	advance(&rows->files, &rows->function, address);
	advance(&rows->lines, &rows->function, address);
	advance(&rows->calls, &rows->function, address);
	if (rows->files.value < 0 || rows->lines.value < 0)
		return false;

	const struct go_table *table = rows->table;
	rows->start = address;
	rows->end = MIN(rows->files.end, rows->lines.end);
	rows->end = MIN(rows->end, rows->calls.end);
	rows->path = text_at(table->files, READ_ITEM(table->units, rows->function.unit + rows->files.value, uint32_t));
	rows->line = rows->lines.value;
	rows->inlined = rows->calls.value;
	return true;
}

bool go_rows_next(struct go_rows *rows)
{
	return go_rows_seek(rows, rows->end);
}

static size_t inlined_call_size(const struct go_table *table)
{
	return table->is_go_1_18 ? sizeof(struct inlined_call_go_1_18) : sizeof(struct inlined_call);
}

bool go_inlined_call(const struct go_table *table, const struct go_function *function, int32_t index,
		     struct go_inlined_call *ret)
{
	size_t size = inlined_call_size(table);
	if (index < 0 || !table->func_data)
		return false;
	struct cursor bytes =
		view_at_address(&table->view, table->func_data + function->inline_tree + index * size, size);
	if (table->is_go_1_18) {
		struct inlined_call_go_1_18 call = CURSOR_READ(&bytes, struct inlined_call_go_1_18);
		*ret = (struct go_inlined_call){ text_at(table->names, call.name), function->start + call.call_site };
	} else {
		struct inlined_call call = CURSOR_READ(&bytes, struct inlined_call);
		*ret = (struct go_inlined_call){ text_at(table->names, call.name), function->start + call.call_site };
	}
	return !bytes.overrun && ret->call_site < function->end;
}

struct cursor go_table_inline_trees(const struct go_table *table)
{
	struct go_function last = { 0 };
	uint32_t first = NO_OFFSET;
	for (uint64_t i = 0; table->func_data && i < table->function_count; i++) {
		struct go_function function = go_function_at_index(table, i);
		first = MIN(first, function.inline_tree);
		if (function.inlined && function.inline_tree >= last.inline_tree)
			last = function;
	}
	if (!last.inlined)
		return (struct cursor){ .next = table->view.bytes.next };

	int32_t highest = 0;
	for (struct go_rows rows = go_rows_of(table, &last); go_rows_next(&rows);)
		highest = MAX(highest, rows.inlined);
	return view_at_address(&table->view, table->func_data + first,
			       last.inline_tree - first + (highest + 1UL) * inlined_call_size(table));
}
