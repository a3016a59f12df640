/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/diff/step_decoder.h"

#include "base/table.h"

struct block_steps {
	struct incoming_steps incoming;
	struct outgoing_steps outgoing;
};

static uint32_t step_between(const struct thread_position *from, const struct incoming_steps *to, uint64_t address)
{
	bool is_own = from->outgoing.is_own, stays = to->function == from->function;
	switch (from->branch) {
	case FLOW_CONDITIONAL:
		return from->outgoing.outcomes[address != from->end];
	case FLOW_RETURN:
		return to->returned;
	case FLOW_JUMP:
	case FLOW_INDIRECT_JUMP:
		if (stays)
			return is_own && from->branch == FLOW_INDIRECT_JUMP ? to->jumped : NO_STEP;
		break;
	case FLOW_NO_BRANCH:
	case FLOW_FAR:
		/*
		 * Going on, restarting a system call and resuming after a gap are no steps. Anything else is a signal.
		 */
		if (address == from->end || address == from->ip || (!from->ip && !to->is_own_entry))
			return NO_STEP;
		is_own = false;
		break;
	}
	if (is_own || to->is_own_entry)
		return to->called;
	return to->is_own ? to->jumped : NO_STEP;
}

static int step_to(struct step_decoder *steps, const struct incoming_steps *incoming, uint64_t address)
{
	uint32_t number = step_between(steps->current, incoming, address);
	if (number == NO_STEP)
		return 0;
	int r = steps->step(steps, number, address);
	steps->current->steps++;
	return r;
}

static int take_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct step_decoder *steps = context;
	struct thread_position *position = steps->current;
	for (size_t i = 0; i < count; i++) {
		struct flow_block *block = blocks[i];
		struct block_steps *note = block->note;
		if (UNLIKELY(!note)) {
			note = block->note = flow_note_alloc(block, sizeof(*note));
			if (!note)
				return -ENOMEM;
			note->incoming = steps_to(steps->table, block->mapping, block->ip);
			note->outgoing = steps_from(steps->table, block);
		}
		int r = step_to(steps, &note->incoming, block->ip)
				?: steps->stacks ? stacks_block(steps->stacks, block)
						 : 0;
		if (r)
			return r;
		position->function = note->incoming.function;
		position->ip = flow_block_last_ip(block);
		position->end = block->end;
		position->outgoing = note->outgoing;
		position->branch = block->branch;
	}
	return 0;
}

static int take_event(void *context, const struct flow_event *event)
{
	struct step_decoder *steps = context;
	struct thread_position *position = steps->current;
	int r = 0;
	if (event->type == FLOW_EVENT_GAP) {
		*position = (struct thread_position){ .steps = position->steps };
	} else if (event->type == FLOW_EVENT_INTERRUPTED || (event->type == FLOW_EVENT_DISABLED && event->ip)) {
		struct incoming_steps incoming =
			steps_to(steps->table, space_find(steps->run.space, event->ip), event->ip);
		r = step_to(steps, &incoming, event->ip);
		*position =
			(struct thread_position){ incoming.function, event->ip, event->ip, .steps = position->steps };
	}
	return r ?: steps->stacks ? stacks_event(steps->stacks, event) : 0;
}

static int take_run(void *context, const struct flow_run *run)
{
	struct step_decoder *steps = context;
	steps->run = *run;
	steps->current = TABLE_AT(&steps->positions, run->thread->index);
	if (!steps->current)
		return -ENOMEM;
	return steps->stacks ? stacks_run(steps->stacks, run) : 0;
}

int step_decoder_run(struct step_decoder *steps, struct decoder *decoder)
{
	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.context = steps,
		.run = take_run,
		.event = take_event,
		.blocks = take_blocks,
	};
	int r = decoder_extra_pass(decoder, NULL, &sink);
	return steps->table->out_of_memory ? -ENOMEM : r;
}

void step_decoder_free(struct step_decoder *steps)
{
	VEC_FREE(&steps->positions);
}
