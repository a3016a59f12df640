/* SPDX-License-Identifier: MIT */
/* Decodes packets and code that a test made up, the way that ptdecode would from files. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/image/store.h"
#include "tests/unit/flow/encoder.h"

struct code {
	const void *bytes; /* NULL for the test's own executable, with its symbols */
	size_t size;
	uint64_t address;
};

struct subject {
	struct trace *trace;
	struct image_store *store;
	struct spaces *spaces;
};

void subject_open(struct subject *subject, const struct encoder *packets, const struct code *codes, size_t code_count);
void subject_close(struct subject *subject);

struct seen_event {
	struct flow_event event;
	struct flow_gap gap;
	char cpu_record[128]; /* its name and fields, as in "interrupt vector=14" */
	size_t after_instructions;
};

struct seen {
	VEC(uint64_t) ips; /* at FLOW_BLOCKS */
	uint64_t ip_sum;   /* at FLOW_COUNTS: of every instruction's address, each time that it ran */
	uint64_t taken;    /* at FLOW_COUNTS: conditional branches */
	uint64_t targets;  /* at FLOW_COUNTS: as in struct machine_run */
	uint64_t transfer_instructions;
	VEC(struct seen_event) events;
	struct flow_summary summary;
};

/* With verification on; fails the test when the engines differ. */
void subject_decode(const struct subject *subject, enum flow_detail detail, struct flow_options options,
		    struct seen *ret);
void seen_free(struct seen *seen);

/* The first event of a type; fails the test when there is none. */
const struct seen_event *seen_event(const struct seen *seen, enum flow_event_type type);
