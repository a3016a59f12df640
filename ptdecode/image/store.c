/* SPDX-License-Identifier: MIT */
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ptdecode/image/image.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/input/setup.h"

#define FUNCTIONS_SIZE (MAX_LISTED_FUNCTIONS * sizeof(struct function *))

int image_store_new(struct image_store **ret, struct ptbuf_error *error)
{
	struct image_store *store = malloc(sizeof(*store));
	void *functions = store ? mmap(NULL, FUNCTIONS_SIZE, PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
				: MAP_FAILED;
	if (functions == MAP_FAILED) {
		free(store);
		return FAIL_NO_MEMORY(error);
	}
	*store = (struct image_store){ .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, .functions = functions };
	*ret = store;
	return 0;
}

void image_store_free(struct image_store *store)
{
	if (!store)
		return;
	munmap(store->functions, FUNCTIONS_SIZE);
	HASH_CLEAR(hh, store->images_by_key);
	HASH_CLEAR(hh, store->mappings);
	/* Newest first: an image may borrow the file of an --elf. */
	while (store->images.count)
		image_free(store->images.items[--store->images.count]);
	VEC_FREE(&store->images);
	VEC_FREE(&store->given);
	VEC_FOREACH(packed, &store->packed_debug_files) {
		VEC_FREE(&packed->file.ranges);
		input_unref(packed->input);
	}
	VEC_FREE(&store->packed_debug_files);
	VEC_FREE(&store->notes);
	FREE_HASH_TABLE(store->texts);
	debuginfod_free(store->debuginfod);
	free(store->symfs);
	free(store->buildid_dir);
	free(store);
}

static const char *intern(struct image_store *store, const char *text)
{
	struct interned_text *entry;
	size_t length = strlen(text);
	HASH_FIND(hh, store->texts, text, length, entry);
	if (entry)
		return entry->text;
	entry = malloc(sizeof(*entry) + length + 1);
	if (!entry)
		return "";
	entry->bytes = NULL;
	memcpy(entry->text, text, length + 1);
	HASH_ADD_KEYPTR(hh, store->texts, entry->text, length, entry);
	if (entry->hh.tbl)
		return entry->text;
	free(entry);
	return "";
}

const char *store_text(struct image_store *store, const char *format, ...)
{
	char *bytes;
	va_list arguments;
	va_start(arguments, format);
	int length = vasprintf(&bytes, format, arguments);
	va_end(arguments);
	if (length < 0)
		return "";
	AUTO(freep) char *printable = text_printable(bytes, length);
	free(bytes);

	pthread_mutex_lock(&store->lock);
	const char *text = printable ? intern(store, printable) : "";
	pthread_mutex_unlock(&store->lock);
	return text;
}

static struct interned_text *entry_of(const char *text)
{
	return (struct interned_text *)(text - offsetof(struct interned_text, text));
}

const char *store_path(struct image_store *store, const char *path)
{
	const char *text = store_text(store, "%s", path);
	if (*text && strcmp(text, path) != 0) {
		pthread_mutex_lock(&store->lock);
		entry_of(text)->bytes = intern(store, path);
		pthread_mutex_unlock(&store->lock);
	}
	return text;
}

const char *source_path_bytes(const char *path)
{
	return *path && entry_of(path)->bytes ? entry_of(path)->bytes : path;
}

void store_note(struct image_store *store, const char *text)
{
	pthread_mutex_lock(&store->lock);
	bool is_new = true;
	VEC_FOREACH(note, &store->notes)
		is_new &= *note != text;
	if (is_new)
		(void)VEC_PUSH(&store->notes, text);
	pthread_mutex_unlock(&store->lock);
}

const char *image_store_next_note(struct image_store *store)
{
	pthread_mutex_lock(&store->lock);
	const char *note = store->notes_taken < store->notes.count ? store->notes.items[store->notes_taken++] : NULL;
	pthread_mutex_unlock(&store->lock);
	return note;
}

int store_consider_debug_file(struct image_store *store, const struct trace *trace,
			      const struct trace_embedded_file *file)
{
	struct path_text path = debug_file_path(&file->build_id);
	if (!file->ranges.count || trace_embedded_file(trace, &(struct code_change){ .path = path.text }) != file)
		return 0;

	struct packed_debug_file packed = { .file = { .size = file->size, .build_id = file->build_id } };
	if (!VEC_RESERVE(&store->packed_debug_files, 1) || !VEC_RESERVE(&packed.file.ranges, file->ranges.count))
		return -ENOMEM;
	VEC_FOREACH(range, &file->ranges)
		packed.file.ranges.items[packed.file.ranges.count++] = *range;
	packed.input = input_ref(trace_input(trace));
	store->packed_debug_files.items[store->packed_debug_files.count++] = packed;
	return 0;
}

/* Cuts ":BASE" off `argument`, unless it has none or is the name of a file as it stands. */
static int split_base(char *argument, struct given_file *given, struct ptbuf_error *error)
{
	char *colon = strrchr(argument, ':');
	if (!colon || strchr(colon, '/') || access(argument, F_OK) == 0)
		return 0;
	*colon = '\0';
	given->has_base = true;
	if (parse_number(colon + 1, UINT64_MAX, &given->base, NULL) < 0)
		return FAIL(error, -EINVAL, "'%s' is not an address for %s: write one as in 0x400000", colon + 1,
			    argument);
	return 0;
}

static int open_given(const char *path, struct elf_file **ret, struct ptbuf_error *error)
{
	int r = elf_file_open(path, ret);
	if (r == -EINVAL || r == -ENODATA)
		return FAIL(error, -EBADF, "%s is %s", path, r == -EINVAL ? "not a regular file" : "empty");
	return r < 0 ? FAIL(error, r, "cannot open %s: %s", path, strerror(-r)) : 0;
}

int image_store_add_elf(struct image_store *store, const char *argument, struct ptbuf_error *error)
{
	struct given_file given = { 0 };
	AUTO(elf_file_freep) struct elf_file *file = NULL;
	AUTO(freep) char *path = strdup(argument);
	if (!path)
		return FAIL_NO_MEMORY(error);
	int r = split_base(path, &given, error) ?: open_given(path, &file, error);
	if (r < 0)
		return r;
	if (!file->elf)
		return FAIL(error, -ENOEXEC, "%s is not an ELF file: plain code goes after --raw", path);
	if ((file->header.e_machine != EM_X86_64 && file->header.e_machine != EM_386) || !file->segments.count)
		return FAIL(error, -ENOEXEC, "%s is not an x86 program or library", path);

	given.image = image_from_file(store, TAKE(file));
	return given.image && VEC_PUSH(&store->given, given) ? 0 : FAIL_NO_MEMORY(error);
}

int image_store_add_raw(struct image_store *store, const char *argument, struct ptbuf_error *error)
{
	struct given_file given = { .is_raw = true };
	struct file_range range;
	AUTO(elf_file_freep) struct elf_file *file = NULL;
	AUTO(freep) char *path = strdup(argument);
	if (!path)
		return FAIL_NO_MEMORY(error);
	int r = split_base(path, &given, error);
	if (r >= 0 && !given.has_base)
		r = FAIL(error, -EINVAL, "--raw %s needs an address: write FILE[:FROM[-TO]]:BASE", path);
	r = r ?: split_file_range(path, &range, error) ?: open_given(path, &file, error);
	if (r || !file)
		return r;

	size_t size = contents_all(file->contents).left;
	range.to = MIN(range.to, size);
	if (range.from >= size)
		return FAIL(error, -ERANGE, "--raw %s starts past the end of the file", argument);
	if (range.to - range.from > UINT64_MAX - given.base)
		return FAIL(error, -EINVAL, "--raw %s reaches past the last address", argument);

	/* Plain bytes, even when they are part of an ELF file. */
	elf_end(TAKE(file->elf));
	VEC_FREE(&file->segments);
	file->build_id = (struct build_id){ 0 };
	given.image = image_from_file(store, TAKE(file));
	if (given.image)
		given.image->given_range = range;
	return given.image && VEC_PUSH(&store->given, given) ? 0 : FAIL_NO_MEMORY(error);
}

static int mark_for_guest(struct image_store *store)
{
	VEC_LAST(&store->given)->image->is_guest_code = true;
	return 0;
}

int image_store_add_guest_elf(struct image_store *store, const char *argument, struct ptbuf_error *error)
{
	return image_store_add_elf(store, argument, error) ?: mark_for_guest(store);
}

int image_store_add_guest_raw(struct image_store *store, const char *argument, struct ptbuf_error *error)
{
	return image_store_add_raw(store, argument, error) ?: mark_for_guest(store);
}

static int set_directory(char **field, const char *directory, struct ptbuf_error *error)
{
	struct stat status;
	if (stat(directory, &status) < 0)
		return FAIL_ERRNO(error, "cannot use %s", directory);
	if (!S_ISDIR(status.st_mode))
		return FAIL(error, -ENOTDIR, "%s is not a directory", directory);
	free(*field);
	*field = strdup(directory);
	return *field ? 0 : FAIL_NO_MEMORY(error);
}

int image_store_set_symfs(struct image_store *store, const char *directory, struct ptbuf_error *error)
{
	return set_directory(&store->symfs, directory, error);
}

int image_store_set_buildid_dir(struct image_store *store, const char *directory, struct ptbuf_error *error)
{
	return set_directory(&store->buildid_dir, directory, error);
}
