/* SPDX-License-Identifier: MIT */
/*
 * The folder of saved traces, each named SESSION.YYYYMMDD-HHMMSS.mmm.TRIGGER.bin in UTC and owned by its session's
 * user. A file appears under that name only when it is whole and synced. Files with other names are never touched.
 */
#pragma once

#include <limits.h>
#include <systemd/sd-event.h>

#include "ptd/config/config.h"

struct spool;

/*
 * Makes the folder if need be, locks it against another ptd, and tidies up after a killed one: an unfinished snapshot
 * is removed, and an unfinished full-mode trace gets its name. `config` may change between calls, and outlives it.
 */
int spool_open(sd_event *loop, const char *path, const struct config *config, struct spool **ret,
	       struct ptbuf_error *error);
void spool_close(struct spool *spool);
int spool_folder_fd(const struct spool *spool);

/* A trace being written, under a temporary name. */
struct spool_draft {
	int fd;              /* an empty file, open for reading and writing */
	char path[PATH_MAX]; /* absolute: what it will be called */
};

/* `trigger` is "full" for a full-mode trace. */
int spool_begin(struct spool *spool, const char *session, const char *trigger, uid_t owner, struct spool_draft *ret,
		struct ptbuf_error *error);

/* Syncs it and gives it its name. It blocks, and is safe on any thread. */
int spool_commit(const struct spool *spool, const struct spool_draft *draft, struct ptbuf_error *error);

/* Closes it. One that was not committed is removed, unless it is a full-mode trace, which is kept as far as it got. */
void spool_end(struct spool *spool, struct spool_draft *draft);

/*
 * Applies the limits, as spool_end() and a timer for the age also do. Room is made at the cost of the session that
 * takes the most, and of its traces one that has a later like it goes first. The newest trace always stays.
 */
void spool_trim(struct spool *spool);

/* Whether there is a trace or a draft of that name. */
bool spool_holds(const struct spool *spool, const char *name);

enum {
	SIGNATURE_SIZE = 256
};

/* What ptd knows of a trace besides its name. It is kept in a file of its own, which goes when the trace does. */
struct trace_note {
	char signature[SIGNATURE_SIZE]; /* of its crash, as ptdecode reported it; or empty */
	bool is_sent;                   /* the crash was a signal from outside, not a fault */
	uint64_t repeats, bystanders;   /* crashes that were held back in its favour */
};

/* All zeroes for a trace that has none. */
struct trace_note spool_note(const struct spool *spool, const char *name);

/* `name` may also be a draft's. A failure is logged. */
void spool_set_note(const struct spool *spool, const char *name, const struct trace_note *note);

struct spool_entry {
	char name[NAME_MAX + 1], session[NAME_MAX + 1], trigger[16];
	uid_t owner;
	uint64_t bytes;
	uint64_t time; /* nanoseconds since 1970 */
	struct trace_note note;
};

struct spool_listing {
	VEC(struct spool_entry) entries; /* oldest first */
};

void spool_listing_clear(struct spool_listing *listing);
int spool_list(const struct spool *spool, struct spool_listing *ret, struct ptbuf_error *error);
const char *spool_path(const struct spool *spool); /* absolute */
