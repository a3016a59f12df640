/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/compiled.h"

#include <dwarf.h>
#include <errno.h>

#include "ptdecode/image/debug_info.h"
#include "ptdecode/image/image.h"

enum {
	CALL_DISCRIMINATOR = 0x2136 /* DW_AT_GNU_discriminator, which libdw has no name for */
};

bool images_are_one_build(struct image *a, struct image *b)
{
	return a == b || (image_file(a) && image_file(b) && a->build_id.size && b->build_id.size &&
			  build_id_matches(&a->build_id, &b->build_id));
}

static int compare_names(const void *left, const void *right)
{
	const struct linker_symbol *a = left, *b = right;
	return COMPARE(a->is_local, b->is_local) ?: strcmp(a->name, b->name) ?: COMPARE(a->address, b->address);
}

static int compare_addresses(const void *left, const void *right)
{
	const struct linker_symbol *a = left, *b = right;
	return COMPARE(b->is_function, a->is_function) ?: COMPARE(a->address, b->address) ?: compare_names(a, b);
}

static int read_symbol_table(struct image *image, linker_symbol_list *symbols)
{
	const struct elf_file *file = image->file && image->file->elf ? locate_section(image, ".symtab") : NULL;
	struct elf_section table;
	Elf_Data *data = file ? elf_file_find_section(file, ".symtab", &table) : NULL;
	if (!data)
		return 0;

	struct cursor strings = elf_file_linked_strings(file, &table);
	GElf_Sym entry;
	for (int i = 0; gelf_getsym(data, i, &entry); i++) {
		int type = GELF_ST_TYPE(entry.st_info);
		struct linker_symbol symbol = { .address = entry.st_value,
						.name = elf_string_at(strings, entry.st_name),
						.is_local = GELF_ST_BIND(entry.st_info) == STB_LOCAL,
						.is_function = type == STT_FUNC || type == STT_GNU_IFUNC };
		if (*symbol.name && entry.st_shndx != SHN_UNDEF && type != STT_FILE && type != STT_TLS &&
		    !VEC_PUSH(symbols, symbol))
			return -ENOMEM;
	}
	return 0;
}

int image_linker_symbols(struct image *image, linker_symbol_list *symbols)
{
	image_file(image);
	pthread_mutex_lock(image->lock);
	int r = read_symbol_table(image, symbols);
	pthread_mutex_unlock(image->lock);

	/* Variables take part in the ranking too. */
	size_t functions = 0;
	VEC_SORT(symbols, compare_names);
	VEC_FOREACH(symbol, symbols) {
		bool repeats = symbol > symbols->items && strcmp(symbol[-1].name, symbol->name) == 0;
		symbol->local_rank = symbol->is_local + (repeats ? symbol[-1].local_rank : 0);
		functions += symbol->is_function;
	}
	VEC_SORT(symbols, compare_addresses);
	symbols->count = functions;
	return r;
}

static const char *name_of(struct image *image, Dwarf_Die *function)
{
	const char *name = die_linkage_name(function) ?: dwarf_diename(function);
	name = name ? store_text(image->store, "%s", name) : "";
	return *name ? name : NULL;
}

const char *image_compiled_name(struct image *image, uint64_t address)
{
	Dwarf_Die function;
	return image_function_die(image, address, &function) ? name_of(image, &function) : NULL;
}

static uint32_t number_of(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;
	dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &value);
	return (uint32_t)value;
}

/* rustc's name for itself starts with "clang LLVM". */
static bool is_from_llvm(Dwarf_Die *function)
{
	Dwarf_Die unit;
	Dwarf_Attribute attribute;
	const char *producer = dwarf_diecu(function, &unit, NULL, NULL)
				       ? dwarf_formstring(dwarf_attr(&unit, DW_AT_producer, &attribute))
				       : NULL;
	return producer && strstr(producer, "clang");
}

/*
 * LLVM packs several numbers into a discriminator, the base lowest and then the duplication factor. A 0 is a single set
 * bit. Any other is a clear bit, its low five bits, and a bit that says whether seven high ones follow.
 */
static uint32_t take_packed_number(unsigned *packed)
{
	unsigned bits = *packed;
	bool is_zero = bits & 1, is_long = bits >> 6 & 1;
	*packed >>= is_zero ? 1 : is_long ? 14 : 7;
	return is_zero ? 0 : (bits >> 1 & 0x1f) | (is_long ? (bits >> 7 & 0x7f) << 5 : 0);
}

/* Returns as image_inline_stack(). Leaves what follows the base in `discriminator`. */
static int add_frame(struct inline_stack *stack, struct image *image, Dwarf_Die *function, uint32_t line,
		     unsigned *discriminator)
{
	/* Bare line tables do not say where a function begins. One that the compiler made up begins at line 0. */
	if (!dwarf_hasattr_integrate(function, DW_AT_decl_line) && !dwarf_hasattr_integrate(function, DW_AT_artificial))
		return 0;
	struct inline_frame frame = { .function = name_of(image, function),
				      .line_offset = (uint16_t)(line - number_of(function, DW_AT_decl_line)),
				      .discriminator = take_packed_number(discriminator) };
	return !frame.function ? 0 : VEC_PUSH(&stack->frames, frame) ? 1 : -ENOMEM;
}

int image_inline_stack(struct image *image, uint64_t address, struct inline_stack *stack)
{
	Dwarf_Die function;
	Dwarf_Line *row = image_line_row(image, address);
	stack->frames.count = 0;
	if (!row || !image_function_die(image, address, &function))
		return 0;

	bool has_discriminators = is_from_llvm(&function);
	for (Dwarf_Die scope = function; die_enter_scope(&scope, address);) {
		if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
			continue;
		unsigned of_call = has_discriminators ? number_of(&scope, CALL_DISCRIMINATOR) : 0;
		int r = add_frame(stack, image, &function, number_of(&scope, DW_AT_call_line), &of_call);
		if (r <= 0)
			return r;
		function = scope;
	}

	int line = 0;
	unsigned discriminator = 0;
	dwarf_lineno(row, &line);
	if (has_discriminators)
		dwarf_linediscriminator(row, &discriminator);
	int r = add_frame(stack, image, &function, line, &discriminator);
	stack->duplication_factor = take_packed_number(&discriminator) ?: 1;
	return r;
}
