/* SPDX-License-Identifier: MIT */
/* Loads one of the programs in bpf/, which are built into ptd, and delivers its events on the event loop. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <systemd/sd-event.h>

#include "base/error.h"

enum program_id {
	PROGRAM_CRASH,
	PROGRAM_PROBE,
};

typedef void loader_event_handler(void *userdata, const void *event);

/* All zeroes is a closed one. It must not move while open. */
struct loaded_program {
	struct bpf_object *object;
	uint64_t pid_namespace; /* ours, for the program's settings */
	struct ring_buffer *events;
	sd_event_source *wakeup;
	loader_event_handler *handler;
	void *userdata;
	unsigned batch_left;
};

/* Loads it, attaching nothing. Close it after a failure too. */
int loader_open(struct loaded_program *program, enum program_id id, sd_event *loop, loader_event_handler *handler,
		void *userdata, struct ptbuf_error *error);
void loader_close(struct loaded_program *program);

/* The descriptor of a map. */
int loader_map(const struct loaded_program *program, const char *name);

/* Writes the one entry of the program's `settings` map. */
int loader_configure(const struct loaded_program *program, const void *settings, struct ptbuf_error *error);

/* Delivers waiting events, but no more than a full buffer of them, however fast they come. */
void loader_flush(struct loaded_program *program);

/* The nanoseconds since `event_time`, which a BPF program took from CLOCK_MONOTONIC. With 0, the present time. */
uint64_t loader_age(uint64_t event_time);
