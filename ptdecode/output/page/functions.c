/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/page/functions.h"

#include "base/table.h"

struct page_function {
	struct function_times times;
	uint64_t instructions;
	uint64_t calls;
};

struct page_table {
	VEC(struct page_function) rows;
	VEC(const struct image *) images;
};

static void table_free(struct page_table *table)
{
	VEC_FREE(&table->rows);
	VEC_FREE(&table->images);
}

static int join_rows(struct page_table *table, const struct slices *slices, const struct profile *profile)
{
	VEC_FOREACH(times, &slices->functions)
		if (!VEC_PUSH(&table->rows, (struct page_function){ .times = *times }))
			return -ENOMEM;
	VEC_FOREACH(counts, &profile->rows) {
		struct page_function *row = TABLE_AT(&table->rows, slices_function_index(counts->function, false));
		if (!row)
			return -ENOMEM;
		row->times.function = counts->function;
		row->times.name = profile_name(counts->function);
		row->instructions = counts->instructions;
		row->calls = counts->calls;
	}

	size_t kept = 0;
	VEC_FOREACH(row, &table->rows)
		if (row->times.name)
			table->rows.items[kept++] = *row;
	table->rows.count = kept;
	return 0;
}

static int compare_rows(const void *first, const void *second)
{
	const struct page_function *a = first, *b = second;
	return COMPARE(a->times.number ?: UINT32_MAX, b->times.number ?: UINT32_MAX)
		       ?: COMPARE(b->instructions, a->instructions)
				  ?: compare_functions(a->times.function, b->times.function);
}

/* From 1, and 0 for no image. A negative errno when memory ran out. */
static ssize_t image_number(struct page_table *table, const struct function *function)
{
	if (!function)
		return 0;
	for (size_t i = table->images.count; i > 0; i--)
		if (table->images.items[i - 1] == function->image)
			return (ssize_t)i;
	return VEC_PUSH(&table->images, function->image) ? (ssize_t)table->images.count : -ENOMEM;
}

/* A list and not an object, since keys would double its size. script/data.js names the fields. */
static struct json_object *row_to_json(const struct page_function *row, size_t name_length, uint64_t image)
{
	const struct function_times *times = &row->times;
	uint64_t numbers[] = { image,         row->instructions, row->calls,       times->frames,
			       times->own_ns, times->total_ns,   times->longest_ns };
	struct json_object *fields = json_object_new_array();
	list_append(fields, json_object_new_string_len(times->name, (int)name_length));
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
		list_append(fields, json_object_new_uint64(numbers[i]));
	return fields;
}

int page_add_functions(struct json_object *data, struct profile *profile, const struct slices *slices,
		       uint64_t spare_bytes)
{
	AUTO(table_free) struct page_table table = { 0 };
	put_number(data, "profile_total", profile_sort(profile));
	int r = join_rows(&table, slices, profile);
	if (r < 0)
		return r;
	VEC_SORT(&table.rows, compare_rows);
	put_number(data, "function_count", table.rows.count);

	struct json_object *functions = put_list(data, "functions");
	uint64_t spent = 0;
	VEC_FOREACH(row, &table.rows) {
		size_t name_length = text_fitting(row->times.name, TIMELINE_MAX_NAME);
		spent += row->times.number ? 0 : name_length + PAGE_FUNCTION_BYTES;
		if (spent > spare_bytes)
			break;
		ssize_t image = image_number(&table, row->times.function);
		if (image < 0)
			return (int)image;
		list_append(functions, row_to_json(row, name_length, (uint64_t)image));
	}

	struct json_object *images = put_list(data, "images");
	VEC_FOREACH(image, &table.images)
		list_append(images, json_object_new_string(image_path(*image)));
	return 0;
}
