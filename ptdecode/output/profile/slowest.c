/* SPDX-License-Identifier: MIT */
/* --format slowest */
#include "ptdecode/output/profile/slowest.h"

#include "base/text.h"
#include "ptdecode/output/common/names.h"
#include "ptdecode/output/profile/formats.h"

enum {
	MIN_PERCENT = 1,
	MAX_PERCENT = 32,
	DEFAULT_ROWS = 60,
	NAME_WIDTH = 72,
	MAX_INDENT = 32,
};

static void write_call(struct writer *out, const char *label, const struct timed_call *call)
{
	bool is_lower_bound = call->end_is_lost || (call->start_is_lost && !call->fired_trigger);
	writer_printf(out, "%-8s %s%s in thread %d, from %s\n", label, is_lower_bound ? "at least " : "",
		      format_duration(call->ns).text, call->thread->tid, format_time(call->start_time).text);
	if (call->start_is_lost)
		writer_printf(out, "         its start is not in the trace, so the table has only %s%s\n",
			      call->end_is_lost ? "" : "its last ", format_duration(call->seen_ns).text);
	if (call->end_is_lost)
		writer_text(out, "         it is not seen to return\n");
	if (call->has_gap)
		writer_text(out, "         it has a gap, whose time counts for the function that was running\n");
}

/* A wait is spent in libc, which says little by itself, so the function that called libc is named too. */
static int write_excess(const struct slowest *slowest, struct writer *out)
{
	const struct breakdown *tree = &slowest->breakdown;
	struct breakdown_excess excess;
	int r = breakdown_largest_excess(tree, &excess);
	if (r < 0 || !excess.node)
		return r;

	const struct breakdown_node *node = excess.node, *caller = node;
	while (caller->depth && caller->function && function_is_runtime(caller->function))
		caller = &tree->nodes.items[caller->parent];
	writer_printf(out, "Longest  %s in %s", format_duration(excess.ns).text, fit_name(node->name, NAME_WIDTH).text);
	if (caller == node)
		writer_text(out, excess.ns == node->costs[SLOWEST_CALL].own_ns
					 ? " itself\n"
					 : " and the unnamed functions beneath it\n");
	else
		writer_printf(out, ", under %s\n", fit_name(caller->name, NAME_WIDTH).text);
	return 0;
}

static void write_row(struct writer *out, const struct breakdown_node *node, bool has_typical)
{
	const struct breakdown_cost *slow = &node->costs[SLOWEST_CALL], *typical = &node->costs[TYPICAL_CALL];
	writer_printf(out, "%9s %9s %9s", format_duration(slow->ns).text, format_duration(slow->own_ns).text,
		      format_count(slow->calls).text);
	if (has_typical)
		writer_printf(out, " %9s %9s", typical->calls ? format_duration(typical->ns).text : "-",
			      format_count(typical->calls).text);
	writer_printf(out, "  %*s%s\n", (int)MIN(node->depth, (uint32_t)MAX_INDENT), "",
		      fit_name(node->name, NAME_WIDTH).text);
}

int slowest_write(const struct slowest *slowest, const struct decoder *decoder, size_t max_rows, struct writer *out)
{
	const struct timed_call *slow = &slowest->calls[SLOWEST_CALL], *typical = &slowest->calls[TYPICAL_CALL];
	breakdown_rows rows = { 0 };
	unsigned percent = MIN_PERCENT;
	int r;
	while ((r = breakdown_list(&slowest->breakdown, percent, decoder->options->calls.depth, &rows)) >= 0 &&
	       rows.count > max_rows && percent < MAX_PERCENT)
		percent *= 2;

	write_call(out, "Slowest", slow);
	if (typical->thread)
		write_call(out, "Typical", typical);
	r = r ?: write_excess(slowest, out);
	writer_printf(out, "\n%9s %9s %9s", "time", "own", "calls");
	if (typical->thread)
		writer_printf(out, " %9s %9s", "typical", "calls");
	writer_printf(out, "  function, if it took %u%% or more\n", percent);
	VEC_FOREACH(row, &rows)
		write_row(out, *row, typical->thread);
	if (slowest->breakdown.pruned)
		writer_text(
			out,
			"Some calls were too deep or too many to tell apart, and count as part of their callers.\n");
	VEC_FREE(&rows);
	return r;
}

static void set_call(struct json_object *document, const char *key, const struct timed_call *call)
{
	if (!call->thread) {
		put_null(document, key);
		return;
	}
	struct json_object *object = put_object(document, key);
	json_set_id(object, "tid", call->thread->tid);
	put_number(object, "time", call->start_time);
	put_number(object, "duration_ns", call->ns);
	put_number(object, "seen_ns", call->seen_ns);
	put_flag(object, "start_lost", call->start_is_lost);
	put_flag(object, "end_lost", call->end_is_lost);
	put_flag(object, "has_gap", call->has_gap);
}

int slowest_to_json(const struct slowest *slowest, const struct decoder *decoder, struct json_object *object)
{
	put_untrusted(object, "function", slowest->function);
	put_number(object, "calls", slowest->call_count);
	put_flag(object, "coarse", !decoder_has_fine_time(decoder));
	put_flag(object, "pruned", slowest->breakdown.pruned);
	set_call(object, "slowest", &slowest->calls[SLOWEST_CALL]);
	set_call(object, "typical", &slowest->calls[TYPICAL_CALL]);

	breakdown_rows rows = { 0 };
	int r = breakdown_list(&slowest->breakdown, MIN_PERCENT, decoder->options->calls.depth, &rows);
	struct json_object *list = put_list(object, "breakdown");
	VEC_FOREACH(row, &rows) {
		const struct breakdown_cost *costs = (*row)->costs;
		struct json_object *item = list_append_object(list);
		put_text_or_null(item, "function", (*row)->name);
		put_number(item, "depth", (*row)->depth);
		put_number(item, "duration_ns", costs[SLOWEST_CALL].ns);
		put_number(item, "own_ns", costs[SLOWEST_CALL].own_ns);
		put_number(item, "calls", costs[SLOWEST_CALL].calls);
		put_number(item, "instructions", costs[SLOWEST_CALL].instructions);
		put_number(item, "typical_ns", costs[TYPICAL_CALL].ns);
		put_number(item, "typical_calls", costs[TYPICAL_CALL].calls);
	}
	VEC_FREE(&rows);
	return r;
}

int write_slowest(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(slowest_free) struct slowest slowest = { 0 };
	int r = decoder_next_trace(decoder);
	if (r <= 0 || (r = slowest_find(&slowest, decoder, decoder->options->calls.function)) < 0)
		return r;

	bool slowed = trace_facts(decoder->trace)->slowed;
	if (printer->request->json) {
		AUTO(json_object_putp) struct json_object *document = json_new_document();
		put_flag(document, "slowed", slowed);
		r = slowest_to_json(&slowest, decoder, document);
		gap_log_to_json(&decoder->gaps, document);
		json_write(&printer->out, document);
	} else if (slowest.call_count) {
		writer_printf(&printer->out, "Function %s, %s call%s%s\n", slowest.breakdown.nodes.items->name,
			      format_count(slowest.call_count).text, slowest.call_count == 1 ? "" : "s",
			      slowed ? ", in a run slowed by recording" : "");
		r = slowest_write(&slowest, decoder, DEFAULT_ROWS, &printer->out);
	}
	if (slowest.call_count && !decoder_has_fine_time(decoder))
		tell_user(COARSE_TIME_WARNING);
	return r;
}
