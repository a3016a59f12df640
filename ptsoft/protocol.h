/* SPDX-License-Identifier: MIT */
/*
 * What a recorded process and ptd say to each other. Both ends come from one install, so this is no public interface.
 *
 * Each process has one SOCK_SEQPACKET connection, which lasts across exec: one end of a pair that the process makes, so
 * that the kernel names it as the peer, and sends to the session's datagram socket. A message is a struct soft_message,
 * then a tail of text or code, with at most one descriptor. The process waits for an answer to all but
 * SOFT_RING_FILLING, so ptd always knows of a mapping before any trace that runs in it. ptd trusts nothing that it is
 * told.
 *
 * The Valgrind tool has no libc: only freestanding headers belong here.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

enum {
	SOFT_PROTOCOL_VERSION = 1,
	SOFT_PAGE_SIZE = 4096,
	SOFT_MAX_TAIL = SOFT_PAGE_SIZE,
	SOFT_NAME_SIZE = 16,
	SOFT_MAX_RANGES = 4,
	SOFT_MAX_PROBES = 16,
	SOFT_WRITE_AHEAD = 1024, /* a ring may be written this far past its aux_head */
	SOFT_TSC_PER_CTC = 256,  /* the crystal clock that MTC packets count is the TSC divided by this */
};

enum soft_message_kind {
	SOFT_EXEC,         /* a program starts; tail: its name */
	SOFT_FORK,         /* from a new child, on its parent's connection; descriptor: the child's own connection */
	SOFT_UNTRACED,     /* a program runs natively; tail: its path */
	SOFT_LEAVING,      /* an exec is next: if the connection closes now, the process has not died */
	SOFT_GET_SETTINGS, /* the answer is a struct soft_settings */
	SOFT_THREAD_START, /* the answer carries the thread's ring, unless there is no memory left for one */
	SOFT_THREAD_NAME,  /* tail: the name */
	SOFT_THREAD_END,
	SOFT_MAP_FILE, /* tail: the path; descriptor: the file */
	SOFT_MAP_CODE, /* tail: code that no file holds */
	SOFT_RING_FILLING,
	SOFT_RING_FULL,
	SOFT_PAUSED, /* the thread runs on untraced */
	SOFT_FAULT,
	SOFT_PROBE_HIT,
	SOFT_EXIT,
};

enum soft_obstacle {
	SOFT_NO_OBSTACLE,
	SOFT_PRIVILEGED,
	SOFT_NOT_X86_64,
	SOFT_SANITIZED,
	SOFT_UNREADABLE,
	SOFT_ADDRESS_CLASH,
	SOFT_DEBUGGED,
	SOFT_TOOL_UNREACHABLE,
};

struct soft_message {
	uint32_t kind;
	int32_t tid;
	uint64_t tsc;
	union {
		uint32_t version;   /* SOFT_EXEC */
		int32_t parent_tid; /* SOFT_FORK */
		uint32_t obstacle;  /* SOFT_UNTRACED */
		struct {
			int32_t status; /* as wait() gives it */
			uint64_t blocked_signals;
		} exit;
		struct {
			uint64_t start;
			uint64_t size;
			uint64_t file_offset;
		} map;
		struct {
			int32_t signal;
			int32_t code;
			uint64_t address;
			uint64_t ip;
			uint64_t blocked_signals;
			uint8_t handled;
		} fault;
		struct {
			uint32_t id;
			uint64_t ip;
			uint64_t ticks; /* how long the call took, for a timed probe */
		} probe;
	};
};

/* A cmsghdr that carries one descriptor, spelt out for the tool's sake. */
struct soft_descriptor_control {
	uint64_t length;
	int32_t level, type;
	int32_t fd;
};

#define SOFT_DESCRIPTOR_CONTROL(descriptor)                                                         \
	{                                                                                           \
		.length = __builtin_offsetof(struct soft_descriptor_control, fd) + sizeof(int32_t), \
		.level = 1 /* SOL_SOCKET */, .type = 1 /* SCM_RIGHTS */, .fd = (descriptor)         \
	}

/* A place in a file wherever that is mapped or, when `inode` is 0, a virtual address. */
struct soft_place {
	uint64_t device;
	uint64_t inode;
	uint64_t offset;
};

struct soft_settings {
	uint32_t generation;
	uint8_t paused;
	uint8_t overwrite;
	uint8_t noretcomp;
	uint8_t tsc;
	uint8_t mtc;
	uint8_t mtc_period; /* as the fields of IA32_RTIT_CTL */
	uint8_t cyc;
	uint8_t cyc_thresh;
	uint8_t psb_period;
	uint8_t core_bus_ratio;
	uint16_t psb_requests;    /* when it changes, each thread goes on with a PSB */
	uint32_t interrupt_bytes; /* mean trace bytes between two made-up interrupts; 0 for none */

	uint32_t range_count;
	struct soft_range {
		struct soft_place start;
		uint64_t size;
		uint8_t stops;
	} ranges[SOFT_MAX_RANGES];

	uint32_t probe_count;
	struct soft_probe {
		struct soft_place entry;
		uint64_t min_ticks; /* 0 fires on entry; otherwise on the return of a call that took this long */
		uint32_t id;
	} probes[SOFT_MAX_PROBES];
};

/* The first page of a ring's memfd; the trace follows it. aux_head counts up without wrapping in both modes. */
struct soft_ring_page {
	struct perf_event_mmap_page perf;
	uint32_t settings_generation; /* ptd changes it to make the process ask for the settings again */
};

/*
 * ptsoft-launch SELECTION CONNECTION FILE ARGV0 [ARGUMENT...] runs FILE under the tool, or natively where it must.
 * CONNECTION is a descriptor's number, or -1 to connect anew. SELECTION is described in ptsoft/launch/selection.h.
 */
#define SOFT_LAUNCHER (PKGLIBEXECDIR "/ptsoft-launch")
#define SOFT_TOOL (PKGLIBEXECDIR "/ptsoft-amd64-linux")
#define SOFT_PRELOAD PKGLIBEXECDIR "/ptsoft-preload.so"

/*
 * Valgrind reads its environment, adds to it and replaces argv[0]. So the launcher hides what the program is to see in
 * variables that start with these characters, and the tool puts it all back.
 */
#define SOFT_HIDDEN_VARIABLE '+'
#define SOFT_HIDDEN_ARGV0 '@'
