/* SPDX-License-Identifier: MIT */
#include "ptd/source/kernel/watch.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "libptbuf/event.h"
#include "ptd/source/kernel/kcore.h"
#include "ptd/source/kernel/modules.h"
#include "ptd/source/kernel/text_image.h"
#include "ptd/source/percpu/sideband.h"

enum {
	RING_BYTES = KERNEL_WATCH_LOCKED_BYTES - RING_PAGE_BYTES,
	LARGEST_RECORD = RING_PAGE_BYTES + 256, /* the TEXT_POKE of a new trampoline */
	MODULE_SCAN_INTERVAL_US = 1000 * 1000,
	LARGEST_BPF_PROGRAM = MIB,
	FILLER_BYTES = 64, /* so many INT3s or zeroes lie between programs, not in one */
	INT3 = 0xcc,
};

/* A name follows. Both records end in a sample id. */
struct ksymbol_record {
	struct perf_event_header header;
	uint64_t address;
	uint32_t size;
	uint16_t type, flags;
};

struct text_poke_record {
	struct perf_event_header header;
	uint64_t address;
	uint16_t old_size, new_size;
	uint8_t bytes[]; /* the old, then the new */
};

struct change_ring {
	int fd;
	struct ptbuf_ring *ring;
	sd_event_source *wakeup;
};

struct kernel_watch {
	struct percpu *percpu;
	struct kcore kcore;
	VEC(struct change_ring) rings;
	sd_event_source *timer;

	/* Read from the rings, and not yet handed over. */
	struct trace_records pending;
	VEC(struct sideband_entry) order; /* by time */
	size_t delivered;                 /* of `order`, while deliver() runs */

	uint64_t complete_until;
	bool lost_records;  /* so the code must be copied again */
	bool owes_snapshot; /* a report of a loss */

	struct kernel_modules modules;
	uint64_t scanned_at; /* a module that is not among them had not been loaded then */
};

static uint64_t now(const struct kernel_watch *watch)
{
	return watch->percpu->source.type->now(&watch->percpu->source);
}

static const struct perf_event_header *pending_record(const struct kernel_watch *watch, size_t index)
{
	return (const void *)(watch->pending.bytes.items + watch->order.items[index].offset);
}

/* PERF_RECORD_LOST comes only with the next record, so a ring that was nearly full counts as a loss too. */
static void read_rings(struct kernel_watch *watch)
{
	size_t known = watch->order.count;
	VEC_FOREACH(cpu, &watch->rings) {
		size_t size = 0;
		for (const struct perf_event_header *record; ptbuf_ring_next_record(cpu->ring, &record, NULL) > 0;) {
			struct sideband_entry entry = { sideband_id(record)->time, watch->pending.bytes.count };
			size += record->size;
			watch->lost_records |= record->type == PERF_RECORD_LOST ||
					       trace_records_add(&watch->pending, record) < 0 ||
					       !VEC_PUSH(&watch->order, entry);
		}
		watch->lost_records |= size + LARGEST_RECORD > RING_BYTES;
	}
	if (watch->order.count > known)
		qsort(watch->order.items + watch->delivered, watch->order.count - watch->delivered,
		      sizeof(*watch->order.items), sideband_compare_entries);
}

static void report_loss(struct kernel_watch *watch, uint64_t time)
{
	if (watch->percpu->mode == PTBUF_MODE_FULL)
		sideband_report_loss(watch->percpu, time);
	else
		watch->owes_snapshot = true;
}

/* Puts back the bytes that a patch replaced. False if the record says that the code has been freed. */
static bool undo(const struct perf_event_header *record, uint64_t start, uint8_t *code, size_t size)
{
	const struct ksymbol_record *symbol = (const void *)record;
	const struct text_poke_record *poke = (const void *)record;
	if (record->type == PERF_RECORD_KSYMBOL)
		return !(symbol->flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER) || symbol->address != start;
	for (size_t i = 0; record->type == PERF_RECORD_TEXT_POKE && i < poke->old_size; i++)
		if (poke->address + i - start < size)
			code[poke->address + i - start] = poke->bytes[i];
	return true;
}

/* The code as it was at `time`, since when no record has been handed over. NULL if it cannot be had. */
static uint8_t *copy_code(struct kernel_watch *watch, uint64_t start, size_t size, uint64_t time)
{
	AUTO(freep) uint8_t *code = malloc(size);
	if (!code || !kcore_read(&watch->kcore, start, code, size))
		return NULL;
	read_rings(watch);
	for (size_t i = watch->order.count; i-- > watch->delivered && watch->order.items[i].time > time;)
		if (!undo(pending_record(watch, i), start, code, size))
			return NULL;
	return TAKE(code);
}

static void report_mapping(struct kernel_watch *watch, const struct kallsyms *symbols, const char *name,
			   struct perf_record_mmap2 mapping, uint64_t time)
{
	AUTO(freep) uint8_t *code = copy_code(watch, mapping.start, mapping.length, time);
	AUTO(closep) int fd = code ? text_image_make(mapping.start, code, mapping.length, symbols) : -1;
	AUTO(trace_records_free) struct trace_records records = { 0 };
	struct stat status = { 0 };

	if (fd >= 0)
		fstat(fd, &status);
	else if (watch->kcore.fd >= 0)
		sink_notice(watch->percpu->sink, "%s is not embedded: its code could not be copied", name);
	mapping.header = (struct perf_event_header){ .type = PERF_RECORD_MMAP2, .misc = PERF_RECORD_MISC_KERNEL };
	mapping.prot = PROT_READ | PROT_EXEC;
	mapping.inode = status.st_ino; /* tells apart two images of one name */
	if (trace_records_add_sideband(&records, &mapping, sizeof(mapping), name,
				       &(struct trace_sample_id){ .time = time }) == 0)
		sink_mapping(watch->percpu->sink, (const void *)records.bytes.items, MAX(fd, -1));
}

static void report_code(struct kernel_watch *watch, uint64_t start, size_t size, uint64_t time)
{
	AUTO(freep) uint8_t *code = copy_code(watch, start, size, time);
	if (code)
		sink_jit(watch->percpu->sink, &(struct trace_record_jit){ .time = time, .address = start }, code, size);
}

/* kallsyms gives no sizes. */
static size_t size_of_program(const struct kernel_watch *watch, uint64_t start, size_t most)
{
	static const uint8_t fillers[] = { INT3, 0 };
	AUTO(freep) uint8_t *code = malloc(most);
	if (!code || !kcore_read(&watch->kcore, start, code, most))
		return MIN(most, (size_t)RING_PAGE_BYTES);
	for (size_t i = 0; i < ARRAY_LENGTH(fillers); i++) {
		uint8_t filler[FILLER_BYTES];
		const uint8_t *found = memmem(code, most, memset(filler, fillers[i], sizeof(filler)), sizeof(filler));
		most = found ? MIN(most, (size_t)(found - code) + sizeof(uint64_t)) : most;
	}
	return most;
}

/* BPF programs, and the trampolines of ftrace and kprobes, that were made before their records could be had. */
static void report_made_code(struct kernel_watch *watch, const struct kallsyms *symbols, uint64_t time)
{
	VEC_FOREACH(symbol, &symbols->list) {
		bool is_bpf = strcmp(symbol->owner, "[bpf]") == 0;
		if (!is_bpf && strncmp(symbol->owner, "[__builtin__", strlen("[__builtin__")) != 0)
			continue;
		uint64_t start = symbol->address;
		size_t most =
			kallsyms_next(symbols, start, start + (is_bpf ? LARGEST_BPF_PROGRAM : RING_PAGE_BYTES)) - start;
		struct ksymbol_record record = { .header.type = PERF_RECORD_KSYMBOL,
						 .address = start,
						 .size = is_bpf ? size_of_program(watch, start, most) : most,
						 .type = is_bpf ? PERF_RECORD_KSYMBOL_TYPE_BPF
								: PERF_RECORD_KSYMBOL_TYPE_OOL };
		AUTO(trace_records_free) struct trace_records records = { 0 };
		if (trace_records_add_sideband(&records, &record, sizeof(record), symbol->name,
					       &(struct trace_sample_id){ .time = time }) == 0)
			sink_sideband(watch->percpu->sink, (const void *)records.bytes.items);
		report_code(watch, start, record.size, time);
	}
}

/* Reads `symbols` if they are empty and needed. */
static void report_new_modules(struct kernel_watch *watch, struct kallsyms *symbols)
{
	uint64_t time = TAKE_AND_SET(watch->scanned_at, now(watch));
	AUTO(modules_free) struct kernel_modules known = TAKE_AND_SET(watch->modules, modules_read());
	VEC_FOREACH(module, &watch->modules.list) {
		if (modules_have(&known, module))
			continue;
		if (!symbols->text)
			*symbols = kallsyms_read();
		uint64_t end = module_code_end(module, symbols);
		if (end == module->start)
			continue;
		/* Nothing says when the one that was here gave way. */
		if (modules_overlap(&known, module->start, end))
			report_loss(watch, time);
		report_mapping(watch, symbols, module->name,
			       (struct perf_record_mmap2){ .start = module->start,
							   .length = end - module->start,
							   .file_offset = TEXT_IMAGE_CODE_OFFSET },
			       time);
	}
}

/* As perf has it: the name ends in a symbol, and the offset is that symbol's address. */
static bool report_everything(struct kernel_watch *watch, uint64_t time)
{
	AUTO(kallsyms_free) struct kallsyms symbols = kallsyms_read();
	uint64_t start = kallsyms_address(&symbols, "_text"), end = kallsyms_address(&symbols, "_etext");
	if (!start || end <= start)
		return false;
	report_mapping(watch, &symbols, "[kernel.kallsyms]_text",
		       (struct perf_record_mmap2){ .start = start, .length = end - start, .file_offset = start }, time);
	modules_free(&watch->modules);
	watch->scanned_at = time;
	report_new_modules(watch, &symbols);
	report_made_code(watch, &symbols, time);
	return true;
}

static void deliver(struct kernel_watch *watch)
{
	while (watch->delivered < watch->order.count) {
		size_t i = watch->delivered++;
		const struct perf_event_header *record = pending_record(watch, i);
		const struct ksymbol_record *symbol = (const void *)record;
		sink_sideband(watch->percpu->sink, record);
		if (record->type == PERF_RECORD_KSYMBOL && !(symbol->flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER))
			report_code(watch, symbol->address, symbol->size, watch->order.items[i].time);
	}
	watch->delivered = watch->order.count = watch->pending.bytes.count = 0;
}

/* A patch may be to a module that is new. */
static void report_changes(struct kernel_watch *watch)
{
	AUTO(kallsyms_free) struct kallsyms symbols = { 0 };
	report_new_modules(watch, &symbols);
	deliver(watch);
}

void kernel_watch_drain(struct kernel_watch *watch)
{
	if (!watch)
		return;
	read_rings(watch);
	if (watch->order.count)
		report_changes(watch);
}

/* Turning ftrace on overflows the rings many times over, so the code is not copied again at each drain. */
void kernel_watch_catch_up(struct kernel_watch *watch)
{
	if (!watch)
		return;
	read_rings(watch);
	report_changes(watch);
	uint64_t since = TAKE_AND_SET(watch->complete_until, now(watch));
	if (!TAKE_AND_SET(watch->lost_records, false))
		return;
	report_loss(watch, since);
	report_everything(watch, watch->complete_until);
	deliver(watch);
}

bool kernel_watch_snapshot(struct kernel_watch *watch)
{
	kernel_watch_catch_up(watch);
	if (!watch || !TAKE_AND_SET(watch->owes_snapshot, false))
		return false;
	sideband_report_loss(watch->percpu, now(watch));
	return true;
}

static int on_wakeup(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events, void *context)
{
	kernel_watch_drain(context);
	return 0;
}

static int on_timer(sd_event_source *timer, UNUSED uint64_t time, void *context)
{
	kernel_watch_catch_up(context);
	sd_event_source_set_time_relative(timer, MODULE_SCAN_INTERVAL_US);
	return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

/* A change is recorded on the CPU that makes it, whoever runs there. A BPF program must be copied while it lives. */
static int open_ring(struct kernel_watch *watch, int number, struct ptbuf_error *error)
{
	struct perf_event_attr attr = sideband_dummy_attr();
	attr.ksymbol = attr.text_poke = attr.watermark = 1;
	attr.wakeup_watermark = 1;
	attr.disabled = 0;
	struct change_ring cpu = { .fd = event_syscall(&attr, PTBUF_SCOPE_CPU, -1, number) };
	if (cpu.fd == -EINVAL)
		return FAIL(error, cpu.fd, "that takes Linux 5.9");
	if (cpu.fd < 0)
		return event_explain(&watch->percpu->host, &attr, PTBUF_SCOPE_CPU, cpu.fd, error);

	struct ptbuf_ring_options options = { .size = sizeof(options), .data_bytes = RING_BYTES };
	int r = VEC_RESERVE(&watch->rings, 1) ? ptbuf_ring_map(cpu.fd, &options, &cpu.ring, error)
					      : FAIL_NO_MEMORY(error);
	if (r < 0) {
		close(cpu.fd);
		return r;
	}
	r = sd_event_add_io(watch->percpu->loop, &cpu.wakeup, cpu.fd, EPOLLIN, on_wakeup, watch);
	watch->rings.items[watch->rings.count++] = cpu;
	return r < 0 ? FAIL(error, r, "cannot watch CPU %d: %s", number, strerror(-r)) : 0;
}

struct kernel_watch *kernel_watch_new(struct percpu *percpu)
{
	struct kernel_watch *watch = calloc(1, sizeof(*watch));
	struct ptbuf_error error;
	if (!watch)
		return NULL;
	watch->percpu = percpu;

	int r = 0;
	VEC_FOREACH(rings, &percpu->cpus)
		if (r >= 0)
			r = open_ring(watch, rings->cpu, &error);
	if (r < 0)
		sink_notice(percpu->sink, "changes to the kernel's code are not recorded: %s", error.message);
	r = kcore_open(&watch->kcore);
	if (!report_everything(watch, 0)) {
		sink_notice(percpu->sink, "/proc/kallsyms hides the kernel's address, so decoding will need it given: "
					  "--elf vmlinux:ADDRESS");
		kernel_watch_free(watch);
		return NULL;
	}
	if (r < 0)
		sink_notice(percpu->sink, "the kernel's code is not embedded, since /proc/kcore cannot be read: %s",
			    strerror(-r));
	deliver(watch);
	sd_event_add_time_relative(percpu->loop, &watch->timer, CLOCK_MONOTONIC, MODULE_SCAN_INTERVAL_US, 0, on_timer,
				   watch);
	return watch;
}

void kernel_watch_free(struct kernel_watch *watch)
{
	if (!watch)
		return;
	VEC_FOREACH(cpu, &watch->rings) {
		sd_event_source_disable_unref(cpu->wakeup);
		ptbuf_ring_close(cpu->ring);
		close(cpu->fd);
	}
	VEC_FREE(&watch->rings);
	sd_event_source_disable_unref(watch->timer);
	kcore_close(&watch->kcore);
	trace_records_free(&watch->pending);
	VEC_FREE(&watch->order);
	modules_free(&watch->modules);
	free(watch);
}
