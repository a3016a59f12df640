/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/go_lines.h"

#include <errno.h>

#include "base/table.h"
#include "ptdecode/image/image.h"

enum {
	MAX_INLINING = 256,         /* levels; a damaged tree may have a loop */
	MAX_INLINED_CALLS = 1 << 20 /* in one function */
};

static bool has_go_code(struct image *image)
{
	const struct elf_file *file = image_file(image);
	if (!file || !file->elf)
		return false;
	pthread_mutex_lock(image->lock);
	struct elf_view view = elf_file_view(file);
	GElf_Shdr header;
	bool is_go = view_find_section(&view, ".go.buildinfo", &header);
	pthread_mutex_unlock(image->lock);
	return is_go;
}

bool spaces_have_go_code(const struct spaces *spaces)
{
	const struct mapped_image *mapped;
	for (size_t i = 0; (mapped = spaces_mapped_image(spaces, i)); i++) {
		struct image *image = mapped->image;
		bool is_program = *image->recorded_path != '[' && !strstr(basename(image->recorded_path), ".so");
		if (image->kind == IMAGE_FILE && (is_program || image->is_in_trace || image->link.link) &&
		    has_go_code(image))
			return true;
	}
	return false;
}

static struct source_frame location_of(struct image *image, const struct go_rows *rows)
{
	return (struct source_frame){ .path = store_path(image->store, rows->path), .line = rows->line };
}

bool go_source_line(struct image *image, const struct go_table *table, uint64_t address, struct source_frame *ret)
{
	struct go_function function;
	if (!go_function_at_address(table, address, &function))
		return false;
	struct go_rows rows = go_rows_of(table, &function);
	if (!go_rows_seek(&rows, address) || !rows.line || !*rows.path)
		return false;
	*ret = location_of(image, &rows);
	return true;
}

size_t go_source_frames(struct image *image, const struct go_table *table, uint64_t address, struct source_frame *ret,
			size_t capacity)
{
	struct go_function function;
	size_t count = 0;
	if (!go_function_at_address(table, address, &function))
		return 0;

	for (unsigned level = 0; level < MAX_INLINING; level++) {
		struct go_rows rows = go_rows_of(table, &function);
		struct go_inlined_call call;
		if (!go_rows_seek(&rows, address) || !rows.line || !*rows.path)
			return 0;
		if (count == capacity)
			memmove(ret, ret + 1, --count * sizeof(*ret));
		ret[count++] = location_of(image, &rows);
		/* Without the tree, this line would pass for one of the function that it was inlined into. */
		if (!go_inlined_call(table, &function, rows.inlined, &call))
			return rows.inlined < 0 ? count : 0;
		ret[count - 1].function = store_text(image->store, "%s", call.name);
		address = call.call_site;
	}
	return 0;
}

struct go_visit {
	struct image *image;
	const struct go_table *table;
	const struct source_visitor *callbacks;
	VEC(bool) seen_calls; /* in the current function */
};

static int report_function(const struct go_visit *visit, const char *name, uint64_t entry, struct source_frame location,
			   bool inlined)
{
	struct source_function function = { store_text(visit->image->store, "%s", name), location.path, location.line,
					    entry, inlined };
	return visit->callbacks->function ? visit->callbacks->function(visit->callbacks->context, &function) : 0;
}

/* An inlined copy is taken to be entered at its first row. */
static int report_inlined(struct go_visit *visit, const struct go_rows *rows)
{
	struct go_inlined_call call;
	if (rows->inlined >= MAX_INLINED_CALLS || !go_inlined_call(visit->table, &rows->function, rows->inlined, &call))
		return 0;
	bool *seen = TABLE_AT(&visit->seen_calls, rows->inlined);
	if (!seen)
		return -ENOMEM;
	return TAKE_AND_SET(*seen, true)
		       ? 0
		       : report_function(visit, call.name, rows->start, location_of(visit->image, rows), true);
}

static int visit_function(struct go_visit *visit, const struct go_function *function)
{
	const struct source_visitor *callbacks = visit->callbacks;
	struct source_frame outermost;
	int r = go_source_frames(visit->image, visit->table, function->start, &outermost, 1)
			? report_function(visit, function->name, function->start, outermost, false)
			: 0;

	visit->seen_calls.count = 0;
	for (struct go_rows rows = go_rows_of(visit->table, function); r >= 0 && go_rows_next(&rows);) {
		if (!rows.line || !*rows.path)
			continue;
		/* The table does not say which rows start a statement. */
		struct source_row row = { rows.start, rows.end, location_of(visit->image, &rows).path, rows.line,
					  true };
		r = callbacks->row ? callbacks->row(callbacks->context, &row) : 0;
		if (r >= 0)
			r = report_inlined(visit, &rows);
	}
	return r;
}

int go_visit_source(struct image *image, const struct go_table *table, const struct source_visitor *callbacks)
{
	struct go_visit visit = { image, table, callbacks, { 0 } };
	int r = 0;
	for (uint64_t i = 0; r >= 0 && i < table->function_count; i++) {
		struct go_function function = go_function_at_index(table, i);
		r = visit_function(&visit, &function);
	}
	VEC_FREE(&visit.seen_calls);
	return r;
}
