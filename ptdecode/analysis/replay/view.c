/* SPDX-License-Identifier: MIT */
/* A thread's instruction and stack at the cursor, from the blocks after a checkpoint. */
#include "ptdecode/analysis/replay/replay.h"
#include "ptdecode/input/search.h"

enum {
	NEAR_INSTRUCTIONS = 4096
};

/* How much of a stretch the stack has been fed. */
struct progress {
	struct stacks *stacks; /* NULL for none */
	size_t run;            /* how many runs have begun */
	size_t item;
	uint64_t position;
	const struct flow_block *block; /* the last one fed, which ends at `position` */
	bool follows_return;
	bool has_ended;
};

/* The runs of one thread from a checkpoint to the next. */
struct stretch {
	const struct checkpoint *checkpoint;
	const size_t *runs;
	struct excerpt excerpt;
	struct progress now;
	struct progress near; /* a little earlier, so that a step back does not start again from the checkpoint */
};

void stretch_free(struct stretch *stretch)
{
	if (!stretch)
		return;
	stacks_freep(&stretch->now.stacks);
	stacks_freep(&stretch->near.stacks);
	excerpt_free(&stretch->excerpt);
	free(stretch);
}

static void drop_progress(struct progress *progress)
{
	stacks_freep(&progress->stacks);
	*progress = (struct progress){ 0 };
}

static int copy_progress(struct progress *to, const struct progress *from, const struct trace_thread *thread)
{
	drop_progress(to);
	*to = *from;
	to->stacks = stacks_checkpoint(from->stacks, thread);
	return to->stacks ? 0 : -ENOMEM;
}

static int load_stretch(struct replay *replay, const struct replay_thread *thread, uint64_t position)
{
	uint64_t within = position - (position == thread->end && thread->ends_in_kernel && position);
	size_t next = MAX(COUNT_UP_TO(thread->checkpoints.items, thread->checkpoints.count, position, within), 1U);
	const struct checkpoint *checkpoint = &thread->checkpoints.items[next - 1];
	if (!replay->stretch && !(replay->stretch = calloc(1, sizeof(*replay->stretch))))
		return -ENOMEM;
	struct stretch *stretch = replay->stretch;
	if (stretch->checkpoint == checkpoint)
		return 0;

	drop_progress(&stretch->now);
	drop_progress(&stretch->near);
	stretch->runs = thread->runs.items + checkpoint->run;
	size_t end = next < thread->checkpoints.count ? checkpoint[1].run : thread->runs.count;
	int r = excerpt_read(&stretch->excerpt, replay->decoder, stretch->runs, end - checkpoint->run);
	stretch->checkpoint = r < 0 ? NULL : checkpoint;
	return r;
}

/* Feeds the next run, block or event. `is_last` says that the thread has executed all that is replayed of it. */
static int feed(const struct replay *replay, struct stretch *stretch, bool is_last)
{
	struct progress *now = &stretch->now;
	const struct excerpt *excerpt = &stretch->excerpt;
	if (!now->run || now->item == excerpt->runs.items[now->run - 1].end_item) {
		now->has_ended = now->run == excerpt->runs.count;
		if (now->has_ended)
			return 0;
		now->item = excerpt->runs.items[now->run].first_item;
		struct flow_run run = indexed_flow_run(replay_run(replay, stretch->runs[now->run++]));
		return stacks_run(now->stacks, &run);
	}

	const struct excerpt_item *item = &excerpt->items.items[now->item++];
	if (!item->block) {
		struct flow_event event = excerpt_event(excerpt, item);
		now->has_ended = is_last && (event.type == FLOW_EVENT_INTERRUPTED || event.type == FLOW_EVENT_DISABLED);
		return stacks_event(now->stacks, &event);
	}
	now->has_ended = is_last;
	if (is_last)
		return 0;
	now->follows_return = now->block && now->block->branch == FLOW_RETURN;
	now->block = item->block;
	now->position += item->block->instructions;
	return stacks_block(now->stacks, item->block);
}

static bool can_reach(const struct progress *progress, uint64_t position)
{
	if (progress->has_ended)
		return position == progress->position;
	return progress->stacks &&
	       position >= progress->position - (progress->block ? progress->block->instructions : 0);
}

int replay_view(struct replay *replay, const struct replay_thread *thread, struct thread_view *ret)
{
	uint64_t position = replay_position(replay, thread);
	int r = load_stretch(replay, thread, position);
	if (r < 0)
		return r;
	struct stretch *stretch = replay->stretch;
	struct progress *now = &stretch->now;
	struct progress start = { .stacks = stretch->checkpoint->stacks, .position = stretch->checkpoint->position };
	if (!can_reach(now, position))
		r = copy_progress(now, can_reach(&stretch->near, position) ? &stretch->near : &start, thread->thread);

	bool is_far = now->position + NEAR_INSTRUCTIONS < position;
	bool is_end = position == thread->end && thread->ends_in_kernel;
	while (r >= 0 && now->position <= position && !now->has_ended) {
		if (is_far && now->position + NEAR_INSTRUCTIONS >= position) {
			is_far = false;
			r = copy_progress(&stretch->near, now, thread->thread);
		}
		r = r ?: feed(replay, stretch, is_end && now->position == position);
	}
	if (r < 0) {
		drop_progress(now);
		return r;
	}

	*ret = (struct thread_view){ .stack = stacks_current(now->stacks) };
	ret->ip = now->has_ended ? ret->stack->ip : now->block->ip;
	uint64_t before = now->has_ended ? 0 : now->block->instructions - (now->position - position);
	for (uint64_t i = 0; i < before; i++)
		ret->ip += now->block->sizes[i];
	ret->has_just_returned = !now->has_ended && !before && now->follows_return;
	return 0;
}
