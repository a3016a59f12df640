/* SPDX-License-Identifier: MIT */
/* Loads one of the programs in bpf/, which are built into ptd, and delivers its events on the event loop. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <systemd/sd-event.h>

#include "libptbuf/ptbuf.h"

enum program_id {
	PROGRAM_CRASH,
	PROGRAM_PROBE,
};

typedef void program_event_handler(void *userdata, const void *event);

/* All zeroes is a closed one. It must not move while open. */
struct program {
	struct bpf_object *object;
	uint64_t pid_namespace; /* ours, for the program's settings */
	struct ring_buffer *events;
	sd_event_source *wakeup;
	program_event_handler *handler;
	void *userdata;
	unsigned batch_left;
};

/* Loads it, attaching nothing. Close it after a failure too. */
int program_open(struct program *program, enum program_id id, sd_event *loop, program_event_handler *handler,
		 void *userdata, struct ptbuf_error *error);
void program_close(struct program *program);

int program_map(const struct program *program, const char *name);
int program_configure(const struct program *program, const void *settings, struct ptbuf_error *error);

/* Delivers waiting events, but no more than a full buffer of them, however fast they come. */
void program_flush(struct program *program);

/* How long ago a program read its clock. */
uint64_t program_age(uint64_t event_time);
