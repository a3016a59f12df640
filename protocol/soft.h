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
 * The runtime has no libc: only freestanding headers belong here.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	SOFT_PROTOCOL_VERSION = 2,
	SOFT_PAGE_SIZE = 4096,
	SOFT_MAX_TAIL = SOFT_PAGE_SIZE,
	SOFT_NAME_SIZE = 16,
	SOFT_MAX_RANGES = 4,
	SOFT_MAX_PROBES = 16,
	SOFT_MAX_BUFFER = 256 * 1024,
	SOFT_MAX_PACKED_RING = 256 * 1024,
	SOFT_TSC_PER_CTC = 256, /* the crystal clock that MTC packets count is the TSC divided by this */
};

enum soft_message_kind {
	SOFT_EXEC,        /* a program starts; tail: its name */
	SOFT_FORK,        /* from a new child, on its parent's connection; descriptor: the child's own connection */
	SOFT_RESUME,      /* from a process that has lost an earlier ptd */
	SOFT_UNTRACED,    /* a program runs natively from now on; tail: its path */
	SOFT_EXEC_BEGINS, /* if the connection closes now, `obstacle` keeps the program in the tail native */
	SOFT_EXEC_FAILED,
	SOFT_GET_SETTINGS, /* the answer is a struct soft_settings */
	SOFT_THREAD_START, /* the answer is the ring's size, with its memfd; 0 if there is no memory for one */
	SOFT_RING_UNUSED,  /* the thread could not map it */
	SOFT_THREAD_NAME,  /* tail: the name */
	SOFT_THREAD_END,
	SOFT_MAP_FILE, /* tail: the path; descriptor: the file */
	SOFT_MAP_VDSO,
	SOFT_UNMAP,    /* a file is gone, so that code which comes there is no patch of it */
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
	SOFT_UNREADABLE,
	SOFT_NO_MEMORY,
	SOFT_DEBUGGED,
	SOFT_RUNTIME_UNREACHABLE,
	SOFT_USES_GS,
	SOFT_SANDBOXED,
	SOFT_UNSUPPORTED_CODE,
};

struct soft_message {
	uint32_t kind;
	int32_t tid;
	uint64_t tsc;
	union {
		uint32_t version;   /* SOFT_EXEC and SOFT_RESUME */
		int32_t parent_tid; /* SOFT_FORK */
		uint32_t obstacle;  /* SOFT_UNTRACED and SOFT_EXEC_BEGINS */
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
			int32_t sender; /* the pid, for a signal that was sent */
			uint8_t handled;
		} fault;
		struct {
			uint32_t id;
			uint64_t ip;
			uint64_t ticks; /* how long the call took, for a timed probe */
		} probe;
	};
};

/* A cmsghdr that carries one descriptor, spelt out for the runtime's sake. */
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

/*
 * A thread's memfd holds this page, then a buffer, then the ring. Translated code writes loose packets (see
 * protocol/soft_pack.h) into the zeroed buffer, and keeps its place there in a register. The runtime moves them on to
 * the ring when the buffer is full and at each system call. aux_head counts up without wrapping in both modes, and
 * always stands between two packets.
 */
struct soft_ring_page {
	struct perf_event_mmap_page perf;
	uint64_t write_end;      /* the ring may be written up to here, which is at or past aux_head */
	uint64_t buffer_head;    /* while this equals aux_head, the ring's trace goes on in the buffer */
	uint32_t buffer_start;   /* at this offset */
	uint32_t in_kernel;      /* the thread is in a system call, so it goes on with a TIP.PGD instead */
	uint64_t faults_in_hand; /* the signals of the faults whose handlers it is in */

	uint32_t settings_generation; /* ptd changes it to make the process ask for the settings again */
	uint32_t session_over;        /* ptd sets it: there is no point in looking for a new ptd */
};

/* The last bytes in the buffer of a running thread may be part of a packet, or the guess of a branch to come. */
enum {
	SOFT_UNSETTLED_BYTES = 16
};

static inline uint64_t soft_buffer_size(uint64_t ring_size)
{
	return ring_size / 4 < SOFT_MAX_BUFFER ? ring_size / 4 : SOFT_MAX_BUFFER;
}

/* Packing is ptd's work. Only for a small snapshot ring does the thread do it, so that the ring holds twice as much. */
static inline bool soft_ring_is_packed(const struct soft_settings *settings, uint64_t ring_size)
{
	return settings->overwrite && ring_size <= SOFT_MAX_PACKED_RING;
}

/*
 * ptsoft-launch SELECTION CONNECTION FILE ARGV0 [ARGUMENT...] runs FILE under the runtime, or natively where it must.
 * CONNECTION is a descriptor's number, or -1 to connect anew. SELECTION is described in ptsoft/launch/selection.h.
 * Its own argv[0] must be its absolute path, by which it finds the other two of these files in PKGLIBEXECDIR.
 */
#define SOFT_LAUNCHER "ptsoft-launch"
#define SOFT_RUNTIME "ptsoft"
#define SOFT_PRELOAD "ptsoft-preload.so"

/* The runtime is given the program's own arguments and environment. It takes these off the end of the environment. */
enum soft_parameter {
	SOFT_PARAMETER_MARK, /* the text below */
	SOFT_PARAMETER_LAUNCHER,
	SOFT_PARAMETER_CONNECTION,
	SOFT_PARAMETER_SELECTION,
	SOFT_PARAMETER_FILE,    /* as it was named to exec */
	SOFT_PARAMETER_PROGRAM, /* the same, or the interpreter of that script */
	SOFT_PARAMETER_COUNT
};

#define SOFT_PARAMETERS_FOLLOW "PTSOFT_PARAMETERS="
