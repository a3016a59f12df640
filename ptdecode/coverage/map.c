/* SPDX-License-Identifier: MIT */
#include "ptdecode/coverage/map.h"

#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/input/search.h"

struct reading {
	struct source_map *map;
	struct image_map *image;
	VEC(struct source_row) rows; /* those in scope that have code */
	struct verdict {
		const char *path;
		bool in_scope;
		UT_hash_handle hh;
	} * verdicts;
};

size_t sites_from(const site_list *sites, uint64_t address)
{
	return address ? COUNT_UP_TO(sites->items, sites->count, address, address - 1) : 0;
}

/* 1, 0 or -ENOMEM. Remembered, since globs are slow and rows are many. */
static int is_in_scope(struct reading *reading, const char *path)
{
	struct verdict *verdict;
	HASH_FIND_PTR(reading->verdicts, &path, verdict);
	if (verdict)
		return verdict->in_scope;
	verdict = malloc(sizeof(*verdict));
	if (!verdict)
		return -ENOMEM;
	*verdict = (struct verdict){ .path = path,
				     .in_scope = scope_has(&reading->map->scope, reading->image->image, path) };
	HASH_ADD_PTR(reading->verdicts, path, verdict);
	if (verdict->hh.tbl)
		return verdict->in_scope;
	free(verdict);
	return -ENOMEM;
}

static struct item *get_item(struct source_map *map, struct item_key key, uint32_t line)
{
	struct item *item;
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
	*item = (struct item){ .key = key, .line = line, .index = map->items.count - 1 };
	HASH_ADD(hh, map->items_by_key, key, sizeof(key), item);
	return item->hh.tbl ? item : NULL;
}

static int add_site(site_list *sites, struct site site)
{
	site.order = sites->count;
	return VEC_PUSH(sites, site) ? 0 : -ENOMEM;
}

static int take_row(void *context, const struct source_row *row)
{
	struct reading *reading = context;
	reading->image->has_lines = true;
	int in_scope = is_in_scope(reading, row->path);
	if (in_scope < 0 || (in_scope && row->end > row->start && !VEC_PUSH(&reading->rows, *row)))
		return -ENOMEM;
	/* The other rows are instructions that were moved, and may run when their line does not. */
	if (!row->is_statement)
		return 0;

	struct site site = { .address = row->start, .size = row->end > row->start ? row->end - row->start : 0 };
	struct item_key key = { .kind = ITEM_LINE, .path = row->path, .line = row->line };
	if (in_scope && !(site.item = get_item(reading->map, key, row->line)))
		return -ENOMEM;
	reading->image->has_items |= in_scope;
	return add_site(&reading->image->statements, site);
}

static int take_function(void *context, const struct source_function *function)
{
	struct reading *reading = context;
	int in_scope = is_in_scope(reading, function->path);
	if (in_scope <= 0)
		return in_scope;
	struct item_key key = { .kind = ITEM_FUNCTION, .path = function->path, .symbol = function->symbol };
	struct site site = { .address = function->entry,
			     .item = get_item(reading->map, key, function->line),
			     .is_inlined = function->inlined };
	return site.item ? add_site(&reading->image->entries, site) : -ENOMEM;
}

static int by_address(const void *left, const void *right)
{
	const struct site *a = left, *b = right;
	return COMPARE(a->address, b->address) ?: COMPARE(a->order, b->order);
}

static int by_symbol(const void *left, const void *right)
{
	const struct site *a = left, *b = right;
	return COMPARE((uintptr_t)a->item->key.symbol, (uintptr_t)b->item->key.symbol)
		       ?: COMPARE(a->is_inlined, b->is_inlined) ?: by_address(a, b);
}

/* The rest of a function whose first lines were inlined: the call was counted there. */
static bool is_split_off(struct image *image, const struct site *entry)
{
	const struct function *function = entry->is_inlined ? NULL : image_function(image, entry->address);
	return function && strstr(function_symbol(function) ?: "", ".part.");
}

static void tidy_entries(struct image_map *image)
{
	site_list *entries = &image->entries;
	VEC_SORT(entries, by_symbol);
	size_t kept = 0;
	VEC_FOREACH(entry, entries) {
		const struct site *last = kept ? &entries->items[kept - 1] : NULL;
		/* Each unit that used an inline function may describe the one copy that the linker kept. */
		if ((last && last->item == entry->item && last->address == entry->address) ||
		    is_split_off(image->image, entry))
			continue;
		entry->namesakes = last && last->item->key.symbol == entry->item->key.symbol ? last->namesakes + 1 : 0;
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
		struct site *site = &statements->items[i];
		site->continues =
			site->item && site->item == site[-1].item &&
			image_function(image->image, site->address) == image_function(image->image, site[-1].address);
	}
}

static int by_place(const void *left, const void *right)
{
	const struct source_row *a = left, *b = right;
	return COMPARE((uintptr_t)a->path, (uintptr_t)b->path) ?: COMPARE(a->line, b->line) ?: COMPARE(a->start, b->start);
}

static int find_branches(struct reading *reading)
{
	struct image_map *image = reading->image;
	struct item_key key = { .kind = ITEM_BRANCH };
	VEC_SORT(&reading->rows, by_place);
	VEC_FOREACH(row, &reading->rows) {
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
			struct site site = { .address = address, .item = get_item(reading->map, key, row->line) };
			if (!site.item || add_site(&image->branches, site) < 0)
				return -ENOMEM;
			key.ordinal++;
		}
	}
	VEC_SORT(&image->branches, by_address);
	return 0;
}

static void reading_free(struct reading *reading)
{
	VEC_FREE(&reading->rows);
	struct verdict *verdict = reading->verdicts;
	HASH_CLEAR(hh, reading->verdicts);
	while (verdict)
		free(TAKE_AND_SET(verdict, verdict->hh.next));
}

static int read_image(struct source_map *map, struct image_map *image)
{
	AUTO(reading_free) struct reading reading = { .map = map, .image = image };
	int r = image_walk_source(
		image->image, &(struct source_walk){ .context = &reading, .row = take_row, .function = take_function });
	if (r < 0)
		return r;
	tidy_entries(image);
	tidy_statements(image);
	return find_branches(&reading);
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
	const struct item *a = *(struct item *const *)left, *b = *(struct item *const *)right;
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
