/* SPDX-License-Identifier: MIT */
/* Divides the whole of an image's address range into functions, so that every address has exactly one. */
#include <errno.h>
#include <inttypes.h>

#include "objfile/demangle.h"
#include "ptdecode/image/elf/symbols.h"
#include "ptdecode/image/image.h"
#include "ptdecode/image/kernel.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/input/search.h"

enum {
	PREFETCH_DISTANCE = 16
};

struct named_function {
	struct function public;
	_Atomic uint8_t role_note;
	const char *symbol;
	const char *name; /* made when it is first asked for */
};

/* A further name of the function that starts there. */
struct alias {
	uint64_t start;
	const char *symbol;
};

struct function_table {
	VEC(struct alias) aliases; /* ascending */
	VEC(struct named_function) functions;
	uint64_t *starts;       /* a dense copy of the functions' starts, for a cache-friendly search */
	struct symbols symbols; /* after build_table(), only its owned_names are kept */
};

struct cold_part {
	const struct symbol *symbol;
	size_t name_length; /* less the suffix */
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
	VEC_FREE(&table->aliases);
	free(table->starts);
	free(table);
}
DEFINE_CLEANUP(struct function_table *, function_table_free)

/* What stripping leaves: the dynamic symbols, the others if there is MiniDebugInfo, and Go's own table. */
static int read_stripped_symbols(struct image *image, struct symbols *symbols)
{
	const Elf_Data *packed = elf_file_find_section(image->file, ".gnu_debugdata", NULL);
	if (packed && !image->mini_debug_file)
		image->mini_debug_file = elf_file_new(
			contents_from_xz((struct cursor){ .next = packed->d_buf, .left = packed->d_size }));
	const struct elf_file *mini = image->mini_debug_file;
	if (packed && (!mini || !mini->elf))
		store_note(image->store,
			   store_text(image->store, "names in %s are missing: its .gnu_debugdata is damaged",
				      image->path));
	return symbols_read_table(symbols, image->file, ".dynsym")
		       ?: (mini && mini->elf ? symbols_read_table(symbols, mini, ".symtab") : 0)
		       ?: symbols_read_go_table(symbols, image->file);
}

static int read_symbols(struct image *image, struct symbols *symbols)
{
	const struct elf_file *file = image->file;
	if (image->kallsyms || image->only_symbol)
		return kernel_read_symbols(image, symbols);
	if (file && image->kind == IMAGE_PERF_MAP)
		return symbols_read_perf_map(symbols, file->contents);
	if (!file || !file->elf)
		return 0;

	const struct elf_file *full = locate_section(image, ".symtab");
	return (full ? symbols_read_table(symbols, full, ".symtab") : read_stripped_symbols(image, symbols))
		       ?: symbols_read_plt(symbols, file)
		       ?: symbols_read_eh_frame(symbols, file)
		       ?: symbols_read_sections(symbols, file);
}

static int add_function(struct function_table *table, const struct symbol *symbol, uint64_t start, uint64_t end)
{
	struct named_function function = { .public = { .kind = FUNCTION_UNKNOWN, .start = start, .end = end } };
	/*
	 * The part of a function that follows a symbol nested in it does not start at an entry point, so it stays
	 * unknown.
	 */
	if (symbol && symbol->kind != SYMBOL_SECTION && symbol->start == start) {
		function.symbol = symbol->name;
		function.public.kind = symbol->kind == SYMBOL_PLT_STUB ? FUNCTION_PLT_STUB
				       : symbol->name                  ? FUNCTION_NAMED
								       : FUNCTION_UNNAMED;
	}
	return start == end || VEC_PUSH(&table->functions, function) ? 0 : -ENOMEM;
}

/*
 * Goes through the symbols by address. Each ends the one before it (`open`), unless it lies inside that one and is of a
 * less trusted kind: see enum symbol_kind. Addresses between symbols become FUNCTION_UNKNOWN.
 */
static int split_into_functions(struct function_table *table, bool keeps_aliases)
{
	const struct symbol *open = NULL;
	uint64_t position = 0;
	VEC_FOREACH(next, &table->symbols.list) {
		if (open && open->start == next->start) {
			/* An unwind entry gives a label the size that it lacks. */
			if (open->kind == SYMBOL_UNWIND_ENTRY && !open->name)
				((struct symbol *)open)->name = next->name;
			else if (keeps_aliases && next->name &&
				 !VEC_PUSH(&table->aliases, (struct alias){ next->start, next->name }))
				return -ENOMEM;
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
	/* A branch-free binary search. The first function starts at 0, so there is always an answer. */
	size_t index = 0;
	for (size_t left = table->functions.count; left > 1; left -= left / 2) {
		/* A large table fits no cache, so this asks for all that the step after the next may read. */
		for (size_t eighths = 1; eighths < 8; eighths += 2)
			__builtin_prefetch(&table->starts[index + left * eighths / 8]);
		index += table->starts[index + left / 2] <= address ? left / 2 : 0;
	}
	return &table->functions.items[index].public;
}

static int compare_cold_names(const void *left, const void *right)
{
	const struct cold_part *a = left, *b = right;
	return COMPARE(a->name_length, b->name_length) ?: memcmp(a->symbol->name, b->symbol->name, a->name_length);
}

/*
 * Where a symbol's suffix says that it is a part of another function: "f.cold" and "f.cold.3" from GCC, clang and BOLT,
 * BOLT's "f.warm", and "f.__part.2" and "f.eh" from clang's basic-block sections. Go's names have dots of their own.
 */
static const char *part_suffix(const char *symbol)
{
	static const char *const suffixes[] = { ".cold", ".warm", ".__part", ".eh" };
	for (const char *dot = symbol; (dot = strchr(dot, '.')); dot++)
		for (size_t i = 0; i < ARRAY_LENGTH(suffixes); i++) {
			size_t length = strlen(suffixes[i]);
			if (strncmp(dot, suffixes[i], length) == 0 &&
			    !dot[length + strspn(dot + length, ".0123456789")])
				return dot;
		}
	return NULL;
}

/* Where several functions have a part's name, it belongs to the one from the same source file. */
static int join_cold_parts(struct function_table *table)
{
	VEC(struct cold_part) parts = { 0 };
	VEC_FOREACH(symbol, &table->symbols.list) {
		/* The names are not in the order of the addresses. */
		__builtin_prefetch(symbol[MIN(VEC_LAST(&table->symbols.list) - symbol, PREFETCH_DISTANCE)].name);
		const char *suffix = symbol->kind == SYMBOL_SIZED ? part_suffix(symbol->name) : NULL;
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
	if (symbols_sort(&table->symbols, image->kind == IMAGE_PERF_MAP) < 0 ||
	    split_into_functions(table, image->kind != IMAGE_PERF_MAP) < 0)
		return NULL;

	table->starts = reallocarray(NULL, table->functions.count, sizeof(*table->starts));
	if (!table->starts)
		return NULL;
	uint32_t next_index = atomic_fetch_add(&image->store->function_count, table->functions.count);
	VEC_FOREACH(function, &table->functions) {
		table->starts[function - table->functions.items] = function->public.start;
		function->public.index = next_index++;
		if (function->public.index < MAX_LISTED_FUNCTIONS)
			image->store->functions[function->public.index] = &function->public;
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
		pthread_mutex_lock(image->lock);
		table = image->functions ?: build_table(image);
		atomic_store_explicit(&image->functions, table, memory_order_release);
		pthread_mutex_unlock(image->lock);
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

_Atomic uint8_t *function_role_note(const struct function *function)
{
	return &((struct named_function *)function)->role_note;
}

const char *function_alias(const struct function *function, size_t index)
{
	const struct function_table *table = function->image->functions;
	size_t after = COUNT_UP_TO(table->aliases.items, table->aliases.count, start, function->start);
	const struct alias *alias = index < after ? &table->aliases.items[after - 1 - index] : NULL;
	return alias && alias->start == function->start ? alias->symbol : NULL;
}

void function_note_alias(const struct function *function, const char *name)
{
	struct image_store *store = function->image->store;
	store_note(store, store_text(store, "%s has the same code as %s, so the calls of both count", name,
				     function_name(function)));
}

const char *demangled_text(struct image_store *store, const char *symbol, const char *suffix)
{
	/* Names have no parameters, as in perf. The demangler drops ".cold" with them, so that is put back. */
	AUTO(freep) char *name = demangle_symbol(symbol, false);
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
