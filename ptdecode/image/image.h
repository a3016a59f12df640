/* SPDX-License-Identifier: MIT */
/*
 * Private to ptdecode/image. An image starts as a description, and is looked for when its code is first wanted. Its
 * symbols and its DWARF are each read later still. The store's lock covers all three steps, and every use of libelf.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uthash.h>

#include "ptdecode/image/elf_file.h"
#include "ptdecode/image/store.h"

#define VDSO_PATH "[vdso]"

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
	char *key; /* equal for images that are the same */
	char *recorded_path;
	const char *path; /* printable */
	struct build_id build_id;
	struct build_id_text build_id_text;
	struct interned_mapping *mappings;
	struct image *named_by; /* whose functions cover this code: itself, or a perf map */
	uint64_t base;          /* outside ELF files, the image's own address for offset 0 */

	/* Where the trace says that it is. */
	struct contents *embedded;
	struct embedded_file link; /* `link.link` is a whole path */
	uint64_t recorded_size;    /* 0 when unknown */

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
	uint64_t from, to; /* of --raw */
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

/* image.c. These return NULL when memory ran out. */
struct image *image_new(struct image_store *store, enum image_kind kind, const char *path);
struct image *image_from_file(struct image_store *store, struct elf_file *file); /* takes the file */
struct image *image_for_change(struct image_store *store, const struct trace *trace, const struct code_change *change);
const struct mapping *image_mapping(struct image *image, uint64_t start, uint64_t end, uint64_t file_offset);
void image_free(struct image *image);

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
/* Whether an --elf stands for this recorded file. */
bool given_file_is_for(const struct given_file *given, const struct image *image, bool *ret_conflicts);

/* debuginfod.c. The path of a download, to be freed; NULL when the user has named no server, or it has no such file. */
char *debuginfod_fetch(struct image_store *store, const struct build_id *id, bool wants_code);
void debuginfod_free(struct debuginfod *debuginfod);

/* functions.c and lines.c */
void function_table_free(struct function_table *table);
void source_index_free(struct source_index *index);
const char *demangled_text(struct image_store *store, const char *symbol, const char *suffix);

/* space.c, for --pack and --extract: each image that the trace maps, with the inode that it goes by there. */
struct mapped_file {
	struct image *image;
	uint64_t inode;
};

const struct mapped_file *spaces_file(const struct spaces *spaces, size_t index); /* NULL after the last */
struct trace *spaces_trace(const struct spaces *spaces);
struct image_store *spaces_store(const struct spaces *spaces);

/* Maps an ELF image's code for every thread, at its own addresses plus `bias`. */
int spaces_place(struct spaces *spaces, struct image *image, uint64_t bias);
