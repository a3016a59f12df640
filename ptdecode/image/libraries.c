/* SPDX-License-Identifier: MIT */
/* Finds a program's libraries as ld.so would, without running anything. */
#include <errno.h>
#include <limits.h>

#include "ptdecode/image/image.h"
#include "ptdecode/image/unplaced.h"

#define SYSTEM_FOLDERS                                                                                          \
	"/usr/local/lib:/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib/i386-linux-gnu:/lib64:/usr/lib64:" \
	"/lib32:/usr/lib32:/lib:/usr/lib"

enum {
	MAX_LIBRARIES = 512
};

struct code_bounds image_code_bounds(const struct image *image)
{
	struct code_bounds bounds = { UINT64_MAX, 0, image->file->header.e_machine == EM_386 ? 32 : 64,
				      contents_all(image->file->contents).left };
	VEC_FOREACH(segment, &image->file->segments) {
		if (elf_segment_is_code(segment) && segment->p_offset < bounds.file_size) {
			uint64_t size = MIN(segment->p_filesz, bounds.file_size - segment->p_offset);
			bounds.start = MIN(bounds.start, segment->p_vaddr);
			bounds.end = MAX(bounds.end, segment->p_vaddr + size);
		}
	}
	bounds.start = MIN(bounds.start, bounds.end);
	return bounds;
}

struct entry_points image_entry_points(const struct image *image)
{
	const struct elf_file *file = image->file;
	uint64_t constructor = 0;
	const Elf_Data *constructors = elf_file_find_section(file, ".init_array", NULL);
	if (constructors)
		memcpy(&constructor, constructors->d_buf,
		       MIN(constructors->d_size, gelf_fsize(file->elf, ELF_T_ADDR, 1, EV_CURRENT)));
	struct elf_section fini = { 0 };
	elf_file_find_section(file, ".fini", &fini);
	return (struct entry_points){ { file->header.e_entry, constructor, fini.header.sh_addr } };
}

/* The text of the `index`th dynamic entry with this tag, or NULL. */
static const char *dynamic_text(const struct elf_file *file, int64_t tag, size_t index)
{
	struct elf_section section;
	Elf_Data *data = elf_file_find_section(file, ".dynamic", &section);
	GElf_Dyn entry;
	for (int i = 0; data && gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++)
		if (entry.d_tag == tag && !index--)
			return elf_string_at(elf_file_linked_strings(file, &section), entry.d_un.d_val);
	return NULL;
}

static struct elf_file *open_for(const struct image *dependent, const char *root, const char *folder, const char *name)
{
	char path[PATH_MAX];
	struct elf_file *file = NULL;
	if (snprintf(path, sizeof(path), "%s%s%s%s", root, folder, *folder ? "/" : "", name) < (int)sizeof(path) &&
	    elf_file_open(path, &file) >= 0 &&
	    (!file->elf || file->header.e_machine != dependent->file->header.e_machine))
		elf_file_free(TAKE(file));
	return file;
}

static struct elf_file *search(const struct image *dependent, const char *folders, const char *name)
{
	static const char *const origins[] = { "$ORIGIN", "${ORIGIN}" };
	AUTO(freep) char *list = strdup(folders ?: "");
	AUTO(freep) char *home = realpath(dependent->recorded_path, NULL);
	if (home)
		*strrchr(home, '/') = '\0';

	struct elf_file *file = NULL;
	for (char *rest = list, *folder; !file && (folder = strsep(&rest, ":"));) {
		for (size_t i = 0; home && !file && i < ARRAY_LENGTH(origins); i++) {
			size_t length = strlen(origins[i]);
			if (strncmp(folder, origins[i], length) == 0)
				file = open_for(dependent, home, folder[length] ? folder + length : "/.", name);
		}
		if (!file && *folder && *folder != '$')
			file = open_for(dependent, *folder == '/' ? dependent->store->symfs ?: "" : "", folder, name);
	}
	return file;
}

static struct elf_file *find(const struct image *dependent, const char *name)
{
	if (strchr(name, '/'))
		return open_for(dependent, *name == '/' ? dependent->store->symfs ?: "" : "", "", name);
	const char *run_path = dynamic_text(dependent->file, DT_RUNPATH, 0);
	return search(dependent, run_path ? NULL : dynamic_text(dependent->file, DT_RPATH, 0), name)
		       ?: search(dependent, getenv("LD_LIBRARY_PATH"), name)
		       ?: search(dependent, run_path, name)
		       ?: search(dependent, SYSTEM_FOLDERS, name);
}

static bool is_known(const struct image_store *store, const struct libraries *libraries, const char *name)
{
	VEC_FOREACH(library, &libraries->list)
		if (strcmp(library->name, name) == 0)
			return true;
	VEC_FOREACH(given, &store->given)
		if (strcmp(basename(given->image->path), name) == 0 ||
		    strcmp(dynamic_text(given->image->file, DT_SONAME, 0) ?: "", name) == 0)
			return true;
	return false;
}

static int add(struct libraries *libraries, struct image_store *store, const char *name, struct elf_file *file)
{
	struct library library = { name, file ? image_from_file(store, file) : NULL };
	return (library.image || !file) && VEC_PUSH(&libraries->list, library) ? 0 : -ENOMEM;
}

static int add_named(struct libraries *libraries, const struct image *dependent, const char *path)
{
	const char *name = store_text(dependent->store, "%s", basename(path));
	if (!*name || libraries->list.count >= MAX_LIBRARIES || is_known(dependent->store, libraries, name))
		return 0;
	return add(libraries, dependent->store, name, find(dependent, path));
}

static int add_dependencies(struct libraries *libraries, const struct image *dependent)
{
	int r = 0;
	VEC_FOREACH(segment, &dependent->file->segments) {
		struct cursor text =
			cursor_slice(contents_all(dependent->file->contents), segment->p_offset, segment->p_filesz);
		if (r >= 0 && segment->p_type == PT_INTERP)
			r = add_named(libraries, dependent, cursor_text(&text));
	}
	const char *name;
	for (size_t i = 0; r >= 0 && i < MAX_LIBRARIES && (name = dynamic_text(dependent->file, DT_NEEDED, i)); i++)
		r = add_named(libraries, dependent, name);
	return r;
}

int spaces_find_libraries(struct spaces *spaces, struct libraries *ret)
{
	struct image_store *store = spaces_store(spaces);
	struct libraries libraries = { 0 };
	int r = 0;
	for (size_t i = 0; r >= 0 && i < store->given.count; i++)
		if (!store->given.items[i].image->is_guest_code)
			r = add_dependencies(&libraries, store->given.items[i].image);
	for (size_t i = 0; r >= 0 && i < libraries.list.count; i++)
		if (libraries.list.items[i].image)
			r = add_dependencies(&libraries, libraries.list.items[i].image);
	if (r >= 0 && libraries.list.count && !store->symfs)
		r = add(&libraries, store, VDSO_PATH, open_own_vdso());
	if (r < 0)
		VEC_FREE(&libraries.list);
	*ret = libraries;
	return r;
}
