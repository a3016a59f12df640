/* SPDX-License-Identifier: MIT */
/*
 * Mapped files, held open from the moment they are mapped, so that a deleted, upgraded or containerised program can
 * still be embedded. Sessions share them, and each is compressed once, when the first trace needs it. They are told
 * apart by inode, size, times and a checksum: a build id would have to be parsed, and could be forged.
 *
 * A descriptor is no help against a write in place. So a file that the system's packages did not install is copied, if
 * it is small enough. Any other that is found to have changed is embedded as TRACE_IMAGE_OVERWRITTEN.
 */
#pragma once

#include <pthread.h>
#include <uthash.h>

#include "ptd/helper/helper.h"
#include "ptd/recording/file_version.h"
#include "ptd/system/rights.h"
#include "tracefile/embed.h"

struct mapped_files {
	struct mapped_file *table;
	size_t count; /* with those that a newer version has replaced in the table */
	_Atomic uint64_t copied_bytes;
	uint64_t last_image_id;
	int cache_folder; /* where compressed images are kept, in unnamed files; -1 for memory */
	struct helper_user helper;
};

struct mapped_file {
	UT_hash_handle hh;
	struct mapped_files *files;
	unsigned references;
	uint64_t image_id;
	int fd; /* -1 when what was mapped is gone */
	bool is_in_table;
	struct file_version version;
	struct file_version first_version; /* never changes, so writer threads may read it */

	pthread_mutex_t image_lock; /* for the next two */
	int copy_fd;                /* its contents until the image is made, or -1 */
	int image_fd;               /* its records, once they have been made */

	struct file_identity {
		uint64_t device, inode;
		uint64_t mapped_inode; /* as in the MMAP2 record, which differs on overlayfs */
		uint64_t mode;
	} identity;
	char path[]; /* as in the MMAP2 record; the key goes on into it */
};

struct mapped_file_request {
	const struct perf_record_mmap2 *mapping;
	int fd;             /* the file, from a process that waits meanwhile; or -1 to open it with `rights` */
	uint64_t mapped_at; /* when, in nanoseconds since 1970; 0 when unknown */
	bool is_gone;       /* the file is known not to have what was mapped */
	const struct rights *rights;
	enum embed_mode mode;
};

/*
 * Returns a reference to the file of a mapping, or NULL with the cause in errno. On the main thread only, like ref and
 * unref.
 */
struct mapped_file *mapped_files_hold(struct mapped_files *files, const struct mapped_file_request *request);
struct mapped_file *mapped_file_ref(struct mapped_file *file);
void mapped_file_unref(struct mapped_file *file);

/* Writes the image, running the helper the first time. It blocks, and is for a writer thread. */
int mapped_file_embed(struct mapped_file *file, struct trace_writer *writer, struct ptbuf_error *error);

/* Adds the IMAGE_NAME that makes the image that of the following MMAP2 records. Fails only with -ENOMEM. */
int mapped_file_add_name(const struct mapped_file *file, struct trace_records *records);

static inline const char *mapping_path(const struct perf_record_mmap2 *mapping)
{
	return (const char *)(mapping + 1);
}
