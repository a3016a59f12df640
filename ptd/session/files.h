/* SPDX-License-Identifier: MIT */
/*
 * Mapped files, held open from the moment they are mapped, so that a deleted, upgraded or containerised program can
 * still be embedded. Sessions share them, and each is compressed once, when the first trace needs it. They are told
 * apart by inode, size and change time: a build id would have to be parsed, and could be forged.
 */
#pragma once

#include <pthread.h>
#include <uthash.h>

#include "libptbuf/trace/embed.h"
#include "ptd/control/rights.h"
#include "ptd/helper/helper.h"

struct files {
	struct mapped_file *table;
	uint64_t last_image_id;
	int cache_folder; /* where compressed images are kept, in unnamed files; -1 for memory */
	struct helper_user helper;
};

struct mapped_file {
	UT_hash_handle hh;
	struct files *files;
	unsigned references;
	uint64_t image_id;
	int fd;

	pthread_mutex_t image_lock;
	int image_fd; /* its records, once they have been made */

	struct file_identity {
		uint64_t device, inode, size, modified;
		uint64_t mapped_inode; /* as in the MMAP2 record, which differs on overlayfs */
		uint64_t mode;
	} identity;
	char path[]; /* as in the MMAP2 record; the key goes on into it */
};

/*
 * The file of a mapping: `given_fd` if that is not -1, and otherwise opened with `rights`. NULL, with the cause in
 * errno, when it cannot be had. On the main thread only, like ref and unref.
 */
struct mapped_file *files_hold(struct files *files, const struct perf_record_mmap2 *mapping, int given_fd,
			       const struct rights *rights, enum embed_mode mode);
struct mapped_file *mapped_file_ref(struct mapped_file *file);
void mapped_file_unref(struct mapped_file *file);

/* Writes the image and its name, running the helper the first time. It blocks, and is for an outlet's thread. */
int mapped_file_embed(struct mapped_file *file, struct trace_writer *writer, struct ptbuf_error *error);

static inline const char *mapping_path(const struct perf_record_mmap2 *mapping)
{
	return (const char *)(mapping + 1);
}
