/* SPDX-License-Identifier: MIT */
/*
 * libipt-times TRACE PROGRAM ADDRESS: prints libipt's own TSC estimate at each visit of ADDRESS, in the first piece of
 * a trace of a static program that is linked at the usual address.
 */
#include <fcntl.h>
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tracefile/format.h"

enum {
	PROGRAM_BASE = 0x400000,
	MTC_PERIOD_SHIFT = 14,
};

static struct pt_config read_trace(const char *path)
{
	int fd = open(path, O_RDONLY);
	uint8_t *file = mmap(NULL, lseek(fd, 0, SEEK_END), PROT_READ, MAP_PRIVATE, fd, 0);
	const struct perf_file_header *header = (void *)file;
	const struct perf_event_attr *event = (void *)(file + header->attrs.offset);
	uint8_t *record = file + header->data.offset;
	const uint64_t *info = (void *)(record + sizeof(struct perf_record_auxtrace_info));
	while (((struct perf_event_header *)record)->type != PERF_RECORD_AUXTRACE)
		record += ((struct perf_event_header *)record)->size;
	struct perf_record_auxtrace *piece = (void *)record;
	return (struct pt_config){
		.size = sizeof(struct pt_config),
		.begin = (uint8_t *)(piece + 1),
		.end = (uint8_t *)(piece + 1) + piece->size,
		.cpuid_0x15_eax = info[PERF_PT_TSC_CTC_D],
		.cpuid_0x15_ebx = info[PERF_PT_TSC_CTC_N],
		.mtc_freq = (event->config & info[PERF_PT_MTC_FREQ_BITS]) >> MTC_PERIOD_SHIFT,
		.nom_freq = info[PERF_PT_MAX_NONTURBO_RATIO],
	};
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	struct pt_config config = read_trace(argv[1]);
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	pt_image_add_file(pt_insn_get_image(decoder), argv[2], 0, UINT32_MAX, NULL, PROGRAM_BASE);

	int status = pt_insn_sync_forward(decoder);
	while (status >= 0) {
		struct pt_event event;
		struct pt_insn instruction;
		uint64_t tsc;
		if (status & pts_event_pending) {
			status = pt_insn_event(decoder, &event, sizeof(event));
			continue;
		}
		pt_insn_time(decoder, &tsc, NULL, NULL);
		status = pt_insn_next(decoder, &instruction, sizeof(instruction));
		if (status >= 0 && instruction.ip == strtoull(argv[3], NULL, 16))
			printf("%llu\n", (unsigned long long)tsc);
	}
	return status != -pte_eos;
}
