/* SPDX-License-Identifier: MIT */
/*
 * The description of a recording as a whole. perf's file layout has it in the header, and its pipe layout in records.
 */
#include <errno.h>

#include "ptdecode/input/reader.h"
#include "ptdecode/input/setup.h"

enum {
	PERF_FEATURE_BUILD_ID = 2,
	PERF_FEATURE_HOSTNAME = 3,
	PERF_FEATURE_CPUID = 9,
	PERF_FEATURE_CMDLINE = 11,
	PERF_FEATURE_DIR_FORMAT = 24,

	PERF_MISC_BUILD_ID_SIZE = 1 << 15,
	MAX_COMMAND_WORDS = 4096,
};

int perf_read_attr(struct trace *trace, struct cursor bytes, struct cursor ids)
{
	struct perf_event_attr attr = CURSOR_READ(&bytes, struct perf_event_attr);
	if (!VEC_PUSH(&trace->events, attr))
		return -ENOMEM;
	const struct perf_event_attr *first = trace->events.items;
	trace->sample_types_differ |= attr.sample_type != first->sample_type;

	while (ids.left >= sizeof(uint64_t) && HASH_COUNT(trace->event_ids) <= LIMIT_EVENT_IDS)
		if (id_table_set(trace, &trace->event_ids, CURSOR_READ(&ids, uint64_t), trace->events.count - 1) < 0)
			return -ENOMEM;
	return 0;
}

int perf_read_build_id(struct trace *trace, struct cursor record)
{
	struct perf_build_id_record {
		struct perf_event_header header;
		int32_t pid;
		uint8_t bytes[PERF_BUILD_ID_BYTES];
		uint8_t size;
		uint8_t reserved[3];
	} body = CURSOR_READ(&record, struct perf_build_id_record);
	struct file_name *name = embedded_file_name(trace, cursor_text(&record));
	if (!name)
		return -ENOMEM;
	name->build_id.size =
		MIN(body.header.misc & PERF_MISC_BUILD_ID_SIZE ? body.size : UINT8_MAX, sizeof(body.bytes));
	memcpy(name->build_id.bytes, body.bytes, name->build_id.size);
	return 0;
}

static const char *read_string(struct cursor *bytes)
{
	struct cursor text = cursor_take(bytes, CURSOR_READ(bytes, uint32_t));
	return cursor_text(&text);
}

/* "GenuineIntel,6,78,3" */
static void read_cpu(struct trace *trace, const char *text)
{
	static const char vendor[] = "GenuineIntel,";
	char numbers[32];
	if (strncmp(text, vendor, strlen(vendor)) != 0)
		return;
	snprintf(numbers, sizeof(numbers), "%s", text + strlen(vendor));
	for (char *comma; (comma = strchr(numbers, ','));)
		*comma = '/';
	trace_pt_setup_parse_cpu(&trace->setup, numbers, NULL);
}

/* perf's own command line: the program is what follows "--", where there is one. */
static int read_command(struct trace *trace, struct cursor bytes)
{
	bool in_command = false;
	uint32_t count = CURSOR_READ(&bytes, uint32_t);
	for (uint32_t i = 0; i < MIN(count, MAX_COMMAND_WORDS) && bytes.left; i++) {
		const char *word = read_string(&bytes);
		if (in_command && trace_add_command_word(trace, word) < 0)
			return -ENOMEM;
		in_command |= strcmp(word, "--") == 0;
	}
	return 0;
}

int perf_read_feature(struct trace *trace, uint64_t feature, struct cursor bytes)
{
	switch (feature) {
	case PERF_FEATURE_BUILD_ID:
		for (;;) {
			struct cursor peek = bytes;
			struct perf_event_header header = CURSOR_READ(&peek, struct perf_event_header);
			if (header.size < sizeof(header) || header.size > bytes.left)
				return 0;
			if (perf_read_build_id(trace, cursor_take(&bytes, header.size)) < 0)
				return -ENOMEM;
		}
	case PERF_FEATURE_HOSTNAME:
		trace->facts.host = trace_printable(trace, read_string(&bytes));
		return trace->facts.host ? 0 : -ENOMEM;
	case PERF_FEATURE_CPUID:
		read_cpu(trace, read_string(&bytes));
		return 0;
	case PERF_FEATURE_CMDLINE:
		return read_command(trace, bytes);
	case PERF_FEATURE_DIR_FORMAT:
		trace->needs_parts = CURSOR_READ(&bytes, uint64_t);
		return 0;
	default:
		return 0;
	}
}

int perf_read_auxtrace_info(struct trace *trace, struct cursor record)
{
	uint64_t info[PERF_PT_INFO_WORDS];
	if (CURSOR_READ(&record, struct perf_record_auxtrace_info).type != PERF_AUXTRACE_INTEL_PT)
		return 0;
	cursor_read(&record, info, sizeof(info));

	struct perf_event_attr pt = { .exclude_kernel = true };
	VEC_FOREACH(event, &trace->events)
		if (event->type == info[PERF_PT_PMU_TYPE])
			pt = *event;

	struct trace_pt_setup *setup = &trace->setup;
	uint64_t period_mask = info[PERF_PT_MTC_FREQ_BITS];
	setup->has_time = pt.config & info[PERF_PT_TSC_BIT] && pt.sample_type & PERF_SAMPLE_TIME &&
			  info[PERF_PT_CAP_USER_TIME_ZERO] && info[PERF_PT_TIME_SHIFT] < 64;
	setup->time_shift = info[PERF_PT_TIME_SHIFT] % 64;
	setup->time_mult = info[PERF_PT_TIME_MULT];
	setup->time_zero = info[PERF_PT_TIME_ZERO];
	setup->tsc_ctc_numerator = info[PERF_PT_TSC_CTC_N];
	setup->tsc_ctc_denominator = info[PERF_PT_TSC_CTC_D];
	setup->mtc_period = period_mask ? (pt.config & period_mask) >> __builtin_ctzll(period_mask) & 0xf : 0;
	setup->max_nonturbo_ratio = info[PERF_PT_MAX_NONTURBO_RATIO];
	setup->has_mtc = pt.config & info[PERF_PT_MTC_BIT];
	setup->has_cyc = pt.config & info[PERF_PT_CYC_BIT];
	setup->traces_kernel = !pt.exclude_kernel;

	trace->has_pt = true;
	trace->has_cpu_rings = info[PERF_PT_PER_CPU_MMAPS];
	trace->has_switches = info[PERF_PT_HAVE_SCHED_SWITCH] > 1;
	if (trace->facts.origin == TRACE_FROM_PERF) {
		trace->has_overlapping_snapshots = info[PERF_PT_SNAPSHOT_MODE];
		trace->facts.source = "hw";
		trace->facts.mode = info[PERF_PT_SNAPSHOT_MODE] ? "snapshot" : "full";
	}

	struct cursor filter = cursor_take(&record, info[PERF_PT_FILTER_STR_LEN]);
	bool is_perfs = trace->facts.origin == TRACE_FROM_PERF && !trace->facts.filter;
	return is_perfs && filter.left ? filters_read_perf_text(trace, filter) : 0;
}

int perf_read_time_conversion(struct trace *trace, struct cursor body)
{
	struct {
		uint64_t shift, mult, zero;
	} conversion;
	if (!trace->setup.has_time || !cursor_read(&body, &conversion, sizeof(conversion)) ||
	    conversion.shift != trace->setup.time_shift || conversion.mult != trace->setup.time_mult)
		return 0;

	trace->time_offset = conversion.zero - trace->setup.time_zero;
	if (!trace->time_offset || TAKE_AND_SET(trace->has_moved_clock, true))
		return 0;
	return trace_warn(trace,
			  "the clock of %s was reset, as by a suspend: around then, times and threads may be wrong",
			  trace->facts.path);
}
