/* SPDX-License-Identifier: MIT */
/* --format calls: a line for each call, indented by its depth. In JSON, the end of each call has a line too. */
#include "base/table.h"
#include "ptdecode/output/follow.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/listing.h"
#include "ptdecode/output/remarks.h"

enum {
	INDENT_WIDTH = 2,
	MAX_INDENTED_LEVELS = 48, /* deeper calls show their depth as a number */
	MAX_TRIMMINGS = 256,      /* all of a line but its prefix and the name */
};

static const char *const origin_marks[] = {
	[FRAME_TAIL_CALLED] = " (tail call)",
	[FRAME_SIGNALLED] = " (handler)",
	[FRAME_FOUND] = " (running)",
	[FRAME_UNKNOWN_CALLERS] = "",
};

static const char *const origin_names[] = {
	[FRAME_CALLED] = "call",   [FRAME_TAIL_CALLED] = "tail",        [FRAME_SIGNALLED] = "handler",
	[FRAME_FOUND] = "running", [FRAME_UNKNOWN_CALLERS] = "unknown",
};

static const char *const end_names[] = {
	[FRAME_RETURNED] = "return",
	[FRAME_REPLACED] = "tail",
	[FRAME_LOST] = "unseen",
};

/* A function's name as it stands in a line, with room for copy_padded(). */
struct label {
	char *text;
	size_t size;
};

struct calls {
	const struct job *job;
	struct listing listing;
	VEC(struct label) labels; /* by function index */
	struct label nameless[2]; /* for unknown code and unknown callers */
};

static __attribute__((noinline)) bool make_label(struct label *label, const struct frame *frame, bool json)
{
	const char *text = frame_name(frame);
	size_t size = frame->function ? (size_t)listing_name(frame->function, &text) : strlen(text);

	AUTO(json_object_putp) struct json_object *object = json ? json_object_new_object() : NULL;
	if (json) {
		json_object_object_add(object, "function", json_object_new_string_len(text, (int)size));
		text = json_members(object, &size);
	}
	label->text = text ? calloc(1, size + COPY_STRIDE) : NULL;
	if (label->text)
		memcpy(label->text, text, size);
	label->size = size;
	return label->text;
}

static inline const struct label *label_of(struct calls *calls, const struct frame *frame)
{
	struct label *label = frame->function ? TABLE_AT(&calls->labels, frame->function->index)
					      : &calls->nameless[frame->origin == FRAME_UNKNOWN_CALLERS];
	return label && (LIKELY(label->text) || make_label(label, frame, calls->listing.json)) ? label : NULL;
}

static int write_text_call(void *context, struct call_stack *stack, struct frame *frame)
{
	struct calls *calls = context;
	const struct label *label = label_of(calls, frame);
	if (UNLIKELY(!label))
		return -ENOMEM;

	listing_move(&calls->listing, stack->thread->tid, frame->start_time);
	char *next = listing_begin_line(&calls->listing, label->size + MAX_TRIMMINGS);
	memset(next, ' ', MAX_INDENTED_LEVELS * INDENT_WIDTH);
	next += MIN(frame->level, MAX_INDENTED_LEVELS) * INDENT_WIDTH;
	if (UNLIKELY(frame->level >= MAX_INDENTED_LEVELS))
		next = stpcpy(put_decimal(stpcpy(next, "["), (uint64_t)frame->level), "] ");

	next = copy_padded(next, label->text, label->size);
	if (UNLIKELY(frame->origin != FRAME_CALLED))
		next = stpcpy(next, frame->guessed ? GUESSED_MARK : origin_marks[frame->origin]);
	*next++ = '\n';
	calls->listing.out->next = next;
	return 0;
}

/* NULL when memory ran out. */
static char *begin_json_line(struct calls *calls, const struct frame *frame, const char *type)
{
	const struct label *label = label_of(calls, frame);
	if (!label)
		return NULL;
	char *next = listing_begin_line(&calls->listing, label->size + MAX_TRIMMINGS);
	next = stpcpy(stpcpy(stpcpy(next, "\"type\":\""), type), "\",");
	next = copy_padded(next, label->text, label->size);
	return put_decimal(stpcpy(next, ",\"depth\":"), (uint64_t)frame->level);
}

static int write_json_call(void *context, struct call_stack *stack, struct frame *frame)
{
	struct calls *calls = context;
	listing_move(&calls->listing, stack->thread->tid, frame->start_time);
	char *next = begin_json_line(calls, frame, "call");
	if (!next)
		return -ENOMEM;
	next = stpcpy(stpcpy(next, ",\"kind\":\""), origin_names[frame->origin]);
	calls->listing.out->next = stpcpy(next, frame->guessed ? "\",\"guessed\":true}\n" : "\",\"guessed\":false}\n");
	return 0;
}

static int write_json_return(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct calls *calls = context;
	listing_move(&calls->listing, stack->thread->tid, stack->time);
	char *next = begin_json_line(calls, frame, "return");
	if (!next)
		return -ENOMEM;
	next = stpcpy(stpcpy(next, ",\"kind\":\""), end_names[end]);
	next = put_decimal(stpcpy(next, "\",\"duration_ns\":"), stack->time - frame->start_time);
	next = put_decimal(stpcpy(next, ",\"instructions\":"), stack->instructions - frame->start_instructions);
	calls->listing.out->next = stpcpy(next, "}\n");
	return 0;
}

static __attribute__((noinline)) void write_remark(struct listing *listing, const struct call_stack *stack,
						   const struct flow_event *event)
{
	if (listing->json) {
		AUTO(json_object_putp) struct json_object *line = json_new_document();
		json_set_count(line, "time", event->time);
		json_set_id(line, "tid", stack->thread->tid);
		remark_to_json(event, line);
		json_write(listing->out, line);
		return;
	}
	listing_move(listing, stack->thread->tid, event->time);
	listing->out->next = listing_begin_line(listing, 0);
	int indent = MIN(VEC_LAST(&stack->frames)->level + 1, MAX_INDENTED_LEVELS) * INDENT_WIDTH;
	writer_printf(listing->out, "%*s[%s]\n", indent, "", remark_describe(event).text);
}

static int write_event(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct calls *calls = context;
	if (UNLIKELY(is_remark(event))) {
		if (follow_is_within_selection(calls->job, stack))
			write_remark(&calls->listing, stack, event);
		return 0;
	}
	calls->listing.run = (struct flow_run){ .thread = stack->thread, .stream = stack->stream };
	listing_event(&calls->listing, event);
	return 0;
}

int write_calls(struct job *job)
{
	bool json = job->request->json;
	struct calls calls = { .job = job, .listing = { .out = &job->out, .json = json } };
	struct call_observer observer = { &calls, json ? write_json_call : write_text_call,
					  json ? write_json_return : NULL, write_event };
	int r = follow_all_calls(job, &(struct follow_options){ .observer = observer, .wants_time = true });

	VEC_FOREACH(label, &calls.labels)
		free(label->text);
	VEC_FREE(&calls.labels);
	for (size_t i = 0; i < ARRAY_LENGTH(calls.nameless); i++)
		free(calls.nameless[i].text);
	return r;
}
