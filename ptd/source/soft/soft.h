/* SPDX-License-Identifier: MIT */
/*
 * The daemon's half of the soft source. Recorded processes connect to it, get a ring for each thread, and report what
 * the kernel would report of a process under intel_pt. See protocol/soft.h.
 */
#pragma once

#include "libptbuf/ptbuf.h"
#include "protocol/soft_pack.h"
#include "ptd/source/source.h"

enum {
	SOFT_MAX_PAUSES = 64 /* remembered for each ring */
};

#define SOFT_CANNOT_ATTACH "the soft source records only commands that ptctl starts: use ptctl record or ptctl exec"

struct soft_ring {
	struct ptbuf_ring *memory;
	struct soft_process *process; /* NULL once the thread has ended */
	uint32_t index;
	pid_t pid, tid;
	uint64_t charge;           /* against the memory limit */
	bool is_packed;            /* by its thread */
	struct soft_packer packer; /* in full mode, after what has been drained */
	uint64_t packed_size;
	size_t pause_count;
	struct soft_pause {
		uint64_t position; /* in the ring */
		uint64_t time;
	} pauses[SOFT_MAX_PAUSES];
	uint64_t forgotten_pause; /* the position of the last that did not fit. The trace before it is dropped */
};

static inline struct soft_ring_page *soft_ring_page(const struct soft_ring *ring)
{
	return (struct soft_ring_page *)ptbuf_ring_control_page(ring->memory);
}

/* As the thread claims it. */
static inline uint64_t soft_ring_head(const struct soft_ring *ring)
{
	return __atomic_load_n(&soft_ring_page(ring)->perf.aux_head, __ATOMIC_ACQUIRE);
}

struct soft_process {
	struct soft *soft;
	sd_event_source *connection;
	pid_t pid;
	pid_t inner_pid; /* as it sees itself, which differs in a pid namespace */
	pid_t parent_pid;
	char name[SOFT_NAME_SIZE];
	bool is_traced; /* so that, if it falls silent, it has been killed */
	bool is_in_exec;
	enum soft_obstacle exec_obstacle; /* with `exec_path`, what that exec is about to run natively */
	char *exec_path;
	bool lacks_rings;    /* and that has been said */
	bool waits_for_room; /* and for our answer */
};

/* One attach(): the socket at which programs announce themselves, and the command that was started with it. */
struct soft_door {
	struct soft *soft;
	sd_event_source *socket;
	sd_event_source *command; /* NULL once it has ended */
};

struct soft {
	struct source source;
	const struct sink *sink;
	sd_event *loop;
	const struct source_request *request;
	struct soft_settings settings;
	uint64_t ring_bytes, memory_bytes;
	VEC(struct soft_door *) doors;
	VEC(struct soft_process *) processes;
	VEC(struct soft_ring *) rings; /* oldest first */
	struct soft_scratch *scratch;
	uint32_t next_ring_index;
	bool has_recorded;
	bool has_shrunk_rings;
	bool stopped;
};

extern const struct source_type soft_source;

/* ---- settings.c ---- */

/* Fills in the settings, and the source's setup and event. */
int soft_configure(struct soft *soft, struct ptbuf_error *error);
int soft_set_filters(struct source *source, const struct source_filter *filters, size_t count,
		     struct ptbuf_error *error);
int soft_set_probes(struct source *source, const struct source_probe *probes, size_t count, struct ptbuf_error *error);
int soft_set_paused(struct source *source, bool paused, struct ptbuf_error *error);
void soft_request_psb(struct source *source);

/* The sideband's clock is the TSC, scaled. */
uint64_t soft_nanoseconds(uint64_t ticks);
uint64_t soft_now(struct source *source);

/* ---- rings.c ---- */

int soft_plan_memory(struct soft *soft, struct ptbuf_error *error);

/* Returns the memfd for the thread to map. */
int soft_ring_add(struct soft_process *process, pid_t tid, uint64_t *ret_size, struct ptbuf_error *error);
struct soft_ring *soft_ring_find(const struct soft_process *process, pid_t tid);
void soft_ring_note_pause(struct soft_ring *ring, uint64_t time);
void soft_ring_forget_pause(struct soft_ring *ring); /* the oldest */

/* Its trace is kept until it has been drained or, in snapshot mode, until the memory is needed. */
void soft_ring_end(struct soft_ring *ring);

/* Has every process ask for the settings again. */
void soft_rings_announce_settings(struct soft *soft);

/* `position` is in soft->rings. */
void soft_ring_remove(struct soft *soft, size_t position);
void soft_rings_free(struct soft *soft);

/* ---- drain.c ---- */

int soft_drain_prepare(struct soft *soft, struct ptbuf_error *error);
struct soft_packer soft_new_packer(const struct soft *soft);

/* Full mode. False when the session cannot take it all yet. */
bool soft_rings_drain(struct soft *soft);
int soft_rings_snapshot(struct source *source, const struct source_snapshot *which, struct ptbuf_error *error);

/* ---- connection.c ---- */

struct soft_request {
	struct soft_message message;
	char tail[SOFT_MAX_TAIL + 1]; /* with a NUL added */
	size_t tail_size;
	int fd;
};

int soft_attach(struct source *source, const struct source_target *target, struct ptbuf_error *error);

/* Takes `fd` over in any case. NULL when it is not the connection of a process that the session may trace. */
struct soft_process *soft_process_add(struct soft *soft, int fd, bool is_child);

/* Lets the process go on. `fd` is borrowed, and may be -1. */
void soft_answer(struct soft_process *process, const void *answer, size_t size, int fd);
void soft_acknowledge(struct soft_process *process);

/* Deals at once with the closed connections of that process's children, or with 0 of all, ahead of the event loop. */
void soft_notice_deaths(struct soft *soft, pid_t parent_pid);

/* Lets the process, or every one, run on untraced. They free none, since one may be in the middle of a request. */
void soft_disconnect(struct soft_process *process);
void soft_hang_up(struct soft *soft);
void soft_connections_free(struct soft *soft);

/* Disconnects it, says why, and ends each of its threads with a gap. */
void soft_give_up(struct soft_process *process, const char *reason);
#define NONSENSE_REASON "it has sent ptd something that is no message"

/* ---- messages.c ---- */

void soft_serve(struct soft_process *process, struct soft_request *request);

/* The connection has closed. */
void soft_process_gone(struct soft_process *process);

/* The `check` of struct source_type. */
int soft_check(struct source_check *check, struct ptbuf_error *error);
