/* SPDX-License-Identifier: MIT */
/*
 * libptbuf: Intel Processor Trace through perf_event_open(2), with the driver's traps dealt with. See libptbuf(3).
 *
 * A `pmu` says what this CPU can do, an `event` traces one task or CPU, a `ring` holds what it wrote, and a `filter`
 * limits it to address ranges. The caller owns the event loop: nothing here blocks, starts a thread or prints.
 * A handle may be used by one thread at a time. Every close function accepts NULL. Outputs are untouched on failure.
 *
 * A struct that begins with `size` may grow. Set `size` to its sizeof and zero the rest: zero picks the default.
 */
#ifndef PTBUF_H
#define PTBUF_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "ptbuf_error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The PMU ---- */

struct ptbuf_pmu;

/* Reads ROOT/sys and ROOT/proc; a NULL `root` means "/". -ENODEV, with the reason, when there is no intel_pt. */
int ptbuf_pmu_open(const char *root, struct ptbuf_pmu **ret, struct ptbuf_error *error);
void ptbuf_pmu_close(struct ptbuf_pmu *pmu);

/* For perf_event_attr.type. */
uint32_t ptbuf_pmu_type(const struct ptbuf_pmu *pmu);

/* The value of a file in the PMU's caps/ folder, such as "num_address_ranges"; 0 when there is no such file. */
uint64_t ptbuf_pmu_capability(const struct ptbuf_pmu *pmu, const char *name);

/* The names of those files in alphabetical order; NULL past the last. */
const char *ptbuf_pmu_capability_name(const struct ptbuf_pmu *pmu, size_t index);

/* The config bits of a term such as "mtc_period"; 0 when the kernel has no such term. */
uint64_t ptbuf_pmu_term_mask(const struct ptbuf_pmu *pmu, const char *term);

struct ptbuf_config {
	uint64_t bits; /* perf_event_attr.config, laid out as IA32_RTIT_CTL */
	bool user;
	bool kernel;
};

/*
 * Parses an event as perf spells it, "intel_pt/cyc,noretcomp/u", over defaults fitted to the CPU. NULL or "" gives the
 * defaults. Without a modifier only user mode is traced. Whatever the kernel would refuse is -EINVAL, explained.
 */
int ptbuf_pmu_parse_event(const struct ptbuf_pmu *pmu, const char *text, struct ptbuf_config *ret,
			  struct ptbuf_error *error);

/* The bytes of rings that this process may map, if its user has none mapped yet; UINT64_MAX when unlimited. */
uint64_t ptbuf_pmu_memory_budget(const struct ptbuf_pmu *pmu);

/* ---- Address filters ---- */

enum ptbuf_range_action {
	PTBUF_RANGE_FILTER = 1, /* trace only inside such ranges */
	PTBUF_RANGE_STOP = 2,   /* stop tracing on entering it */
};

struct ptbuf_range {
	enum ptbuf_range_action action;
	int fd;         /* the file, wherever and whenever it is mapped; -1 when `start` is a virtual address */
	uint64_t start; /* with a file, an offset in it */
	uint64_t size;  /* never 0 */
};

struct ptbuf_filter;

/* Parses perf's --filter grammar, "filter main @ ./app", opening the files and looking up the symbols. */
int ptbuf_filter_parse(const char *text, struct ptbuf_filter **ret, struct ptbuf_error *error);
void ptbuf_filter_close(struct ptbuf_filter *filter);

/* The ranges, and their descriptors, belong to the filter. Blank text has none. */
const struct ptbuf_range *ptbuf_filter_ranges(const struct ptbuf_filter *filter, size_t *ret_count);

/* ---- Rings ---- */

/*
 * A control page, a data area of perf records and an AUX area of trace. Nothing in the shared memory is trusted: the
 * geometry and the tails are kept in private, and an impossible head or record is -EBADMSG.
 */
struct ptbuf_ring;

enum ptbuf_mode {
	PTBUF_MODE_FULL,     /* the writer never passes the reader */
	PTBUF_MODE_SNAPSHOT, /* the writer overwrites the oldest trace */
};

struct ptbuf_ring_options {
	size_t size;
	uint64_t data_bytes; /* a power of two, a page or more; 0 for no data area */
	uint64_t aux_bytes;  /* likewise */
	enum ptbuf_mode mode;
	uint32_t writer_lead; /* memfd snapshot rings: how far past aux_head the writer may have stored */
};

/* Maps the ring of a perf event. The descriptor stays the caller's. */
int ptbuf_ring_map(int event_fd, const struct ptbuf_ring_options *options, struct ptbuf_ring **ret,
		   struct ptbuf_error *error);

/*
 * Makes a ring in a memfd, sealed against resizing, for another process to write. Its control page gives data_offset,
 * data_size, aux_offset and aux_size. The writer counts both heads up without wrapping, in either mode, and publishes
 * them with release stores. The caller owns *ret_memfd, and may close it at any time.
 */
int ptbuf_ring_create(const struct ptbuf_ring_options *options, struct ptbuf_ring **ret, int *ret_memfd,
		      struct ptbuf_error *error);
void ptbuf_ring_close(struct ptbuf_ring *ring);

struct perf_event_mmap_page *ptbuf_ring_control_page(const struct ptbuf_ring *ring);
uint64_t ptbuf_ring_aux_bytes(const struct ptbuf_ring *ring);

/* Trace bytes in order: parts[1] is the piece after the ring's end, and often empty. */
struct ptbuf_view {
	uint64_t position; /* of the first byte, among all that the ring has carried */
	size_t size;       /* of both parts */
	struct iovec parts[2];
};

/* Full mode: the trace that has not been consumed, in place. It stays valid until it is. */
int ptbuf_ring_peek(struct ptbuf_ring *ring, struct ptbuf_view *ret, struct ptbuf_error *error);

/* Hands the first `size` bytes of the last view back to the writer. */
void ptbuf_ring_consume(struct ptbuf_ring *ring, size_t size);

struct ptbuf_snapshot {
	uint64_t position; /* as in a view for a memfd; 0 for an event, since the kernel does not count laps */
	size_t size;
	bool wrapped; /* older trace was overwritten, so the copy may start inside a packet */
};

/*
 * Snapshot mode: copies the newest trace, oldest byte first, to `buffer`, which holds ptbuf_ring_aux_bytes(). An event
 * must be disabled meanwhile. The writer of a memfd may run on: what it overwrote during the copy is left out.
 */
void ptbuf_ring_snapshot(struct ptbuf_ring *ring, void *buffer, struct ptbuf_snapshot *ret);

/* Takes the next record of the data area: 1 with a private copy, valid until the next call; 0 when there is none. */
int ptbuf_ring_next_record(struct ptbuf_ring *ring, const struct perf_event_header **ret, struct ptbuf_error *error);

/* ---- Events ---- */

/* One intel_pt event and its ring. */
struct ptbuf_event;

enum ptbuf_scope {
	PTBUF_SCOPE_THREAD, /* thread `target`, or the calling one for 0, on any CPU */
	PTBUF_SCOPE_FAMILY, /* that thread and all that it starts from now on, while they run on `cpu` */
	PTBUF_SCOPE_CGROUP, /* the cgroup whose directory is open as `target`, on `cpu` */
	PTBUF_SCOPE_CPU,    /* everything on `cpu` */
};

struct ptbuf_event_options {
	size_t size;
	const struct ptbuf_config *config; /* NULL for the defaults */
	uint64_t aux_bytes; /* a power of two, 16 KiB or more; by default 4 MiB, or what the budget allows */
	enum ptbuf_mode mode;
	enum ptbuf_scope scope;
	int target;
	int cpu;
	uint64_t flags;
};

#define PTBUF_EVENT_ENABLE_ON_EXEC (1U << 0)

/* Opens the event, disabled, and maps its ring. `pmu` must outlive it. */
int ptbuf_event_open(const struct ptbuf_pmu *pmu, const struct ptbuf_event_options *options, struct ptbuf_event **ret,
		     struct ptbuf_error *error);
void ptbuf_event_close(struct ptbuf_event *event);

/* To poll: POLLIN each time a quarter of a full-mode ring has been written, POLLHUP once every task has gone. */
int ptbuf_event_fd(const struct ptbuf_event *event);

/* It belongs to the event. In full mode read it with ptbuf_event_drain() alone. */
struct ptbuf_ring *ptbuf_event_ring(const struct ptbuf_event *event);

int ptbuf_event_enable(struct ptbuf_event *event, struct ptbuf_error *error);

/* Also makes everything written so far readable. */
int ptbuf_event_disable(struct ptbuf_event *event, struct ptbuf_error *error);

/* Replaces the address filter, at any time; a count of 0 removes it. On failure the old one stays. */
int ptbuf_event_set_filter(struct ptbuf_event *event, const struct ptbuf_range *ranges, size_t count,
			   struct ptbuf_error *error);

enum ptbuf_loss {
	PTBUF_LOSS_NONE,
	PTBUF_LOSS_RING_FULL, /* tracing stopped right after this piece; decoding resumes at the next PSB */
	PTBUF_LOSS_PARTIAL,   /* this piece has holes: the CPU cannot trace while VMX is on */
};

/* Takes one piece of trace, which is empty when only a loss is reported. A negative result ends the drain. */
typedef int ptbuf_sink(void *context, const struct ptbuf_view *trace, enum ptbuf_loss loss);

/* Full mode: passes all readable trace to `sink`, frees its space, and restarts tracing if the ring had filled. */
int ptbuf_event_drain(struct ptbuf_event *event, ptbuf_sink *sink, void *context, struct ptbuf_error *error);

#ifdef __cplusplus
}
#endif

#endif
