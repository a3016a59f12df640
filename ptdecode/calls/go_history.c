/* SPDX-License-Identifier: MIT */
/*
 * Works out the stack that each turn started with. The frames that it returned to are known. Those further out are
 * the ones shared by all goroutines that can have been waiting and that have the known ones. Beyond that, a frame's
 * callers are still known as far as they were the same whenever its function was called. The list of waiting goroutines
 * errs only by holding too many, so doubt makes a stack shorter and never wrong.
 */
#include "ptdecode/calls/go_history.h"

enum {
	MAX_WAITING_STACKS = 4096,
	MAX_OVERLAPPING_TURNS = 1024,
	MAX_INFERRED_CALLERS = 1024, /* after a gap, the callers may form a loop */
};

const struct go_stack go_no_callers;

const struct go_stack *go_stack_make(struct go_history *history, struct go_process *process,
				     const go_place_list *places, const struct go_stack *outer)
{
	for (size_t i = places->count; i-- > 0;) {
		struct go_place place = { places->items[i].address, places->items[i].function, outer };
		struct go_stack *stack;
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
		HASH_FIND(hh, process->stacks, &place, sizeof(place), stack);
		if (!stack && (stack = calloc(1, sizeof(*stack)))) {
			stack->place = place;
			history->size++;
			HASH_ADD(hh, process->stacks, place, sizeof(place), stack);
			if (!stack->hh.tbl)
				free(TAKE(stack));
		}
		history->out_of_memory |= !stack;
		outer = stack;
	}
	return outer;
}

static void share_with(struct go_shared *shared, const struct go_stack *stack)
{
	size_t frames = 0;
	for (const struct go_stack *other = shared->first; other != stack && frames < shared->frames; frames++) {
		if (!go_stack_has_frame(other) || !go_stack_has_frame(stack) ||
		    other->place.address != stack->place.address) {
			shared->frames = frames;
			return;
		}
		other = other->place.outer;
		stack = stack->place.outer;
	}
}

void go_note_callers(struct go_history *history, struct go_process *process, const struct function *callee,
		     const struct go_stack *callers)
{
	struct go_caller *known;
	HASH_FIND_PTR(process->callers, &callee, known);
	if (!known && (known = calloc(1, sizeof(*known)))) {
		*known = (struct go_caller){ .callee = callee, .callers = { callers, SIZE_MAX } };
		HASH_ADD_PTR(process->callers, callee, known);
		if (!known->hh.tbl)
			free(TAKE(known));
	}
	history->out_of_memory |= !known;
	if (known)
		share_with(&known->callers, callers);
}

struct solver {
	struct go_history *history;
	struct go_process *process;
	VEC(struct go_stack *) waiting;
	bool lost_some; /* goroutines may be waiting that are not listed */
	go_place_list places;
};

/* The waiting goroutines that a turn may belong to. */
struct candidates {
	size_t count;
	struct go_shared outer;   /* their frames beyond those that were seen */
	struct go_stack **listed; /* the last one found, if it is in solver.waiting */
	struct go_turn *unlisted; /* or else the turn that it ends */
};

static bool consider(struct candidates *candidates, const struct go_stack *seen, const struct go_stack *stack)
{
	for (; go_stack_has_frame(seen) && go_stack_has_frame(stack); seen = seen->place.outer) {
		if (seen->place.address != stack->place.address)
			return false;
		stack = stack->place.outer;
	}
	if (seen && stack && seen != stack)
		return false;

	if (!candidates->count++)
		candidates->outer = (struct go_shared){ stack, SIZE_MAX };
	share_with(&candidates->outer, stack);
	return true;
}

/* Another thread's turn may have ended before this one started, though it is decoded later. */
static void consider_overlapping(const struct solver *solver, uint32_t own_thread, const struct go_turn *turn,
				 struct candidates *candidates)
{
	size_t budget = MAX_OVERLAPPING_TURNS;
	VEC_FOREACH(index, &solver->process->threads) {
		const struct go_thread *thread = &solver->history->threads.items[*index];
		for (size_t i = thread->ended; *index != own_thread && i < thread->turns.count; i++) {
			struct go_turn *other = &thread->turns.items[i];
			if (other->earliest_end > turn->latest_start)
				break;
			if (!budget--) {
				*candidates = (struct candidates){ 0 };
				return;
			}
			if (other->end && !other->is_taken && other->process == solver->process &&
			    consider(candidates, turn->start, other->end))
				candidates->unlisted = other;
		}
	}
}

/* Appends up to `limit` of a stack's places, and returns the rest of it. */
static const struct go_stack *append_places(struct solver *solver, const struct go_stack *stack, size_t limit)
{
	for (; go_stack_has_frame(stack) && limit; stack = stack->place.outer, limit--)
		solver->history->out_of_memory |= !VEC_PUSH(&solver->places, stack->place);
	return stack;
}

/* Returns GO_NO_CALLERS if that makes the stack whole, and otherwise NULL. */
static const struct go_stack *append_shared(struct solver *solver, const struct go_shared *shared)
{
	const struct go_stack *rest = append_places(solver, shared->first, shared->frames);
	return shared->frames == SIZE_MAX ? rest : NULL;
}

/* Likewise. */
static const struct go_stack *append_only_callers(struct solver *solver)
{
	size_t limit = solver->places.count + MAX_INFERRED_CALLERS;
	for (size_t done = 0; done < solver->places.count && solver->places.count < limit;) {
		const struct go_caller *caller;
		HASH_FIND_PTR(solver->process->callers, &VEC_LAST(&solver->places)->function, caller);
		done = solver->places.count;
		if (caller && append_shared(solver, &caller->callers))
			return GO_NO_CALLERS;
	}
	return NULL;
}

static void stop_waiting(struct solver *solver, const struct candidates *only)
{
	if (only->unlisted)
		only->unlisted->is_taken = true;
	else if (!--(*only->listed)->waiting)
		*only->listed = solver->waiting.items[--solver->waiting.count];
}

static void solve_start(struct solver *solver, uint32_t thread, struct go_turn *turn)
{
	struct go_history *history = solver->history;
	struct candidates candidates = { 0 };
	VEC_FOREACH(stack, &solver->waiting)
		if (consider(&candidates, turn->start, *stack))
			candidates.listed = stack;
	consider_overlapping(solver, thread, turn, &candidates);
	if (candidates.count == 1)
		stop_waiting(solver, &candidates);

	solver->places.count = 0;
	const struct go_stack *outer = append_places(solver, turn->start, SIZE_MAX);
	size_t seen = solver->places.count;
	outer = outer ?: append_shared(solver, &candidates.outer) ?: append_only_callers(solver);
	turn->start = go_stack_make(history, solver->process, &solver->places, outer);

	/* If no waiting goroutine fits, this one stopped unseen, and so its callers were not noted either. */
	bool is_sure = candidates.count && solver->process->saw_main_start && !solver->lost_some &&
		       (history->unsure_from == UINT64_MAX || turn->latest_start < history->unsure_from);
	turn->certain = is_sure ? UINT32_MAX : seen;

	if (turn->end && turn->end_continues_start) {
		for (outer = turn->start; seen && go_stack_has_frame(outer); seen--)
			outer = outer->place.outer;
		solver->places.count = 0;
		append_places(solver, turn->end, SIZE_MAX);
		turn->end = go_stack_make(history, solver->process, &solver->places, outer);
	}
}

static void start_waiting(struct solver *solver, struct go_stack *stack)
{
	if (!stack->waiting && (solver->waiting.count == MAX_WAITING_STACKS || !VEC_PUSH(&solver->waiting, stack)))
		solver->lost_some = true;
	else
		stack->waiting++;
}

void go_history_solve(struct go_history *history)
{
	VEC_FOREACH(process, &history->processes) {
		struct solver solver = { .history = history, .process = *process };
		VEC_FOREACH(index, &(*process)->threads)
			history->threads.items[*index].ended = 0;
		VEC_FOREACH(event, &(*process)->events) {
			struct go_thread *thread = &history->threads.items[event->thread];
			struct go_turn *turn = &thread->turns.items[event->turn];
			thread->ended = event->turn + event->is_end;
			if (!event->is_end && turn->start)
				solve_start(&solver, event->thread, turn);
			else if (event->is_end && turn->end && !turn->is_taken)
				start_waiting(&solver, (struct go_stack *)turn->end);
		}
		VEC_FREE(&solver.waiting);
		VEC_FREE(&solver.places);
		VEC_FREE(&(*process)->events);
	}
	history->is_solved = true;
}

static void process_free(struct go_process *process)
{
	struct go_stack *stack = process->stacks;
	HASH_CLEAR(hh, process->stacks);
	while (stack)
		free(TAKE_AND_SET(stack, stack->hh.next));
	struct go_caller *caller = process->callers;
	HASH_CLEAR(hh, process->callers);
	while (caller)
		free(TAKE_AND_SET(caller, caller->hh.next));
	VEC_FREE(&process->threads);
	VEC_FREE(&process->events);
	free(process);
}

struct go_history *go_history_new(void)
{
	struct go_history *history = calloc(1, sizeof(*history));
	if (history)
		history->unsure_from = UINT64_MAX;
	return history;
}

void go_history_free(struct go_history *history)
{
	if (!history)
		return;
	VEC_FOREACH(thread, &history->threads) {
		VEC_FREE(&thread->turns);
		VEC_FREE(&thread->marks);
	}
	VEC_FREE(&history->threads);
	VEC_FOREACH(process, &history->processes)
		process_free(*process);
	VEC_FREE(&history->processes);
	free(history);
}
