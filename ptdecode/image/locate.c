/* SPDX-License-Identifier: MIT */
/* Where files are looked for, and in which order. docs/symbols.md lists the same. */
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/auxv.h>
#include <zlib.h>

#include "ptdecode/image/image.h"

struct file_search {
	struct image *image;
	const struct build_id *id; /* the file must have this build id, unless it is empty */
	const char *section;       /* the file must have this section; NULL when code is wanted */
	bool has_crc;              /* with no build id, the file must have .gnu_debuglink's `crc` */
	uint32_t crc;
	struct elf_file *found;
	const char *refusal; /* why the first file that existed was rejected */
};

static bool has_section(const struct elf_file *file, const char *name)
{
	struct elf_view view = elf_file_view(file);
	return file->elf && view_has_debug_section(&view, name);
}

static void refuse(struct file_search *search, const char *refusal)
{
	if (!search->refusal)
		search->refusal = refusal;
}

static const char *explain_errno(int failure)
{
	return failure == -EINVAL ? "not a regular file" : failure == -EBADMSG ? "it is damaged" : strerror(-failure);
}

/* Makes `file` the result if it passes the search's tests, and otherwise frees it. */
static void consider(struct file_search *search, struct elf_file *file)
{
	struct image *image = search->image;
	struct cursor bytes = contents_all(file->contents);
	bool differs = search->has_crc
			       ? crc32_z(0, bytes.next, bytes.left) != search->crc
			       : !search->id->size && image->recorded_size && bytes.left != image->recorded_size;
	if (search->id->size && !build_id_matches(search->id, &file->build_id))
		refuse(search, store_text(image->store, "%s was refused: its build id is %s",
					  file->path
						  ?: search->section ? "the packed one"
								     : "this kernel's",
					  file->build_id.size ? build_id_format(&file->build_id).text : "absent"));
	else if (differs)
		refuse(search, store_text(image->store, "%s was refused: it has changed", file->path));
	else if (search->section ? has_section(file, search->section) : elf_file_has_code(file))
		search->found = TAKE(file);
	elf_file_free(file);
}

PRINTF_LIKE(2, 3) static void try_path(struct file_search *search, const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	va_start(arguments, format);
	size_t length = vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	if (search->found || length >= sizeof(path))
		return;

	struct elf_file *file;
	int r = elf_file_open(path, &file);
	if (r >= 0)
		consider(search, file);
	else if (r != -ENOENT && r != -ENOTDIR)
		refuse(search, store_text(search->image->store, "cannot read %s: %s", path, explain_errno(r)));
}

/* Tries the path under --symfs, then on this machine. With --symfs, the second needs a build id to check it by. */
static void try_system_path(struct file_search *search, const char *prefix, const char *path)
{
	const char *symfs = search->image->store->symfs;
	if (symfs)
		try_path(search, "%s%s%s%s", symfs, prefix, *path == '/' ? "" : "/", path);
	if ((!symfs || search->id->size) && *path == '/')
		try_path(search, "%s%s", prefix, path);
}

/* perf keeps a folder for each id; before Linux 4.8 it kept the file itself. */
static void try_cache(struct file_search *search, const char *folder, const char *suffix)
{
	static const char *const endings[] = { "/elf", "/vdso", "/debug", ".debug", "" };
	struct build_id_text id = build_id_format(search->id);
	for (size_t i = 0; folder && i < ARRAY_LENGTH(endings); i++) {
		const char *refusal = search->refusal;
		try_path(search, "%s%s/.build-id/%.2s/%s%s", folder, suffix, id.text, id.text + 2, endings[i]);
		if (!*endings[i])
			search->refusal = refusal;
	}
}

static void try_build_id(struct file_search *search)
{
	struct image_store *store = search->image->store;
	if (!search->id->size)
		return;
	VEC_FOREACH(packed, &store->packed_debug_files) {
		if (search->found || !search->section || !build_id_matches(search->id, &packed->file.build_id))
			continue;
		struct elf_file *file = elf_file_new(contents_from_trace(&packed->file, packed->input));
		if (file)
			consider(search, file);
	}
	try_cache(search, store->buildid_dir ?: getenv("HOME"), store->buildid_dir ? "" : "/.debug");
	try_cache(search, store->symfs, "/.debug");
	if (search->section)
		try_system_path(search, "", debug_file_path(search->id).text);
}

static void try_debuginfod(struct file_search *search)
{
	AUTO(freep)
	char *path = search->found || !search->id->size
			     ? NULL
			     : debuginfod_fetch(search->image->store, search->id, !search->section);
	if (path)
		try_path(search, "%s", path);
}

struct elf_file *open_own_vdso(void)
{
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	if (!header)
		return NULL;
	size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
	return elf_file_new(contents_from_memory((const uint8_t *)header, size, NULL));
}

static void try_own_vdso(struct file_search *search)
{
	struct elf_file *file = search->found ? NULL : open_own_vdso();
	if (!file)
		return;
	consider(search, file);
	if (search->found && !search->id->size)
		store_note(search->image->store, "the trace does not say which vdso it used: taking this kernel's");
}

static void try_trace(struct file_search *search)
{
	struct image *image = search->image;
	if (image->link.link) {
		int r = contents_open_shared(image->link.link, &image->link, &image->embedded);
		if (r < 0)
			refuse(search, store_text(image->store, "cannot read the shared copy %s: %s", image->link.link,
						  explain_errno(r)));
	}
	if (!image->embedded || search->found)
		return;
	if (image->kind == IMAGE_FILE && !image->was_overwritten && !image->store->symfs)
		contents_set_original(image->embedded, image->recorded_path);
	search->found = elf_file_new(TAKE(image->embedded));
}

static const char *explain_missing(const struct file_search *search)
{
	const struct image *image = search->image;
	if (image->kind == IMAGE_ANONYMOUS)
		return "no code for generated (JIT) code that the trace does not hold: give it with --raw FILE:ADDRESS";
	const char *cure = image->kind == IMAGE_KERNEL
				   ? "give it with --elf vmlinux or --elf kcore, or record user code only"
				   : "give it with --elf, --symfs or --buildid-dir";
	return store_text(image->store, "no code for %s (%s%s)%s%s: %s", image->path,
			  image->build_id.size ? "build id " : "no build id", image->build_id_text.text,
			  search->refusal ? "; " : "", search->refusal ?: "", cure);
}

void locate_code(struct image *image)
{
	VEC_FOREACH(given, &image->store->given) {
		if (given_file_is_for(given, image, NULL) && elf_file_has_code(given->image->file)) {
			image->file = given->image->file;
			image->borrows_file = true;
			return;
		}
	}

	struct path_text plain = image_plain_path(image);
	const char *path = plain.text;
	struct file_search search = { .image = image, .id = &image->build_id };
	if (image->kind == IMAGE_FILE || image->kind == IMAGE_PERF_MAP) {
		if (image->may_have_holes && image->is_in_trace && image->build_id.size) {
			try_system_path(&search, "", path);
			search.refusal = NULL;
		}
		try_trace(&search);
		if (image->was_overwritten && !image->store->symfs)
			refuse(&search, "it was replaced while it was being traced");
		else
			try_system_path(&search, "", path);
		try_build_id(&search);
		if (strcmp(path, VDSO_PATH) == 0)
			try_own_vdso(&search);
		try_debuginfod(&search);
	} else if (image->kind == IMAGE_KERNEL) {
		try_trace(&search);
	}
	image->file = search.found;
	if (!image->file)
		image->missing_reason = explain_missing(&search);
	else if (search.refusal)
		store_note(image->store, store_text(image->store, "%s; using %s", search.refusal,
						    image->file->path ?: "another copy"));
}

static void try_debug_link(struct file_search *search)
{
	const struct image *image = search->image;
	const Elf_Data *data = elf_file_find_section(image->file, ".gnu_debuglink", NULL);
	if (!data)
		return;
	struct cursor link = { .next = data->d_buf, .left = data->d_size };
	const char *name = cursor_text(&link);
	cursor_take(&link, link.left % sizeof(uint32_t));
	search->crc = CURSOR_READ(&link, uint32_t);
	search->has_crc = !search->id->size;

	/* Beside the file that was opened, then beside the one that was recorded. */
	const char *opened = image->file->path ?: "", *recorded = image->recorded_path;
	char path[PATH_MAX];
	for (int hidden = 0; hidden < 2 && *name; hidden++) {
		const char *folder = hidden ? ".debug/" : "";
		if (*opened)
			try_path(search, "%.*s%s%s", (int)(basename(opened) - opened), opened, folder, name);
		snprintf(path, sizeof(path), "%.*s%s%s", (int)(basename(recorded) - recorded), recorded, folder, name);
		try_system_path(search, "", path);
		if (!hidden)
			try_system_path(search, DEBUG_ROOT, path);
	}
	search->has_crc = false;
}

static struct elf_file *keep(struct file_search *search)
{
	if (search->found && !VEC_PUSH(&search->image->debug_files, search->found))
		elf_file_free(TAKE(search->found));
	return search->found;
}

struct elf_file *locate_section(struct image *image, const char *section)
{
	if (!image->file || !image->file->elf)
		return NULL;
	if (has_section(image->file, section))
		return image->file;
	VEC_FOREACH(file, &image->debug_files)
		if (has_section(*file, section))
			return *file;
	VEC_FOREACH(given, &image->store->given)
		if (given_file_is_for(given, image, NULL) && has_section(given->image->file, section))
			return given->image->file;

	/* An --elf may be a stripped copy of what the trace holds, and a trace may hold less than the file on disk. */
	struct file_search search = { .image = image, .id = &image->file->build_id, .section = section };
	if (image->embedded && (search.found = elf_file_new(TAKE(image->embedded))) && keep(&search) &&
	    has_section(search.found, section))
		return search.found;
	search.found = NULL;

	pthread_mutex_lock(&image->store->lock);
	if (search.id->size)
		try_system_path(&search, "", image_plain_path(image).text);
	search.refusal = NULL;
	try_build_id(&search);
	try_debug_link(&search);
	try_debuginfod(&search);
	pthread_mutex_unlock(&image->store->lock);
	if (!search.found && search.refusal)
		store_note(image->store,
			   store_text(image->store, "no debug file for %s; %s", image->path, search.refusal));
	return keep(&search);
}

struct elf_file *locate_shared_dwarf(struct image *image, const struct elf_file *user, const char *path,
				     const struct build_id *id)
{
	struct file_search search = { .image = image, .id = id, .section = ".debug_str" };
	const char *beside = user->path ?: image->recorded_path;
	pthread_mutex_lock(&image->store->lock);
	if (*path == '/')
		try_system_path(&search, "", path);
	else
		try_path(&search, "%.*s%s", (int)(basename(beside) - beside), beside, path);
	try_build_id(&search);
	try_debuginfod(&search);
	pthread_mutex_unlock(&image->store->lock);
	return keep(&search);
}
