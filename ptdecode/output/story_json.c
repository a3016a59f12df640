/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/story.h"

struct short_text signal_name(int signal)
{
	struct short_text name;
	if (sigabbrev_np(signal))
		snprintf(name.text, sizeof(name.text), "SIG%s", sigabbrev_np(signal));
	else
		snprintf(name.text, sizeof(name.text), "signal %d", signal);
	return name;
}

static void set_frame(struct json_object *object, const struct story_frame *frame)
{
	json_set_text(object, "function", frame->name);
	json_set_text(object, "image", frame->function ? image_path(frame->function->image) : NULL);
	json_set_address(object, "address", frame->address);
	json_set_source(object, &frame->source);
	json_set_flag(object, "inlined", frame->inlined);
	json_set_flag(object, "guessed", frame->guessed);
}

static void set_thread(struct json_object *object, const struct trace_thread *thread)
{
	json_set_id(object, "pid", thread->pid);
	json_set_id(object, "tid", thread->tid);
	json_set_text(object, "comm", thread->comm);
}

static void set_stack(struct json_object *object, const struct story *story)
{
	bool complete = story->thread && !story->omitted_frames && !story->ends_untraced && !story->is_sampled;
	struct json_object *names = json_set_array(object, "stack");
	struct json_object *frames = json_set_array(object, "frames");
	VEC_FOREACH(frame, &story->stack) {
		if (frame->function)
			json_object_array_add(names, json_object_new_string(frame->name));
		complete &= !frame->guessed && (frame->function || frame == story->stack.items);
		set_frame(json_append_object(frames), frame);
	}
	json_set_flag(object, "stack_complete", complete);
	json_set_count(object, "omitted_frames", story->omitted_frames);
	json_set_text(object, "ended_by", story->ended_by);
}

static void set_crash(struct json_object *crash, const struct story *story)
{
	const struct trace_end *end = story->end;
	json_set_text(crash, "signal", signal_name(end->signal).text);
	json_set_id(crash, "pid", end->pid);
	json_set_id(crash, "tid", end->tid);
	json_set_text(crash, "comm", story->thread ? story->thread->comm : NULL);
	json_set_count(crash, "time", end->time);
	json_set_address(crash, "address", end->fault_address);
	if (end->has_fault_address && !end->fault_address)
		json_set_text(crash, "address", "0x0");
	json_set_text(crash, "culprit", story->culprit ? story->culprit->name : NULL);
	json_set_source(crash, story->culprit ? &story->culprit->source : &(struct source_frame){ 0 });
	json_set_text(crash, "handler", story->handler);
	set_stack(crash, story);
}

static void set_steps(struct json_object *list, const story_steps *steps)
{
	int32_t outermost = INT32_MAX;
	VEC_FOREACH(step, steps)
		outermost = MIN(outermost, step->depth);

	VEC_FOREACH(step, steps) {
		struct json_object *item = json_append_object(list);
		json_set_text(item, "function", function_name(step->function));
		if (step->source.path)
			json_set_source(item, &step->source);
		else
			json_set_count(item, "depth", (uint64_t)(step->depth - outermost));
		if (!step->loop_steps)
			continue;
		struct json_object *loop = json_set_object(item, "ends_loop");
		json_set_count(loop, "steps", step->loop_steps);
		json_set_count(loop, "repeats", step->repeats);
		json_set_flag(loop, "at_least", step->repeats_at_least);
	}
}

void story_to_json(const struct story *story, struct json_object *document)
{
	const struct trace_end *end = story->end;
	json_set_text(document, "crash", NULL);
	if (end && end->crashed)
		set_crash(json_set_object(document, "crash"), story);
	json_set_id(document, "exit_code", end && (!end->signal || end->exited) ? end->exit_code : -1);
	json_set_text(document, "signal", end && end->signal && !end->exited ? signal_name(end->signal).text : NULL);
	json_set_flag(document, "overwritten", story->is_snapshot);

	json_set_text(document, "thread", NULL);
	if (story->thread) {
		struct json_object *thread = json_set_object(document, "thread");
		set_thread(thread, story->thread);
		set_stack(thread, story);
	}
	set_steps(json_set_array(document, "last_calls"), &story->calls);
	set_steps(json_set_array(document, "last_lines"), &story->lines);

	struct json_object *others = json_set_array(document, "other_threads");
	VEC_FOREACH(other, &story->others) {
		struct json_object *item = json_append_object(others);
		set_thread(item, other->thread);
		json_set_count(item, "last_time", other->last_time);
		json_set_flag(item, "ended", other->ended);
		set_frame(item, &other->place);
		json_set_text(item, "called", other->waiting_in);
	}
}
