/* SPDX-License-Identifier: MIT */
/*
 * --format calls: a line for each call, indented by its depth. The end of a long call has a line too, with its
 * duration, and in JSON the end of every call has one.
 */
#include "base/table.h"
#include "ptdecode/decoder/selection.h"
#include "ptdecode/output/common/instants.h"
#include "ptdecode/output/listing/formats.h"
#include "ptdecode/output/listing/listing.h"

#define TAIL_CALL_MARK " (tail call)"

enum {
	INDENT_WIDTH = 2,
	MAX_INDENTED_LEVELS = 48, /* deeper calls show their depth as a number */
	PICKED_BRIEFS = 256,
	PLAIN_LEVELS = 1000, /* write_plain_lines() takes no deeper call */
	LABEL_PADDING = 2 * COPY_WIDTH,
	MAX_LINE_OVERHEAD = 256, /* all of a line but its prefix and the name */

	/* Of a call whose end gets a line of text. Coarse times say little of a short one but where a timestamp fell.
	 */
	MIN_SHOWN_NS = 10 * NS_PER_US,
	MIN_SHOWN_COARSE_NS = NS_PER_MS,
};

static const char *const origin_marks[] = {
	[FRAME_TAIL_CALLED] = TAIL_CALL_MARK,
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

/* A function's name as it stands in a line, and then LABEL_PADDING bytes that may be read. */
struct call_label {
	char *text;
	size_t size;
};

/* The number that stands before the label of a deep call. */
struct level_mark {
	char text[sizeof("[999] ")];
	uint8_t size;
};

struct call_listing {
	const struct decoder *decoder;
	struct listing_writer listing;
	VEC(struct call_label) labels; /* by function index */
	struct call_label nameless[2]; /* for unknown code and unknown callers */
	struct tail_callers waiting;
	uint64_t min_shown_ns;
	struct call_observer observer;
	struct level_mark level_marks[PLAIN_LEVELS];
};

static __attribute__((noinline)) bool make_label(struct call_label *label, const struct frame *frame, bool json)
{
	const char *text = frame_name(frame);
	size_t size = frame->function ? (size_t)listing_name(frame->function, &text) : strlen(text);

	AUTO(json_object_putp) struct json_object *object = json ? json_object_new_object() : NULL;
	if (json) {
		put_member(object, "function", json_object_new_string_len(text, (int)size));
		text = json_members(object, &size);
	}
	label->text = text ? calloc(1, size + LABEL_PADDING) : NULL;
	if (label->text)
		memcpy(label->text, text, size);
	label->size = size;
	return label->text;
}

static inline const struct call_label *label_of(struct call_listing *calls, const struct frame *frame)
{
	struct call_label *label = frame->function ? TABLE_AT(&calls->labels, frame->function->index)
						   : &calls->nameless[frame->origin == FRAME_UNKNOWN_CALLERS];
	return label && (LIKELY(label->text) || make_label(label, frame, calls->listing.json)) ? label : NULL;
}

static inline char *append_level_mark(char *next, int32_t level)
{
	if (LIKELY(level < MAX_INDENTED_LEVELS))
		return next;
	return stpcpy(append_decimal(stpcpy(next, "["), (uint64_t)level), "] ");
}

/* Writes a line up to the end of its label. */
static inline char *begin_text_line(struct listing_writer *listing, int32_t level, const struct call_label *label)
{
	char *next = listing_begin_line(listing, label->size + MAX_LINE_OVERHEAD);
	memset(next, ' ', MAX_INDENTED_LEVELS * INDENT_WIDTH);
	next = append_level_mark(next + MIN(level, MAX_INDENTED_LEVELS) * INDENT_WIDTH, level);
	return copy_padded(next, label->text, label->size);
}

static inline char *end_call_line(char *next, bool is_tail_call)
{
	static const struct {
		char text[15];
		uint8_t size;
	} endings[] = { { "\n", 1 }, { TAIL_CALL_MARK "\n", sizeof(TAIL_CALL_MARK) } };
	memcpy(next, &endings[is_tail_call], sizeof(*endings));
	return next + endings[is_tail_call].size;
}

/* write_text_call() for a whole call, at the listing's time. False when memory ran out. */
static inline __attribute__((always_inline)) bool write_call_line(struct call_listing *calls,
								  const struct flow_calls *whole, uint32_t function,
								  int32_t level, bool is_tail_call)
{
	const struct call_label *label;
	if (LIKELY(function < calls->labels.count && calls->labels.items[function].text))
		label = &calls->labels.items[function];
	else if (!(label = label_of(calls, &(struct frame){ .function = whole->functions[function] })))
		return false;
	calls->listing.out->next = end_call_line(begin_text_line(&calls->listing, level, label), is_tail_call);
	return true;
}

/* For calls whose ends have no line. */
static int write_short_calls(void *context, const struct call_stack *stack, const struct flow_calls *whole)
{
	struct call_listing *calls = context;
	const int32_t base = VEC_LAST(&stack->frames)->level + 1 - whole->items->depth, tid = stack->thread->tid;
	for (const struct flow_call *call = whole->items, *end = call + whole->count; call < end; call++) {
		listing_move(&calls->listing, tid, call->start_time);
		if (!write_call_line(calls, whole, call->function, base + call->depth, call->tail_calls))
			return -ENOMEM;
	}
	return 0;
}

typedef char text_vector __attribute__((vector_size(COPY_WIDTH), aligned(1), may_alias));

/* The briefs that begin a call, among some that take no time. */
struct picked_briefs {
	text_vector prefix;      /* of their lines, with spaces after it */
	struct flow_brief first; /* of all the briefs; it leaves the function at `base` */
	int32_t base;
	const struct flow_brief *begins[PICKED_BRIEFS];
	size_t count;
};

_Static_assert(MAX_INDENTED_LEVELS *INDENT_WIDTH <= 3 * COPY_WIDTH, "write_plain_lines() stores so many spaces");

/*
 * write_call_line() for the briefs from `index` on. It stores whole vectors, since branches on the lengths of indents
 * and names could not be predicted. Returns the index of the first call that is too deep, has no label yet, or may not
 * fit in the buffer.
 */
static inline __attribute__((always_inline)) size_t write_plain_lines(const struct call_listing *calls,
								      const struct picked_briefs *picked, size_t index)
{
	struct writer *out = calls->listing.out;
	const struct call_label *labels = calls->labels.items;
	const size_t label_count = calls->labels.count, prefix_size = calls->listing.prefix_size;
	const size_t base = (size_t)picked->base, count = prefix_size <= COPY_WIDTH ? picked->count : 0;
	const struct flow_brief first = picked->first;
	const text_vector prefix = picked->prefix, spaces = (text_vector){ 0 } + ' ';
	const char *last = out->end - (LISTING_PREFIX_SIZE + LISTING_MAX_NAME + MAX_LINE_OVERHEAD);
	char *next = out->next;
	for (; index < count && next < last; index++) {
		struct flow_brief in_callee = picked->begins[index][1];
		size_t level = base + flow_brief_depth(in_callee, first), function = in_callee.function;
		if (UNLIKELY(level >= PLAIN_LEVELS || function >= label_count || !labels[function].text))
			break;
		struct call_label label = labels[function];

		text_vector *to = (text_vector *)next;
		to[0] = prefix;
		to[1] = to[2] = spaces;
		if (level * INDENT_WIDTH <= 2 * COPY_WIDTH) {
			next += prefix_size + level * INDENT_WIDTH;
		} else {
			to[3] = spaces;
			next += prefix_size + MIN(level, MAX_INDENTED_LEVELS) * INDENT_WIDTH;
			memcpy(next, &calls->level_marks[level], sizeof(struct level_mark));
			next += calls->level_marks[level].size;
		}

		const text_vector *name = (const text_vector *)label.text;
		to = (text_vector *)next;
		to[0] = name[0];
		to[1] = name[1];
		for (size_t i = 2; UNLIKELY(i * COPY_WIDTH < label.size); i++)
			to[i] = name[i];
		next = end_call_line(next + label.size, picked->begins[index]->ends);
	}
	out->next = next;
	return index;
}

static __attribute__((noinline, target("avx2"))) size_t
write_plain_lines_with_avx2(const struct call_listing *calls, const struct picked_briefs *picked, size_t index)
{
	return write_plain_lines(calls, picked, index);
}

static bool write_picked_lines(struct call_listing *calls, const struct flow_calls *whole,
			       const struct picked_briefs *picked)
{
	for (size_t i = 0;; i++) {
		i = __builtin_cpu_supports("avx2") ? write_plain_lines_with_avx2(calls, picked, i)
						   : write_plain_lines(calls, picked, i);
		if (i == picked->count)
			return true;
		struct flow_brief in_callee = picked->begins[i][1];
		int32_t level = picked->base + (int32_t)flow_brief_depth(in_callee, picked->first);
		if (!write_call_line(calls, whole, in_callee.function, level, picked->begins[i]->ends))
			return false;
	}
}

/* These take no time. The briefs that begin a call are picked out first, since a branch could not predict them. */
static int write_brief_calls(void *context, struct call_stack *stack, const struct flow_calls *whole)
{
	struct call_listing *calls = context;
	struct listing_writer *listing = &calls->listing;
	listing_move(listing, stack->thread->tid, whole->start_time);
	if (!listing->prefix_size)
		listing_format_prefix(listing);
	struct picked_briefs picked;
	picked.first = *whole->briefs;
	picked.base = VEC_LAST(&stack->frames)->level;
	memset(&picked.prefix, ' ', sizeof(picked.prefix));
	memcpy(&picked.prefix, listing->prefix, MIN(listing->prefix_size, sizeof(picked.prefix)));

	for (const struct flow_brief *brief = whole->briefs, *end = brief + whole->count; brief < end;) {
		const struct flow_brief *stop = brief + MIN(end - brief, PICKED_BRIEFS);
		size_t count = 0;
#pragma GCC unroll 4
		for (; brief < stop; brief++) {
			picked.begins[count] = brief;
			count += brief->begins;
		}
		picked.count = count;
		if (!write_picked_lines(calls, whole, &picked))
			return -ENOMEM;
	}
	return 0;
}

static int write_text_call(void *context, struct call_stack *stack, struct frame *frame)
{
	struct call_listing *calls = context;
	const struct call_label *label = label_of(calls, frame);
	if (UNLIKELY(!label))
		return -ENOMEM;

	listing_move(&calls->listing, stack->thread->tid, frame->start_time);
	char *next = begin_text_line(&calls->listing, frame->level, label);
	if (UNLIKELY(frame->origin != FRAME_CALLED))
		next = stpcpy(next, frame->guessed ? GUESSED_MARK : origin_marks[frame->origin]);
	*next++ = '\n';
	calls->listing.out->next = next;
	return 0;
}

static __attribute__((noinline)) void write_duration(struct call_listing *calls, const struct call_stack *stack,
						     const struct frame *frame)
{
	const char *name;
	int length = listing_name(frame->function, &name);
	listing_move(&calls->listing, stack->thread->tid, stack->time);
	calls->listing.out->next = listing_begin_line(&calls->listing, 0);
	writer_printf(calls->listing.out, "%*s[%.*s took %s]\n", MIN(frame->level, MAX_INDENTED_LEVELS) * INDENT_WIDTH,
		      "", length, name, format_duration(stack->time - frame->start_time).text);
}

static inline void time_text_call(struct call_listing *calls, const struct call_stack *stack, const struct frame *frame)
{
	if (UNLIKELY(stack->time - frame->start_time >= calls->min_shown_ns) && call_is_whole(stack, frame) &&
	    frame->function->kind != FUNCTION_PLT_STUB)
		write_duration(calls, stack, frame);
}

static int end_text_call(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct call_listing *calls = context;
	if (end == FRAME_REPLACED) {
		bool is_stub = frame->function && frame->function->kind == FUNCTION_PLT_STUB;
		int waits = is_stub ? 0 : tail_callers_add(&calls->waiting, stack);
		if (!waits)
			time_text_call(calls, stack, frame);
		return MIN(waits, 0);
	}

	struct tail_chain chain = tail_callers_take(&calls->waiting, stack);
	if (end == FRAME_RETURNED)
		time_text_call(calls, stack, frame);
	while (end == FRAME_RETURNED && chain.count--)
		time_text_call(calls, stack, &chain.items[chain.count].frame);
	return 0;
}

/* NULL when memory ran out. */
static inline __attribute__((always_inline)) char *begin_json_line(struct call_listing *calls,
								   const struct frame *frame, const char *type)
{
	const struct call_label *label = label_of(calls, frame);
	if (!label)
		return NULL;
	char *next = listing_begin_line(&calls->listing, label->size + MAX_LINE_OVERHEAD);
	next = stpcpy(stpcpy(stpcpy(next, "\"type\":\""), type), "\",");
	next = copy_padded(next, label->text, label->size);
	return append_decimal(stpcpy(next, ",\"depth\":"), (uint64_t)frame->level);
}

static int write_json_call(void *context, struct call_stack *stack, struct frame *frame)
{
	struct call_listing *calls = context;
	listing_move(&calls->listing, stack->thread->tid, frame->start_time);
	char *next = begin_json_line(calls, frame, "call");
	if (!next)
		return -ENOMEM;
	next = stpcpy(stpcpy(next, ",\"kind\":\""), origin_names[frame->origin]);
	calls->listing.out->next = stpcpy(next, frame->guessed ? "\",\"guessed\":true}\n" : "\",\"guessed\":false}\n");
	return 0;
}

/* A call that made a tail call has had its line. Its whole duration comes with the return that ends it. */
static int write_json_tail_callers(struct call_listing *calls, const struct call_stack *stack)
{
	struct writer *out = calls->listing.out;
	struct tail_chain chain = tail_callers_take(&calls->waiting, stack);
	for (size_t i = 0; i < chain.count; i++) {
		const struct call_label *label = label_of(calls, &chain.items[i].frame);
		if (!label)
			return -ENOMEM;
		char *next =
			stpcpy(writer_reserve(out, label->size + MAX_LINE_OVERHEAD), i ? ",{" : ",\"tail_callers\":[{");
		next = stpcpy(copy_padded(next, label->text, label->size), ",\"duration_ns\":");
		out->next = stpcpy(append_decimal(next, stack->time - chain.items[i].frame.start_time),
				   i + 1 < chain.count ? "}" : "}]");
	}
	return 0;
}

static int write_json_return(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct call_listing *calls = context;
	listing_move(&calls->listing, stack->thread->tid, stack->time);
	char *next = begin_json_line(calls, frame, "return");
	if (!next)
		return -ENOMEM;
	next = stpcpy(stpcpy(next, ",\"kind\":\""), end_names[end]);
	next = append_decimal(stpcpy(next, "\",\"duration_ns\":"), stack->time - frame->start_time);
	next = append_decimal(stpcpy(next, ",\"instructions\":"), stack->instructions - frame->start_instructions);
	struct writer *out = calls->listing.out;
	out->next = next;
	int r = end == FRAME_REPLACED ? tail_callers_add(&calls->waiting, stack)
				      : write_json_tail_callers(calls, stack);
	out->next = stpcpy(writer_reserve(out, sizeof("}\n")), "}\n");
	return MIN(r, 0);
}

static __attribute__((noinline)) void write_instant(struct listing_writer *listing, const struct call_stack *stack,
						    const struct flow_event *event)
{
	if (listing->json) {
		AUTO(json_object_putp) struct json_object *line = json_new_document();
		put_number(line, "time", event->time);
		json_set_id(line, "tid", stack->thread->tid);
		instant_to_json(event, line);
		json_write(listing->out, line);
		return;
	}
	listing_move(listing, stack->thread->tid, event->time);
	listing->out->next = listing_begin_line(listing, 0);
	int indent = MIN(VEC_LAST(&stack->frames)->level + 1, MAX_INDENTED_LEVELS) * INDENT_WIDTH;
	writer_printf(listing->out, "%*s[%s]\n", indent, "", instant_describe(event).text);
}

static int write_event(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct call_listing *calls = context;
	if (UNLIKELY(is_instant(event))) {
		if (is_within_selection(calls->decoder, stack))
			write_instant(&calls->listing, stack, event);
		return 0;
	}
	calls->listing.run = (struct flow_run){ .thread = stack->thread, .stream = stack->stream };
	listing_event(&calls->listing, event);
	return 0;
}

static int write_whole_calls(void *context, struct call_stack *stack, const struct flow_calls *whole)
{
	struct call_listing *calls = context;
	if (calls->listing.json)
		return whole_calls_show(whole, stack, &calls->observer, 0, false);
	return whole_calls_show_long(whole, stack, &calls->observer, calls->min_shown_ns, write_short_calls);
}

int write_calls(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	bool json = printer->request->json;
	struct call_listing calls = { .decoder = decoder, .listing = { .out = &printer->out, .json = json } };
	calls.observer = (struct call_observer){ &calls, json ? write_json_call : write_text_call,
						 json ? write_json_return : end_text_call, write_event };
	struct call_pass_options options = {
		.observer = calls.observer,
		.whole_calls = { .context = &calls },
		.wants_time = true,
	};
	for (int32_t level = 0; level < PLAIN_LEVELS; level++) {
		struct level_mark *mark = &calls.level_marks[level];
		mark->size = (uint8_t)(append_level_mark(mark->text, level) - mark->text);
	}

	int r;
	while ((r = decoder_next_trace(decoder)) > 0) {
		uint64_t usual = decoder_has_fine_time(decoder) ? MIN_SHOWN_NS : MIN_SHOWN_COARSE_NS;
		calls.min_shown_ns = decoder->options->calls.min_ns ?: usual;
		bool is_timed = json || decoder_has_fine_time(decoder);
		options.whole_calls.form = is_timed ? FLOW_CALLS_TIMED : FLOW_CALLS_BRIEF;
		options.whole_calls.calls = is_timed ? write_whole_calls : write_brief_calls;
		r = decode_calls(decoder, &options);
		if (r < 0)
			break;
	}

	tail_callers_free(&calls.waiting);
	VEC_FOREACH(label, &calls.labels)
		free(label->text);
	VEC_FREE(&calls.labels);
	for (size_t i = 0; i < ARRAY_LENGTH(calls.nameless); i++)
		free(calls.nameless[i].text);
	return r;
}
