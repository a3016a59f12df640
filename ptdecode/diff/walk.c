/* SPDX-License-Identifier: MIT */
#include "ptdecode/diff/walk.h"

#include "base/table.h"

struct block_note {
	struct arrival arrival;
	struct departure departure;
};

static uint32_t step_between(const struct position *from, const struct arrival *to, uint64_t address)
{
	bool is_own = from->departure.is_own, stays = to->function == from->function;
	switch (from->branch) {
	case FLOW_CONDITIONAL:
		return from->departure.outcomes[address != from->end];
	case FLOW_RETURN:
		return to->returned;
	case FLOW_JUMP:
	case FLOW_INDIRECT_JUMP:
		if (stays)
			return is_own && from->branch == FLOW_INDIRECT_JUMP ? to->jumped : NO_STEP;
		break;
	case FLOW_NO_BRANCH:
	case FLOW_FAR:
		/* It goes on, repeats a system call, or is found again after a gap. Anything else is a signal. */
		if (address == from->end || address == from->ip || (!from->ip && !to->is_own_entry))
			return NO_STEP;
		is_own = false;
		break;
	}
	if (is_own || to->is_own_entry)
		return to->called;
	return to->is_own ? to->jumped : NO_STEP;
}

static int arrive(struct walk *walk, const struct arrival *arrival, uint64_t address)
{
	uint32_t number = step_between(walk->current, arrival, address);
	if (number == NO_STEP)
		return 0;
	int r = walk->step(walk, number, address);
	walk->current->steps++;
	return r;
}

static int take_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct walk *walk = context;
	struct position *position = walk->current;
	for (size_t i = 0; i < count; i++) {
		struct flow_block *block = blocks[i];
		struct block_note *note = block->note;
		if (UNLIKELY(!note)) {
			note = block->note = flow_note_alloc(block, sizeof(*note));
			if (!note)
				return -ENOMEM;
			note->arrival = steps_to(walk->names, block->mapping, block->ip);
			note->departure = steps_from(walk->names, block);
		}
		int r = arrive(walk, &note->arrival, block->ip) ?: walk->stacks ? stacks_block(walk->stacks, block) : 0;
		if (r)
			return r;
		position->function = note->arrival.function;
		position->ip = flow_block_last_ip(block);
		position->end = block->end;
		position->departure = note->departure;
		position->branch = block->branch;
	}
	return 0;
}

static int take_event(void *context, const struct flow_event *event)
{
	struct walk *walk = context;
	struct position *position = walk->current;
	int r = 0;
	if (event->type == FLOW_EVENT_GAP) {
		*position = (struct position){ .steps = position->steps };
	} else if (event->type == FLOW_EVENT_INTERRUPTED || (event->type == FLOW_EVENT_DISABLED && event->ip)) {
		struct arrival arrival = steps_to(walk->names, space_find(walk->run.space, event->ip), event->ip);
		r = arrive(walk, &arrival, event->ip);
		*position = (struct position){ arrival.function, event->ip, event->ip, .steps = position->steps };
	}
	return r ?: walk->stacks ? stacks_event(walk->stacks, event) : 0;
}

static int take_run(void *context, const struct flow_run *run)
{
	struct walk *walk = context;
	walk->run = *run;
	walk->current = TABLE_AT(&walk->positions, run->thread->index);
	if (!walk->current)
		return -ENOMEM;
	return walk->stacks ? stacks_run(walk->stacks, run) : 0;
}

int walk_trace(struct walk *walk, struct job *job)
{
	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.context = walk,
		.run = take_run,
		.event = take_event,
		.blocks = take_blocks,
	};
	int r = job_look(job, NULL, &sink);
	return walk->names->out_of_memory ? -ENOMEM : r;
}

void walk_free(struct walk *walk)
{
	VEC_FREE(&walk->positions);
}
