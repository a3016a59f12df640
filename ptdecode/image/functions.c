/* SPDX-License-Identifier: MIT */
/* Cuts an image's addresses, all of them, into functions. */
#include <errno.h>
#include <inttypes.h>
#include <libiberty/demangle.h>

#include "ptdecode/image/image.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/image/symbols.h"

struct named_function {
	struct function public;
	const char *symbol;
	const char *name; /* made when it is first asked for */
};

struct function_table {
	VEC(struct named_function) functions;
	uint64_t *starts;       /* theirs again, to search in few cache lines */
	struct symbols symbols; /* only the names outlive the building */
};

struct cold_part {
	const struct symbol *symbol;
	size_t name_length; /* less ".cold" */
	const struct symbol *whole;
};

void function_table_free(struct function_table *table)
{
	if (!table)
		return;
	VEC_FOREACH(name, &table->symbols.owned_names)
		free(*name);
	VEC_FREE(&table->symbols.owned_names);
	VEC_FREE(&table->symbols.list);
	VEC_FREE(&table->functions);
	free(table->starts);
	free(table);
}
DEFINE_CLEANUP(struct function_table *, function_table_free)

static int read_symbols(struct image *image, struct symbols *symbols)
{
	const struct elf_file *file = image->file;
	if (file && image->kind == IMAGE_PERF_MAP)
		return symbols_read_perf_map(symbols, file->contents);
	if (!file || !file->elf)
		return 0;

	const struct elf_file *full = locate_section(image, ".symtab");
	return symbols_read_table(symbols, full ?: file, full ? ".symtab" : ".dynsym")
		       ?: symbols_read_plt(symbols, file)
		       ?: symbols_read_eh_frame(symbols, file)
		       ?: symbols_read_sections(symbols, file);
}

static int add_function(struct function_table *table, const struct symbol *symbol, uint64_t start, uint64_t end)
{
	struct named_function function = { .public = { .kind = FUNCTION_UNKNOWN, .start = start, .end = end } };
	/* What is left of a function after something that lay inside it has no entry of its own. */
	if (symbol && symbol->kind != SYMBOL_SECTION && symbol->start == start) {
		function.symbol = symbol->name;
		function.public.kind = symbol->kind == SYMBOL_PLT_STUB ? FUNCTION_PLT_STUB
				       : symbol->name                  ? FUNCTION_NAMED
								       : FUNCTION_UNNAMED;
	}
	return start == end || VEC_PUSH(&table->functions, function) ? 0 : -ENOMEM;
}

/* Sweeps upwards. A symbol ends the one before it, unless that is still open and of a kind that stands against it. */
static int cut(struct function_table *table)
{
	const struct symbol *open = NULL;
	uint64_t position = 0;
	VEC_FOREACH(next, &table->symbols.list) {
		if (open && open->start == next->start) {
			/* An unwind entry gives a label the size that it lacks. */
			if (open->kind == SYMBOL_UNWIND_ENTRY && !open->name)
				((struct symbol *)open)->name = next->name;
			continue;
		}
		if (open && open->end > next->start && open->kind < next->kind &&
		    !(open->kind == SYMBOL_UNWIND_ENTRY && next->kind == SYMBOL_LABEL))
			continue;
		uint64_t end = open ? MIN(open->end, next->start) : position;
		if (add_function(table, open, position, end) < 0 || add_function(table, NULL, end, next->start) < 0)
			return -ENOMEM;
		open = next;
		position = next->start;
	}
	uint64_t end = open ? open->end : 0;
	return add_function(table, open, position, end) ?: add_function(table, NULL, end, UINT64_MAX);
}

static struct function *find(const struct function_table *table, uint64_t address)
{
	/* The first starts at 0. No branch here depends on the address. */
	size_t index = 0;
	for (size_t left = table->functions.count; left > 1; left -= left / 2)
		index += table->starts[index + left / 2] <= address ? left / 2 : 0;
	return &table->functions.items[index].public;
}

static int compare_cold_names(const void *left, const void *right)
{
	const struct cold_part *a = left, *b = right;
	return COMPARE(a->name_length, b->name_length) ?: memcmp(a->symbol->name, b->symbol->name, a->name_length);
}

/* "f.cold" and "f.cold.3" belong to "f": where several have that name, to the one from the same source file. */
static int join_cold_parts(struct function_table *table)
{
	VEC(struct cold_part) parts = { 0 };
	VEC_FOREACH(symbol, &table->symbols.list) {
		const char *suffix = symbol->kind == SYMBOL_SIZED ? strstr(symbol->name, ".cold") : NULL;
		if (suffix && !VEC_PUSH(&parts, (struct cold_part){ symbol, suffix - symbol->name, NULL })) {
			VEC_FREE(&parts);
			return -ENOMEM;
		}
	}
	if (!parts.count)
		return 0;

	VEC_SORT(&parts, compare_cold_names);
	VEC_FOREACH(symbol, &table->symbols.list) {
		if (symbol->kind != SYMBOL_SIZED)
			continue;
		struct cold_part key = { symbol, strlen(symbol->name), NULL };
		struct cold_part *part = bsearch(&key, parts.items, parts.count, sizeof(key), compare_cold_names);
		while (part && part > parts.items && compare_cold_names(part - 1, &key) == 0)
			part--;
		for (; part && part <= VEC_LAST(&parts) && compare_cold_names(part, &key) == 0; part++)
			if (!part->whole || symbol->unit == part->symbol->unit ||
			    (!symbol->unit && part->whole->unit != part->symbol->unit))
				part->whole = symbol;
	}
	VEC_FOREACH(part, &parts)
		if (part->whole)
			find(table, part->symbol->start)->whole = find(table, part->whole->start);
	VEC_FREE(&parts);
	return 0;
}

static struct function_table *build_table(struct image *image)
{
	AUTO(function_table_freep) struct function_table *table = calloc(1, sizeof(*table));
	if (!table || read_symbols(image, &table->symbols) < 0)
		return NULL;
	if (symbols_sort(&table->symbols, image->kind == IMAGE_PERF_MAP) < 0 || cut(table) < 0)
		return NULL;

	table->starts = reallocarray(NULL, table->functions.count, sizeof(*table->starts));
	if (!table->starts)
		return NULL;
	VEC_FOREACH(function, &table->functions) {
		table->starts[function - table->functions.items] = function->public.start;
		function->public.index = image->store->function_count++;
		function->public.image = image;
		function->public.whole = &function->public;
	}
	if (join_cold_parts(table) < 0)
		return NULL;
	VEC_FREE(&table->symbols.list);
	return TAKE(table);
}

const struct function *image_function(struct image *image, uint64_t address)
{
	image = image->named_by;
	/* Acquire: pairs with the release below. */
	struct function_table *table = atomic_load_explicit(&image->functions, memory_order_acquire);
	if (UNLIKELY(!table)) {
		image_file(image);
		pthread_mutex_lock(&image->store->lock);
		table = image->functions ?: build_table(image);
		atomic_store_explicit(&image->functions, table, memory_order_release);
		pthread_mutex_unlock(&image->store->lock);
	}
	return table ? find(table, address) : NULL;
}

const struct function *mapping_function(const struct mapping *mapping, uint64_t address)
{
	image_file(mapping->image);
	return image_function(mapping->image, address - mapping->bias);
}

const char *function_symbol(const struct function *function)
{
	return ((const struct named_function *)function)->symbol;
}

const char *demangled_text(struct image_store *store, const char *symbol, const char *suffix)
{
	/* Without parameters, as perf and gdb's backtrace show names; but a cold part stays one. */
	AUTO(freep) char *name = *symbol == '_' ? cplus_demangle(symbol, DMGL_AUTO) : NULL;
	const char *cold = name ? strstr(symbol, ".cold") : NULL;
	return store_text(store, "%s%s%s", name ?: symbol, cold ?: "", suffix);
}

const char *function_name(const struct function *function)
{
	struct named_function *named = (struct named_function *)function;
	if (named->name)
		return named->name;

	struct image *image = function->image;
	const char *suffix = function->kind == FUNCTION_PLT_STUB ? "@plt" : "";
	if (named->symbol)
		named->name = demangled_text(image->store, named->symbol, suffix);
	else if (!function->start)
		named->name = basename(image->path);
	else
		named->name =
			store_text(image->store, "%s+0x%" PRIx64 "%s", basename(image->path), function->start, suffix);
	return named->name;
}
