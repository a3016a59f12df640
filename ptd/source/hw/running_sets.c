/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/running_sets.h"

#include <linux/perf_event.h>
#include <string.h>
#include <sys/ioctl.h>

bool running_sets_add(struct running_sets *sets, const struct event_set *set)
{
	struct running_set added = { .switches_fd = set->fds[RING_SWITCHES], .trace_fd = set->fds[RING_TRACE] };
	/* `recent` has room for all, so that noting a switch cannot fail. */
	return ioctl(added.switches_fd, PERF_EVENT_IOC_ID, &added.id) == 0 &&
	       VEC_RESERVE(&sets->recent, sets->all.count + 1) && VEC_PUSH(&sets->all, added);
}

void running_sets_remove(struct running_sets *sets, const struct event_set *set)
{
	VEC_FOREACH(known, &sets->all) {
		if (known->switches_fd != set->fds[RING_SWITCHES])
			continue;
		VEC_FOREACH(id, &sets->recent)
			if (*id == known->id)
				*id = sets->recent.items[--sets->recent.count];
		if (sets->current == known->id)
			sets->current = 0;
		memmove(known, known + 1, (VEC_LAST(&sets->all) - known) * sizeof(*known));
		sets->all.count--;
		return;
	}
}

void running_sets_clear(struct running_sets *sets)
{
	VEC_FREE(&sets->all);
	VEC_FREE(&sets->recent);
	sets->current = 0;
}

struct running_set *running_sets_find(const struct running_sets *sets, uint64_t id)
{
	size_t low = 0, high = sets->all.count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (sets->all.items[middle].id <= id)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? &sets->all.items[low - 1] : NULL;
}

static void make_recent(struct running_sets *sets, struct running_set *set)
{
	if (!TAKE_AND_SET(set->is_recent, true))
		sets->recent.items[sets->recent.count++] = set->id;
}

struct running_set *running_sets_observe(struct running_sets *sets, uint64_t id, bool is_switched_in)
{
	struct running_set *set = running_sets_find(sets, id);
	if (set)
		make_recent(sets, set);
	if (set && is_switched_in)
		sets->current = set->id;
	return set;
}

void running_sets_assume_all(struct running_sets *sets)
{
	VEC_FOREACH(set, &sets->all)
		make_recent(sets, set);
	sets->current = 0;
}

void running_sets_age(struct running_sets *sets)
{
	if (!sets->current)
		return;
	VEC_FOREACH(id, &sets->recent)
		running_sets_find(sets, *id)->is_recent = false;
	sets->recent.count = 0;
	make_recent(sets, running_sets_find(sets, sets->current));
}
