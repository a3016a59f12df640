/* SPDX-License-Identifier: MIT */
/*
 * Private to ptdecode/image and its pack/. An image starts as the path and build id that a trace names. Its file is
 * looked for when its code is first needed, and its symbols and its DWARF are each read on first use. The store's lock
 * covers the search for files. An image's lock covers the reading of them, and is taken first.
 */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <uthash.h>

#include "objfile/dwarf_file.h"
#include "ptdecode/image/elf/elf_file.h"
#include "ptdecode/image/store.h"

#define VDSO_PATH "[vdso]"
#define DEBUG_ROOT "/usr/lib/debug"

/* For a uthash table whose entries own nothing. */
#define FREE_HASH_TABLE(table)                                               \
	do {                                                                 \
		typeof(table) hash_entry = (table);                          \
		HASH_CLEAR(hh, table);                                       \
		while (hash_entry)                                           \
			free(TAKE_AND_SET(hash_entry, hash_entry->hh.next)); \
	} while (0)

enum image_kind {
	IMAGE_FILE,
	IMAGE_ANONYMOUS, /* executable memory whose bytes were not recorded */
	IMAGE_GENERATED, /* JIT code whose bytes were recorded */
	IMAGE_KERNEL,
	IMAGE_PERF_MAP, /* no code: the names for one process's generated code */
};

struct interned_mapping {
	struct mapping public;
	struct mapping_key {
		const struct image *image;
		uint64_t start, end, file_offset;
	} key;
	struct interned_mapping *older; /* of the same image */
	UT_hash_handle hh;
};

struct image {
	struct image_store *store;
	enum image_kind kind;
	char *key; /* in images_by_key; NULL for an image that no trace names */
	char *recorded_path;
	const char *path; /* printable */
	struct build_id build_id;
	struct build_id_text build_id_text;
	struct interned_mapping *mappings;
	struct image *named_by;       /* has its symbols: itself, a perf map, or the file that it patches */
	const struct mapping *covers; /* for anonymous memory, the file that was mapped there before */
	uint64_t base;                /* outside ELF files, the image's own address for offset 0 */

	/* The copy that the trace holds, or links to. */
	struct contents *embedded;
	struct trace_embedded_file link; /* `link.link` includes the trace's folder */
	uint64_t recorded_size;          /* 0 when unknown */
	bool is_in_trace;
	bool was_overwritten; /* before the recorder could read it, so the file at its path is another */
	bool may_have_holes;  /* the trace is damaged */

	/* Two more sources of an IMAGE_KERNEL's symbols. The only symbol is `recorded_size` bytes at `base`. */
	struct image *kallsyms;
	const char *only_symbol;

	bool is_guest_code;
	struct file_range given_range; /* of a --raw; else the whole file */

	atomic_bool located;
	pthread_mutex_t *lock; /* once located: `own_lock`, or the store's where other images may read the same files */
	pthread_mutex_t own_lock;
	struct elf_file *file; /* NULL when it is missing */
	bool borrows_file;     /* `file` belongs to a given_file's image */
	const char *missing_reason;
	VEC(struct elf_file *) debug_files;
	struct elf_file *mini_debug_file; /* out of .gnu_debugdata */

	_Atomic(struct function_table *) functions;
	struct source_index *source;
	UT_hash_handle hh;
};

/* A file that the user gave with --elf or --raw. */
struct given_file {
	struct image *image;
	bool is_raw;
	bool has_base;
	uint64_t base;
};

/* A separate debug file inside a trace. It outlives the trace, as images do. */
struct packed_debug_file {
	struct trace_embedded_file file;
	struct input *input;
};

struct interned_text {
	UT_hash_handle hh;
	const char *bytes; /* for a path that had to be made printable, what it was */
	char text[];
};

struct image_store {
	pthread_mutex_t lock; /* recursive */
	VEC(struct image *) images;
	struct image *images_by_key;
	struct interned_mapping *mappings; /* owned by their images */
	VEC(struct given_file) given;
	VEC(struct packed_debug_file) packed_debug_files;
	char *symfs;
	char *buildid_dir;
	_Atomic uint32_t function_count;
	const struct function **functions; /* by index, MAX_LISTED_FUNCTIONS; mapped, so that it never moves */
	struct interned_text *texts;
	VEC(const char *) notes;
	size_t notes_taken;
	struct debuginfod *debuginfod;
};

/* store.c. Text is made printable and kept once; it is "" when memory ran out. */
const char *store_text(struct image_store *store, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same for the path of a source file, whose bytes source_path_bytes() then gives back. */
const char *store_path(struct image_store *store, const char *path);
void store_note(struct image_store *store, const char *text);
/* Adds an embedded file to packed_debug_files if its name is that of a debug file. Fails only with -ENOMEM. */
int store_consider_debug_file(struct image_store *store, const struct trace *trace,
			      const struct trace_embedded_file *file);

/* image.c. These return NULL when memory ran out. */
struct image *image_new(struct image_store *store, enum image_kind kind, const char *path);
struct image *image_from_file(struct image_store *store, struct elf_file *file); /* takes the file */
struct image *image_for_change(struct image_store *store, const struct trace *trace, const struct code_change *change);
const struct mapping *image_mapping(struct image *image, uint64_t start, uint64_t end, uint64_t file_offset);
void image_free(struct image *image);

struct path_text {
	char text[PATH_MAX];
};

/* As recorded, less the " (deleted)" that the kernel adds for a file that has been unlinked. */
struct path_text image_plain_path(const struct image *image);
/* Where debuggers look for the debug file with this id. */
struct path_text debug_file_path(const struct build_id *id);

/* For --pack and --extract. NULL, with a note if it is missing, when there is nothing to copy. */
const struct elf_file *image_file_to_copy(struct image *image);

/* Looks for the file, once, and sets its mappings' biases. */
void image_locate(struct image *image);

static inline struct elf_file *image_file(struct image *image)
{
	/* Acquire: pairs with the release in image_locate(). */
	if (UNLIKELY(!atomic_load_explicit(&image->located, memory_order_acquire)))
		image_locate(image);
	return image->file;
}

/* locate.c. The first needs the store's lock, and sets `file` or `missing_reason`. The next two need the image's. */
void locate_code(struct image *image);
/* The image's own file if that has the section, else a separate debug file that does, else NULL. */
struct elf_file *locate_section(struct image *image, const char *section);
/* The file that dwz moved shared DWARF to; the image keeps it. */
struct elf_file *locate_shared_dwarf(struct image *image, const struct elf_file *user, const char *path,
				     const struct build_id *id);
struct elf_file *open_own_vdso(void);

/*
 * given.c. Whether an --elf replaces this recorded file. `ret_conflicts`, unless NULL, tells whether it has the same
 * name but another build id.
 */
bool given_file_is_for(const struct given_file *given, const struct image *image, bool *ret_conflicts);
int given_file_apply(struct spaces *spaces, const struct given_file *given, struct ptbuf_error *error);

/* moved.c. `old` is the first mapping that a change overlaps, or NULL. */
const struct mapping *file_beneath(const struct mapping *old);
/* Whether the file's code is taken to be there still, with a note. `image` is the change's own. */
bool is_text_on_huge_pages(const struct mapping *old, const struct image *image, const struct code_change *change);
/* For recorded code that patches a file's, or is a copy of it in its place: a mapping with that file's names. */
const struct mapping *mapping_with_names(const struct mapping *old, const struct code_change *change);

/* debuginfod.c. The path of a download, to be freed; NULL when the user has named no server, or it has no such file. */
char *debuginfod_fetch(struct image_store *store, const struct build_id *id, bool wants_code);
void debuginfod_free(struct debuginfod *debuginfod);

/* functions.c and lines.c */
void function_table_free(struct function_table *table);
void source_index_free(struct source_index *index);

enum {
	IMAGE_DEBUG_FILES = 3
};

/* The files that have its symbols, its DWARF and what dwz moved out of that, each once. Returns how many. */
size_t image_debug_files(struct image *image, const struct elf_file *ret[IMAGE_DEBUG_FILES]);
/* As split_units_collect(), for the file with the image's DWARF, which `ret_file` gets. */
bool image_collect_split_dwarf(struct image *image, const struct elf_file **ret_file, byte_list *out);
const char *demangled_text(struct image_store *store, const char *symbol, const char *suffix);

/* space.c, for --pack and --extract: each image that the trace maps, with the inode in its MMAP2 records. */
struct mapped_image {
	struct image *image;
	uint64_t inode;
};

const struct mapped_image *spaces_mapped_image(const struct spaces *spaces, size_t index); /* NULL after the last */
struct trace *spaces_trace(const struct spaces *spaces);
struct image_store *spaces_store(const struct spaces *spaces);

/* Takes in the rest of a live stream. */
int spaces_read_to_end(struct spaces *spaces, struct ptbuf_error *error);

/* Code at an address that the user gave or that ptdecode/place inferred. Listed in the order of placing. */
struct placed_mapping {
	const struct mapping *mapping;
	uint64_t inode; /* made up, since one file may be given twice with different ranges */
};

size_t spaces_placement_count(const struct spaces *spaces);
const struct placed_mapping *spaces_placement(const struct spaces *spaces, size_t index);

/* These fail only with -ENOMEM. */
int spaces_place_range(struct spaces *spaces, struct image *image, uint64_t start, uint64_t size, uint64_t offset);
int spaces_add_unplaced(struct spaces *spaces, struct image *image);
