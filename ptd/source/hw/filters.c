/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/filters.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/proc.h"
#include "ptd/source/percpu/sideband.h"
#include "ptd/source/percpu/tasks.h"

enum {
	MAX_RANGES = 8 /* the most that CPUID can announce is 7 */
};

/* How a range lies in one process. */
struct range_place {
	uint64_t first, last; /* its virtual addresses; both 0 when its code is not mapped */
	uint64_t wrong_end;   /* the file offset up to which the kernel would settle on another mapping, or 0 */
};

static uint64_t inode_of(const struct source_filter *filter)
{
	struct stat status;
	return filter->fd >= 0 && fstat(filter->fd, &status) == 0 ? status.st_ino : 0;
}

/* Returns whether the mapping holds code of the range. */
static bool place_in_mapping(const struct source_filter *filter, const struct proc_mapping *mapping,
			     struct range_place *place)
{
	uint64_t mapping_end = mapping->file_offset + mapping->length;
	uint64_t start = MAX(filter->start, mapping->file_offset), end = MIN(filter->start + filter->size, mapping_end);
	if (start < end && mapping->is_executable) {
		place->first = mapping->start + start - mapping->file_offset;
		place->last = place->first + end - start - 1;
		return true;
	}
	if (start <= end)
		place->wrong_end = MAX(place->wrong_end, mapping_end);
	return false;
}

/* Devices are not compared: on overlayfs and btrfs, stat() and the maps file disagree about them. */
static struct range_place place_in_process(const struct source_filter *filter, const struct traced_task *task)
{
	uint64_t inode = inode_of(filter);
	if (!inode || task->tid != task->pid || task->before_exec)
		return (struct range_place){ 0 };

	AUTO(proc_maps_close) struct proc_maps maps = proc_maps_open(NULL, task->pid);
	struct range_place place = { 0 };
	for (struct proc_mapping mapping; proc_maps_next(&maps, &mapping);)
		if (mapping.inode == inode && place_in_mapping(filter, &mapping, &place))
			return place;
	return (struct range_place){ 0 };
}

static struct ptbuf_range plain_range(const struct source_filter *filter)
{
	return (struct ptbuf_range){ filter->kind == TRACE_FILTER_STOP ? PTBUF_RANGE_STOP : PTBUF_RANGE_FILTER,
				     filter->fd, filter->start, filter->size };
}

/*
 * The range in a form for which the kernel finds the right mapping. A whole segment that merely touches the mapping
 * before it gives up its first byte, which is start-up code. Anything else is given by its present virtual address.
 */
static struct ptbuf_range safe_range(struct hw *hw, const struct source_filter *filter)
{
	struct ptbuf_range range = plain_range(filter);
	struct range_place place = { 0 };
	for (const struct traced_task *task = hw->percpu.tasks; task && !place.wrong_end; task = task->hh.next)
		place = place_in_process(filter, task);
	if (!place.wrong_end)
		return range;
	if (place.wrong_end == range.start && range.size >= RING_PAGE_BYTES)
		return (struct ptbuf_range){ range.action, range.fd, range.start + 1, range.size - 1 };

	if (!hw->told_of_pinned_filter)
		sink_notice(
			hw->percpu.sink,
			"the kernel cannot find this range in %s once that is mapped, so the filter is pinned to its "
			"present address and will not follow an exec",
			filter->path);
	hw->told_of_pinned_filter = true;
	return (struct ptbuf_range){ range.action, -1, place.first, place.last - place.first + 1 };
}

int filters_apply(struct hw *hw, struct ptbuf_error *error)
{
	struct ptbuf_range ranges[MAX_RANGES];
	unsigned shortened = 0;
	for (size_t i = 0; i < hw->filter_count; i++) {
		ranges[i] = safe_range(hw, &hw->filters[i]);
		shortened |= (ranges[i].fd >= 0 && ranges[i].start != hw->filters[i].start) << i;
	}
	hw->filters_are_stale = false;

	int r = 0;
	VEC_FOREACH(cpu, &hw->cpus)
		if (r >= 0 && cpu->event)
			r = ptbuf_event_set_filter(cpu->event, ranges, hw->filter_count, error);
	if (r >= 0 && TAKE_AND_SET(hw->shortened_filters, shortened) != shortened)
		filters_report_all(hw);
	return r;
}

/* A branch that leaves the ranges may have no address in its packet, so a decoder must know them to the byte. */
static struct source_filter filter_in_force(const struct hw *hw, size_t index)
{
	struct source_filter filter = hw->filters[index];
	unsigned skipped = hw->shortened_filters >> index & 1;
	filter.start += skipped;
	filter.size -= skipped;
	return filter;
}

static void report(struct hw *hw, size_t index, pid_t pid, uint64_t time, struct range_place place)
{
	struct trace_record_filter record = { .time = time,
					      .first = place.first,
					      .last = place.last,
					      .pid = pid,
					      .index = index,
					      .kind = index < hw->filter_count ? hw->filters[index].kind
									       : TRACE_FILTER_UNUSED };
	sink_filter(hw->percpu.sink, &record);
}

void filters_report_mapping(struct hw *hw, const struct perf_record_mmap2 *record)
{
	struct proc_mapping mapping = { .start = record->start,
					.length = record->length,
					.file_offset = record->file_offset,
					.is_executable = record->prot & PROT_EXEC };
	for (size_t i = 0; i < hw->filter_count; i++) {
		struct source_filter filter = filter_in_force(hw, i);
		struct range_place place = { 0 };
		if (!record->inode || record->inode != inode_of(&filter) ||
		    !place_in_mapping(&filter, &mapping, &place))
			continue;
		hw->filters_are_stale = true;
		report(hw, i, record->pid, sideband_id(&record->header)->time, place);
	}
}

void filters_report_all(struct hw *hw)
{
	uint64_t now = hw_now(hw);
	for (size_t i = 0; i < hw->filter_count; i++) {
		struct source_filter filter = filter_in_force(hw, i);
		if (filter.fd < 0)
			report(hw, i, 0, now, (struct range_place){ filter.start, filter.start + filter.size - 1, 0 });
		for (const struct traced_task *task = hw->percpu.tasks; task; task = task->hh.next) {
			struct range_place place = place_in_process(&filter, task);
			if (place.last)
				report(hw, i, task->pid, now, place);
		}
	}
}

int filters_set(struct hw *hw, const struct source_filter *filters, size_t count, struct ptbuf_error *error)
{
	AUTO(freep) struct ptbuf_range *ranges = calloc(count + 1, sizeof(*ranges));
	if (!ranges)
		return FAIL_NO_MEMORY(error);
	for (size_t i = 0; i < count; i++)
		ranges[i] = plain_range(&filters[i]);
	int r = pmu_check_ranges(hw->pmu, ranges, count, hw->percpu.scope == PTBUF_SCOPE_FAMILY, error);
	if (r < 0)
		return r;

	sideband_drain(&hw->percpu);
	const struct source_filter *old_filters = hw->filters;
	size_t old_count = hw->filter_count;
	hw->filters = filters;
	hw->filter_count = MIN(count, MAX_RANGES);
	hw->told_of_pinned_filter = false;
	r = filters_apply(hw, error);
	if (r < 0) {
		hw->filters = old_filters;
		hw->filter_count = old_count;
		(void)filters_apply(hw, NULL);
		return r;
	}
	for (size_t i = count; i < old_count; i++)
		report(hw, i, 0, hw_now(hw), (struct range_place){ 0 });
	filters_report_all(hw);
	return 0;
}
