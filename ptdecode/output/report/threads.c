/* SPDX-License-Identifier: MIT */
/* --format threads */
#include "ptdecode/output/report/threads.h"

#include "ptdecode/output/report/formats.h"
#include "ptdecode/output/report/frames.h"

enum {
	MAX_NAMED_THREADS = 4 /* in a group's heading */
};

static void write_heading(const struct thread_state *first, struct writer *out)
{
	const struct thread_state *last = first + first->group_size - 1;
	if (first->group_size > 1)
		writer_printf(out, "%s threads: ", format_count(first->group_size).text);
	for (size_t i = 0; i < MIN(first->group_size, (size_t)MAX_NAMED_THREADS); i++)
		writer_printf(out, "%s%d %s", i ? ", " : "", first[i].thread->tid, first[i].thread->comm);
	writer_text(out, first->group_size > MAX_NAMED_THREADS ? ", ..." : "");
	if (first->idle_ns) {
		writer_printf(out, ", still for %s", first->is_unseen ? "at least " : "");
		if (last->idle_ns != first->idle_ns)
			writer_printf(out, "%s to ", format_duration(last->idle_ns).text);
		writer_text(out, format_duration(first->idle_ns).text);
	}
	writer_text(out, first->is_unseen ? "\n  [not in the trace, which has overwritten all that it ran]\n" : "\n");
}

void thread_states_write(const thread_states *states, size_t max_groups, size_t max_lines, struct writer *out)
{
	size_t groups = 0;
	for (size_t i = 0; i < states->count; i += states->items[i].group_size) {
		const struct thread_state *state = &states->items[i];
		if (max_groups && groups++ == max_groups) {
			writer_printf(out, "... %s more: see --format threads\n", format_count(states->count - i).text);
			return;
		}
		writer_text(out, i && !max_groups ? "\n" : "");
		write_heading(state, out);

		/* Where room is short, a wait inside libc is told by the one function that the program called. */
		size_t count = count_own_frames(&state->stack) ?: state->stack.count;
		size_t inner = max_lines && state->culprit ? (size_t)(state->culprit - state->stack.items) : 0;
		size_t skipped = inner && inner < count ? inner - 1 : 0;
		struct stack_style style = { .culprit = state->culprit,
					     .max_lines = max_lines,
					     .omitted_frames = state->omitted_frames,
					     .omitted_at = state->omitted_at - MIN(skipped, state->omitted_at) };
		if (count)
			write_frames(out, state->stack.items + skipped, count - skipped, &style);
	}
}

void thread_states_to_json(const thread_states *states, struct json_object *document)
{
	struct json_object *list = put_list(document, "threads");
	VEC_FOREACH(state, states) {
		struct json_object *item = list_append_object(list);
		thread_to_json(state->thread, item);
		put_number(item, "idle_ns", state->idle_ns);
		put_flag(item, "overwritten", state->is_unseen);
		frames_to_json(&state->stack, !state->is_unseen && !state->omitted_frames, item);
		put_number(item, "omitted_frames", state->omitted_frames);
	}
}

int write_threads(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(thread_states_free) thread_states states = { 0 };
	int r = decoder_next_trace(decoder);
	if (r <= 0 || (r = thread_states_find(&states, decoder)) < 0)
		return r;

	if (!printer->request->json) {
		thread_states_write(&states, 0, 0, &printer->out);
		return 0;
	}
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	put_flag(document, "slowed", trace_facts(decoder->trace)->slowed);
	thread_states_to_json(&states, document);
	gap_log_to_json(&decoder->gaps, document);
	json_write(&printer->out, document);
	return 0;
}
