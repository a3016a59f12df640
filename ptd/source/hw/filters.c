/* SPDX-License-Identifier: MIT */
/*
 * Address filters on files that may already be mapped.
 *
 * The kernel follows a file range through later mmap and exec correctly. But among existing mappings it takes the first
 * that overlaps or merely touches the range, executable or not, and that is usually the one with the ELF headers.
 */
#include <sys/mman.h>
#include <sys/stat.h>

#include "ptd/source/hw/state.h"

/* How a range lies in one process. */
struct placement {
	uint64_t first, last; /* its virtual addresses; both 0 when its code is not mapped */
	uint64_t decoy_end;   /* the file offset up to which the kernel would settle on another mapping, or 0 */
};

static uint64_t inode_of(const struct source_filter *filter)
{
	struct stat status;
	return filter->fd >= 0 && fstat(filter->fd, &status) == 0 ? status.st_ino : 0;
}

/* Returns whether the mapping holds code of the range. */
static bool place_in_mapping(const struct source_filter *filter, const struct perf_record_mmap2 *mapping,
			     struct placement *placement)
{
	uint64_t mapping_end = mapping->file_offset + mapping->length;
	uint64_t start = MAX(filter->start, mapping->file_offset), end = MIN(filter->start + filter->size, mapping_end);
	if (start < end && mapping->prot & PROT_EXEC) {
		placement->first = mapping->start + start - mapping->file_offset;
		placement->last = placement->first + end - start - 1;
		return true;
	}
	if (start <= end)
		placement->decoy_end = MAX(placement->decoy_end, mapping_end);
	return false;
}

/* "START-END rwxp OFFSET MAJOR:MINOR INODE PATH" */
static struct perf_record_mmap2 parse_maps_line(char *line)
{
	struct perf_record_mmap2 mapping = { .start = strtoull(line, &line, 16) };
	mapping.length = strtoull(line + 1, &line, 16) - mapping.start;
	mapping.prot = line[strlen(" rw")] == 'x' ? PROT_EXEC : 0;
	mapping.file_offset = strtoull(line + strlen(" rwxp"), &line, 16);
	mapping.major = strtoul(line, &line, 16);
	mapping.minor = strtoul(line + 1, &line, 16);
	mapping.inode = strtoull(line, NULL, 10);
	return mapping;
}

/* Devices are not compared: on overlayfs and btrfs, stat() and the maps file disagree about them. */
static struct placement place_in_process(const struct source_filter *filter, const struct task *task)
{
	uint64_t inode = inode_of(filter);
	if (!inode || task->tid != task->pid || task->before_exec)
		return (struct placement){ 0 };

	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/maps", task->pid);
	AUTO(fclosep) FILE *maps = fopen(path, "re");
	AUTO(freep) char *line = NULL;
	size_t capacity = 0;
	struct placement placement = { 0 };
	while (maps && getline(&line, &capacity, maps) > 0) {
		struct perf_record_mmap2 mapping = parse_maps_line(line);
		if (mapping.inode == inode && place_in_mapping(filter, &mapping, &placement))
			return placement;
	}
	return (struct placement){ 0 };
}

static struct ptbuf_range plain_range(const struct source_filter *filter)
{
	return (struct ptbuf_range){ filter->kind == TRACE_FILTER_STOP ? PTBUF_RANGE_STOP : PTBUF_RANGE_FILTER,
				     filter->fd, filter->start, filter->size };
}

/* A whole segment can spare its first byte, which is start-up code. A function cannot, and is pinned to its address. */
static struct ptbuf_range safe_range(struct hw *hw, const struct source_filter *filter)
{
	struct ptbuf_range range = plain_range(filter);
	struct placement placement = { 0 };
	for (const struct task *task = hw->tasks; task && !placement.decoy_end; task = task->hh.next)
		placement = place_in_process(filter, task);
	if (!placement.decoy_end)
		return range;
	if (placement.decoy_end == range.start && range.size >= RING_PAGE_BYTES)
		return (struct ptbuf_range){ range.action, range.fd, range.start + 1, range.size - 1 };

	if (!hw->told_of_pinned_filter)
		sink_notice(
			hw->session,
			"the kernel cannot find this range in %s once that is mapped, so the filter is pinned to its "
			"present address and will not follow an exec",
			filter->path);
	hw->told_of_pinned_filter = true;
	return (struct ptbuf_range){ range.action, -1, placement.first, placement.last - placement.first + 1 };
}

int filters_apply(struct hw *hw, struct ptbuf_error *error)
{
	struct ptbuf_range ranges[MAX_RANGES];
	for (size_t i = 0; i < hw->filter_count; i++)
		ranges[i] = safe_range(hw, &hw->filters[i]);
	hw->filters_are_stale = false;

	int r = 0;
	VEC_FOREACH(lane, &hw->lanes)
		if (r >= 0 && lane->event)
			r = ptbuf_event_set_filter(lane->event, ranges, hw->filter_count, error);
	return r;
}

static void report(struct hw *hw, size_t index, pid_t pid, uint64_t time, struct placement placement)
{
	struct trace_record_filter record = { .time = time,
					      .first = placement.first,
					      .last = placement.last,
					      .pid = pid,
					      .index = index,
					      .kind = index < hw->filter_count ? hw->filters[index].kind
									       : TRACE_FILTER_UNUSED };
	sink_filter(hw->session, &record);
}

void filters_report_mapping(struct hw *hw, const struct perf_record_mmap2 *record)
{
	for (size_t i = 0; i < hw->filter_count; i++) {
		struct placement placement = { 0 };
		if (!record->inode || record->inode != inode_of(&hw->filters[i]) ||
		    !place_in_mapping(&hw->filters[i], record, &placement))
			continue;
		hw->filters_are_stale = true;
		report(hw, i, record->pid, sideband_id(&record->header)->time, placement);
	}
}

void filters_report_all(struct hw *hw)
{
	uint64_t now = hw_now(hw);
	for (size_t i = 0; i < hw->filter_count; i++) {
		const struct source_filter *filter = &hw->filters[i];
		if (filter->fd < 0)
			report(hw, i, 0, now, (struct placement){ filter->start, filter->start + filter->size - 1, 0 });
		for (const struct task *task = hw->tasks; task; task = task->hh.next) {
			struct placement placement = place_in_process(filter, task);
			if (placement.last)
				report(hw, i, task->pid, now, placement);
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
	int r = pmu_check_ranges(hw->pmu, ranges, count, hw->scope == PTBUF_SCOPE_FAMILY, error);
	if (r < 0)
		return r;

	sideband_drain(hw);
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
		report(hw, i, 0, hw_now(hw), (struct placement){ 0 });
	filters_report_all(hw);
	return 0;
}
