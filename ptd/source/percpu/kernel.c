/* SPDX-License-Identifier: MIT */
#include "ptd/source/percpu/kernel.h"

#include <string.h>
#include <sys/mman.h>

/* "ADDRESS TYPE NAME", in order of address. A reader without CAP_SYSLOG may be shown zeroes. */
static bool find_text(uint64_t *ret_start, uint64_t *ret_end)
{
	AUTO(fclosep) FILE *symbols = fopen("/proc/kallsyms", "re");
	AUTO(freep) char *line = NULL;
	size_t capacity = 0;
	*ret_start = *ret_end = 0;
	while (symbols && !*ret_end && getline(&line, &capacity, symbols) > 0) {
		const char *name = strrchr(line, ' ') ?: "";
		if (strcmp(name, " _text\n") == 0)
			*ret_start = strtoull(line, NULL, 16);
		else if (strcmp(name, " _etext\n") == 0)
			*ret_end = strtoull(line, NULL, 16);
	}
	return *ret_start && *ret_start < *ret_end;
}

void kernel_report_text(struct percpu *percpu)
{
	uint64_t start, end;
	if (!find_text(&start, &end)) {
		sink_notice(percpu->sink, "/proc/kallsyms hides the kernel's address, so decoding will need it given: "
					  "--elf vmlinux:ADDRESS");
		return;
	}

	/* As perf has it: the name ends in a symbol, and the offset is that symbol's address. */
	struct perf_record_mmap2 mapping = { .header = { .type = PERF_RECORD_MMAP2, .misc = PERF_RECORD_MISC_KERNEL },
					     .start = start,
					     .length = end - start,
					     .file_offset = start,
					     .prot = PROT_READ | PROT_EXEC };
	AUTO(trace_records_free) struct trace_records records = { 0 };
	if (trace_records_add_sideband(&records, &mapping, sizeof(mapping), "[kernel.kallsyms]_text",
				       &(struct trace_sample_id){ 0 }) == 0)
		sink_sideband(percpu->sink, (const void *)records.bytes.items);
}
