/* SPDX-License-Identifier: MIT */
/*
 * Where code comes from. One store serves any number of traces, so that a file is read once for all of them: make it,
 * apply the command line's flags, then make each trace's spaces. A failure here is "could not decode", except that
 * -EINVAL means an argument that does not parse. None of this may run during a decode.
 */
#pragma once

#include "ptdecode/image/space.h"

struct image_store;

int image_store_new(struct image_store **ret, struct ptbuf_error *error);
void image_store_free(struct image_store *store);
DEFINE_CLEANUP(struct image_store *, image_store_free)

/* Each takes its flag's argument as typed. */
int image_store_add_elf(struct image_store *store, const char *argument, struct ptbuf_error *error);
int image_store_add_raw(struct image_store *store, const char *argument, struct ptbuf_error *error);
int image_store_add_guest_elf(struct image_store *store, const char *argument, struct ptbuf_error *error);
int image_store_add_guest_raw(struct image_store *store, const char *argument, struct ptbuf_error *error);
int image_store_set_symfs(struct image_store *store, const char *directory, struct ptbuf_error *error);
int image_store_set_buildid_dir(struct image_store *store, const char *directory, struct ptbuf_error *error);

/*
 * Takes in all that the trace holds so far. Load addresses that were not given are left to place_files().
 * Free the spaces before closing the trace; images and functions outlive both.
 */
int spaces_new(struct image_store *store, struct trace *trace, struct spaces **ret, struct ptbuf_error *error);
void spaces_free(struct spaces *spaces);
DEFINE_CLEANUP(struct spaces *, spaces_free)

/*
 * The next line for the user that has not been taken yet, or NULL: an inferred load address, a file that was refused.
 * Ask after spaces_new() and again after decoding. Printable.
 */
const char *image_store_next_note(struct image_store *store);
