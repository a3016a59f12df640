/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/place.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/units.h"
#include "ptdecode/input/facts.h"
#include "ptdecode/place/fit.h"

enum {
	MAX_LISTED_BYTES = 1024
};

struct unplaced_file {
	struct image *image; /* NULL for a library that was not found */
	const char *library; /* its name; NULL for an --elf */
	struct fit fit;
};

typedef VEC(struct unplaced_file) unplaced_files;

static void unplaced_files_free(unplaced_files *files)
{
	VEC_FREE(files);
}

static void libraries_free(struct libraries *libraries)
{
	VEC_FREE(&libraries->list);
}

static void drop_placed(const struct spaces *spaces, struct addresses *addresses)
{
	size_t count = 0;
	VEC_FOREACH(traced, &addresses->list)
		if (!spaces_is_taken(spaces, traced->address, traced->address + 1))
			addresses->list.items[count++] = *traced;
	addresses->list.count = count;
}

static int try_image(struct spaces *spaces, struct image *image, struct addresses *addresses, struct fit *ret)
{
	if (fit_image(spaces, image, addresses, ret) < 0)
		return -ENOMEM;
	if (ret->verdict != FIT_FOUND)
		return 0;
	if (spaces_place(spaces, image, ret->best.bias) < 0)
		return -ENOMEM;
	spaces_note(spaces, "inferred --elf %s:0x%" PRIx64 " from %s address%s", image_path(image),
		    image_lowest_address(image) + ret->best.bias, format_count(ret->best.hits).text,
		    ret->best.hits == 1 ? "" : "es");
	drop_placed(spaces, addresses);
	return 0;
}

static int describe_failure(const struct image *image, const struct fit *fit, struct ptbuf_error *error)
{
	const char *path = image_path(image);
	uint64_t lowest = image_lowest_address(image);
	if (fit->verdict == FIT_AMBIGUOUS)
		return FAIL(error, -ENXIO,
			    "the load address of %s is ambiguous, since 0x%" PRIx64 " and 0x%" PRIx64
			    " both fit: give one with --elf FILE:BASE",
			    path, lowest + fit->best.bias, lowest + fit->second.bias);
	return FAIL(error, -ENXIO,
		    "cannot infer the load address of %s: the trace is too short, or is of other code; give it with "
		    "--elf FILE:BASE",
		    path);
}

static int require_address(struct spaces *spaces, const struct unplaced_file *given, struct ptbuf_error *error)
{
	if (given->fit.verdict == FIT_FOUND)
		return 0;
	if (!image_is_kernel(given->image))
		return describe_failure(given->image, &given->fit, error);
	spaces_note(spaces, "the trace does not say where the kernel was: taking the addresses in %s",
		    image_path(given->image));
	return spaces_place(spaces, given->image, 0) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

static void note_unplaced_libraries(struct spaces *spaces, const unplaced_files *files)
{
	char unseen[MAX_LISTED_BYTES] = "";
	VEC_FOREACH(file, files) {
		struct ptbuf_error failure;
		size_t used = strlen(unseen);
		if (!file->library || file->fit.verdict == FIT_FOUND)
			continue;
		if (!file->image) {
			spaces_note(spaces, "cannot find the library %s: give it with --elf or --symfs", file->library);
		} else if (file->fit.verdict == FIT_AMBIGUOUS) {
			describe_failure(file->image, &file->fit, &failure);
			spaces_note(spaces, "%s", failure.message);
		} else {
			snprintf(unseen + used, sizeof(unseen) - used, "%s%s", used ? ", " : "", file->library);
		}
	}
	if (*unseen)
		spaces_note(spaces, "too little of these ran to place them, if any did (use --elf FILE:BASE): %s",
			    unseen);
}

/* The --elf files, then their libraries. */
static int list_unplaced(struct spaces *spaces, const struct trace *trace, unplaced_files *files)
{
	struct image *image;
	for (size_t i = 0; (image = spaces_unplaced(spaces, i)); i++)
		if (!VEC_PUSH(files, (struct unplaced_file){ .image = image }))
			return -ENOMEM;

	AUTO(libraries_free) struct libraries libraries = { 0 };
	if (trace_facts(trace)->origin == TRACE_FROM_RAW_BYTES && spaces_find_libraries(spaces, &libraries) < 0)
		return -ENOMEM;
	VEC_FOREACH(library, &libraries.list)
		if (!VEC_PUSH(files, (struct unplaced_file){ .image = library->image, .library = library->name }))
			return -ENOMEM;
	return 0;
}

/* Placing a file takes its addresses out of the evidence, which may decide others. So those are tried again. */
static int try_all(struct spaces *spaces, unplaced_files *files, struct addresses *addresses)
{
	for (size_t i = 0, tries_left = files->count; tries_left; i = (i + 1) % files->count, tries_left--) {
		struct unplaced_file *file = &files->items[i];
		if (!file->image || file->fit.verdict == FIT_FOUND)
			continue;
		if (try_image(spaces, file->image, addresses, &file->fit) < 0)
			return -ENOMEM;
		if (file->fit.verdict == FIT_FOUND)
			tries_left = files->count;
	}
	return 0;
}

int place_files(struct spaces *spaces, const struct trace *trace, struct ptbuf_error *error)
{
	AUTO(unplaced_files_free) unplaced_files files = { 0 };
	if (list_unplaced(spaces, trace, &files) < 0)
		return FAIL_NO_MEMORY(error);
	if (!files.count)
		return 0;

	AUTO(addresses_free) struct addresses addresses = { 0 };
	if (addresses_collect(trace, &addresses) < 0)
		return FAIL_NO_MEMORY(error);
	drop_placed(spaces, &addresses);
	if (try_all(spaces, &files, &addresses) < 0)
		return FAIL_NO_MEMORY(error);

	VEC_FOREACH(file, &files) {
		int r = file->library ? 0 : require_address(spaces, file, error);
		if (r < 0)
			return r;
	}
	/*
	 * A library that does not fit may just not have run. Mention it only if some traced addresses are in no file.
	 */
	if (addresses.list.count)
		note_unplaced_libraries(spaces, &files);
	return 0;
}
