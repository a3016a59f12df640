/* SPDX-License-Identifier: MIT */
/* Turns what recorded processes say into the sideband that the kernel would have made. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "ptd/source/soft/soft.h"

static const char *const obstacles[] = {
	[SOFT_PRIVILEGED] = "it is setuid or setgid, or has capabilities",
	[SOFT_NOT_X86_64] = "it is not a 64-bit x86 program",
	[SOFT_UNREADABLE] = "it cannot be read",
	[SOFT_NO_MEMORY] = "ptsoft could not map it, or got no executable memory to translate it into",
	[SOFT_DEBUGGED] = "a debugger traces it",
	[SOFT_RUNTIME_UNREACHABLE] = "it could not start ptsoft, in ptd's libexec folder",
	[SOFT_USES_GS] = "it uses the GS segment",
	[SOFT_SANDBOXED] = "it restricts its own system calls or instructions, as with seccomp",
	[SOFT_UNSUPPORTED_CODE] = "it uses far branches, 32-bit system calls, APX or the trap flag",
};

/* Where and when something happened. */
struct origin {
	struct soft_process *process;
	pid_t tid;
	uint64_t time;
};

static void send_record(struct origin origin, const void *body, size_t size, const char *name, int fd)
{
	const struct sink *sink = origin.process->soft->sink;
	struct trace_sample_id id = { .pid = origin.process->pid, .tid = origin.tid, .time = origin.time };
	AUTO(trace_records_free) struct trace_records records = {};
	if (trace_records_add_sideband(&records, body, size, name, &id) < 0)
		sink_loss(sink, &(struct trace_record_loss){ .cause = TRACE_LOSS_SIDEBAND, .time = origin.time });
	else if (fd >= 0)
		sink_mapping(sink, (const struct perf_record_mmap2 *)records.bytes.items, fd);
	else
		sink_sideband(sink, (const struct perf_event_header *)records.bytes.items);
}

static void send_task(struct origin origin, uint32_t type, pid_t parent_pid, pid_t parent_tid)
{
	struct perf_record_task task = {
		.header.type = type,
		.pid = origin.process->pid,
		.ppid = parent_pid,
		.tid = origin.tid,
		.ptid = parent_tid,
		.time = origin.time,
	};
	send_record(origin, &task, sizeof(task), NULL, -1);
}

static void send_name(struct origin origin, const char *text, uint16_t misc)
{
	char name[SOFT_NAME_SIZE] = "";
	memcpy(name, text, strnlen(text, sizeof(name) - 1));
	if (origin.tid == origin.process->pid)
		memcpy(origin.process->name, name, sizeof(name));
	struct perf_record_comm comm = { { .type = PERF_RECORD_COMM, .misc = misc }, origin.process->pid, origin.tid };
	send_record(origin, &comm, sizeof(comm), name, -1);
}

/* The first thread's EXIT is left to the end of the process. */
static void end_thread(struct origin origin, struct soft_ring *ring)
{
	origin.tid = ring->tid;
	if (origin.tid != origin.process->pid)
		send_task(origin, PERF_RECORD_EXIT, origin.process->pid, origin.process->pid);
	soft_ring_end(ring);
}

static void end_threads(struct origin origin)
{
	struct soft *soft = origin.process->soft;
	VEC_FOREACH(ring, &soft->rings)
		if ((*ring)->process == origin.process)
			end_thread(origin, *ring);
	soft_rings_drain(soft);
	origin.process->is_traced = origin.process->is_in_exec = false;
}

static void end_process(struct origin origin, int status, uint64_t blocked_signals)
{
	struct soft_process *process = origin.process;
	end_threads(origin);
	origin.tid = process->pid;
	sink_exit(process->soft->sink, &(struct process_exit){ origin.time, process->pid, status, blocked_signals });
	send_task(origin, PERF_RECORD_EXIT, process->parent_pid, process->parent_pid);
}

static void report_obstacle(const struct soft_process *process, const char *path, uint32_t obstacle)
{
	if (obstacle && obstacle < ARRAY_LENGTH(obstacles))
		sink_untraced(process->soft->sink, process->pid, path, obstacles[obstacle]);
}

static uint64_t faults_in_hand(const struct soft_process *process)
{
	uint64_t signals = 0;
	VEC_FOREACH(ring, &process->soft->rings)
		if ((*ring)->process == process)
			signals |= soft_ring_page(*ring)->faults_in_hand;
	return signals;
}

void soft_process_gone(struct soft_process *process)
{
	struct origin origin = { process, process->pid, soft_now(&process->soft->source) };
	if (process->is_in_exec && process->exec_path)
		report_obstacle(process, process->exec_path, process->exec_obstacle);
	/* The runtime catches every other signal. */
	if (process->is_traced && !process->is_in_exec)
		end_process(origin, SIGKILL, faults_in_hand(process));
	else if (!process->soft->stopped)
		end_threads(origin);
}

static void start_program(struct origin origin, const struct soft_request *request)
{
	struct soft_process *process = origin.process;
	if (request->message.version != SOFT_PROTOCOL_VERSION) {
		sink_untraced(process->soft->sink, process->pid, request->tail,
			      "ptctl and ptd are of different versions: restart ptd");
		soft_disconnect(process);
		return;
	}
	end_threads(origin);
	process->inner_pid = request->message.tid;
	process->is_traced = process->soft->has_recorded = true;
	origin.tid = process->pid;
	if (request->message.kind == SOFT_EXEC)
		send_name(origin, request->tail, PERF_RECORD_MISC_COMM_EXEC);
	else
		sink_running_process(process->soft->sink, process->pid);
}

/* A program that goes native on its way leaves a gap, where one that starts so has no trace to begin with. */
static void leave_untraced(struct origin origin, const struct soft_request *request)
{
	struct soft_process *process = origin.process;
	process->soft->has_recorded = true;
	VEC_FOREACH(ring, &process->soft->rings)
		if ((*ring)->process == process && !process->is_in_exec)
			soft_ring_note_pause(*ring, origin.time);
	end_threads(origin);
	report_obstacle(process, request->tail, request->message.obstacle);
}

static void start_child(struct origin origin, struct soft_request *request)
{
	struct soft_process *parent = origin.process;
	struct soft_process *child = soft_process_add(parent->soft, TAKE_FD(request->fd), true);
	if (!child) {
		sink_untraced(parent->soft->sink, parent->pid, parent->name,
			      "ptd could not take on one of its children");
		return;
	}
	child->inner_pid = request->message.tid;
	child->parent_pid = parent->pid;
	child->is_traced = true;
	memcpy(child->name, parent->name, sizeof(child->name));
	pid_t parent_tid = request->message.parent_tid == parent->inner_pid ? parent->pid : request->message.parent_tid;
	send_task((struct origin){ child, child->pid, origin.time }, PERF_RECORD_FORK, parent->pid, parent_tid);
	soft_acknowledge(child);
}

static void report_no_ring(struct origin origin, const char *reason)
{
	struct soft_process *process = origin.process;
	struct soft *soft = process->soft;
	if (!TAKE_AND_SET(process->lacks_rings, true))
		sink_untraced(soft->sink, process->pid, process->name, reason);
	sink_loss(soft->sink, &(struct trace_record_loss){ .ring = soft->next_ring_index++,
							   .tid = origin.tid,
							   .cpu = -1,
							   .cause = TRACE_LOSS_NO_RING,
							   .time = origin.time });
}

static void start_thread(struct origin origin, struct soft_ring *earlier)
{
	struct soft_process *process = origin.process;
	struct ptbuf_error error;
	uint64_t size = 0;
	if (earlier)
		soft_ring_end(earlier);
	AUTO(closep) int memfd = soft_ring_add(process, origin.tid, &size, &error);
	if (origin.tid != process->pid)
		send_task(origin, PERF_RECORD_FORK, process->pid, process->pid);
	if (memfd < 0)
		report_no_ring(origin, error.message);
	soft_answer(process, &size, sizeof(size), memfd);
}

static void map_file(struct origin origin, const struct soft_request *request)
{
	struct stat status = {};
	const char *name = request->message.kind == SOFT_MAP_VDSO ? "[vdso]" : "//anon";
	if (request->message.kind == SOFT_MAP_FILE) {
		if (fstat(request->fd, &status) < 0 || !S_ISREG(status.st_mode))
			return;
		/* A process with no /proc cannot name its files. */
		name = request->tail[0] == '/' ? request->tail : "/unnamed";
	}
	struct perf_record_mmap2 mapping = {
		.header = { .type = PERF_RECORD_MMAP2, .misc = PERF_RECORD_MISC_USER },
		.pid = origin.process->pid,
		.tid = origin.tid,
		.start = request->message.map.start,
		.length = request->message.map.size,
		.file_offset = request->message.map.file_offset,
		.major = major(status.st_dev),
		.minor = minor(status.st_dev),
		.inode = status.st_ino,
		.prot = PROT_READ | PROT_EXEC,
		.flags = MAP_PRIVATE,
	};
	send_record(origin, &mapping, sizeof(mapping), name, status.st_mode ? request->fd : -1);
}

/* Returns whether the process is still to be told to go on. */
static bool serve_thread(struct origin origin, const struct soft_request *request)
{
	struct soft_process *process = origin.process;
	struct soft *soft = process->soft;
	const struct soft_message *message = &request->message;
	struct soft_ring *ring = soft_ring_find(process, origin.tid);

	switch (message->kind) {
	case SOFT_THREAD_START:
		start_thread(origin, ring);
		return false;
	case SOFT_RING_UNUSED:
		if (ring)
			soft_ring_end(ring);
		report_no_ring(origin, "one of its threads had no descriptor or address space left for a ring");
		return true;
	case SOFT_THREAD_NAME:
		send_name(origin, request->tail, 0);
		return true;
	case SOFT_THREAD_END:
		if (ring)
			end_thread(origin, ring);
		soft_rings_drain(soft);
		return true;
	case SOFT_MAP_FILE:
	case SOFT_MAP_VDSO:
	case SOFT_UNMAP:
		map_file(origin, request);
		return true;
	case SOFT_MAP_CODE:
		sink_jit(soft->sink,
			 &(struct trace_record_jit){
				 .time = origin.time, .address = message->map.start, .pid = process->pid },
			 request->tail, request->tail_size);
		return true;
	case SOFT_RING_FILLING:
		soft->source.counters.wakeups++;
		soft_rings_drain(soft);
		return false;
	case SOFT_RING_FULL:
		process->waits_for_room = !soft_rings_drain(soft);
		return !process->waits_for_room;
	case SOFT_PAUSED:
		if (ring)
			soft_ring_note_pause(ring, origin.time);
		soft_rings_drain(soft);
		return true;
	case SOFT_FAULT:
		sink_fault(soft->sink,
			   &(struct process_fault){
				   .time = origin.time,
				   .pid = process->pid,
				   .tid = origin.tid,
				   .signal = message->fault.signal,
				   .code = message->fault.code,
				   .handled = message->fault.handled,
				   .ip = message->fault.ip,
				   .address = message->fault.address,
				   .blocked = message->fault.blocked_signals,
				   .sender = message->fault.sender == process->inner_pid ? process->pid
											 : message->fault.sender,
			   });
		return true;
	case SOFT_PROBE_HIT:
		if (message->probe.id < soft->settings.probe_count)
			sink_probe(soft->sink,
				   &(struct probe_hit){ origin.time, message->probe.id, process->pid, origin.tid,
							message->probe.ip, soft_nanoseconds(message->probe.ticks) });
		return true;
	default:
		soft_give_up(process, NONSENSE_REASON);
		return false;
	}
}

void soft_serve(struct soft_process *process, struct soft_request *request)
{
	struct soft *soft = process->soft;
	const struct soft_message *message = &request->message;
	struct origin origin = {
		.process = process,
		.tid = message->tid == process->inner_pid ? process->pid : message->tid,
		.time = soft_nanoseconds(message->tsc),
	};

	switch (message->kind) {
	case SOFT_EXEC:
	case SOFT_RESUME:
		start_program(origin, request);
		break;
	case SOFT_FORK:
		start_child(origin, request);
		return;
	case SOFT_UNTRACED:
		leave_untraced(origin, request);
		break;
	case SOFT_EXEC_BEGINS:
	case SOFT_EXEC_FAILED:
		process->is_in_exec = message->kind == SOFT_EXEC_BEGINS;
		process->exec_obstacle = message->obstacle;
		free(TAKE_AND_SET(process->exec_path, message->obstacle ? strdup(request->tail) : NULL));
		break;
	case SOFT_GET_SETTINGS:
		soft_answer(process, &soft->settings, sizeof(soft->settings), -1);
		return;
	case SOFT_EXIT:
		/* A child that was killed is dated when we notice, which must not be after the parent that waited for
		 * it. */
		soft_notice_deaths(soft, process->pid);
		origin.time = soft_now(&soft->source);
		end_process(origin, message->exit.status, message->exit.blocked_signals);
		break;
	default:
		if (!serve_thread(origin, request))
			return;
	}
	soft_acknowledge(process);
}
