/* SPDX-License-Identifier: MIT */
/*
 * The trace file: perf.data, with what perf does not store in private records among its own. All of it is
 * little-endian. docs/trace-format.md has the rules in prose; nothing here may ever be renumbered or moved.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

/* ---- What perf defines but does not install a header for ---- */

#define PERF_FILE_MAGIC 0x32454c4946524550ULL /* "PERFILE2" */

enum {
	PERF_RECORD_HEADER_ATTR = 64,       /* pipe layout: a perf_event_attr, then its ids */
	PERF_RECORD_HEADER_EVENT_TYPE = 65, /* retired, and skipped by every perf: our private records */
	PERF_RECORD_FINISHED_ROUND = 68,
	PERF_RECORD_ID_INDEX = 69,
	PERF_RECORD_AUXTRACE_INFO = 70,
	PERF_RECORD_AUXTRACE = 71,

	PERF_FEATURE_AUXTRACE = 18,
	PERF_AUXTRACE_INTEL_PT = 1,
};

struct perf_file_section {
	uint64_t offset;
	uint64_t size;
};

struct perf_pipe_header {
	uint64_t magic;
	uint64_t size; /* of this header, which tells the two layouts apart */
};

struct perf_file_header {
	uint64_t magic;
	uint64_t size;
	uint64_t attr_size; /* of one entry in `attrs`: a perf_event_attr, then a perf_file_section of its ids */
	struct perf_file_section attrs;
	struct perf_file_section data;
	struct perf_file_section event_types;
	uint64_t features[4]; /* for each set bit, a perf_file_section follows the data */
};

/* The words that follow a perf_record_auxtrace_info. The *_BIT ones are masks for perf_event_attr.config. */
enum perf_pt_info_word {
	PERF_PT_PMU_TYPE,
	PERF_PT_TIME_SHIFT,
	PERF_PT_TIME_MULT,
	PERF_PT_TIME_ZERO,
	PERF_PT_CAP_USER_TIME_ZERO,
	PERF_PT_TSC_BIT,
	PERF_PT_NORETCOMP_BIT,
	PERF_PT_HAVE_SCHED_SWITCH, /* 0 none, 1 tracepoint, 2 SWITCH, 3 SWITCH_CPU_WIDE */
	PERF_PT_SNAPSHOT_MODE,
	PERF_PT_PER_CPU_MMAPS,
	PERF_PT_MTC_BIT,
	PERF_PT_MTC_FREQ_BITS,
	PERF_PT_TSC_CTC_N,
	PERF_PT_TSC_CTC_D,
	PERF_PT_CYC_BIT,
	PERF_PT_MAX_NONTURBO_RATIO,
	PERF_PT_FILTER_STR_LEN, /* the text follows, padded to 8, and then the event_trace capability */
	PERF_PT_INFO_WORDS
};

/* An ID_INDEX record is a header, a 64-bit count, and these. */
struct perf_id_index_entry {
	uint64_t id, ring;
	int64_t cpu, tid;
};

struct perf_record_auxtrace_info {
	struct perf_event_header header;
	uint32_t type;
	uint32_t reserved;
};

/* `size` bytes follow, outside header.size. */
struct perf_record_auxtrace {
	struct perf_event_header header;
	uint64_t size;      /* with the padding */
	uint64_t offset;    /* of the first byte, in all that the ring ever held; padding does not count */
	uint64_t reference; /* a TSC from just after the last byte */
	uint32_t idx;       /* the ring */
	int32_t tid;
	int32_t cpu;
	uint32_t padding; /* perf leaves 0; we count the zeroes at the end that are not trace */
};

/* A name follows each of these two, NUL-terminated and padded to 8. All three end in a sample id. */
struct perf_record_mmap2 {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t start, length, file_offset;
	uint32_t major, minor; /* these 24 bytes hold a build id under PERF_RECORD_MISC_MMAP_BUILD_ID; never in ours */
	uint64_t inode, inode_generation;
	uint32_t prot, flags;
};

struct perf_record_comm {
	struct perf_event_header header;
	uint32_t pid, tid;
};

struct perf_record_task { /* FORK and EXIT */
	struct perf_event_header header;
	uint32_t pid, ppid, tid, ptid;
	uint64_t time;
};

/* Every event that we record has this sample_type and sample_id_all, so its records end in a trace_sample_id. */
#define TRACE_SAMPLE_TYPE \
	(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

struct trace_sample_id {
	uint32_t pid, tid;
	uint64_t time;
	uint32_t cpu, reserved;
	uint64_t id;
};

/* ---- Private records ---- */

#define TRACE_RECORD_MAGIC 0x21647470U /* "ptd!" */

enum {
	TRACE_VERSION_MAJOR = 1, /* a reader refuses a major version that it does not know */
	TRACE_VERSION_MINOR = 1, /* a new minor version only adds kinds, fields, keys and enum values */

	TRACE_RECORD_MAX = 65528,
	TRACE_BUILD_ID_MAX = 32,
	TRACE_RANGE_MAX = 60 * 1024, /* unpacked bytes in one IMAGE_RANGE, and bytes in one JIT record */
};

/*
 * Followed by a body, a tail, and zeroes up to a multiple of 8. Bodies grow at their end: a reader ignores what it
 * does not know and takes what is missing as zero. It skips unknown kinds. Text in a tail is NUL-terminated bytes in
 * no particular encoding. Times are nanoseconds on the sideband's clock, and 0 when unknown.
 */
struct trace_record {
	struct perf_event_header header; /* of type PERF_RECORD_HEADER_EVENT_TYPE */
	uint32_t magic;
	uint16_t kind;
	uint16_t body_size; /* a multiple of 8 */
	uint32_t tail_size;
	uint32_t reserved;
};

enum trace_record_kind {
	TRACE_RECORD_INFO = 1,
	TRACE_RECORD_CHECKSUM = 2,
	TRACE_RECORD_END = 3, /* no body. Only its checksum follows. A trace with INFO but no END was cut short. */
	TRACE_RECORD_IMAGE = 4,
	TRACE_RECORD_IMAGE_RANGE = 5,
	TRACE_RECORD_IMAGE_NAME = 6,
	TRACE_RECORD_IMAGE_LINK = 7,
	TRACE_RECORD_JIT = 8,
	TRACE_RECORD_FILTER = 9,
	TRACE_RECORD_LOSS = 10,
	TRACE_RECORD_TRIGGER = 11,
	TRACE_RECORD_EXIT = 12,
	TRACE_RECORD_UNTRACED = 13,
	TRACE_RECORD_PLACEMENT = 14,
	TRACE_RECORD_TOPDOWN = 15,
};

enum trace_info_flag {
	TRACE_INFO_SNAPSHOT = 1 << 0, /* the mode; full without it */
	TRACE_INFO_SLOWED = 1 << 1,   /* times are those of a run that the source slowed down */
};

/*
 * The first private record, unless `ptdecode --pack` has put its own before it. Its tail is a list of "key=value"
 * texts. Keys: source, event (in perf's spelling), filter (as typed), session, unit, host, kernel, recorder (its
 * version), and arg, once for each word of the command.
 */
struct trace_record_info {
	uint16_t major, minor;
	uint32_t flags;
	uint64_t start_realtime; /* when recording began: nanoseconds since 1970 */
	uint64_t start_time;     /* the same moment on the sideband's clock */
	uint16_t cpu_family;     /* of the CPU that made the packets; 0 when software did, so no errata apply */
	uint8_t cpu_model;
	uint8_t cpu_stepping;
	int32_t pid; /* the first process, or 0 */
};

/*
 * CRC32C of the `size` bytes before this record, trace bytes and padding included. They reach back to the end of the
 * previous checksum record or, for the first, to the end of the pipe header or the start of the data section. One
 * follows every AUXTRACE record, so damage costs one piece, and a search for the magic finds the way back in.
 */
struct trace_record_checksum {
	uint64_t size;
	uint32_t crc32c;
	uint32_t events_crc32c; /* of the perf_event_attrs in the file layout's header, in turn; else 0 */
};

enum trace_image_flag {
	TRACE_IMAGE_HAS_DWARF = 1 << 0,
	TRACE_IMAGE_DWARF_LEFT_OUT = 1 << 1, /* the file has some, but it was over the limit */
	TRACE_IMAGE_OVERWRITTEN = 1 << 2,    /* it changed before it could be read: what is at its path is other code */
};

/* A file's contents. Its ranges follow; laid over `file_size` zeroes they make an ELF file without program data. */
struct trace_record_image {
	uint64_t image_id; /* means nothing outside this trace */
	uint64_t file_size;
	uint32_t flags;
	uint32_t build_id_size;
	uint8_t build_id[TRACE_BUILD_ID_MAX];
};

/* The tail is one zstd frame that unpacks to `size` bytes. An image's ranges ascend and do not overlap. */
struct trace_record_image_range {
	uint64_t image_id;
	uint64_t file_offset;
	uint64_t size;
	uint32_t crc32c; /* of the unpacked bytes; 0 when it is not given */
	uint32_t reserved;
};

/*
 * Says that MMAP2 records with this inode and with the path in the tail map this image, whose IMAGE or IMAGE_LINK
 * came before. An inode of 0 matches any. One image may have many names. The vdso's is "[vdso]".
 */
struct trace_record_image_name {
	uint64_t image_id;
	uint64_t inode;
};

/*
 * Stands for an IMAGE and its ranges that several traces share. The body is a trace_record_image. The tail is the
 * path, relative to the trace's folder, of a file that holds just those records (under any image_id), with no header.
 */

/* From `time` on, the process has the tail's bytes at `address`, in place of whatever was there. */
struct trace_record_jit {
	uint64_t time;
	uint64_t address;
	int32_t pid;
	uint32_t reserved;
};

enum trace_filter_kind { /* as in IA32_RTIT_CTL */
	TRACE_FILTER_UNUSED = 0,
	TRACE_FILTER_ONLY = 1,
	TRACE_FILTER_STOP = 2,
};

/* From `time` on, address range `index` of the process (of all, when `pid` is 0) is this. */
struct trace_record_filter {
	uint64_t time;
	uint64_t first, last; /* virtual addresses, inclusive */
	int32_t pid;
	uint16_t index;
	uint16_t kind;
};

enum trace_loss_cause {
	TRACE_LOSS_OVERWRITTEN = 1, /* a snapshot of a wrapped ring starts here */
	TRACE_LOSS_RING_FULL = 2,
	TRACE_LOSS_TRACING_OFF = 3,
	TRACE_LOSS_PARTIAL = 4,
	TRACE_LOSS_SLOW_READER = 5,
	TRACE_LOSS_SIDEBAND = 6, /* sideband records were lost, not trace: `ring` means nothing */
	TRACE_LOSS_NO_RING = 7,  /* the thread got no ring: `ring` is one that no trace ever comes from */
};

/*
 * The ring's next AUXTRACE record, if any, does not continue its last. A loss whose `position` lies inside the next
 * record breaks the trace at that byte instead. Losses of one ring come in order of position. The `time` of a
 * TRACE_LOSS_OVERWRITTEN says since when the sideband is whole: the ring's older trace is not to be decoded.
 */
struct trace_record_loss {
	uint32_t ring; /* with `tid` and `cpu`, as in its AUXTRACE records */
	int32_t tid;
	int32_t cpu;
	uint32_t cause;
	uint64_t position; /* of the first byte after the loss, counted as perf_record_auxtrace.offset is */
	uint64_t time;
	uint64_t bytes;    /* 0 when unknown */
	uint64_t duration; /* likewise */
};

enum trace_trigger_kind {
	TRACE_TRIGGER_REQUEST = 1, /* somebody asked for a snapshot */
	TRACE_TRIGGER_CRASH = 2,
	TRACE_TRIGGER_FAIL = 3,
	TRACE_TRIGGER_EXIT = 4,
	TRACE_TRIGGER_CALL = 5,
	TRACE_TRIGGER_SLOW = 6,
	TRACE_TRIGGER_TIMEOUT = 7,
};

enum trace_trigger_flag {
	TRACE_TRIGGER_HAS_IP = 1 << 0,
	TRACE_TRIGGER_HAS_ADDRESS = 1 << 1,
	TRACE_TRIGGER_HAS_CODE = 1 << 2,
};

/* A fault that went to a handler. Only the flow shows whether that handler came back. */
struct trace_handled_fault {
	uint64_t ip;
	uint64_t address; /* when `code` is above 0 and not SI_KERNEL */
	int32_t tid;      /* 0 for none */
	int32_t signal, code;
	int32_t sender;
};

/*
 * Why a snapshot was taken. A full-mode trace has one for each crash and each call or slow trigger that fired. For a
 * crash the fields describe the fault, which may be earlier than the exit. A crash with no signal is an exit that may
 * have been one, as a Go program's with code 2. The tail is the trigger as typed.
 */
struct trace_record_trigger {
	uint64_t time;
	uint32_t kind;
	uint32_t flags;
	int32_t pid, tid; /* 0 when unknown */
	int32_t signal, code;
	uint64_t ip;
	uint64_t address;
	uint64_t duration; /* of the slow call */
	int32_t sender;    /* the pid that sent the signal; 0 when none did, or it is unknown */
	uint32_t reserved;
	struct trace_handled_fault handled; /* the process's last before the crash */
};

/* How a process ended. */
struct trace_record_exit {
	uint64_t time;
	int32_t pid;
	int32_t status; /* as wait() gives it */
};

/* A program that ran without being traced. The tail is its path, then the reason. */
struct trace_record_untraced {
	uint64_t time;
	int32_t pid;
	uint32_t reserved;
};

/*
 * Code that `ptdecode --pack` was given an address for. It is there in every process at all times, and hides what the
 * sideband maps. The tail is the path in its IMAGE_NAME. All of --pack's records lie ahead of the recording's own.
 */
struct trace_record_placement {
	uint64_t address;
	uint64_t size;
	uint64_t file_offset;
	uint64_t inode; /* as in the IMAGE_NAME */
};

enum {
	TRACE_TOPDOWN_CAUSES = 4
};

/* Where the pipeline slots of one kind of core went in user mode, since the session began. The tail names its PMU. */
struct trace_record_topdown {
	uint32_t level; /* `parts` are counted from 2 on */
	uint32_t reserved;
	uint64_t slots;                        /* 0 on a core that does not count them */
	uint64_t causes[TRACE_TOPDOWN_CAUSES]; /* retiring, bad speculation, front-end bound, back-end bound */
	uint64_t parts[TRACE_TOPDOWN_CAUSES];  /* of those: heavy operations, mispredicts, fetch latency, memory */
};
