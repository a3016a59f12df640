/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/crash/cause.h"

#include <signal.h>
#include <string.h>

#include "ptdecode/analysis/crash/subject.h"

enum {
	RUST_PANIC_EXIT_CODE = 101,
	MAX_INSTRUCTIONS_SINCE_JOIN = 20000, /* for a panic to be that of join().unwrap(), unoptimised */
};

static bool is_fault_signal(int signal)
{
	return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
}

static bool is_called(const struct frame *frame, const char *prefix)
{
	return frame->function && strncmp(function_name(frame->function), prefix, strlen(prefix)) == 0;
}

static bool has_frame_called(const struct call_stack *stack, const char *prefix)
{
	VEC_FOREACH(frame, &stack->frames)
		if (is_called(frame, prefix))
			return true;
	return false;
}

/* Whether the frame at `index` is the handler of the signal that `crash` records. */
static bool handles_signal(const frame_list *frames, size_t index, const struct trace_end *crash)
{
	const struct frame *handler = &frames->items[index];
	if (!handler->in_handler || (handler->after_system_call && !crash->was_sent))
		return false;
	if (handler->return_address == crash->ip)
		return true;

	/* The crash may record only the signal that a handler raised again. Then that call of raise identifies it. */
	while (is_fault_signal(crash->signal) && !handler->after_system_call && ++index < frames->count)
		if (frames->items[index].role == ROLE_RAISE)
			return true;
	return false;
}

static bool terminates(const frame_list *frames, size_t index, enum function_role role, const struct trace_end *end)
{
	switch (role) {
	case ROLE_PANIC:
		return true;
	case ROLE_SANITIZER:
	case ROLE_GO_PANIC:
	case ROLE_GO_FATAL:
		return end;
	default:
		if (end && end->crashed)
			return role == ROLE_ABORT || role == ROLE_RAISE || handles_signal(frames, index, end);
		return role == ROLE_EXIT || (role == ROLE_ABORT && !end);
	}
}

/* Cuts the stack at its outermost frame that only ends the program. `ret_role` gets the role that decided it. */
static struct turning_point cut_stack(const struct first_pass *pass, const struct call_stack *stack,
				      const struct trace_end *end, enum function_role *ret_role)
{
	const struct thread_record *record = &pass->threads.items[stack->thread->index];
	const frame_list *frames = &stack->frames;
	for (size_t i = 1; i < frames->count; i++) {
		const struct frame *frame = frame_as_called(record, frames, i);
		bool is_found_panic =
			frame->role == ROLE_GO_PANIC || (frame->role == ROLE_PANIC && i == frames->count - 1);
		if ((frame->origin == FRAME_FOUND && !frame->in_handler && !is_found_panic) ||
		    !terminates(frames, i, frame->role, end))
			continue;
		*ret_role = frame->role;
		if (end && end->crashed && handles_signal(frames, i, end))
			frame = handler_as_called(record, frames, i);
		return (struct turning_point){ stack, i, frame };
	}
	*ret_role = ROLE_ORDINARY;
	return (struct turning_point){ stack, frames->count, NULL };
}

static void make_handled_fault_the_end(struct trace_end *end)
{
	end->exited = !end->last_signal;
	end->crashed = true;
	end->signal = end->handled.signal;
	end->tid = end->handled.tid;
	end->ip = end->handled.ip;
	trace_end_set_siginfo(end, end->handled.code, end->handled.address, end->handled.sender);
}

/* Whether the thread that took the last handled fault is still inside the handler. */
static bool handler_never_came_back(const struct trace *trace, const struct first_pass *pass,
				    const struct trace_end *end)
{
	const struct trace_thread *thread =
		end->handled.tid ? subject_thread_with_id(trace, pass, end->handled.tid) : NULL;
	if (thread)
		VEC_FOREACH(frame, &stacks_of_thread(pass->stacks, thread)->frames)
			if (frame->in_handler && frame->return_address == end->handled.ip)
				return true;
	return false;
}

/* The panic of a worker that `panic` passes on, by join().unwrap() or at the end of a scope. NULL for none. */
static const struct incident *panic_passed_on(const struct first_pass *pass, const struct incident *panic)
{
	const struct frame *caller = VEC_LAST(&panic->stack.frames) - 1;
	bool ends_scope = is_called(caller, "std::thread::scoped::scope");
	bool follows_join =
		panic->last_join && panic->stack.instructions - panic->last_join < MAX_INSTRUCTIONS_SINCE_JOIN;
	if (!ends_scope && !follows_join)
		return NULL;

	for (const struct incident *earlier = panic; earlier-- > pass->panics.items;) {
		const struct trace_thread *worker = earlier->stack.thread;
		if (worker != panic->stack.thread && worker->pid == panic->stack.thread->pid &&
		    (ends_scope || stacks_of_thread(pass->stacks, worker)->time <= panic->stack.time))
			return earlier;
	}
	return NULL;
}

/*
 * A panic that nothing catches ends the main thread, so it is the last. A test harness catches them all and then calls
 * exit, and nothing in the flow tells which of them were expected.
 */
static const struct incident *choose_panic(struct ending *ending, const struct trace *trace,
					   const struct first_pass *pass)
{
	const struct incident *panic = VEC_LAST(&pass->panics);
	int32_t pid = panic->stack.thread->pid;
	const struct trace_thread *main_thread = subject_thread_with_id(trace, pass, pid);
	if (main_thread && has_frame_called(stacks_of_thread(pass->stacks, main_thread), "std::process::exit")) {
		const struct incident *first = pass->panics.items;
		while (first->stack.thread->pid != pid)
			first++;
		ending->is_one_of_several = first != panic;
		return first;
	}

	VEC_FOREACH(other, &pass->panics)
		if (other->stack.thread == main_thread)
			panic = other;
	for (const struct incident *earlier; (earlier = panic_passed_on(pass, panic));)
		panic = earlier;
	return panic;
}

/* The thread of the process that last called raise, kill or the like, or NULL. */
static const struct trace_thread *last_to_send(const struct trace *trace, const struct first_pass *pass, int32_t pid)
{
	const struct trace_thread *last = NULL;
	uint64_t latest = 0;
	for (size_t i = 0; i < pass->threads.count; i++) {
		if (trace_thread(trace, i)->pid == pid && pass->threads.items[i].last_raise > latest) {
			latest = pass->threads.items[i].last_raise;
			last = trace_thread(trace, i);
		}
	}
	return last;
}

/* For a signal that the thread is not seen to raise. With the sender unknown, SIGABRT is taken for its own. */
static bool came_from_outside(const struct trace_end *end)
{
	if (end->sender)
		return end->sender != end->pid;
	return (end->was_sent && end->signal != SIGABRT) || end->signal == SIGKILL || end->signal == SIGQUIT ||
	       end->signal == SIGXCPU;
}

static enum ending_cause cause_in_record(const struct trace_end *end)
{
	if (!end || !end->crashed)
		return CAUSE_NONE;
	if (came_from_outside(end))
		return CAUSE_SENT;
	return end->was_sent || end->signal == SIGABRT ? CAUSE_ABORT : CAUSE_FAULT;
}

void take_recorded_cause(struct ending *ending)
{
	if (ending->recorded_end) {
		ending->own_end = *ending->recorded_end;
		ending->end = &ending->own_end;
	}
	ending->cause = cause_in_record(ending->end);
}

static enum ending_cause cause_at(struct ending *ending, const struct trace *trace, const struct first_pass *pass,
				  const struct turning_point *point, enum function_role role)
{
	struct trace_end *end = &ending->own_end;
	bool in_handler = point->terminating && point->terminating->in_handler;
	if (role == ROLE_GO_PANIC || role == ROLE_GO_FATAL) {
		end->crashed = true;
		if (in_handler && point->terminating->return_address == end->handled.ip)
			make_handled_fault_the_end(end);
		end->tid = point->stack->thread->tid;
		return in_handler ? CAUSE_FAULT : role == ROLE_GO_PANIC ? CAUSE_PANIC : CAUSE_FATAL_ERROR;
	}
	if (role == ROLE_SANITIZER && end->signal != SIGKILL && (end->signal || end->exit_code)) {
		end->crashed = true;
		end->tid = point->stack->thread->tid;
		return CAUSE_SANITIZER;
	}
	if (!end->crashed || (end->sender && end->sender != end->pid))
		return cause_in_record(end);
	if (point->terminating && !in_handler)
		return role == ROLE_PANIC ? CAUSE_PANIC : CAUSE_ABORT;
	if (in_handler && !end->sender && !point->terminating->after_system_call && is_fault_signal(end->signal) &&
	    point->terminating->return_address != end->ip)
		return CAUSE_FAULT; /* what is recorded is the signal that its handler raised */

	const struct trace_thread *sender = end->sender ? last_to_send(trace, pass, end->pid) : NULL;
	if (!sender || sender == ending->thread)
		return cause_in_record(end);
	ending->sending_thread = sender;
	return CAUSE_SENT;
}

struct turning_point find_cause(struct ending *ending, const struct decoder *decoder, const struct first_pass *pass)
{
	const struct trace *trace = decoder->trace;
	take_recorded_cause(ending);
	const struct trace_end *end = ending->end;
	const struct call_stack *stack = end ? first_pass_failure(pass, end) : NULL;
	if (end && !stack && end->crashed && handler_never_came_back(trace, pass, end))
		make_handled_fault_the_end(&ending->own_end);

	bool panicked = !stack && pass->panics.count && end && !end->signal && end->exit_code == RUST_PANIC_EXIT_CODE;
	if (panicked)
		stack = &choose_panic(ending, trace, pass)->stack;
	ending->thread = stack ? stack->thread : subject_thread(trace, &decoder->options->flow, pass, end);
	if (!ending->thread && !(end && end->crashed))
		ending->thread = pass->last_thread;
	if (!ending->thread)
		return (struct turning_point){ 0 };

	enum function_role role;
	struct turning_point point =
		cut_stack(pass, stack ?: stacks_of_thread(pass->stacks, ending->thread), end, &role);
	if (end)
		ending->cause = panicked ? CAUSE_PANIC : cause_at(ending, trace, pass, &point, role);
	return point;
}
