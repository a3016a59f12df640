/* SPDX-License-Identifier: MIT */
/* The pass over the whole trace that leaves the checkpoints, and where each thread is at the cursor. */
#include "ptdecode/analysis/replay/replay.h"

#include "base/table.h"
#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/analysis/crash/subject.h"

enum {
	/* Instructions between two checkpoints of a thread: more for a deep stack, and more as they take up memory. */
	CHECKPOINT_SPACING = 1 << 18,
	SPACING_PER_FRAME = 64,
	FRAMES_PER_SPACING_STEP = 1 << 19,
};

struct indexing_pass {
	struct replay *replay;
	struct stacks *stacks;
	size_t runs;
	uint64_t kept_frames;
	struct replay_thread *current;
	uint64_t run_position;
};

static void forget_thread(struct replay_thread *thread)
{
	VEC_FOREACH(checkpoint, &thread->checkpoints)
		stacks_freep(&checkpoint->stacks);
	VEC_FREE(&thread->checkpoints);
	VEC_FREE(&thread->runs);
	*thread = (struct replay_thread){ .fault = UINT64_MAX };
}

static int keep_checkpoint(struct indexing_pass *pass, const struct flow_run *run)
{
	struct replay_thread *thread = pass->current;
	const struct call_stack *stack = stacks_of_thread(pass->stacks, run->thread);
	size_t frames = stack ? stack->frames.count : 0;
	uint64_t spacing =
		(CHECKPOINT_SPACING + frames * SPACING_PER_FRAME) * (1 + pass->kept_frames / FRAMES_PER_SPACING_STEP);
	if (thread->checkpoints.count &&
	    (!run->instructions || thread->end - VEC_LAST(&thread->checkpoints)->position < spacing))
		return 0;

	pass->kept_frames += frames;
	AUTO(stacks_freep) struct stacks *copy = stacks_checkpoint(pass->stacks, run->thread);
	if (!copy || !VEC_RESERVE(&thread->checkpoints, 1))
		return -ENOMEM;
	thread->checkpoints.items[thread->checkpoints.count++] =
		(struct checkpoint){ thread->runs.count, thread->end, TAKE(copy) };
	return 0;
}

static int on_run(void *context, const struct flow_run *run)
{
	struct indexing_pass *pass = context;
	struct replay_thread *thread = pass->current = TABLE_AT(&pass->replay->threads, run->thread->index);
	if (!thread)
		return -ENOMEM;

	/* Only the last program that a thread executed is replayed. */
	const struct call_stack *stack = stacks_of_thread(pass->stacks, run->thread);
	if (!stack || space_exec_count(stack->space) != space_exec_count(run->space)) {
		uint64_t end = thread->end;
		forget_thread(thread);
		thread->end = end;
	}
	thread->thread = run->thread;
	if (keep_checkpoint(pass, run) < 0 || !VEC_PUSH(&thread->runs, pass->runs++))
		return -ENOMEM;
	pass->run_position = thread->end;
	thread->end += run->instructions;
	thread->ends_in_kernel &= !run->instructions;
	return stacks_run(pass->stacks, run);
}

static int on_event(void *context, const struct flow_event *event)
{
	struct indexing_pass *pass = context;
	struct replay *replay = pass->replay;
	struct replay_thread *thread = pass->current;
	const struct call_stack *stack = stacks_current(pass->stacks);
	bool is_last = stack->instructions == thread->end;
	if (event->type == FLOW_EVENT_INTERRUPTED && replay->end && event->ip == replay->end->ip)
		thread->fault = stack->instructions;
	thread->ends_in_kernel |= is_last && (event->type == FLOW_EVENT_INTERRUPTED ||
					      (event->type == FLOW_EVENT_DISABLED && stack->in_system_call));

	bool is_gap = event->type == FLOW_EVENT_GAP && !(event->gap->cause == FLOW_GAP_MISSING_CODE && event->ip >> 63);
	if ((is_gap || event->type == FLOW_EVENT_OLDEST) &&
	    !VEC_PUSH(&replay->gaps,
		      (struct replay_gap){ .cursor = { pass->runs - 1, stack->instructions - pass->run_position },
					   .position = stack->instructions,
					   .is_oldest = !is_gap,
					   .cause = is_gap ? event->gap->cause : 0 }))
		return -ENOMEM;
	return stacks_event(pass->stacks, event);
}

static int on_transfers(void *context, const struct flow_transfer *transfers, size_t count)
{
	return stacks_transfers(((struct indexing_pass *)context)->stacks, transfers, count);
}

static int make_pass(struct replay *replay, struct stacks **ret)
{
	struct decoder *decoder = replay->decoder;
	struct indexing_pass pass = { .replay = replay, .stacks = *ret = decoder_new_stacks(decoder, NULL) };
	if (!pass.stacks)
		return -ENOMEM;
	stacks_learn_from(pass.stacks, replay->first_pass == pass.stacks ? NULL : replay->first_pass);
	VEC_FOREACH(thread, &replay->threads)
		forget_thread(thread);
	replay->gaps.count = 0;

	struct flow_options options = decoder->options->flow;
	options.tid = 0;
	struct flow_sink sink = { .detail = FLOW_CALLS,
				  .is_skippable = stacks_transfer_is_skippable,
				  .context = &pass,
				  .run = on_run,
				  .event = on_event,
				  .transfers = on_transfers };
	return decoder_extra_pass(decoder, &options, &sink);
}

static bool has_instructions(const struct replay_thread *thread)
{
	return thread->thread && thread->end > thread->checkpoints.items->position;
}

static struct replay_thread *choose_subject(struct replay *replay)
{
	int32_t tid = replay->decoder->options->flow.tid ?: replay->end ? replay->end->tid : 0;
	struct replay_thread *chosen = NULL;
	int best = -1;
	VEC_FOREACH(thread, &replay->threads) {
		if (!has_instructions(thread))
			continue;
		int score = 2 * (thread->thread->tid == tid) + (replay->end && thread->thread->pid == replay->end->pid);
		if (score > best || (score == best && *VEC_LAST(&thread->runs) > *VEC_LAST(&chosen->runs))) {
			chosen = thread;
			best = score;
		}
	}
	return replay->decoder->options->flow.tid && best < 2 ? NULL : chosen;
}

static uint32_t exec_count_of(const struct replay *replay, const struct replay_thread *thread)
{
	return space_exec_count(replay_run(replay, *thread->runs.items)->space);
}

/* Drops all that is not of the subject's process. */
static int keep_process(struct replay *replay)
{
	const struct replay_thread *subject = replay->subject;
	VEC_FOREACH(thread, &replay->threads) {
		if (!has_instructions(thread) || thread->thread->process != subject->thread->process ||
		    exec_count_of(replay, thread) != exec_count_of(replay, subject))
			forget_thread(thread);
		else if (!thread->ends_in_kernel)
			thread->end--; /* nothing says what came after its last instruction */
	}
	for (size_t run = 0; run < replay->decoder->index.runs.count; run++)
		if (replay_run_length(replay, run) && !VEC_PUSH(&replay->runs, run))
			return -ENOMEM;

	size_t kept = 0;
	VEC_FOREACH(gap, &replay->gaps) {
		gap->thread = &replay->threads.items[replay_run(replay, gap->cursor.run)->thread->index];
		const struct replay_gap *last = kept ? &replay->gaps.items[kept - 1] : NULL;
		if (gap->thread->thread && gap->cursor.run >= *gap->thread->runs.items &&
		    gap->position <= gap->thread->end &&
		    !(last && last->thread == gap->thread && last->position == gap->position))
			replay->gaps.items[kept++] = *gap;
	}
	replay->gaps.count = kept;
	return 0;
}

/* A panic, or a sanitizer's report, ends in an exit. Only the report's own passes can tell that from any other. */
static int end_at_failure(struct replay *replay)
{
	bool has_failed = false;
	VEC_FOREACH(end, &trace_facts(replay->decoder->trace)->ends)
		has_failed |= end->exit_code != 0;
	if (!has_failed || (replay->end && replay->end->crashed))
		return 0;

	AUTO(ending_free) struct ending ending;
	int r = ending_find(&ending, replay->decoder, 1, true);
	if (r < 0 || !ending_is_failure(&ending) || !ending.thread || !ending.end)
		return r;
	struct replay_thread *thread = &replay->threads.items[ending.thread->index];
	if (!has_instructions(thread) || ending.instructions <= thread->checkpoints.items->position)
		return 0;
	replay->own_end = *ending.end;
	replay->own_end.tid = ending.thread->tid;
	replay->end = &replay->own_end;
	thread->end = ending.instructions;
	thread->ends_in_kernel = ending.fault_ip;
	return 0;
}

static int list_files(struct replay *replay)
{
	const run_numbers *runs = replay->runs.count ? &replay->runs : &replay->subject->runs;
	VEC_FOREACH(run, runs)
		if (file_history_add(&replay->files, replay->decoder->spaces, replay_run(replay, *run)->space, *run) <
		    0)
			return -ENOMEM;
	return 0;
}

int replay_open(struct replay *replay, struct decoder *decoder, bool goes_past_fault)
{
	*replay = (struct replay){ .decoder = decoder };
	int r = 0;
	while (r >= 0 && !trace_is_complete(decoder->trace))
		if ((r = trace_read_more(decoder->trace, &decoder->error)) >= 0)
			r = spaces_update(decoder->spaces, &decoder->error);
	replay->end = subject_end(decoder->trace, &decoder->options->flow, NULL);

	AUTO(stacks_freep) struct stacks *second_pass = NULL;
	if (r >= 0)
		r = make_pass(replay, &replay->first_pass);
	if (r >= 0 && !stacks_saw_all_begin(replay->first_pass))
		r = make_pass(replay, &second_pass);
	if (r >= 0 && !goes_past_fault)
		r = end_at_failure(replay);
	if (r < 0)
		return r;

	struct replay_thread *subject = replay->subject = choose_subject(replay);
	if (!subject)
		return FAIL(&decoder->error, -ENODATA, "%s holds no instructions%s: see --format stats",
			    trace_facts(decoder->trace)->path, decoder->options->flow.tid ? " of that thread" : "");
	if (replay->end && replay->end->pid != subject->thread->pid)
		replay->end = NULL;
	if (replay->end && replay->end->crashed && !replay->end->was_sent && replay->end->tid == subject->thread->tid &&
	    subject->fault != UINT64_MAX && !goes_past_fault) {
		subject->end = subject->fault;
		subject->ends_in_kernel = true;
	}
	replay->cursor = (struct replay_cursor){ decoder->index.runs.count, 0 };
	return keep_process(replay) ?: list_files(replay);
}

void replay_free(struct replay *replay)
{
	stretch_free(replay->stretch);
	VEC_FOREACH(thread, &replay->threads)
		forget_thread(thread);
	stacks_freep(&replay->first_pass);
	excerpt_free(&replay->scanned);
	file_history_free(&replay->files);
	VEC_FREE(&replay->threads);
	VEC_FREE(&replay->runs);
	VEC_FREE(&replay->gaps);
}

uint64_t replay_run_length(const struct replay *replay, size_t run)
{
	const struct indexed_run *indexed = replay_run(replay, run);
	const struct replay_thread *thread = &replay->threads.items[indexed->thread->index];
	if (!thread->thread || run < *thread->runs.items || indexed->position >= thread->end)
		return 0;
	return MIN(indexed->instructions, thread->end - indexed->position);
}

size_t count_runs_before(const run_numbers *runs, size_t run)
{
	size_t low = 0, high = runs->count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (runs->items[middle] < run)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint64_t replay_position(const struct replay *replay, const struct replay_thread *thread)
{
	size_t next = count_runs_before(&thread->runs, replay->cursor.run);
	if (next == thread->runs.count)
		return thread->end;
	size_t run = thread->runs.items[next];
	return MIN(replay_run(replay, run)->position + (run == replay->cursor.run ? replay->cursor.offset : 0),
		   thread->end);
}

bool replay_has_thread(const struct replay *replay, const struct replay_thread *thread)
{
	if (!thread->thread || *thread->runs.items > replay->cursor.run)
		return false;
	if (thread == replay->subject || *VEC_LAST(&thread->runs) >= replay->cursor.run)
		return true;

	/* The threads that the end of the process took with it stay to the last. */
	size_t now = MIN(replay->cursor.run, *VEC_LAST(&replay->subject->runs));
	uint64_t time = replay_is_at_end(replay) && replay->end ? replay->end->time : replay_run(replay, now)->time;
	return !thread->thread->exit_time || thread->thread->exit_time >= time;
}

bool replay_is_at_end(const struct replay *replay)
{
	size_t last = replay->runs.count ? *VEC_LAST(&replay->runs) : 0;
	return !replay->runs.count || replay->cursor.run > last ||
	       (replay->cursor.run == last && replay->cursor.offset >= replay_run_length(replay, last));
}
