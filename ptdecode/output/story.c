/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/story.h"

#include <signal.h>

#include "base/table.h"
#include "ptdecode/output/history.h"
#include "ptdecode/output/sampled.h"
#include "ptdecode/output/subject.h"

enum {
	MAX_RUN_MARKS = 1 << 16,
	RUST_PANIC_EXIT_CODE = 101,
	MAX_FRAMES_SEARCHED = 16, /* for what another thread was doing */
};

struct thread_notes {
	run_marks marks;
	bool ends_in_gap;

	/* A handler that returns makes the faulting instruction run, and fault, again. */
	uint64_t interrupted_ip;
	uint64_t first_try; /* in the thread's instructions */
	uint64_t retried;
};

/* The first pass: every thread's stack, and where its last runs lie. */
struct survey {
	struct stacks *stacks;
	VEC(struct thread_notes) threads; /* by index */
	struct thread_notes *current;
	const struct trace_thread *last_thread;
	struct call_stack last_panic;
	bool is_snapshot;
};

static void survey_free(struct survey *survey)
{
	stacks_freep(&survey->stacks);
	VEC_FOREACH(notes, &survey->threads)
		VEC_FREE(&notes->marks);
	VEC_FREE(&survey->threads);
	VEC_FREE(&survey->last_panic.frames);
}

static int survey_run(void *context, const struct flow_run *run)
{
	struct survey *survey = context;
	int r = stacks_run(survey->stacks, run);
	survey->current = TABLE_AT(&survey->threads, run->thread->index);
	if (r < 0 || !survey->current)
		return -ENOMEM;
	if (run->instructions)
		survey->last_thread = run->thread;

	run_marks *marks = &survey->current->marks;
	if (marks->count == MAX_RUN_MARKS) {
		marks->count /= 2;
		memcpy(marks->items, marks->items + marks->count, marks->count * sizeof(*marks->items));
	}
	return VEC_PUSH(marks, (struct run_mark){ run->segment, stacks_current(survey->stacks)->instructions })
		       ? 0
		       : -ENOMEM;
}

static int survey_event(void *context, const struct flow_event *event)
{
	struct survey *survey = context;
	struct thread_notes *notes = survey->current;
	uint64_t instructions = stacks_current(survey->stacks)->instructions;

	survey->is_snapshot |= event->type == FLOW_EVENT_OLDEST;
	if (event->type == FLOW_EVENT_GAP || event->type == FLOW_EVENT_ENABLED)
		notes->ends_in_gap = event->type == FLOW_EVENT_GAP && event->gap->cause != FLOW_GAP_TRACING_OFF;
	if (event->type == FLOW_EVENT_ENABLED && event->ip == notes->interrupted_ip)
		notes->retried = instructions;
	if (event->type == FLOW_EVENT_INTERRUPTED &&
	    (event->ip != notes->interrupted_ip || instructions != notes->retried)) {
		notes->interrupted_ip = event->ip;
		notes->first_try = instructions;
	}
	return stacks_event(survey->stacks, event);
}

static int survey_hops(void *context, const struct flow_hop *hops, size_t count)
{
	return stacks_hops(((struct survey *)context)->stacks, hops, count);
}

/* By the time that a Rust program exits for a panic, the stack that led to it has been unwound. */
static int survey_call(void *context, struct call_stack *stack, struct frame *frame)
{
	if (LIKELY(frame->role != ROLE_PANIC))
		return 0;
	for (const struct frame *caller = stack->frames.items; caller < frame; caller++)
		if (caller->role == ROLE_PANIC)
			return 0;

	struct call_stack *panic = &((struct survey *)context)->last_panic;
	VEC_FREE(&panic->frames);
	*panic = *stack;
	panic->frames = frames_copy(&stack->frames);
	return panic->frames.items ? 0 : -ENOMEM;
}

static bool handles_fault(const frame_list *frames, size_t index, const struct trace_end *crash)
{
	const struct frame *handler = &frames->items[index];
	if (!handler->in_handler || handler->after_system_call)
		return false;
	if (handler->return_address == crash->ip)
		return true;

	/* With no record of the fault, a handler that raises a fault's signal gives it away. */
	bool is_fault = crash->signal == SIGSEGV || crash->signal == SIGBUS || crash->signal == SIGFPE ||
			crash->signal == SIGILL;
	while (is_fault && ++index < frames->count)
		if (frames->items[index].role == ROLE_RAISE)
			return true;
	return false;
}

/* The index of the outermost frame that comes after the end of the story, or the number of frames. */
static size_t find_aftermath(const frame_list *frames, const struct trace_end *end)
{
	bool crashed = end && end->crashed;
	for (size_t i = 1; i < frames->count; i++) {
		enum function_role role = frames->items[i].role;
		if (frames->items[i].origin == FRAME_FOUND && !frames->items[i].in_handler)
			continue;
		if (role == ROLE_PANIC)
			return i;
		if (crashed ? role == ROLE_ABORT || role == ROLE_RAISE || handles_fault(frames, i, end)
			    : role == ROLE_EXIT || (role == ROLE_ABORT && !end))
			return i;
	}
	return frames->count;
}

/* Returns how many frames there are at `address`: those inlined there, then `frame` itself. */
static size_t describe_frame(const struct call_stack *stack, const struct frame *frame, uint64_t address,
			     bool is_return_address, struct story_frame ret[SOURCE_MAX_FRAMES])
{
	uint64_t within = address - is_return_address;
	const struct mapping *mapping = address && frame->function ? space_find(stack->space, within) : NULL;
	const struct function *function = mapping ? mapping_function(mapping, within) : NULL;
	bool is_placed = function && function->whole == frame->function;

	/* The runtime libraries' lines are left unread: their debug information is large, and seldom the point. */
	struct source_frame sources[SOURCE_MAX_FRAMES] = { 0 };
	bool with_lines = is_placed && !function_is_runtime(function);
	size_t count = with_lines ? image_source_frames(mapping->image, within - mapping->bias, sources) : 0;
	for (size_t i = 0; i < MAX(count, 1U); i++)
		ret[i] = (struct story_frame){
			.name = sources[i].function ?: frame_name(frame),
			.function = frame->function,
			.address = is_placed ? address : 0,
			.source = sources[i],
			.inlined = i + 1 < count,
			.guessed = frame->function && frame->guessed,
			.is_handler = frame->in_handler && i + 1 >= count,
		};
	return MAX(count, 1U);
}

static size_t describe_frame_at(const struct call_stack *stack, size_t index, uint64_t last_ip,
				struct story_frame ret[SOURCE_MAX_FRAMES])
{
	struct frame frame = stack->frames.items[index];
	frame.guessed |= index < stack->frames_in_doubt;
	if (index + 1 < stack->frames.count) {
		const struct frame *callee = &stack->frames.items[index + 1];
		return describe_frame(stack, &frame, callee->return_address,
				      !callee->in_handler || callee->after_system_call, ret);
	}

	size_t count = describe_frame(stack, &frame, stack->ip, stack->in_system_call, ret);
	return ret[0].address ? count : describe_frame(stack, &frame, last_ip, false, ret);
}

/* How likely it is that a frame's author is the reader. */
enum blame {
	BLAME_NONE,
	BLAME_RUNTIME,
	BLAME_LIBRARY,
	BLAME_PROGRAM,
};

static enum blame blame_of(const struct story_frame *frame, bool program_has_lines)
{
	if (!frame->function)
		return BLAME_NONE;
	if (function_is_runtime(frame->function) || frame->function->kind == FUNCTION_PLT_STUB)
		return BLAME_RUNTIME;
	if (frame->source.path)
		return path_is_system_header(frame->source.path) ? BLAME_LIBRARY : BLAME_PROGRAM;
	return program_has_lines || function_is_standard(frame->function) ? BLAME_LIBRARY : BLAME_PROGRAM;
}

/* The innermost of the frames that are most likely the reader's, or NULL. */
static const struct story_frame *most_blamed(const struct story_frame *frames, size_t count, const struct space *space)
{
	/* In a static program, only the lack of lines tells libc from the rest. */
	const struct image *program = space_program(space);
	bool program_has_lines = false;
	for (size_t i = 0; i < count; i++)
		program_has_lines |= frames[i].source.path && frames[i].function->image == program;

	const struct story_frame *found = NULL;
	enum blame most = BLAME_NONE;
	for (const struct story_frame *frame = frames; frame < frames + count; frame++) {
		enum blame blame =
			blame_of(frame, program_has_lines && frame->function && frame->function->image == program);
		if (blame > most) {
			most = blame;
			found = frame;
		}
	}
	return found;
}

static int describe_stack(struct story *story, const struct call_stack *stack, size_t end, uint64_t last_ip)
{
	for (size_t index = end - 1; index > 0; index--) {
		if (end - index > STORY_STACK_ENDS && index > STORY_STACK_ENDS) {
			story->omitted_at = story->stack.count;
			story->omitted_frames++;
			continue;
		}
		if (!VEC_RESERVE(&story->stack, SOURCE_MAX_FRAMES))
			return -ENOMEM;
		story->stack.count += describe_frame_at(stack, index, last_ip, story->stack.items + story->stack.count);
	}
	story->culprit = most_blamed(story->stack.items, story->stack.count, stack->space);
	return 0;
}

/* Starts the stack with the place where the signal arrived, which the trace does not show. */
static int describe_unseen_fault(struct story *story, const struct call_stack *stack)
{
	uint64_t ip = story->end->ip;
	const struct mapping *mapping = ip ? space_find(stack->space, ip) : NULL;
	const struct function *function = mapping ? mapping_function(mapping, ip) : NULL;
	if (!function)
		return 0;
	if (!VEC_RESERVE(&story->stack, SOURCE_MAX_FRAMES))
		return -ENOMEM;

	struct frame frame = { .function = function->whole };
	story->stack.count = story->frames_from_signal = describe_frame(stack, &frame, ip, false, story->stack.items);
	if (!story->ends_in_gap)
		return 0;
	struct story_frame lost = { .name = frame_name(&(struct frame){ .origin = FRAME_UNKNOWN_CALLERS }) };
	return VEC_PUSH(&story->stack, lost) ? 0 : -ENOMEM;
}

static int most_telling_first(const void *first, const void *second)
{
	const struct story_thread *a = first, *b = second;
	return COMPARE(a->ended, b->ended)
		       ?: COMPARE(b->last_time, a->last_time) ?: COMPARE(a->thread->index, b->thread->index);
}

static void place_thread(struct story_thread *thread, const struct call_stack *stack)
{
	struct story_frame frames[2 * SOURCE_MAX_FRAMES];
	size_t count = 0, top = stack->frames.count - 1;
	for (size_t index = top; index && top - index < MAX_FRAMES_SEARCHED && count <= SOURCE_MAX_FRAMES; index--)
		count += describe_frame_at(stack, index, 0, frames + count);

	const struct story_frame *place = most_blamed(frames, count, stack->space) ?: frames;
	thread->place = *place;
	thread->waiting_in = place > frames ? place[-1].name : NULL;
}

static struct story_thread describe_thread(const struct story *story, const struct job *job,
					   const struct call_stack *stack, uint64_t now)
{
	const struct trace_thread *thread = stack->thread;
	struct story_thread other = {
		.thread = thread,
		.last_time = stack->time,
	};
	VEC_FOREACH(end, &trace_facts(job->trace)->ends)
		if (end != story->end && end->pid == thread->pid && stack->time <= end->time && end->time <= now &&
		    !other.end)
			other.end = end;
	other.ended = other.end || (thread->exit_time && thread->exit_time <= now);
	if (!other.ended)
		place_thread(&other, stack);
	return other;
}

static int describe_others(struct story *story, const struct job *job, const struct survey *survey)
{
	/* A crash ends every thread, so only those that went before the story's own last ran had ended by themselves.
	 */
	uint64_t now = job->request->flow.to_time ?: UINT64_MAX;
	if (story->thread && story->end)
		now = stacks_of_thread(survey->stacks, story->thread)->time;

	for (size_t i = 0; i < trace_thread_count(job->trace); i++) {
		const struct call_stack *stack = stacks_of_thread(survey->stacks, trace_thread(job->trace, i));
		if (!stack || !stack->instructions)
			continue;
		story->thread_count++;
		if (stack->thread != story->thread && stack->frames.count > 1 &&
		    !VEC_PUSH(&story->others, describe_thread(story, job, stack, now)))
			return -ENOMEM;
	}
	VEC_SORT(&story->others, most_telling_first);
	return 0;
}

static int describe_ending(struct story *story, struct job *job, const struct survey *survey, size_t steps)
{
	const struct call_stack *stack =
		story->panicked ? &survey->last_panic : stacks_of_thread(survey->stacks, story->thread);
	const struct thread_notes *notes = &survey->threads.items[story->thread->index];
	struct history_query query = { story->thread, &notes->marks, stack->instructions, 0, stack->space, steps };

	size_t end = find_aftermath(&stack->frames, story->end);
	if (end < stack->frames.count) {
		const struct frame *aftermath = &stack->frames.items[end];
		query.end = aftermath->start_instructions;
		query.final_address = aftermath->in_handler ? aftermath->return_address : 0;
		*(aftermath->in_handler ? &story->handler : &story->ended_by) = frame_name(aftermath);
	} else if (!stack->in_system_call && stack->ip == notes->interrupted_ip && story->end && story->end->crashed) {
		query.end = notes->first_try;
		query.final_address = stack->ip;
	} else {
		story->ends_in_gap = notes->ends_in_gap;
		story->ends_untraced = stack->outside_filters;
	}

	if ((story->ends_untraced || story->ends_in_gap) && story->end && story->end->crashed &&
	    describe_unseen_fault(story, stack) < 0)
		return -ENOMEM;
	/* The call that left the filters, or the code that is missing, is on the stack already. */
	if (story->stack.count && end > 1 && VEC_LAST(&story->stack)->function == stack->frames.items[end - 1].function)
		end--;

	uint64_t last_ip = 0;
	return history_collect(story, job, &query, &last_ip) ?: describe_stack(story, stack, end, last_ip);
}

struct sample_survey {
	struct story *story;
	VEC(bool) was_sampled; /* by thread index */
};

static int survey_sample(void *context, const struct flow_run *run)
{
	struct sample_survey *survey = context;
	bool *was_sampled = TABLE_AT(&survey->was_sampled, run->thread->index);
	if (!was_sampled)
		return -ENOMEM;
	survey->story->thread_count += run->instructions && !TAKE_AND_SET(*was_sampled, true);
	return 0;
}

static int survey_loss(void *context, const struct flow_event *event)
{
	((struct sample_survey *)context)->story->is_snapshot |= event->type == FLOW_EVENT_OLDEST;
	return 0;
}

/* Samples do not show the way to a crash. All that is known is where its signal arrived. */
static int tell_from_samples(struct story *story, struct job *job, bool is_extra_pass)
{
	struct sample_survey survey = { .story = story };
	struct flow_sink sink = { .context = &survey, .run = survey_sample, .event = survey_loss };
	int r = (is_extra_pass ? job_look : job_decode)(job, NULL, &sink);
	VEC_FREE(&survey.was_sampled);
	story->is_sampled = true;
	story->end = subject_end(job->trace, &job->request->flow);
	if (r < 0 || !story->end)
		return r;

	for (size_t i = trace_thread_count(job->trace); !story->thread && i-- > 0;)
		if (trace_thread(job->trace, i)->tid == story->end->tid)
			story->thread = trace_thread(job->trace, i);
	if (!story->thread || !story->end->crashed)
		return 0;

	uint64_t until;
	const struct space *space = spaces_at(job->spaces, story->thread, story->end->time, &until);
	r = describe_unseen_fault(story, &(struct call_stack){ .space = space });
	story->culprit = most_blamed(story->stack.items, story->stack.count, space);
	return r;
}

int story_tell(struct story *ret, struct job *job, size_t steps, bool is_extra_pass)
{
	*ret = (struct story){ 0 };
	if (job_is_sampled(job))
		return tell_from_samples(ret, job, is_extra_pass);

	AUTO(survey_free) struct survey survey = { 0 };
	survey.stacks = stacks_new(job->trace, &(struct call_observer){ .context = &survey, .enter = survey_call });
	if (!survey.stacks)
		return -ENOMEM;

	/* The start of --time cannot change how the story ends, and the stacks need what came before it. */
	struct flow_options options = job->request->flow;
	options.from_time = 0;
	struct flow_sink sink = {
		.detail = FLOW_CALLS,
		.is_routine = stacks_hop_is_routine,
		.context = &survey,
		.run = survey_run,
		.event = survey_event,
		.hops = survey_hops,
	};
	int r = (is_extra_pass ? job_look : job_decode)(job, &options, &sink);
	if (r < 0)
		return r;

	ret->is_snapshot = survey.is_snapshot;
	const struct trace_end *end = ret->end = subject_end(job->trace, &options);
	const struct trace_thread *panicked = survey.last_panic.thread;
	ret->panicked = panicked && end && !end->signal && end->exit_code == RUST_PANIC_EXIT_CODE;
	ret->thread = ret->panicked ? panicked : subject_thread(job->trace, &options, survey.stacks, end);
	if (!ret->thread && !(end && end->crashed))
		ret->thread = survey.last_thread;
	r = ret->thread ? describe_ending(ret, job, &survey, steps) : 0;
	return r ?: describe_others(ret, job, &survey);
}

void story_free(struct story *story)
{
	VEC_FREE(&story->stack);
	VEC_FREE(&story->calls);
	VEC_FREE(&story->lines);
	VEC_FREE(&story->others);
}
