/* SPDX-License-Identifier: MIT */
/*
 * Private to ptdecode/image. An image starts as a description, and is looked for when its code is first wanted. Its
 * symbols and its DWARF are each read later still. The store's lock covers all three steps, and every use of libelf.
 */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <uthash.h>

#include "ptdecode/image/elf_file.h"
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
	IMAGE_GENERATED, /* a piece of it whose bytes were */
	IMAGE_KERNEL,
	IMAGE_PERF_MAP, /* no code: the names for one process's generated code */
};

struct interned_mapping {
	struct mapping public;
	struct mapping_key {
		uint64_t start, end, file_offset;
	} key;
	UT_hash_handle hh;
};

struct image {
	struct image_store *store;
	enum image_kind kind;
	char *key; /* equal for recorded images that are the same; NULL for others */
	char *recorded_path;
	const char *path; /* printable */
	struct build_id build_id;
	struct build_id_text build_id_text;
	struct interned_mapping *mappings;
	struct image *named_by; /* whose functions cover this code: itself, a perf map, or the file that it patches */
	uint64_t base;          /* outside ELF files, the image's own address for offset 0 */

	/* Where the trace says that it is. */
	struct contents *embedded;
	struct embedded_file link; /* `link.link` is a whole path */
	uint64_t recorded_size;    /* 0 when unknown */
	bool is_in_trace;
	bool may_have_holes; /* the trace is damaged */

	bool is_guest_code;
	struct file_range given_range; /* of a --raw; else the whole file */

	atomic_bool located;
	struct elf_file *file; /* NULL when it is missing */
	bool borrows_file;     /* from an --elf argument */
	const char *missing_reason;
	VEC(struct elf_file *) debug_files;

	_Atomic(struct function_table *) functions;
	struct source_index *source;
	UT_hash_handle hh;
};

/* An --elf or --raw. */
struct given_file {
	struct image *image;
	bool is_raw;
	bool has_base;
	uint64_t base;
};

/* A separate debug file inside a trace. It outlives the trace, as images do. */
struct packed_debug_file {
	struct embedded_file file;
	struct input *input;
};

struct interned_text {
	UT_hash_handle hh;
	char text[];
};

struct image_store {
	pthread_mutex_t lock; /* recursive */
	VEC(struct image *) images;
	struct image *images_by_key;
	VEC(struct given_file) given;
	VEC(struct packed_debug_file) packed_debug_files;
	char *symfs;
	char *buildid_dir;
	uint32_t function_count;
	struct interned_text *texts;
	VEC(const char *) notes;
	size_t notes_taken;
	struct debuginfod *debuginfod;
};

/* store.c. Text is made printable and kept once; it is "" when memory ran out. */
const char *store_text(struct image_store *store, const char *format, ...) PRINTF_LIKE(2, 3);
void store_note(struct image_store *store, const char *text);
/* Keeps the file if it is a debug file. Fails only with -ENOMEM. */
int store_consider_debug_file(struct image_store *store, const struct trace *trace, const struct embedded_file *file);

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
void image_locate_slowly(struct image *image);

static inline struct elf_file *image_file(struct image *image)
{
	/* Acquire: pairs with the release in image_locate_slowly(). */
	if (UNLIKELY(!atomic_load_explicit(&image->located, memory_order_acquire)))
		image_locate_slowly(image);
	return image->file;
}

/* locate.c, all with the lock held. This one sets `file` or `missing_reason`. */
void locate_code(struct image *image);
/* The image's own file if that has the section, else a separate debug file that does, else NULL. */
struct elf_file *locate_section(struct image *image, const char *section);
/* The file that dwz moved shared DWARF to; the image keeps it. */
struct elf_file *locate_shared_dwarf(struct image *image, const struct elf_file *user, const char *path,
				     const struct build_id *id);
struct elf_file *open_own_vdso(void);

/* given.c. Whether an --elf stands for this recorded file. */
bool given_file_is_for(const struct given_file *given, const struct image *image, bool *ret_conflicts);
int given_file_apply(struct spaces *spaces, const struct given_file *given, struct ptbuf_error *error);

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
const char *demangled_text(struct image_store *store, const char *symbol, const char *suffix);

/* space.c, for --pack and --extract: each image that the trace maps, with the inode that it goes by there. */
struct mapped_file {
	struct image *image;
	uint64_t inode;
};

const struct mapped_file *spaces_file(const struct spaces *spaces, size_t index); /* NULL after the last */
struct trace *spaces_trace(const struct spaces *spaces);
struct image_store *spaces_store(const struct spaces *spaces);

/* Takes in the rest of a live stream. */
int spaces_read_to_end(struct spaces *spaces, struct ptbuf_error *error);

/* Code that the command line put somewhere, in the order in which it did. */
struct placement {
	const struct mapping *mapping;
	uint64_t inode; /* made up, since one file may be given twice with different ranges */
};

size_t spaces_placement_count(const struct spaces *spaces);
const struct placement *spaces_placement(const struct spaces *spaces, size_t index);

/* These fail only with -ENOMEM. */
int spaces_place_range(struct spaces *spaces, struct image *image, uint64_t start, uint64_t size, uint64_t offset);
int spaces_add_unplaced(struct spaces *spaces, struct image *image);
