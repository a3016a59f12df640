/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <libiberty/demangle.h>

#include "base/text.h"
#include "ptdecode/analysis/diff/diff.h"
#include "ptdecode/output/common/names.h"
#include "ptdecode/output/common/source_text.h"
#include "ptdecode/output/format.h"

enum {
	MAX_FRAMES_SHOWN = 20,
	MAX_LISTED = 12, /* functions, and files, for each run */
};

static const struct {
	const char *key;
	const char *words;
} step_kind_names[] = {
	[STEP_END] = { "end", "ends here" },         [STEP_FALL_THROUGH] = { "fall-through", "falls through to" },
	[STEP_BRANCH] = { "branch", "branches to" }, [STEP_CALL] = { "call", "calls" },
	[STEP_RETURN] = { "return", "returns to" },  [STEP_JUMP] = { "jump", "jumps to" },
};

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* NULL when the symbol needs no demangling. Free it. */
static char *demangled(const struct source_item *function)
{
	return *function->key.symbol == '_' ? cplus_demangle(function->key.symbol, DMGL_AUTO) : NULL;
}

static void print_location(struct writer *out, const struct diff_location *location)
{
	writer_text(out, location->function ?: "unmapped code");
	if (location->source.path)
		writer_printf(out, " at %s:%" PRIu32, location->source.path, location->source.line);
	else if (location->address)
		writer_printf(out, " at %#" PRIx64, location->address);
}

static void print_next_step(struct writer *out, const struct diff_side *side, const struct next_step *next,
			    const struct diff_location *from)
{
	const struct source_frame *source = &next->to.source;
	writer_printf(out, "  %-4s  %s", side->label, step_kind_names[next->kind].words);
	if (next->signal)
		writer_printf(out, ", killed by %s", signal_name(next->signal).text);
	else if (next->kind == STEP_CALL || next->kind == STEP_RETURN)
		writer_printf(out, " %s", next->to.function ?: "unmapped code");
	else if (source->path && source->path == from->source.path)
		writer_printf(out, " line %" PRIu32, source->line);
	else if (source->path)
		writer_printf(out, " %s:%" PRIu32, basename(source->path), source->line);
	else if (next->kind != STEP_END)
		writer_printf(out, " %#" PRIx64, next->to.address);
	writer_text(out, "\n");
}

static void print_divergence(struct writer *out, const struct diff *diff)
{
	const struct divergence *divergence = &diff->divergence;
	const struct diff_location *location = &divergence->stack.items[divergence->deciding_frame];
	writer_text(out, "The runs part in ");
	print_location(out, location);
	writer_printf(out, ", after %s step%s in common.\n\n", format_count(divergence->steps_in_common).text,
		      plural(divergence->steps_in_common));
	AUTO(freep)
	char *text = location->source.path ? source_text(location->source.path, location->source.line) : NULL;
	if (text)
		writer_printf(out, "%6" PRIu32 " | %s\n\n", location->source.line, text + strspn(text, " "));
	print_next_step(out, &diff->good, &divergence->good, location);
	print_next_step(out, &diff->bad, &divergence->bad, location);

	writer_printf(out, "\nStack of thread %d (%s) in %s:\n", divergence->thread->tid, divergence->thread->comm,
		      diff->bad.trace_path);
	size_t count = divergence->stack.count, last_own = count - 1;
	while (last_own > divergence->deciding_frame && !divergence->stack.items[last_own].is_own)
		last_own--;
	for (size_t i = 0; i <= last_own && i < MAX_FRAMES_SHOWN; i++) {
		writer_text(out, "  ");
		print_location(out, &divergence->stack.items[i]);
		writer_text(out, "\n");
	}
	if (last_own >= MAX_FRAMES_SHOWN)
		writer_printf(out, "  and %zu more\n", last_own + 1 - MAX_FRAMES_SHOWN);
}

static void print_rest(struct writer *out, size_t count, const char *what)
{
	if (count > MAX_LISTED)
		writer_printf(out, "  and %zu more %s, which --json lists\n", count - MAX_LISTED, what);
}

static void print_only_functions(struct writer *out, const struct diff_side *side)
{
	size_t count = 0;
	VEC_FOREACH(slot, &side->only) {
		const struct source_item *item = *slot;
		if (item->key.kind != ITEM_FUNCTION || count++ >= MAX_LISTED)
			continue;
		AUTO(freep) char *name = demangled(item);
		writer_printf(out, "  function %s at %s:%" PRIu32 "\n", name ?: item->key.symbol, item->key.path,
			      item->line);
	}
	print_rest(out, count, "functions");
}

/* "  lines 3-5, 9 of /src/a.c" */
static void print_only_lines(struct writer *out, const struct diff_side *side)
{
	const struct source_item *const *items = side->only.items;
	size_t files = 0;
	for (size_t first = 0, end; first < side->only.count; first = end) {
		end = first + 1;
		while (end < side->only.count && items[end]->key.path == items[first]->key.path &&
		       items[end]->key.kind == items[first]->key.kind)
			end++;
		if (items[first]->key.kind != ITEM_LINE || files++ >= MAX_LISTED)
			continue;
		writer_text(out, end - first > 1 ? "  lines " : "  line ");
		for (size_t i = first; i < end; i++) {
			bool follows = i > first && items[i - 1]->line + 1 == items[i]->line;
			if (!follows || i + 1 == end || items[i]->line + 1 != items[i + 1]->line)
				writer_printf(out, "%s%" PRIu32, follows ? "-" : i > first ? ", " : "", items[i]->line);
		}
		writer_printf(out, " of %s\n", items[first]->key.path);
	}
	print_rest(out, files, "files");
}

static void print_only(struct writer *out, const struct diff_side *side)
{
	size_t threads = paths_unpaired(&side->paths);
	if (!threads && !side->only.count)
		return;
	writer_printf(out, "\nOnly in the %s run, %s:\n", side->label, side->trace_path);
	if (threads)
		writer_printf(out, "  %zu thread%s\n", threads, threads == 1 ? " or process" : "s or processes");
	print_only_functions(out, side);
	print_only_lines(out, side);
}

static void diff_print_text(const struct diff *diff, struct writer *out)
{
	uint64_t steps = 0;
	VEC_FOREACH(path, &diff->bad.paths)
		steps += path->steps;
	if (!diff->differs)
		writer_printf(out, "The runs take the same path, of %s step%s.\n", format_count(steps).text,
			      plural(steps));
	else if (diff->divergence.thread)
		print_divergence(out, diff);
	else
		writer_text(out, "The threads that both runs have take the same paths.\n");
	if (diff->threads_differing > 1)
		writer_printf(out, "\nOther threads that part later: %zu\n", diff->threads_differing - 1);

	print_only(out, &diff->good);
	print_only(out, &diff->bad);
	if (diff->differs && diff->builds_differ)
		writer_text(out, "\nThe runs are of different builds, so their lines are not listed.\n");
	if (diff->has_gaps)
		writer_printf(out, "\nA gap in the traces may %s a difference.\n", diff->differs ? "pass for" : "hide");
}

static void location_to_json(const struct diff_location *location, struct json_object *object)
{
	put_text_or_null(object, "function", location->function);
	json_set_source(object, &location->source);
	json_set_address(object, "address", location->address);
}

static void next_step_to_json(const struct next_step *next, struct json_object *object)
{
	put_text_or_null(object, "step", step_kind_names[next->kind].key);
	put_text_or_null(object, "signal", next->signal ? signal_name(next->signal).text : NULL);
	location_to_json(&next->to, object);
}

static void divergence_to_json(const struct divergence *divergence, struct json_object *object)
{
	location_to_json(&divergence->stack.items[divergence->deciding_frame], object);
	json_set_id(object, "tid", divergence->thread->tid);
	put_number(object, "steps_in_common", divergence->steps_in_common);
	next_step_to_json(&divergence->good, put_object(object, "good"));
	next_step_to_json(&divergence->bad, put_object(object, "bad"));
	struct json_object *stack = put_list(object, "stack");
	VEC_FOREACH(location, &divergence->stack)
		location_to_json(location, list_append_object(stack));
}

static void only_to_json(const struct diff_side *side, struct json_object *object)
{
	put_number(object, "threads", paths_unpaired(&side->paths));
	struct json_object *functions = put_list(object, "functions"), *lines = put_list(object, "lines");
	VEC_FOREACH(slot, &side->only) {
		const struct source_item *item = *slot;
		struct json_object *entry = list_append_object(item->key.symbol ? functions : lines);
		AUTO(freep) char *name = item->key.symbol ? demangled(item) : NULL;
		if (item->key.symbol)
			put_text_or_null(entry, "function", name ?: item->key.symbol);
		json_set_source(entry, &(struct source_frame){ .path = item->key.path, .line = item->line });
	}
}

static void diff_print_json(const struct diff *diff, struct printer *printer)
{
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	put_flag(document, "same", !diff->differs);
	put_flag(document, "builds_differ", diff->builds_differ);
	put_number(document, "threads_differing", diff->threads_differing);
	if (diff->divergence.thread)
		divergence_to_json(&diff->divergence, put_object(document, "parting"));
	else
		put_text_or_null(document, "parting", NULL);
	only_to_json(&diff->good, put_object(document, "only_good"));
	only_to_json(&diff->bad, put_object(document, "only_bad"));
	gap_log_to_json(&printer->decoder->gaps, document);
	json_write(&printer->out, document);
}

static int write_diff(struct printer *printer)
{
	AUTO(diff_free) struct diff diff;
	int r = diff_compare(&diff, printer->decoder, &printer->request->globs);
	if (r < 0)
		return r;
	if (diff.table.lacks_source)
		tell_user("with no source lines to go by, all code but the system's libraries was compared: build with "
			  "-g");

	printer->found_difference = diff.differs;
	if (printer->request->json)
		diff_print_json(&diff, printer);
	else
		diff_print_text(&diff, &printer->out);
	return 0;
}

const struct format diff_action = {
	.name = "--diff",
	.write = write_diff,
	.takes = TAKES_MANY_TRACES | TAKES_JSON | TAKES_SOURCE_GLOBS,
};
