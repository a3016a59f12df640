/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/coverage/map.h"

#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/input/search.h"

struct map_builder {
	struct source_map *map;
	struct image_map *image;
	VEC(struct source_row) rows; /* those in scope that have code */
	struct cached_path {
		const char *path;
		bool in_scope;
		UT_hash_handle hh;
	} * cached_paths;
};

size_t sites_from(const site_list *sites, uint64_t address)
{
	return address ? COUNT_UP_TO(sites->items, sites->count, address, address - 1) : 0;
}

/* 1, 0 or -ENOMEM. Remembered, since globs are slow and rows are many. */
static int is_in_scope(struct map_builder *builder, const char *path)
{
	struct cached_path *cached;
	HASH_FIND_PTR(builder->cached_paths, &path, cached);
	if (cached)
		return cached->in_scope;
	cached = malloc(sizeof(*cached));
	if (!cached)
		return -ENOMEM;
	*cached = (struct cached_path){ .path = path,
					.in_scope = scope_has(&builder->map->scope, builder->image->image, path) };
	HASH_ADD_PTR(builder->cached_paths, path, cached);
	if (cached->hh.tbl)
		return cached->in_scope;
	free(cached);
	return -ENOMEM;
}

static struct source_item *get_item(struct source_map *map, struct item_key key, uint32_t line)
{
	struct source_item *item;
	HASH_FIND(hh, map->items_by_key, &key, sizeof(key), item);
	if (item) {
		item->line = MIN(item->line, line);
		return item;
	}
	item = malloc(sizeof(*item));
	if (!item || !VEC_PUSH(&map->items, item)) {
		free(item);
		return NULL;
	}
	*item = (struct source_item){ .key = key, .line = line, .index = map->items.count - 1 };
	HASH_ADD(hh, map->items_by_key, key, sizeof(key), item);
	return item->hh.tbl ? item : NULL;
}

static int add_site(site_list *sites, struct code_site site)
{
	site.order = sites->count;
	return VEC_PUSH(sites, site) ? 0 : -ENOMEM;
}

static int take_row(void *context, const struct source_row *row)
{
	struct map_builder *builder = context;
	builder->image->has_lines = true;
	int in_scope = is_in_scope(builder, row->path);
	if (in_scope < 0 || (in_scope && row->end > row->start && !VEC_PUSH(&builder->rows, *row)))
		return -ENOMEM;
	/*
	 * A row that is no statement holds instructions that the compiler moved, which may run when their line does
	 * not.
	 */
	if (!row->is_statement)
		return 0;

	struct code_site site = { .address = row->start, .size = row->end > row->start ? row->end - row->start : 0 };
	struct item_key key = { .kind = ITEM_LINE, .path = row->path, .line = row->line };
	if (in_scope) {
		struct source_item *line = get_item(builder->map, key, row->line);
		if (!line)
			return -ENOMEM;
		line->last_with_code = builder->image;
		site.item = line;
		builder->image->has_items = true;
	}
	return add_site(&builder->image->statements, site);
}

static int take_function(void *context, const struct source_function *function)
{
	struct map_builder *builder = context;
	int in_scope = is_in_scope(builder, function->path);
	if (in_scope <= 0)
		return in_scope;
	struct item_key key = { .kind = ITEM_FUNCTION, .path = function->path, .symbol = function->symbol };
	struct code_site site = { .address = function->entry,
				  .item = get_item(builder->map, key, function->line),
				  .is_inlined = function->inlined };
	if (builder->map->lists_declarations && function->line) {
		key = (struct item_key){ .kind = ITEM_LINE, .path = function->path, .line = function->line };
		site.declaration = get_item(builder->map, key, function->line);
		if (!site.declaration)
			return -ENOMEM;
		builder->image->has_items = true;
	}
	return site.item ? add_site(&builder->image->entries, site) : -ENOMEM;
}

static int by_address(const void *left, const void *right)
{
	const struct code_site *a = left, *b = right;
	return COMPARE(a->address, b->address) ?: COMPARE(a->order, b->order);
}

static int by_symbol(const void *left, const void *right)
{
	const struct code_site *a = left, *b = right;
	return COMPARE((uintptr_t)a->item->key.symbol, (uintptr_t)b->item->key.symbol)
		       ?: COMPARE(a->is_inlined, b->is_inlined) ?: by_address(a, b);
}

/* Whether this is GCC's "f.part.N": the rest of a function whose first lines were inlined. The call counts there. */
static bool is_split_off(struct image *image, const struct code_site *entry)
{
	const struct function *function = entry->is_inlined ? NULL : image_function(image, entry->address);
	return function && strstr(function_symbol(function) ?: "", ".part.");
}

/* Drops the entries that would count one call twice, and numbers the functions that share a name. */
static void tidy_entries(struct image_map *image)
{
	site_list *entries = &image->entries;
	VEC_SORT(entries, by_symbol);
	size_t kept = 0;
	VEC_FOREACH(entry, entries) {
		const struct code_site *last = kept ? &entries->items[kept - 1] : NULL;
		/* Each unit that used an inline function may describe the one copy that the linker kept. */
		if ((last && last->item == entry->item && last->address == entry->address) ||
		    is_split_off(image->image, entry))
			continue;
		entry->same_name_index =
			last && last->item->key.symbol == entry->item->key.symbol ? last->same_name_index + 1 : 0;
		if (entry->declaration && entry->declaration->last_with_code == image)
			entry->declaration = NULL;
		entries->items[kept++] = *entry;
	}
	entries->count = kept;
	VEC_SORT(entries, by_address);
}

static void tidy_statements(struct image_map *image)
{
	site_list *statements = &image->statements;
	VEC_SORT(statements, by_address);
	for (size_t i = 1; i < statements->count; i++) {
		struct code_site *site = &statements->items[i];
		site->continues =
			site->item && site->item == site[-1].item &&
			image_function(image->image, site->address) == image_function(image->image, site[-1].address);
	}
}

static int by_line(const void *left, const void *right)
{
	const struct source_row *a = left, *b = right;
	return COMPARE((uintptr_t)a->path, (uintptr_t)b->path) ?: COMPARE(a->line, b->line) ?: COMPARE(a->start, b->start);
}

static int find_branches(struct map_builder *builder)
{
	struct image_map *image = builder->image;
	struct item_key key = { .kind = ITEM_BRANCH };
	VEC_SORT(&builder->rows, by_line);
	VEC_FOREACH(row, &builder->rows) {
		if (row->path != key.path || row->line != key.line)
			key = (struct item_key){ .kind = ITEM_BRANCH, .path = row->path, .line = row->line };
		struct instruction instruction;
		for (uint64_t address = row->start; address < row->end; address += instruction.size) {
			const uint8_t *bytes;
			size_t available = image_code(image->image, address, &bytes);
			if (!available || !instruction_decode(bytes, available, 64, &instruction))
				break;
			if (instruction.branch != FLOW_CONDITIONAL)
				continue;
			struct code_site site = { .address = address, .item = get_item(builder->map, key, row->line) };
			if (!site.item || add_site(&image->branches, site) < 0)
				return -ENOMEM;
			key.ordinal++;
		}
	}
	VEC_SORT(&image->branches, by_address);
	return 0;
}

static void builder_free(struct map_builder *builder)
{
	VEC_FREE(&builder->rows);
	struct cached_path *cached = builder->cached_paths;
	HASH_CLEAR(hh, builder->cached_paths);
	while (cached)
		free(TAKE_AND_SET(cached, cached->hh.next));
}

static int read_image(struct source_map *map, struct image_map *image)
{
	AUTO(builder_free) struct map_builder builder = { .map = map, .image = image };
	int r = image_visit_source(
		image->image,
		&(struct source_visitor){ .context = &builder, .row = take_row, .function = take_function });
	if (r < 0)
		return r;
	tidy_entries(image);
	tidy_statements(image);
	return find_branches(&builder);
}

const struct image_map *source_map_image(struct source_map *map, struct image *image)
{
	struct image_map *known;
	HASH_FIND_PTR(map->images, &image, known);
	if (known)
		return known;
	known = malloc(sizeof(*known));
	if (!known)
		return NULL;
	*known = (struct image_map){ .image = image, .index = HASH_COUNT(map->images) };
	HASH_ADD_PTR(map->images, image, known);
	if (!known->hh.tbl) {
		free(known);
		return NULL;
	}
	return scope_may_have_image(&map->scope, image) && read_image(map, known) < 0 ? NULL : known;
}

static int in_listing_order(const void *left, const void *right)
{
	const struct source_item *a = *(struct source_item *const *)left, *b = *(struct source_item *const *)right;
	if (a->key.path != b->key.path)
		return strcmp(a->key.path, b->key.path);
	return COMPARE(a->key.kind, b->key.kind)
		       ?: COMPARE(a->line, b->line)
				  ?: COMPARE(a->key.ordinal, b->key.ordinal)
					     ?: strcmp(a->key.symbol ?: "", b->key.symbol ?: "");
}

void source_map_sort(struct source_map *map)
{
	VEC_SORT(&map->items, in_listing_order);
}

void source_map_free(struct source_map *map)
{
	struct image_map *image = map->images;
	HASH_CLEAR(hh, map->images);
	while (image) {
		VEC_FREE(&image->statements);
		VEC_FREE(&image->entries);
		VEC_FREE(&image->branches);
		free(TAKE_AND_SET(image, image->hh.next));
	}
	HASH_CLEAR(hh, map->items_by_key);
	VEC_FOREACH(item, &map->items)
		free(*item);
	VEC_FREE(&map->items);
}
