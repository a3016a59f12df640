/* SPDX-License-Identifier: MIT */
/* What a trace says about code: for ptdecode/image. Paths are bytes as recorded, and not printable. */
#pragma once

#include "ptdecode/input/bytes.h"
#include "ptdecode/input/trace.h"
#include "tracefile/format.h"

#define KERNEL_MAPPING "[kernel.kallsyms]" /* followed by the name of the symbol that it starts at */

enum {
	TRACE_KERNEL_PROCESS = 0, /* the number of the process that stands for the kernel, and of unknown threads */
	PERF_BUILD_ID_BYTES = 20,
};

struct build_id {
	uint8_t size;
	uint8_t bytes[TRACE_BUILD_ID_MAX];
};

/* perf cuts ids to 20 bytes, and old ones pad them to that. Two empty ids do not match. */
bool build_id_matches(const struct build_id *a, const struct build_id *b);

/* A piece of an embedded file, as one zstd frame inside the input. */
struct compressed_range {
	uint64_t offset;
	uint64_t size;
	const uint8_t *frame;
	size_t frame_size;
	uint32_t crc32c; /* of the unpacked bytes, or 0 */
};

struct trace_embedded_file {
	uint64_t id;
	uint64_t size;
	uint32_t flags;       /* enum trace_image_flag */
	uint32_t fingerprint; /* CRC32C of its ranges, to tell apart files of one name */
	struct build_id build_id;
	VEC(struct compressed_range) ranges; /* ascending, disjoint, and inside `size` */
	const char *link;                    /* or NULL: the shared file that holds its ranges, from trace_folder() */
};

/* One change to the code of a process: a fork, an exec, or a new mapping. */
struct code_change {
	enum code_change_kind {
		CODE_FORKED, /* `process` starts as a copy of `parent` */
		CODE_EXECUTED,
		CODE_MAPPED,
		CODE_GENERATED, /* `bytes` are at `start` */
		CODE_NAMED,     /* the kernel has made code at `start`, and `path` is its symbol */
		CODE_PLACED,    /* mapped in all processes: an --elf or --raw that --pack stored */
	} kind;
	uint32_t process; /* as in trace_thread */
	uint32_t parent;
	int32_t pid;
	uint32_t names_before; /* how many IMAGE_NAME records came before its record */
	uint64_t time;
	uint64_t start;
	uint64_t size;
	uint64_t file_offset;
	uint64_t inode;
	const char *path;
	const uint8_t *bytes;
	struct build_id build_id;
};

/* In time order within each batch. */
size_t trace_code_change_count(const struct trace *trace);
const struct code_change *trace_code_change(const struct trace *trace, size_t index);

/* These return NULL when the trace has none. */
const struct trace_embedded_file *trace_embedded_file(const struct trace *trace, const struct code_change *change);
const struct build_id *trace_build_id(const struct trace *trace, const char *path);

/* Every file in the trace, mapped or not: --pack adds separate debug files too. */
size_t trace_embedded_count(const struct trace *trace);
const struct trace_embedded_file *trace_embedded_at(const struct trace *trace, size_t index);

/* The input that compressed_range.frame and code_change.bytes point into. Take a reference to keep them. */
struct input *trace_input(const struct trace *trace);

/* The folder that an embedded_file's `link` starts from. */
const char *trace_folder(const struct trace *trace);

/* The kcore_dir of a perf record --kcore, or NULL. */
const char *trace_kcore_folder(const struct trace *trace);

/* Reads the file that a `link` names into `ret`, whose ranges point into `bytes` and are the caller's to free. */
int embedded_file_parse(struct cursor bytes, struct trace_embedded_file *ret);
