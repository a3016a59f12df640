/* SPDX-License-Identifier: MIT */
/*
 * The kernel's code, which every process shares: its text, modules and BPF programs. It changes while it runs, so it
 * has versions of its own, numbered from 0. Private to ptdecode/image.
 */
#pragma once

#include "ptdecode/image/layers.h"
#include "ptdecode/image/store.h"
#include "ptdecode/input/sideband.h"

struct kernel_code {
	struct image_store *store;
	struct trace *trace;
	struct layer_pool *pool;
	size_t changes_done;

	VEC(struct kernel_version {
		uint64_t since;
		struct layer layer;
	})
	versions;
	struct layer given;        /* from the user's files, and from kcore */
	struct layer mapped_first; /* what came first to each address */
	struct image *kcore;       /* the copy that came with the trace, or NULL */
	uint64_t switch_address;   /* of __switch_to; 0 when it is not known or not needed */
};

static inline bool is_kernel_change(const struct code_change *change)
{
	return change->process == TRACE_KERNEL_PROCESS &&
	       (change->kind == CODE_MAPPED || change->kind == CODE_GENERATED || change->kind == CODE_NAMED);
}

/* `placed` has the code that the user gave. These two fail only with -ENOMEM. */
int kernel_code_init(struct kernel_code *kernel, struct image_store *store, struct trace *trace,
		     struct layer_pool *pool, const struct layer *placed);
int kernel_code_update(struct kernel_code *kernel);
void kernel_code_free(struct kernel_code *kernel);

/* `ret_until` gets the time of the next version, or UINT64_MAX. */
size_t kernel_version_at(const struct kernel_code *kernel, uint64_t time, uint64_t *ret_until);

/* As in a process, a version also holds what will next be mapped into its holes. NULL where there is nothing. */
const struct mapping *kernel_find(const struct kernel_code *kernel, size_t version, uint64_t address);

/* Appends the symbols of an IMAGE_KERNEL that has them from kallsyms or a KSYMBOL record. 0 or -ENOMEM. */
struct symbols;
int kernel_read_symbols(struct image *image, struct symbols *symbols);
