/* SPDX-License-Identifier: MIT */
#include "tests/unit/flow/harness.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "tests/unit/unit.h"

static int file_with(const void *bytes, size_t size)
{
	int fd = memfd_create("flow-test", MFD_CLOEXEC);
	assert_int_equal(write(fd, bytes, size), size);
	return fd;
}

static void check(int status, const struct ptbuf_error *error)
{
	if (status < 0)
		fail_msg("%s", error->message);
}

void subject_open(struct subject *subject, const struct encoder *packets, const struct code *codes, size_t code_count)
{
	struct ptbuf_error error;
	char argument[64];
	AUTO(closep) int trace_fd = file_with(packets->bytes.items, packets->bytes.count);
	snprintf(argument, sizeof(argument), "/proc/self/fd/%d", trace_fd);
	check(trace_open(argument, 1, &subject->trace, &error), &error);
	check(image_store_new(&subject->store, &error), &error);

	for (size_t i = 0; i < code_count; i++) {
		if (!codes[i].bytes) {
			snprintf(argument, sizeof(argument), "/proc/self/exe:0x%" PRIx64, codes[i].address);
			check(image_store_add_elf(subject->store, argument, &error), &error);
			continue;
		}
		AUTO(closep) int fd = file_with(codes[i].bytes, codes[i].size);
		snprintf(argument, sizeof(argument), "/proc/self/fd/%d:0x%" PRIx64, fd, codes[i].address);
		check(image_store_add_raw(subject->store, argument, &error), &error);
	}
	check(spaces_new(subject->store, subject->trace, &subject->spaces, &error), &error);
}

void subject_close(struct subject *subject)
{
	spaces_free(subject->spaces);
	trace_close(subject->trace);
	image_store_free(subject->store);
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct seen *seen = context;
	for (size_t i = 0; i < count; i++) {
		uint64_t ip = blocks[i]->ip;
		for (unsigned n = 0; n < blocks[i]->instructions; ip += blocks[i]->sizes[n++])
			assert_true(VEC_PUSH(&seen->ips, ip));
	}
	return 0;
}

static int on_count(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	struct seen *seen = context;
	uint64_t ip = block->ip;
	for (unsigned n = 0; n < block->instructions; ip += block->sizes[n++])
		seen->ip_sum += ip * executed;
	seen->taken += block->branch == FLOW_CONDITIONAL ? taken : 0;
	return 0;
}

static int on_target(void *context, const struct flow_block *block, uint64_t to, uint64_t count)
{
	struct seen *seen = context;
	seen->targets += flow_block_last_ip(block) * to * count;
	return 0;
}

static int on_transfers(void *context, const struct flow_transfer *transfers, size_t count)
{
	struct seen *seen = context;
	for (size_t i = 0; i < count; i++)
		seen->transfer_instructions += transfers[i].instructions;
	return 0;
}

static void describe(const struct flow_cpu_record *cpu_record, char *text, size_t size)
{
	size_t used = (size_t)snprintf(text, size, "%s", cpu_record->name);
	for (size_t i = 0; i < cpu_record->field_count && used < size; i++)
		used += (size_t)snprintf(text + used, size - used, " %s=%" PRIu64, cpu_record->fields[i].name,
					 cpu_record->fields[i].value);
}

static int on_event(void *context, const struct flow_event *event)
{
	struct seen *seen = context;
	struct seen_event entry = { .event = *event, .after_instructions = seen->ips.count };
	if (event->type == FLOW_EVENT_GAP)
		entry.gap = *event->gap;
	if (event->type == FLOW_EVENT_CPU_RECORD)
		describe(event->cpu_record, entry.cpu_record, sizeof(entry.cpu_record));
	assert_true(VEC_PUSH(&seen->events, entry));
	return 0;
}

void subject_decode(const struct subject *subject, enum flow_detail detail, struct flow_options options,
		    struct seen *ret)
{
	*ret = (struct seen){ 0 };
	options.verify = true;
	struct flow_sink sink = { .detail = detail,
				  .wants_time = true,
				  .context = ret,
				  .blocks = on_blocks,
				  .count = on_count,
				  .target = on_target,
				  .transfers = on_transfers,
				  .event = on_event };
	struct ptbuf_error error;
	check(flow_decode(subject->trace, subject->spaces, &options, &sink, &ret->summary, &error), &error);
	if (ret->summary.differences)
		fail_msg("%s", ret->summary.first_difference.message);
}

void seen_free(struct seen *seen)
{
	VEC_FREE(&seen->ips);
	VEC_FREE(&seen->events);
}

const struct seen_event *seen_event(const struct seen *seen, enum flow_event_type type)
{
	VEC_FOREACH(entry, &seen->events)
		if (entry->event.type == type)
			return entry;
	fail_msg("no event of type %d", type);
	abort();
}
