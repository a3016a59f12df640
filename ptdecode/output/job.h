/* SPDX-License-Identifier: MIT */
/*
 * One run of ptdecode, as a format sees it: the traces one after another, over one image store, and somewhere to write.
 * Decoding through here logs the gaps, adds up the totals, shows progress and stops when the output has failed.
 */
#pragma once

#include "ptdecode/image/store.h"
#include "ptdecode/input/facts.h"
#include "ptdecode/output/gaps.h"
#include "ptdecode/output/request.h"

#define COARSE_TIME_WARNING "times are coarse, since the trace has no MTC or CYC packets: record with -e intel_pt/cyc/u"

struct job {
	const struct request *request;
	struct writer out;
	struct image_store *store;
	struct ptbuf_error error;

	struct trace *trace; /* the current one */
	struct spaces *spaces;
	size_t traces_opened;
	struct flow_summary summary; /* of the current trace */

	struct flow_summary totals; /* of all so far */
	struct gap_log gaps;
	bool damaged;
	bool found_difference; /* for exit code 4 */
};

/* -EINVAL is a usage error. Call job_free() whatever this returns. */
int job_init(struct job *job, const struct request *request);
void job_free(struct job *job);

/* Closes the current trace and opens the next: 1 when there was one, 0 after the last, which then stays open. */
int job_next_trace(struct job *job);

/* Decodes the current trace for the record: call it once for each. NULL `options` are the user's. */
int job_decode(struct job *job, const struct flow_options *options, const struct flow_sink *sink);

/* job_decode() for each trace that is left. */
int job_decode_all(struct job *job, const struct flow_sink *sink);

/* A further pass, before or after that one, which leaves the gaps and totals alone. */
int job_look(struct job *job, const struct flow_options *options, const struct flow_sink *sink);

/* Fails, saying that `purpose` needs it, when the current trace has no time. */
int job_need_time(struct job *job, const char *purpose);

/* Whether the current trace has timing packets between those at PSBs and system calls. */
bool job_has_fine_time(const struct job *job);

/* Prints on stderr what the traces and the image store had to say, and the gaps summed up. */
void job_tell_losses(struct job *job);
