/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/place.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/units.h"
#include "ptdecode/input/facts.h"
#include "ptdecode/place/fit.h"

static void libraries_free(struct libraries *libraries)
{
	VEC_FREE(&libraries->list);
}

static void drop_explained(const struct spaces *spaces, struct addresses *addresses)
{
	size_t count = 0;
	VEC_FOREACH(address, &addresses->list)
		if (!spaces_is_taken(spaces, *address, *address + 1))
			addresses->list.items[count++] = *address;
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
	spaces_note(spaces, "inferred --elf %s:0x%" PRIx64 " from %s addresses", image_path(image),
		    image_lowest_address(image) + ret->best.bias, format_count(ret->best.hits).text);
	drop_explained(spaces, addresses);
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

static int place_given(struct spaces *spaces, struct image *image, struct addresses *addresses,
		       struct ptbuf_error *error)
{
	struct fit fit;
	if (try_image(spaces, image, addresses, &fit) < 0)
		return FAIL_NO_MEMORY(error);
	if (fit.verdict == FIT_FOUND)
		return 0;
	if (!image_is_kernel(image))
		return describe_failure(image, &fit, error);
	spaces_note(spaces, "the trace does not say where the kernel was: taking the addresses in %s",
		    image_path(image));
	return spaces_place(spaces, image, 0) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

/* A library that does not fit may just not have run, which is worth a word only while addresses are left over. */
static int place_libraries(struct spaces *spaces, const struct libraries *libraries, struct addresses *addresses)
{
	AUTO(freep) struct fit *fits = calloc(libraries->list.count + 1, sizeof(*fits));
	if (!fits)
		return -ENOMEM;
	for (size_t i = 0; i < libraries->list.count; i++) {
		struct image *image = libraries->list.items[i].image;
		if (image && try_image(spaces, image, addresses, &fits[i]) < 0)
			return -ENOMEM;
	}
	for (size_t i = 0; addresses->list.count && i < libraries->list.count; i++) {
		const struct library *library = &libraries->list.items[i];
		struct ptbuf_error failure;
		if (!library->image) {
			spaces_note(spaces, "cannot find the library %s: give it with --elf or --symfs", library->name);
		} else if (fits[i].verdict != FIT_FOUND) {
			describe_failure(library->image, &fits[i], &failure);
			spaces_note(spaces, "%s", failure.message);
		}
	}
	return 0;
}

int place_files(struct spaces *spaces, const struct trace *trace, struct ptbuf_error *error)
{
	AUTO(libraries_free) struct libraries libraries = { 0 };
	if (trace_facts(trace)->origin == TRACE_FROM_RAW_BYTES && spaces_find_libraries(spaces, &libraries) < 0)
		return FAIL_NO_MEMORY(error);
	if (!libraries.list.count && !spaces_unplaced(spaces, 0))
		return 0;

	AUTO(addresses_free) struct addresses addresses = { 0 };
	if (addresses_collect(trace, &addresses) < 0)
		return FAIL_NO_MEMORY(error);
	drop_explained(spaces, &addresses);
	struct image *image;
	for (size_t i = 0; (image = spaces_unplaced(spaces, i)); i++) {
		int r = place_given(spaces, image, &addresses, error);
		if (r < 0)
			return r;
	}
	return place_libraries(spaces, &libraries, &addresses) < 0 ? FAIL_NO_MEMORY(error) : 0;
}
