/* SPDX-License-Identifier: MIT */
/*
 * Follows Go's scheduler. A goroutine leaves its stack by calling mcall or morestack, and goes on when gogo jumps to
 * that call's return address. If the scheduler ran in between, gogo's goroutine may be any of the process's.
 */
#include "ptdecode/calls/go_history.h"
#include "ptdecode/calls/tracker.h"
#include "ptdecode/input/search.h"

enum {
	MAX_SCHEDULER_DEPTH = 8,    /* from mcall or morestack down to the scheduler */
	MAX_HISTORY_SIZE = 4 << 20, /* turns and stacks, of about 80 bytes each */
};

/* NULL unless this is the pass that fills the history. */
static struct go_thread *noted_thread(const struct stacks *stacks)
{
	struct go_history *history = stacks->go_history;
	if (!history || history->is_solved)
		return NULL;
	struct go_thread *thread = TABLE_AT(&history->threads, stacks->current->stack.thread->index);
	history->out_of_memory |= !thread;
	return thread;
}

static const struct go_thread *solved_thread(const struct stacks *stacks)
{
	const struct go_history *history = stacks->go_history;
	size_t index = stacks->current->stack.thread->index;
	return history && history->is_solved && index < history->threads.count ? &history->threads.items[index] : NULL;
}

static struct go_process *find_process(struct go_history *history, const struct tracked_thread *thread)
{
	VEC_FOREACH(process, &history->processes)
		if ((*process)->number == thread->stack.thread->process && (*process)->exec_count == thread->exec_count)
			return *process;
	AUTO(freep) struct go_process *process = calloc(1, sizeof(*process));
	if (!process || !VEC_PUSH(&history->processes, process))
		return NULL;
	*process = (struct go_process){ .number = thread->stack.thread->process, .exec_count = thread->exec_count };
	return TAKE(process);
}

static void add_event(struct stacks *stacks, const struct go_thread *noted, bool is_end)
{
	struct go_event event = { stacks->current->stack.thread->index, noted->turns.count - 1, is_end };
	stacks->go_history->out_of_memory |= !VEC_PUSH(&VEC_LAST(&noted->turns)->process->events, event);
}

/* No more returns will be seen of the stack that the turn started with. */
static void close_start(struct stacks *stacks, const struct go_stack *outer)
{
	struct goroutine_state *state = &stacks->current->go;
	struct go_thread *noted = noted_thread(stacks);
	if (noted && state->seen.count) {
		struct go_turn *turn = VEC_LAST(&noted->turns);
		turn->start = go_stack_make(stacks->go_history, turn->process, &state->seen, outer);
	}
	state->seen.count = 0;
	state->follows_start = false;
}

/* NULL when nothing is noted. */
static struct go_turn *begin_turn(struct stacks *stacks)
{
	struct go_history *history = stacks->go_history;
	struct tracked_thread *thread = stacks->current;
	close_start(stacks, NULL);
	thread->go.is_in_turn = false;
	struct go_thread *noted = noted_thread(stacks);
	if (noted && history->size >= MAX_HISTORY_SIZE)
		history->unsure_from = 0;
	if (!noted || history->size >= MAX_HISTORY_SIZE)
		return NULL;

	struct go_process *last = noted->turns.count ? VEC_LAST(&noted->turns)->process : NULL;
	struct go_turn turn = {
		.process = last && last->exec_count == thread->exec_count ? last : find_process(history, thread),
		.instructions = thread->stack.instructions,
		.latest_start = UINT64_MAX,
		.earliest_end = thread->stack.time,
	};
	if (!turn.process || (turn.process != last && !VEC_PUSH(&turn.process->threads, thread->stack.thread->index)) ||
	    !VEC_PUSH(&noted->turns, turn)) {
		history->out_of_memory = true;
		return NULL;
	}
	history->size++;
	thread->go.is_in_turn = true;
	add_event(stacks, noted, false);
	return VEC_LAST(&noted->turns);
}

void go_note_return(struct stacks *stacks, const struct function *function, uint64_t address)
{
	if (role_of(stacks, function) == ROLE_GO_EXIT)
		close_start(stacks, GO_NO_CALLERS);
	else if (!function || !VEC_PUSH(&stacks->current->go.seen, (struct go_place){ address, function, NULL }))
		close_start(stacks, NULL);
}

/* `callers` are those of the frame at `top`. */
static void note_callers(struct stacks *stacks, struct go_process *process, size_t top, bool follows_start,
			 const struct go_stack *callers)
{
	const struct frame *frames = stacks->current->stack.frames.items;
	for (size_t i = top; i >= FIRST_FRAME; i--) {
		/* The frame that the turn returned to was noted when its goroutine last stopped. */
		bool was_noted = follows_start && i == FIRST_FRAME + 1 && frames[i].origin == FRAME_FOUND;
		if (frames[i].function && !was_noted)
			go_note_callers(stacks->go_history, process, frames[i].function, callers);
		callers = go_stack_has_frame(callers) ? callers->place.outer : NULL;
	}
}

/* The goroutine waits in the frames before `top`, which is mcall's or morestack's. */
static void end_turn(struct stacks *stacks, size_t top)
{
	struct tracked_thread *thread = stacks->current;
	struct go_history *history = stacks->go_history;
	struct go_thread *noted = noted_thread(stacks);
	if (!noted || (!thread->go.is_in_turn && !begin_turn(stacks)))
		return;

	const struct frame *frames = thread->stack.frames.items;
	struct go_turn *turn = VEC_LAST(&noted->turns);
	bool follows_start = thread->go.follows_start, is_cut = false;
	close_start(stacks, NULL);

	go_place_list *places = &thread->go.seen;
	for (size_t i = top; i >= FIRST_FRAME && (frames[i].function || i > FIRST_FRAME); i--) {
		struct go_place caller = { frames[i].return_address, frames[i - 1].function, NULL };
		bool is_known = caller.address && caller.function;
		bool is_first = i == FIRST_FRAME && !caller.address;
		bool is_base = follows_start && i == FIRST_FRAME + 1;
		is_cut |= frames[i].guessed || (!is_known && !is_first && !is_base);
		if (is_known && !is_cut)
			history->out_of_memory |= !VEC_PUSH(places, caller);
	}

	const struct go_stack *outer = !is_cut && frames[FIRST_FRAME].function ? GO_NO_CALLERS : NULL;
	turn->end = places->count ? go_stack_make(history, turn->process, places, outer) : NULL;
	note_callers(stacks, turn->process, top, follows_start, places->count ? turn->end : outer);
	turn->end_continues_start = follows_start && !is_cut;
	turn->earliest_end = frames[top].start_time;
	if (!turn->end)
		history->unsure_from = MIN(history->unsure_from, turn->earliest_end);
	places->count = 0;
	thread->go.is_in_turn = false;
	add_event(stacks, noted, true);
}

/* The frame of mcall or morestack, among the `depth` innermost, that has a goroutine's frames beneath it; or 0. */
static size_t find_leaving_frame(const struct stacks *stacks, size_t depth)
{
	const frame_list *frames = frames_of(stacks);
	for (size_t i = frames->count - 1; i > FIRST_FRAME && frames->count - i <= depth; i--)
		if (frames->items[i].role == ROLE_GO_LEAVE)
			return i;
	return 0;
}

/*
 * For where a thread's trace breaks off. It may have given its goroutine away and not yet reached the scheduler:
 * after a system call, a thread that finds no processor free sleeps in between.
 */
static void break_off_turn(struct stacks *stacks)
{
	size_t top = find_leaving_frame(stacks, SIZE_MAX);
	if (top)
		end_turn(stacks, top);
	close_start(stacks, NULL);
}

void go_enter_scheduler(struct stacks *stacks)
{
	const frame_list *frames = frames_of(stacks);
	size_t first = find_leaving_frame(stacks, MAX_SCHEDULER_DEPTH);
	if (!first)
		return;
	end_turn(stacks, first);

	/* The scheduler has a stack of its own, and works for no goroutine in particular. */
	struct frame own[MAX_SCHEDULER_DEPTH];
	size_t count = frames->count - first;
	memcpy(own, &frames->items[first], count * sizeof(*own));
	pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
	stacks->current->first_callers_closed = true;
	for (size_t i = 0; i < count; i++)
		push_found(stacks, own[i].function, i ? own[i].return_address : 0);
}

static const struct go_turn *find_turn(const struct stacks *stacks, uint64_t address)
{
	const struct go_thread *solved = solved_thread(stacks);
	uint64_t now = stacks->current->stack.instructions + stacks->current->go.instructions_before;
	size_t after = solved ? COUNT_UP_TO(solved->turns.items, solved->turns.count, instructions, now) : 0;
	const struct go_turn *turn = after ? &solved->turns.items[after - 1] : NULL;
	return turn && turn->instructions == now && turn->start && turn->start->place.address == address ? turn : NULL;
}

static void restore_stack(struct stacks *stacks, const struct go_turn *turn)
{
	go_place_list *places = &stacks->current->go.seen;
	const struct go_stack *stack = turn->start;
	for (; go_stack_has_frame(stack); stack = stack->place.outer)
		if (!VEC_PUSH(places, stack->place))
			stacks->failure = -ENOMEM;
	if (!stack)
		push_unknown_callers(stacks);
	for (uint64_t return_address = 0; places->count;) {
		struct go_place place = places->items[--places->count];
		push_frame(stacks, (struct frame){ .function = place.function,
						   .return_address = TAKE_AND_SET(return_address, place.address),
						   .origin = FRAME_FOUND,
						   .guessed = places->count >= turn->certain });
	}
}

bool go_switch(struct stacks *stacks, const struct transfer *transfer)
{
	const struct frame *caller = top_of(stacks);
	while (caller->role == ROLE_GO_RESUME)
		caller--;
	if (caller->role == ROLE_GO_CONTINUE)
		return false;

	const struct function *function = transfer->to_function ? transfer->to_function->whole : NULL;
	go_enter_scheduler(stacks); /* coroutines switch without it */
	pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
	stacks->current->first_callers_closed = true;
	struct go_turn *noted = begin_turn(stacks);
	const struct go_turn *solved = find_turn(stacks, transfer->to);

	if (transfer->to_entry) {
		push_frame(stacks, (struct frame){ .function = function });
		if (noted && strcmp(function_symbol(function) ?: "", "runtime.main") == 0)
			noted->process->saw_main_start = true;
	} else if (solved) {
		restore_stack(stacks, solved);
	} else {
		restart_in(stacks, function);
		stacks->current->go.follows_start = noted;
		if (noted)
			go_note_return(stacks, function, transfer->to);
	}
	return true;
}

void go_note_run(struct stacks *stacks, const struct flow_run *run)
{
	struct tracked_thread *thread = stacks->current;
	struct go_thread *noted = noted_thread(stacks);
	if (noted && (!noted->marks.count || VEC_LAST(&noted->marks)->segment != run->segment))
		stacks->go_history->out_of_memory |=
			!VEC_PUSH(&noted->marks, (struct go_mark){ run->segment, thread->stack.instructions });

	const struct go_thread *solved = TAKE_AND_SET(thread->go.has_run, true) ? NULL : solved_thread(stacks);
	for (size_t i = solved ? solved->marks.count : 0; i-- > 0;)
		if (solved->marks.items[i].segment == run->segment)
			thread->go.instructions_before = solved->marks.items[i].instructions;
}

void go_note_event(struct stacks *stacks, const struct flow_event *event)
{
	struct go_thread *noted = noted_thread(stacks);
	struct tracked_thread *thread = stacks->current;
	if (!noted)
		return;
	for (; event->time > thread->stack.time && noted->timed < noted->turns.count; noted->timed++)
		noted->turns.items[noted->timed].latest_start = event->time;

	/* A kernel whose code is missing is as good as untraced. */
	bool is_gap =
		event->type == FLOW_EVENT_GAP && !(event->gap->cause == FLOW_GAP_MISSING_CODE && event->gap->reason);
	if (is_gap || (event->type == FLOW_EVENT_DISABLED && thread->stop == STOP_NONE)) {
		stacks->go_history->unsure_from = MIN(stacks->go_history->unsure_from, thread->stack.time);
		break_off_turn(stacks);
	}
}

void stacks_use_go_history(struct stacks *stacks, struct go_history *history)
{
	stacks->go_history = history;
}

int stacks_complete_go_history(struct stacks *stacks)
{
	struct go_history *history = stacks->go_history;
	VEC_FOREACH(thread, &stacks->threads) {
		stacks->current = *thread;
		if (*thread)
			break_off_turn(stacks);
	}
	if (!stacks_saw_all_begin(stacks))
		history->unsure_from = 0;
	go_history_solve(history);
	return history->out_of_memory ? -ENOMEM : 0;
}
