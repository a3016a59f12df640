/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/report/ending_json.h"

#include "ptdecode/output/report/frames.h"
#include "ptdecode/output/report/origin.h"
#include "ptdecode/output/report/registers.h"
#include "ptdecode/output/report/signature.h"
#include "ptdecode/output/report/threads.h"

static const char *const cause_names[] = {
	[CAUSE_FAULT] = "fault",
	[CAUSE_ABORT] = "abort",
	[CAUSE_SENT] = "sent",
	[CAUSE_PANIC] = "panic",
	[CAUSE_FATAL_ERROR] = "fatal-error",
	[CAUSE_SANITIZER] = "sanitizer",
};

static void set_signal(struct json_object *object, int signal)
{
	put_text_or_null(object, "signal", signal ? signal_name(signal).text : NULL);
}

static void set_stack(struct json_object *object, const struct ending *ending)
{
	frames_to_json(&ending->stack,
		       ending->thread && !ending->omitted_frames && !ending->ends_untraced && !ending->is_sampled,
		       object);
	put_number(object, "omitted_frames", ending->omitted_frames);
	put_text_or_null(object, "ended_by", ending->ended_by);
}

static void set_crash(struct json_object *crash, const struct ending *ending)
{
	const struct trace_end *end = ending->end;
	set_signal(crash, end->signal);
	put_text_or_null(crash, "cause", cause_names[ending->cause]);
	put_flag(crash, "sent", ending->cause == CAUSE_SENT);
	json_set_id(crash, "sender_pid", ending->cause == CAUSE_SENT && end->sender ? end->sender : -1);
	json_set_id(crash, "pid", end->pid);
	json_set_id(crash, "tid", end->tid);
	put_text_or_null(crash, "comm", ending->thread ? ending->thread->comm : NULL);
	put_number(crash, "time", end->time);
	json_set_address(crash, "address", end->fault_address);
	if (end->has_fault_address && !end->fault_address)
		put_text_or_null(crash, "address", "0x0");
	put_text_or_null(crash, "culprit", ending->culprit ? ending->culprit->name : NULL);
	json_set_source(crash, ending->culprit ? &ending->culprit->source : &(struct source_frame){ 0 });
	put_text_or_null(crash, "handler", ending->handler);
	put_text_or_null(crash, "signature", ending_signature(ending).text);
	set_stack(crash, ending);
	origin_to_json(&ending->origin, crash);
	registers_to_json(ending, crash);
}

static void set_steps(struct json_object *list, const history_steps *steps)
{
	int32_t outermost = INT32_MAX;
	VEC_FOREACH(step, steps)
		outermost = MIN(outermost, step->depth);

	VEC_FOREACH(step, steps) {
		struct json_object *item = list_append_object(list);
		put_text_or_null(item, "function", function_name(step->function));
		if (step->source.path)
			json_set_source(item, &step->source);
		else
			put_number(item, "depth", (uint64_t)(step->depth - outermost));
		if (!step->loop_steps)
			continue;
		struct json_object *loop = put_object(item, "ends_loop");
		put_number(loop, "steps", step->loop_steps);
		put_number(loop, "repeats", step->repeats);
		put_flag(loop, "at_least", step->repeats_at_least);
	}
}

void ending_to_json(const struct ending *ending, struct json_object *document)
{
	const struct trace_end *end = ending->end;
	put_text_or_null(document, "crash", NULL);
	if (end && end->crashed)
		set_crash(put_object(document, "crash"), ending);
	json_set_id(document, "exit_code", end && !end->last_signal ? end->exit_code : -1);
	set_signal(document, end ? end->last_signal : 0);
	put_text_or_null(document, "signature", ending_is_failure(ending) ? ending_signature(ending).text : NULL);
	put_flag(document, "overwritten", ending->is_snapshot);

	put_text_or_null(document, "thread", NULL);
	if (ending->thread) {
		struct json_object *thread = put_object(document, "thread");
		thread_to_json(ending->thread, thread);
		set_stack(thread, ending);
	}
	set_steps(put_list(document, "last_calls"), &ending->calls);
	set_steps(put_list(document, "last_lines"), &ending->lines);

	struct json_object *panics = put_list(document, "panics");
	VEC_FOREACH(panic, &ending->panics) {
		struct json_object *item = list_append_object(panics);
		thread_to_json(panic->thread, item);
		frame_to_json(&panic->place, item);
		put_number(item, "time", panic->time);
		put_flag(item, "shown", panic->is_shown);
	}
	put_number(document, "omitted_panics", ending->omitted_panics);
	if (ending->still.count)
		thread_states_to_json(&ending->still, document);

	struct json_object *others = put_list(document, "other_threads");
	VEC_FOREACH(other, &ending->others) {
		struct json_object *item = list_append_object(others);
		thread_to_json(other->thread, item);
		put_number(item, "last_time", other->last_time);
		put_flag(item, "ended", other->ended);
		frame_to_json(&other->place, item);
		put_text_or_null(item, "called", other->waiting_in);
	}
}
