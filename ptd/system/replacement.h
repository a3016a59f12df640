/* SPDX-License-Identifier: MIT */
/* A new file that takes the place of a client's older one by a rename, so that a failure leaves the older one whole. */
#pragma once

#include "base/cleanup.h"
#include "ptd/system/rights.h"

struct replacement;

/*
 * Makes an empty file in `folder` with the mode and owner of `older`, which must be named `name` there. Both
 * descriptors are borrowed. Returns a descriptor of the new file, which is the caller's.
 */
int replacement_new(const struct rights *client, int folder, const char *name, int older, struct replacement **ret,
		    struct ptbuf_error *error);

int replacement_commit(struct replacement *replacement, struct ptbuf_error *error);

/* Removes the new file unless it was committed. Takes NULL. */
void replacement_free(struct replacement *replacement);
DEFINE_CLEANUP(struct replacement *, replacement_free)
