/* SPDX-License-Identifier: MIT */
#include "ptdecode/input/filters.h"

#include <errno.h>
#include <inttypes.h>

#include "base/table.h"
#include "ptdecode/input/reader.h"
#include "ptdecode/input/search.h"

enum {
	ALL_PROCESSES = TRACE_KERNEL_PROCESS, /* the entry of the ranges that no process has changed */
	NEARBY_VERSIONS = 8,
};

static const struct filter_history *history_of(const struct trace *trace, uint32_t process)
{
	bool has_own = process < trace->filters.count && trace->filters.items[process].versions.count;
	return &trace->filters.items[has_own ? process : ALL_PROCESSES];
}

/* Starts a version of the process's ranges at `time`, as a copy of those that `model` has now. */
static struct filter_version *add_version(struct trace *trace, uint32_t process, uint32_t model, uint64_t time)
{
	struct filter_history *history = TABLE_AT(&trace->filters, process);
	if (!history)
		return NULL;
	const struct filter_history *from = history_of(trace, model);
	struct filter_version version =
		from->versions.count ? *VEC_LAST(&from->versions) : (struct filter_version){ 0 };
	version.since = time;
	if (history->versions.count && VEC_LAST(&history->versions)->since >= time)
		version.since = history->versions.items[--history->versions.count].since;
	trace->kept_records++;
	return VEC_PUSH(&history->versions, version) ? VEC_LAST(&history->versions) : NULL;
}

static int set_range(struct trace *trace, uint32_t process, uint64_t time, size_t index,
		     struct trace_address_range range)
{
	struct filter_version *version = add_version(trace, process, process, time);
	if (!version)
		return -ENOMEM;
	version->ranges[index] = range;
	trace->last_filtered_process = process;
	return 0;
}

/* For a trace that does not have its filter as typed: one was set later, or it came with a raw trace. */
static int describe_filter(struct trace *trace, const struct trace_record_filter *filter)
{
	char text[sizeof("filter 0xffffffffffffffff/0xffffffffffffffff")];
	snprintf(text, sizeof(text), "%s 0x%" PRIx64 "/0x%" PRIx64,
		 filter->kind == TRACE_FILTER_STOP ? "stop" : "filter", filter->first,
		 filter->last - filter->first + 1);
	return (trace->facts.filter = trace_printable(trace, text)) ? 0 : -ENOMEM;
}

int filters_set(struct trace *trace, uint32_t process, const struct trace_record_filter *filter)
{
	if (filter->kind && !trace->facts.filter && describe_filter(trace, filter) < 0)
		return -ENOMEM;
	struct trace_address_range range = { filter->kind, filter->first, filter->last };
	int r = set_range(trace, process, filter->time, filter->index, range);
	for (uint32_t other = 1; process == ALL_PROCESSES && other < trace->filters.count && r >= 0; other++)
		if (trace->filters.items[other].versions.count)
			r = set_range(trace, other, filter->time, filter->index, range);
	return r;
}

int filters_inherit(struct trace *trace, uint32_t child, uint32_t parent, uint64_t time)
{
	return !trace->filters.count || add_version(trace, child, parent, time) ? 0 : -ENOMEM;
}

/* perf keeps the path as it was typed and the kernel reports the resolved one, so only the names are compared. */
static bool names_same_file(const struct file_filter *filter, const char *mapped)
{
	return strcmp(basename(filter->path), basename(mapped)) == 0 ||
	       (filter->resolved && strcmp(filter->resolved, mapped) == 0);
}

int filters_follow_mapping(struct trace *trace, uint32_t process, const struct code_change *change)
{
	VEC_FOREACH(filter, &trace->file_filters) {
		uint64_t first = MAX(filter->range.first, change->file_offset);
		uint64_t last = MIN(filter->range.last, change->file_offset + change->size - 1);
		if (change->kind != CODE_MAPPED || first > last || !names_same_file(filter, change->path))
			continue;
		uint64_t bias = change->start - change->file_offset;
		filter->was_mapped = true;
		if (set_range(trace, process, change->time, filter->index,
			      (struct trace_address_range){ filter->range.kind, first + bias, last + bias }) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* "filter 0x1080/0x10@/bin/ls" or "stop 0xffffffff81000000/0x80". Leaves `text` behind it; false for anything else. */
static bool parse_filter(char **text, struct file_filter *ret)
{
	static const char separators[] = " ,\n";
	const char *action = strtok_r(NULL, separators, text);
	char *place = strtok_r(NULL, separators, text);
	if (!action || !place)
		return false;

	uint64_t start = strtoull(place, &place, 0), size = *place == '/' ? strtoull(place + 1, &place, 0) : 0;
	uint8_t kind = strcmp(action, "filter") == 0 ? TRACE_FILTER_ONLY
		       : strcmp(action, "stop") == 0 ? TRACE_FILTER_STOP
						     : TRACE_FILTER_UNUSED;
	*ret = (struct file_filter){ .range = { kind, start, start + size - 1 }, .path = *place ? place + 1 : NULL };
	return kind && size && size - 1 <= UINT64_MAX - start && (!*place || *place == '@');
}

int filters_read_perf_text(struct trace *trace, struct cursor text)
{
	char *rest = trace_own(trace, strndup((const char *)text.next, text.left));
	if (!rest || !(trace->facts.filter = trace_printable(trace, rest)))
		return -ENOMEM;

	for (uint16_t index = 0; rest[strspn(rest, " ,\n")]; index++) {
		struct file_filter filter;
		if (index == TRACE_MAX_ADDRESS_RANGES || !parse_filter(&rest, &filter))
			return trace_warn(trace,
					  "%s has a filter that cannot be read, '%s': jumps out of it may be missed",
					  trace->facts.path, trace->facts.filter);
		filter.index = index;
		filter.resolved = filter.path ? trace_own(trace, realpath(filter.path, NULL)) : NULL;
		if (filter.path ? !VEC_PUSH(&trace->file_filters, filter)
				: set_range(trace, ALL_PROCESSES, 0, index, filter.range) < 0)
			return -ENOMEM;
	}
	return 0;
}

int filters_warn_of_unmapped(struct trace *trace)
{
	VEC_FOREACH(filter, &trace->file_filters)
		if (!filter->was_mapped &&
		    trace_warn(trace, "%s has a filter on %s, but maps no such code: jumps out of it may be missed",
			       trace->facts.path, filter->path) < 0)
			return -ENOMEM;
	return 0;
}

void filters_free(struct trace *trace)
{
	VEC_FOREACH(history, &trace->filters)
		VEC_FREE(&history->versions);
	VEC_FREE(&trace->filters);
	VEC_FREE(&trace->file_filters);
}

static bool has_ranges(const struct trace_address_range *ranges)
{
	for (size_t i = 0; i < TRACE_MAX_ADDRESS_RANGES; i++)
		if (ranges[i].kind)
			return true;
	return false;
}

bool trace_has_filters(const struct trace *trace)
{
	return trace->filters.count || has_ranges(trace->setup.address_ranges);
}

static bool is_traced(const struct trace_address_range *ranges, uint64_t address)
{
	bool is_restricted = false, is_inside = false;
	for (const struct trace_address_range *range = ranges; range < ranges + TRACE_MAX_ADDRESS_RANGES; range++) {
		bool holds = address >= range->first && address <= range->last;
		if (range->kind == TRACE_FILTER_STOP && holds)
			return false;
		is_restricted |= range->kind == TRACE_FILTER_ONLY;
		is_inside |= range->kind == TRACE_FILTER_ONLY && holds;
	}
	return is_inside || !is_restricted;
}

bool trace_branch_leaves_filters(const struct trace *trace, const struct trace_thread *thread, uint64_t time,
				 uint64_t from, uint64_t to)
{
	const struct trace_address_range *given = trace->setup.address_ranges;
	if (has_ranges(given) || !trace->filters.count)
		return is_traced(given, from) && !is_traced(given, to);

	/*
	 * Packet times are coarse, or absent. The branch was traced, so ranges that do not hold it cannot be the right
	 * ones: then take the nearest that do.
	 */
	const struct filter_history *history = history_of(trace, thread->process ?: trace->last_filtered_process);
	const struct filter_version *versions = history->versions.items;
	size_t count = history->versions.count;
	size_t now = MAX(trace->setup.has_time ? COUNT_UP_TO(versions, count, since, time) : count, (size_t)1) - 1;
	for (size_t turn = 0; turn <= 2 * NEARBY_VERSIONS; turn++) {
		size_t index = turn % 2 ? now + (turn + 1) / 2 : now - turn / 2;
		if (index < count && is_traced(versions[index].ranges, from))
			return !is_traced(versions[index].ranges, to);
	}
	return false;
}
