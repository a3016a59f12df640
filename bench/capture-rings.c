/* SPDX-License-Identifier: MIT */
/*
 * Runs the hw source's drain on 128 rings that are fed faster than their reader takes them. bench/capture runs it.
 *
 * The rings are memfds, and time goes in steps of a millisecond. The linker leads ioctl() and read(), the only system
 * calls that a drain makes on an event, to stand-ins that count them and restart a ring as the kernel would.
 */
#include <err.h>
#include <string.h>
#include <sys/ioctl.h>

#include "libptbuf/event_state.h"
#include "ptd/source/hw/events.h"
#include "ptd/source/hw/full.h"
#include "ptd/source/hw/hw.h"
#include "ptd/source/percpu/sideband.h"

enum {
	CPUS = 128,
	STEPS = 3000,
	FED_PER_STEP = 300 * 1000,
	READ_PER_STEP = 2000 * 1000,
	RECORD_RING_BYTES = 64 * KIB,
	TAKING_TURNS = 2, /* threads on each CPU; the others sleep */
	FIRST_FD = 1 << 24,
	FDS_PER_CPU = 1 << 12,
	GREATEST_RATIO = 2,
};

struct machine {
	struct hw hw;
	int threads;
	bool is_stopped[CPUS];
	int64_t reader_room;
	uint64_t taken[CPUS], drains, system_calls;
};

static struct machine *machine;

/* A thread's switch event has an even descriptor, and its PT event the next. Each is also the event's id. */
static int switches_fd(int cpu, int thread)
{
	return FIRST_FD + cpu * FDS_PER_CPU + 2 * thread;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses these names */
int __real_ioctl(int fd, unsigned long request, void *argument);
int __wrap_ioctl(int fd, unsigned long request, void *argument);
ssize_t __real_read(int fd, void *buffer, size_t size);
ssize_t __wrap_read(int fd, void *buffer, size_t size);

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	if (fd < FIRST_FD)
		return __real_ioctl(fd, request, argument);
	machine->system_calls++;
	if (request == PERF_EVENT_IOC_ID)
		*(uint64_t *)argument = fd;
	else if (request == PERF_EVENT_IOC_ENABLE)
		machine->is_stopped[(fd - FIRST_FD) / FDS_PER_CPU] = false;
	return 0;
}

ssize_t __wrap_read(int fd, void *buffer, size_t size)
{
	if (fd < FIRST_FD)
		return __real_read(fd, buffer, size);
	machine->system_calls++;
	memset(buffer, 0, size);
	return size;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool take_trace(UNUSED void *context, const struct trace_piece *piece)
{
	if (machine->reader_room <= 0)
		return false;
	machine->reader_room -= trace_piece_size(piece);
	machine->taken[piece->cpu] += trace_piece_size(piece);
	machine->drains++;
	return true;
}

static void ignore_sideband(UNUSED void *context, UNUSED const struct perf_event_header *record)
{
}

static void ignore_loss(UNUSED void *context, UNUSED const struct trace_record_loss *loss)
{
}

static void ignore_round(UNUSED void *context)
{
}

static void fail_with(UNUSED void *context, const char *text)
{
	errx(1, "%s", text);
}

static void observe(struct percpu *percpu, const struct perf_event_header *record)
{
	full_note_switch(&hw_of(percpu)->cpus.items[sideband_id(record)->cpu], record);
}

static struct ptbuf_ring *make_ring(uint64_t aux_bytes)
{
	struct ptbuf_ring_options options = { .size = sizeof(options),
					      .data_bytes = RECORD_RING_BYTES,
					      .aux_bytes = aux_bytes };
	struct ptbuf_error error;
	struct ptbuf_ring *ring;
	AUTO(closep) int memfd = -1;
	if (ptbuf_ring_create(&options, &ring, &memfd, &error) < 0)
		errx(1, "%s", error.message);
	return ring;
}

static void add_cpu(struct cpu_rings *rings)
{
	struct hw_cpu cpu = { .hw = &machine->hw, .rings = rings, .number = rings->cpu };
	cpu.event = calloc(1, sizeof(*cpu.event));
	if (!cpu.event)
		err(1, "cannot make an event");
	cpu.event->attr.aux_watermark = EVENT_DEFAULT_AUX_BYTES / EVENT_WAKEUPS_PER_RING;
	cpu.event->ring = make_ring(EVENT_DEFAULT_AUX_BYTES);
	cpu.event->enabled = true;
	rings->mapped[RING_SWITCHES] = make_ring(0);
	for (int thread = 0; thread < machine->threads; thread++) {
		int fd = switches_fd(cpu.number, thread);
		if (!VEC_PUSH(&cpu.event->fds, fd + 1) ||
		    !running_sets_add(&cpu.running, &(struct event_set){ .fds = { -1, fd, fd + 1 } }))
			err(1, "cannot add a thread");
	}
	machine->hw.cpus.items[machine->hw.cpus.count++] = cpu;
	event_set_start_handler(cpu.event, NULL, VEC_LAST(&machine->hw.cpus));
	event_set_restart_handler(cpu.event, full_switch_recent);
}

static void write_record(struct ptbuf_ring *ring, const struct perf_event_header *record)
{
	struct perf_event_mmap_page *page = ptbuf_ring_control_page(ring);
	uint8_t *data = (uint8_t *)page + page->data_offset;
	size_t offset = page->data_head % page->data_size, first = MIN(record->size, page->data_size - offset);
	memcpy(data + offset, record, first);
	memcpy(data, (const uint8_t *)record + first, record->size - first);
	page->data_head += record->size;
}

static void feed(struct hw_cpu *cpu, int step)
{
	int thread = (cpu->number * TAKING_TURNS + step % TAKING_TURNS) % machine->threads;
	struct {
		struct perf_event_header header;
		struct trace_sample_id id;
	} switch_in = { { PERF_RECORD_SWITCH, 0, sizeof(switch_in) },
			{ .pid = 1,
			  .tid = 1 + thread,
			  .time = step,
			  .cpu = cpu->number,
			  .id = switches_fd(cpu->number, thread) } };
	write_record(cpu->rings->mapped[RING_SWITCHES], &switch_in.header);
	if (machine->is_stopped[cpu->number])
		return;

	struct perf_event_mmap_page *page = ptbuf_ring_control_page(cpu->event->ring);
	uint64_t room = EVENT_DEFAULT_AUX_BYTES - (page->aux_head - page->aux_tail);
	machine->is_stopped[cpu->number] = room <= FED_PER_STEP;
	struct {
		struct perf_event_header header;
		uint64_t offset, size, flags;
	} aux = { { PERF_RECORD_AUX, 0, sizeof(aux) },
		  page->aux_head,
		  MIN(room, (uint64_t)FED_PER_STEP),
		  machine->is_stopped[cpu->number] ? PERF_AUX_FLAG_TRUNCATED : 0 };
	write_record(cpu->event->ring, &aux.header);
	page->aux_head += aux.size;
}

static void build_machine(sd_event *loop)
{
	static const struct sink_ops sink_ops = { .sideband = ignore_sideband,
						  .trace = take_trace,
						  .loss = ignore_loss,
						  .round = ignore_round,
						  .notice = fail_with };
	static const struct sink sink = { &sink_ops, NULL };
	static const struct percpu_ops ops = { .queue_sideband = events_queue_sideband, .observe = observe };
	static const struct source_request request = { .scope = SOURCE_SCOPE_PROCESSES };
	struct hw *hw = &machine->hw;
	struct ptbuf_error error;

	hw->percpu = percpu_for_request(&hw_source, &ops, &sink, loop, &request);
	hw->percpu.sizes = (struct ring_sizes){ .tasks = RECORD_RING_BYTES, .switches = RECORD_RING_BYTES };
	for (int cpu = 0; cpu < CPUS; cpu++)
		CPU_SET(cpu, &hw->percpu.host.online_cpus);
	if (pmu_emulate(NULL, 0, &hw->pmu, &error) < 0 || percpu_add_cpus(&hw->percpu, &error) < 0)
		errx(1, "%s", error.message);
	if (!VEC_RESERVE(&hw->cpus, CPUS))
		err(1, "cannot list the CPUs");
	VEC_FOREACH(rings, &hw->percpu.cpus)
		add_cpu(rings);
}

/* Prints a line, and returns the system calls for each drain. */
static double measure(struct machine *fresh, bool *is_fair)
{
	sd_event *loop;
	if (sd_event_new(&loop) < 0)
		errx(1, "cannot make an event loop");
	machine = fresh;
	build_machine(loop);
	machine->system_calls = 0;
	for (int step = 0; step < STEPS; step++) {
		VEC_FOREACH(cpu, &machine->hw.cpus)
			feed(cpu, step);
		machine->reader_room += READ_PER_STEP;
		sideband_drain(&machine->hw.percpu);
		full_catch_up(&machine->hw);
	}

	uint64_t least = UINT64_MAX, most = 0, total = 0;
	for (int cpu = 0; cpu < CPUS; cpu++) {
		least = MIN(least, machine->taken[cpu]);
		most = MAX(most, machine->taken[cpu]);
		total += machine->taken[cpu];
	}
	double calls = (double)machine->system_calls / (double)machine->drains;
	printf("%5d threads   a ring's share %.2f%% to %.2f%%   %.2f system calls for each drain\n", machine->threads,
	       100.0 * (double)least / (double)total, 100.0 * (double)most / (double)total, calls);
	*is_fair &= least && most <= GREATEST_RATIO * least;
	return calls;
}

int main(void)
{
	static struct machine few = { .threads = 10 }, many = { .threads = 1000 };
	bool is_fair = true;
	printf("%d rings fed %d MB/s each, into a reader of %d MB/s, for %d simulated ms\n", CPUS, FED_PER_STEP / 1000,
	       READ_PER_STEP / 1000, STEPS);
	double calls = measure(&few, &is_fair);
	bool grows = measure(&many, &is_fair) > calls;
	printf("the targets are shares within %d times of each other, and no more calls with more threads\n",
	       GREATEST_RATIO);
	return !is_fair || grows;
}
